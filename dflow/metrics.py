"""A graph's statistics for Prometheus. Needs the `metrics` extra."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, get_args

from dflow._extras import require
from dflow.errors import OptionError
from dflow.graph.flow_graph import FlowGraph
from dflow.plan.stats import GraphStats, NodeState

if TYPE_CHECKING:
    from prometheus_client import Metric

__all__ = ["Collector"]

_OUTCOMES = "delivered", "skipped", "dropped", "failed", "cancelled"

# Each is the field of NodeStats with that name.
_NODE_COUNTERS = {
    "calls": "Calls of the node. A batch is one, and so is each attempt.",
    "messages": "Messages that the node has taken.",
    "busy_seconds": "Time in the node's calls, over all its instances.",
    "dropped": "Messages that the node has dropped.",
    "failed": "Messages and teardowns that have failed at the node.",
    "retried": "Failures that were given another attempt.",
    "restarts": "Attempts to replace a process or thread of the node.",
    "copied_bytes": "Bytes that were copied for the node.",
}
_NODE_GAUGES = {
    "queued": "Messages that wait for the node.",
    "max_queued": "The most messages that one stream has had waiting for the node.",
    "running_seconds": "The age of the node's oldest call in progress.",
}


class Collector:
    """Reads `stats()` at each scrape. Give it to the `register` of a prometheus-client registry.

    A registry takes one, so give it all the graphs. Their names become the label `graph`.
    """

    def __init__(self, graph: FlowGraph, *others: FlowGraph) -> None:
        self._core: Any = require("prometheus_client.core", "metrics", "dflow.metrics")
        self._graphs = graph, *others
        for each in self._graphs:
            if not isinstance(each, FlowGraph):
                raise OptionError(f"a Collector takes FlowGraphs, not {each!r}")
        if len({each.name for each in self._graphs}) < len(self._graphs):
            raise OptionError("two of the graphs have one name, so their metrics would be mixed")

    def describe(self) -> Iterator["Metric"]:
        """The metrics with no samples, by which a registry finds out that their names are taken."""
        return self._metrics({})

    def collect(self) -> Iterator["Metric"]:
        """The metrics as they are now."""
        return self._metrics({graph.name: graph.stats() for graph in self._graphs})

    def _metrics(self, graphs: dict[str, GraphStats]) -> Iterator["Metric"]:
        yield from self._of_graphs(graphs)
        yield from self._of_nodes(graphs)

    def _of_graphs(self, graphs: dict[str, GraphStats]) -> Iterator["Metric"]:
        counter, gauge = self._core.CounterMetricFamily, self._core.GaugeMetricFamily
        label = ["graph"]
        fed = counter("dflow_fed", "Transactions that have come to the graph.", labels=label)
        ended = counter("dflow_transactions", "Those that have ended.", labels=[*label, "outcome"])
        in_flight = gauge("dflow_in_flight", "Those that have not.", labels=label)
        healthy = gauge("dflow_healthy", "1 if the graph is open and well, else 0.", labels=label)
        latency = self._core.HistogramMetricFamily(
            "dflow_latency_seconds", "From entry to result, of what was delivered.", labels=label
        )
        for name, stats in graphs.items():
            fed.add_metric([name], stats.fed)
            for outcome in _OUTCOMES:
                ended.add_metric([name, outcome], getattr(stats, outcome))
            in_flight.add_metric([name], stats.in_flight)
            healthy.add_metric([name], int(stats.healthy))
            buckets = [(repr(bound), count) for bound, count in stats.latency.buckets]
            buckets.append(("+Inf", stats.latency.count))
            latency.add_metric([name], buckets, stats.latency.total_seconds)
        yield from (fed, ended, in_flight, healthy, latency)

    def _of_nodes(self, graphs: dict[str, GraphStats]) -> Iterator["Metric"]:
        counter, gauge = self._core.CounterMetricFamily, self._core.GaugeMetricFamily
        labels = ["graph", "node"]
        nodes = [([g, n], node) for g, stats in graphs.items() for n, node in stats.nodes.items()]
        for family, fields in (counter, _NODE_COUNTERS), (gauge, _NODE_GAUGES):
            for field, meaning in fields.items():
                metric = family(f"dflow_node_{field}", meaning, labels=labels)
                for names, node in nodes:
                    metric.add_metric(names, getattr(node, field))
                yield metric
        states = gauge("dflow_node_state", "1 for the node's state.", labels=[*labels, "state"])
        workers = gauge(
            "dflow_node_worker", "1 for each of its processes.", labels=[*labels, "pid"]
        )
        for names, node in nodes:
            for state in get_args(NodeState):
                states.add_metric([*names, state], int(node.state == state))
            for pid in set(node.pids):
                workers.add_metric([*names, str(pid)], 1)
        yield from (states, workers)
