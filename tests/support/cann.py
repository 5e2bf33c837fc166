"""Config files and workspaces for tests, written in the current directory."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import dflow

DEPLOY = "ge.experiment.data_flow_deploy_info_path"


def write(path, content):
    """Write text, bytes or anything else as JSON, and give the path as a str."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        content = textwrap.dedent(content).encode()
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return str(path)


def workspace(folder, source, functions, inputs=1, outputs=1, *, name="Udf", wrapper=""):
    """A Python workspace whose class `name` is in `source`. Gives its function config's path."""
    folder = Path(folder)
    write(folder / "src_python/func_udf.py", source)
    write(
        folder / "src_cpp/func_udf.cpp",
        f'const char *py_module_name = "func_udf";\nconst char *py_clz_name = "{name}";\n{wrapper}',
    )
    config = {
        "workspace": str(folder),
        "target_bin": "libfunc_udf.so",
        "input_num": inputs,
        "output_num": outputs,
        "func_list": functions,
    }
    return write(folder / "func_udf.json", config)


def deploy_options(devices, path="deploy.json", **settings):
    """Graph options for a deploy file that gives each node of `devices` its device list."""
    entries = [{"flow_node_list": [n], "logic_device_list": d} for n, d in devices.items()]
    return {DEPLOY: write(path, {"batch_deploy_info": entries, **settings})}


def environment():
    """One in which a child finds this dflow, and the tests' helpers, from any directory."""
    folders = Path(dflow.__file__).parents[1], Path(__file__).parents[1]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


def run(script, *args, status=0):
    """Run a DataFlow program with `dflow run`, and check its exit status."""
    command = [sys.executable, "-m", "dflow", "run", str(script), *args]
    result = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=110)
    assert result.returncode == status, result.stdout + result.stderr
    return result
