"""A UDF's own threads and its sources on Ray. tests/cann has them on the other hosts."""

import queue
import threading

import numpy as np
import pytest
from support.placed import eventually

import dflow as df
import dflow.flow_func as ff

pytestmark = pytest.mark.extras


def test_on_ray_a_source_runs_but_a_send_between_calls_is_refused(cluster, tmp_path):
    gate = tmp_path / "gate"

    class Udf:
        def __init__(self):
            self.codes = queue.SimpleQueue()

        @ff.proc_wrapper("i0,o0")
        def start(self, context, messages):
            def later():
                while not gate.exists():
                    threading.Event().wait(0.005)
                self.codes.put([context.set_output(0, np.array(0)), df.get_running_instance_num()])

            threading.Thread(target=later).start()
            return context.set_output(0, messages[0])

        @ff.proc_wrapper("o1")
        def report(self, context, messages):
            return context.set_output(1, np.array(self.codes.get()))

    x, node = df.FlowData(), df.FlowNode(1, 2).options(run_on="ray")
    node.add_process_point(df.FuncProcessPoint(py_func=Udf))
    with df.FlowGraph(list(node(x))) as graph:
        graph.feed({x: "a"})
        assert graph.fetch([0], 60_000) == (["a"], 0)
        eventually(lambda: graph.stats().delivered)
        gate.touch()
        assert graph.fetch_data([1], 60_000)[0][0].tolist() == [564002, 1]
