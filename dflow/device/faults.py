"""Faults that a user has asked for, and when they are due."""

import threading

KINDS = ("lost", "out_of_memory", "dispatch_error")


class Faults:
    """Each fault lets some operations pass, and then strikes once."""

    def __init__(self) -> None:
        self.armed: list[tuple[str, int]] = []  # kind, operations still to pass
        self._lock = threading.Lock()

    def arm(self, kind: str, after: int) -> None:
        with self._lock:
            self.armed = [*self.armed, (kind, after)]

    def due(self, *kinds: str) -> str | None:
        """Count one operation against these kinds, and give the first of them that strikes."""
        with self._lock:
            counted = [(kind, left - (kind in kinds)) for kind, left in self.armed]
            self.armed = [fault for fault in counted if fault[1] >= 0]
        return next((kind for kind in kinds if (kind, -1) in counted), None)
