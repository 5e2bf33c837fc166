"""Finds the UDF in a workspace. A Python one is loaded without compiling its C++ wrapper."""

import glob
import json
import os
import re
from collections.abc import Iterator

from dflow.graph.cann.config_files import FunctionConfig
from dflow.graph.cann.workspace_classes import WorkspaceClass
from dflow.plan.nodes import Body, Function, StartError, UdfBody

_STRING = r'"(?:\\.|[^"\\\n])*"'
_ATTR = r'\battr\s*\(\s*"(\w+)"\s*\)'


def workspace_udf(config: FunctionConfig, body: UdfBody) -> tuple[Body, tuple[Function, ...]]:
    """Complete `body`, which lacks only its `construct`. Raises StartError."""
    for file in _wrapper_files(config):
        code = _without_comments(_read(file))
        module = _constant(code, "py_module_name|pyModuleName")
        name = _constant(code, "py_clz_name|pyClzName")
        if module and name:
            cls = WorkspaceClass(config.project, config.workspace, module, name)
            source = _read(cls.source_file or os.devnull)
            defined = set(re.findall(r"\bdef\s+(\w+)", source)) - {"__init__", "init_flow_func"}
            functions = (f._replace(name=_method(code, f.name, defined)) for f in config.functions)
            return body._replace(construct=cls.construct), tuple(functions)
    return _cpp_udf(config, body)


def _cpp_udf(config: FunctionConfig, body: UdfBody) -> tuple[Body, tuple[Function, ...]]:
    """The UDF of a workspace that is not a Python one."""
    from dflow.graph.cann.cpp_cache import CppWorkspace

    if not os.path.isfile(config.cmakelist):
        raise StartError(
            f"function config {config.path!r}: there is no CMake file {config.cmakelist!r}; nor is "
            "it a Python workspace, since no file of its src_cpp sets py_module_name and "
            "py_clz_name"
        )
    workspace = CppWorkspace(config.cmakelist, config.target_bin)
    return body._replace(construct=workspace.library, is_cpp=True), config.functions


def _wrapper_files(config: FunctionConfig) -> list[str]:
    """The file named after the library, or else those that register the first function."""
    folder = os.path.join(config.project, "src_cpp")
    named = os.path.join(folder, config.target_bin[len("lib") : -len(".so")] + ".cpp")
    if os.path.isfile(named):
        return [named]
    others = sorted(glob.glob(os.path.join(glob.escape(folder), "*.cpp")))
    return [file for file in others if f'"{config.functions[0].name}"' in _read(file)]


def _read(file: str) -> str:
    """Only ASCII names are looked for, so any encoding of the rest will do."""
    try:
        with open(file, "rb") as opened:
            content = opened.read()
    except OSError as error:
        raise StartError(f"{file!r} cannot be read: {error.strerror}") from None
    return content.decode(json.detect_encoding(content), "replace")


def _without_comments(code: str) -> str:
    pattern = rf"({_STRING}|'(?:\\.|[^'\\\n])')|//[^\r\n]*|/\*.*?\*/"
    return re.sub(pattern, lambda match: match[1] or " ", code, flags=re.DOTALL)


def _constant(code: str, names: str) -> str | None:
    match = re.search(rf'\b(?:{names})\b\s*(?:\[\s*\w*\s*\])?[\s=({{]*"([^"\n]+)"', code)
    return match[1] if match else None


def _method(code: str, func_name: str, defined: set[str]) -> str:
    """The Python method that the C++ function registered as `func_name` calls."""
    name = re.escape(func_name)
    match = re.search(rf'RegProcFunc\s*\(\s*"{name}"\s*,\s*&?\s*(?:\w+\s*::\s*)*(\w+)', code)
    if match:
        entry = match[1]
    elif re.search(rf'REGISTER_FLOW_FUNC\s*\(\s*"{name}"', code):
        entry = "Proc"
    else:
        return func_name
    bodies = list(_reached_bodies(code, entry))
    called = [attr for body in bodies for attr in re.findall(_ATTR, body)]
    passed = [text for body in bodies for text in re.findall(r'"(\w+)"', body)]
    for candidate in (*called, *passed, func_name):
        if candidate in defined:
            return str(candidate)
    # The class is pickled, or inherits its methods.
    invoked = re.findall(rf"{_ATTR}\s*\(", bodies[0]) if bodies else []
    return func_name if func_name in called or not invoked else str(invoked[-1])


def _reached_bodies(code: str, entry: str) -> Iterator[str]:
    """The body of the function `entry`, and then of those in the file that it calls."""
    names = [entry]
    for name in names:
        head = re.search(
            rf"\b{name}\s*\([^;{{}}]*\)\s*(?:(?:const|override|noexcept)\s*)*\{{", code
        )
        if head is None:
            continue
        depth, end = 1, len(code)
        for token in re.compile(rf"{_STRING}|[{{}}]").finditer(code, head.end()):
            depth += (token[0] == "{") - (token[0] == "}")
            if depth == 0:
                end = token.start()
                break
        body = code[head.end() : end]
        yield body
        calls = dict.fromkeys(re.findall(r"\b(\w+)\s*\(", body))
        names += [c for c in calls if c not in (*names, "if", "for", "while", "switch", "catch")]
