import collections
import dataclasses
import os
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support.workers import HEADER, apply, echo, keep, kept_values, run_script, start

import dflow as df
from dflow.dtypes import ScaleOffset

BIG = 1 << 18


@pytest.fixture(scope="module")
def worker():
    with start() as worker:
        yield worker


def copies(worker, work):
    before = worker.copied_bytes
    result = work()
    return worker.copied_bytes - before, result


plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(plain_values)
def test_plain_values_come_back_as_they_went(worker, value):
    assert repr(echo(worker, value)) == repr(value)


@pytest.mark.parametrize("size", [0, 32 << 10, (32 << 10) + 1, 3 << 20])
def test_bytes_and_text_of_any_size_cross(worker, size):
    data = os.urandom(size)
    assert echo(worker, (data, "é" * size, "😀" * size)) == (data, "é" * size, "😀" * size)


def test_a_message_larger_than_the_ring_crosses_in_parts(worker):
    parts = tuple(os.urandom(30_000) for _ in range(40))
    assert echo(worker, parts) == parts


def test_shared_parts_and_cycles_keep_their_identity(worker):
    array, cycle = np.arange(3), []
    cycle.append(cycle)
    twice, again = echo(worker, [array, {"same": array}]), echo(worker, cycle)
    assert twice[0] is twice[1]["same"]
    assert again[0] is again


@given(npst.scalar_dtypes().flatmap(npst.from_dtype))
def test_numpy_scalars_stay_scalars(worker, scalar):
    back = echo(worker, {"score": [scalar]})["score"][0]
    assert (type(back), back.tobytes()) == (type(scalar), scalar.tobytes())


def test_deep_and_long_tuples_cross(worker):
    deep = ()
    for _ in range(100):
        deep = (deep,)
    assert echo(worker, (deep, tuple(range(2000)))) == (deep, tuple(range(2000)))


