"""Builds and runs graphs with the binding alone."""

import numpy as np
from dataflow import dflow_wrapper as dw
from dataflow.data_wrapper import DataType
from support.cann import workspace, write
from support.expect import raises
from support.onnx_models import from_text

FAILED = 0xFFFFFFFF
UDF = """
    class Udf:
        def init_flow_func(self, params):
            self.dtype = params.get_attr_tensor_dtype("dtype")[1]
            return 0

        def echo(self, context, messages):
            if messages[0].get_tensor() is not None and self.dtype:
                return context.set_output(0, messages[0].get_tensor().numpy().astype(self.dtype))
            return context.set_output(0, messages[0])

        def invoke(self, context, messages):
            return context.set_output(0, context.run_flow_model("inner", messages, -1)[1][0])
"""
write("sub.onnx", from_text("sub (float[N] a, float[N] b) => (float[N] c) { c = Sub(a, b) }"))
assert dw.ge_initialize({"ge.exec.deviceId": "0"}) == 0
dw.init_datatype_manager({DataType.DT_FLOAT: np.zeros(1, np.float32)})
session = dw.DFlowSession({})


def udf(method, inputs=1):
    pp = dw.FunctionPp(method)
    pp.set_compile_config(workspace(method, UDF, [{"func_name": method}], inputs))
    return pp


def graph_of(pp, inputs=1):
    data = [dw.FlowData(f"in{-i}", i) for i in range(inputs)]
    node = dw.FlowNode("node", inputs, 1)
    node.add_pp(pp)
    node.set_attr("_flow_attr_depth", 4)
    for i, op in enumerate(data):
        node.set_input(i, op, 0)
    graph = dw.FlowGraph("graph")
    graph.set_inputs(data)
    graph.set_outputs([(node, [0])])
    return graph, node


def add(number, graph):
    added = session.add_flow_graph(number, graph, {})
    assert (added.ret_code, added.error_msg) == (0, "success")


# Tensors
array = np.arange(6, dtype=np.int16).reshape(2, 3)
tensor = dw.Tensor(array)
twin = tensor.clone()
np.array(tensor, copy=False)[0, 0] = 9
assert (tensor.get_dtype(), tensor.get_shape()) == (DataType.DT_INT16, [2, 3])
assert (memoryview(tensor)[0, 0], memoryview(twin)[0, 0], array[0, 0]) == (9, 0, 0)
raises(RuntimeError, dw.Tensor, array.T)
raises(RuntimeError, dw.Tensor, np.zeros(1, complex))
words = dw.Tensor(np.array([["día", ""], ["a\0b", "z"]]))
assert words.get_string_tensor() == ["día", "", "a\0b", "z"]
raises(BufferError, memoryview, words)

# A model, on its own and inside a nested graph that a UDF invokes
assert dw.load_graph_pp("caffe", "sub.onnx", {}, "", "pp")[0].ret_code == dw.PARAM_INVALID
_, model = dw.load_graph_pp("onnx", "sub.onnx", {}, "", "pp")
add(0, graph_of(model, 2)[0])
caller = udf("invoke", 2)
caller.add_invoked_closure("inner", dw.load_flow_graph_pp(graph_of(model, 2)[0], "", "inner")[1])
add(1, graph_of(caller, 2)[0])
assert session.add_flow_graph(1, graph_of(model, 2)[0], {}).ret_code == FAILED
assert session.fetch_data(0, [], 0, bytearray())[0].ret_code == FAILED
info, user = dw.FlowInfo(), bytearray(4)
info.end_time = 8
info.set_user_data(bytearray(b"abc"), 2, 1)
one, five = dw.Tensor(np.float32([1])), dw.Tensor(np.float32([5]))
for number in 0, 1:
    assert session.feed_data(number, [1, 0], [one, five], info, -1).ret_code == 0
    assert session.fetch_data(number, [], -1, bytearray(65))[0].ret_code == dw.PARAM_INVALID
    result, (difference,), header = session.fetch_data(number, [], -1, user)
    assert (result.ret_code, np.asarray(difference).tolist()) == (0, [4])
    assert (header.end_time, header.transaction_id, user) == (8, 1, b"\0ab\0")
