"""Details of CANN's binding that its own Python layer relies on. low_level.py runs whole graphs."""

import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.cann import deploy_options, workspace

import dflow as df
from dflow.compat import dflow_wrapper as dw
from dflow.dtypes import DataType

WAIT = 60_000
UDF = """
    import numpy as np

    class Udf:
        def init_flow_func(self, params):
            self.device = params.get_running_device_id()
            self.dtypes = params.get_attr_tensor_dtype_list("dtypes")[1]
            return 0

        def join(self, context, messages):
            numbers = [message.get_tensor().numpy()[0] for message in messages]
            return context.set_output(0, np.array([*numbers, self.device], *self.dtypes))

        def invoke(self, context, messages):
            return context.set_output(0, context.run_flow_model("inner", messages, -1)[1][0])
"""


def udf(method="join", pp=None):
    config = workspace(method, UDF, [{"func_name": method}], 2)
    return (pp or dw.FunctionPp(method)).set_compile_config(config)


def graph_of(pp, a=None, b=None):
    """Built by chaining, as the binding allows."""
    a, b = a or dw.FlowData("in", 0), b or dw.FlowData("in", 1)
    node = dw.FlowNode("node", 2, 1).add_pp(pp).set_input(0, a, 0).set_input(1, b, 0)
    node.map_input(0, pp, 0).map_input(1, pp, 1).map_output(0, pp, 0).set_attr("any", 1)
    graph = dw.FlowGraph("graph").set_inputs([a, b]).set_outputs([node])
    return graph.set_contains_n_mapping_node(False).set_graphpp_builder_async(False), node


def added(graph, options=None):
    session = dw.DFlowSession({})
    assert session.add_flow_graph(0, graph, options) == (0, "success")
    return session


def feed(session, info=None):
    return session.feed_data(0, [], [dw.Tensor([10]), dw.Tensor([20])], info or dw.FlowInfo())


def result(session):
    assert feed(session) == (0, "success")
    return np.asarray(session.fetch_data(0, [], WAIT)[1][0])


@pytest.mark.parametrize("is_late", [False, True])
def test_the_index_attribute_numbers_an_input_before_or_after_set_inputs(is_late):
    a, b = dw.FlowData("a", 0), dw.FlowData("b", 0)
    graph, _ = graph_of(udf(), a if is_late else a.set_attr("index", 1), b)
    if is_late:
        assert "[0, 0]" in dw.DFlowSession().add_flow_graph(0, graph).error_msg
        a.set_attr("index", 1)
    assert result(added(graph)).tolist() == [20, 10, 0]


def test_a_graph_keeps_its_numbers_when_another_renumbers_the_same_inputs():
    a, b = dw.FlowData("z", 0), dw.FlowData("y", 1)
    inner, _ = graph_of(udf(), a, b)
    first = added(inner)
    caller = udf("invoke").add_invoked_closure("inner", dw.load_flow_graph_pp(inner, "", "pp")[1])
    second = added(graph_of(caller, b.set_attr("index", 0), a.set_attr("index", 1))[0])
    assert [result(first).tolist(), result(second).tolist()] == [[10, 20, 0]] * 2


@pytest.mark.parametrize("name", ["nick", "node"])
def test_a_deploy_file_may_use_the_alias_attribute_or_the_name(name):
    graph, node = graph_of(udf())
    node.set_attr("_flow_attr_flow_node_alias", "nick")
    assert result(added(graph, deploy_options({name: "0:0:3:0"}))).tolist() == [10, 20, 3]


def test_an_init_param_may_be_a_tuple():
    pp = udf().set_init_param("dtypes", (DataType.DT_INT16,))
    assert result(added(graph_of(pp)[0])).dtype == np.int16


@pytest.mark.parametrize("call", [dw.ge_initialize, dw.DFlowSession])
def test_wrong_options_are_a_type_error_and_a_df_exception(call):
    with pytest.raises(TypeError, match="from str to str") as caught:
        call({1: 2})
    assert isinstance(caught.value, df.DfException)


def test_a_function_config_is_a_path():
    with pytest.raises(TypeError, match="not int"):
        dw.FunctionPp("pp").set_compile_config(0)
    pp = udf().set_compile_config(Path("join/func_udf.json"))
    assert result(added(graph_of(pp)[0])).tolist() == [10, 20, 0]


