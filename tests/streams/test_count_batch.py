"""CountBatch: CANN's examples, a model of its rules, and what it refuses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.feeds import (
    EOS,
    SEG,
    Fetched,
    feed,
    fetch,
    fetch_waiting,
    forward,
    identity,
    node_of,
    udf_point,
)

import dflow as df
from dflow.errors import FAILED

BAD = 164000


def batching(*settings, **named):
    """A graph whose clock stands at 0, and its input."""
    port = df.FlowData()
    batches = df.pyflow(identity, batch=df.CountBatch(*settings, **named))(port)
    graph = df.FlowGraph([batches], workers=0)
    graph.start()
    graph._runtime.set_clock(0)
    return graph, port


def at(graph, milliseconds):
    graph._runtime.set_clock(milliseconds / 1000)
    return fetch_waiting(graph)


def fed(values, *settings, **named):
    graph, port = batching(*settings, **named)
    for value in values:
        feed(graph, port, value)
    return graph


def test_a_full_batch_leaves_and_the_rest_stays_held():
    with fed([[1, 2], [3, 4], [5, 6], [7, 8]], 3) as graph:
        assert at(graph, 10**6) == [Fetched([[1, 2], [3, 4], [5, 6]], 3)]
        assert "holds data" in graph.explain()


def test_a_stride_slides_the_batch():
    with fed(range(1, 6), 3, slide_stride=1) as graph:
        assert at(graph, 0) == [Fetched([n - 2, n - 1, n], n) for n in (3, 4, 5)]


@pytest.mark.parametrize(("padding", "rows"), [(False, [1, 2]), (True, [1, 2, 0, 0])])
def test_the_timer_sends_a_short_batch_under_the_last_header(padding, rows):
    graph, port = batching(4, timeout=50, padding=padding)
    with graph:
        feed(graph, port, 1, (0, 5))
        feed(graph, port, 2, (5, 9))
        assert at(graph, 49) == []
        assert at(graph, 50) == [Fetched(rows, 2, (5, 9))]


def test_the_timer_slides_on_after_a_full_batch():
    with fed([1, 2, 3], 3, slide_stride=1, timeout=50, padding=True) as graph:
        assert at(graph, 0) == [Fetched([1, 2, 3], 3)]
        assert at(graph, 50) == [Fetched([2, 3, 0], 3)]
        assert at(graph, 100) == [Fetched([3, 0, 0], 3)]
        assert at(graph, 150) == []


def test_another_shape_discards_what_is_held_and_the_stream_goes_on(caplog):
    with fed([[1, 2], [1, 2, 3], [4, 5, 6], [7, 8, 9]], 2) as graph:
        assert at(graph, 0) == [Fetched(None, 2, code=BAD), Fetched([[4, 5, 6], [7, 8, 9]], 4)]
    assert "'identity'" in caplog.text
    assert "shape (3,), but those before it have (2,)" in caplog.text


def test_the_real_clock_fires_the_timer():
    port = df.FlowData()
    with df.FlowGraph([df.pyflow(identity, batch=df.CountBatch(4, timeout=5))(port)]) as graph:
        for value in (1, 2):
            feed(graph, port, value)
            assert fetch(graph) == Fetched([value], value)


class Model:
    def __init__(self, size, stride, timeout, padding):
        self.size, self.stride, self.timeout, self.padding = size, stride, timeout, padding
        self.sent = []
        self.reset()

    def reset(self):
        self.held, self.deadline, self.restarts = [], None, True

    def send(self):
        blanks = [np.zeros_like(self.held[0])] * (self.size - len(self.held)) * self.padding
        self.sent.append(self.header._replace(value=np.stack(self.held + blanks).tolist()))
        self.held = self.held[self.stride or self.size :]

    def receive(self, value, header, now):
        self.header = header
        if value is None:
            if self.held:
                self.send()
            self.sent.append(header)
            return self.reset()
        if self.held and (value.shape, value.dtype) != (self.held[0].shape, self.held[0].dtype):
            self.sent.append(header._replace(code=BAD))
            return self.reset()
        if self.restarts and self.timeout:
            self.deadline = now + self.timeout
        self.held.append(value)
        self.restarts = len(self.held) == self.size
        if self.restarts:
            self.send()

    def tick(self, now):
        if now == self.deadline and self.held:
            self.deadline += self.timeout
            self.send()
        elif now == self.deadline:
            self.reset()


@given(
    size=st.integers(1, 5),
    stride=st.integers(0, 5),
    timeout=st.integers(0, 3),
    padding=st.booleans(),
    events=st.lists(st.sampled_from([*"vvvvvttt", "shape", "dtype", "flag", "end"]), max_size=40),
)
def test_it_follows_the_rules_on_any_stream(size, stride, timeout, padding, events):
    settings = size, min(stride, size), timeout, padding
    model, (graph, port) = Model(*settings), batching(*settings)
    now, count, results = 0, 0, []
    with graph:
        for event in events:
            if event == "t":
                now += 1
                model.tick(now)
            else:
                count += 1
                value = np.full(2 + (event == "shape"), count, "f4" if event == "dtype" else "i4")
                flags = {"flag": 1 + count % 3, "end": EOS}.get(event, 0)
                header = Fetched(None, count, (count, count + 1), flags)
                value = None if event == "end" else value
                feed(graph, port, value, header.times, flags)
                model.receive(value, header, now)
            results += at(graph, now)
    assert results == model.sent


def test_map_input_batches_one_input_and_carries_the_user_data():
    port, point = df.FlowData(), udf_point(forward)
    node = node_of(point)
    node.map_input(0, point, 0, [df.CountBatch(2)])
    node.map_output(0, point, 0)
    with df.FlowGraph([node(port)]) as graph:
        for number in (7, 9):
            info = df.FlowInfo(flow_flags=SEG, transaction_id=number)
            info.set_user_data(bytearray([number]))
            assert graph.feed_data({port: number}, info) == 0
        [batch], info, code = graph.fetch_data()
    assert (batch.tolist(), code, info.transaction_id, info.flow_flags) == ([7, 9], 0, 9, SEG)
    assert info.get_user_data(1) == b"\x09"


def test_a_message_with_a_code_keeps_it_and_discards_what_is_held():
    graph, port = batching(2)
    marked = df.FlowMsg(np.int64(2))
    marked.set_ret_code(9_900_001)
    with graph:
        for value in (np.int64(1), marked, np.int64(3), np.int64(4)):
            graph.feed({port: value})
        assert at(graph, 0) == [Fetched(None, 2, code=9_900_001), Fetched([3, 4], 4)]


@pytest.mark.parametrize("workers", [None, 0])
def test_each_map_flushes_its_last_batch_and_starts_afresh(workers):
    sizes = df.pyflow(np.ndarray.tolist, batch=df.CountBatch(4))(df.FlowData())
    with df.FlowGraph([sizes], workers=workers) as graph:
        abandoned = graph.map(range(10**6))
        assert next(abandoned) == [0, 1, 2, 3]
        abandoned.close()
        for _ in range(2):
            assert list(graph.map(range(6))) == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.parametrize("drain", [True, False])
def test_a_close_before_the_last_batch_of_a_map_flushes_it_or_else_tells(drain):
    graph = df.FlowGraph([df.pyflow(np.ndarray.tolist, batch=df.CountBatch(4))(df.FlowData())])

    def inputs():
        yield from range(6)
        graph.close(drain=drain)

    results = graph.map(inputs(), read_ahead=1)
    assert next(results) == [0, 1, 2, 3]
    if drain:
        assert list(results) == [[4, 5]]
    else:
        with pytest.raises(df.GraphClosed):
            next(results)


@pytest.mark.parametrize(
    "item",
    [
        lambda n: np.arange(12.0).reshape(3, 4).T + n,
        lambda n: np.full(3, n, ">i4"),
        lambda n: np.full(5000, n, np.float16),
        lambda n: np.zeros((0, 2)),
        lambda n: np.array(n % 2 == 0),
        lambda n: np.array(["x" * (n + 1)]),
        lambda n: np.array([n], "datetime64[s]"),
    ],
)
def test_any_layout_and_dtype_is_stacked_as_numpy_would(item):
    items = [item(n) for n in range(3)]
    with batching(3)[0] as graph:
        [batch] = graph.map(items)
    np.testing.assert_array_equal(batch, np.stack(items))


def test_string_tensors_are_stacked_and_padded():
    graph, port = batching(3, padding=True)
    with graph:
        for value in (["a"], ["long\0"], None):
            feed(graph, port, value, flags=EOS)
        assert fetch(graph).value == [["a"], ["long\0"], [""]]


def test_a_value_that_is_no_tensor_fails_with_the_reason():
    with batching(2)[0] as graph:
        error, batch = graph.map([{}, 1, 2], on_error="return")
    assert (error.error_code, error.node, batch.tolist()) == (BAD, "identity", [1, 2])
    assert "this is dict" in str(error)


def test_it_serves_several_streams_apart_and_no_single_calls():
    graph, port = batching(2)
    with graph:
        with pytest.raises(df.GraphError, match=r"graph\.map.*df\.gather"):
            graph(1)
        first = graph.map(range(1000))
        next(first)
        assert graph.feed({port: 7}) == 0
        assert [np.ravel(each).tolist() for each in graph.map(range(4))] == [[0, 1], [2, 3]]
        assert graph.feed({port: 8}) == 0
        assert np.ravel(graph.fetch()[0][0]).tolist() == [7, 8]
        assert len(list(first)) == 499


@pytest.mark.parametrize(
    ("batches", "named"),
    [
        ([df.CountBatch()], "batch_size"),
        ([df.CountBatch(2, slide_stride=3)], "slide_stride"),
        ([df.CountBatch(2, slide_stride=-1)], "slide_stride"),
        ([df.CountBatch(2, timeout=-1)], "timeout"),
        ([df.CountBatch(2, timeout=2**32 - 1)], "timeout"),
        ([df.TimeBatch()], "time_window"),
        ([df.TimeBatch(-2)], "time_window"),
        ([df.TimeBatch(5, batch_dim=-2)], "batch_dim"),
        ([df.CountBatch(2), df.TimeBatch(5)], "CountBatch and TimeBatch"),
    ],
)
def test_a_wrong_setting_fails_the_build_by_name(batches, named, caplog):
    port, point = df.FlowData(), udf_point(forward)
    node = node_of(point, name="stacker")
    node.map_input(0, point, 0, batches)
    graph = df.FlowGraph([node(port)])
    assert graph.feed_data({port: 1}) == FAILED
    assert "'stacker'" in caplog.text
    assert named in caplog.text
    if len(batches) == 1:
        with pytest.raises(df.GraphError, match=f"'stacker'.*{named}"):
            df.pyflow(identity, name="stacker", batch=batches[0])


@pytest.mark.parametrize(
    "make",
    [lambda: df.CountBatch("2"), lambda: df.CountBatch(2, padding=1), lambda: df.TimeBatch(1.5)],
)
def test_a_setting_of_the_wrong_type_raises_at_once(make):
    with pytest.raises(df.DfException, match="must be"):
        make()


def test_batches_do_not_go_with_exception_catch():
    graph = df.FlowGraph([df.pyflow(identity, batch=df.CountBatch(2))(df.FlowData())])
    graph.set_inputs_align_attrs(8, -1)
    graph.set_exception_catch(True)
    with pytest.raises(df.GraphError, match=r"'identity'.*CountBatch.*exception catch"):
        graph.start()
