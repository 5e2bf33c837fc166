"""Random streaming programs, each of which can be built as a graph or worked out in plain Python.

A program is a list of operations, and each adds a port. A value is [[identity, checksum, owner]].
The identity tells a join whether it was given partners, the checksum covers all that led to the
value, and the owner is the client whose inputs those were.
"""

import asyncio
import random
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from support import stateful_nodes
from support.stateful_nodes import MODULUS, Census, advanced

import dflow as df

SKIP, ERROR = "skip", "error"
NOBODY, SEVERAL = 0, -1  # the owners of what was made of no value, and of several clients' values
FLOOD = 999_983  # of a value with this identity, a generator makes more than a reader's queue holds


@dataclass
class Operation:
    kind: str
    sources: tuple[int, ...]
    options: dict
    fates: tuple = ("pass",)  # what becomes of a value, by its identity
    counts: tuple = ()  # how many results a generator makes of it
    shape: tuple = ()  # what else its kind needs; see `draw_program`
    inner: list = field(default_factory=list)
    hang: object = None  # called with the owner of each value that the node is given
    census: Census | None = None  # of a per_stream node
    is_async: bool = False
    is_flaky: bool = False  # many of its calls fail at first, so it needs RETRY


RETRY = df.Retry(100, on=ConnectionError, delay=1e-4, backoff=1)


class PortFacts(NamedTuple):
    scope: object = 0  # ports of one scope can be joined
    lossy: bool = False
    leftovers: bool = False  # the end of a map may add results that belong to no input
    trunk: int = 0  # the last port on the way here that has one entry for each input


def input_of(number, owner=1):
    return np.array([[number, number, owner]])


def owner_of(value):
    return int(value[0, 2])


def _pick(table, value):
    return table[int(value[0, 0]) % len(table)]


def _mixed(identity, values):
    checksum, owner = 1, NOBODY
    for value in values:
        ((_, part, whose),) = value.tolist()
        checksum = (checksum * 31 + part) % MODULUS
        if whose not in (NOBODY, owner):
            owner = whose if owner == NOBODY else SEVERAL
    return np.array([[identity, checksum, owner]])


def _apply(operation, *values):
    """One call's result, or SKIP or ERROR."""
    fate = _pick(operation.fates, values[0])
    return fate if fate in (SKIP, ERROR) else _mixed(values[0][0, 0], values)


def _split(operation, value):
    ((identity, checksum, owner),) = value.tolist()
    for part in range(150 if identity == FLOOD else _pick(operation.counts, value)):
        result = _apply(operation, np.array([[identity * 7 + part, checksum + part, owner]]))
        yield result
        if result is ERROR:
            return


def _squeeze(rows):
    rows = np.reshape(rows, (-1, 1, 3))
    return _mixed(rows[-1, 0, 0], rows)


# Drawing


def _options(rng, lossy):
    options = {"depth": rng.choice([1, 1, 2, 5]), "replicas": rng.choice([1, 1, 2, 3])}
    if lossy and rng.randrange(3) == 2:
        options["on_full"] = rng.choice(["drop_oldest", "drop_newest"])
    return options


def _several(rng, choices, most):
    return tuple(rng.choice(choices) for _ in range(rng.randint(1, most)))


_FATES = ["pass"] * 5 + ["slow", SKIP, ERROR]
_KINDS = ["call", "join", "join", "split", "split", "gather", "gather", "latest", "dynamic"]
_KINDS += ["native"]
WINDOWS = {"window", "count", "time"}  # the kinds whose state an interrupt empties
MEMORIES = {"object", "model"}  # and those whose state it keeps


