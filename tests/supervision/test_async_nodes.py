import asyncio
import contextvars
import functools
import threading
import time

import numpy as np
import pytest
from support.ailments import Flaky, failure_of, graph_of_class, node_stats
from support.callers import warm
from support.graphs import PATIENCE, chain, counts, dflow_threads, in_thread, same, until

import dflow as df


async def echo(value):
    await asyncio.sleep(0)
    return value


class Hold:
    """Async nodes wait in it for ever, and it notes how they leave."""

    def __init__(self):
        self.entered, self.left = threading.Semaphore(0), []

    async def __call__(self, value):
        if value != "hold":
            return value
        self.entered.release()
        try:
            await asyncio.Event().wait()
        except BaseException as error:
            self.left.append((type(error), df.cancelled()))
            raise

    def wait(self):
        assert self.entered.acquire(timeout=PATIENCE)


class Adder:
    async def add(self, value, more=1):
        return value + more

    async def __call__(self, value):
        return value + 1


async def add(more, value):
    return value + more


@pytest.mark.parametrize("function", [Adder(), Adder().add, functools.partial(add, 1)])
def test_every_kind_of_callable_through_every_door(function):
    with chain(function, same, function, replicas=3) as graph:
        assert graph(0) == graph.submit(0).result() == asyncio.run(graph.acall(0)) == 2
        assert list(graph.map(range(500))) == list(graph.stream(range(500))) == [*range(2, 502)]
        assert (graph.feed({graph.source: 5}), graph.fetch()) == (0, ([7], 0))


def test_a_plain_wrapper_that_runs_a_coroutine_stays_a_plain_node():
    @functools.wraps(echo)
    def wrapper(value):
        return asyncio.run(echo(value))

    with chain(wrapper) as graph:
        assert graph(3) == 3


def test_ten_thousand_at_once_on_a_few_threads():
    arrived, everybody = [], asyncio.Event()

    async def meet(value):
        arrived.append(threading.current_thread())
        if len(arrived) == 10_000:
            everybody.set()
        await everybody.wait()
        return value

    before = len(dflow_threads())
    with chain(meet, replicas=10_000) as graph:
        assert list(graph.map(range(10_000))) == list(range(10_000))
        assert len(dflow_threads()) - before <= 2
    assert len(set(arrived)) == 1


def test_no_more_than_its_replicas_run_at_once():
    running, most = [], []

    async def count(value):
        running.append(value)
        most.append(len(running))
        await asyncio.sleep(0.001)
        return running.pop()

    with chain(count, replicas=5) as graph:
        for client in [in_thread(lambda: list(graph.map(range(40)))) for _ in range(3)]:
            client.result(PATIENCE)
    assert max(most) == 5


def test_a_class_is_made_once_on_the_loop_and_its_plain_methods_run_there():
    made = []

    @df.pyflow(replicas=2000)
    class Client:
        def __init__(self):
            made.append(asyncio.get_running_loop())

        @df.method()
        async def fetch(self, value):
            return asyncio.get_running_loop() is made[0]

        @df.method()
        def split(self, is_there):
            yield is_there
            yield asyncio.get_running_loop() is made[0]

    client = Client.fnode()
    with df.FlowGraph([client.split(client.fetch(df.FlowData()))]) as graph:
        assert list(graph.map(range(3))) == [True] * 6
    assert len(made) == 1 and made[0].is_closed()


def test_a_nested_graph_shares_the_loop():
    async def note_loop(loops):
        return [*loops, asyncio.get_running_loop()]

    with chain(note_loop, chain(note_loop)) as graph:
        outer, inner = graph([])
    assert outer is inner


def test_each_stream_has_its_own_object():
    class Total:
        total = 0

        async def __call__(self, value):
            total = self.total
            await asyncio.sleep(0)
            self.total = total + value
            return self.total

    with graph_of_class(Total, per_stream=True, replicas=4) as graph:
        streams = [graph.stream([step] * 50) for step in range(1, 9)]
        for step, stream in enumerate(streams, 1):
            assert list(stream) == [step * (1 + i) for i in range(50)]


