"""Functions that read their inputs from queues."""

import gc
import queue
import threading
import time

import pytest
from support.cann import workspace
from support.feeds import WAIT_MS, Fetched, feed, fetch, node_of, until

import dflow as df
from dflow._core.engine import Scheduler
from dflow.errors import FAILED

streaming = df.pyflow(stream_input="Queue")


def test_it_is_called_again_whenever_it_returns_and_numbers_its_own_messages():
    @streaming
    def two_and_one(left, right):
        return left.get().numpy() + left.get().numpy() + right.get().numpy()

    a, b = df.FlowData(), df.FlowData()
    with df.FlowGraph([two_and_one.fnode()(a, b)]) as graph:
        for port, number in ((a, 1), (b, 10), (b, 20), (a, 2), (a, 3), (a, 4)):
            graph.feed_data({port: number}, df.FlowInfo(5, 6, 0, 99), partial_inputs=True)
        assert [fetch(graph), fetch(graph)] == [Fetched(13, 1), Fetched(27, 2)]


def until_timeout(numbers):
    items = [numbers.get()]
    try:
        while True:
            items.append(numbers.get(timeout=20))
    except queue.Empty:
        return items


def until_none_waits(numbers):
    items = [numbers.get()]
    try:
        while True:
            items.append(numbers.get_nowait())
    except queue.Empty:
        time.sleep(0.01)  # long enough for a map that was not waiting to end
        return items


def until_empty(numbers):
    items = [numbers.get()]
    while not numbers.empty():
        items.append(numbers.get())
    time.sleep(0.01)
    return items


@pytest.mark.parametrize("collect", [until_timeout, until_none_waits, until_empty])
def test_a_map_waits_for_a_function_that_answers_once_it_finds_nothing(collect):
    with df.FlowGraph([streaming(collect)(df.FlowData())]) as graph:
        for _ in range(2):
            assert [n for items in graph.map(range(5)) for n in items] == list(range(5))


@pytest.mark.parametrize("timeout", [None, 0, 1])
def test_a_map_ends_although_the_last_message_gets_no_answer(timeout):
    @streaming
    def evens(numbers):
        while True:
            try:
                number = numbers.get(timeout=timeout)
            except queue.Empty:
                continue
            if number % 2 == 0:
                yield number

    with df.FlowGraph([evens(df.FlowData())]) as graph:
        assert list(graph.map(range(6))) == [0, 2, 4]
        assert (graph.stats().delivered, graph.stats().skipped) == (3, 3)


def test_the_queue_is_read_only_and_closing_aborts_it():
    queues, ends = [], []

    @df.pyflow(stream_input="Queue", depth=2)
    def wait(numbers):
        assert (numbers.maxsize, numbers.qsize(), numbers.full()) == (2, 0, False)
        with pytest.raises(queue.Empty):
            numbers.get(timeout=1)
        queues.append(numbers)
        with pytest.raises(df.DfAbortException):
            numbers.get()
        ends.append("aborted")

    with df.FlowGraph([wait(df.FlowData())]) as graph:
        graph.start()
        until(lambda: queues)
        assert isinstance(queues[0], queue.Queue)
        with pytest.raises(ValueError, match="timeout"):
            queues[0].get(timeout=-1)
        for call in ("put", "put_nowait", "join", "task_done"):
            with pytest.raises(NotImplementedError):
                getattr(queues[0], call)()
    assert ends == ["aborted"]


def test_an_error_message_raises_its_code_in_the_function():
    @streaming
    def code_of(numbers):
        try:
            return numbers.get()
        except df.DfException as error:
            return error.error_code

    marked, port = df.FlowMsg(1), df.FlowData()
    marked.set_ret_code(9_900_002)
    with df.FlowGraph([code_of(port)]) as graph:
        graph.feed({port: marked})
        assert graph.fetch(timeout=WAIT_MS) == ([9_900_002], 0)


def test_an_uncaught_error_message_is_forwarded_with_its_code():
    marked, port = df.FlowMsg(1), df.FlowData()
    marked.set_ret_code(9_900_002)
    with df.FlowGraph([streaming(lambda numbers: numbers.get())(port)]) as graph:
        graph.feed({port: marked})
        graph.feed({port: 2})
        assert [graph.fetch(timeout=WAIT_MS) for _ in range(2)] == [([], 9_900_002), ([2], 0)]


def test_an_exception_fails_the_message_in_hand_and_with_none_the_node():
    with df.FlowGraph([streaming(lambda numbers: 1 / numbers.get())(df.FlowData())]) as graph:
        first, error, last = graph.map([1, 0, 2], on_error="return")
    assert (first, type(error.__cause__), last) == (1, ZeroDivisionError, 0.5)
    port = df.FlowData()
    with df.FlowGraph([streaming(lambda numbers: 1 / 0)(port)]) as graph:
        graph.start()
        assert graph.fetch() == ([], FAILED)
        assert graph.feed({port: 1}) == FAILED


def test_an_endless_function_is_paused_by_its_reader():
    made, port = [], df.FlowData()

    @streaming
    def endless(start):
        start.get()
        while True:
            made.append(None)
            yield len(made)

    with df.FlowGraph([endless(port)]) as graph:
        graph.feed({port: 0})
        assert [graph.fetch()[0][0] for _ in range(1000)] == list(range(1, 1001))
        assert len(made) < 1400


def test_replicas_share_the_messages_by_id():
    @df.pyflow(stream_input="Queue", replicas=2)
    def where(numbers):
        return numbers.get(), df.get_running_instance_id()

    with df.FlowGraph([where(df.FlowData())]) as graph:
        assert sorted(graph.map(range(1, 7))) == [(n, n % 2) for n in range(1, 7)]


def test_it_needs_threads():
    with pytest.raises(df.GraphError, match="stream input needs a thread"):
        df.FlowGraph([streaming(until_empty)(df.FlowData())], workers=0)


UDF = """
    import numpy as np
    from dflow import flow_func as ff

    class Udf:
        @ff.proc_wrapper()
        def run(self, context, queues):
            first, second = queues[0].get(), queues[0].get()
            context.set_output(0, first.get_tensor().numpy() + second.get_tensor().numpy())
            context.set_output(0, second)
            return 0
"""


def test_a_udf_class_gets_messages_and_a_forwarded_one_keeps_its_header(tmp_path):
    config = workspace(tmp_path, UDF, [{"func_name": "run", "stream_input": True}])
    port = df.FlowData()
    with df.FlowGraph([node_of(df.FuncProcessPoint(config))(port)]) as graph:
        feed(graph, port, 1, (1, 2))
        feed(graph, port, 2, (3, 4))
        assert [fetch(graph), fetch(graph)] == [Fetched(3, 1), Fetched(2, 2, (3, 4))]


def test_its_queue_keeps_the_scheduler_of_a_dropped_graph_from_being_freed():
    def schedulers():
        gc.collect()
        return sum(isinstance(each, Scheduler) for each in gc.get_objects())

    kept = queue.Queue()

    @streaming
    def keeps(numbers):
        kept.put((numbers, threading.current_thread()))
        return numbers.get()

    before = schedulers()
    graph = df.FlowGraph([keeps.fnode()(df.FlowData())])
    graph.start()
    numbers, thread = kept.get(timeout=WAIT_MS / 1000)
    del graph
    gc.collect()
    thread.join(WAIT_MS / 1000)
    assert (thread.is_alive(), schedulers()) == (False, before + 1)
    with pytest.raises(df.DfAbortException):
        numbers.qsize()
