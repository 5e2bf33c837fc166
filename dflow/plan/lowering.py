"""Lowers a plan to steps: inserts the joins, batches and merges that its nodes need."""

import heapq
from collections import defaultdict

from dflow.errors import GraphError
from dflow.plan.analysis import analyse
from dflow.plan.batches import CountBatch, DynamicBatch, TimeBatch
from dflow.plan.checks import check_plan
from dflow.plan.chunks import ChunkBody, TimeWindowBody
from dflow.plan.nodes import (
    GRAPH_INPUT,
    Function,
    GatherBody,
    Node,
    Plan,
    Port,
    QueueAttributes,
    UdfBody,
    WindowBody,
    Wire,
)
from dflow.plan.options import DEFAULT_DEPTH, MAX_INSTANCES
from dflow.plan.sides import Previous
from dflow.plan.steps import Layout, Outlet, Step

AHEAD_FOR_EACH = 48  # replica


def lower(plan: Plan) -> Layout:
    """Raises GraphError, naming the node, for a plan that cannot run."""
    check_plan(plan)
    return _Lowering(plan).layout()


class _Lowering:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.source = Step("source", [], 2 * len(plan.inputs))
        self.steps = [self.source]
        self.warnings: list[str] = []
        self.outlets = {
            Port(GRAPH_INPUT, i): Outlet(self.source, i, root=i) for i in range(len(plan.inputs))
        }
        self.written: dict[Port, list[Outlet]] = defaultdict(list)
        self.loops: list[tuple[Step, int, Port]] = []  # the inputs of joins that are fed back

    def layout(self) -> Layout:
        for index, function in _in_order(self.plan):
            outlets = self.lower_function(self.plan.nodes[index], function)
            for port, outlet in zip(function.outputs, outlets, strict=True):
                self.written[Port(index, port)].append(outlet)
                outlet.step.is_one_for_one = outlet.several is None
        for join, port, source in self.loops:
            join.inputs[port] = self.feedback(join, join.inputs[port], self.outlet(source))
        outputs = [self.outlet(port) for port in self.plan.outputs]
        for node in self.plan.nodes:
            if node.options.per_stream:
                self.add(Step("teardown", [], 0, node, depth=1))
        self.add(Step("sink", outputs, 0))
        return analyse(self.plan, self.steps, self.warnings)

    def add(self, step: Step) -> Step:
        self.steps.append(step)
        return step

    def outlet(self, port: Port) -> Outlet:
        if port not in self.outlets:
            node, writers = self.plan.nodes[port.node], self.written[port]
            if len(writers) == 1:
                self.outlets[port] = writers[0]
            else:
                merge = self.add(Step("merge", writers, 1, node))
                self.outlets[port] = Outlet(merge, 0, None, merge, several=node.name, lags=True)
        return self.outlets[port]

    def queue(self, node: Node, wires: list[Wire]) -> tuple[int, str | None]:
        """A queue's depth and policy: the node's options, else its producers' CANN attributes.

        A graph input has none, so the node's own stand in.
        """
        owners = [
            node if w.source.node == GRAPH_INPUT else self.plan.nodes[w.source.node] for w in wires
        ]
        ends = [owner.queues for owner in owners if owner.queues != QueueAttributes()]
        attributes = ends[0] if ends else QueueAttributes()
        options, batch = node.options, node.options.batch
        depth = options.depth or attributes.size
        if isinstance(batch, DynamicBatch):
            depth = max(depth, batch.sort_window, 0 if options.depth else batch.max_size)
        return depth, options.on_full or ("drop_oldest" if attributes.overwrite else None)

    def lower_function(self, node: Node, function: Function) -> list[Outlet]:
        wires = [node.inputs[port] for port in function.inputs]
        inputs = self.lower_wires(node, wires)
        if isinstance(node.body, GatherBody):
            return [self.gather(node, inputs[0])]
        if isinstance(node.body, WindowBody):
            return [self.absorb(node, wires[0], inputs[0], node.body)]
        step = Step("call", inputs, len(function.outputs), node, function)
        step.depth, step.on_full = self.queue(node, wires)
        step.ahead = _ahead(node, step.depth)
        if function.stream_input:
            step.kind = "stream_input"
            self.add(step)
            return [Outlet(step, p, None, (step, p), (), node.name) for p in range(step.outputs)]
        if len(inputs) > 1:
            step.inputs = [self.join(step, wires, inputs)]
        self.add(step)
        if isinstance(node.options.batch, DynamicBatch):
            step.kind = "batch"
        elif function.yields:
            step.rate = "yields"
        elif function.choice or isinstance(node.body, UdfBody):
            step.rate = "loose"
        return [_output(step, function, port) for port in range(step.outputs)]

    def lower_wires(self, node: Node, wires: list[Wire]) -> list[Outlet]:
        """Until the whole plan is lowered, the first main input stands in for what is fed back."""
        outlets = {
            port: self.lower_wire(node, wire)
            for port, wire in enumerate(wires)
            if not isinstance(wire.side, Previous)
        }
        main = [outlet for port, outlet in outlets.items() if wires[port].side is None]
        return [outlets.get(port) or main[0] for port in range(len(wires))]

    def feedback(self, join: Step, lead: Outlet, outlet: Outlet) -> Outlet:
        if (outlet.scope, outlet.leftovers) != (lead.scope, lead.leftovers):
            cause = outlet.several or lead.several or outlet.leftovers or lead.leftovers
            raise GraphError(
                f"node {join.name!r} takes df.previous of a port that may not give one result for "
                f"each of its own messages, because of {cause!r}; take the loop and connect it on "
                "the same side of that node, or collect the results with df.gather"
            )
        return outlet

    def lower_wire(self, node: Node, wire: Wire) -> Outlet:
        outlet = self.outlet(wire.source)
        return outlet if wire.batch is None else self.absorb(node, wire, outlet, wire.batch)

    def absorb(
        self, node: Node, wire: Wire, outlet: Outlet, how: WindowBody | CountBatch | TimeBatch
    ) -> Outlet:
        step = self.add(Step("absorb", [outlet], 1, node, absorber=how, rate="absorbs"))
        step.is_one_for_one = False
        step.depth, step.on_full = self.queue(node, [wire])
        if not isinstance(how, WindowBody) and node.options.on_full:
            step.on_full = "block"  # the option is about the batches that wait for the node
        flushes = not isinstance(how, WindowBody) or how.tail != "drop"
        rate = (*outlet.rate, _describe_absorber(how))
        leftovers = node.name if flushes else outlet.leftovers
        return Outlet(step, 0, outlet.root, step, rate, node.name, leftovers, lags=True)

    def gather(self, node: Node, outlet: Outlet) -> Outlet:
        if outlet.root is None:
            raise GraphError(
                f"node {node.name!r} cannot tell when a transaction is complete, since stream "
                f"inputs or functions that share an output lie before it, in {outlet.several!r}"
            )
        announcements = Outlet(self.source, len(self.plan.inputs) + outlet.root, outlet.root)
        step = self.add(Step("gather", [outlet, announcements], 1, node))
        return Outlet(step, 0, outlet.root, leftovers=outlet.leftovers, lags=True)

    def join(self, consumer: Step, wires: list[Wire], inputs: list[Outlet]) -> Outlet:
        join = self.add(Step("join", inputs, 1, consumer.node, depth=consumer.depth))
        join.sides = {i: wire.side for i, wire in enumerate(wires) if wire.side is not None}
        self.loops += [(join, port, wires[port].source) for port in join.ports_with(Previous)]
        paired = [outlet for i, outlet in enumerate(inputs) if i not in join.sides]
        lead = paired[0]
        join.by_arrival = any(outlet.scope != lead.scope for outlet in paired)
        other = next((outlet for outlet in paired if outlet.rate != lead.rate), None)
        if other is not None and self.plan.alignment is None:
            self.warnings.append(
                f"node {consumer.name!r} joins inputs that come at unequal rates "
                f"({_describe(lead)}, and {_describe(other)}), so it pairs them by arrival and "
                "can stall; collect the faster with df.gather, or take one with df.latest, "
                "df.nearest or df.during"
            )
        leftovers = {outlet.leftovers for outlet in paired}
        if not join.by_arrival and None in leftovers and len(leftovers) > 1:
            holder = min(name for name in leftovers if name is not None)
            self.warnings.append(
                f"node {consumer.name!r} joins lists gathered after {holder!r}, whose items may "
                "belong to earlier transactions, and whose last ones will find no partner and "
                "stall; use DynamicBatch, or a window with tail='drop', before df.gather"
            )
        return lead._replace(step=join, port=0, lags=lead.lags or len(paired) > 1)


