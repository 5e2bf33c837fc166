"""A UDF's own threads send, during its calls and between them."""

import itertools
import queue
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from support.cann import workspace
from support.graphs import PATIENCE, Gate, counts, dflow_threads, finish, python, until_freed
from support.placed import eventually, graph_of_udf, kill

import dflow as df
import dflow.flow_func as ff

WAIT = PATIENCE * 1000
GO = Path("go")
PLACES = pytest.mark.parametrize(
    "options",
    [{}, {"run_on": "thread"}, {"call_timeout": 60}, {"run_on": "process"}],
    ids=["pool", "thread", "timed", "process"],
)


def number(msg):
    return msg.get_tensor().tolist()


def fetched(graph, count, indexes=None):
    results = [graph.fetch_data(indexes, WAIT) for _ in range(count)]
    assert [code for _, _, code in results] == [0] * count
    return [(tensors[0].tolist(), info.transaction_id) for tensors, info, _ in results]


def feed(graph, value):
    assert graph.feed_data({graph._inputs[0]: value}, timeout=WAIT) == 0


def on_release(path):
    """A class whose thread sends once `path` exists, and then writes the codes there."""

    class Timer:
        @ff.proc_wrapper("i0,o0")
        def run(self, context, messages):
            def later():
                eventually(path.exists)
                codes = [context.set_output(0, np.array(n)) for n in (20, 30)]
                codes.append(context.set_multi_outputs(0, [np.array(40)], None))
                codes.append(context.set_output(1, np.array(0)))
                path.with_suffix(".tmp").write_text(str(codes))
                path.with_suffix(".tmp").rename(path.with_suffix(".codes"))

            threading.Thread(target=later).start()
            return context.set_output(0, messages[0])

    return Timer


def release(path):
    path.touch()
    eventually(path.with_suffix(".codes").exists)
    return path.with_suffix(".codes").read_text()


@PLACES
def test_what_is_sent_after_the_call_has_returned_arrives(options, tmp_path):
    with graph_of_udf(on_release(tmp_path / "go"), **options) as graph:
        feed(graph, 10)
        eventually(lambda: graph.stats().delivered)
        assert release(tmp_path / "go") == "[0, 0, 0, 164000]"
        assert fetched(graph, 4) == [(10, 1), (20, 1), (30, 1), (40, 1)]
        assert counts(graph) == {"fed": 1, "delivered": 1}
    assert not dflow_threads()


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_late_message_of_a_map_is_refused_by_name(run_on, tmp_path, caplog):
    with graph_of_udf(on_release(tmp_path / "go"), run_on=run_on) as graph:
        assert len(list(graph.map([np.array(1)]))) == 1
        assert release(tmp_path / "go") == "[564002, 564002, 564002, 164000]"
        assert graph.fetch(timeout=0) == ([], 207013)
    assert "node 'FlowNode' cannot send after its call has returned" in caplog.text


def test_a_send_after_closing_says_so(tmp_path):
    with graph_of_udf(on_release(tmp_path / "go")) as graph:
        feed(graph, 10)
    assert release(tmp_path / "go") == "[564004, 564004, 564004, 164000]"


def test_a_late_message_wakes_a_fetch_that_runs_the_nodes_itself(tmp_path):
    node = df.FlowNode(1, 1)
    node.add_process_point(df.FuncProcessPoint(py_func=on_release(tmp_path / "go")))
    with df.FlowGraph([df.pyflow(np.negative)(node(df.FlowData()))], workers=0) as graph:
        feed(graph, 10)
        assert fetched(graph, 1) == [(-10, 1)]
        (tmp_path / "go").touch()
        assert fetched(graph, 3) == [(-20, 1), (-30, 1), (-40, 1)]
        release(tmp_path / "go")


class Helped:
    @ff.proc_wrapper("i0,o0")
    def run(self, context, messages):
        first = number(messages[0])
        context.set_output(0, np.array(first))
        helper = threading.Thread(target=context.set_output, args=(0, np.array(first + 1)))
        helper.start()
        helper.join()
        return context.set_output(0, np.array(first + 2))


@PLACES
def test_what_another_thread_sends_during_a_call_is_part_of_that_call(options):
    with graph_of_udf(Helped, **options) as graph:
        results = graph.map(np.array(n) for n in range(0, 300, 3))
        assert [result.tolist() for result in results] == list(range(300))


