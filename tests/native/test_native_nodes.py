"""What a node of dflow.h is given, and what comes of what it does."""

import ctypes
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from support.c_nodes import chain, compile_library, library, node, run

import dflow as df


def live_instances():
    return ctypes.c_int.in_dll(ctypes.CDLL(library()), "live_instances").value


@pytest.fixture
def before():
    """The count of instances, without those that other tests left to the collector."""
    gc.collect()
    return live_instances()


def test_a_node_gives_an_array_in_a_graph_and_when_called_directly():
    add_one, x = node("add_one"), np.arange(6).reshape(2, 3)
    with chain(add_one) as graph:
        for result in graph(x), add_one(x), pickle.loads(pickle.dumps(add_one))(x):
            assert type(result) is np.ndarray and result.flags.writeable
            np.testing.assert_array_equal(result, x + 1, strict=True)


def test_a_library_links_to_nothing_of_dflow():
    undefined = run("nm", "-D", "--undefined-only", library()).stdout
    assert "dflow" not in undefined and "Py" not in undefined


@pytest.mark.parametrize("language", [("-xc", "-std=c99"), ("-xc++", "-std=c++11")])
def test_the_header_is_clean_c99_and_cpp11(tmp_path, language):
    source = tmp_path / "node.c"
    source.write_text(
        "#include <dflow.h>\n"
        'static int32_t process(dflow_context *c, void *s) { return dflow_fail(c, "no"); }\n'
        "DFLOW_NODE(refuses, NULL, process, NULL, 0);\n"
    )
    strict = "-Wall", "-pedantic", "-Werror", "-fvisibility=hidden", "-shared", "-fPIC"
    run("cc", *language, *strict, f"-I{df.get_include()}", source, "-o", tmp_path / "n.so")
    with pytest.raises(df.DfException, match="no"):
        df.native(tmp_path / "n.so", "refuses")(1)


