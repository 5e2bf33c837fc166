import enum
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.onnx_models import affine, from_text

import dflow as df
from dflow.errors import GraphClosed, GraphError
from dflow.models import Port, load_graph_model
from dflow.models.settings import read_settings

Framework = enum.Enum("Framework", "TENSORFLOW ONNX MINDSPORE")
WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
INT32_MATRIX = {"data_type": "DT_INT32", "shape": [-1, 3]}
INTS = np.array([[2**24 + 1, 2, 3]], np.int32)  # the first has no float32


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def subtract(tmp_path):
    graph = "g (float[2] a, float[2] b) => (float[2] y) { d = Sub(a, b) y = Abs(d) }"
    (tmp_path / "sub.onnx").write_bytes(from_text(graph))
    return tmp_path / "sub.onnx"


def test_onnx_inputs_and_outputs_are_chosen_by_name(subtract):
    assert load_graph_model(Framework.ONNX, subtract).run([1, 2], [5, 5])[0].tolist() == [4, 3]
    params = {"input_data_names": "b, a", "out_nodes": "d;y", "input_shape": "a:-1;b:-1"}
    results = load_graph_model("onnx", subtract, params).run([5], [1])
    assert [result.tolist() for result in results] == [[-4], [4]]


def test_shapes_may_be_given_by_position(subtract):
    model = load_graph_model("onnx", subtract, {"input_shape": "1;-1", "input_data_names": "b"})
    assert [(port.name, port.shape) for port in model.inputs] == [("b", (1,)), ("a", (None,))]
    with pytest.warns(UserWarning, match=r"\['a', 'b'\], but 1 shape"):
        assert load_graph_model("onnx", subtract, {"input_shape": "7"}).inputs[0].shape == (2,)


def test_the_input_shape_option_of_a_graph_config_goes_by_position_too(subtract, tmp_path):
    (tmp_path / "g.json").write_text('{"build_options": {"ge.inputShape": "1~8;1~8"}}')
    point = df.GraphProcessPoint(df.Framework.ONNX, subtract, {}, str(tmp_path / "g.json"))
    with df.FlowGraph([point.fnode(2, 1)(df.FlowData(), df.FlowData())]) as graph:
        assert graph(np.float32([1, 2, 3]), np.float32([3, 3, 3])).tolist() == [2, 1, 0]


@pytest.mark.parametrize("name", ["sub.air", "sub.onnx"])
def test_mindspore_runs_the_onnx_file_beside_an_air_file_or_in_its_place(subtract, name):
    subtract.with_suffix(".air").write_bytes(b"only for Ascend")
    model = load_graph_model(Framework.MINDSPORE, subtract.with_name(name))
    assert model.run([1, 2], [5, 5])[0].tolist() == [4, 3]


@pytest.mark.parametrize("missing", ["onnxruntime", "onnx", "tensorflow"])
def test_a_frozen_graph_names_the_extra_that_has_all_it_needs(tmp_path, monkeypatch, missing):
    (tmp_path / "g.pb").write_bytes(b"a graph")
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=f"'{missing}'; install dflow's 'tensorflow' extra"):
        load_graph_model("tensorflow", tmp_path / "g.pb")


def test_a_new_type_and_shape_are_carried_through_the_graph(subtract):
    model = load_graph_model("onnx", subtract, {}, [INT32_MATRIX] * 2)
    assert model.inputs[0] == Port("a", np.int32, (None, 3))
    (result,) = model.run(INTS, INTS * 0)
    assert (result.dtype, model.outputs[0].dtype) == (np.int32, np.int32)
    assert result.tolist() == INTS.tolist()


def test_a_type_that_the_weights_cannot_meet_is_cast(tmp_path):
    (tmp_path / "m.onnx").write_bytes(affine(WEIGHT))
    model = load_graph_model("onnx", tmp_path / "m.onnx", None, [INT32_MATRIX])
    (result,) = model.run(np.array([[1, 2, 3]], np.int32))
    assert (result.dtype, result.tolist()) == (np.float32, [[16, 22]])


