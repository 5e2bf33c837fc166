"""Plain data: what a graph is made of, and the steps that it is lowered to."""
