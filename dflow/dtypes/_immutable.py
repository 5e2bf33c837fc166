"""The refusal to change a value."""


class Immutable:
    """Unlike a frozen dataclass, it says what to do. A constructor sets fields in `vars(self)`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable; make a new one")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