def _ahead(node: Node, depth: int) -> int:
    """Unless a depth was chosen, it keeps the replicas busy while one item takes very long."""
    is_chosen = node.options.depth is not None or depth != DEFAULT_DEPTH
    generous = 0 if is_chosen else AHEAD_FOR_EACH * min(node.instances, MAX_INSTANCES)
    return max(depth, 2 * node.instances, generous)


def _describe_absorber(how: WindowBody | CountBatch | TimeBatch) -> str:
    if isinstance(how, ChunkBody):
        return f"chunk({how.size}, drop_last={how.tail == 'drop'})"
    if isinstance(how, TimeWindowBody):
        return f"time_window({how.size}, {how.hop})"
    if isinstance(how, WindowBody):
        return f"window({how.size}, {how.hop}, tail={how.tail!r})"
    return repr(how)


def _describe(outlet: Outlet) -> str:
    return "after " + " and ".join(outlet.rate) if outlet.rate else "one for each transaction"


def _output(step: Step, function: Function, port: int) -> Outlet:
    outlet = step.inputs[0]._replace(step=step, port=port)
    if function.choice:
        cause = f"choice_output {port} of {step.name!r}"
        outlet = outlet._replace(scope=(step, port), rate=(*outlet.rate, cause))
    elif function.yields:
        outlet = outlet._replace(scope=step, rate=(*outlet.rate, f"the generator {step.name!r}"))
    elif step.rate == "loose":
        outlet = outlet._replace(scope=(step, port))
    is_single = step.rate == "same" or (function.choice and not function.yields)
    return outlet if is_single else outlet._replace(several=step.name)


