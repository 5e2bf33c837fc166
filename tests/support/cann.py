"""Config files and workspaces for tests, written in the current directory."""

import json
import textwrap
from pathlib import Path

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
