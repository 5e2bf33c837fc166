"""Keeps the libraries of C++ workspaces, by the content of what they were built from.

The key covers the source files under the CMake file's folder. What else a build reads is known only
afterwards, so a key may have several builds, each with a manifest of those files. A build never
changes once it has its manifest, and so it is read with no lock.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from dflow._caches import cache_folder
from dflow.errors import GraphError
from dflow.graph.cann import cpp_build
from dflow.graph.native_nodes import get_include

_MANIFEST = "manifest.json"
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".c++", ".s")
_SOURCES = (*_COMPILED, ".h", ".hh", ".hpp", ".hxx", ".inc", ".in", ".cmake", "cmakelists.txt")
_SETTINGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_BUILD_TYPE", "CMAKE_PREFIX_PATH")
_SYSTEM = ("/usr/include/", "/usr/lib/", "/usr/lib64/")


class CppWorkspace:
    """A workspace as it is when its graph starts: all instances run the same build."""

    def __init__(self, cmakelist: str, target_bin: str) -> None:
        self._cmakelist, self._target_bin = Path(cmakelist), target_bin
        self._project = self._cmakelist.parent
        self._library: Path | None = None

    def library(self) -> str:
        """The path of the library, which is compiled unless it is cached. Raises GraphError."""
        if self._library is None or not self._library.is_file():
            key = self._key()
            entry = cache_folder("cpp") / f"{self._target_bin.removesuffix('.so')}-{key[:32]}"
            self._library = self._cached(entry) or self._compile(entry, key)
        return str(self._library)

    def _key(self) -> str:
        parts = [
            (self._cmakelist.name, self._target_bin, platform.machine(), platform.libc_ver()),
            [os.environ.get(name, "") for name in _SETTINGS],
            _digest(Path(cpp_build.__file__)),
            _digests(Path(get_include()), _sources(Path(get_include()))),
            _digests(self._project, _sources(self._project)),
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _cached(self, entry: Path) -> Path | None:
        for file in sorted(entry.glob(f"*/{_MANIFEST}")):
            with contextlib.suppress(OSError, ValueError, KeyError):  # then it is built again
                manifest = json.loads(file.read_bytes())
                library: Path = file.parent / manifest["library"]
                if (
                    manifest["project"] in (None, str(self._project))
                    and manifest["inputs"] == _digests(self._project, map(Path, manifest["inputs"]))
                    and manifest["digest"] == _digest(library)
                ):
                    return library
        return None

    def _compile(self, entry: Path, key: str) -> Path:
        with _locked(entry):
            library = self._cached(entry)  # another process may have had the lock
            if library is not None:
                return library
            folder = entry / f"build-{os.urandom(6).hex()}"
            try:
                built = cpp_build.build(
                    self._cmakelist, self._target_bin, folder, entry / "failure.log"
                )
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            if self._key() == key:  # or else a source was edited under the compiler
                self._record(folder, built)
            return built.library

    def _record(self, folder: Path, built: cpp_build.Built) -> None:
        named = ((os.path.normpath(file), file) for file in built.inputs)
        inputs = {file for name, file in named if not name.startswith(_SYSTEM)}
        outside = {file for file in inputs if not _is_within(file, self._project)}
        inputs |= {file.parent for file in outside if file.name.lower().endswith(_COMPILED)}
        # A copy of the workspace elsewhere would have other neighbours, and another path.
        is_bound = outside or os.fsencode(self._project) in built.library.read_bytes()
        manifest = {
            "library": str(built.library.relative_to(folder)),
            "digest": _digest(built.library),
            "project": str(self._project) if is_bound else None,
            "inputs": _digests(self._project, inputs),
        }
        draft = folder / f"{_MANIFEST}.draft"
        draft.write_text(json.dumps(manifest, indent=1))
        draft.replace(folder / _MANIFEST)


@contextlib.contextmanager
def _locked(entry: Path) -> Iterator[None]:
    """Excludes other threads and processes. The system lets go for one that dies."""
    try:
        entry.mkdir(parents=True, exist_ok=True)
        lock = os.open(entry / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise GraphError(
            f"cannot write in the cache {str(entry.parent)!r}: {error.strerror}; "
            "set DFLOW_CACHE_DIR to another folder"
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if the process has forked
        os.close(lock)


def _sources(top: Path) -> Iterator[Path]:
    """All that CMake might find by a pattern, but not in builds, environments or the cache."""
    cache = cache_folder("cpp")
    for folder, folders, files in os.walk(top):
        if folder != str(top) and ("CMakeCache.txt" in files or "pyvenv.cfg" in files):
            folders.clear()
            continue
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and Path(folder, name).resolve() != cache
        ]
        yield from (Path(folder, name) for name in files if name.lower().endswith(_SOURCES))


def _is_within(file: Path, folder: Path) -> bool:
    return file.is_relative_to(folder) and Path(os.path.normpath(file)).is_relative_to(folder)


def _digests(top: Path, files: Iterable[Path]) -> dict[str, str | None]:
    """By path, which is relative for those under `top`."""
    return {
        str(file.relative_to(top) if file.is_relative_to(top) else file): _digest(top / file)
        for file in files
    }


def _digest(path: Path) -> str | None:
    """Of a file's content, or of the names of the sources in a folder. None if it is unreadable."""
    try:
        if path.is_dir():
            names = sorted(name for name in os.listdir(path) if name.lower().endswith(_COMPILED))
            return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    except OSError:
        return None
