"""Refuses the combinations of options that cannot work."""

from dflow.errors import GraphError
from dflow.plan.batches import DynamicBatch, pad_problem
from dflow.plan.nodes import (
    GRAPH_INPUT,
    ClassBody,
    GatherBody,
    GraphBody,
    ModelBody,
    Node,
    Plan,
    StartError,
    UdfBody,
    WindowBody,
    is_async,
    runs_in_c,
)
from dflow.plan.sides import Previous, Timed, name_of

MAX_NODES = 10_000


def check_plan(plan: Plan) -> None:
    if len(plan.nodes) > MAX_NODES:
        raise GraphError(f"the graph has {len(plan.nodes)} nodes; the limit is {MAX_NODES}")
    for node in plan.nodes:
        for problem in (
            _option_problem(node),
            _side_problem(plan, node),
            _per_stream_problem(node),
            _async_problem(node),
            _supervision_problem(node),
            _thread_problem(plan, node),
            _context_problem(plan, node),
        ):
            if problem:
                if "stream input" in problem and not all(f.inputs for f in node.functions):
                    problem += " (a function with no inputs runs as a stream input does)"
                raise GraphError(f"node {node.name!r}: {problem}")
    for node in plan.nodes:
        problem = _cann_problem(plan, node)
        if problem:
            raise StartError(f"node {node.name!r}: {problem}")
    if plan.catches and plan.alignment is None:
        raise StartError("exception catch needs input alignment; call set_inputs_align_attrs too")


def _option_problem(node: Node) -> str | None:
    options, body = node.options, node.body
    has_queues = any(function.stream_input for function in node.functions)
    is_plain = node.instances == 1 and not options.batch and options.run_on == "pool"
    if isinstance(body, WindowBody | GatherBody) and not is_plain:
        return "a window or gather takes no replicas, batch or run_on; give them to a function"
    if isinstance(body, GraphBody) and options.run_on in ("process", "ray"):
        return f"a graph cannot have run_on={options.run_on!r}; give that to its nodes"
    for function in node.functions:
        wires = [node.inputs[port] for port in function.inputs]
        sides = [name_of(wire.side) for wire in wires if wire.side is not None]
        if sides and len(sides) == len(wires):
            return f"nothing would ever start it; give it an input that is not `{sides[0]}`"
        if function.stream_input and sides:
            return f"a stream input cannot be `{sides[0]}`; read its queue without blocking instead"
    if isinstance(options.batch, DynamicBatch):
        loose = any(function.yields or function.choice for function in node.functions)
        if loose or has_queues or isinstance(body, UdfBody):
            return (
                "batch=DynamicBatch needs one result for each input, which generators, stream "
                "inputs, choice_output and flow_func classes do not promise; use CountBatch"
            )
        trim = options.batch.trim
        most = max(len(function.outputs) for function in node.functions)
        if isinstance(trim, tuple) and trim and max(trim) >= most:
            return f"trim names output {max(trim)}, but the outputs are 0 to {most - 1}"
        axes = body.axes if isinstance(body, ModelBody) else None
        inputs = max(len(function.inputs) for function in node.functions)
        return pad_problem(options.batch.pad, inputs, [i.name for i in axes.inputs] if axes else ())
    return None


def _side_problem(plan: Plan, node: Node) -> str | None:
    for wire in node.inputs:
        if isinstance(wire.side, Timed | Previous) and plan.alignment is not None:
            return (
                f"df.{name_of(wire.side)} needs its messages in order, but set_inputs_align_attrs "
                "pairs them by id; drop one of the two"
            )
    return None


def _per_stream_problem(node: Node) -> str | None:
    if not node.options.per_stream:
        return None
    if isinstance(node.body, ModelBody):
        return "per_stream is for a pyflow class; give a model state={input: output} instead"
    if not isinstance(node.body, ClassBody):
        return (
            "per_stream makes an object for each stream, so it is for a pyflow class, which this "
            "is not; keep the state in a class with a @df.method()"
        )
    if node.options.batch or any(wire.batch for wire in node.inputs):
        return "per_stream gives an object one message at a time, so it takes no batch"
    if any(function.stream_input for function in node.functions):
        return "per_stream cannot reach a stream input, whose one call serves every stream"
    return None


def _async_problem(node: Node) -> str | None:
    if not is_async(node):
        return None
    if node.options.run_on != "pool":
        return (
            f"it is async, and so runs on the graph's event loop, not with run_on="
            f"{node.options.run_on!r}; leave that out, or make it a plain function"
        )
    if any(function.stream_input for function in node.functions):
        return "it is async, but a stream input's queues block; drop one of the two"
    return None


def _supervision_problem(node: Node) -> str | None:
    options, body = node.options, node.body
    asked = [name for name in ("call_timeout", "retry", "max_age") if getattr(options, name)]
    if any(function.stream_input for function in node.functions):
        asked += ["max_restarts=None"] * (options.max_restarts is None)
        if asked:
            return (
                f"{asked[0]} is about the call for one message, but a stream input's one call "
                "takes them all; drop one of the two"
            )
    if asked and isinstance(body, WindowBody | GatherBody):
        return f"a window or gather takes no {asked[0]}; give it to a function"
    if asked not in ([], ["max_age"]) and isinstance(body, GraphBody):
        return f"a graph cannot have {asked[0]}; give that to its nodes"
    if options.retry and isinstance(body, UdfBody):
        return (
            "retry cannot repeat a flow_func class, whose failure ends its instance, perhaps after "
            "it has sent results; use a pyflow class"
        )
    return None


def _thread_problem(plan: Plan, node: Node) -> str | None:
    if plan.workers != 0:
        return None
    if node.options.run_on != "pool":
        return f"run_on={node.options.run_on!r} needs threads, but workers=0; drop one of the two"
    if any(function.stream_input for function in node.functions):
        return "a stream input needs a thread, but workers=0; drop one of the two"
    if is_async(node) or node.options.call_timeout:
        what = "an async node" if is_async(node) else "call_timeout"
        return f"{what} needs a thread, but workers=0; drop one of the two"
    return None


def _context_problem(plan: Plan, node: Node) -> str | None:
    if not plan.copy_context or isinstance(node.body, ModelBody) or runs_in_c(node.body):
        return None
    if node.options.run_on in ("process", "ray"):
        return (
            f"copy_context=True cannot reach run_on={node.options.run_on!r}, since a context "
            "cannot leave its process; drop one of the two, or pass what it needs as an input"
        )
    if any(function.stream_input for function in node.functions):
        return (
            "copy_context=True cannot reach a stream input, whose one call serves many "
            "transactions; drop one of the two"
        )
    return None


def _cann_problem(plan: Plan, node: Node) -> str | None:
    for port, wire in enumerate(node.inputs):
        if wire.batch is not None:
            try:
                wire.batch.check()
            except GraphError as error:
                return f"input {port}: {error.message}"
            if plan.catches:
                return f"{type(wire.batch).__name__} cannot be used with exception catch"
    producers = [plan.nodes[w.source.node] for w in node.inputs if w.source.node != GRAPH_INPUT]
    balanced = [isinstance(p.body, UdfBody) and p.body.balance is not None for p in producers]
    if any(balanced) and not all(balanced):
        other = producers[balanced.index(False)].name
        return f"one of its producers is a balance node, so all must be, but {other!r} is not"
    return None
