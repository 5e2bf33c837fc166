"""Nodes written in C or C++: the functions of dflow.h's table, and the loaded nodes."""

__all__ = [
    "NativeFunction", "NativeInstance", "Params", "emits_many", "node_problem", "set_log", "table",
]

include "context.pxi"
include "params.pxi"
include "making.pxi"
include "access.pxi"
include "services.pxi"
include "ports.pxi"
include "table.pxi"
include "loaded.pxi"