def _in_order(plan: Plan) -> list[tuple[int, Function]]:
    """Every function after those that feed it, and otherwise in the order of the plan."""
    units = [(i, function) for i, node in enumerate(plan.nodes) for function in node.functions]
    writers: dict[Port, list[int]] = defaultdict(list)
    for unit, (index, function) in enumerate(units):
        for port in function.outputs:
            writers[Port(index, port)].append(unit)
    wired = [[plan.nodes[i].inputs[port] for port in function.inputs] for i, function in units]
    needs = [
        {w for wire in wires if not isinstance(wire.side, Previous) for w in writers[wire.source]}
        for wires in wired
    ]
    feeds: list[list[int]] = [[] for _ in units]
    for unit, needed in enumerate(needs):
        for writer in needed:
            feeds[writer].append(unit)
    free = [unit for unit, needed in enumerate(needs) if not needed]
    order = []
    while free:
        unit = heapq.heappop(free)
        order.append(units[unit])
        for consumer in feeds[unit]:
            needs[consumer].remove(unit)
            if not needs[consumer]:
                heapq.heappush(free, consumer)
    if len(order) < len(units):
        path = [next(unit for unit, needed in enumerate(needs) if needed)]
        while path.count(path[-1]) == 1:
            path.append(min(needs[path[-1]]))
        cycle = reversed(path[path.index(path[-1]) :])
        names = " -> ".join(repr(plan.nodes[units[unit][0]].name) for unit in cycle)
        raise GraphError(
            f"the graph has a cycle, {names}; feed a result back through df.previous, or keep it "
            "in a class's state"
        )
    return order
