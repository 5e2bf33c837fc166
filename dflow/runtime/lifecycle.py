"""One run of a plan, from start to close."""

import os
import threading
import time
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dflow._core.data import FlowInfo
from dflow._core.engine import Scheduler, serve_instance, serve_pool, staff_for_native
from dflow._core.engine.signals import in_signal_handler, is_interrupt
from dflow._core.readers import Entrance
from dflow._core.stages import Puller, PullStage
from dflow._core.system import Deadline, Origin
from dflow.errors import GraphClosed, GraphError, NodeError, logger
from dflow.plan.nodes import Function, Node, Plan, UdfBody
from dflow.plan.stats import GraphStats
from dflow.plan.steps import Layout
from dflow.profiler import hooks
from dflow.runtime.assembly import Assembly
from dflow.runtime.courses import find_course
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.table import HOSTS
from dflow.runtime.instances.base import Instance
from dflow.runtime.instances.model import thread_shares
from dflow.runtime.loading import Loader
from dflow.runtime.readers.deadlines import Deadlines
from dflow.runtime.readers.early import EarlyCalls
from dflow.runtime.readers.feeding import Feeding
from dflow.runtime.readers.schemas import schema_checks
from dflow.runtime.report.explanation import explain, full_streams, stuck_calls, waits
from dflow.runtime.report.snapshot import Counters, Snapshot
from dflow.runtime.services import registry
from dflow.runtime.services.losses import Losses
from dflow.runtime.services.registry import GRACE_SECONDS
from dflow.runtime.services.streams import StreamServices
from dflow.runtime.services.threads import Callbacks, Threads
from dflow.runtime.services.udf import Catcher, Invoke

if TYPE_CHECKING:
    from dflow.profiler.outline import TracedGraph


