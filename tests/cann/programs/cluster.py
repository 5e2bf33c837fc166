"""Two hand-written workspaces on the devices of a NUMA config, with an exception caught."""

import os

import dataflow as df
from support.cann import deploy_options, workspace, write

CHECK = """
    import dataflow.flow_func as ff
    import numpy as np

    class Udf:
        @ff.init_wrapper()
        def init_flow_func(self, meta_params):
            self.device = meta_params.get_running_device_id()
            return ff.FLOW_FUNC_SUCCESS

        @ff.proc_wrapper()
        def check(self, run_context, input_flow_msgs):
            if run_context.get_exception()[0]:
                return ff.FLOW_FUNC_SUCCESS
            if input_flow_msgs[0].get_tensor().numpy() < 0:
                run_context.raise_exception(-7, 42)
                return ff.FLOW_FUNC_SUCCESS
            return run_context.set_output(0, np.array(self.device))
"""
REPORT = """
    import dataflow.flow_func as ff

    class Udf:
        last = 0, 0

        @ff.proc_wrapper()
        def report(self, run_context, input_flow_msgs):
            caught, *details = run_context.get_exception()
            if caught:
                self.last = details
                return ff.FLOW_FUNC_SUCCESS
            output = run_context.alloc_tensor_msg([4], ff.DT_INT32)
            values = [msg.get_tensor().numpy() for msg in input_flow_msgs]
            output.get_tensor().numpy()[:] = [*values, *self.last]
            return run_context.set_output(0, output)
"""
WRAPPER = """
    int32_t Udf::Run(Context context, Messages inputs) { return self.attr("check")(context); }
    FLOW_FUNC_REGISTRAR(Udf).RegProcFunc("CheckSign", &Udf::Run);
"""


def node(config, inputs, name):
    made = df.FlowNode(inputs, 1, name)
    made.add_process_point(df.FuncProcessPoint(compile_config_path=config))
    return made


items = [{"item_id": position, "device_id": 4 + 2 * position} for position in range(3)]
server = {"node_id": 0, "is_local": True, "item_list": items}
os.environ["RESOURCE_CONFIG_PATH"] = write("numa.json", {"cluster": [{"cluster_nodes": [server]}]})
df.init(deploy_options({"check": "0:0:1:0, 0:0:2:0", "report": "0:0:0:0"}))

check = node(workspace("a", CHECK, [{"func_name": "CheckSign"}], wrapper=WRAPPER), 1, "check")
report = node(workspace("b", REPORT, [{"func_name": "report"}], 2), 2, "report")
data = df.FlowData()
dag = df.FlowGraph([report(data, check(data))])
dag.set_inputs_align_attrs(16, -1)
dag.set_exception_catch(True)

results = []
for value in 10, 20, -1, 30:
    assert dag.feed_data({data: value}) == 0
    tensors, info, ret = dag.fetch_data()
    results.append((info.transaction_id, ret, *(tensor.numpy().tolist() for tensor in tensors)))
assert results == [
    (1, 0, [10, 8, 0, 0]),
    (2, 0, [20, 6, 0, 0]),
    (3, 345103),
    (4, 0, [30, 6, -7, 42]),
], results
