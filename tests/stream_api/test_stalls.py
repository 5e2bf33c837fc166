"""Waits that could never end are refused or given up, and those that can are not."""

import asyncio
import itertools
import threading

import pytest
from support.callers import graph_from
from support.graphs import PATIENCE, chain, finish, python, same, until

import dflow as df


def counter():
    @df.pyflow
    class Counter:
        def __call__(self, limit):
            yield from itertools.islice(itertools.count(), limit)

    return graph_from(Counter.fnode())


def keep_the_instance(graph):
    holder = graph.stream([None])
    assert holder.receive() == 0
    return holder


@pytest.mark.parametrize("has_list", [False, True])
def test_a_draining_close_gives_up_a_callback_that_is_behind_an_unread_generator(has_list, caplog):
    with counter() as graph:
        _holder = keep_the_instance(graph)
        behind = graph.stream(*[[3]] * has_list, on_result=same, name="behind")
        if not has_list:
            behind.send(3)
    assert "the rest of stream 'behind' is cancelled" in caplog.text
    with pytest.raises(df.GraphClosed, match="before on_result had had every result"):
        list(behind)


def test_a_draining_close_waits_for_a_callback_that_is_behind_another_s_generator():
    first, second = [], []
    with counter() as graph:
        _streams = [graph.stream([2000], on_result=each.append) for each in (first, second)]
    assert first == second == list(range(2000))


def test_waiting_for_a_callback_behind_one_s_own_unread_generator_raises():
    with counter() as graph:
        _holder = keep_the_instance(graph)
        with pytest.raises(df.GraphError, match="no progress"):
            list(graph.stream([3], on_result=same))


def test_one_thread_may_poll_streams_that_wait_for_each_other():
    with counter() as graph:
        holder, behind = keep_the_instance(graph), graph.stream([1])
        until(lambda: "paused generators" in graph.explain())
        with pytest.raises(TimeoutError):
            behind.receive(timeout=0.06)
        holder.close()
        assert behind.receive() == 0


def test_a_new_task_is_not_taken_for_one_that_has_finished():
    from dflow.runtime.readers.streams.awaiting import this_task

    async def number():
        return this_task()

    async def main():
        return {await asyncio.create_task(number()) for _ in range(50)}

    assert len(asyncio.run(main())) == 50


def test_a_reader_may_leave_an_endless_generator_whose_results_are_dropped():
    with chain(lambda start: (yield from itertools.count(start))) as graph:
        with graph.stream([0], depth=1, on_full="drop_oldest") as stream:
            stream.receive()
        unread = graph.stream([0], depth=1, on_full="drop_oldest")
    assert unread.receive() > 0


def test_a_callback_that_sends_to_its_own_full_stream_is_told_so():
    def again(value):
        while True:
            stream.send(value)

    with chain(same) as graph:
        stream = graph.stream(on_result=again, depth=1)
        stream.send(0)
        with pytest.raises(df.GraphError, match="sends to it while it is full"):
            list(stream)


def test_an_async_callback_may_not_wait_for_its_own_stream():
    async def leave(_):
        async with stream:
            pass

    with chain(same) as graph:
        stream = graph.stream(on_result=leave)
        stream.send(0)
        with pytest.raises(df.GraphError, match="cannot run meanwhile"):
            list(stream)


@pytest.mark.parametrize("how", ["on_result", "async for"])
def test_a_node_may_not_wait_for_its_own_graph_in_any_way(how):
    async def read():
        return [result async for result in graph.stream([0])]

    def node(value):
        if value and how == "on_result":
            list(graph.stream([0], on_result=same))
        elif value:
            asyncio.run(read())

    with chain(node) as graph, pytest.raises(df.NodeError, match="graph that it is part of"):
        graph(1)


@pytest.mark.parametrize("where", ["source", "on_result"])
def test_an_exit_on_the_graph_s_loop_reaches_its_stream_and_no_other(where):
    async def source(exits):
        yield 1
        if exits:
            raise SystemExit(3)

    async def on_result(_):
        if where == "on_result":
            raise SystemExit(3)

    with chain(same) as graph:
        with pytest.raises(SystemExit):
            list(graph.stream(source(where == "source"), on_result=on_result))
        assert list(graph.stream(source(False))) == [1]


@pytest.mark.parametrize("then", ["loop.close()", "pass"])
def test_a_close_does_not_wait_for_a_callback_whose_loop_has_stopped(then):
    script = f"""
        import asyncio, os
        import dflow as df

        async def on_result(value):
            pass

        async def opened():
            return graph.stream(on_result=on_result)

        graph, loop = df.FlowGraph([df.pyflow(abs)(df.FlowData())]), asyncio.new_event_loop()
        graph.start()
        stream = loop.run_until_complete(opened())
        {then}
        graph.close()
        os._exit(0)
    """
    assert finish(python(script))[0] == 0


def test_a_forked_child_does_not_wait_for_its_parent_s_callback():
    script = """
        import os
        import dflow as df

        with df.FlowGraph([df.pyflow(abs)(df.FlowData())]) as graph:
            stream = graph.stream(on_result=abs)
            if not (child := os.fork()):
                try:
                    list(stream)
                except df.GraphError as error:
                    print(error, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
    """
    assert "started before a fork" in finish(python(script))[1]


def test_a_callback_that_closes_another_graph_is_still_waited_for():
    seen, is_closed = [], threading.Event()

    def on_result(value):
        other.close()
        is_closed.set()
        seen.append(value)

    with chain(same) as other, chain(same) as graph:
        _theirs = other.stream(on_result=lambda _: until(lambda: other._runtime.closed))
        _theirs.send(0)
        _ours = graph.stream(range(5000), on_result=on_result)
        assert is_closed.wait(PATIENCE)
    assert seen == list(range(5000))
