"""PyInstaller cannot see what an extension imports, or what a worker process will unpickle."""

from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, get_package_paths

# Nothing else imports these, and they would bring in libraries that the program may not use.
_LEFT_OUT = {"__main__", "_pyinstaller", "cli", "compat", "metrics", "testing"}

_package = Path(get_package_paths("dflow")[1])
_files = [
    file.relative_to(_package)
    for file in _package.rglob("*")
    if file.name.endswith((".py", *EXTENSION_SUFFIXES))
]
_paths = {(*file.parent.parts, file.name.partition(".")[0]) for file in _files}

hiddenimports = sorted(
    ".".join(("dflow", *path)).removesuffix(".__init__")
    for path in _paths
    if path[0] not in _LEFT_OUT
)
hiddenimports += ["enum", "fcntl", "numbers", "pickle", "queue"]
datas = collect_data_files("dflow", includes=["**/*.json", "**/*.css", "**/*.js", "**/*.html"])
