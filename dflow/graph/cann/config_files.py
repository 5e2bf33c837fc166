"""CANN's function and graph config files."""

import os
import re
from typing import Any, NamedTuple

from dflow.dtypes import DTYPES
from dflow.graph.cann.sections import Section
from dflow.plan.nodes import Function

MAX_PORTS = 65535


class FunctionConfig(NamedTuple):
    """`workspace` and `cmakelist` are absolute. The functions have their `func_name`s."""

    path: str
    workspace: str
    cmakelist: str
    target_bin: str
    input_num: int
    output_num: int
    functions: tuple[Function, ...]

    @property
    def project(self) -> str:
        """The folder of the CMake file."""
        return os.path.dirname(self.cmakelist)


def read_function_config(path: str) -> FunctionConfig:
    """Raises StartError."""
    top = Section.read("function config", path)
    target = top.text("target_bin")
    if not re.fullmatch(r"lib[^/\0]+\.so", target):
        top.refuse("target_bin", f"it must be a file name such as 'libadd.so', not {target!r}")
    inputs, outputs = top.number("input_num", 0, MAX_PORTS), top.number("output_num", 0, MAX_PORTS)
    functions = _functions(top, inputs, outputs)
    workspace = os.path.abspath(portable(top.text("workspace")))
    cmakelist = portable(top.text("cmakelist_path", "CMakeLists.txt"))
    if not (os.path.isabs(cmakelist) and os.path.isfile(cmakelist)):
        cmakelist = f"{workspace}/{cmakelist}"
    cmakelist = os.path.normpath(cmakelist)
    config = FunctionConfig(path, workspace, cmakelist, target, inputs, outputs, functions)
    if not os.path.isdir(config.project):
        top.refuse(
            "cmakelist_path" if os.path.isdir(workspace) else "workspace",
            f"there is no folder {config.project!r}; a relative workspace starts from the current "
            "directory, not from this file's",
        )
    return config


def portable(path: str) -> str:
    """A path that may have been written on Windows."""
    return path if os.path.exists(path) else path.replace("\\", "/")


def _functions(top: Section, inputs: int, outputs: int) -> tuple[Function, ...]:
    entries = top.sections("func_list")
    if not entries:
        top.refuse("func_list", 'it is empty; list a function, as in [{"func_name": "add"}]')
    functions: dict[str, Function] = {}
    owners: dict[int, str] = {}
    for entry in entries:
        name = entry.text("func_name")
        if name in functions:
            entry.refuse("func_name", f"{name!r} is listed twice; give each function its own name")
        if len(entries) > 1 and "inputs_index" not in entry:
            entry.missing("inputs_index")
        taken = _ports(entry, "inputs_index", inputs)
        if not taken and len(entries) == 1:
            entry.refuse("inputs_index", "it is empty, so nothing would ever start the function")
        for port in taken:
            if port in owners:
                entry.refuse("inputs_index", f"input {port} belongs to {owners[port]!r} already")
            owners[port] = name
        given = tuple(dict.fromkeys(_ports(entry, "outputs_index", outputs)))
        functions[name] = Function(name, taken, given, stream_input=entry.flag("stream_input"))
    if len(owners) < inputs:
        unused = min(set(range(inputs)) - set(owners))
        top.refuse("func_list", f"no function takes input {unused}; add it to an inputs_index")
    return tuple(functions.values())


def _ports(entry: Section, key: str, count: int) -> tuple[int, ...]:
    return entry.numbers(key, 0, count - 1) if key in entry else tuple(range(count))


class GraphConfig(NamedTuple):
    inputs_tensor_desc: list[dict[str, Any]] | None
    input_shape: str  # as the load parameter of that name


def read_graph_config(path: str) -> GraphConfig:
    """Raises StartError."""
    top = Section.read("graph config", path)
    descriptions = []
    for entry in top.sections("inputs_tensor_desc", []):
        entry.choice("format", ("ND", "NCHW", "NHWC"), "ND")
        types = (dtype.name for dtype in DTYPES.values())
        description: dict[str, Any] = {"data_type": entry.choice("data_type", types, "DT_FLOAT")}
        if "shape" in entry:
            description["shape"] = list(entry.numbers("shape", -2, 2**63 - 1))
        descriptions.append(description)
    shapes = top.section("build_options").text("ge.inputShape", "")
    return GraphConfig(descriptions or None, re.sub(r"\d+\s*~\s*-?\d+", "-1", shapes))
