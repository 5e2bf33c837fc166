"""Writes docs/api.md from the public names, their signatures and their docstrings' openings.

Run it to renew the page: python tests/support/public_api.py
"""

import ast
import enum
import importlib
import inspect
import re
import sys
import types
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
MODULES = {
    "dflow": "[Graphs](graphs.md), [streams](streams.md) and [tensors](tensors.md).",
    "dflow.flow_func": "What a [UDF class](udfs.md) sees.",
    "dflow.ops": "Ready [native nodes](native.md).",
    "dflow.device": "The [simulated NPU](npu.md) and [quantization](quantization.md).",
    "dflow.device.qnn": "Graphs written as [QNN op wrappers](qnn.md).",
    "dflow.transport": "[Pipes between processes](transport.md).",
    "dflow.metrics": "[Statistics for Prometheus](services.md#health).",
    "dflow.profiler": "The [profiler](profiling.md).",
    "dflow.testing": "[Strategies and the reference codec](testing.md).",
    "dflow.compat": "Running [CANN programs](cann.md).",
    "dflow.compat.dflow_wrapper": "CANN's low-level binding.",
}
INTRODUCTION = """# API reference

These names and arguments keep working in every later release. A name that is not here or in another
page of the manual is internal. `help()` gives each docstring in full.

This page is written by `python tests/support/public_api.py`, and a test holds the code to it.
"""
STOCK_PHRASES = ("Alias for field", "Call self as a function")
MADE_BY_DFLOW = {  # their constructors are internal
    *("CompiledGraph", "CompiledModel", "Context", "DeviceTensor", "Operand", "Report"),
    *("FlowFuncInfos", "FlowMsgQueue", "MetaRunContext", "PyMetaParams"),
    *("FlowGraphPp", "FlowOutput", "GraphPp", "Listener", "Pipe", "Profile"),
}


def is_ours(thing):
    return getattr(thing, "__module__", "").split(".")[0] == "dflow"


def parameters(function):
    """Without `self`, and without annotations, whose spelling depends on Python's version."""
    plain = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls", "_cls")
    ]
    enum_or_class = r"<(\w+\.\w+): [^>]*>|<class '[\w.]*?(\w+)'>"
    return re.sub(enum_or_class, r"\1\2", str(inspect.Signature(plain)))


def stub_parameters(cls, *names):
    """A compiled class shows the signatures of its special methods only in its stub."""
    source = Path(sys.modules[cls.__module__].__file__)
    stub = ast.parse(source.with_name(source.name.split(".")[0] + ".pyi").read_text("utf-8"))
    (body,) = [each.body for each in stub.body if getattr(each, "name", "") == cls.__name__]
    for method in body:
        if getattr(method, "name", "") in names:
            for argument in ast.walk(method.args):
                argument.annotation = None
            return f"({re.sub(r'^(self|cls)(, )?', '', ast.unparse(method.args))})"
    return ""


def constructor(cls):
    for base in filter(is_ours, cls.__mro__):
        if not sys.modules[base.__module__].__file__.endswith(".py"):
            return stub_parameters(base, "__init__", "__new__")
        for name in ("__init__", "__new__"):
            if name in vars(base):
                return parameters(getattr(base, name))
    return ""


def opening(thing, name):
    """The docstring's first paragraph, past a signature that Cython or a dataclass put there."""
    paragraphs = inspect.cleandoc(thing.__doc__ or "").split("\n\n")
    said = [each for each in paragraphs if not each.startswith((f"{name}(", *STOCK_PHRASES))]
    return " ".join(said[0].split()) if said else ""


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def row(code, text=""):
    return "| `{}` | {} |".format(*(cell.replace("|", r"\|") for cell in (code, text)))


def described_members(cls):
    """(name and signature, opening of the docstring) for each public method and attribute."""
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        members |= vars(base)
    for key, member in sorted(members.items()):
        if key.startswith("_") and key != "__call__":
            continue
        value = getattr(cls, key, None)
        if isinstance(member, types.WrapperDescriptorType):
            yield key + stub_parameters(member.__objclass__, key), opening(member, key)
        elif callable(value) and not inspect.isclass(value):
            yield key + parameters(value), opening(value, key)
        else:
            yield key, opening(member, key) if inspect.isdatadescriptor(member) else ""


def class_rows(name, cls):
    if issubclass(cls, enum.Enum):
        return [row(name, listed(cls.__members__))]
    members = list(described_members(cls))
    text = opening(cls, cls.__name__)
    if plain := [code for code, said in members if not said]:
        text = f"{text} Has {listed(plain)}.".lstrip()
    head = name if cls.__name__ in MADE_BY_DFLOW else name + constructor(cls)
    return [row(head, text), *(row(f"{name}.{code}", said) for code, said in members if said)]


def section(module_name, homes):
    module = importlib.import_module(module_name)
    rows, constants, elsewhere = [], [], []
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if not (inspect.isclass(thing) or inspect.isroutine(thing)):
            constants.append(name)
        elif homes.setdefault(thing, module_name) != module_name:
            elsewhere.append(name)
        elif inspect.isclass(thing):
            rows += class_rows(name, thing)
        else:
            rows.append(row(name + parameters(thing), opening(thing, name)))
    parts = [f"## `{module_name}`", MODULES[module_name]]
    parts.append("\n".join(["| Name | What it is |", "|---|---|", *rows]))
    for title, names in (("Values", constants), ("As above", elsewhere)):
        if names:
            parts.append(f"{title}: {listed(names)}.")
    return "\n\n".join(parts) + "\n"


def reference():
    homes = {}
    return "\n".join([INTRODUCTION, *(section(name, homes) for name in MODULES)])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