def test_generators_keep_their_order_their_task_and_their_variables():
    variable = contextvars.ContextVar("variable")

    async def repeat(count):
        task, token = asyncio.current_task(), variable.set(count)
        for _ in range(count):
            await asyncio.sleep(0)
            yield variable.get(), asyncio.current_task() is task
        variable.reset(token)

    inputs = [3, 0, 400, 1, 2]
    expected = [(count, True) for count in inputs for _ in range(count)]
    with chain(repeat, replicas=2) as graph:
        streams = [graph.stream(inputs) for _ in range(4)]
        assert list(graph.map(inputs)) == expected
        assert [list(stream) for stream in reversed(streams)] == [expected] * 4


def test_a_paused_generator_goes_on_while_another_waits_in_its_place():
    hold = Hold()

    async def generate(value):
        await hold(value)
        for part in range(600):
            yield part

    with chain(generate, replicas=2) as graph:
        paused = graph.stream(["go"])
        until(lambda: "paused" in graph.explain() and node_stats(graph).state == "idle")
        for _ in range(2):  # it comes to each of the two places
            with graph.stream(["hold"]) as held:
                hold.wait()
                assert len([paused.receive(PATIENCE) for _ in range(300)]) == 300
                held.close()


def test_leaving_a_generator_closes_it_and_lets_it_await():
    closed = threading.Event()

    async def count(_):
        try:
            while True:
                yield 1
        finally:
            await asyncio.sleep(0.001)
            closed.set()

    with chain(count) as graph:
        results = graph.map([0])
        assert next(results) == 1
        until(lambda: node_stats(graph).state == "idle")
        results.close()
        assert closed.wait(PATIENCE)


def test_a_coroutine_that_never_waits_does_not_starve_the_loop():
    hold = Hold()

    async def count(value):
        while value == "count":
            yield 1
        yield await hold(value)

    with chain(count, replicas=2, call_timeout=0.05) as graph:
        endless = graph.stream(["count"], on_full="drop_oldest")
        assert isinstance(failure_of(list, graph.map(["hold"])), TimeoutError)
        endless.close()


@pytest.mark.parametrize("how", ["future", "task", "timeout", "map", "interrupt", "close"])
def test_cancelling_reaches_the_coroutine(how, caplog):
    hold = Hold()

    async def cancel_a_task():
        task = asyncio.ensure_future(graph.acall("hold"))
        await asyncio.to_thread(hold.wait)
        task.cancel()
        await asyncio.wait([task])

    with chain(hold) as graph:
        graph.start()
        if how == "task":
            asyncio.run(cancel_a_task())
        elif how == "timeout":
            with pytest.raises(TimeoutError):
                graph("hold", timeout=0.3)
        elif how == "map":
            results = graph.map([1, "hold"])
            next(results), hold.wait(), results.close()
        elif how == "interrupt":
            stream = graph.stream()
            stream.send("hold"), hold.wait(), stream.interrupt()
        else:
            future = graph.submit("hold")
            hold.wait()
            future.cancel() if how == "future" else graph.close(drain=False)
        until(lambda: hold.left)
        assert how == "close" or graph(1) == 1
    assert hold.left == [(asyncio.CancelledError, True)]
    assert (graph.stats().cancelled, node_stats(graph).failed, caplog.records) == (1, 0, [])


def test_a_call_that_overruns_is_cancelled():
    hold = Hold()
    with chain(hold, call_timeout=0.02) as graph:
        first, error, last = graph.map([1, "hold", 2], on_error="return")
    assert (first, type(error.__cause__), last) == (1, TimeoutError, 2)
    assert [kind for kind, _ in hold.left] == [asyncio.CancelledError]


