"""Writes a file so that its name never stands for half of it."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import IO

_REFUSED = "cannot be written: "


class DumpPathError(OSError, ValueError):
    """Also a ValueError, which is what the Ascend profiler raises."""


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well. Raises OSError at once."""
    if _is_special(path):
        with open(path, "wb") as special:
            yield special
        return
    target = os.path.realpath(path)
    file = _open_beside(target, path)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.chmod(file.name, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(file.name, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(file.name)
        raise


def dump_file(path: str) -> str:
    """The file that a dump path stands for, checked. A new name with no ending is a folder."""
    given = os.path.expanduser(path)
    is_new_folder = not (os.path.lexists(given) or os.path.splitext(given)[1])
    path = os.path.abspath(given)  # the program may change its folder meanwhile
    try:
        if not given:
            raise OSError(errno.ENOENT, "the name is empty")
        if is_new_folder or os.path.isdir(given) or given.endswith(os.sep):
            os.makedirs(path, exist_ok=True)
            path = os.path.join(path, "trace.json")
        if not _is_special(path):
            with _open_beside(os.path.realpath(path), path) as file:
                os.unlink(file.name)
    except OSError as error:
        reason = str(error.strerror).removeprefix(_REFUSED)
        raise DumpPathError(error.errno, f"the profile {_REFUSED}{reason}", path) from None
    return path


def _is_special(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device must be written to, not replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _open_beside(target: str, given: str | os.PathLike[str]) -> IO[bytes]:
    folder = os.path.dirname(target)
    try:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.stat(target).st_mode):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return open(os.path.join(folder, f".dflow-{os.urandom(6).hex()}.part"), "xb")
    except OSError as error:
        reason = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        raise OSError(error.errno, f"{_REFUSED}{reason}", os.fspath(given)) from None
