import gc
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.loaded_graphs import PAIR, adder, counter
from support.onnx_models import from_text

from dflow.device import (
    DeviceError,
    DeviceProfile,
    InvalidStateError,
    NotSupportedError,
    OperationError,
    UnknownError,
    create_context,
    events,
)
from dflow.device.context import synchronize_all
from dflow.device.descriptor import DATA_TYPES, Descriptor
from dflow.device.work import Work
from dflow.errors import GraphClosed, GraphError
from dflow.models import Port


@pytest.fixture
def context():
    with create_context() as context:
        yield context


def pair(context, *values):
    tensor = context.create_tensor("int32", [2], readable=True, writable=True)
    if values:
        context.write_tensor(tensor, np.array(values, np.int32))
    return tensor


def keep_busy(context):
    """Queue a dispatch that never ends."""
    turns = context.create_tensor("int64", [1], writable=True)
    context.write_tensor(turns, np.array([2**62]))
    x, y = (context.create_tensor("float32", [1]) for _ in range(2))
    context.dispatch(counter(context), {"turns": turns, "x": x}, {"y": y})


def test_options_read_back():
    with create_context("gpu", "low-power", "edge-npu", pace=True) as context:
        assert (context.device_type, context.power_preference) == ("gpu", "low-power")
        assert (context.device_profile.name, context.compiler_process) == ("edge-npu", False)
        assert context.pace


def test_wrong_options_are_refused():
    with pytest.raises(NotSupportedError, match="'tpu'"):
        create_context("tpu")
    with pytest.raises(TypeError, match="'fast'"):
        create_context(power_preference="fast")
    with pytest.raises(TypeError, match="not a int"):
        create_context(device_profile=3)


@given(st.sampled_from(DATA_TYPES), st.lists(st.integers(1, 3), max_size=3), st.data())
def test_bytes_of_every_type_come_back_unchanged(data_type, shape, data):
    with create_context() as context:
        tensor = context.create_tensor(data_type, shape, readable=True, writable=True)
        assert not context.read_tensor(tensor).any()
        raw = bytearray(data.draw(st.binary(min_size=tensor.nbytes, max_size=tensor.nbytes)))
        if "int4" in data_type and np.prod(shape) % 2:
            raw[-1] &= 15
        context.write_tensor(tensor, raw)
        values = context.read_tensor(tensor)
        assert (values.shape, values.dtype) == (tuple(shape), tensor.dtype)
        context.write_tensor(tensor, values)
        out = bytearray(tensor.nbytes)
        assert context.read_tensor(tensor, out) is None
        assert out == raw


def test_four_bit_values_are_packed_low_half_first(context):
    tensor = context.create_tensor("int4", [3], readable=True, writable=True)
    context.write_tensor(tensor, b"\xd2\x07")
    assert (context.read_tensor(tensor).tolist(), context.memory_used) == ([2, -3, 7], 2)
    with pytest.raises(TypeError, match=r"-8\.\.7"):
        context.write_tensor(tensor, np.array([8, 0, 0], np.int8))


def test_device_memory_is_apart_from_the_hosts(context):
    tensor, source = pair(context), np.array([1, 0, 2, 0], np.int32)
    context.write_tensor(tensor, source[::2])
    source[:] = 9
    context.read_tensor(tensor)[:] = 9
    context.read_tensor(tensor, source[::-2])
    assert source.tolist() == [9, 2, 9, 1]


@pytest.mark.parametrize(
    ("dtype", "shape", "words"),
    [
        ("float64", [1], "no data type float64"),
        (None, [1], "no data type None"),
        ("nonsense", [1], "no data type nonsense"),
        (np.float32, [0], "below 1"),
        (np.float32, [-1, 2], "below 1"),
        (np.float32, [1.0], "whole numbers"),
        (np.float32, 3, "whole numbers"),
        (np.float32, [1] * 9, "9 axes"),
        (np.uint8, [2**16, 2**15], "2,147,483,647 elements"),
    ],
)
def test_bad_descriptor_is_a_type_error(context, dtype, shape, words):
    with pytest.raises(TypeError, match=words):
        context.create_tensor(dtype, shape)


