"""What dataclasses give, for the classes of `import dflow`: making one costs that a millisecond."""

from typing import ClassVar


class Record:
    """Equal by its fields, which `__match_args__` names, and shown with them."""

    __match_args__: ClassVar[tuple[str, ...]]

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self.__match_args__)

    def __eq__(self, other: object) -> bool:
        return self._values() == other._values() if type(other) is type(self) else NotImplemented

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__name__}({fields})"


class FrozenRecord(Record):
    """A constructor sets the fields through `vars(self)`."""

    def __hash__(self) -> int:
        return hash(self._values())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable; make a new one")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