def test_one_that_ignores_that_is_abandoned(caplog):
    release, ended = asyncio.Event(), []

    async def stubborn(value):
        while value and not release.is_set():
            try:
                await release.wait()
            except asyncio.CancelledError:
                continue
        release.set()
        ended.append((value, df.current_info() is None))

    with chain(stubborn, call_timeout=0.01) as graph:
        assert isinstance(failure_of(graph, True), TimeoutError)
        graph(False)
        until(lambda: len(ended) == 2)
    assert ended == [(False, False), (True, True)]
    assert "abandons a call" in caplog.text and "in stubborn" in caplog.text


def test_the_limit_is_for_each_step_of_a_generator():
    hold = Hold()

    async def generate(_):
        for _ in range(12):
            await asyncio.sleep(0.05)
            yield 1
        yield await hold("hold")

    with chain(generate, call_timeout=0.5) as graph:
        *results, error = graph.map([0], on_error="return")
    assert results == [1] * 12 and isinstance(error.__cause__, TimeoutError)


def test_it_knows_its_message_across_awaits_and_in_its_tasks():
    async def look():
        await asyncio.sleep(0)
        return df.current_info().start_time, df.current_stream()

    async def node(_):
        return {await look(), *await asyncio.gather(look(), asyncio.wait_for(look(), PATIENCE))}

    with chain(node, replicas=8) as graph:
        messages = [df.FlowMsg(0, df.FlowInfo(start_time=time)) for time in range(30)]
        streams = [graph.stream(messages, name=name) for name in "ab"]
        for name, stream in zip("ab", streams, strict=True):
            assert list(stream) == [{(time, name)} for time in range(30)]


def test_a_task_that_outlives_its_call_has_no_message():
    tasks, go = [], asyncio.Event()

    async def look():
        await go.wait()
        return df.current_info()

    async def node(is_first):
        if is_first:
            return tasks.append(asyncio.ensure_future(look()))
        go.set()
        return await tasks[0]

    with chain(node) as graph:
        assert list(graph.map([True, False])) == [None, None]


@pytest.mark.parametrize("copy_context", [False, True])
def test_no_call_sees_the_variables_of_another(copy_context):
    variable = contextvars.ContextVar("variable", default="unset")

    async def change(_):
        before = variable.get()
        variable.set("changed")
        return before

    seen = df.pyflow(lambda before: (before, variable.get()))(df.pyflow(change)(df.FlowData()))
    variable.set("caller's")
    with df.FlowGraph([seen], copy_context=copy_context) as graph:
        expected = ("caller's", "changed") if copy_context else ("unset", "unset")
        assert list(graph.map(range(5))) == [expected] * 5


def test_batches_in_which_one_row_fails_and_one_hangs():
    hold, sizes = Hold(), []

    async def double(rows):
        sizes.append((len(rows), len(df.current_infos())))
        return [1 / await hold(row) for row in rows]

    batch = df.DynamicBatch(4, max_wait_ms=10_000, isolate_errors=True)
    with chain(double, batch=batch, call_timeout=0.05) as graph:
        one, late, bad, half = graph.map([1, "hold", 0, 2], on_error="return")
    assert (one, half) == (1, 0.5) and sizes == [(4, 4), *[(1, 1)] * 4]
    assert (type(late.__cause__), type(bad.__cause__)) == (TimeoutError, ZeroDivisionError)


def test_arrays_are_stacked():
    async def double(rows):
        return await echo(rows * 2)

    with chain(double, batch=df.DynamicBatch(8), replicas=2) as graph:
        assert [row[0] for row in graph.map(np.arange(50)[:, None])] == list(range(0, 100, 2))


def test_retries_cover_errors_and_overruns():
    flaky, hold = Flaky(lambda _: 1), Hold()

    async def node(value):
        return flaky(await hold(value if hold.left else "hold"))

    with chain(node, retry=df.Retry(3, delay=0), call_timeout=0.02) as graph:
        assert graph(5) == 5
    assert node_stats(graph).retried == 2