assert session.feed_data(0, [2], [one], info, -1).ret_code == dw.PARAM_INVALID
assert session.feed_data(0, [], [one], info, -1).ret_code == dw.PARAM_INVALID
assert session.feed_data(7, [], [one], info, -1).ret_code == FAILED

# Messages of each kind, with and without alignment
factory = dw.FlowBufferFactory
for number, cache in (2, 0), (3, 8):
    graph, _ = graph_of(udf("echo"))
    graph.set_inputs_align_attrs(cache, -1, False)
    add(number, graph)
    raw, typed = factory.to_raw_data_flow_msg(np.uint16([1])), factory.alloc_raw_data_msg(1, 64)
    typed.get_raw_data()[0] = 7
    typed.set_msg_type(2000)
    filled = factory.alloc_tensor_msg([1], DataType.DT_INT8, 64)
    np.asarray(filled.get_tensor())[0] = -3
    filled.set_start_time(6)
    empty = factory.alloc_empty_data_msg(dw.MSG_TYPE_TENSOR_DATA)
    sent = [raw, typed, filled, empty, factory.to_tensor_flow_msg(words)]
    assert [session.feed_flow_msg(number, [0], [msg], -1).ret_code for msg in sent[:4]] == [0] * 4
    got = [session.fetch_flow_msg(number, [0], -1)[1][0] for _ in sent[:4]]
    assert [msg.get_msg_type() for msg in got] == [dw.MsgType.MSG_TYPE_RAW_MSG, 2000, 0, 0]
    assert [bytes(msg.get_raw_data()) for msg in got] == [b"\1\0", b"\7", b"\xfd", b""]
    assert (got[2].get_start_time(), got[2].get_transaction_id()) == (6, 3)
    assert got[3].get_tensor() is None and not hasattr(got[3], "set_route_label")
    assert session.feed_flow_msg(number, [], sent[4:], -1).ret_code == 0
    assert session.fetch_data(number, [0], -1, bytearray())[1][0].get_shape() == [2, 2]
    result, got = session.fetch_flow_msg(number, [], 1)
    assert (result.ret_code, got) == (545601, [])

# A batch that an empty end-of-stream feed closes, and an init param
pp = udf("echo")
pp.set_init_param("dtype", DataType.DT_INT64)
graph, node = graph_of(pp)
attr = dw.DataFlowInputAttr()
attr.attr_type, attr.attr_value = dw.DataFlowAttrType.TIME_BATCH, dw.TimeBatch()
attr.attr_value.time_window = -1
node.map_input(0, pp, 0, [attr])
node.map_output(0, pp, 0)
graph.set_outputs([node])
add(4, graph)
end = dw.FlowInfo()
end.flow_flags = 1
for tensors, info in ([one], dw.FlowInfo()), ([five], dw.FlowInfo()), ([], end):
    assert session.feed_data(4, [], tensors, info, -1).ret_code == 0
(batch,) = session.fetch_data(4, [], -1, bytearray())[1]
assert (np.asarray(batch).tolist(), batch.get_dtype()) == ([[1], [5]], DataType.DT_INT64)

# Faults are reported with their reasons
error = raises(TypeError, session.feed_data, 4, [], [array], dw.FlowInfo(), -1)
assert str(error) == "expected a dflow_wrapper.Tensor, not a numpy.ndarray"
raises(TypeError, node.add_pp, None)
raises(TypeError, graph.set_inputs, [node])
node.map_input(3, pp, 0, [])
assert "an input must be at most 0" in session.add_flow_graph(5, graph, {}).error_msg
pp = dw.FunctionPp("pp")
pp.set_compile_config("absent.json")
add(6, graph_of(pp)[0])
result = session.feed_data(6, [], [one], dw.FlowInfo(), -1)
assert result.ret_code == FAILED and "absent.json" in result.error_msg
assert dw.ge_finalize() == 0
