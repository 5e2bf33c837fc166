"""Turns a layout's steps into connected stages of the core."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from dflow._core.engine import Crew, Runner, Stage
from dflow._core.runners import (
    Batcher,
    BatchRunner,
    Chunker,
    CountBatcher,
    FunctionRunner,
    MessageRunner,
    NativeRunner,
    PerStream,
    StreamMethod,
    TeardownRunner,
    TimeBatcher,
    UdfRunner,
    Windower,
)
from dflow._core.stages import (
    BatchStage,
    ExpandingStage,
    Gather,
    HoldingStage,
    Join,
    LooseStage,
    Merge,
    NodeStage,
    OneToOneStage,
    PullStage,
    Rivals,
    Sink,
    Source,
    TeardownStage,
)
from dflow.plan.batches import CountBatch, DynamicBatch
from dflow.plan.chunks import ChunkBody
from dflow.plan.nodes import (
    GatherBody,
    GraphBody,
    ModelBody,
    Node,
    Plan,
    UdfBody,
    WindowBody,
    has_plain_function,
    runs_in_c,
    state_of,
)
from dflow.plan.steps import Layout, Step
from dflow.runtime.hosts.table import HOSTS
from dflow.runtime.instances.base import Instance, Seat

Loaded = Mapping[str, Sequence[tuple[Seat, Instance]]]  # by node

_STAGES_BY_RATE = {"same": OneToOneStage, "loose": LooseStage, "yields": ExpandingStage}


class Assembly:
    """The stages of a graph, one for each step."""

    def __init__(self, plan: Plan, layout: Layout, loaded: Loaded) -> None:
        self._plan, self._layout, self._loaded = plan, layout, loaded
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
                self._connect_aborts(step, stage)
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

    def _connect_aborts(self, step: Step, stage: NodeStage) -> None:
        instances = [instance for _, instance in self._loaded[step.name]]
        if instances[0].can_abort:
            stage.abort_with([instance.abort for instance in instances])

    def _edge(self, step: Step, consumer: Step, inlet: int) -> tuple[Stage, int, bool, bool]:
        carries_end = not consumer.aside and inlet not in consumer.latest
        return self.stages[consumer], inlet, consumer.aside and not step.aside, carries_end

    def _offer_relays(self) -> None:
        for step, stage in self.stages.items():
            if isinstance(stage, OneToOneStage) and [len(each) for each in step.consumers] == [1]:
                consumer, _ = step.consumers[0][0]
                follower = self.stages[consumer]
                if isinstance(follower, OneToOneStage) and consumer.aside == step.aside:
                    stage.relay_to(follower)

    def _source(self, step: Step) -> Stage:
        return Source(len(self._plan.inputs), self._layout.n_mapping)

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
        can_move = node.options.run_on == "pool" and len(methods) == 1 and not node.devices
        return TeardownStage(
            node.name,
            self._crew(node),
            tuple(TeardownRunner(node.name, seat.identity) for seat, _ in self._loaded[node.name]),
            [self.stages[method] for method in methods],
            binds=not can_move,
            gets_end=not any(method.aside for method in methods),
        )

    def _join(self, step: Step) -> Stage:
        is_lossy = step.consumers[0][0][0].on_full != "block"
        return Join(
            step.name,
            len(step.inputs),
            depth=step.depth,
            limit=self._layout.capacity if is_lossy else None,
            latest=step.latest,
            same_rate=not step.by_arrival,
            align=self._plan.alignment,
        )

    def _stream_input(self, step: Step) -> Stage:
        instances = len(self._loaded[step.name])
        return PullStage(
            step.name, len(step.inputs), step.outputs, instances=instances, **_queue(step)
        )

    def _absorb(self, step: Step) -> Stage:
        how = step.absorber
        runner: Callable[[], Runner]
        if isinstance(how, ChunkBody):
            runner = partial(Chunker, step.name, size=how.size, drop_last=how.tail == "drop")
        elif isinstance(how, WindowBody):
            runner = partial(Windower, step.name, size=how.size, hop=how.hop, tail=how.tail)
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
                return _batch_runner(step, seat, lambda items: [target(*items[0])], False)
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

        if HOSTS[node.options.run_on].bundles:
            from dflow.runtime.hosts.remote.bundles import bundle_stage, can_bundle

            if can_bundle(step):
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
        node = step.node
        assert node is not None and isinstance(node.options.batch, DynamicBatch)
        batch = node.options.batch
        converters = node.body.converters if isinstance(node.body, ModelBody) else None
        axes = tuple(each.axis for each in state_of(node))

        def runner(seat: Seat, target: Callable[..., Any]) -> Runner:
            if not self._loaded[node.name][0][1].stacks_batches:
                target = Batcher(target, step.outputs + len(axes), batch, converters, axes)
            return _batch_runner(step, seat, target, batch.isolate_errors)

        return BatchStage(
            node.name,
            step.outputs,
            self._crew(node),
            self._runners(step, runner),
            ahead=step.ahead,
            size=batch.max_size,
            window=batch.sort_window,
            # Without a pool no other call can add to a batch while this one waits.
            seconds=0 if self._plan.workers == 0 else batch.max_wait_ms / 1000,
            padded=batch.pad is not None,
            converts=converters is not None,
            is_serial=bool(axes),
            **_queue(step),
        )

    def _crew(self, node: Node) -> Crew:
        if node.name not in self.crews:
            pinned = HOSTS[node.options.run_on].pinned
            stages = len(node.functions) + node.options.per_stream
            self.crews[node.name] = Crew(node.instances, stages, pinned)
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
        self.runners += runners
        return tuple(runners)


def _batch_runner(step: Step, seat: Seat, target: Callable[..., Any], isolates: bool) -> Runner:
    initial = tuple(each.initial for each in state_of(seat.node))
    return BatchRunner(
        step.name, step.outputs, seat.identity, target, isolate_errors=isolates, initial=initial
    )


def _is_native(step: Step) -> bool:
    """Whether its values go straight to C in this process, rather than through a Python call."""
    if step.kind == "join":
        return _is_native(step.consumers[0][0][0])
    node = step.node
    if step.kind != "call" or node is None or HOSTS[node.options.run_on].remote:
        return False
    return runs_in_c(node.body)


def _queue(step: Step) -> dict[str, Any]:
    return {"depth": step.depth, "on_full": step.on_full}
