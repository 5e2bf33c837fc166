"""Imports the optional packages on first use."""

import importlib
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an ImportError that names the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"{purpose} needs the package {error.name!r}; install dflow's {extra!r} extra: "
            f"pip install '.[{extra}]' in a checkout of dflow-runtime",
            name=error.name,
        ) from None
