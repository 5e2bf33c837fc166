"""Keeps stored pickles loading after a module has moved.

A pickle names the module of each class and function in it. So each module that a release may have
named stays in `sys.modules`, as a stand-in that imports nothing until one of its names is asked
for. Rows are only ever added.
"""

import sys
from importlib import import_module
from types import ModuleType

# The old module, the new one, and the names that went there. All are within dflow.
_MOVES = (
    ("_core.doors", "_core.readers", "Doors"),
    ("_core.message", "_core.data", "FlowFlag FlowInfo FlowMsg _unpickle_info _unpickle_msg"),
    ("_core.outcomes", "_core.engine.outcomes", "Marker"),
    ("_core.ring", "_core.data", "RingQueue"),
    ("_core.runner", "_core.engine", "current_info"),
    ("_core.tensor", "_core.data", "Tensor _unpickle alloc_tensor"),
    ("_core.trace", "_core.tracing", "mark record_range start_range stop_range"),
    ("graph.ports", "graph.nodes", "FlowData FlowOutput LatestPort"),
    (
        "graph.process_points",
        "graph.cann.process_points",
        "FlowGraphProcessPoint Framework FuncProcessPoint GraphProcessPoint _ModelFile",
    ),
    ("graph.streams", "graph.rates", "gather latest window"),
    ("plan.bodies", "plan.arguments", "Arguments Slot=Placeholder"),
    ("plan.bodies", "plan.nodes", "ClassBody FunctionBody GatherBody GraphBody ModelBody"),
    ("plan.bodies", "plan.nodes", "NativeBody UdfBody WindowBody"),
    ("runtime.model_sources", "runtime.instances.model_sources", "ModelSource _OnCpu _OnDevice"),
    ("transport._caller", "transport.workers._link", "Caller"),
    ("transport._child", "transport.workers._child", "call_parent"),
    ("transport._failures", "transport.workers._failures", "RemoteError RemoteTraceback"),
    ("transport.devices", "transport.pipes.devices", "register_device unregister_device"),
    ("transport.endpoints", "transport.pipes.endpoints", "Listener connect listen pair"),
    ("transport.pipe", "transport.pipes.pipe", "Pipe"),
    ("transport.records", "transport.pipes.records", "Allocation Descriptor Message"),
)


class _StandIn(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.homes: dict[str, tuple[str, str]] = {}

    def __getattr__(self, name: str) -> object:
        if name not in self.homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, new_name = self.homes[name]
        return getattr(import_module(module), new_name)


def install() -> None:
    stand_ins = {old: _StandIn(f"dflow.{old}") for old, _, _ in _MOVES}
    for old, new, names in _MOVES:
        for name in names.split():
            old_name, _, new_name = name.partition("=")
            stand_ins[old].homes[old_name] = f"dflow.{new}", new_name or old_name
    sys.modules.update({module.__name__: module for module in stand_ins.values()})