@pytest.mark.parametrize(
    "value",
    [
        np.arange(12).reshape(3, 4)[::-1, ::2],
        np.arange(4, dtype=">i8"),
        np.frombuffer(bytes(range(33)), np.int64, offset=1),
        np.empty((0, 3), np.int64),
        np.int64(4),
        4,
        [[1, 2], [3, 4]],
        df.Tensor(np.arange(3)),
        df.FlowMsg(np.arange(3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_like_an_array_arrives_as_a_plain_tensor(value):
    expected = np.asarray(getattr(value, "value", value)) + 1
    for graph in chain(node("add_one")), chain(df.pyflow(lambda x: x), node("add_one")):
        with graph:
            np.testing.assert_array_equal(graph(value), expected)


@pytest.mark.parametrize(
    ("value", "facts"),
    [
        (b"abc", [1, -1, 3, 0]),
        (bytearray(2), [1, -1, 2, 1]),
        (None, [0, -1, 0, 1]),
        ("ab", [0, 13, 19, 0]),
        (np.zeros(3, np.float16), [0, 1, 6, 1]),
    ],
)
def test_a_node_sees_what_kind_of_payload_it_has(value, facts):
    with chain(node("inspect")) as graph:
        assert graph(value).tolist() == facts


def test_what_is_forwarded_comes_out_as_it_went_in():
    array, raw = np.arange(3), b"raw"
    quantized = df.Tensor.wrap(np.zeros(2, np.int8), encoding=df.ScaleOffset(0.5))
    with chain(node("forward"), node("forward")) as graph:
        assert graph(array) is array and graph(raw) is raw and graph(None) is None
        assert graph({"a": {1}}) == {"a": {1}}
        assert graph(quantized).encoding == quantized.encoding
        assert graph(df.Tensor(["a", "é"])).tolist() == ["a", "é"]
        assert graph(df.Tensor(array)).tolist() == [0, 1, 2]


def test_an_input_is_let_go_once_its_call_has_returned():
    with chain(node("add_one"), node("add_one")) as graph:
        for _ in range(40):
            graph(1)
        array = np.arange(3)
        gone = weakref.ref(array)
        graph(array)
        del array
        assert gone() is None


@pytest.mark.parametrize("by_value", [False, True])
def test_a_node_that_writes_in_place_cannot_change_what_another_sees(by_value):
    x = df.FlowData()
    first, second = node("forward", outputs=2)(x)
    shared = node("add_one")(second)
    outputs = [node("negate_in_place")(first), node("negate_in_place")(shared), shared, second]
    with df.FlowGraph(outputs, by_value=by_value) as graph:
        array = np.array([1, 2])
        assert [r.tolist() for r in graph(array)] == [[-1, -2], [-2, -3], [2, 3], [1, 2]]
        assert array.tolist() == [1, 2]


def test_a_read_only_array_stays_as_it_is():
    array = np.array([1, 2])
    array.flags.writeable = False
    assert node("negate_in_place")(array).tolist() == [-1, -2]
    assert array.tolist() == [1, 2]


@pytest.mark.parametrize("run_on", ["pool", "process"])
def test_a_message_is_emitted_with_the_header_and_shape_that_it_had_then(run_on):
    def describe(x):
        return x.shape, df.current_info().end_time

    info = df.FlowInfo(start_time=10, end_time=11)
    info.set_user_data(b"\x05")
    with chain(node("restamp", run_on=run_on), df.pyflow(describe)) as graph:
        results = list(graph.map([df.FlowMsg(np.zeros((2, 3)), info)]))
    assert results == [((2, 3), 11), ((6,), 15)]


def test_a_new_message_has_the_header_of_the_input():
    x = df.FlowData()
    with df.FlowGraph([node("add_one")(node("add_one")(x))]) as graph:
        for start in range(40):
            assert graph.feed_data({x: np.array([1])}, df.FlowInfo(start, start + 1)) == 0
            (tensor,), info, code = graph.fetch_data()
            assert (tensor.tolist(), info.start_time, code) == ([3], start, 0)


def test_a_node_may_keep_a_message_and_is_destroyed_with_its_graph(before):
    with chain(node("delay")) as graph:
        assert [int(x) for x in graph.map(range(4))] == [0, 1, 2]
        assert live_instances() == before + 1
    assert live_instances() == before


def test_an_instance_for_direct_calls_is_destroyed_with_its_node(before):
    delay = node("delay")
    assert (delay(1), delay(2)) == (df.SKIP, 1)
    del delay
    gc.collect()
    assert live_instances() == before


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (-(2**63), str(-(2**63))),
        (0.1, "0.10000000000000001"),
        ("né\0e", "né\0e"),
        (Path("/a/b"), "/a/b"),
        (df.DT_INT8, "dtype2"),
        (np.float64, "dtype11"),
        ([[1, 2], (), ["a"]], "[[1;2;];[];[a;];]"),
        (np.full((2, 3), 7, np.uint8), "6 of dtype4 from 7"),
        (b"\x09ab", "3 of dtype-1 from 9"),
    ],
)
def test_params_reach_the_node(value, text):
    assert bytes(node("prints_param", params={"value": value})(None)).decode() == text


def test_params_are_those_given_when_the_node_was_made():
    params = {"value": [1]}
    prints = node("prints_param", params=params)
    params["value"].append(2)
    assert bytes(prints(None)) == b"[1;]"


def test_a_node_writes_to_the_log(caplog):
    assert node("logs")(None) == 0
    assert "100% native" in caplog.text


@pytest.mark.parametrize(
    ("symbol", "options", "value", "text"),
    [
        ("add_one", {"params": {"fails_on": 3}}, 3, "3 is not to my taste"),
        ("add_one", {}, 1.5, "input 0 is float64, expected a tensor of int64"),
        ("add_one", {}, b"", "input 0 is raw bytes"),
        ("add_one", {}, None, "input 0 is an empty message"),
        ("add_one", {}, np.zeros(2, complex), "complex128"),
        ("add_one", {}, [[1], [2, 3]], "inhomogeneous"),
        ("emits_twice", {}, 1, "emitted twice on output 0; declare it DFLOW_EMITS_MANY"),
        ("returns_a_code", {}, 1, "it returned 9900001"),
        ("prints_param", {}, 1, "it needs a param 'value'"),
        ("prints_param", {"params": {"value": "a", "kind": 1}}, 1, "is a str, expected an int"),
    ],
)
def test_an_error_fails_the_message_with_its_text(symbol, options, value, text):
    with chain(node(symbol, **options)) as graph:
        with pytest.raises(df.NodeError, match=text) as caught:
            graph(value)
        assert caught.value.node == symbol
        assert graph.stats().nodes[symbol].failed == 1


def test_wrong_ports_dtypes_and_sizes_give_codes_and_change_nothing():
    array = np.arange(3)
    with chain(node("misuses")) as graph:
        assert graph(array) is array


def test_a_failed_init_stops_the_start_with_its_text(before):
    graph = chain(node("delay"), node("delay", params={"refuses": "no camera"}, name="camera"))
    with pytest.raises(df.GraphError, match=r"'camera'.*no camera"):
        graph.start()
    assert live_instances() == before


@pytest.mark.parametrize(
    ("symbol", "options", "text"),
    [
        ("absent", {}, r"libnodes.so' has no symbol 'absent'"),
        ("let_through", {}, "'let_through' in the library .* is not a node"),
        ("from_the_future", {}, "version 99 of dflow.h, but this dflow has version 2"),
        ("without_process", {}, "no process function"),
        ("a b", {}, "symbol must be"),
        ("forward", {"inputs": 0}, "inputs"),
        ("forward", {"outputs": 1.5}, "outputs"),
        ("forward", {"param": {}}, "did you mean 'params'"),
        ("forward", {"params": [1]}, "params must be a dict"),
        ("forward", {"params": {1: 1}}, "name of a param"),
        ("forward", {"params": {"a": [None]}}, "param 'a': expected a bool"),
        ("forward", {"params": {"a": 2**63}}, "param 'a': .* does not fit 64 bits"),
    ],
)
def test_a_wrong_node_is_refused_at_once(symbol, options, text):
    with pytest.raises(df.GraphError, match=text):
        node(symbol, **options)


def test_a_library_that_cannot_be_loaded_is_named(tmp_path):
    (tmp_path / "text.so").write_text("not a library, though long enough to be taken for one" * 9)
    (tmp_path / "needy.c").write_text("void lacking(void); void f(void) { lacking(); }")
    compile_library(tmp_path / "needy.c", tmp_path / "needy.so")
    for path, text in [
        (tmp_path / "absent.so", "there is no library .*absent.so"),
        ("libabsent.so", "cannot load the library 'libabsent.so'"),
        (tmp_path / "text.so", "text.so.*invalid ELF"),
        (tmp_path / "needy.so", "undefined symbol: lacking"),
        (None, "library must be a path"),
    ]:
        with pytest.raises(df.GraphError, match=text):
            df.native(path, "forward")


def test_a_library_in_the_current_folder_is_found_by_its_name(monkeypatch, tmp_path):
    monkeypatch.chdir(library().parent)
    add_one = df.native("libnodes.so", "add_one")
    monkeypatch.chdir(tmp_path)
    assert add_one(1) == 2


def test_wrong_wiring_is_refused():
    total = node("total", inputs=2)
    with pytest.raises(df.GraphError, match="takes 2 input"):
        total(df.FlowData())
    with pytest.raises(df.GraphError, match="give constants in `params`"):
        total(df.FlowData(), 1)
