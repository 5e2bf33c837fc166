"""Turns a layout's steps into connected stages of the core."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dflow._core.engine import Crew, Runner, Stage
from dflow._core.engine.outcomes import SKIP, is_for_good, summary
from dflow._core.runners import (
    BatchRunner,
    Chunker,
    CountBatcher,
    FunctionRunner,
    MessageRunner,
    NativeRunner,
    NodeRunner,
    PerStream,
    StreamMethod,
    TeardownRunner,
    TimeBatcher,
    TimeWindower,
    UdfRunner,
    Windower,
)
from dflow._core.stages import (
    MOST_TIMED_VALUES,
    BatchStage,
    DuringInput,
    ExpandingStage,
    Gather,
    HoldingStage,
    Join,
    LatestInput,
    LooseStage,
    Merge,
    NearestInput,
    NodeStage,
    OneToOneStage,
    PreviousInput,
    PullStage,
    Rivals,
    SidedJoin,
    SideInput,
    Sink,
    Source,
    TeardownStage,
)
from dflow.errors import logger
from dflow.plan.batches import CountBatch, DynamicBatch, has_limits
from dflow.plan.chunks import ChunkBody, TimeWindowBody
from dflow.plan.nodes import (
    ClassBody,
    GatherBody,
    GraphBody,
    ModelBody,
    NativeBody,
    Node,
    Plan,
    UdfBody,
    WindowBody,
    has_plain_function,
    is_async,
    runs_in_c,
    state_of,
)
from dflow.plan.retries import Retry, wait_after
from dflow.plan.sides import MOST_WAITING_SETS, During, Latest, Nearest, Previous, Side, Timed
from dflow.plan.steps import Layout, Step
from dflow.runtime.hosts.context import HostContext
from dflow.runtime.hosts.table import host_of
from dflow.runtime.instances.base import Instance, Seat
from dflow.runtime.instances.batchers import batchers, length_axes, model_axes

if TYPE_CHECKING:
    from dflow.runtime.services.coroutines import Coroutines

Loaded = Mapping[str, Sequence[tuple[Seat, Instance]]]  # by node

_NO_END, _END_OF_INPUT, _END_OF_SIDE = range(3)  # as the core's Ending
_STAGES_BY_RATE = {"same": OneToOneStage, "loose": LooseStage, "yields": ExpandingStage}


class Assembly:
    """The stages of a graph, one for each step."""

    def __init__(
        self, context: HostContext, loaded: Loaded, coroutines: "Coroutines | None"
    ) -> None:
        plan, layout = self._plan, self._layout = context.plan, context.layout
        self._loaded, self._teardowns, self._coroutines = loaded, context.teardowns, coroutines
        self.crews: dict[str, Crew] = {}
        self.runners: list[Runner] = []
        rivals = [s.node for s in layout.steps if s.has_rivals and not self._shares(s)]
        self._rivals = Rivals(
            sum(node.instances for node in rivals if node),
            zipped=any(step.by_arrival or step.kind == "stream_input" for step in layout.steps),
        )
        self.stages: dict[Step, Stage] = {}
        for step in layout.steps:
            self.stages[step] = getattr(self, f"_{step.kind}")(step)
        self.counters = 0
        for step, stage in self.stages.items():
            stage.place(
                step.reaches,
                in_order=step.in_order,
                aside=step.aside,
                is_last=step.is_last,
                feeds_only_outputs=step.feeds_only_outputs,
                is_one_for_one=step.is_one_for_one,
            )
            if step.kind in ("call", "batch") and isinstance(stage, NodeStage):
                self._supervise(step, stage)
            if step.keeps_boundaries and hasattr(stage, "keeps_boundaries"):  # not the source
                stage.keeps_boundaries = True
            numbers = step.kind in ("source", "merge", "stream_input") or step.rate != "same"
            for port, consumers in enumerate(step.consumers):
                edges = [self._edge(step, consumer, inlet) for consumer, inlet in consumers]
                stage.connect(port, edges, self.counters, step.gathered)
                self.counters += numbers
                if any(_is_native(consumer) for consumer, _ in consumers):
                    stage.send_natively(port)
        self.has_native = any(map(_is_native, layout.steps))
        if not plan.by_value:
            self._offer_relays()

    def _shares(self, step: Step) -> bool:
        """Whether the step's generators advance in turn on one instance."""
        assert step.node is not None
        if step.node.options.per_stream:
            return True
        return self._plan.independent_calls and has_plain_function(step.node)

    def limits_of_async_stages(self) -> dict[Stage, float | None]:
        return {
            stage: None if step.kind == "teardown" else step.node.options.call_timeout
            for step, stage in self.stages.items()
            if step.kind in ("call", "batch", "teardown") and step.node and is_async(step.node)
        }

    def _supervise(self, step: Step, stage: NodeStage) -> None:
        node = step.node
        assert node is not None
        stage.supervise(
            retries=node.options.retry is not None,
            max_age=node.options.max_age,
            keeps_state=isinstance(node.body, ClassBody | NativeBody) and node.instances == 1,
        )
        instances = [instance for _, instance in self._loaded[step.name]]
        if self._coroutines is not None and is_async(node):
            abort = self._coroutines.abort
            stage.abort_with([partial(abort, stage, place) for place in range(node.instances)])
        elif instances[0].can_abort:
            stage.abort_with([instance.abort for instance in instances])

    def _edge(self, step: Step, consumer: Step, inlet: int) -> tuple[Stage, int, bool, int]:
        if consumer.unawaited or step.is_endless:
            ending = _NO_END
        elif inlet in consumer.sides:
            ending = _END_OF_SIDE if inlet in consumer.ports_with(Timed) else _NO_END
        else:
            ending = _END_OF_INPUT
        return self.stages[consumer], inlet, consumer.aside and not step.aside, ending

    def _offer_relays(self) -> None:
        for step, stage in self.stages.items():
            if isinstance(stage, OneToOneStage) and [len(each) for each in step.consumers] == [1]:
                consumer, _ = step.consumers[0][0]
                follower = self.stages[consumer]
                if isinstance(follower, OneToOneStage) and consumer.aside == step.aside:
                    stage.relay_to(follower)

    def _source(self, step: Step) -> Stage:
        sides = [port for inlet in self._layout.inlets if inlet.is_side for port in inlet.ports]
        return Source(len(self._plan.inputs), self._layout.n_mapping, sides)

    def _sink(self, step: Step) -> Stage:
        return Sink(len(step.inputs))

    def _merge(self, step: Step) -> Stage:
        return Merge(step.name, len(step.inputs))

    def _gather(self, step: Step) -> Stage:
        assert step.node is not None and isinstance(step.node.body, GatherBody)
        return Gather(step.name, self._layout.capacity, keep_skips=step.node.body.keep_skips)

    def _teardown(self, step: Step) -> Stage:
        """Only the pool's objects move, and only if no two of a stream's calls could then meet."""
        node = step.node
        assert node is not None
        methods = [s for s in self.stages if s.node is node and s.kind == "call"]
        host, report = host_of(node), partial(self._teardowns.report, node.name)
        can_move = not (host.pinned or host.remote or node.devices) and len(methods) == 1
        seats = [seat for seat, _ in self._loaded[node.name]]
        return TeardownStage(
            node.name,
            self._crew(node),
            _for_each_place(node, [TeardownRunner(node.name, s.identity, report) for s in seats]),
            [self.stages[method] for method in methods],
            binds=not can_move,
            gets_end=not any(method.unawaited for method in methods),
        )

    def _join(self, step: Step) -> Stage:
        consumer = step.consumers[0][0][0]
        options: dict[str, Any] = {
            "depth": step.depth,
            "limit": None if consumer.on_full == "block" else self._layout.capacity,
            "same_rate": not step.by_arrival,
            "align": self._plan.alignment,
        }
        if not step.sides:
            return Join(step.name, len(step.inputs), **options)
        return SidedJoin(
            step.name,
            len(step.inputs),
            {port: _side_input(side, step.inputs[port].lags) for port, side in step.sides.items()},
            most_timed=max(step.depth, MOST_WAITING_SETS),
            on_full=consumer.on_full,
            lags=consumer.inputs[0].lags,
            **options,
        )

    def most_unfetched(self, step: Step) -> int:
        """The results at which a source, or a UDF's thread, waits. Overwriting keeps it short."""
        ends = [self._plan.nodes[self._plan.outputs[i].node].queues for i in step.reaches]
        return min((end.size + end.overwrite for end in ends), default=step.depth)

    def _stream_input(self, step: Step) -> Stage:
        instances, queue = len(self._loaded[step.name]), _queue(step)
        if not step.inputs:
            queue["depth"] = self.most_unfetched(step)
        return PullStage(step.name, len(step.inputs), step.outputs, instances=instances, **queue)

    def _absorb(self, step: Step) -> Stage:
        how = step.absorber
        runner: Callable[[], Runner]
        if isinstance(how, ChunkBody):
            runner = partial(Chunker, step.name, size=how.size, drop_last=how.tail == "drop")
        elif isinstance(how, TimeWindowBody):
            runner = partial(
                TimeWindower, step.name, length=how.size, hop=how.hop, most=MOST_TIMED_VALUES
            )
        elif isinstance(how, WindowBody):
            runner = partial(Windower, step.name, **how._asdict())
        elif isinstance(how, CountBatch):
            runner = partial(
                CountBatcher,
                step.name,
                size=how.batch_size,
                stride=how.slide_stride,
                timeout=how.timeout,
                padding=how.padding,
            )
        else:
            assert how is not None
            runner = partial(
                TimeBatcher,
                step.name,
                window=how.time_window,
                axis=how.batch_dim,
                drop_remainder=how.drop_remainder,
            )
        return HoldingStage(
            step.name,
            PerStream(step.name, runner),
            timed=isinstance(how, CountBatch) and how.timeout > 0,
            ends_feed=isinstance(how, WindowBody),
            **_queue(step),
        )

    def _call(self, step: Step) -> Stage:
        node, function = step.node, step.function
        assert node is not None and function is not None

        def runner(seat: Seat, target: Callable[..., Any]) -> Runner:
            if _is_native(step):
                kind: Any = UdfRunner if isinstance(node.body, UdfBody) else NativeRunner
                native: Runner = kind(node.name, step.outputs, seat.identity, target)
                return native
            if state_of(node):
                return _batch_runner(step, seat, lambda items: [target(*items[0])])
            if isinstance(node.body, UdfBody):
                return MessageRunner(node.name, step.outputs, seat.identity, target)
            return FunctionRunner(
                node.name,
                step.outputs,
                seat.identity,
                target,
                yields=function.yields,
                choice=function.choice,
                passes_eos=isinstance(node.body, ModelBody),
            )

        if host_of(node).bundles:
            from dflow.runtime.hosts.remote.bundles import bundle_stage, can_bundle

            if can_bundle(self._plan, step):
                stage, runners = bundle_stage(step, self._crew(node), self._loaded[node.name])
                self.runners += runners
                return stage
        routing = "by_id" if node.devices or isinstance(node.body, UdfBody) else "any"
        crew, runners = self._crew(node), self._runners(step, runner)
        options: dict[str, Any] = _queue(step) | {
            "ahead": step.ahead,
            "routing": "sticky" if self._plan.dynamic_schedule else routing,
        }
        if step.rate == "same":
            options["enters_in_order"] = isinstance(node.body, GraphBody)
            options["is_serial"] = bool(state_of(node))
        elif step.rate == "yields":
            options["shares"] = self._shares(step)
            options["shares_for_streams"] = has_plain_function(node)
            options["rivals"] = self._rivals if step.has_rivals else None
        stage_type: Callable[..., Stage] = _STAGES_BY_RATE[step.rate]
        return stage_type(node.name, step.outputs, crew, runners, **options)

    def _batch(self, step: Step) -> Stage:
        node, function = step.node, step.function
        assert node and function and isinstance(node.options.batch, DynamicBatch)
        batch, axes = node.options.batch, model_axes(node, function)
        lengths, batcher_of = length_axes(node, function), batchers(node, function)

        def runner(seat: Seat, target: Callable[..., Any]) -> Runner:
            if not self._loaded[node.name][0][1].stacks_batches:
                target = batcher_of(target)
            return _batch_runner(
                step,
                seat,
                target,
                isolate_errors=batch.isolate_errors or axes is not None,
                length_axes=lengths,
                cost=batch.cost,
                max_cost=batch.max_cost or 0,
            )

        return BatchStage(
            node.name,
            step.outputs,
            self._crew(node),
            self._runners(step, runner),
            ahead=step.ahead,
            size=1 if axes and axes.runs_alone else batch.max_size,
            window=batch.sort_window,
            # Without a pool no other call can add to a batch while this one waits.
            seconds=0 if self._plan.workers == 0 else batch.max_wait_ms / 1000,
            length_axes=lengths,
            converts=isinstance(node.body, ModelBody) and node.body.converters is not None,
            filled=batch.max_size if batch.fill else 0,
            max_cost=None if batch.cost else batch.max_cost,
            max_padding=batch.max_padding,
            learns=axes is not None
            and axes.takes_any_size
            and not (has_limits(batch) or batch.fill),
            is_serial=bool(state_of(node)),
            **_queue(step),
        )

    def _crew(self, node: Node) -> Crew:
        if node.name not in self.crews:
            pinned = host_of(node).pinned
            stages = len(node.functions) + node.options.per_stream
            doorbell = self._coroutines.doorbell if self._coroutines and is_async(node) else None
            self.crews[node.name] = Crew(node.instances, stages, pinned, doorbell)
        return self.crews[node.name]

    def _runners(
        self, step: Step, runner: Callable[[Seat, Callable[..., Any]], Runner]
    ) -> tuple[Runner, ...]:
        assert step.node is not None and step.function is not None
        position = step.node.functions.index(step.function)
        runners = [
            runner(seat, StreamMethod(instance.new_object, position))
            if step.node.options.per_stream
            else runner(seat, instance.functions[position])
            for seat, instance in self._loaded[step.name]
        ]
        if (retry := step.node.options.retry) is not None:
            for each in runners:
                assert isinstance(each, NodeRunner)
                each.retry = partial(_wait_for_retry, step.name, retry)
        self.runners += runners
        return _for_each_place(step.node, runners)


