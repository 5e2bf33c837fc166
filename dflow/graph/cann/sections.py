"""Typed access to the objects of a config file, with errors that name the file and the place."""

import os
from collections.abc import Iterable
from typing import Any, NoReturn

from dflow._json_files import JsonError, JsonObject, read_object
from dflow._suggestions import best_guess, nearest
from dflow.plan.nodes import StartError

REQUIRED: Any = object()


class Section:
    """One JSON object. Keys that are never asked for are ignored, and null counts as absent."""

    def __init__(self, file: str, place: str, content: JsonObject) -> None:
        self._file, self._place, self._content = file, place, content

    @classmethod
    def read(cls, kind: str, path: "str | os.PathLike[str]") -> "Section":
        """The top of a file. Raises StartError, as every method does."""
        path = os.fspath(path)
        file = f"{kind} {path!r}"
        try:
            return cls(file, "", read_object(path))
        except JsonError as error:
            raise StartError(f"{file}: {error}") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise StartError(f"{file} cannot be read: {reason}{_hint(path)}") from None

    def __contains__(self, key: str) -> bool:
        return self._content.get(key) is not None

    def refuse(self, key: str, problem: str) -> NoReturn:
        place = ".".join(filter(None, (self._place, key))) or "the top level"
        line = f" (in the object at line {self._content.line})" if self._place else ""
        raise StartError(f"{self._file}, {place}{line}: {problem}")

    def missing(self, key: str) -> NoReturn:
        near = nearest(key, (other for other in self._content if other != key), 0.75)
        mend = f"is {near!r} meant to be {key!r}?" if near else "add it"
        self.refuse("", f"the key {key!r} is missing; {mend}")

    def value(self, key: str, default: Any = REQUIRED) -> Any:
        if key in self._content.repeated:
            self.refuse(key, "the key occurs twice with different values; keep one")
        if key in self:
            return self._content[key]
        return self.missing(key) if default is REQUIRED else default

    def text(self, key: str, default: str = REQUIRED) -> str:
        value = self.value(key, default)
        if not isinstance(value, str):
            self.refuse(key, f"it must be text in quotes, not {value!r}")
        if not value.strip() and default is REQUIRED:
            self.refuse(key, "it must not be empty")
        return value.strip() or default

    def choice(self, key: str, known: Iterable[str], default: str) -> str:
        value, names = self.text(key, default), list(known)
        if value not in names:
            self.refuse(key, f"{value!r} is unknown; {best_guess(value, names)}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.value(key, default)
        if value not in (True, False, "true", "false"):
            self.refuse(key, f"it must be true or false, not {value!r}")
        return value in (True, "true")

    def number(self, key: str, low: int, high: int, default: int = REQUIRED) -> int:
        return self._whole(key, self.value(key, default), low, high)

    def numbers(self, key: str, low: int, high: int) -> tuple[int, ...]:
        items = enumerate(self.items(key))
        return tuple(self._whole(f"{key}[{i}]", item, low, high) for i, item in items)

    def _whole(self, key: str, value: Any, low: int, high: int) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int:
            self.refuse(key, f"it must be a whole number without quotes, not {value!r}")
        if not low <= value <= high:
            self.refuse(key, f"it must be from {low} to {high}, not {value}")
        return value

    def items(self, key: str, default: Any = REQUIRED) -> list[Any]:
        value = self.value(key, default)
        if not isinstance(value, list):
            self.refuse(key, f"it must be a list in [], not {value!r}")
        return value

    def section(self, key: str) -> "Section":
        """The object under an optional key."""
        return self._child(key, self.value(key, JsonObject()))

    def sections(self, key: str, default: Any = REQUIRED) -> list["Section"]:
        return [self._child(f"{key}[{i}]", item) for i, item in enumerate(self.items(key, default))]

    def _child(self, key: str, value: object) -> "Section":
        if not isinstance(value, JsonObject):
            self.refuse(key, f"it must be an object in {{}}, not {value!r}")
        return Section(self._file, f"{self._place}.{key}" if self._place else key, value)


def _hint(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        near = nearest(name, os.listdir(folder or "."), 0.8)
    except (OSError, ValueError):
        near = None
    if near and near != name:
        return f"; did you mean {os.path.join(folder, near)!r}?"
    return "" if os.path.isabs(path) else f"; a relative path starts from {os.getcwd()!r}"
