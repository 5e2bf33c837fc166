"""A running plan: its instances, the stages that run them, and the calls that use it."""