def draw_program(rng, lossy, *, stateful=True, nested=False, gathered=False):
    """(operations, the facts of each port). Port 0 is the input.

    If `gathered`, it ends with a gather wherever that makes it give one result for each input.
    """
    operations, facts = [], [PortFacts()]
    if nested:
        kinds = _KINDS + ["window", "window", "window", "object", "model"] * stateful
    else:
        kinds = _KINDS + ["nested"] + ["window", "count", "object", "object", "model"] * stateful
    for number in range(1, rng.randint(1, 3 if nested else 8) + 1):
        kind = rng.choice(kinds)
        source = number - 1 - rng.choice([0, 0, 0, 1, 2, 3]) % number
        fact = facts[source]
        options = _options(rng, lossy)
        operation = Operation(kind, (source,), options, _several(rng, _FATES, 5))
        if kind == "join":
            partners = [port for port, other in enumerate(facts) if other.scope == fact.scope]
            sources = [source, *_several(rng, partners, 2)]
            rng.shuffle(sources)
            operation.sources, operation.shape = tuple(sources), (rng.random() < 0.3,)
            fact = fact._replace(lossy=any(facts[port].lossy for port in operation.sources))
        elif kind == "latest":
            operation.sources = (rng.randrange(number), source)
            operation.shape = (rng.random() < 0.3,)  # is it shared?
            fact = facts[operation.sources[0]]
        elif kind == "object":
            methods = [["call"], ["first", "call"], ["split"], ["first", "split"]]
            operation.shape = rng.choice(
                [*methods, ["split", "call"]]
            )  # those that it goes through
            operation.counts, operation.census = _several(rng, [0, 1, 2, 3], 3), Census()
            fact = fact._replace(scope=number if "split" in operation.shape else fact.scope)
        elif kind == "model":
            operation.shape = (rng.choice([0, 0, 3, 5]), rng.choice([0, 1, 2, 4]))  # period, batch
        elif kind == "split":
            operation.counts = _several(rng, [0, 1, 2, 3, 9], 3)
            operation.shape = (rng.random() < 0.25,)  # is it a class?
            fact = fact._replace(scope=number)
        elif kind == "gather":
            keeps_skips = not fact.leftovers and rng.random() < 0.4
            operation.shape = (fact.leftovers, fact.trunk if keeps_skips else None)
            fact = fact._replace(scope=number if fact.leftovers else 0)
        elif kind == "dynamic":
            operation.shape = (rng.randint(1, 4), rng.choice([0, 0, 0.3]))
        elif kind == "window":
            tail = "drop" if nested else rng.choice(["drop", "drop", "keep"])
            operation.shape = (rng.randint(1, 3), rng.randint(1, 3), tail)
            fact = fact._replace(scope=number, leftovers=fact.leftovers or tail != "drop")
        elif kind == "count":
            operation.shape = (rng.randint(1, 3),)
            if source == 0 and rng.random() < 0.5:  # only there does each item last one tick
                operation.kind = "time"
            fact = fact._replace(scope=number, leftovers=True)
        elif kind == "nested":
            operation.inner, inner_facts = draw_program(rng, lossy, stateful=stateful, nested=True)
            operation.shape = (inner_facts[-1].scope != 0,)
            scope = number if operation.shape[0] else fact.scope
            fact = fact._replace(scope=scope, lossy=fact.lossy or inner_facts[-1].lossy)
            for inner in operation.inner if operation.shape[0] else ():
                if inner.kind == "latest":  # or else the graph would refuse streams
                    inner.shape = (True,)
        if fact.scope == 0:
            fact = fact._replace(trunk=number)
        operations.append(operation)
        facts.append(fact._replace(lossy=fact.lossy or "on_full" in options))
    # A nested graph keeps its windows from one input to the next only if it does not yield.
    gathered = gathered or (nested and keeps_state(operations))
    if gathered and facts[-1].scope != 0 and not facts[-1].leftovers:
        shape = False, rng.choice([None, facts[-1].trunk])
        operations.append(Operation("gather", (number,), _options(rng, False), shape=shape))
        facts.append(facts[-1]._replace(scope=0))
    return operations, facts