def test_a_return_message_can_be_assigned_to_and_is_a_named_tuple():
    stored = (
        b"\x80\x02cdflow.compat.dflow_wrapper._messages\nReturnMessage\nK\x03X\1\0\0\0x\x86\x81."
    )
    message = pickle.loads(stored)
    assert (message.ret_code, message.error_msg, json.dumps(message)) == (3, "x", '[3, "x"]')
    assert message._replace(ret_code=1) == dw.ReturnMessage(ret_code=1, error_msg="x") != message
    message.ret_code, message.error_msg = 4, "y"
    for each in (message, pickle.loads(pickle.dumps(message))):
        assert (each.ret_code, each[1], [*each], hash(each)) == (4, "y", [4, "y"], hash((4, "y")))
        assert each == (4, "y") and each != (3, "x")
        assert repr(each) == "ReturnMessage(ret_code=4, error_msg='y')"


def test_every_message_type_is_a_msg_type():
    msg = dw.FlowBufferFactory.alloc_raw_data_msg(1)
    msg.set_msg_type(dw.MsgType(1030))
    assert msg.get_msg_type() == 1030 == pickle.loads(pickle.dumps(dw.MsgType(1030))).value
    assert len(dw.MsgType) == 2
    for number in (-1, 65536, "1"):
        with pytest.raises(ValueError, match="not a valid MsgType"):
            dw.MsgType(number)


def test_a_message_has_its_methods_on_the_class():
    class Doubled(dw.FlowMsg):
        def get_end_time(self):
            return 2 * super().get_end_time()

    msg = Doubled()
    msg.set_ret_code(1), msg.set_start_time(2), msg.set_end_time(3)
    msg.set_transaction_id(4), msg.set_flow_flags(5)
    assert (msg.get_ret_code(), msg.get_start_time(), msg.get_end_time()) == (1, 2, 6)
    assert (msg.get_transaction_id(), msg.get_flow_flags()) == (4, 5)
    assert repr(msg) == (
        "FlowMsg(msg_type=0, tensor=..., ret_code=1, start_time=2, end_time=3, transaction_id=4, "
        "flow_flags=5)"
    )
    with pytest.raises(TypeError):
        mock.create_autospec(dw.FlowMsg, instance=True).set_ret_code()


@pytest.mark.parametrize(("align", "given"), [(0, 64), (16, 64), (100, 64), (1024, 1024)])
def test_a_message_may_ask_for_any_alignment(align, given):
    factory = dw.FlowBufferFactory
    tensor = factory.alloc_tensor_msg([2], DataType.DT_INT8, align)
    for msg in (tensor, factory.alloc_raw_data_msg(2, align)):
        assert np.asarray(msg.get_raw_data()).ctypes.data % given == 0


@pytest.mark.parametrize(
    "array",
    [np.array([["día", ""]]), np.array([b"ab", b"\xff"]), np.array("one"), np.zeros((0, 2), "S1")],
)
def test_a_tensor_is_made_of_the_bindings_string_tensor(array):
    desc = df.TensorDesc(df.DT_STRING, array.shape)
    for tensor in (df.Tensor(dw.Tensor(array)), df.Tensor(dw.Tensor(array), tensor_desc=desc)):
        assert (tensor.desc, tensor.tolist()) == (desc, array.tolist())
        assert tensor.dtype.kind == array.dtype.kind


def test_a_tensor_that_is_made_of_the_bindings_keeps_bfloat16():
    tensor = df.Tensor(dw.Tensor(np.array([1.5], df.DT_BF16.to_numpy())))
    assert (tensor.desc.dtype, tensor.tolist()) == (df.DT_BF16, [1.5])


def test_what_released_programs_rely_on_stays_unlike_cann():
    """docs/cann.md lists these."""
    message, pp = dw.load_graph_pp("caffe", "net", {}, "", "pp")
    assert (message, pp) == ((dw.PARAM_INVALID, "Unsupported framework: caffe"), None)
    with pytest.raises(df.DfException, match="within the 64 bytes"):
        dw.FlowInfo().set_user_data(bytearray(60), 60, 10)
    session = added(graph_of(udf(pp=dw.FunctionPp(0)))[0])
    assert feed(session, dw.FlowInfo(start_time=-1)).ret_code == dw.PARAM_INVALID
    assert result(session).tolist() == [10, 20, 0]