class Runtime:
    """`keys` stand for the inputs in a feed's dict. `entrance` and `feeding` come with `start`."""

    entrance: Entrance
    feeding: Feeding

    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        keys: Sequence[Hashable],
        outer: "Runtime | None" = None,
    ) -> None:
        self.plan, self.layout, self._keys = plan, layout, tuple(keys)
        self.threads = Threads()
        self._callbacks = Callbacks(self.threads)
        self.deadlines = Deadlines(self.threads, self._callbacks)
        self.early_calls = EarlyCalls()
        self.streams = StreamServices(self.threads)
        self.losses = Losses((lambda: self.feeding.recover()) if plan.dynamic_schedule else None)
        self.started = False
        self.closed = False
        self.adopted: list[tuple[str, Instance]] = []  # those in other processes, by node
        self._shares: dict[int, int] = outer._shares if outer else thread_shares(plan)
        self._loader = Loader(
            HostContext(plan, layout, self.losses, self._adopt, self.adopted),
            self.threads,
            self._shares,
            Catcher(self._catch, self._tell_other_functions) if plan.catches else None,
            self._nest,
        )
        self._nested: list[Runtime] = []
        self._node = ""  # of the graph in which this one is nested
        self._outer: list[Scheduler] = []  # of the graphs in which this one is nested
        self._assembly: Assembly | None = None
        self._scheduler: Scheduler | None = None
        self._origin = Origin()
        self._lock = threading.RLock()  # a finaliser may abandon the graph at any point
        self._starter: threading.Thread | None = None
        self._start_ended = threading.Event()
        self._start_error: BaseException | None = None
        self._finished = False
        self._is_outermost = outer is None

    # Starting

    def start(self, timeout: float | None = None) -> None:
        """Return once every instance is loaded. With a timeout, another thread loads them."""
        self.begin_start(in_place=timeout is None or self.plan.workers == 0)
        if not self.closed and not self.early_calls.wait(timeout):
            raise TimeoutError(f"no result within {timeout} s. {self.explain()}")
        if (refusal := self.refusal()) is not None:
            raise refusal

    def begin_start(self, *, in_place: bool) -> None:
        """Load the instances on this thread or on a new one, unless somebody has begun to."""
        self.check_process()
        with self._lock:
            is_first = self._starter is None and not self.closed
            if is_first:
                if self._is_outermost:
                    registry.add(self)
                if in_place:
                    self._starter = threading.current_thread()
                else:
                    self._starter = self.threads.start("start", self._start)
        if is_first:
            if in_place:
                self._start()
        elif not self.early_calls.have_entered and self._is_loading():
            raise GraphError("a node's constructor calls the graph that it is part of")

    def refusal(self) -> BaseException | None:
        """Why the graph takes no calls, if its start has failed or it is closed."""
        if self._start_error is None and self.closed:
            return GraphClosed("the graph is closed; build a new FlowGraph to run it again")
        return self._start_error

    def _is_loading(self) -> bool:
        """Whether the start waits for the calling thread."""
        if self._starter is threading.current_thread():
            return True
        return self.threads.has_current() and not self.started

    def _start(self) -> None:
        try:
            self._loader.load()
            with self._lock:
                if not self.closed:
                    self._launch()
        except BaseException as error:
            if not isinstance(error, Exception) or is_interrupt(error):
                self._start_error = GraphClosed("its start was interrupted")
                raise
            if not self.closed:  # closing ends the loading of workers, which is no fault of theirs
                self._start_error = error
        finally:
            try:
                if not self.started:
                    self._dismantle(time.monotonic())
            finally:
                self._start_ended.set()
                self.early_calls.let_in()

    def _launch(self) -> None:
        plan, layout = self.plan, self.layout
        assembly = self._assembly = Assembly(plan, layout, self._loader.loaded)
        stages = tuple(assembly.stages.values())
        unfetched = max(plan.nodes[port.node].queues.size for port in plan.outputs)
        scheduler = self._scheduler = Scheduler(
            stages,
            outputs=len(plan.outputs),
            counters=assembly.counters,
            cap=self._pool_size(),
            capacity=layout.capacity,
            by_value=plan.by_value,
            copy_context=plan.copy_context,
            spawn=self._start_worker,
            max_bytes=plan.max_bytes,
            narrows=not layout.needs_its_depths,
        )
        self.entrance = Entrance(
            scheduler,
            stages[0],
            input_names=tuple(each.name for each in plan.inputs),
            checks=schema_checks(plan.inputs),
            host=self,
            most_unread=layout.capacity - 1 + unfetched,
            serves_one_map=layout.serves_one_map,
            independent_calls=plan.independent_calls,
            course=find_course(plan, layout, assembly.stages),
        )
        self.feeding = Feeding(plan, self.entrance, self._keys)
        for inner in self._nested:
            inner._nest_in([scheduler])
        hooks.add_graph(self)
        if plan.workers != 0:
            self._start_worker()
        for (name, index), thread in self._loader.own_threads.items():
            crew = assembly.crews.get(name)
            serve = crew and partial(serve_instance, scheduler, crew, index)
            thread.then(serve and partial(self._callbacks.serve_for, serve))
        if assembly.has_native:
            staff_for_native(scheduler, (os.cpu_count() or 1) + 1)
        self._start_stream_inputs(scheduler, assembly)
        self.started = True

    def _pool_size(self) -> int:
        """One thread for each instance, unless capped. Those that only wait do not count."""
        local = remote = 0
        for node in self.plan.nodes:
            host = HOSTS[node.options.run_on]
            local += 0 if host.pinned or host.remote else node.instances
            remote += node.instances if host.remote else 0
        local += sum(step.kind == "absorb" for step in self.layout.steps)
        cap = self.plan.workers
        return 0 if cap == 0 else max(1, remote + (local if cap is None else min(cap, local)))

    def _start_worker(self) -> None:
        assert self._scheduler is not None
        self.threads.start("pool", partial(serve_pool, self._scheduler))

    def _start_stream_inputs(self, scheduler: Scheduler, assembly: Assembly) -> None:
        for step, stage in assembly.stages.items():
            if not isinstance(stage, PullStage) or step.node is None or step.function is None:
                continue
            from dflow.runtime.instances.stream_inputs import serve_stream_input

            position = step.node.functions.index(step.function)
            for seat, instance in self._loader.loaded[step.name]:
                function = instance.functions[position]
                puller = Puller(scheduler, stage, seat.identity[1])
                serve = partial(serve_stream_input, puller, step, seat, function, self.losses)
                self.threads.start(f"{step.name} stream", partial(self._callbacks.serve_for, serve))

    def _nest(self, node: str, plan: Plan) -> "Runtime":
        """Start a graph for one of this one's nodes. It lives and ends with this one."""
        from dflow.plan.lowering import lower

        plan = plan._replace(
            workers=0 if self.plan.workers == 0 else plan.workers,
            copy_context=plan.copy_context or self.plan.copy_context,
        )
        inner = Runtime(plan, lower(plan), range(len(plan.inputs)), self)
        inner._node = node
        self._nested.append(inner)
        inner.start()
        return inner

    def as_closure(self) -> Invoke:
        from dflow.runtime.readers.closures import Closure

        return Closure(self.plan, self.layout, self.feeding, self._is_idle).invoke

    def _adopt(self, node: str, instance: Instance) -> None:
        """Take charge of an instance before it has loaded, so that closing can end its loading."""
        with self._lock:
            if self.closed or self._start_error is not None:
                raise GraphClosed("the graph was closed while it started")
            self.adopted.append((node, instance))

    def _nest_in(self, outer: list[Scheduler]) -> None:
        self._outer += outer
        assert self._scheduler is not None
        self._scheduler.nest_in(self._outer)
        for inner in self._nested:
            inner._nest_in(outer)

    # While it runs

    def check_process(self) -> None:
        if self._origin.is_forked:
            raise GraphError(
                "this graph was started before a fork, and its threads stayed in the parent; "
                "build a new graph in the child process"
            )

    def snapshot(self) -> Snapshot:
        self.check_process()
        scheduler = self._scheduler if self.started else None
        snapshot = Snapshot.of(self.layout, scheduler and scheduler.snapshot())
        for node, instance in self.adopted:
            snapshot.add_copied(node, instance.copied_bytes)
        return snapshot

    def stats_of(self, counters: Counters | None) -> GraphStats:
        return Snapshot.of(self.layout, counters).stats()

    def _is_idle(self) -> bool:
        return self.snapshot().stats().in_flight == 0

    def explain(self) -> str:
        if not self.started:
            return "The graph is closed." if self.closed else "The graph is loading its nodes."
        return self._explain(closed=self.closed)

    def _explain(self, *, closed: bool) -> str:
        snapshot = self.snapshot()
        stuck, causes = self._findings(snapshot)
        assert self._scheduler is not None
        causes += full_streams(*self._scheduler.full_streams())
        return explain(self.plan, snapshot, self.feeding.unread(), stuck, causes, closed=closed)

    def _findings(self, snapshot: Snapshot) -> tuple[list[str], list[str]]:
        """Stuck calls; and what the counters do not show: a lost node, and nested graphs' waits."""
        stuck: list[str] = []
        causes = [self.loss().message] if self.losses.has_lost_node else []
        for inner in self._nested:
            state, place = inner.snapshot(), f"In {inner._node!r}: "
            inner_stuck, inner_causes = inner._findings(state)
            stuck += [place + line for line in inner_stuck]
            causes += [place + line for line in (*inner_causes, *waits(inner.plan, state))]
        return [*dict.fromkeys(stuck), *stuck_calls(snapshot)], causes

    def traced(self) -> "TracedGraph":
        from dflow.runtime.report.tracing import traced

        assert self._assembly is not None
        return traced(self.plan, self._assembly.stages)

    def loss(self) -> NodeError:
        return self.losses.error()

    def _catch(self, info: FlowInfo) -> bool:
        return self.feeding.catch(info)

    def _tell_other_functions(
        self, reporting_node: Node, reporter: Function, code: int, context_id: int
    ) -> None:
        """Have every other UDF function called once, with no input, to hear of an exception."""
        assert self._assembly is not None and self._scheduler is not None
        for step, stage in self._assembly.stages.items():
            node, function = step.node, step.function
            if step.kind != "call" or node is None or not isinstance(node.body, UdfBody):
                continue
            if function is not None and (node is not reporting_node or function != reporter):
                for seat, _ in self._loader.loaded.get(node.name, ()):
                    seat.services[node.functions.index(function)].reports.append((code, context_id))
                self._scheduler.notify(stage)

    def set_clock(self, seconds: float) -> None:
        """Stop the clock that timers read, at this time. For tests."""
        assert self._scheduler is not None
        self.feeding.clock = lambda: seconds
        self._scheduler.set_clock(seconds)

    # Closing

    def close(self, drain: bool, timeout: float | None) -> None:
        """Raises TimeoutError, having cancelled the rest, if draining takes over `timeout`."""
        if self._origin.is_forked:
            return
        try:
            if self._scheduler is not None:
                self._scheduler.check()
        except GraphError:
            if not in_signal_handler():
                raise
            self._close_later(drain, timeout)
            return
        late = None
        try:
            deadline = Deadline(timeout if drain else None)
            in_time = not drain or self._let_streams_open(deadline)
            with self._lock:
                self.closed = True
            if not in_time or (drain and self.started and not self._drain(deadline)):
                late = TimeoutError(
                    f"work was still in flight after {timeout} s, and has been cancelled. "
                    + (self._explain(closed=False) if self.started else "It was still loading.")
                )
        finally:
            self.cancel()
            grace = GRACE_SECONDS if timeout is None else 0 if late else min(timeout, GRACE_SECONDS)
            self.finish(time.monotonic() + grace)
        if late is not None:
            raise late

    def _let_streams_open(self, deadline: Deadline) -> bool:
        """Those that an event loop has opened while the graph loads. False if time ran out."""
        if self.closed or not self.streams.some_await_the_start or self._is_loading():
            return True
        while not self.early_calls.wait(min(deadline.left(), 60)):
            if not deadline.left():
                return False
        return True

    def _drain(self, deadline: Deadline) -> bool:
        assert self._scheduler is not None
        if not (self.streams.finish_lists(deadline) and self._scheduler.drain(deadline.left())):
            return False
        if not (self.streams.pumps or self.streams.deliverers):
            return True
        # What on_result reads may let paused generators go on, and those make way for others.
        return self.streams.finish(deadline) and self._scheduler.drain(deadline.left())

    def _close_later(self, drain: bool, timeout: float | None) -> None:
        """For a signal handler that has come in the middle of a node, which it cannot wait for."""
        if self.plan.workers == 0:
            self.abandon()
        else:
            self.closed = True
            self.threads.start("close", partial(self.close, drain, timeout))

    def cancel(self) -> None:
        """Cancel all work and interrupt what can be. Waits for nothing."""
        with self._lock:
            self.closed = True
        self.early_calls.let_in()  # to be refused, without waiting for a constructor
        if self._scheduler is not None:
            self._scheduler.cancel()
        self.streams.cancel()
        for inner in self._nested:
            inner.cancel()
        for instances in list(self._loader.loaded.values()):
            for _, instance in instances:
                instance.interrupt()
        for _, instance in () if self.started else self.adopted:
            instance.interrupt()

    def finish(self, deadline: float) -> None:
        """After `cancel`: wait for running nodes until `deadline`, then free everything."""
        if self._starter is not None and self._starter is not threading.current_thread():
            self._start_ended.wait(max(0.0, deadline - time.monotonic()))
        if self.started and not self._finished:
            assert self._scheduler is not None and self._assembly is not None
            # A model's run that began just after the interrupt needs another.
            while not (idle := self._scheduler.wait_until_idle(_slice_until(deadline))):
                if time.monotonic() >= deadline:
                    break
                self.cancel()
            if idle:
                for runner in self._assembly.runners:
                    runner.release()
            elif self._loader.loaded:
                stuck = ", ".join(map(repr, self.snapshot().running_nodes()))
                logger().warning("abandoning node %s, which is still running", stuck)
            self._dismantle(deadline)
            self._finished = True
        elif not self.started:
            self.threads.join(deadline)  # those that a failed start has told to end

    def abandon(self) -> None:
        """Close without waiting, as a finaliser must: it may run on any thread, even in a node."""
        if not (self._origin.is_forked or self.closed):
            self.cancel()
            if self.started:
                self._dismantle(0)

    def _dismantle(self, deadline: float) -> None:
        if self._scheduler is not None:
            self._scheduler.stop()
        self.deadlines.stop()
        for thread in self._loader.own_threads.values():
            thread.then(None)
        with self._lock:
            loaded = self._loader.loaded.copy()
            self._loader.loaded.clear()
        for instances in loaded.values():
            for _, instance in instances:
                instance.close()
        for _, instance in self.adopted:
            instance.close()
        for inner in self._nested:
            inner.cancel()
            if deadline:
                inner.finish(deadline)
            else:
                inner._dismantle(0)
        self._callbacks.stop()
        self.streams.stop(deadline)
        if deadline:
            self.threads.join(deadline)
        registry.discard(self)


def _slice_until(deadline: float) -> float:
    return max(0.0, min(0.05, deadline - time.monotonic()))
