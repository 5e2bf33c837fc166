"""dflow: an embedded streaming runtime. Wire functions, native code and models into a graph."""

__version__ = "0.1.0"