@pytest.mark.parametrize(
    ("params", "descriptions", "words"),
    [
        ({"input_data_names": "aa"}, None, "no 'aa'.*nearest.*'a'"),
        ({"out_nodes": "z:0"}, None, "no 'z:0'.*out_nodes"),
        ({"input_shape": "a=2"}, None, "write 'a:1,3"),
        ({"out_nodes": ["y"]}, None, "must be text"),
        (None, [{}], "has 1 entries"),
        (None, [{}, {"data_type": "float"}], r"\[1\] has the data_type 'float'"),
        (None, [{"shape": "2"}, {}], r"\[0\] has the shape '2'"),
    ],
)
def test_wrong_option_is_named(subtract, params, descriptions, words):
    with pytest.raises(GraphError, match=f"sub.onnx.*{words}"):
        load_graph_model("onnx", subtract, params, descriptions)


def test_an_option_without_effect_is_reported(subtract):
    with pytest.warns(UserWarning, match="input_fp16_nodes.*ignored"):
        load_graph_model("onnx", subtract, {"input_fp16_nodes": "a"})


@pytest.mark.parametrize(
    ("framework", "name", "words"),
    [
        ("mindspore", "net.air", "AIR file.*'net.onnx', which then runs in its place.*MINDIR"),
        ("onnx", "net.OM", "OM file.*compiled from"),
        ("tensorflow", "net.onnx", "use Framework.ONNX"),
        ("tensorflow", "saved_model.pb", "SavedModel; freeze"),
        ("tensorflow", "net.pb", "is empty"),
        ("caffe", "net.pb", "not 'caffe'"),
    ],
)
def test_a_file_that_cannot_run_here_says_what_to_use_instead(tmp_path, framework, name, words):
    (tmp_path / name).touch()
    with pytest.raises(GraphError, match=words):
        load_graph_model(framework, tmp_path / name)


def test_a_cast_that_loses_fractions_warns(tmp_path):
    graph = "g (int32[1] x) => (int32[1] y) <int32[1] two = {2}> { y = Mul(x, two) }"
    (tmp_path / "m.onnx").write_bytes(from_text(graph))
    with pytest.warns(UserWarning, match="'x' is cast to int32 and loses its fractions"):
        model = load_graph_model("onnx", tmp_path / "m.onnx", None, [{"shape": [1]}])
    assert model.run(np.float32([1.5]))[0].tolist() == [2]


def write_graph(path, build, *, as_text=False):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        build(tf.compat.v1)
    tf.io.write_graph(graph.as_graph_def(add_shapes=True), str(path.parent), path.name, as_text)
    return path


@pytest.mark.extras
@pytest.mark.parametrize("as_text", [False, True])
def test_frozen_graph_takes_the_types_and_order_asked_for(tmp_path, as_text):
    def build(tf):
        return tf.placeholder(tf.float32, [2]) - tf.placeholder(tf.float32, [2])

    path = write_graph(tmp_path / "sub.pb", build, as_text=as_text)
    assert load_graph_model(Framework.TENSORFLOW, path).run([5, 5], [1, 2])[0].tolist() == [4, 3]
    params = {"input_data_names": "Placeholder_1,Placeholder"}
    model = pickle.loads(
        pickle.dumps(load_graph_model("tensorflow", path, params, [INT32_MATRIX] * 2))
    )
    (result,) = model.run(INTS * 0, INTS)
    assert (result.dtype, result.tolist()) == (np.int32, INTS.tolist())


@pytest.mark.extras
def test_a_conversion_is_kept_for_the_same_file_and_options(tmp_path, cache, monkeypatch):
    def load(descriptions=(INT32_MATRIX,)):
        return load_graph_model("tensorflow", path, None, descriptions)

    path = write_graph(tmp_path / "g.pb", lambda tf: -tf.placeholder(tf.float32, [2]))
    first = load()
    with monkeypatch.context() as patch:
        for name in "tensorflow", "tf2onnx":
            patch.setitem(sys.modules, name, None)
        again = load()
    assert (again.inputs, again.outputs) == (first.inputs, first.outputs)
    assert again.run(INTS)[0].tolist() == (-INTS).tolist()
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"Neg", b"Abs"))
    assert load().run(INTS)[0].tolist() == (-INTS).tolist()
    assert load(None).inputs[0].dtype == np.float32
    write_graph(path, lambda tf: tf.abs(tf.placeholder(tf.float32, [2])))
    assert load().run(-INTS)[0].tolist() == INTS.tolist()
    monkeypatch.setenv("DFLOW_CACHE_DIR", str(path))  # a file, in which nothing can be kept
    assert load().run(-INTS)[0].tolist() == INTS.tolist()


