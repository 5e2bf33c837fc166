"""Keeps dflow's own Ray from deciding what SIGTERM does, which is the program's business."""

import contextlib
import ctypes
import signal
from collections.abc import Iterator
from functools import partial
from typing import Any

_SWITCH = "RAY_DISABLE_FAILURE_SIGNAL_HANDLER"
_ACTION_BYTES = 512  # more than any `struct sigaction`


@contextlib.contextmanager
def left_alone(ray: Any) -> Iterator[None]:
    """For `ray.init` and `ray.shutdown`.

    Ray's handler for crashes takes SIGTERM too. And Ray's processes would be in the program's
    group, so a signal to that would stop them during a drain. They still die with the program.
    """
    constants, services = ray._private.ray_constants, ray._private.services
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, services, "ConsolePopen", services.ConsolePopen)
        services.ConsolePopen = partial(services.ConsolePopen, start_new_session=True)
        if hasattr(constants, _SWITCH):
            stack.callback(setattr, constants, _SWITCH, getattr(constants, _SWITCH))
            setattr(constants, _SWITCH, True)
        else:  # an older Ray; and `signal.signal` would work only on the main thread
            sigaction, action = (
                ctypes.CDLL(None).sigaction,
                ctypes.create_string_buffer(_ACTION_BYTES),
            )
            sigaction(int(signal.SIGTERM), None, action)
            stack.callback(sigaction, int(signal.SIGTERM), action, None)
        yield
