"""The import name `dataflow`.

Its package is in `_site`, which is not on the import path, so that installing dflow never hides
CANN's own.
"""

import functools
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_site")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [SITE]) if name == "dataflow" else None


def install() -> None:
    """Make `import dataflow` give dflow, here and in worker processes. Safe to repeat.

    Raises ImportError if another package of that name has been imported.
    """
    from dflow.transport.worker import STARTUP_HOOKS

    loaded = sys.modules.get("dataflow")
    if loaded is not None and not (getattr(loaded, "__file__", None) or "").startswith(SITE):
        raise ImportError(f"{loaded!r} is imported already; call dflow.compat.install() before it")
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if install not in STARTUP_HOOKS:
        STARTUP_HOOKS.append(install)


@functools.cache
def install_for_children() -> None:
    """Let the interpreters that the program itself starts import `dataflow` too."""
    from multiprocessing import spawn

    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (SITE, os.environ.get("PYTHONPATH"))))
    prepare = spawn.get_preparation_data

    def with_site(name: str) -> dict[str, Any]:
        """A spawned process replaces its import path with the one given here."""
        data = prepare(name)
        return data | {"sys_path": [*data["sys_path"][:1], SITE, *data["sys_path"][1:]]}

    spawn.get_preparation_data = with_site