@given(
    npst.arrays(
        npst.scalar_dtypes() | npst.unicode_string_dtypes() | npst.array_dtypes(),
        npst.array_shapes(min_dims=0, min_side=0),
    ),
    st.sampled_from([lambda a: a, np.transpose, np.flip, lambda a: np.stack([a] * 600)[::2]]),
)
def test_arrays_keep_their_type_shape_and_bits(worker, array, rearrange):
    array = np.asarray(rearrange(array))
    back = echo(worker, array)
    assert type(back) is np.ndarray
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("size", [3, BIG])
def test_unusual_arrays_keep_their_nature(worker, size):
    frozen = np.arange(size)
    frozen.flags.writeable = False
    assert not echo(worker, frozen).flags.writeable
    assert echo(worker, np.arange(size)).flags.writeable
    assert echo(worker, np.ones(size, ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16
    assert echo(worker, np.ma.masked_less(np.arange(size), 2)).mask.sum() == 2
    assert echo(worker, np.array([{"a": size}, None])).tolist() == [{"a": size}, None]


@pytest.mark.parametrize("size", [0, 3, BIG])
def test_tensors_arrive_as_tensors_with_strings_and_encodings(worker, size):
    quantized = df.Tensor.wrap(np.ones(size, np.int8), encoding=ScaleOffset(0.5, 3))
    text, binary = df.Tensor(["é\0", ""] * (size // 100 + 1)), df.Tensor([b"\xff"])
    for tensor in quantized, text, binary:
        for back in echo(worker, tensor), echo(worker, collections.deque([tensor]))[0]:
            assert type(back) is df.Tensor
            assert (back.tolist(), back.dtype) == (tensor.tolist(), tensor.dtype)
            assert back.encoding == tensor.encoding


@pytest.mark.parametrize("value", [None, b"raw", memoryview(b"view"), np.arange(5), {"a": 1}])
def test_messages_keep_header_and_payload(worker, value):
    message = df.FlowMsg(value, df.FlowInfo(start_time=4, transaction_id=9))
    assert echo(worker, message) == message


def test_the_header_reaches_the_served_object(worker):
    info = df.FlowInfo(start_time=1, end_time=2, flow_flags=1, transaction_id=2**63)
    info.set_user_data(bytearray(b"abc"))
    back = worker.call(HEADER, info, ())
    assert (repr(back), back.user_data) == (repr(info), info.user_data)
    assert worker.call(HEADER, None, ()) is None


def test_an_echoed_array_is_copied_once(worker):
    array = np.arange(BIG)
    assert copies(worker, lambda: echo(worker, array))[0] == array.nbytes


def test_arrays_inside_other_objects_go_through_the_pool(worker):
    array = np.arange(BIG)
    count, back = copies(worker, lambda: echo(worker, collections.OrderedDict(a=[array])))
    assert array.nbytes <= count < array.nbytes + 1000
    assert np.array_equal(back["a"][0], array)


def test_allocated_tensors_and_their_views_cross_with_no_copy(worker):
    tensor = df.alloc_tensor([64, 64], np.int32)
    array = tensor.numpy()
    array[:] = np.arange(64 * 64).reshape(64, 64)
    crop = array[40:3:-2, 5:9]
    count, back = copies(worker, lambda: echo(worker, (tensor, array, crop)))
    assert count == 0
    assert back[0].address == back[1].ctypes.data == tensor.address
    assert np.shares_memory(back[2], array) and np.array_equal(back[2], crop)


def test_a_tensor_allocated_in_the_worker_comes_back_with_no_copy(worker):
    def make():
        tensor = df.alloc_tensor([BIG], np.uint8, align=1024)
        tensor.numpy()[:] = 7
        return tensor

    for _ in range(3):
        count, tensor = copies(worker, lambda: apply(worker, make))
        assert count < BIG and tensor.address % 1024 == 0 and (tensor.numpy() == 7).all()


def test_a_result_goes_on_to_another_worker_with_no_copy_and_outlives_both():
    with start() as first, start() as second:
        result = apply(first, np.arange, BIG)
        first.kill()
        count, back = copies(second, lambda: echo(second, result))
    assert count == 0
    assert np.array_equal(back, np.arange(BIG))


def test_values_that_the_worker_keeps_never_change(worker):
    array = np.empty(BIG, np.uint8)
    for value in range(20):
        array[:] = value
        apply(worker, keep, array)
        echo(worker, array + 100)
    assert [set(np.unique(kept)) for kept in apply(worker, kept_values)] == [{n} for n in range(20)]
    apply(worker, lambda: kept_values().clear())


def test_a_result_never_changes_though_the_worker_reuses_its_buffer(worker):
    def accumulate(array):
        if not kept_values():
            keep(array)
        else:
            kept_values()[0] += array
        return kept_values()[0]

    totals = [apply(worker, accumulate, np.ones(BIG)) for _ in range(3)]
    apply(worker, lambda: kept_values().clear())
    assert [set(np.unique(total)) for total in totals] == [{1}, {2}, {3}]


def test_memory_is_reused_once_nobody_holds_it(worker):
    addresses = {apply(worker, np.negative, np.ones(BIG)).ctypes.data for _ in range(50)}
    assert len(addresses) <= 4


def test_calls_from_several_threads_each_get_their_own_result(worker):
    results = {}

    def work(number):
        results[number] = [echo(worker, (number, index)) for index in range(100)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [(n, index) for index in range(100)] for n in range(4)}


def test_a_local_class_returns_as_itself_with_its_own_methods(worker):
    @dataclasses.dataclass
    class Point:
        x: int

        def moved(self):
            return Point(self.x + 1)

    method = Point.moved
    with pytest.raises(TypeError, match="lock"):
        echo(worker, (Point(0), threading.Lock()))
    for _ in range(2):
        assert apply(worker, lambda point: point.moved(), Point(1)) == Point(2)
    assert Point.moved is method


def test_main_classes_and_registered_types_reach_the_worker():
    run_script("""
        class Plain:
            value = 5

        class Handle:
            def __init__(self, text):
                self.text, self.lock = text, threading.Lock()

        with start() as worker:
            assert type(echo(worker, Plain())) is Plain
        df.msg_type_register.register(
            2000, Handle, lambda h: h.text.encode(), lambda data: Handle(bytes(data).decode())
        )
        with start() as worker:
            assert apply(worker, lambda: df.msg_type_register.registered(2000))
            assert apply(worker, lambda hs: Handle(hs[0].text * 2), [Handle("a")]).text == "aa"
            assert echo(worker, df.FlowMsg(Handle("b"))).value.text == "b"
    """)


def test_5000_kept_results_need_no_descriptors_and_never_change():
    run_script("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        with start() as worker:
            results = [apply(worker, np.negative, np.full(1100, n)) for n in range(5000)]
        assert all((result == -n).all() for n, result in enumerate(results))
    """)


def test_a_message_in_many_parts_waits_for_a_worker_that_is_slow_to_take_one():
    run_script("""
        os.environ['DFLOW_SHARED_MEMORY_LIMIT'] = '1M'
        sent = np.arange(1 << 20)
        with start() as worker:
            echo(worker, 0)
            os.kill(worker.pid, signal.SIGSTOP)
            threading.Timer(0.3, os.kill, (worker.pid, signal.SIGCONT)).start()
            assert (echo(worker, sent) == sent).all()
    """)


@pytest.mark.parametrize(
    "shortage",
    [
        "os.environ['DFLOW_SHARED_MEMORY_LIMIT'] = '3M'",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, 3 << 20))",
    ],
)
def test_without_shared_memory_values_cross_as_counted_copies(shortage):
    run_script(f"""
        {shortage}
        with start() as worker:
            results = [echo(worker, np.full(1 << 20, n, np.uint8)) for n in range(6)]
            assert worker.copied_bytes == (3 + 2 * 3) << 20
            tensor = df.alloc_tensor([1 << 20], np.uint8)
            tensor.numpy()[:] = 9
            assert (echo(worker, tensor).numpy() == 9).all()
        assert all((result == n).all() for n, result in enumerate(results))
    """)


@pytest.mark.parametrize(
    "wrap",
    [tuple, list, lambda items: tuple([item] for item in items)],
    ids=["tuple", "list", "lists"],
)
def test_an_array_that_is_repeated_crosses_once_each_way(worker, wrap):
    def repeat(wrap):
        return wrap([np.ones(BIG, np.uint8)] * 100)

    def distinct(items):
        return len({id(item[0] if type(item) is list else item) for item in items})

    copied, count = copies(worker, lambda: apply(worker, distinct, repeat(wrap)))
    assert (copied // BIG, count) == (1, 1)
    copied, items = copies(worker, lambda: apply(worker, repeat, wrap))
    assert (copied // BIG, distinct(items), len(items)) == (1, 1, 100)


def test_repeated_values_of_any_kind_keep_their_identity_and_their_places(worker):
    parts = [[1], {"a": np.zeros(2)}, "x" * 999, df.Tensor([1]), collections.deque([2]), [1]]
    back = echo(worker, (*parts, tuple(parts)))
    assert all(a is b for a, b in zip(back, back[-1], strict=False)) and back[0] is not back[5]
    assert repr(back[:-1]) == repr(tuple(parts))
