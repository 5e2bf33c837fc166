"""The usual way to write a pipeline: a thread for each stage, with a `queue.Queue` between."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

STOP = object()


@contextlib.contextmanager
def threaded(
    stages: Sequence[Callable[[Any], Any]], depth: int = 64
) -> Iterator[tuple[queue.Queue[Any], queue.Queue[Any]]]:
    """Yields the first queue and the last."""
    queues: list[queue.Queue[Any]] = [queue.Queue(depth) for _ in range(len(stages) + 1)]

    def serve(stage: Callable[[Any], Any], source: queue.Queue[Any], to: queue.Queue[Any]) -> None:
        while (item := source.get()) is not STOP:
            to.put(stage(item))
        to.put(STOP)

    threads = [
        threading.Thread(target=serve, args=(stage, queues[i], queues[i + 1]), daemon=True)
        for i, stage in enumerate(stages)
    ]
    for thread in threads:
        thread.start()
    try:
        yield queues[0], queues[-1]
    finally:
        queues[0].put(STOP)
        for thread in threads:
            thread.join()


def stream(put: Callable[[Any], object], get: Callable[[], object], item: Any, count: int) -> None:
    """Put `count` items from another thread while this one gets them."""

    def produce() -> None:
        for _ in range(count):
            put(item)

    producer = threading.Thread(target=produce)
    producer.start()
    for _ in range(count):
        get()
    producer.join()