class Counter:
    """Its calls and its thread take turns to send the next number."""

    def __init__(self):
        self.lock, self.count, self.asked = threading.Lock(), 0, queue.SimpleQueue()

    def send(self, context):
        with self.lock:
            self.count += 1
            return context.set_output(0, np.array(self.count))

    def work(self, context):
        for _ in range(1000):
            self.asked.get(timeout=PATIENCE)
            self.send(context)

    @ff.proc_wrapper("i0,o0")
    def run(self, context, messages):
        if number(messages[0]) == 0:
            threading.Thread(target=self.work, args=(context,)).start()
        self.asked.put(None)
        self.asked.put(None)
        return self.send(context)


@PLACES
def test_messages_arrive_in_the_order_sent_whichever_thread_sent_them(options):
    with graph_of_udf(Counter, **options) as graph:
        numbers = []
        for first in range(0, 500, 20):
            for n in range(first, first + 20):
                feed(graph, n)
            numbers += [value for value, _ in fetched(graph, 60)]
        assert numbers == list(range(1, 1501))


class Flood:
    """Its thread counts until it is told to stop, under a lock that its functions need too."""

    def __init__(self):
        self.lock, self.goes_on = threading.Lock(), True

    def work(self, context):
        for n in itertools.count():
            with self.lock:
                if not self.goes_on or context.set_output(0, np.array(n)):
                    return

    @ff.proc_wrapper("i0,o0")
    def run(self, context, messages):
        if number(messages[0]) == 0:
            threading.Thread(target=lambda: eventually(GO.exists) and self.work(context)).start()
            return 0
        self.goes_on = False
        with self.lock:
            return context.set_output(0, messages[0])


def flood(cls=Flood, depth=4, **options):
    node = df.FlowNode(1, 1).options(**options)
    node.add_process_point(df.FuncProcessPoint(py_func=cls))
    node.set_attr("_flow_attr_depth", depth)
    return node(df.FlowData())


def begin(graph):
    """The thread begins once the call has ended, since nothing holds it back before that."""
    graph.feed_data({graph._inputs[0]: 0}, partial_inputs=True)
    eventually(lambda: graph.fetch(timeout=0) and graph.stats().in_flight == 0)
    GO.touch()


def unread(graph):
    return graph._runtime.feeding.unread()[0]


def is_held_at(count, most):
    """A thread that nothing held would send many more while this looks."""
    eventually(lambda: count() >= most)
    return all(threading.Event().wait(0.005) or count() == most for _ in range(10))


@PLACES
def test_a_thread_waits_for_the_fetch_and_holds_up_no_call(options):
    with df.FlowGraph([flood(**options)]) as graph:
        begin(graph)
        assert is_held_at(lambda: unread(graph), 4)
        assert [value for value, _ in fetched(graph, 100)] == list(range(100))
        assert is_held_at(lambda: unread(graph), 4)
        feed(graph, -1)
        rest = list(iter(lambda: fetched(graph, 1)[0][0], -1))
        assert rest == list(range(100, 100 + len(rest)))


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_thread_waits_for_a_slow_consumer_until_the_graph_closes(run_on, caplog):
    gate = Gate()
    with df.FlowGraph([df.pyflow(gate)(flood(run_on=run_on))]) as graph:
        begin(graph)
        gate.wait_until_entered()
        assert is_held_at(lambda: graph.stats().nodes["gate"].queued, 4)
        graph._runtime._scheduler.drain(0)  # as closing begins
        gate.open()
    assert [each.tolist() for each in gate.seen] == list(range(6))
    assert not dflow_threads() and not caplog.text


def test_a_thread_that_waits_lets_another_function_have_its_lock():
    class Two(Flood):
        @ff.proc_wrapper("i1,o1")
        def stop(self, context, messages):
            self.goes_on = False
            with self.lock:
                return context.set_output(1, messages[0])

    node, left, right = df.FlowNode(2, 2), df.FlowData(), df.FlowData()
    node.add_process_point(df.FuncProcessPoint(py_func=Two))
    with df.FlowGraph(list(node(left, right)), workers=0) as graph:
        begin(graph)
        assert fetched(graph, 1, [0]) == [(0, 1)]
        assert is_held_at(lambda: unread(graph), 128)
        graph.feed_data({right: 5}, partial_inputs=True)
        assert fetched(graph, 1, [1])[0][0] == 5


def test_what_an_output_overwrites_is_freed_with_nobody_fetching():
    sent = weakref.WeakSet()

    class Frame:
        pass

    class Camera(Flood):
        def work(self, context):
            for _ in range(50):
                sent.add(frame := Frame())
                context.set_output(0, ff.FlowMsg(frame))
            del frame
            done.set()

    done, port = threading.Event(), flood(Camera)
    port.node.set_attr("_flow_attr_enqueue_policy", "OVERWRITE")
    with df.FlowGraph([port]) as graph:
        begin(graph)
        assert done.wait(PATIENCE)
        until_freed(lambda: len(sent) == 4)