def in_graph(operations, *, behind_latest=True):
    """The operations that the last one depends on, by the numbers of their ports."""
    ports = {len(operations)}
    for port in range(len(operations), 0, -1):
        if port in ports:
            operation = operations[port - 1]
            skips_side = operation.kind == "latest" and not behind_latest
            ports.update(operation.sources[:1] if skips_side else operation.sources)
    return {port: operations[port - 1] for port in sorted(ports) if port}


def all_in(operations):
    """The operations in the graph, and in the graphs nested in it."""
    for operation in in_graph(operations).values():
        yield operation
        yield from all_in(operation.inner)


def kinds_in(operations):
    """A per_stream class whose method yields counts as a "split" too."""
    used = list(all_in(operations))
    splits = ["split" for each in used if each.kind == "object" and "split" in each.shape]
    return {operation.kind for operation in used}.union(splits)


def keeps_state(operations):
    return not kinds_in(operations).isdisjoint(WINDOWS | MEMORIES)


# Building


class _TwoMethods:
    """They pass values on, unless both run at once."""

    value = None

    @df.method(num_returns=2)
    def left(self, value):
        return df.SKIP, self._keep(value)

    @df.method()
    def right(self, value):
        return self._keep(value)

    def _keep(self, value):
        self.value = value
        time.sleep(0)
        return self.value


def build(operations, complaints, copies=1):
    """The program's ports. A node adds to `complaints` if it gets strangers, or overlaps.

    A stream's name must be None, or begin with its owner and a slash. A time batch needs headers
    in which a stream's input number n lasts from n to n + 1.
    """
    ports = [df.FlowData()]
    for number, operation in enumerate(operations, 1):
        ports.append(_wire(operation, f"{operation.kind}{number}", ports, complaints, copies))
    return ports


def _as_async(function, operation):
    async def call(step, *values):
        await asyncio.sleep(random.choice([0, 0, 1e-4]))
        return step(*values)

    async def plain(*values):
        return await call(function, *values)

    async def generate(*values):
        results = function(*values)
        while (result := await call(next, results, None)) is not None:
            yield result

    return generate if operation.kind == "split" else plain


