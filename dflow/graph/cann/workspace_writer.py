"""Writes a Python workspace in CANN's layout. A file that a person wrote or edited is kept."""

import inspect
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from dflow.plan.nodes import Function

_MARK = "Written by dflow, which rewrites this file for as long as this line is here."

_CMAKE = f"""\
# {_MARK}
# This project builds only under dflow, which loads src_python directly and compiles nothing.
# For CANN, make the workspace with CANN's own tools.
cmake_minimum_required(VERSION 3.5)
project(python_udf NONE)
"""

_WRAPPER = """\
// {mark}
// Names the Python class of this UDF. dflow reads the two constants and compiles nothing.
#include <string>

namespace {{
const std::string py_module_name = "{module}";
const std::string py_clz_name = "{name}";
}}
"""

_CLASS = """\
import dataflow.flow_func as ff


class {name}:
    @ff.init_wrapper()
    def init_flow_func(self, meta_params):
        return ff.FLOW_FUNC_SUCCESS
"""

_METHOD = """
    @ff.proc_wrapper("{ports}")
    def {name}(self, run_context, input_flow_msgs):
        # Read input_flow_msgs[i].get_tensor().numpy(), and send with run_context.set_output.
        return ff.FLOW_FUNC_SUCCESS
"""

_STREAM_METHOD = """
    @ff.proc_wrapper("{ports}")
    def {name}(self, run_context, input_queues):
        # Take messages with input_queues[i].get(), and send with run_context.set_output.
        message = input_queues[0].get()
        return ff.FLOW_FUNC_SUCCESS
"""

# Not in a file of its own: CANN would prefer a <Class>.pkl to the module that it writes itself.
_UNPICKLER = """\
# {mark}
import pickle

{name} = pickle.loads({pickled!r})
"""


def module_name(class_name: str) -> str:
    """`func_my_add` for `MyAdd`."""
    return "func_" + re.sub(r"(?<=[^_])(?=[A-Z])", "_", class_name).lower()


def write_blank_workspace(folder: str, name: str, functions: Sequence[Function]) -> str:
    """Write a class with empty functions, unless its file exists. Gives the config's path."""
    config = _write_project(folder, name, functions)
    source = Path(folder, "src_python", f"{module_name(name)}.py")
    if not source.exists():
        text = _CLASS.format(name=name)
        for function in functions:
            ports = [f"i{i}" for i in function.inputs] + [f"o{o}" for o in function.outputs]
            method = _STREAM_METHOD if function.stream_input else _METHOD
            text += method.format(name=function.name, ports=",".join(ports))
        source.write_text(text, encoding="utf-8")
    return config


def write_class_workspace(folder: str, cls: type, functions: Sequence[Function]) -> str:
    """Write a workspace that loads `cls` in any program. Gives the config's path."""
    name = cls.__name__
    config = _write_project(folder, name, functions)
    source = Path(folder, "src_python", f"{module_name(name)}.py")
    if not _is_ours(source):
        return config
    source.with_name(f"{name}.pkl").unlink(missing_ok=True)  # an earlier release wrote one
    module = sys.modules.get(cls.__module__)
    is_top_level = module is not None and not module.__package__ and module.__name__ != "__main__"
    try:
        if is_top_level and module is not None and getattr(module, name, None) is cls:
            text = f"# {_MARK}\n{inspect.getsource(module)}"
        else:
            import cloudpickle

            text = _UNPICKLER.format(mark=_MARK, name=name, pickled=cloudpickle.dumps(cls))
    except Exception as error:  # this program has the class itself, and runs all the same
        problem = f"{name} could not be saved in its workspace: {error}"
        text = f"# {_MARK}\nraise ImportError({problem!r})\n"
    source.write_text(text, encoding="utf-8")
    return config


def _write_project(folder: str, name: str, functions: Sequence[Function]) -> str:
    module = module_name(name)
    for part in ("src_cpp", "src_python"):
        Path(folder, part).mkdir(parents=True, exist_ok=True)
    wrapper = _WRAPPER.format(mark=_MARK, module=module, name=name)
    for file, text in (("CMakeLists.txt", _CMAKE), (f"src_cpp/{module}.cpp", wrapper)):
        if _is_ours(Path(folder, file)):
            Path(folder, file).write_text(text, encoding="utf-8")
    config = {
        "func_list": [
            {"func_name": f.name, "inputs_index": f.inputs, "outputs_index": f.outputs}
            | ({"stream_input": True} if f.stream_input else {})
            for f in functions
        ],
        "input_num": sum(len(function.inputs) for function in functions),
        "output_num": len({port for function in functions for port in function.outputs}),
        "target_bin": f"lib{module}.so",
        "workspace": os.path.abspath(folder),
        "cmakelist_path": "CMakeLists.txt",
    }
    path = os.path.join(folder, f"{module}.json")
    Path(path).write_text(json.dumps(config, indent=4) + "\n", encoding="utf-8")
    return path


def _is_ours(file: Path) -> bool:
    return not file.exists() or _MARK.encode() in file.read_bytes().partition(b"\n")[0]
