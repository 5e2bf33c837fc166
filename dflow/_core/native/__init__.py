"""The runtime's side of dflow.h."""
