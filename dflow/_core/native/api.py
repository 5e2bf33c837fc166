"""Where dflow.h looks for its table of functions."""

from dflow._core.native import table

__all__ = ["table"]
