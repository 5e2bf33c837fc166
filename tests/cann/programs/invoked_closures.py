"""A batched UDF that invokes an ONNX model and a nested graph, deployed by a file."""

import dataflow as df
import dataflow.flow_func as ff
import numpy as np
from support.cann import DEPLOY, write
from support.onnx_models import from_text

write("sub.onnx", from_text("sub (float[1] a, float[1] b) => (float[1] c) { c = Sub(a, b) }"))
write("sub.json", {"inputs_tensor_desc": [{"data_type": "DT_INT32", "shape": [-1]}] * 2})
closures = [{"invoke_name": "nested", "logic_device_list": "0:0:6:0"}]
entry = {"flow_node_list": ["caller"], "logic_device_list": "0:0:0:0", "invoke_list": closures}
df.init({DEPLOY: write("deploy.json", {"batch_deploy_info": [entry]})})


@df.pyflow
def weigh(tens, units):
    return df.Tensor(tens.numpy() * 10 + units.numpy() + 100 * df.get_running_device_id())


class Caller:
    @ff.proc_wrapper("i0,i1,o0,o1")
    def call(self, run_context, input_flow_msgs):
        assert run_context.run_flow_model("absent", input_flow_msgs, 1000) == (564000, [])
        for port, key in enumerate(["model", "nested"]):
            ret, outputs = run_context.run_flow_model(key, input_flow_msgs, 60_000)
            if ret != ff.FLOW_FUNC_SUCCESS:
                return ret
            run_context.set_output(port, outputs[0])
        return ff.FLOW_FUNC_SUCCESS


units, tens = df.FlowData(name="z"), df.FlowData(name="a")  # a closure orders them by name
nested = df.FlowGraph([weigh.fnode()(tens, units)])
model = df.GraphProcessPoint(df.Framework.ONNX, "sub.onnx", {"input_data_names": "b,a"}, "sub.json")
pp = df.FuncProcessPoint(py_func=Caller)
pp.add_invoked_closure("model", model)
pp.add_invoked_closure("nested", df.FlowGraphProcessPoint(nested))

batch = df.CountBatch()
batch.batch_size = 2
node = df.FlowNode(2, 2, name="caller")
node.add_process_point(pp)
for port in range(2):
    node.map_input(port, pp, port, [batch])
    node.map_output(port, pp, 1 - port)
x, y = df.FlowData(), df.FlowData()
dag = df.FlowGraph([*node(x, y)])

for a, b in (1, 5), (2, 9):
    assert dag.feed_data({x: np.int32(a), y: np.int32(b)}) == 0
tensors, info, ret = dag.fetch_data()
assert [tensor.numpy().tolist() for tensor in tensors] == [[615, 629], [4, 7]], (tensors, ret)
assert info.transaction_id == 2
