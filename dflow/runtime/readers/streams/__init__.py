"""The Python side of `graph.stream()`, on top of the core's `Channel`."""
