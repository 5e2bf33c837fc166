"""Random graphs give what a sequential evaluation gives, to each of their clients."""

import logging
import random
from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.clients import FAILED, SKIPPED, Subject
from support.graphs import PATIENCE, counts
from support.parties import party_with

import dflow as df

ERROR = "error"
SPAN = 10_000  # a client's inputs and results are from its number times this, up to the next


def compute(seed, outputs, *values):
    total = (seed + sum((i + 2) * value for i, value in enumerate(values))) % 1009
    if (total + seed) % 11 == 0:
        raise ArithmeticError("planned")
    base = values[0] // SPAN * SPAN
    results = tuple(df.SKIP if (total + p) % 7 == 0 else base + total + p for p in range(outputs))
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


def build(description, workers, functions=None, **graph_options):
    """`functions` takes the place of `compute` at the nodes whose numbers it has."""
    nodes, outputs = description
    ports = [df.FlowData()]
    for number, (seed, sources, count, options, chance) in enumerate(nodes):
        function = (functions or {}).get(number, compute)
        run_on = "thread" if chance == 0 and workers != 0 else "pool"
        node = df.pyflow(function, num_returns=count, run_on=run_on, **options)
        result = node(seed, count, *(ports[source] for source in sources))
        ports += result if count > 1 else [result]
    outputs = [ports[output] for output in outputs]
    return ports[0], df.FlowGraph(outputs, workers=workers, **graph_options)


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
        return FAILED
    if all(value is df.SKIP for value in reached):
        return SKIPPED
    return tuple(reached) if len(reached) > 1 else reached[0]


def named(result):
    return {df.NodeError: FAILED, df.NoResult: SKIPPED}.get(type(result), result)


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


class Numbers(Subject):
    """One of these graphs, for several clients."""

    def __init__(self, description, workers, independent_calls):
        nodes, outputs = description
        self._description = [(*node[:3], dict(node[3]), node[4]) for node in nodes], outputs
        self.outputs, self.workers = len(outputs), workers
        self.independent_calls = independent_calls
        self._functions = {}

    def build(self):
        options = {"independent_calls": True} if self.independent_calls else {}
        self.source, self.graph = build(self._description, self.workers, self._functions, **options)

    def value(self, owner, number):
        return owner * SPAN + number

    def alone(self, inputs, flushes):
        return list(enumerate(outcome(evaluate(self._description, value)) for value in inputs))

    def fetched_alone(self, inputs):
        reached = [evaluate(self._description, value) for value in inputs]
        return [
            [FAILED if row[n] == ERROR else row[n] for row in reached if row[n] is not df.SKIP]
            for n in range(self.outputs)
        ]

    def place(self, hang, inputs, rng):
        nodes, outputs = self._description
        makers = [None, *(number for number, node in enumerate(nodes) for _ in range(node[2]))]
        used = {makers[output] for output in outputs}
        for number in reversed(range(len(nodes))):
            if number in used:
                used.update(makers[source] for source in nodes[number][1])
        called = [
            number
            for number in sorted(used - {None})
            if all(type(given) is int for given in evaluate((nodes, nodes[number][1]), inputs[0]))
        ]
        number = rng.choice(called)  # some node is given only the input

        def hanging(seed, count, *values):
            hang(values[0] // SPAN)
            return compute(seed, count, *values)

        self._functions[number] = hanging
        nodes[number][3]["replicas"] = max(nodes[number][3]["replicas"], 2)
        return True


@pytest.fixture
def planned_errors_are_not_logged(monkeypatch):
    monkeypatch.setattr(logging.getLogger("dflow"), "disabled", True)


@pytest.mark.usefixtures("planned_errors_are_not_logged")
@pytest.mark.parametrize("trouble", ["stall", "leave", "hang"])
@settings(phases=[Phase.generate], max_examples=settings().max_examples // 2)
@given(description=graphs(), seed=st.integers(0, 2**32))
def test_each_client_gets_what_it_would_have_got_alone(description, seed, trouble):
    rng = random.Random(f"{description} {seed} {trouble}")

    def draw_subject():
        return Numbers(description, rng.choice([None, None, 0, 1, 2]), rng.random() < 0.5)

    party_with(trouble, draw_subject, rng).play_and_close()