def _wire(operation, name, ports, complaints, copies):
    kind, sources = operation.kind, [ports[port] for port in operation.sources]

    def node(function, **options):
        if operation.is_async and not isinstance(function, df.FlowGraph):
            function = _as_async(function, operation)
        return df.pyflow(function, name=name, **operation.options, **options)

    def flake():
        if operation.is_flaky and random.random() < 0.3:
            raise ConnectionError("planned")

    def acted(result):
        if result is ERROR:
            raise ValueError("planned")
        return df.SKIP if result is SKIP else result

    inside = []

    def hang_if_asked(*values):
        if operation.hang is not None:
            operation.hang(owner_of(_mixed(0, values)))

    def complain(text):
        complaints.append((name, text))

    def check_stream(value):
        stream, owner = df.current_stream(), owner_of(value)
        if stream is not None and owner != NOBODY and not stream.startswith(f"{owner}/"):
            complain(f"stream {stream} has {value}")

    def with_latest(newest, value):
        if newest is not None and not operation.shape[0]:
            check_stream(newest)
        return call(value)

    def call(*values):
        flake()
        hang_if_asked(*values)
        if kind != "dynamic":
            check_stream(values[0])
        if len({int(value[0, 0]) for value in values}) > 1:
            complain(values)
        if _pick(operation.fates, values[0]) == "slow":
            inside.append(None)
            time.sleep(0.0002)  # long enough for the pool to take the node over
            if len(inside) > copies * operation.options["replicas"]:
                complain("runs more calls than it has instances")
            inside.pop()
        return acted(_apply(operation, *values))

    def split(value):
        flake()
        for result in _split(operation, value):
            hang_if_asked(value)
            check_stream(value)
            yield acted(result)

    class Splitter:
        is_splitting = False

        def __call__(self, value):
            assert not self.is_splitting, "two generators are under way on one object"
            self.is_splitting = True
            try:
                yield from split(value)
            finally:
                self.is_splitting = False

    if kind == "join" and operation.shape[0]:
        options = {key: operation.options[key] for key in ("depth", "replicas")}
        both = df.pyflow(_TwoMethods).fnode().options(name=f"before_{name}", **options)
        sources[:2] = both.left(sources[0])[1], both.right(sources[1])
    if kind in ("call", "join"):
        return node(call)(*sources)
    if kind == "latest":
        return node(with_latest)(df.latest(sources[1], shared=operation.shape[0]), sources[0])
    if kind == "object":
        is_bound = operation.options.get("run_on") == "thread"
        cls = stateful_nodes.class_for_each_stream(
            operation.census, complain, call, split, operation.shape, is_bound=is_bound
        )
        tracker = df.pyflow(cls).fnode().options(name=name, per_stream=True, **operation.options)
        (port,) = sources
        for method in operation.shape:
            port = getattr(tracker, method)(port)
        return port
    if kind == "model":
        period, size = operation.shape
        options = {"batch": df.DynamicBatch(size, isolate_errors=True)} if size else {}
        options |= {"state": {"state": "next"}, "threads": 1, **operation.options}
        model = stateful_nodes.recurrent_model(period, is_batched=size > 0)
        return df.model(model, name=name, **options)(*sources)
    if kind == "split" and operation.shape[0]:
        return df.pyflow(Splitter).fnode().options(name=name, **operation.options)(*sources)
    if kind == "split":
        return node(split)(*sources)
    if kind == "native":
        floats = df.ops.cast(*sources, np.float64, **operation.options)
        return df.ops.cast(floats, np.int64, depth=operation.options["depth"])
    if kind == "dynamic":
        batch = df.DynamicBatch(*operation.shape, isolate_errors=True)
        return node(lambda rows: [call(row) for row in rows], batch=batch)(*sources)
    if kind == "gather" and operation.shape[0]:
        return node(lambda items: call(_mixed(0, items)))(df.gather(*sources))
    if kind == "gather":
        gathered = df.gather(*sources, keep_skips=operation.shape[1] is not None)
        return node(lambda items, frame: call(_mixed(frame[0, 0], items)))(gathered, ports[0])
    if kind == "window":
        size, hop, tail = operation.shape
        windows = df.window(*sources, size, hop, tail=tail)
        windows.node.options(depth=operation.options["depth"])
        return node(lambda rows: call(_squeeze(rows)))(windows)
    if kind in ("count", "time"):
        batch = (df.CountBatch if kind == "count" else df.TimeBatch)(*operation.shape)
        return node(lambda rows: call(_squeeze(rows)), batch=batch)(*sources)
    copies = operation.options["replicas"] if operation.shape[0] else 1  # of the inner graph
    return node(df.FlowGraph([build(operation.inner, complaints, copies)[-1]]))(*sources)


# Working it out


class Entry(NamedTuple):
    transaction: object
    result: object
    paired: bool = True  # false for a marker that stands for no item of this scope


def _is_value(entry):
    return isinstance(entry.result, np.ndarray)