@pytest.mark.parametrize(
    ("buffer", "words"),
    [
        (bytearray(7), "7 bytes.*has 8"),
        (np.zeros(3, np.int32), "12 bytes.*has 8"),
        (np.zeros(2, np.float32), "holds float32.*int32"),
        (np.zeros(2, ">i4"), "holds >i4"),
        ([1, 2], "list is not a buffer"),
    ],
)
def test_bad_buffer_is_a_type_error(context, buffer, words):
    for call in context.write_tensor, context.read_tensor:
        with pytest.raises(TypeError, match=words):
            call(pair(context), buffer)
    with pytest.raises(TypeError, match=words):
        context.create_constant_tensor("int32", [2], buffer)


def test_host_access_needs_the_flag_and_the_right_context(context):
    plain = context.create_tensor("int32", [2])
    constant = context.create_constant_tensor("int32", [2], bytes(8))
    with create_context() as other:
        cases = (plain, "is not"), (constant, "is not"), (pair(other), "expected a tensor of")
        for tensor, words in cases:
            with pytest.raises(TypeError, match=words):
                context.read_tensor(tensor)
            with pytest.raises(TypeError, match=words):
                context.write_tensor(tensor, bytes(8))
            with pytest.raises(TypeError, match=words), context.export_tensor(tensor):
                pass
    with pytest.raises(TypeError, match="read-only"):
        context.read_tensor(pair(context), bytes(8))
    with pytest.raises(TypeError, match="not constant"):
        context._constant_data(plain)
    constant.destroy()
    with pytest.raises(TypeError, match="destroyed"):
        context._constant_data(constant)


def test_dispatch_checks_in_webnns_order(context):
    graph, dead_graph = adder(context), adder(context)
    a, b, out, dead = (pair(context) for _ in range(4))
    dead_graph.destroy()
    dead.destroy()
    constant = context.create_constant_tensor("int32", [2], bytes(8))
    longer, floats = context.create_tensor("int32", [3]), context.create_tensor("float32", [2])
    with create_context() as other:
        foreign_graph = adder(other)
        foreign_graph.destroy()
        # Where it can, a row also breaks the rules of later steps.
        for used, inputs, outputs, error, words in [
            (foreign_graph, {"a": a}, {"x": a}, TypeError, "not a graph of this context"),
            (dead_graph, {"a": a}, {"x": a}, InvalidStateError, "destroyed"),
            (graph, {"a": dead, "b": a}, {"sum": a}, TypeError, "both input 'b' and output 'sum'"),
            (graph, {"a": a, "b": a}, {"sum": out}, TypeError, "both input 'a' and input 'b'"),
            (graph, {"a": a, "b": pair(other)}, {"sum": out}, TypeError, "'b' belongs to another"),
            (graph, {"a": longer, "b": b}, {"sum": dead}, TypeError, "'sum' was destroyed"),
            (graph, {"a": a}, {}, TypeError, r"inputs \['a', 'b'\] but got \['a'\]"),
            (graph, {"a": a, "b": b, "c": longer}, {"sum": out}, TypeError, "but got"),
            (graph, {"a": a, "b": longer}, {}, TypeError, r"int32\[3\], expected int32\[2\]"),
            (graph, {"a": a, "b": constant}, {"sum": out}, TypeError, "'b' is a constant"),
            (graph, {"a": a, "b": b}, {"total": out}, TypeError, "has the outputs"),
            (graph, {"a": a, "b": b}, {"sum": floats}, TypeError, "'sum' is float32"),
            (graph, {"a": a, "b": np.zeros(2)}, {"sum": out}, TypeError, "'b' is a ndarray"),
            (graph, [a, b], [out], TypeError, "must be a dict"),
        ]:
            with pytest.raises(error, match=words):
                context.dispatch(used, inputs, outputs)


def test_dynamic_axes_take_any_size_and_a_wrong_output_fails_its_read(context):
    model = from_text("g (int32[n] x) => (int32[n] y) { y = Neg(x) }")
    port = Port("", np.dtype("int32"), ("n",))
    graph = context._load(model, {"x": port}, {"y": port}, constant_bytes=0)
    right, wrong = pair(context), context.create_tensor("int32", [3], readable=True)
    for y in right, wrong:
        context.dispatch(graph, {"x": pair(context, 1, 2)}, {"y": y})
    assert context.read_tensor(right).tolist() == [-1, -2]
    with pytest.raises(OperationError, match=r"\(2,\), but its tensor has \(3,\)"):
        context.read_tensor(wrong)


