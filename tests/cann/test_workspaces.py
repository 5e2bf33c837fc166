import json
import os
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from support.cann import workspace, write
from support.onnx_models import from_text

import dflow as df
import dflow.flow_func as ff

SOURCE = """
    import dflow.flow_func as ff

    class Udf:
        @ff.init_wrapper()
        def init_flow_func(self, params):
            self.step = params.get_attr_int("step")[1]
            return 0

        @ff.proc_wrapper()
        def up(self, context, messages):
            return context.set_output(0, messages[0].get_tensor().numpy() + self.step)

        @ff.proc_wrapper()
        def down(self, context, messages):
            return context.set_output(0, messages[0].get_tensor().numpy() - self.step)

        @ff.proc_wrapper()
        def pairs(self, context, queues):
            first, second = (queues[0].get().get_tensor().numpy() for _ in range(2))
            return context.set_output(0, first + second)
"""


def graph_of(config, inputs=1):
    point = df.FuncProcessPoint(compile_config_path=config)
    point.set_init_param("step", 10)
    node = df.FlowNode(inputs, 1)
    node.add_process_point(point)
    data = [df.FlowData() for _ in range(inputs)]
    return df.FlowGraph([node(*data)]), *data


def result(config, value=1):
    graph, x = graph_of(config)
    graph.start()
    assert graph.feed_data({x: [value]}) == 0
    return graph.fetch_data()[0][0].tolist()[0]


def test_functions_of_one_workspace_fire_independently():
    functions = [
        {"func_name": "up", "inputs_index": [1]},
        {"func_name": "down", "inputs_index": [0]},
    ]
    graph, a, b = graph_of(workspace("ws", SOURCE, functions, inputs=2), 2)
    for data, expected in ((a, -9), (b, 11)):
        assert graph.feed_data({data: [1]}, partial_inputs=True) == 0
        assert graph.fetch_data()[0][0].tolist() == [expected]


def test_a_function_config_may_ask_for_stream_input():
    graph, x = graph_of(workspace("ws", SOURCE, [{"func_name": "pairs", "stream_input": True}]))
    assert [graph.feed_data({x: [value]}) for value in (3, 4)] == [0, 0]
    assert graph.fetch_data()[0][0].tolist() == [7]


@pytest.mark.parametrize(
    "body",
    [
        'auto c = module.attr("FlowMsg"); /* obj.attr("up") */ if (c) { obj.attr("down")(a, b); }',
        'return Forward("down", a, b);',
        'LOG("}"); return Helper(a);',
    ],
)
def test_a_hand_written_wrapper_is_followed_to_its_method(body):
    wrapper = f"""
        int Other(Context a, Messages b) {{ return obj.attr("up")(a, b); }}
        int Helper(Context a) {{ return obj.attr("down")(a); }}
        int Wrapper::Minus(const std::shared_ptr<MetaRunContext> &a, Messages b) {{ {body} }}
        FLOW_FUNC_REGISTRAR(Wrapper).RegProcFunc("Plus", &Wrapper::Other)
            .RegProcFunc("Sub", &Wrapper::Minus);
    """
    assert result(workspace("ws", SOURCE, [{"func_name": "Sub"}], wrapper=wrapper)) == -9


def test_the_project_is_the_folder_of_the_cmake_file_normalised_as_text():
    config = json.loads(Path(workspace("ws", SOURCE, [{"func_name": "up"}])).read_text())
    write("ws/src_cpp/func_udf.cpp", 'string pyModuleName("func_udf"), pyClzName{"Udf"};')
    config |= {"workspace": "ws\\absent", "cmakelist_path": "../CMakeLists.txt"}
    assert result(write("config/udf.json", config)) == 11


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
def test_a_wrapper_reads_however_it_was_saved(encoding):
    config = workspace("ws", SOURCE, [{"func_name": "up"}])
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    code = mark + '// 说明\r\nstring pyModuleName("func_udf"), pyClzName{"Udf"};'
    write("ws/src_cpp/func_udf.cpp", code.encode(encoding))
    assert result(config) == 11


def test_two_workspaces_may_name_their_modules_alike():
    other = SOURCE.replace("+ self.step", "* self.step")
    configs = [workspace(f, s, [{"func_name": "up"}]) for f, s in (("a", SOURCE), ("b", other))]
    assert [result(config, 2) for config in configs] == [12, 20]


def test_each_workspace_imports_its_own_helpers_and_the_program_keeps_its_own():
    write("helpers.py", "STEP = 0")
    sys.path.insert(0, os.getcwd())
    import helpers

    source = "    from helpers.steps import STEP\n" + SOURCE.replace("+ self.step", "+ STEP")
    configs = {}
    for step in 1, 2:
        configs[step] = workspace(f"ws{step}", source, [{"func_name": "up"}])
        write(f"ws{step}/src_python/helpers/__init__.py", "")
        write(f"ws{step}/src_python/helpers/steps.py", f"STEP = {step}")
    assert [result(configs[step], 10) for step in (1, 2, 1, 2)] == [11, 12, 11, 12]
    assert sys.modules["helpers"] is helpers and "helpers.steps" not in sys.modules


def test_a_workspace_shares_the_programs_copy_of_a_module():
    for folder in ".", "ws/src_python":
        write(f"{folder}/shared.py", "USERS = []")
    sys.path.insert(0, os.getcwd())
    import shared

    source = f"    import shared; shared.USERS.append(__name__){SOURCE}"
    assert result(workspace("ws", source, [{"func_name": "up"}]), 1) == 11
    assert shared.USERS == ["func_udf"]


