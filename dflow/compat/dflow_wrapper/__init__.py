"""CANN's low-level binding, as a door into the same engine."""

from dflow.compat.dflow_wrapper._building import (
    DataFlowAttrType,
    DataFlowInputAttr,
    FlowData,
    FlowGraph,
    FlowNode,
    FlowOperator,
    Operator,
)
from dflow.compat.dflow_wrapper._messages import (
    FlowBufferFactory,
    FlowInfo,
    FlowMsg,
    MsgType,
    ReturnMessage,
    Tensor,
)
from dflow.compat.dflow_wrapper._process_points import (
    FlowGraphPp,
    FunctionPp,
    GraphPp,
    ProcessPoint,
)
from dflow.compat.dflow_wrapper._session import (
    DFlowSession,
    ge_finalize,
    ge_initialize,
    get_dflow_pybind11_build_abi,
    init_datatype_manager,
    load_flow_graph_pp,
    load_graph_pp,
)
from dflow.errors import (
    DATATYPE_INVALID,
    INNER_ERROR,
    NOT_INIT,
    PARAM_INVALID,
    SHAPE_INVALID,
    SUBHEALTHY,
)
from dflow.plan.batches import CountBatch, TimeBatch

MSG_TYPE_TENSOR_DATA, MSG_TYPE_RAW_MSG = MsgType
COUNT_BATCH, TIME_BATCH = DataFlowAttrType

__all__ = [
    "COUNT_BATCH",
    "DATATYPE_INVALID",
    "INNER_ERROR",
    "MSG_TYPE_RAW_MSG",
    "MSG_TYPE_TENSOR_DATA",
    "NOT_INIT",
    "PARAM_INVALID",
    "SHAPE_INVALID",
    "SUBHEALTHY",
    "TIME_BATCH",
    "CountBatch",
    "DFlowSession",
    "DataFlowAttrType",
    "DataFlowInputAttr",
    "FlowBufferFactory",
    "FlowData",
    "FlowGraph",
    "FlowGraphPp",
    "FlowInfo",
    "FlowMsg",
    "FlowNode",
    "FlowOperator",
    "FunctionPp",
    "GraphPp",
    "MsgType",
    "Operator",
    "ProcessPoint",
    "ReturnMessage",
    "Tensor",
    "TimeBatch",
    "ge_finalize",
    "ge_initialize",
    "get_dflow_pybind11_build_abi",
    "init_datatype_manager",
    "load_flow_graph_pp",
    "load_graph_pp",
]
