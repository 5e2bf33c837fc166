import dataclasses
import json
import pickle
import time

import pytest
from support.ailments import Flaky, graph_of_class, node_stats
from support.callers import Gate, every_shape, shaped
from support.graphs import PATIENCE, chain, in_thread, same, until

import dflow as df
from dflow.runtime.report import readings


def test_a_node_goes_from_loading_to_idle_to_running_to_stuck():
    loading, gate = Gate(), Gate(closed_to=["hang"])

    class Node:
        def __init__(self):
            loading(0)

        def __call__(self, value):
            return gate(value)

    def health():
        return node_stats(graph).state, graph.stats().healthy

    with loading, gate, graph_of_class(Node) as graph:
        assert health() == ("loading", False)
        starting = in_thread(graph.start)
        loading.wait_until_entered()
        assert health() == ("loading", False)
        loading.open()
        starting.result(PATIENCE)
        assert health() == ("idle", True) and node_stats(graph).running_seconds == 0
        future = graph.submit("hang")
        gate.wait_until_entered()
        assert health() == ("running", True)
        until(lambda: node_stats(graph).running_seconds > 0.01)
        future.cancel()
        assert health() == ("stuck", False)
        assert "seems stuck" in graph.explain().splitlines()[1]
        gate.open()
        until(lambda: health() == ("idle", True))
    assert health() == ("idle", False)


def test_a_nested_graph_has_the_state_of_its_nodes():
    with Gate() as gate, chain(chain(gate), name="node") as graph:
        future = graph.submit(0)
        gate.wait_until_entered()
        future.cancel()
        until(lambda: node_stats(graph).state == "stuck" and not graph.stats().healthy)
        gate.open()


@every_shape
@pytest.mark.parametrize("warmed", [False, True])
def test_messages_and_latencies_are_counted_on_every_path(shape, warmed):
    with shaped(shape, same, warmed) as graph:
        stream = graph.stream(range(30))
        assert len([*stream, *graph.map(range(30)), *map(graph, range(30))]) == 90
        stats = graph.stats()
        assert stats.nodes["node"].messages == stats.latency.count == stats.delivered == stats.fed
        assert stream.stats().nodes["node"].messages == stream.stats().latency.count == 30


def test_the_quantiles_are_those_of_what_was_delivered():
    taken = []

    def pause(seconds):
        began = time.perf_counter()
        time.sleep(abs(seconds))
        taken.append(time.perf_counter() - began)
        return df.SKIP if seconds < 0 else seconds

    with chain(pause) as graph:
        assert graph.stats().latency.p50 is None
        graph.start()
        waited = []
        for seconds in [0.001] * 14 + [0.01] * 5 + [0.05]:
            began = time.perf_counter()
            graph(seconds)
            waited.append(time.perf_counter() - began)
        inside, outside = sorted(taken), sorted(waited)
        assert list(graph.map([-0.1])) == []
    latency = graph.stats().latency
    for quantile, rank in (latency.p50, 9), (latency.p90, 17), (latency.p99, 19):
        assert 0.96 * inside[rank] < quantile < 1.04 * outside[rank]
    assert latency.count == 20 and 0.99 * sum(inside) < latency.total_seconds < 1.01 * sum(outside)
    for bound, count in latency.buckets:
        assert (
            sum(t < 0.99 * bound for t in outside) <= count <= sum(t < 1.01 * bound for t in inside)
        )


def test_stats_are_json_and_pickle():
    with chain(Flaky(lambda _: 1), retry=df.Retry(2, delay=0)) as graph:
        graph(0)
        stats = graph.stats()
    plain = stats.to_dict()
    assert json.loads(json.dumps(plain)) == plain
    assert plain["healthy"] and plain["latency"]["p99"] > 0 and plain["delivered"] == 1
    assert plain["nodes"]["node"].keys() == dataclasses.asdict(stats.nodes["node"]).keys()
    assert pickle.loads(pickle.dumps(stats)).to_dict() == plain


def test_a_timeouts_text_is_made_when_it_is_read_and_is_of_its_own_moment(monkeypatch):
    explain, made = readings.explain, []
    monkeypatch.setattr(readings, "explain", lambda *args: made.append(1) or explain(*args))
    with Gate() as gate, chain(gate) as graph:
        graph.submit(0)
        gate.wait_until_entered()
        with pytest.raises(TimeoutError) as caught:
            graph(1, timeout=0.01)
        gate.open()
    error = caught.value
    assert type(error) is TimeoutError and not made
    assert "'gate' is running" in str(error) and "2 transaction(s)" in error.args[0]
    assert pickle.loads(pickle.dumps(error)).args == (str(error),) and len(made) == 1


@pytest.mark.filterwarnings("error")
def test_options_on_a_running_graph_warn():
    port = df.pyflow(same)(df.FlowData())
    with df.FlowGraph([port]) as graph:
        port.node.options(depth=4)
        graph.start()
        with pytest.warns(UserWarning, match=f"'same' is running in graph '{graph.name}'") as seen:
            port.node.options(replicas=2)
        assert seen[0].filename == __file__
    port.node.options(depth=5)


def scrape(*graphs):
    prometheus = pytest.importorskip("prometheus_client")
    from prometheus_client.parser import text_string_to_metric_families

    from dflow.metrics import Collector

    registry = prometheus.CollectorRegistry()
    registry.register(Collector(*graphs))
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(Collector(*graphs))
    families = text_string_to_metric_families(prometheus.generate_latest(registry).decode())
    return {
        (sample.name, frozenset(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_prometheus_gets_the_stats_whatever_the_names():
    name = 'a "node"\\\n{é}'
    flaky = df.pyflow(Flaky(lambda value: value), retry=df.Retry(2, delay=0), name=name)
    with df.FlowGraph([flaky(df.FlowData())]) as graph, chain(same) as unstarted:
        list(graph.map([0, 1, 2], on_error="return"))
        samples = scrape(graph, unstarted)

    def sample(metric, *labels, of=graph):
        return samples[f"dflow_{metric}", frozenset([of.name, *labels])]

    assert (sample("fed_total"), sample("transactions_total", "failed")) == (3, 1)
    assert (sample("healthy"), sample("healthy", of=unstarted)) == (1, 0)
    assert (sample("node_retried_total", name), sample("node_messages_total", name)) == (2, 3)
    assert (sample("node_state", name, "idle"), sample("node_state", name, "lost")) == (1, 0)
    assert sample("latency_seconds_count") == sample("latency_seconds_bucket", "64.0") == 2
