"""Random graphs give what a sequential evaluation gives."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from support.graphs import PATIENCE, counts

import dflow as df

ERROR = "error"


def compute(seed, outputs, *values):
    total = (seed + sum((i + 2) * value for i, value in enumerate(values))) % 1009
    if (total + seed) % 11 == 0:
        raise ArithmeticError
    results = tuple(df.SKIP if (total + p) % 7 == 0 else total + p for p in range(outputs))
    return results if outputs > 1 else results[0]


@st.composite
def graphs(draw):
    """Nodes as (seed, ports that feed it, outputs, options), and the ports that are outputs."""
    nodes, ports = [], 1
    for _ in range(draw(st.integers(1, 7))):
        sources = draw(st.lists(st.integers(max(0, ports - 3), ports - 1), min_size=1, max_size=3))
        outputs = draw(st.sampled_from([1, 1, 1, 2]))
        options = {
            "depth": draw(st.sampled_from([1, 1, 3])),
            "replicas": draw(st.sampled_from([1, 1, 3])),
        }
        nodes.append((draw(st.integers(0, 99)), sources, outputs, options, draw(st.integers(0, 5))))
        ports += outputs
    return nodes, [ports - 1, *draw(st.lists(st.integers(1, ports - 1), max_size=2))]


def build(description, workers):
    nodes, outputs = description
    ports = [df.FlowData()]
    for seed, sources, count, options, chance in nodes:
        run_on = "thread" if chance == 0 and workers != 0 else "pool"
        node = df.pyflow(compute, num_returns=count, run_on=run_on, **options)
        result = node(seed, count, *(ports[source] for source in sources))
        ports += result if count > 1 else [result]
    return ports[0], df.FlowGraph([ports[output] for output in outputs], workers=workers)


def evaluate(description, value):
    """What reaches each output: a number, SKIP or ERROR."""
    nodes, outputs = description
    ports = [value]
    for seed, sources, count, _, _ in nodes:
        values = [ports[source] for source in sources]
        try:
            if ERROR in values:
                raise ArithmeticError
            result = df.SKIP if df.SKIP in values else compute(seed, count, *values)
        except ArithmeticError:
            result = ERROR
        ports += result if isinstance(result, tuple) else [result] * count
    return [ports[output] for output in outputs]


def outcome(reached):
    if ERROR in reached:
        return "failed"
    if all(value is df.SKIP for value in reached):
        return "skipped"
    return tuple(reached) if len(reached) > 1 else reached[0]


def named(result):
    return {df.NodeError: "failed", df.NoResult: "skipped"}.get(type(result), result)


WORKERS = st.sampled_from([None, 0, 1, 2])


@given(graphs(), WORKERS, st.integers(0, 150), st.booleans())
def test_maps_and_futures(description, workers, count, use_map):
    expected = [outcome(evaluate(description, value)) for value in range(count)]
    _, graph = build(description, workers)
    with graph:
        if use_map:
            results = list(graph.map(range(count), on_error="return"))
        else:
            futures = [graph.submit(value) for value in range(count)]
            results = [future.exception(PATIENCE) or future.result() for future in futures]
    assert list(map(named, results)) == expected
    ends = Counter(each if isinstance(each, str) else "delivered" for each in expected)
    assert counts(graph) == {**ends, **({"fed": count} if count else {})}
    assert all(node.max_queued <= 3 for node in graph.stats().nodes.values())


@given(graphs(), WORKERS, st.integers(1, 100))
def test_feed_and_fetch(description, workers, count):
    reached = [evaluate(description, value) for value in range(count)]
    source, graph = build(description, workers)
    with graph:
        assert all(graph.feed({source: value}) == 0 for value in range(count))
        for output, column in enumerate(zip(*reached, strict=True)):
            for value in column:
                if value is not df.SKIP:
                    expected = ([], 564000) if value == ERROR else ([value], 0)
                    assert graph.fetch([output], PATIENCE * 1000) == expected
    assert all(graph.fetch([output])[0] == [] for output in range(len(reached[0])))
    assert "in_flight" not in counts(graph)
