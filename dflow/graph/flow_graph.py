"""FlowGraph: every way to run a graph."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from dflow._core.message import FlowInfo
from dflow._core.outcomes import logger
from dflow._core.tensor import Tensor
from dflow.errors import FAILED, SUCCESS, DfException, GraphClosed, GraphError
from dflow.graph.definition import GraphDefinition
from dflow.graph.ports import FlowData

if TYPE_CHECKING:
    from concurrent.futures import Future

    from typing_extensions import Self

    from dflow._core.lane import Lane
    from dflow.plan.stats import GraphStats
    from dflow.runtime.engine import Runtime

_creation = threading.RLock()


class FlowGraph(GraphDefinition):
    """The nodes that `outputs` depend on, ready to run. Any thread may call it.

    `workers` caps the pool's threads; with 0 there are none, and each call runs the nodes itself.
    `by_value` snapshots each mutable value as it is sent. Raises GraphError for a wrong graph.
    """

    _runtime: "Runtime | None" = None
    _call: Callable[[tuple[object, ...], float | None], Any] | None = None
    _lane: "Lane | None" = None
    _closed = False

    def _prepared(self) -> "Runtime":
        """The runtime, which may not have started."""
        if self._runtime is None:
            from dflow.runtime.engine import Runtime

            if self._closed:
                raise GraphClosed("the graph is closed; build a new FlowGraph to run it again")
            plan, layout = self._build()
            runtime = Runtime(plan, layout, self._inputs)
            with _creation:
                if self._runtime is None:
                    self._runtime, self._is_fixed = runtime, True
                    weakref.finalize(self, runtime.abandon).atexit = False
            if self._closed:
                self._runtime.cancel()
        return self._runtime

    def _for_one_result(self) -> "Runtime":
        runtime = self._prepared()
        if runtime.layout.several is not None:
            raise GraphError(
                f"this call needs one result for each input, but {runtime.layout.several}; "
                "use graph.map, or collect each transaction's results with df.gather"
            )
        return runtime

    def start(self) -> None:
        """Return once every instance and closure is loaded. The first use does this too."""
        self._prepared().start()

    def __call__(self, *inputs: object, timeout: float | None = None) -> Any:
        """Run one transaction and return its result: a tuple, if there are several outputs.

        Raises NodeError if a node failed, NoResult if it was skipped or dropped, and TimeoutError
        after `timeout` seconds. Without a timeout, short nodes run on the calling thread.
        """
        call = self._call
        if call is None:
            from dflow._core import calls

            runtime = self._for_one_result()
            timeout = _start_within(runtime, timeout)
            call = self._call = partial(calls.call, runtime.entrance)
        return call(inputs, timeout)

    def submit(self, *inputs: object, timeout: float | None = None) -> "Future[Any]":
        """Start one transaction and return its future. Blocks while the graph is full.

        Cancelling the future removes the work that has not started. So does `timeout`, which
        covers the wait for room and the result, and ends the future with TimeoutError.
        """
        from dflow.runtime.futures import submit

        runtime = self._for_one_result()
        if not runtime.started:
            timeout = _start_within(runtime, timeout)
        return submit(runtime, self, inputs, timeout)

    async def acall(self, *inputs: object, timeout: float | None = None) -> Any:
        """As calling the graph, for asyncio. It never blocks the loop, nor runs a node on it."""
        import asyncio

        from dflow.runtime.futures import acall

        runtime = self._for_one_result()
        if runtime.plan.workers == 0:
            raise GraphError("acall needs a thread to run the nodes, but workers=0; leave it unset")
        if not runtime.started:
            timeout = await asyncio.to_thread(_start_within, runtime, timeout)
        return await acall(runtime, inputs, timeout)

    def map(
        self,
        *iterables: Iterable[object],
        on_error: Literal["raise", "return", "skip"] = "raise",
        read_ahead: int | None = None,
        progress: bool = False,
    ) -> Iterator[Any]:
        """Lazily give all results, in order, for the items of one iterable for each input.

        Skipped and dropped inputs give nothing. `on_error="return"` gives the NodeError or
        NoResult in place, and "skip" logs failures and leaves them out. At most `read_ahead`
        inputs are in flight or unread; by default, what fills the queues. Closing or dropping the
        iterator cancels its work.
        """
        from dflow.runtime.maps import start_map

        return start_map(self._prepared(), self, iterables, on_error, read_ahead, progress)

    def feed(
        self,
        feed_dict: Mapping[FlowData, object],
        timeout: int = -1,
        partial_inputs: bool = False,
        *,
        copy: bool = True,
    ) -> int:
        """Send one value to each input, waiting up to `timeout` ms for room. Gives a return code.

        A plain array is copied, unless `copy` is false.
        """
        lane = self._lane or self._open_lane()
        if isinstance(lane, int):
            return lane
        return lane.feed(feed_dict, None, timeout, partial_inputs, copy, False)

    def feed_data(
        self,
        feed_dict: Mapping[FlowData, object],
        flow_info: FlowInfo | None = None,
        timeout: int = -1,
        partial_inputs: bool = False,
        *,
        copy: bool = True,
    ) -> int:
        """As `feed`, with each value made a Tensor, under the header `flow_info`.

        An empty dict with the EOS flag sends an empty message to every input.
        """
        lane = self._lane or self._open_lane()
        if isinstance(lane, int):
            return lane
        return lane.feed(feed_dict, flow_info, timeout, partial_inputs, copy, True)

    def _open_lane(self) -> "Lane | int":
        """Start the graph for CANN's calls, which give a code where the others would raise."""
        if self._runtime is not None:
            self._runtime.check_process()
        try:
            self.start()
        except DfException as error:
            logger().error("graph %r cannot run: %s", self.name, error, exc_info=error.__cause__)
            return FAILED
        if self._options.get("ge.runFlag") == "0":
            return SUCCESS
        self._lane = self._prepared().feeding.lane
        return self._lane

    def fetch(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Any], int]:
        """One fed result from each of `indexes` (default: all outputs), and a return code.

        Waits up to `timeout` ms, and takes all of them or none.
        """
        runtime = self._runtime
        if runtime is None or not runtime.started:
            return [], self._nothing_fed()
        result: tuple[list[Any], int] = runtime.feeding.fetch(indexes, timeout, False)
        return result

    def fetch_data(
        self, indexes: Sequence[int] | None = None, timeout: int = -1
    ) -> tuple[list[Tensor], FlowInfo, int]:
        """As `fetch`, giving Tensors and the first message's header. Empty messages add no item."""
        runtime = self._runtime
        if runtime is None or not runtime.started:
            return [], FlowInfo(), self._nothing_fed()
        result: tuple[list[Tensor], FlowInfo, int] = runtime.feeding.fetch(indexes, timeout, True)
        return result

    def _nothing_fed(self) -> int:
        logger().error("graph %r is not running; feed it or call start() before fetch", self.name)
        return FAILED

    def close(self, drain: bool = True, timeout: float | None = None) -> None:
        """Finish what is in flight, or without `drain` cancel it, and stop. Safe to repeat.

        It never waits for a reader. If draining takes over `timeout` seconds, the rest is
        cancelled and TimeoutError raised. A node still running 2 s after that is abandoned.
        """
        if self._runtime is not None:
            self._runtime.close(drain, timeout)
        self._closed = self._is_fixed = True

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self.close(drain=kind is None)

    def stats(self) -> "GraphStats":
        """The counts of transactions, and of each node's work, at one instant."""
        if self._runtime is not None:
            return self._runtime.snapshot().stats()
        from dflow.runtime.snapshot import Snapshot

        return Snapshot.of(self._build()[1], None).stats()

    def explain(self) -> str:
        """In words: who waits for whom, which queue is full or unread, and what to change."""
        if self._runtime is not None:
            return self._runtime.explain()
        return "The graph is closed." if self._closed else "The graph has not started."

    def __repr__(self) -> str:
        return f"<FlowGraph {self.name!r}>"


def _start_within(runtime: "Runtime", timeout: float | None) -> float | None:
    """Start the graph, and give what is left of the timeout."""
    if timeout is None or not isinstance(timeout, int | float) or not timeout >= 0:
        runtime.start()
        return timeout  # the call itself refuses a wrong one
    began = time.monotonic()
    runtime.start(min(timeout, threading.TIMEOUT_MAX))
    return round(max(0.0, timeout - (time.monotonic() - began)), 4)
