"""Keeps converted models on disk, by the content of what they were made from."""

import contextlib
import hashlib
import os
from pathlib import Path

from dflow._caches import cache_folder
from dflow.errors import logger

_DIGEST_BYTES = 32


class Conversion:
    """One entry: a digest, then the content. One that is damaged counts as missing."""

    def __init__(self, original: bytes, recipe: object) -> None:
        key = hashlib.sha256(original)
        key.update(repr(recipe).encode())
        self._path = cache_folder("models") / key.hexdigest()

    def read(self) -> bytes | None:
        try:
            with self._path.open("rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            return None
        return content if hashlib.sha256(content).digest() == digest else None

    def write(self, content: bytes) -> None:
        """Never fails: a program must also run where it cannot write."""
        draft = Path(f"{self._path}.{os.urandom(6).hex()}")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.writelines([hashlib.sha256(content).digest(), content])
            draft.replace(self._path)
        except OSError as error:
            logger().warning("a converted model cannot be kept (%s); set DFLOW_CACHE_DIR", error)
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
