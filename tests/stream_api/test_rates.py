"""`latest` for each stream, and `gather(keep_skips=True)`."""

import numpy as np
import pytest
from support.callers import by_call, by_map, by_stream, graph_from
from support.graphs import same

import dflow as df


def remembering(port, **options):
    """Gives the last value that was not None."""
    newest = df.latest(df.pyflow(lambda v: df.SKIP if v is None else v)(port), "none", **options)
    return df.pyflow(lambda _, value: value)(port, newest)


def answer(stream, value):
    stream.send(value)
    stream.send(None)
    stream.receive()
    return stream.receive()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_a_stream_has_its_own_latest_value_unless_it_is_shared(shared, is_nested):
    graph = graph_from(lambda port: remembering(port, shared=shared), workers=0)
    if is_nested:
        graph = graph_from(df.pyflow(graph), workers=0)
    with graph:
        graph("call")
        a, b = graph.stream(), graph.stream()
        assert answer(a, None) == ("call" if shared else "none")
        assert [answer(a, "a"), answer(b, "b")] == ["a", "b"]
        assert answer(a, None) == ("b" if shared else "a")
        b.close()
        assert list(graph.map([None])) == [graph(None)] == ["b" if shared else "call"]


def test_a_nested_graph_that_cannot_keep_them_apart_refuses_streams():
    def once(value):
        yield value

    with graph_from(df.pyflow(graph_from(lambda p: df.pyflow(once)(remembering(p))))) as graph:
        assert list(graph.map([None])) == ["none"]
        with pytest.raises(df.GraphError, match="cannot keep a `latest` value for each stream"):
            graph.stream()


@pytest.mark.parametrize("way", [by_call, by_map, by_stream])
@pytest.mark.parametrize("split", ["generator", "window"])
@pytest.mark.parametrize("keep_skips", [False, True])
def test_only_a_transaction_that_was_skipped_before_it_was_split_stays_skipped(
    keep_skips, split, way
):
    def items(values):
        yield from values

    def build(port):
        kept = df.pyflow(lambda v: df.SKIP if v is None else np.array(v), name="filter")(port)
        parts = df.pyflow(items)(kept) if split == "generator" else df.window(kept, 1)
        odd = df.pyflow(lambda v: v.item() if v % 2 else df.SKIP)(parts)
        return df.pyflow(same)(df.gather(odd, keep_skips=keep_skips))

    with graph_from(build) as graph:
        results = way(graph, [[1, 2, 3], None, [2], [2, 4], np.zeros(0, int)])
    assert results == [[1, 3], "skipped" if keep_skips else [], [], [], []]


def test_a_kept_skip_names_its_node_and_keeps_a_join_in_step():
    def build(port):
        odd = df.pyflow(lambda v: v if v % 2 else df.SKIP, name="odd")(port)
        return df.pyflow(lambda *pair: pair)(port, df.gather(odd, keep_skips=True))

    with graph_from(build) as graph:
        assert list(graph.map(range(4))) == [(1, [1]), (3, [3])]
        with pytest.raises(df.NoResult, match="skipped at node 'odd'"):
            graph(2)


def test_the_flags_must_be_bools():
    with pytest.raises(TypeError, match="keep_skips must be a bool"):
        df.gather(df.FlowData(), keep_skips="yes")
    with pytest.raises(TypeError, match="shared must be a bool"):
        df.latest(df.FlowData(), shared=1)
