"""A node behaves the same wherever it runs."""

import dataclasses
import os
import queue
import traceback

import numpy as np
import pytest
from support.onnx_models import affine
from support.placed import eventually, graph_of, graph_of_udf

import dflow as df
from dflow import flow_func as ff


def test_a_closure_takes_constants_and_gives_several_results(run_on):
    offset = 100

    def split(value, scale, *, label):
        return value * scale + offset, df.SKIP if value < 0 else label

    ports = df.pyflow(split, num_returns=2, run_on=run_on)(df.FlowData(), 2, label="ok")
    with df.FlowGraph(list(ports)) as graph:
        assert graph(1) == (102, "ok")
        assert graph(-1) == (98, df.SKIP)


def test_values_and_headers_arrive_as_they_were_sent(run_on):
    @dataclasses.dataclass
    class Box:
        content: object

    frame = np.arange(300_000, dtype=np.float32).reshape(100, -1)
    info = df.FlowInfo()
    info.start_time = 42
    with graph_of(lambda value: [value, df.current_info().start_time], run_on=run_on) as graph:
        for value in None, "text", b"\0", 2**80, {"a": [1.5]}, Box(3):
            assert graph(df.FlowMsg(value, info)) == [value, 42]
        for array in frame, frame[::2, ::3], frame[:0]:
            np.testing.assert_array_equal(graph(Box(array))[0].content, array)
        assert graph(df.Tensor(["a", "bc"]))[0].tolist() == ["a", "bc"]
        assert graph(frame)[0].flags.writeable


def test_an_exception_fails_its_message_alone_and_keeps_its_traceback(run_on):
    class Odd(Exception):
        pass

    def refuse_odd(value):
        if value % 2:
            raise Odd(value)
        return value

    with graph_of(refuse_odd, run_on=run_on) as graph:
        results = list(graph.map(range(200), on_error="return"))
        assert (graph.stats().failed, graph.stats().nodes["refuse_odd"].calls) == (100, 200)
    assert results[::2] == list(range(0, 200, 2))
    assert [error.__cause__.args for error in results[1::2]] == [(n,) for n in range(1, 200, 2)]
    assert type(results[1].__cause__) is Odd
    assert "raise Odd(value)" in "".join(traceback.format_exception(results[1]))


def test_stats_and_traces_count_every_call(run_on):
    with graph_of(abs, run_on=run_on) as graph, df.profile() as profile:
        assert sum(graph.map(range(300))) == sum(range(300))
    stats, traced = graph.stats().nodes["abs"], profile.summary().nodes["abs"]
    assert (stats.calls, traced.calls, traced.mean_batch) == (300, 300, 1)
    assert stats.busy_seconds > 0 and traced.busy_seconds > 0


def test_replicas_keep_the_order_of_results(run_on):
    with graph_of(lambda n: n * n, run_on=run_on, replicas=2) as graph:
        assert list(graph.map(range(1000))) == [n * n for n in range(1000)]


def test_an_instance_sees_messages_of_any_shape_in_arrival_order(run_on):
    class Counter:
        count = 0

        def __call__(self, array):
            self.count += 1
            return self.count

    node = df.pyflow(Counter, run_on=run_on).fnode()
    with df.FlowGraph([node(df.FlowData())]) as graph:
        assert list(graph.map(np.ones(n % 3) for n in range(300))) == list(range(1, 301))


def test_the_methods_of_a_class_share_one_object(run_on):
    @df.pyflow(run_on=run_on)
    class Account:
        def __init__(self, balance):
            self.balance = balance

        @df.method()
        def deposit(self, amount):
            self.balance += amount
            return amount

        @df.method()
        def report(self, amount):
            return amount, self.balance

    node = Account.fnode(100)
    with df.FlowGraph([node.report(node.deposit(df.FlowData()))]) as graph:
        assert [graph(1), graph(2)] == [(1, 101), (2, 103)]


def test_a_generator_is_lazy_and_is_closed_when_its_map_is_abandoned(run_on, tmp_path):
    def count_up(limit):
        try:
            yield from range(limit)
            raise ValueError("ran out")
        finally:
            (tmp_path / str(limit)).touch()

    with graph_of(count_up, run_on=run_on) as graph:
        *numbers, error = graph.map([3], on_error="return")
        assert numbers == [0, 1, 2] and "ran out" in str(error)
        endless = graph.map([10**12])
        assert next(endless) == 0
        endless.close()
        eventually((tmp_path / str(10**12)).exists)


def test_choice_output_filters_results(run_on):
    with graph_of(lambda n: n + 1, run_on=run_on, choice_output=lambda n: n % 2) as graph:
        assert list(graph.map(range(6))) == [1, 3, 5]


def test_a_batch_is_stacked_and_split(run_on):
    def sums(rows):
        return [(len(rows), int(row.sum())) for row in rows]

    with graph_of(sums, run_on=run_on, batch=df.DynamicBatch(4, max_wait_ms=60_000)) as graph:
        assert list(graph.map(np.full(2, n) for n in range(8))) == [(4, 2 * n) for n in range(8)]


