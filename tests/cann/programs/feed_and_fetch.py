"""A UDF class between two feeds and a fetch, with headers, schemas and return codes."""

import dataflow as df
import dataflow.flow_func as ff
import numpy as np

FAILED = 0xFFFFFFFF


class ScaledSum:
    @ff.init_wrapper()
    def init_flow_func(self, meta_params):
        self.log = ff.FlowFuncLogger()
        ret, self.out_type = meta_params.get_attr_tensor_dtype("out_type")
        self.scale = meta_params.get_attr_float("scale")[1]
        self.log.info("%s starts", meta_params.get_name())
        return ret

    @ff.proc_wrapper("i0,i1,o0,o1")
    def add(self, run_context, input_flow_msgs):
        first, second = (msg.get_tensor() for msg in input_flow_msgs)
        if first is None:
            run_context.set_output(0, run_context.alloc_empty_data_msg())
            return run_context.set_output(1, run_context.alloc_empty_data_msg())
        out = run_context.alloc_tensor_msg(first.get_shape(), self.out_type)
        out.get_tensor().numpy()[...] = (first.numpy() + second.numpy()) * self.scale
        if first.numpy()[0] < 0:
            out.set_ret_code(ff.FLOW_FUNC_ERR_USER_DEFINE_START)
        run_context.set_output(0, out)
        return run_context.set_output(1, np.frombuffer(run_context.get_user_data(2), np.uint8))


df.init({})
left, right = df.FlowData(schema=df.TensorDesc(df.DT_INT32, [3])), df.FlowData()
pp = df.FuncProcessPoint(py_func=ScaledSum, workspace_dir="./scaled_ws")
node = df.FlowNode(input_num=2, output_num=2)
node.add_process_point(pp)
pp.set_init_param("out_type", df.DT_FLOAT16)
pp.set_init_param("scale", 0.5)
dag = df.FlowGraph(list(node(left, right)))
assert dag.fetch_data(timeout=0)[2] == FAILED

ones = np.ones(3, np.int32)
info = df.FlowInfo()
info.start_time, info.end_time = 2, 5
info.set_user_data(bytearray(b"\x07\x09"))
assert dag.feed_data({left: np.int32([1, 3, 5]), right: df.Tensor(ones)}, info) == 0
(total, user), header, ret = dag.fetch_data()
assert (ret, total.numpy().tolist(), total.numpy().dtype) == (0, [1, 2, 3], np.float16)
assert user.numpy().tolist() == [7, 9] and header.get_user_data(2) == b"\x07\x09"
assert str(header) == "FlowInfo(start_time=2, end_time=5, flow_flags=0, transaction_id=1)"

assert dag.feed_data({left: ones}) == 145000
assert dag.feed_data({left: np.ones(4, np.int32), right: ones}) == 145021
assert dag.feed_data({}) == 145000
assert [dag.fetch_data(timeout=ms)[2] for ms in (0, 1, -2)] == [207013, 545601, FAILED]
assert [dag.fetch_data(indexes)[2] for indexes in ([2], [-1], [0, 0])] == [145000, 145000, FAILED]

assert dag.feed_data({left: -ones}, partial_inputs=True) == 0
assert dag.feed_data({right: ones}, partial_inputs=True) == 0
assert dag.fetch_data([1])[2] == 0
assert dag.fetch_data([0])[::2] == ([], 9900000)

assert dag.feed_data({}, df.FlowInfo(flow_flags=df.FlowFlag.DATA_FLOW_FLAG_EOS)) == 0
tensors, header, ret = dag.fetch_data()
assert (tensors, header.flow_flags, ret) == ([], ff.FLOW_FLAG_EOS, 0)

only_built = df.FlowGraph([node(left, right)[0]], {"ge.runFlag": "0"})
assert only_built.feed_data({left: ones, right: ones}) == 0
assert only_built.stats().fed == 0
df.finalize()
assert dag.feed_data({left: ones, right: ones}) == FAILED
