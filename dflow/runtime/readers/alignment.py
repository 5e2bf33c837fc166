"""Groups fetched outputs by transaction id and data label."""

import heapq
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from dflow._core.data import FlowInfo, FlowMsg
from dflow._core.readers import Feed, code_of, present
from dflow._core.system import Deadline
from dflow.errors import NOT_ALIGNED, QUEUE_EMPTY, TIMEOUT
from dflow.plan.nodes import Alignment

Key = tuple[int, int]
Fetched = tuple[list[Any], FlowInfo | None, int]


class Aligner:
    """Serves the fetches of one list of outputs, one at a time."""

    def __init__(
        self,
        feeder: Feed,
        outputs: tuple[int, ...],
        settings: Alignment,
        clock: Callable[[], float],
    ) -> None:
        self.outputs = outputs
        self.caught: deque[int] = deque(maxlen=1024)  # ids whose groups are to vanish
        self._feeder, self._settings, self._clock = feeder, settings, clock
        self._lock = threading.Lock()
        # Oldest first. An id may repeat, so each output has a queue.
        self._groups: OrderedDict[Key, tuple[float, dict[int, list[FlowMsg]]]] = OrderedDict()
        self._keys: list[Key] = []  # a heap, which may hold keys that have gone

    def fetch(self, timeout: int, as_tensors: bool, as_messages: bool) -> Fetched:
        deadline = Deadline.in_milliseconds(timeout)
        expired: Fetched = [], None, TIMEOUT if timeout else QUEUE_EMPTY
        if not self._lock.acquire(timeout=timeout / 1000 if timeout >= 0 else -1):
            return expired
        try:
            while True:
                wait = max(0.0, min(deadline.left(), self._until_stale()))
                milliseconds = -1 if wait == math.inf else math.ceil(wait * 1000)
                output, msg, code = self._feeder.take(self.outputs, milliseconds)
                while self.caught:
                    self._drop(self.caught.popleft())
                if output is not None and msg is not None:
                    messages = self._add(output, msg)
                    if messages is not None:
                        return _fetched(messages, code, as_tensors, as_messages)
                    evicted = self._lowest() if len(self._groups) > self._settings.cache else None
                elif code not in (TIMEOUT, QUEUE_EMPTY):
                    return [], None, code
                elif self._until_stale() <= 0:
                    evicted = next(iter(self._groups))
                elif not deadline.left():
                    return expired
                else:
                    continue
                if evicted is not None:
                    _, group = self._groups.pop(evicted)
                    if not self._settings.dropout:
                        return [], next(iter(group.values()))[0].info, NOT_ALIGNED
        finally:
            self._lock.release()

    def _add(self, output: int, msg: FlowMsg) -> list[FlowMsg] | None:
        """The whole group, if this message completes it."""
        info = msg.info
        key = info.transaction_id, info.data_label
        if key not in self._groups:
            if len(self._keys) > 2 * self._settings.cache + 8:
                self._keys = sorted(self._groups)
            heapq.heappush(self._keys, key)
            self._groups[key] = self._clock(), {}
        group = self._groups[key][1]
        group.setdefault(output, []).append(msg)
        if len(group) < len(self.outputs):
            return None
        messages = [group[each].pop(0) for each in self.outputs]
        for each in self.outputs:
            if not group[each]:
                del group[each]
        if not group:
            del self._groups[key]
        return messages

    def _drop(self, transaction_id: int) -> None:
        for key in [key for key in self._groups if key[0] == transaction_id]:
            del self._groups[key]

    def _lowest(self) -> Key:
        while (key := heapq.heappop(self._keys)) not in self._groups:
            pass
        return key

    def _until_stale(self) -> float:
        if self._settings.seconds is None or not self._groups:
            return math.inf
        born, _ = next(iter(self._groups.values()))
        return born + self._settings.seconds - self._clock()


def _fetched(messages: list[FlowMsg], code: int, as_tensors: bool, as_messages: bool) -> Fetched:
    for msg in messages:
        if msg.get_ret_code():
            return [], msg.info, code_of(msg.get_ret_code())
    if as_messages:
        return messages, messages[0].info, code
    values, code = present([msg.value for msg in messages], code, as_tensors)
    return values, messages[0].info, code