def test_drop_oldest_leaves_only_the_newest_waiting(run_on, tmp_path):
    def gated(value):
        (tmp_path / "entered").touch()
        eventually((tmp_path / "open").exists)
        return value

    with graph_of(gated, run_on=run_on, depth=1, on_full="drop_oldest") as graph:
        futures = [graph.submit(0)]
        eventually((tmp_path / "entered").exists)
        futures += [graph.submit(n) for n in range(1, 5)]
        (tmp_path / "open").touch()
        assert [f.result() for f in futures if not f.exception()] == [0, 4]
        assert graph.stats().dropped == 3


@pytest.mark.parametrize("by_value", [False, True])
def test_consumers_of_one_array_cannot_change_it_under_each_other(run_on, by_value):
    def scribble(array):
        if array.flags.writeable:
            array += 1
        return array.flags.writeable, int(array[0])

    array = df.pyflow(np.zeros, run_on=run_on)(df.FlowData())
    ports = [df.pyflow(scribble, run_on=run_on)(array), df.pyflow(scribble, run_on=run_on)(array)]
    with df.FlowGraph(ports, by_value=by_value) as graph:
        for size in 4, 100_000:
            assert graph(size) == ((by_value, int(by_value)),) * 2


def test_one_array_on_two_ports_is_read_only(run_on):
    with graph_of(lambda array: (array, array), num_returns=2, run_on=run_on) as graph:
        assert [array.flags.writeable for array in graph(np.ones(100_000))] == [False, False]


def test_a_stream_input_reads_its_queue_beside_another_method(run_on):
    @df.pyflow(run_on=run_on)
    class Pairs:
        @df.method()
        def double(self, value):
            return 2 * value

        @df.method(stream_input="Queue")
        def pair(self, values):
            with pytest.raises(queue.Empty):
                values.get(timeout=1)
            yield "ready"
            while True:
                yield values.get() + values.get(), df.current_info().transaction_id

    node, data = Pairs.fnode(), df.FlowData()
    with df.FlowGraph([node.pair(node.double(data))]) as graph:
        graph.start()
        assert graph.fetch(timeout=60_000)[0] == ["ready"]
        for value in range(4):
            graph.feed({data: value})
        assert [graph.fetch(timeout=60_000)[0] for _ in range(2)] == [[(2, 2)], [(10, 4)]]


def test_a_udf_sends_outputs_and_invokes_a_closure(run_on):
    class Udf:
        @ff.init_wrapper()
        def init_flow_func(self, params):
            self.step = params.get_attr_int("step")[1]
            return 0

        @ff.proc_wrapper("i0,o0")
        def proc(self, context, inputs):
            code, (doubled,) = context.run_flow_model("double", inputs, -1)
            for times in 1, 2:
                context.set_output(0, doubled.get_tensor().numpy() + times * self.step)
            return code

    double = graph_of(lambda tensor: df.Tensor(tensor.numpy() * 2))
    with graph_of_udf(Udf, closures={"double": double}, run_on=run_on) as graph:
        assert [t.tolist() for t in graph.map([df.Tensor([1])])] == [[12], [22]]


@pytest.mark.parametrize("how", ["raises", "returns", "reports"])
def test_a_udf_that_fails_loses_its_node(run_on, how):
    class Udf:
        @ff.proc_wrapper("i0,o0")
        def proc(self, context, inputs):
            if how == "reports":
                return context.raise_exception(77, 1)
            return 77 if how == "returns" else {}[77]

    with graph_of_udf(Udf, run_on=run_on) as graph:
        with pytest.raises(df.NodeError, match="77"):
            list(graph.map([1]))
        with pytest.raises(df.NodeError, match="no instance left"):
            list(graph.map([1]))


def test_a_model_runs_in_batches(run_on, tmp_path):
    path = tmp_path / "affine.onnx"
    weights = np.arange(4, dtype=np.float32).reshape(2, 2)
    path.write_bytes(affine(weights))
    rows = [np.full(2, n, np.float32) for n in range(10)]
    expected = df.model(path)(np.stack(rows))
    model = df.model(path, run_on=run_on, batch=df.DynamicBatch(4))
    with df.FlowGraph([model(df.FlowData())]) as graph:
        np.testing.assert_allclose(list(graph.map(rows)), expected)


def test_the_hook_runs_before_the_constructor(run_on, monkeypatch):
    monkeypatch.setenv("DFLOW_TEST_HOOK", "before")

    @df.pyflow(run_on=run_on, env_hook_func=lambda: os.environ.update(DFLOW_TEST_HOOK="after"))
    class Reader:
        def __init__(self):
            self.seen = os.environ["DFLOW_TEST_HOOK"]

        def __call__(self, _):
            return self.seen

    with df.FlowGraph([Reader.fnode()(df.FlowData())]) as graph:
        assert graph(0) == "after"


def test_a_constructor_that_raises_fails_the_start(run_on):
    @df.pyflow(run_on=run_on, name="broken")
    class Broken:
        def __init__(self):
            raise KeyError("weights")

        def __call__(self, value):
            return value

    with pytest.raises(df.GraphError, match=r"'broken'.*KeyError.*weights"):
        df.FlowGraph([Broken.fnode()(df.FlowData())]).start()
