"""A loaded instance of each kind of node, whichever host it lives in."""
