"""CANN's calls: what they carry, and each code that they give."""

from typing import NamedTuple

import numpy as np
import pytest
from support.feeds import EOS, SEG, WAIT_MS, Fetched, Gate, feed, fetch, forward, identity, udf

import dflow as df
from dflow import errors
from dflow.errors import FAILED, PARAM_INVALID


def side_by_side(count=1, schema=None, function=identity, **options):
    """A graph that passes each input to an output of its own, and those inputs."""
    ports = [df.FlowData(schema=schema) for _ in range(count)]
    return df.FlowGraph([df.pyflow(function, **options)(port) for port in ports]), *ports


@pytest.mark.parametrize(
    "through",
    [
        df.pyflow(identity),
        df.pyflow(identity, replicas=2),
        df.pyflow(identity, batch=df.DynamicBatch(4)),
        df.pyflow(identity, batch=df.CountBatch(1)),
        df.pyflow(identity, batch=df.TimeBatch(-1)),
        df.pyflow(lambda value: (yield value)),
        lambda port: df.pyflow(lambda a, b: a)(port, port),
        lambda port: df.pyflow(lambda a, b: b)(df.latest(port), port),
        lambda port: df.pyflow(lambda items: items[0])(df.gather(port)),
        lambda port: df.window(port, 1),
        lambda port: df.pyflow(df.FlowGraph([df.pyflow(identity)(df.FlowData())]))(port),
        lambda port: udf(forward)(port),
        lambda port: udf(lambda c, m: c.set_output(0, c.alloc_tensor_msg([1], np.int8)))(port),
    ],
)
def test_every_stage_carries_the_whole_header(through):
    port, info = df.FlowData(), df.FlowInfo(2**63, 2**64 - 1, EOS | SEG, 41)
    info.set_user_data(bytearray(b"tail"), 60)
    with df.FlowGraph([through(port)]) as graph:
        graph.set_contains_n_mapping_node(True)
        assert graph.feed_data({port: [5]}, info) == 0
        _, fetched, code = graph.fetch_data(timeout=WAIT_MS)
    assert (code, repr(fetched), fetched.user_data) == (0, repr(info), info.user_data)


def test_each_input_counts_its_own_ids_and_a_given_one_needs_n_mapping():
    graph, a, b = side_by_side(2)
    with graph:
        graph.feed_data({a: 1}, df.FlowInfo(transaction_id=50), partial_inputs=True)
        graph.feed_data({a: 2, b: 3})
        assert [fetch(graph, [n]) for n in (0, 0, 1)] == [
            Fetched(1, 1),
            Fetched(2, 2),
            Fetched(3, 1),
        ]


def test_a_given_id_may_repeat_but_not_fall_and_counting_resumes_from_it():
    graph, port = side_by_side()
    graph.set_contains_n_mapping_node(True)
    with graph:
        given = (10, 10, 9, 2**64 - 1, 0)
        codes = [graph.feed_data({port: 0}, df.FlowInfo(transaction_id=n)) for n in given]
        assert codes == [0, 0, FAILED, FAILED, 0]
        assert [fetch(graph).id for _ in range(3)] == [10, 10, 11]
        with pytest.raises(df.DfException, match="before its first use"):
            graph.set_contains_n_mapping_node(False)


def test_partial_feeds_pair_by_arrival():
    a, b = df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(str.__add__)(a, b)]) as graph:
        for port, text in ((a, "a"), (a, "b"), (b, "1"), (b, "2")):
            assert graph.feed({port: text}, partial_inputs=True) == 0
        assert [graph.fetch()[0] for _ in range(2)] == [["a1"], ["b2"]]


def test_an_empty_eos_goes_to_every_input_and_stops_nothing():
    graph, a, b = side_by_side(2)
    with graph:
        for _ in range(2):
            feed(graph, a, None, flags=EOS)
        assert fetch(graph) == Fetched(None, 1, flags=EOS)
        assert graph.fetch() == ([None, None], 0)
        graph.feed({a: 1, b: None})
        assert graph.fetch([1, 0]) == ([None, 1], 0)


def test_a_wrong_feed_gives_a_code_and_sends_nothing(caplog):
    graph, a, b = side_by_side(2)
    with graph:
        assert graph.feed_data({a: 1}) == graph.feed({b: 1}) == PARAM_INVALID
        assert f"no value for input {b.name!r}" in caplog.text
        assert graph.feed_data({df.FlowData(): 1}, partial_inputs=True) == PARAM_INVALID
        assert graph.feed_data({}) == graph.feed_data({}, df.FlowInfo()) == PARAM_INVALID
        assert graph.feed_data({a: 1, b: 2}, "info") == graph.feed([1, 2]) == PARAM_INVALID
        assert graph.feed_data({a: 1, b: [[1], [2, 3]]}) == errors.SHAPE_INVALID
        assert graph.feed_data({a: 1, b: 1j}) == errors.DATATYPE_INVALID
        assert graph.feed({a: 1, b: 2}, timeout=-2) == FAILED
        assert graph.stats().fed == 0
        assert graph.feed({a: 1, b: 2, "unknown": 3}) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_feed_data_converts_to_the_schema_and_feed_only_checks_tensors():
    graph, port = side_by_side(schema=df.TensorDesc(df.DT_FLOAT, [2]))
    with graph:
        assert graph.feed_data({port: [1, 2, 3]}) == errors.SHAPE_INVALID
        assert graph.feed({port: df.Tensor([1, 2])}) == PARAM_INVALID
        assert graph.feed_data({port: [1, 2]}) == graph.feed({port: "anything"}) == 0
        assert graph.fetch_data()[0][0].dtype == np.float32
    graph, port = side_by_side(schema=df.TensorDesc(df.DT_INT64, [-1]))
    with graph:
        assert graph.feed_data({port: [1, 2]}) == errors.SHAPE_INVALID