def test_failed_compilation_takes_no_memory(context):
    model = from_text("g (int32[2] x) => (int32[2] y) { y = Imaginary(x) }")
    with pytest.raises(OperationError, match="Imaginary"):
        context._load(model, {"x": PAIR}, {"y": PAIR}, constant_bytes=5)
    assert context.memory_used == 0


def test_memory_is_counted_and_given_back():
    with create_context(device_profile=DeviceProfile(memory_bytes=1000)) as context:
        graph, tensor = adder(context), context.create_tensor("uint8", [800])
        with pytest.raises(UnknownError, match="needs 101 bytes, and 100 of the device's 1,000"):
            context.create_tensor("uint8", [101])
        graph.destroy()
        graph.destroy()
        assert context.memory_used == 800
        del tensor
        assert context.memory_used == 0


def test_destroying_a_tensor_fails_its_pending_reads_at_once(context):
    keep_busy(context)
    tensor = pair(context)
    doomed, other = context.read_tensor_async(tensor), context.read_tensor_async(pair(context))
    tensor.destroy()
    assert isinstance(doomed.exception(0), InvalidStateError)
    assert not other.done()
    with pytest.raises(TimeoutError):
        context.synchronize(timeout=0.01)


@pytest.mark.parametrize("lose", [lambda c: c.destroy(), lambda c: c.inject("lost")])
def test_loss_ends_all_waiting_and_is_permanent(context, lose):
    graph, tensor = adder(context), pair(context)
    keep_busy(context)
    read = context.read_tensor_async(tensor)
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(graph.run, [1, 2], [3, 4]), pool.submit(context.synchronize), read]
        assert not context.lost.cancel()
        lose(context)
        assert all(isinstance(future.exception(), InvalidStateError) for future in waiting)
    assert context.lost.result(0).message
    assert context.memory_used == 0
    for call in (
        lambda: pair(context),
        lambda: adder(context),
        lambda: context.read_tensor(tensor),
        lambda: context.write_tensor(tensor, bytes(8)),
        lambda: context.dispatch(graph, {}, {}),
    ):
        with pytest.raises(InvalidStateError, match="is lost"):
            call()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("lost", InvalidStateError),
        ("out_of_memory", UnknownError),
        ("dispatch_error", OperationError),
    ],
)
def test_a_fault_strikes_after_as_many_runs_as_asked(context, fault, error):
    graph = adder(context)
    context.inject(fault, after=2)
    for _ in range(2):
        assert graph.run([1, 2], [3, 4])[0].tolist() == [4, 6]
    with pytest.raises(error, match="injected") as caught:
        graph.run([1, 2], [3, 4])
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), DeviceError)
    assert context.lost.done() == (fault == "lost")
    if fault != "lost":
        assert graph.run([1, 2], [3, 4])[0].tolist() == [4, 6]
        assert context.memory_used == graph.nbytes


@pytest.mark.parametrize(("fault", "after"), [("fire", 0), ("lost", -1), ("lost", 1.5)])
def test_wrong_fault_is_refused(context, fault, after):
    with pytest.raises(TypeError):
        context.inject(fault, after)


def test_run_explains_wrong_input_and_can_be_terminated(context):
    graph = counter(context)
    assert graph.inputs == (Port("turns", np.int64, (1,)), Port("x", np.float32, (1,)))
    with pytest.raises(GraphError, match=r"'x' has shape \(2,\), expected \(1,\)"):
        graph.run([1], [1, 2])
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(graph.run, [2**62], [0])
        while wait([endless], 0.01).not_done:
            graph.terminate()
    assert isinstance(endless.exception(), GraphClosed)
    assert graph.run([3], [1])[0] == 4


def test_terminate_spares_dispatches(context):
    graph = counter(context)
    turns, x, y = (context.create_tensor(t, [1], True, True) for t in ("int64", "f4", "f4"))
    context.write_tensor(turns, np.array([20_000]))
    context.dispatch(graph, {"turns": turns, "x": x}, {"y": y})
    read = context.read_tensor_async(y)
    while wait([read], 0.001).not_done:
        graph.terminate()
    assert read.result() == 20_000


