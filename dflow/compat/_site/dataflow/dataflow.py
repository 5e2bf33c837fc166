"""Every name of `dflow`, with a FlowGraph that passes values `by_value`."""

from dflow import *  # noqa: F403
from dflow import __all__ as __all__
from dflow.compat._graphs import FlowGraph as FlowGraph
