"""Plain data: what a graph is made of, and the stages that it is lowered to."""