def test_a_workspace_may_hold_pickles():
    class Udf:
        def double(self, context, messages):
            factor = int(os.environ.pop("DFLOW_TEST_FACTOR"))
            return context.set_output(0, messages[0].get_tensor().numpy() * factor)

    config = workspace("ws", "", [{"func_name": "double"}])
    write("ws/src_python/Udf.pkl", cloudpickle.dumps(Udf()))
    write("ws/src_python/_msg_type_register.pkl", cloudpickle.dumps(type(df.msg_type_register)()))
    hook = cloudpickle.dumps(lambda: os.environ.update(DFLOW_TEST_FACTOR="2"))
    write("ws/src_python/_env_hook_func.pkl", hook)
    assert result(config, 4) == 8


def negator():
    class MyNeg:
        @ff.proc_wrapper("i0,o0")
        def neg(self, context, messages):
            return context.set_output(0, -messages[0].get_tensor().numpy())

    return MyNeg


def test_the_workspace_of_a_class_loads_again_and_keeps_the_users_files():
    write("out/CMakeLists.txt", "mine")
    point = df.FuncProcessPoint(py_func=negator(), workspace_dir="out")
    assert point.compile_config_path == "out/func_my_neg.json"
    assert json.loads(Path("out/func_my_neg.json").read_text())["target_bin"] == "libfunc_my_neg.so"
    assert Path("out/CMakeLists.txt").read_text() == "mine"
    assert result(point.compile_config_path, 5) == -5


def test_the_workspace_of_a_class_has_no_pickle_file_for_cann_to_misread():
    write("out/src_python/MyNeg.pkl", b"of an earlier release")
    df.FuncProcessPoint(py_func=negator(), workspace_dir="out")
    assert os.listdir("out/src_python") == ["func_my_neg.py"]


def test_the_default_workspace_is_written_only_when_its_path_is_asked_for():
    point = df.FuncProcessPoint(py_func=negator())
    assert os.listdir() == []
    assert result(point.compile_config_path, 5) == -5
    assert os.listdir() == ["MyNeg_ws"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"input_num": None, "inputs_num": 1}, "is 'inputs_num' meant to be 'input_num'"),
        ({"input_num": "1"}, "input_num: it must be a whole number"),
        ({"output_num": 2}, "has 1 and 2; make the two agree"),
        ({"target_bin": "udf.so"}, "target_bin: it must be a file name such as"),
        ({"workspace": "nowhere"}, "workspace: there is no folder"),
        ({"func_list": []}, "func_list: it is empty"),
        ({"func_list": [{"name": "up"}]}, r"func_list\[0\].*'func_name' is missing"),
        ({"func_list": [{"func_name": "up"}] * 2}, "'inputs_index' is missing"),
        ({"func_list": [{"func_name": "up", "inputs_index": [0]}] * 2}, "'up' is listed twice"),
        ({"func_list": [{"func_name": "up", "inputs_index": [0, 0]}]}, "belongs to 'up'"),
        ({"func_list": [{"func_name": "up", "outputs_index": [1]}]}, "from 0 to 0, not 1"),
        ({"input_num": 2, "func_list": [{"func_name": "up", "inputs_index": [0]}]}, "input 1"),
    ],
)
def test_a_wrong_function_config_is_named_with_its_fault(changes, words):
    path = workspace("ws", SOURCE, [{"func_name": "up"}])
    write(path, json.loads(Path(path).read_text()) | changes)
    graph, _ = graph_of(path)
    with pytest.raises(df.GraphError, match=f"function config 'ws/func_udf.json'.*{words}"):
        graph.start()


@pytest.mark.parametrize(
    ("name", "function", "words"),
    [("Udf2", "up", r"the classes of .* are \['Udf'\]"), ("Udf", "upp", "did you mean 'up'")],
)
def test_a_missing_class_or_method_is_named(name, function, words):
    with pytest.raises(df.GraphError, match=words):
        result(workspace("ws", SOURCE, [{"func_name": function}], name=name))


def model_graph(config):
    model = from_text("sum (float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }")
    point = df.GraphProcessPoint(
        df.Framework.ONNX, write("sum.onnx", model), compile_config_path=write("g.json", config)
    )
    return df.FlowGraph([point.fnode(2, 1)(df.FlowData(), df.FlowData())])


def test_a_graph_config_overrides_the_models_inputs():
    desc = {"data_type": "DT_INT32", "shape": [-1], "format": "ND"}
    graph = model_graph(
        {"build_options": {"ge.outputMaxSize": "8"}, "inputs_tensor_desc": [desc] * 2}
    )
    total = graph(np.int32([1, 2, 3]), np.int32([4, 5, 6])).numpy()
    assert (total.tolist(), total.dtype) == ([5, 7, 9], np.int32)


def test_the_input_shape_option_may_give_ranges():
    graph = model_graph({"build_options": {"ge.inputShape": "a:1~8;b:1~8"}})
    assert graph(np.float32([1]), np.float32([2])).tolist() == [3]


def test_a_wrong_graph_config_is_named_with_its_fault():
    graph = model_graph({"inputs_tensor_desc": [{}, {"data_type": "DT_INT33"}]})
    with pytest.raises(df.GraphError, match=r"'g.json', inputs_tensor_desc\[1\].*'DT_INT32'\?"):
        graph.start()
