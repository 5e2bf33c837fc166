"""Every documented module and name, and the refusals of the builders."""

import importlib
import threading

import dataflow as df
import dataflow.data_type as dt
import dataflow.flow_func.flow_func as inner
import numpy as np
from dataflow import data_wrapper, flow_func
from dataflow.utils import log, utils
from dataflow.utils.msg_type_register import MsgTypeRegister
from support.expect import raises

import dflow

NAMES = {
    "dataflow": "DfException DfAbortException init finalize Framework TensorDesc Tensor "
    "alloc_tensor FlowInfo FlowData CountBatch TimeBatch GraphProcessPoint FlowGraphProcessPoint "
    "FuncProcessPoint FlowNode FlowOutput FlowGraph FlowFlag DT_STRING MAX_USER_DATA_SIZE pyflow "
    "method npu_model msg_type_register get_running_device_id utils",
    "dataflow.dataflow": "FlowGraph FlowNode FlowData Tensor FlowInfo",
    "dataflow.flow_func": "init_wrapper proc_wrapper FlowMsg PyMetaParams MetaRunContext "
    "FlowMsgQueue BalanceConfig AffinityPolicy FlowFuncLogger logger FlowFuncRegister "
    "FlowFuncInfos FLOW_FUNC_SUCCESS FLOW_FLAG_EOS MSG_TYPE_RAW_MSG DT_INT32",
    "dataflow.utils.log": "debug info warning error log get_logger set_log_level DEBUG ERROR",
    "dataflow.tools.create_func_ws": "main",
}
for module, names in NAMES.items():
    missing = set(names.split()) - set(dir(importlib.import_module(module)))
    assert not missing, (module, missing)
assert df.dataflow.FlowGraph is df.FlowGraph is not dflow.FlowGraph
assert df.dflow_wrapper is importlib.import_module("dflow.compat.dflow_wrapper")
assert inner.FlowMsg is flow_func.FlowMsg and (inner.RUN_LOG, inner.ERROR) == (1, 3)
assert utils.DfException is df.DfException and isinstance(df.msg_type_register, MsgTypeRegister)

assert dt.DT_BF16.dtype is data_wrapper.DataType.DT_BF16 and str(dt.DT_INT8) == "DT_INT8"
assert dt.get_python_dtype_from_dwrapper_dtype(data_wrapper.DataType.DT_INT32) is df.DT_INT32
raises(ValueError, dt.get_python_dtype_from_dwrapper_dtype, 99)

assert utils.get_running_instance_id() is None
utils.set_running_instance_id(4)
assert df.get_running_instance_id() == 4

assert log.get_log_level() == log.ERROR
log.info("hidden")
log.set_log_level(log.INFO)
log.info("shown %d", 1)

assert str(raises(df.DfException, df.init, {"a": 1})).startswith("DfException:145000:")
options = {"ge.exec.deviceId": "0", "ge.socVersion": "any", "ge.exec.logicalDeviceId": "[0:0]"}
df.init(options)
assert len(options) == 3
assert raises(df.DfException, df.TensorDesc, np.int32, [1]).error_code == 145022
assert raises(df.DfException, df.TensorDesc, df.DT_INT32, 1).error_code == 145021
assert str(df.Tensor(np.int32([4, 6, 8]))) == (
    "Tensor([4 6 8], tensor_desc=TensorDesc(dtype=DT_INT32, shape=[3]))"
)
raises(df.DfException, df.FlowData, np.ndarray)
raises(df.DfException, df.CountBatch, "3")
raises(df.DfException, df.GraphProcessPoint, "onnx", "a.onnx")
raises(TypeError, df.FuncProcessPoint, 3)
raises(TypeError, df.FuncProcessPoint("a.json").set_init_param, "a", [1, "b"])
assert raises(df.DfException, df.FuncProcessPoint, py_func=dict).error_code == 564000
raises(df.DfException, df.FlowGraph, [df.FlowData()])
raises(TypeError, df.pyflow, colour="red")
raises(TypeError, df.pyflow, stream_input="List")
raises(AssertionError, df.method, 2)
point = df.GraphProcessPoint(df.Framework.ONNX, "absent.onnx")
assert (point.load_params, point.compile_config_path) == ({}, "")

nodes = [df.FlowNode(1, 1)]
thread = threading.Thread(target=lambda: nodes.append(df.FlowNode(1, 1)))
thread.start()
thread.join()
assert [node.name for node in nodes] == ["FlowNode", "FlowNode_1"]
raises(ValueError, nodes[0].set_alias, "FlowNode_1")
raises(df.DfException, nodes[0], df.FlowData(), df.FlowData())
raises(df.DfException, nodes[0].map_input, 1, point, 0)
df.finalize()
assert df.FlowNode(1, 1).name == "FlowNode"