def pool_size(plan: Plan, layout: Layout) -> int:
    """One thread for each instance, unless capped. Those that only wait do not count."""
    local = remote = 0
    needs_timers = False  # which only a thread of the pool that is not in a job can keep
    for node in plan.nodes:
        host = host_of(node)
        has_own = host.pinned or is_async(node)
        local += 0 if has_own or host.remote else node.instances
        remote += node.instances if host.remote else 0
        needs_timers |= has_own and bool(node.options.retry or node.options.batch)
    needs_timers |= any(step.ports_with(Timed) for step in layout.steps)
    local += needs_timers + sum(step.kind == "absorb" for step in layout.steps)
    cap = plan.workers
    return 0 if cap == 0 else max(1, remote + (local if cap is None else min(cap, local)))


def _side_input(side: Side, lags: bool) -> SideInput:
    match side:
        case Latest(default, shared):
            return LatestInput(default, shared)
        case Nearest(tolerance, default, max_wait):
            skips = default is SKIP
            return NearestInput(tolerance, default, skips=skips, max_wait=max_wait, lags=lags)
        case During(max_wait):
            return DuringInput(max_wait, lags)
        case Previous(initial):
            return PreviousInput(initial)


def _for_each_place(node: Node, runners: Sequence[Runner]) -> tuple[Runner, ...]:
    """An async node has one runner for all of them."""
    return tuple(runners) * (node.instances // len(runners))


def _wait_for_retry(node: str, retry: Retry, attempt: int, error: BaseException) -> float | None:
    seconds = None if is_for_good(error) else wait_after(retry, attempt, error)
    if seconds is not None:
        logger().info("node %r tries again in %.3g s: %s", node, seconds, summary(error))
    return seconds


def _batch_runner(step: Step, seat: Seat, target: Callable[..., Any], **how: Any) -> Runner:
    initial = tuple(each.initial for each in state_of(seat.node))
    return BatchRunner(step.name, step.outputs, seat.identity, target, initial=initial, **how)


def _is_native(step: Step) -> bool:
    """Whether its values go straight to C in this process, rather than through a Python call.

    C takes a message over, and would leave none for another attempt.
    """
    if step.kind == "join":
        return _is_native(step.consumers[0][0][0])
    node = step.node
    if step.kind != "call" or node is None or host_of(node).remote:
        return False
    return runs_in_c(node.body) and not node.options.retry


def _queue(step: Step) -> dict[str, Any]:
    return {"depth": step.depth, "on_full": step.on_full}