def expect(operations, inputs, flushes, *, is_fed=False):
    """The entries on each port if nothing is dropped.

    With `flushes` the stream ends. The end of the feed leaves CANN's batches as they are.
    """
    ports = [[Entry(number, value) for number, value in enumerate(inputs)]]
    for number, operation in enumerate(operations, 1):
        sources = [ports[port] for port in operation.sources]
        kind, entries = operation.kind, sources[0]
        if kind == "join":
            ports.append(list(_joined(operation, sources)))
            continue
        if kind == "native":
            ports.append(entries)
            continue
        if kind == "nested" and not operation.shape[0]:
            ports.append(_through_inner(operation, entries))
            continue
        if kind == "object":
            ports.append(_through_object(operation, entries))
            continue
        if kind == "model":
            ports.append(list(_advanced(entries, operation.shape[0])))
            continue
        if kind in ("split", "nested"):
            ports.append([out for entry in entries for out in _expanded(operation, entry)])
            continue
        if kind == "gather":
            trunk = [] if operation.shape[1] is None else ports[operation.shape[1]]
            skipped = {entry.transaction for entry in trunk if entry.result is SKIP}
            entries = _gathered(entries, inputs, skipped, framed=not operation.shape[0])
        elif kind in WINDOWS:
            is_flushed = flushes and (kind == "window" or not is_fed)
            entries = _windows(operation, entries, -number if is_flushed else None)
        ports.append(_applied(operation, entries))
    return ports


def _applied(operation, entries):
    return [e._replace(result=_apply(operation, e.result)) if _is_value(e) else e for e in entries]


def _advanced(entries, period=0):
    state = 0
    for entry in entries:
        if not _is_value(entry):
            yield entry
        elif stateful_nodes.model_fails(period, entry.result):
            yield entry._replace(result=ERROR)
        else:
            state, result = advanced(state, entry.result)
            yield entry._replace(result=result)


def _through_object(operation, entries):
    for method in operation.shape:
        entries = list(_advanced(entries))
        if method == "call":
            entries = _applied(operation, entries)
        elif method == "split":
            entries = [out for entry in entries for out in _expanded(operation, entry)]
    return entries


def _joined(operation, sources):
    others = [iter([entry for entry in source if entry.paired]) for source in sources[1:]]
    for entry in sources[0]:
        results = [entry.result, *(next(other).result for other in others if entry.paired)]
        markers = [result for result in results if isinstance(result, str)]
        yield entry._replace(result=min(markers) if markers else _apply(operation, *results))


def _through_inner(operation, entries):
    """A nested graph that gives one result for each input sees the values as one stream."""
    values = [entry.result for entry in entries if _is_value(entry)]
    results = iter(expect(operation.inner, values, False)[-1])
    return [e._replace(result=next(results).result) if _is_value(e) else e for e in entries]


def _expanded(operation, entry):
    if not _is_value(entry):
        return [entry._replace(paired=False)]
    if operation.kind != "nested":
        results = _split(operation, entry.result)
    else:
        results = [each.result for each in expect(operation.inner, [entry.result], False)[-1]]
    return [Entry(entry.transaction, result) for result in results] or [_absorbed(entry)]


def _absorbed(entry):
    """A flush that came to nothing further on still has its list at a gather."""
    return Entry(entry.transaction, SKIP, paired=False)


def _gathered(entries, inputs, skipped, framed):
    lists = {transaction: [] for transaction in range(len(inputs))}
    for entry in entries:
        lists.setdefault(entry.transaction, []).append(entry.result)
    for transaction, results in lists.items():
        if any(result is ERROR for result in results):
            yield Entry(transaction, ERROR)
        elif transaction in skipped:
            yield Entry(transaction, SKIP)
        else:
            identity = inputs[transaction][0, 0] if framed else 0
            yield Entry(transaction, _mixed(identity, [r for r in results if r is not SKIP]))


def _windows(operation, entries, flush):
    size, hop, tail = operation.shape if operation.kind == "window" else (*operation.shape * 2, "")
    seen, start, covered = [], 0, 0
    for entry in entries:
        if not _is_value(entry):
            yield entry._replace(paired=False)
            continue
        seen.append(entry.result)
        if len(seen) == start + size:
            yield Entry(entry.transaction, _squeeze(seen[start:]))
            start, covered = start + hop, len(seen)
        else:
            yield _absorbed(entry)
    if flush is not None and tail != "drop" and len(seen) > max(start, covered):
        yield Entry(flush, _squeeze(seen[start:]))
