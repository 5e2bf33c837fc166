"""Opens the instances of a model node, so that those in one process share its weights."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from dflow.models.onnx_providers import registered_libraries
from dflow.models.settings import Settings

T = TypeVar("T")


class Replicas:
    """Called with a number of threads, once for each instance.

    The first call loads the model, and the next `settings.replicas - 1` give a `replica()` of it.
    A call after those is for an instance that replaces a hung one, so it loads the model afresh.
    """

    def __init__(self, load: Callable[[int | None, Settings], Any], settings: Settings) -> None:
        self.load, self.settings = load, settings
        self.has_providers = bool(settings.providers)
        self.source = getattr(load, "source", None)  # by which a job tells that it has changed
        self._lock = threading.Lock()
        self._first: Any = None
        self._left = 0

    def __call__(self, threads: int | None) -> Any:
        if self.settings.replicas == 1:
            return self.load(threads, self.settings)
        with self._lock:
            model = self._first.replica() if self._left else None  # None too if that is closed
            if model is None:
                model = self._first = self.load(threads, self.settings)
                self._left = self.settings.replicas
            self._left -= 1
            if not self._left:
                self._first = None
            return model

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process, an instance is alone."""
        libraries = registered_libraries(self.settings.providers)
        return Replicas, (self.load, self.settings._replace(libraries=libraries, replicas=1))


def twin(model: T) -> T:
    """A shallow copy. `copy.copy` would go through `__reduce__`, and load the model again."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model))
    return copy