@pytest.mark.extras
@pytest.mark.parametrize(
    ("function", "provider", "words"),
    [("abs", "Absent", "first provider"), ("lgamma", "CPUExecutionProvider", "Lgamma")],
)
def test_a_frozen_graph_never_goes_without_its_provider(tmp_path, function, provider, words):
    path = write_graph(
        tmp_path / "g.pb", lambda tf: getattr(tf, function)(tf.placeholder(tf.float32, [2]))
    )
    with pytest.raises(GraphError, match=words):
        load_graph_model("tensorflow", path, settings=read_settings([provider], None))


@pytest.mark.extras
def test_frozen_network_equals_tensorflow_and_can_be_cut(tmp_path):
    import tensorflow as tf

    random = np.random.default_rng(0)
    kernel, images = random.normal(size=(3, 3, 2, 4)), random.normal(size=(5, 8, 8, 2))
    kernel, images = kernel.astype(np.float32), images.astype(np.float32)

    def network(image):
        features = tf.nn.relu(tf.nn.conv2d(image, kernel, 1, "SAME"), name="features")
        # tf.shape would store the batch size in the file as a constant.
        flat = tf.reshape(features, [tf.raw_ops.Shape(input=features)[0], -1])
        return features, tf.nn.softmax(flat, name="scores")

    path = write_graph(
        tmp_path / "n.pb", lambda v1: network(v1.placeholder("float32", [1, 8, 8, 2]))
    )
    features, scores = (tensor.numpy() for tensor in network(images))
    any_batch = [{"shape": [-1, 8, 8, 2], "format": "NHWC"}]
    model = load_graph_model("tensorflow", path, {"out_nodes": "scores:0;features"}, any_batch)
    for result, expected in zip(model.run(images), [scores, features], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    params = {"input_data_names": "features", "input_shape": "features:5,8,8,4"}
    (result,) = load_graph_model("tensorflow", path, params).run(features)
    np.testing.assert_allclose(result, scores, atol=1e-5)


@pytest.mark.extras
def test_frozen_tf_function_keeps_its_outputs_and_an_unused_input(tmp_path):
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    weight = tf.Variable(WEIGHT)
    specs = tf.TensorSpec([None, 3]), tf.TensorSpec(None, tf.int32)
    function = tf.function(lambda x, unused: (x @ weight, -x)).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (tmp_path / "f.pb").write_bytes(frozen.SerializeToString())
    results = load_graph_model("tensorflow", tmp_path / "f.pb").run([[1, 2, 3]], 0)
    assert [result.tolist() for result in results] == [[[16, 22]], [[-1, -2, -3]]]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda tf: tf.placeholder(tf.float32) * tf.Variable(2.0), "not frozen"),
        (lambda tf: tf.abs(tf.placeholder(tf.float32), name="y"), "AscendAbs"),
    ],
)
def test_graph_that_cannot_run_says_why(tmp_path, build, words):
    path = write_graph(tmp_path / "bad.pb", build, as_text=True)
    path.write_text(path.read_text().replace('op: "Abs"', 'op: "AscendAbs"'))
    with pytest.raises(GraphError, match=f"(?s)bad.pb.*{words}"):
        load_graph_model("tensorflow", path)


@pytest.mark.extras
def test_graph_with_no_form_in_onnx_runs_on_tensorflow(tmp_path):
    def build(tf):
        x = tf.placeholder(tf.float32, [2])
        return tf.math.lgamma(x), tf.as_string(x[0], precision=1)

    path = write_graph(tmp_path / "g.pb", build)
    with pytest.warns(UserWarning, match="(?s)g.pb.* runs on TensorFlow.*(Lgamma|AsString)"):
        model = load_graph_model("tensorflow", path, None, [{"data_type": "DT_INT8", "shape": [3]}])
    logs, text = pickle.loads(pickle.dumps(model)).run(np.int8([1, 3, 4]))
    np.testing.assert_allclose(np.exp(logs), [1, 2, 6], rtol=1e-5)
    assert text.tolist() == b"1.0"
    model.close()
    with pytest.raises(GraphClosed):
        model.run([1, 2, 3])


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*runs on TensorFlow")
@pytest.mark.parametrize("lowered", [True, False])
def test_frozen_keras_lstm_has_only_its_own_ports(tmp_path, lowered):
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers, tokens = tf.keras.layers, np.int32([[1, 2, 3]])
    tf.keras.utils.set_random_seed(0)
    net = tf.keras.Sequential([layers.Embedding(5, 4), layers.LSTM(3), layers.Dense(2)])
    expected = net(tokens).numpy()
    function = tf.function(lambda x: net(x)).get_concrete_function(tf.TensorSpec([1, 3], tf.int32))
    frozen = convert_variables_to_constants_v2(function, lowered).graph.as_graph_def()
    (tmp_path / "f.pb").write_bytes(frozen.SerializeToString())
    (result,) = load_graph_model("tensorflow", tmp_path / "f.pb").run(tokens)
    np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.extras