@pytest.mark.parametrize("kind", [ValueError, SystemExit, asyncio.CancelledError])
def test_whatever_it_raises_fails_only_its_message(kind):
    async def node(value):
        if await echo(value):
            raise kind()
        return value

    with chain(node) as graph:
        assert type(failure_of(graph, 1)) is kind
        assert graph(0) == 0
    assert counts(graph) == {"fed": 2, "failed": 1, "delivered": 1}


def test_it_takes_several_inputs_and_gives_several_outputs():
    async def divide(value, by) -> tuple[int, int]:
        return divmod(value, by) if by else df.SKIP

    with df.FlowGraph(list(df.pyflow(divide)(df.FlowData(), by=df.FlowData()))) as graph:
        assert list(graph.map([7, 1, 9], [2, 0, 4])) == [(3, 1), (2, 1)]


@pytest.mark.parametrize("options", [{}, {"batch": df.DynamicBatch(2)}, {"call_timeout": 9}])
@pytest.mark.filterwarnings("error")
def test_a_plain_node_that_returns_a_coroutine_says_why(options):
    def forgetful(value):
        return echo(value) if np.any(value) else value

    with chain(forgetful, same, **options) as graph:
        for _ in range(2):
            assert "returned the coroutine echo()" in str(failure_of(graph, 1))
            warm(graph, *[] if options else ["forgetful", "same"])


def test_a_blocking_call_from_its_loop_is_refused():
    async def node(nested):
        async def call():
            return graph(False)

        return await asyncio.ensure_future(call()) if nested else None

    with chain(node, replicas=2) as graph:
        assert "would block the event loop" in str(failure_of(graph, True))


def test_a_callback_may_wait_for_the_graph():
    results = []
    with chain(echo) as graph:
        for _ in range(20):
            graph.submit(1).add_done_callback(lambda _: results.append(graph(2)))
        until(lambda: len(results) == 20)


def test_the_profiler_sees_its_calls():
    with chain(echo, replicas=4) as graph, df.profile() as profile:
        list(graph.map(range(20)))
    assert "echo" in str(profile.summary())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"run_on": "process"}, "async.*run_on='process'"),
        ({"run_on": "thread"}, "async.*run_on='thread'"),
        ({"stream_input": "Queue"}, "async.*stream input"),
        ({"workers": 0}, "async node needs a thread"),
        ({"replicas": 50_001}, "replicas"),
    ],
)
def test_what_it_cannot_have_is_refused_by_name(options, words):
    with pytest.raises(df.GraphError, match=words):
        chain(echo, **options)


@pytest.mark.parametrize("waits", [False, True])
def test_a_task_that_a_call_keeps_serves_no_other(waits):
    kept = []

    async def node(value):
        for task in kept:
            task.cancel()
        kept.append(asyncio.current_task())
        return await echo(value) if waits or value else value

    with chain(node) as graph:
        assert list(graph.map(range(5))) == list(range(5))


def test_the_limit_counts_from_the_start_of_the_call():
    async def node(_):
        time.sleep(0.3)
        await asyncio.sleep(0.2)

    with chain(node, call_timeout=0.3) as graph:
        assert isinstance(failure_of(graph, 0), TimeoutError)


def test_a_node_cannot_wait_for_its_graph_to_close():
    async def node(_):
        await graph.aclose()

    with chain(node) as graph:
        assert "calls the graph that it is part of" in str(failure_of(graph, 0))


def test_a_teardown_waits_for_a_call_that_was_abandoned():
    events = []

    class Recorder:
        async def __call__(self, _):
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.7)
                events.append("flushed")

        @df.teardown
        def end(self):
            events.append("ended")

    with graph_of_class(Recorder, call_timeout=0.01) as graph:
        failure_of(graph, 0)
    assert events == ["flushed", "ended"]
