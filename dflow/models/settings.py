"""Where a model is asked to run, and where its operators then do. Plain data, which travels."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dflow.errors import GraphError, OptionError

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]


class Settings(NamedTuple):
    """`providers` has each one's options by its name, in order of preference."""

    providers: dict[str, dict[str, str]] = {}  # noqa: RUF012 (never changed)
    session_options: dict[str, Any] = {}  # noqa: RUF012
    libraries: tuple[tuple[str, str], ...] = ()  # of plug-in providers, by name
    replicas: int = 1  # the instances that are to share one loading

    @property
    def are_given(self) -> bool:
        return bool(self.providers or self.session_options)

    def refuse(self, model: str, reason: str) -> None:
        """Raise GraphError unless the model may run wherever it likes."""
        if self.are_given:
            raise GraphError(f"{model} takes no providers or session_options, since {reason}")


DEFAULTS = Settings()


class Assignment(NamedTuple):
    """How much of a model its first provider has taken."""

    provider: str
    operators: int | None  # in all; None if the library does not say
    fallen: tuple[tuple[str, int], ...] = ()  # the kinds that run elsewhere, the commonest first

    @property
    def fallback(self) -> float | None:
        if self.operators is None:
            return None
        return sum(count for _, count in self.fallen) / max(1, self.operators)

    def __str__(self) -> str:
        """The end of a sentence about its node."""
        if self.operators is None:
            return f"runs on {self.provider}; its library does not say how much fell back"
        if not self.fallen:
            return f"runs all its {self.operators} operator(s) on {self.provider}"
        kinds = [f"{count} {kind}" for kind, count in self.fallen]
        if len(kinds) > 5:
            kinds[5:] = ["others"]
        return (
            f"runs on {self.provider}, but {sum(count for _, count in self.fallen)} of its "
            f"{self.operators} operators fell back: {', '.join(kinds)}"
        )


def not_in_use(model: str, provider: str, why: str, available: Sequence[str]) -> GraphError:
    return GraphError(
        f"{model} cannot run on {provider!r}, its first provider, which {why}; "
        f"those available are {', '.join(available)}"
    )


def read_settings(providers: object, session_options: object) -> Settings:
    """Check their form, and copy them. Only the library can check their meaning."""
    return Settings(
        {} if providers is None else _providers(providers),
        {} if session_options is None else _plain("session_options", session_options),
    )


def _providers(providers: object) -> dict[str, dict[str, str]]:
    if not isinstance(providers, list | tuple) or not providers:
        raise OptionError(
            f"providers is a list of one or more names or (name, options), not {providers!r}"
        )
    found: dict[str, dict[str, str]] = {}
    for entry in providers:
        name, options = (
            entry if isinstance(entry, list | tuple) and len(entry) == 2 else (entry, {})
        )
        if not isinstance(name, str | os.PathLike) or not name:
            raise OptionError(f"each of providers is a name or (name, options), not {entry!r}")
        name = os.fsdecode(name)
        if os.sep in name:  # a delegate's library
            name = os.path.abspath(os.path.expanduser(name))
        if name in found:
            raise OptionError(f"providers has {name!r} twice; give each once")
        plain = _plain(f"the options of {name!r}", options)
        found[name] = {key: str(value) for key, value in plain.items()}
    return found


def _plain(what: str, options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise OptionError(
            f"{what} must be a plain dict, which can go to another process, "
            f"not a {type(options).__name__}"
        )
    plain = {}
    for key, value in options.items():
        if isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        elif hasattr(type(value), "__members__"):  # of an enum, be it Python's or pybind11's
            value = value.name
        if not isinstance(key, str) or not isinstance(value, str | int | float):
            raise OptionError(f"{what} must map names to text or numbers, not {key!r} to {value!r}")
        plain[key] = value
    return plain
