"""CANN's process-wide state: the options of `init`, and the counters behind default names."""

import sys
import threading
from collections.abc import Mapping

from dflow._core.engine import current_identity
from dflow.errors import DfException, logger
from dflow.plan.identity import identity_outside_nodes

DEPLOY_OPTION = "ge.experiment.data_flow_deploy_info_path"
DEVICE_OPTION = "ge.exec.deviceId"


class Names:
    """Makes names unique: the second `x` is `x_1`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._uses: dict[str, int] = {}

    def take(self, name: object, default: str) -> str:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a name must be a str, not {name!r}")
        base = unique = name or default
        with self._lock:
            is_taken = self._is_taken(base)
            self._uses.setdefault(base, 1)
            while is_taken:
                unique = f"{base}_{self._uses[base]}"
                is_taken = unique in self._uses
                self._uses[base] += 1
            return unique

    def take_exactly(self, name: str) -> bool:
        with self._lock:
            is_free = not self._is_taken(name)
            self._uses.setdefault(name, 1)
            return is_free

    def _is_taken(self, name: str) -> bool:
        """Numbered names are not stored, so that building many graphs takes no memory."""
        base, _, number = name.rpartition("_")
        numbered = number.isascii() and number.isdigit() and not number.startswith("0")
        return name in self._uses or (numbered and int(number) < self._uses.get(base, 0))

    def clear(self) -> None:
        with self._lock:
            self._uses.clear()


node_names = Names()
other_names = Names()
_options: dict[str, str] | None = None


def checked_options(options: object, what: str) -> dict[str, str]:
    if not isinstance(options, Mapping) or not all(
        isinstance(key, str) and isinstance(value, str) for key, value in options.items()
    ):
        raise DfException(f"{what} must be a dict from str to str, not {options!r}")
    return dict(options)


def init(flow_options: Mapping[str, str] | None = None) -> None:
    """Set CANN's options for the graphs built from now on. Optional; a second call only warns."""
    global _options
    options = checked_options({} if flow_options is None else flow_options, "flow_options")
    if _options is None:
        _options = options
    else:
        logger().warning("init was called before, so this call is ignored; call finalize first")


def finalize() -> None:
    """Cancel and close every running graph, and forget the options and the names given."""
    global _options
    registry = sys.modules.get("dflow.runtime.services.registry")  # not loaded: nothing has run
    if registry is not None:
        registry.close_all()
    _options = None
    node_names.clear()
    other_names.clear()


def init_options() -> dict[str, str]:
    return dict(_options or {})


def _identity(field: int) -> int | None:
    identity = current_identity()
    return (identity or identity_outside_nodes)[field]


def get_running_device_id() -> int | None:
    """The device of the calling instance, or None outside a node."""
    return _identity(0)


def get_running_instance_id() -> int | None:
    """The number of the calling instance, from 0, or None outside a node."""
    return _identity(1)


def get_running_instance_num() -> int | None:
    """How many instances the calling node has, or None outside a node."""
    return _identity(2)
