"""The future that `submit` gives does all that a `concurrent.futures.Future` does."""

import asyncio
import gc
import threading
import weakref
from concurrent import futures

import pytest
from support.graphs import PATIENCE, Gate, chain, same, until, until_freed

import dflow as df


def inverse(value):
    return 1 / value


def has_sleepers(future, count):
    sleepers = future._condition._sleepers
    return sleepers is not None and len(sleepers._waiters) == count


def test_it_has_every_field_that_this_python_gives_a_future():
    gate, plain = Gate(), vars(futures.Future())
    del plain["_condition"]
    with chain(gate) as graph:
        future = graph.submit(1)
        assert isinstance(future, futures.Future)
        assert {name: getattr(future, name) for name in plain} == plain
        assert "pending" in repr(future)
        gate.open()
    assert "finished returned int" in repr(future)
    assert future.done() and not (future.running() or future.cancel() or future.cancelled())


@pytest.mark.parametrize("end", ["result", "error", "cancel", "close"])
def test_its_end_wakes_every_thread_that_waits(end):
    gate = Gate(closed_to=[1])
    with chain(gate, inverse) as graph, futures.ThreadPoolExecutor(3) as threads:
        graph.submit(1)
        future = graph.submit(0 if end == "error" else 2)
        waits = [threads.submit(future.result, PATIENCE) for _ in range(3)]
        until(lambda: has_sleepers(future, 3))
        if end == "cancel":
            assert future.cancel()
        elif end == "close":
            graph._runtime.cancel()
        else:
            gate.open()
        assert not futures.wait(waits, PATIENCE / 3).not_done
        gate.open()
    kinds = {"error": df.NodeError, "cancel": futures.CancelledError, "close": df.GraphClosed}
    assert [type(wait.exception() or wait.result()) for wait in waits] == [
        kinds.get(end, float)
    ] * 3


def test_a_wait_that_times_out_leaves_it_pending():
    gate = Gate()
    with chain(gate) as graph:
        future = graph.submit(1)
        for wait in (future.result, future.exception):
            for timeout in (-1, 0, 0.001):
                with pytest.raises(futures.TimeoutError):
                    wait(timeout)
        gate.open()
        assert future.result(PATIENCE) == 1


def test_wait_and_as_completed_take_it_among_other_futures():
    gate, other = Gate(), futures.Future()
    with chain(gate, inverse) as graph:
        good, bad, cancelled = map(graph.submit, [1, 0, 2])
        completed = futures.as_completed([good, bad, cancelled, other], PATIENCE)
        cancelled.cancel()
        assert next(completed) is cancelled
        other.set_result(None)
        assert next(completed) is other
        gate.open()
        assert bad in futures.wait([bad, futures.Future()], PATIENCE, futures.FIRST_EXCEPTION).done
        assert set(completed) == {good, bad}
        assert isinstance(bad.exception(0), df.NodeError)


def test_asyncio_can_await_it_and_cancel_it():
    gate = Gate()

    async def main(graph):
        submitted = [graph.submit(value) for value in (4, 0, 2)]
        good, bad, unwanted = map(asyncio.wrap_future, submitted)
        unwanted.cancel()
        await asyncio.sleep(0)
        assert submitted[2].cancelled()
        gate.open()
        with pytest.raises(df.NodeError):
            await bad
        return await good

    with chain(gate, inverse) as graph:
        assert asyncio.run(main(graph)) == 0.25
    assert gate.seen == [4, 0]


def test_callbacks_run_once_and_in_order_though_one_raises(caplog):
    gate, calls = Gate(), []
    with chain(gate) as graph:
        future = graph.submit(1)
        future.add_done_callback(lambda done: calls.append(done.result()))
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(lambda _: calls.append(2))
        gate.open()
    future.add_done_callback(lambda _: calls.append(3))
    assert calls == [1, 2, 3]
    assert "ZeroDivisionError" in caplog.text


def test_a_cancellation_that_races_with_the_result_has_one_winner(caplog):
    def race(first):
        for value in range(first, first + 500):
            future, ends = graph.submit(value), threading.Semaphore(0)
            future.add_done_callback(lambda _, ends=ends: ends.release())
            for _ in range(value % 200):
                future.done()
            cancelled = future.cancel()
            assert futures.wait([future], PATIENCE).done
            assert future.cancelled() if cancelled else future.result(0) == value
            assert ends.acquire(timeout=PATIENCE) and not ends.acquire(blocking=False)

    with chain(same, replicas=2) as graph, futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(race, range(0, 2000, 500)))
    assert not caplog.records


def test_a_future_that_was_waited_for_is_freed_without_the_collector():
    gate = Gate()
    with chain(gate) as graph:
        future = graph.submit(1)
        with pytest.raises(futures.TimeoutError):
            future.result(0)
        gc.disable()
        try:
            gate.open()
            assert future.result(PATIENCE) == 1
            parts = weakref.ref(future), weakref.ref(future._condition)
            del future
            until_freed(lambda: all(part() is None for part in parts))
        finally:
            gc.enable()