def test_a_final_batch_norm_gives_one_output(tmp_path):
    def build(tf):
        x = tf.placeholder(tf.float32, [1, 1, 1, 1])
        tf.nn.fused_batch_norm(x, [2.0], [1.0], [3.0], [1.0], is_training=False)

    (result,) = load_graph_model("tensorflow", write_graph(tmp_path / "b.pb", build)).run([[[[5]]]])
    assert result.item() == pytest.approx(5, abs=0.01)


@pytest.mark.extras
@pytest.mark.parametrize(("framework", "name"), [("tensorflow", "m.pb"), ("mindspore", "m.mindir")])
@pytest.mark.parametrize("content", [b"some words", affine(WEIGHT), b"\n\xff\x01cut short"])
def test_file_of_another_kind_is_refused(tmp_path, framework, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GraphError, match=f"{name}.* is truncated"):
        load_graph_model(framework, tmp_path / name)


@pytest.fixture
def mindir(tmp_path, monkeypatch):
    import mindspore as ms

    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.weight = ms.Parameter(ms.Tensor(WEIGHT))

        def construct(self, x, y):
            return ms.ops.matmul(x, self.weight), y + y

    monkeypatch.chdir(tmp_path)
    x, y = ms.Tensor(shape=[None, 3], dtype=ms.float32), ms.Tensor(np.ones(2, np.float32))
    ms.export(Net(), x, y, file_name="net", file_format="MINDIR")
    return tmp_path / "net.mindir"


@pytest.mark.extras
def test_mindir_runs_from_any_thread_and_pickles_by_content(mindir):
    model = load_graph_model(Framework.MINDSPORE, mindir)
    assert model.inputs == (Port("x", np.float32, (None, 3)), Port("y", np.float32, (2,)))
    assert [port.shape for port in model.outputs] == [(None, 2), (2,)]
    with pytest.raises(GraphError, match=r"'y' has shape \(1,\)"):
        model.run([[1, 2, 3]], [1])
    pickled = pickle.dumps(model)
    mindir.unlink()
    model.close()
    with pytest.raises(GraphClosed):
        model.run([[1, 2, 3]], [1, 2])
    copy = pickle.loads(pickled)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: copy.run([[k, 0, 0]] * k, [k, 1]), range(1, 9)))
    for k, (product, doubled) in enumerate(results, 1):
        assert (product.tolist(), doubled.tolist()) == ([[0, k]] * k, [2 * k, 2])


@pytest.mark.extras
def test_mindir_takes_the_types_and_order_asked_for(mindir):
    descriptions = [INT32_MATRIX, {"shape": [1, 3]}]
    model = load_graph_model("mindspore", mindir, {"input_data_names": "y,x"}, descriptions)
    product, doubled = model.run(INTS, [[1, 2, 3]])
    assert (product.tolist(), doubled.tolist()) == ([[16, 22]], (INTS * 2).tolist())


EXIT_MID_RUN = """
import sys, threading
from dflow.models import load_graph_model
model, started = load_graph_model("mindspore", sys.argv[1]), threading.Event()
def work():
    while True:
        model.run([[1, 2, 3]], [1, 2])
        started.set()
threading.Thread(target=work, daemon=True).start()
started.wait()
"""


@pytest.mark.extras
def test_exit_in_the_middle_of_a_mindir_run_is_clean(mindir):
    command = [sys.executable, "-c", EXIT_MID_RUN, mindir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