def test_a_thread_that_waits_does_not_keep_the_program_from_ending():
    script = """
        import concurrent.futures, numpy as np, dflow.flow_func as ff
        from support.placed import eventually, graph_of_udf

        class Udf:
            @ff.proc_wrapper("i0,o0")
            def run(self, context, messages):
                global kept
                kept = context
                return context.set_output(0, messages[0])

        graph = graph_of_udf(Udf)
        graph.feed({graph._inputs[0]: 0})
        eventually(lambda: graph.stats().delivered)
        send = lambda: print(sum(kept.set_output(0, np.array(n)) for n in range(500)))
        concurrent.futures.ThreadPoolExecutor().submit(send)
        eventually(lambda: graph._runtime.feeding.unread()[0] >= 128)
    """
    assert finish(python(script)) == (0, "0\n", "")


class Saver:
    @ff.proc_wrapper("i0,o0")
    def keep(self, context, messages):
        self.context = context
        return context.set_output(0, messages[0])

    @ff.proc_wrapper("i1,o1")
    def use(self, context, messages):
        return self.context.set_output(0, messages[0])


def test_a_context_sends_on_its_own_ports_from_another_functions_call():
    node, left, right = df.FlowNode(2, 2), df.FlowData(), df.FlowData()
    node.add_process_point(df.FuncProcessPoint(py_func=Saver))
    with df.FlowGraph(list(node(left, right))) as graph:
        for port, value in (left, 1), (right, 2):
            graph.feed_data({port: value}, partial_inputs=True)
            assert fetched(graph, 1, [0]) == [(value, 1)]


DECODER = """
    import threading
    import dflow.flow_func as ff

    class Udf:
        @ff.proc_wrapper()
        def decode(self, context, queues):
            while True:
                threading.Timer(0.01, context.set_output, (0, queues[0].get())).start()
"""


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_stream_functions_thread_sends_while_it_waits_for_input(run_on):
    config = workspace("ws", DECODER, [{"func_name": "decode", "stream_input": True}])
    node = df.FlowNode(1, 1).options(run_on=run_on)
    node.add_process_point(df.FuncProcessPoint(config))
    with df.FlowGraph([node(df.FlowData())]) as graph:
        for n in 1, 2:
            feed(graph, n)
            assert fetched(graph, 1) == [(n, n)]


PUMPS = """
    import threading
    import dflow.flow_func as ff

    class Udf:
        @ff.proc_wrapper()
        def pump(self, context, queues):
            def send(port, msg):
                try:
                    while context.set_output(port, msg) == 0:
                        pass
                except Exception:
                    return

            for port in 0, 1:
                threading.Thread(target=send, args=(port, queues[0].get())).start()
            queues[0].get()
"""


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_stream_functions_thread_at_a_full_queue_stops_neither_another_nor_closing(
    run_on, caplog
):
    config = workspace("ws", PUMPS, [{"func_name": "pump", "stream_input": True}], outputs=2)
    node, gate = df.FlowNode(1, 2).options(run_on=run_on), Gate()
    node.add_process_point(df.FuncProcessPoint(config))
    stuck, free = node(df.FlowData())
    with df.FlowGraph([df.pyflow(gate, depth=2)(stuck), free]) as graph:
        feed(graph, 1)
        gate.wait_until_entered()
        eventually(lambda: graph.stats().nodes["gate"].queued == 2)
        feed(graph, 2)
        assert fetched(graph, 50, [1]) == [(2, 2)] * 50
        graph._runtime.cancel()
        gate.open()
    assert "abandoning" not in caplog.text


class Echo:
    @ff.proc_wrapper("i0,o0")
    def run(self, context, messages):
        threading.Timer(0.02, context.set_output, (0, messages[0])).start()
        return 0


def test_a_worker_that_is_replaced_still_sends_late():
    with graph_of_udf(Echo, run_on="process") as graph:
        feed(graph, 1)
        assert fetched(graph, 1) == [(1, 1)]
        kill(graph.stats().nodes["FlowNode"].pids[0])
        feed(graph, 2)
        assert fetched(graph, 1) == [(2, 2)]


def test_every_thread_of_a_worker_knows_its_instance():
    def ask(_):
        answers = queue.SimpleQueue()
        calls = df.get_running_instance_id, df.get_running_instance_num, df.get_running_device_id
        threading.Thread(target=lambda: answers.put([call() for call in calls])).start()
        return answers.get(), df.get_running_instance_id()

    with df.FlowGraph([df.pyflow(ask, run_on="process", replicas=2)(df.FlowData())]) as graph:
        for aside, own in graph.map(range(4)):
            assert aside == [own, 2, 0]
    assert df.get_running_instance_id() is None
