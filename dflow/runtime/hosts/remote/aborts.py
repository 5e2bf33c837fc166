"""On the far side of a remote instance: aborts a model's run when its call is cancelled."""

import threading
import time
from collections.abc import Callable
from typing import Any

from dflow.errors import DfAbortException
from dflow.runtime.hosts.remote.situations import Situation
from dflow.runtime.instances.base import Instance

_REPEAT_SECONDS = 0.01


class Aborter:
    """Its thread sleeps until there is a notice, and ends with the process."""

    def __init__(self, instance: Instance, situation: Situation) -> None:
        self._instance, self._situation = instance, situation
        self._is_running = False
        threading.Thread(target=self._watch, name="dflow aborts", daemon=True).start()

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        self._is_running = True
        try:
            if self._situation.cancelled():
                raise DfAbortException("the call was cancelled")
            return function(*args)
        finally:
            self._is_running = False

    def _watch(self) -> None:
        """An abort that comes just before the run has begun does nothing, so it is repeated."""
        seen, cancelled = 0, self._situation.cancelled
        while True:
            seen = self._situation.notice.wait(seen)
            while self._is_running and cancelled():
                self._instance.abort(cancelled)
                time.sleep(_REPEAT_SECONDS)