def test_a_wrong_fetch_gives_a_code_and_takes_nothing():
    graph, a, b = side_by_side(2)
    with graph:
        assert graph.fetch() == ([], FAILED)
        graph.feed_data({a: 1}, partial_inputs=True)
        assert fetch(graph, [2]) == fetch(graph, [-1]) == Fetched(None, 0, code=PARAM_INVALID)
        assert graph.fetch([0, 0]) == graph.fetch(timeout=-2) == ([], FAILED)
        assert graph.fetch(timeout=0) == ([], errors.QUEUE_EMPTY)
        assert graph.fetch(timeout=5) == ([], errors.TIMEOUT)
        with pytest.raises(TypeError, match="index"):
            graph.fetch(["0"])
        graph.feed_data({b: 2}, partial_inputs=True)
        assert [tensor.tolist() for tensor in graph.fetch_data([])[0]] == [1, 2]


def test_a_feed_that_times_out_sends_to_no_input():
    gate, a, b = Gate(), df.FlowData(), df.FlowData()
    with df.FlowGraph([df.pyflow(identity)(a), df.pyflow(gate, depth=1)(b)]) as graph:
        for number in range(2):
            graph.feed({a: number, b: number})
            gate.wait_until_entered()
        assert graph.feed({a: 2, b: 2}, timeout=5) == errors.QUEUE_FULL
        gate.open()
        graph.feed({a: 3, b: 3})
        assert [graph.fetch()[0] for _ in range(3)] == [[0, 0], [1, 1], [3, 3]]


@pytest.mark.parametrize(
    ("marked", "code"), [(7, 7), (9_999_999,) * 2, (10**7, FAILED), (-5, FAILED)]
)
def test_a_code_on_a_message_reaches_udfs_and_both_fetches_and_passes_functions(marked, code):
    seen, port = [], df.FlowData()

    def mark(context, messages):
        messages[0].set_ret_code(marked if messages[0].get_transaction_id() < 3 else 0)
        return forward(context, messages)

    def look(context, messages):
        seen.append(messages[0].get_ret_code())
        return forward(context, messages)

    doubled = df.pyflow(lambda tensor: tensor.numpy() * 2)(udf(mark)(port))
    with df.FlowGraph([udf(look)(doubled)]) as graph:
        for _ in range(3):
            feed(graph, port, 4, (1, 2))
        assert fetch(graph) == Fetched(None, 1, (1, 2), code=code)
        assert graph.fetch() == ([], code)
        assert fetch(graph).value == 8
    assert seen == [marked, marked, 0]


def test_an_exception_fails_one_message_in_its_turn_and_is_logged(caplog):
    graph, port = side_by_side(function=lambda n: 1 / n)
    with graph:
        for number in (1, 0, 2):
            graph.feed({port: number})
        assert [graph.fetch() for _ in range(3)] == [([1], 0), ([], 564000), ([0.5], 0)]
    assert "ZeroDivisionError" in caplog.text


def test_a_plain_array_is_copied_unless_told_otherwise():
    graph, port = side_by_side()
    array = np.zeros(2)
    with graph:
        for call in (graph.feed, graph.feed_data):
            for copy in (True, False):
                call({port: array}, copy=copy)
                assert np.shares_memory(np.asarray(graph.fetch()[0][0]), array) != copy


def test_each_fetch_refuses_what_it_cannot_give():
    port = df.FlowData()
    raw = udf(lambda context, _: context.set_output(0, context.alloc_raw_data_msg(4)))(port)
    with df.FlowGraph([raw, df.pyflow(str)(port)]) as graph:
        graph.feed({port: 1})
        assert graph.fetch([0]) == ([], PARAM_INVALID)
        assert fetch(graph, [1]).code == PARAM_INVALID


class Point(NamedTuple):
    x: int


def test_a_registered_class_has_its_type_and_its_bytes_in_a_udf():
    df.msg_type_register.register(4321, Point, lambda p: bytes([p.x]), lambda data: Point(data[0]))
    seen, port = [], df.FlowData()

    def answer(context, messages):
        seen.append((messages[0].get_msg_type(), bytes(messages[0].get_raw_data())))
        msg = context.alloc_raw_data_msg(1)
        msg.get_raw_data()[0] = 9
        msg.set_msg_type(4321)
        return context.set_output(0, msg)

    answered = udf(answer)(port)
    with df.FlowGraph([answered, df.pyflow(lambda point: point.x)(answered)]) as graph:
        graph.feed({port: Point(3)})
        assert graph.fetch() == ([Point(9), 9], 0)
    assert seen == [(4321, b"\x03")]


def test_an_output_may_be_listed_twice_and_fed_results_never_mix_with_calls():
    port = df.FlowData()
    output = df.pyflow(identity)(port)
    with df.FlowGraph([output, output]) as graph:
        graph.feed({port: "fed"})
        assert graph("called") == ("called", "called")
        assert graph.fetch() == (["fed", "fed"], 0)
        assert graph.fetch(timeout=0)[1] == errors.QUEUE_EMPTY