def test_work_on_an_exported_tensor_waits_for_its_return(context):
    graph, out = adder(context), pair(context)
    shared = context.create_exportable_tensor("int32", [2])
    context.dispatch(graph, {"a": pair(context, 1, 2), "b": pair(context, 1, 1)}, {"sum": shared})
    with context.export_tensor(shared) as view:
        assert view.tolist() == [2, 3]
        context.dispatch(graph, {"a": shared, "b": pair(context, 1, 1)}, {"sum": out})
        with context.export_tensor(shared) as again:
            assert np.shares_memory(view, again)
        with pytest.raises(InvalidStateError, match="this thread has exported"):
            context.read_tensor(out)
        view *= 10
    assert context.read_tensor(out).tolist() == [21, 31]
    assert not view.flags.writeable


def test_a_callback_that_waits_for_the_device_gets_an_error(context):
    shared = context.create_exportable_tensor("int32", [2], readable=True)
    caught = []

    def read_again(_):
        try:
            context.read_tensor(shared)
        except InvalidStateError as error:
            caught.append(str(error))

    with context.export_tensor(shared):
        context.read_tensor_async(shared).add_done_callback(read_again)
    context.synchronize()
    assert "use read_tensor_async" in caught[0]


def test_paced_work_lasts_its_modelled_time_and_listeners_hear_of_it(monkeypatch):
    heard = []
    monkeypatch.setattr(events, "listeners", [heard.append])
    profile = DeviceProfile(launch_seconds=0.01, transfer_bandwidth=8000)
    with create_context(device_profile=profile, pace=True) as context:
        graph, out = adder(context, work=Work(0.02)), pair(context)
        start = time.monotonic()
        context.dispatch(graph, {"a": pair(context, 1, 2), "b": pair(context)}, {"sum": out})
        context.read_tensor_async(out)
        synchronize_all()
        assert time.monotonic() - start >= 0.032
    assert [(event.kind, event.nbytes, event.modelled_seconds) for event in heard] == [
        ("write", 8, 0.001),
        ("dispatch", 24, 0.03),
        ("read", 8, 0.001),
    ]


def test_a_dropped_context_finishes_its_reads_and_ends_its_thread():
    before = set(threading.enumerate())
    context = create_context()
    (thread,) = set(threading.enumerate()) - before
    read = context.read_tensor_async(pair(context, 1, 2))
    del context
    assert read.result().tolist() == [1, 2]
    gc.collect()
    thread.join()


FORK_THEN_EXIT_BUSY = """
import os, sys
sys.path[:0] = sys.argv[1:]
import numpy as np
from dflow.device import InvalidStateError, create_context
from support.loaded_graphs import counter
context = create_context()
turns, x, y = (context.create_tensor(t, [1], True, True) for t in ("int64", "float32", "float32"))
context.write_tensor(turns, np.array([2**62]))
graph = counter(context)
for _ in range(3):
    context.dispatch(graph, {"turns": turns, "x": x}, {"y": y})
if pid := os.fork():
    assert os.waitpid(pid, 0)[1] == 0
else:
    try:
        context.read_tensor(y)
    except InvalidStateError as error:
        print(error)
    context.destroy()
"""


def test_fork_raises_and_exit_leaves_a_busy_device_cleanly():
    command = [sys.executable, "-W", "ignore", "-c", FORK_THEN_EXIT_BUSY, *sys.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert "does not survive fork" in done.stdout


def test_descriptor_takes_numpy_types():
    assert Descriptor(np.float16, np.array([2, 3])) == Descriptor("float16", (2, 3))


@pytest.mark.parametrize(
    ("options", "device_type", "accelerated"),
    [
        ({}, "npu", True),
        ({"device_type": "cpu"}, "cpu", False),
        ({"accelerated": False}, "cpu", False),
        ({"accelerated": False, "power_preference": "high-performance"}, "npu", True),
    ],
)
def test_a_context_says_whether_it_is_accelerated(options, device_type, accelerated):
    with create_context(**options) as context:
        assert (context.device_type, context.accelerated) == (device_type, accelerated)
