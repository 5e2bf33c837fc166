"""Constructs the class of a Python workspace, in whichever process runs it."""

import hashlib
import importlib
import importlib.util
import os
import pickle
import sys
import threading
from types import ModuleType
from typing import Any, NamedTuple

from dflow.codecs import msg_type_register
from dflow.errors import GraphError

_importing = threading.RLock()


class WorkspaceClass(NamedTuple):
    """The class `name`, from `module` or from its pickle."""

    project: str
    workspace: str
    module: str
    name: str

    @property
    def folder(self) -> str:
        return os.path.join(self.project, "src_python")

    @property
    def source_file(self) -> str | None:
        file = os.path.join(self.folder, *self.module.split(".")) + ".py"
        return file if os.path.isfile(file) else None

    def construct(self) -> object:
        with _importing:
            if self.folder not in sys.path:
                sys.path.insert(0, self.folder)
            importlib.invalidate_caches()  # the program may have written the workspace just now
            hook = self._unpickle("_env_hook_func")
            if hook is not None:
                hook()
            register = self._unpickle("_msg_type_register")
            for number, codec in register.__getstate__()["codecs"].items() if register else ():
                if not msg_type_register.registered(number):
                    msg_type_register.register(number, *codec)
            found = self._unpickle(self.name)
            if found is not None and not isinstance(found, type):
                return found
            cls = found or self._import_class()
        return cls()

    def _unpickle(self, stem: str) -> Any:
        for folder in (self.folder, self.project, self.workspace):
            file = os.path.join(folder, f"{stem}.pkl")
            if os.path.isfile(file):
                with open(file, "rb") as stream:
                    return pickle.load(stream)
        return None

    def _import_class(self) -> Any:
        file = self.source_file
        if file is None or "." in self.module:
            try:
                module = importlib.import_module(self.module)
            except ModuleNotFoundError as error:
                if error.name != self.module:
                    raise
                raise GraphError(
                    f"py_module_name is {self.module!r}, but {self.folder!r} has no such module"
                ) from None
        else:
            module = _import_file(self.module, file)
        if not hasattr(module, self.name):
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            raise GraphError(
                f"py_clz_name is {self.name!r}, but the classes of {module.__file__!r} "
                f"are {classes}"
            )
        return getattr(module, self.name)


def _import_file(name: str, file: str) -> ModuleType:
    """Import under another name if `name` is taken, as it is when two workspaces share it."""
    file = os.path.realpath(file)
    taken = sys.modules.get(name)
    if taken is not None and os.path.realpath(getattr(taken, "__file__", None) or "") != file:
        name = f"{name}_{hashlib.sha256(os.fsencode(file)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
