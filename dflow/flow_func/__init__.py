"""What a UDF class in the style of CANN DataFlow sees."""

from dflow._core.message import FlowMsg
from dflow.codecs import (
    MSG_TYPE_PICKLED_MSG,
    MSG_TYPE_RAW_MSG,
    MSG_TYPE_TENSOR_DATA,
    MSG_TYPE_TORCH_TENSOR_MSG,
    MSG_TYPE_USER_DEFINE_START,
)
from dflow.errors import (
    FLOW_FUNC_ERR_ATTR_NOT_EXITS,
    FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH,
    FLOW_FUNC_ERR_DRV_ERROR,
    FLOW_FUNC_ERR_EVENT_ERROR,
    FLOW_FUNC_ERR_MEM_BUF_ERROR,
    FLOW_FUNC_ERR_PARAM_INVALID,
    FLOW_FUNC_ERR_QUEUE_ERROR,
    FLOW_FUNC_ERR_TIME_OUT_ERROR,
    FLOW_FUNC_ERR_USER_DEFINE_END,
    FLOW_FUNC_ERR_USER_DEFINE_START,
    FLOW_FUNC_FAILED,
    FLOW_FUNC_STATUS_EXIT,
    FLOW_FUNC_STATUS_REDEPLOYING,
    FLOW_FUNC_SUCCESS,
)
from dflow.flow_func._balance import AffinityPolicy, BalanceConfig
from dflow.flow_func._context import FLOW_FLAG_EOS, FLOW_FLAG_SEG, MetaRunContext
from dflow.flow_func._declarations import (
    FlowFuncInfos,
    FlowFuncRegister,
    init_wrapper,
    proc_wrapper,
)
from dflow.flow_func._logs import FlowFuncLogger, logger
from dflow.flow_func._params import PyMetaParams
from dflow.flow_func._queues import FlowMsgQueue

__all__ = [
    "FLOW_FLAG_EOS",
    "FLOW_FLAG_SEG",
    "FLOW_FUNC_ERR_ATTR_NOT_EXITS",
    "FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH",
    "FLOW_FUNC_ERR_DRV_ERROR",
    "FLOW_FUNC_ERR_EVENT_ERROR",
    "FLOW_FUNC_ERR_MEM_BUF_ERROR",
    "FLOW_FUNC_ERR_PARAM_INVALID",
    "FLOW_FUNC_ERR_QUEUE_ERROR",
    "FLOW_FUNC_ERR_TIME_OUT_ERROR",
    "FLOW_FUNC_ERR_USER_DEFINE_END",
    "FLOW_FUNC_ERR_USER_DEFINE_START",
    "FLOW_FUNC_FAILED",
    "FLOW_FUNC_STATUS_EXIT",
    "FLOW_FUNC_STATUS_REDEPLOYING",
    "FLOW_FUNC_SUCCESS",
    "MSG_TYPE_PICKLED_MSG",
    "MSG_TYPE_RAW_MSG",
    "MSG_TYPE_TENSOR_DATA",
    "MSG_TYPE_TORCH_TENSOR_MSG",
    "MSG_TYPE_USER_DEFINE_START",
    "AffinityPolicy",
    "BalanceConfig",
    "FlowFuncInfos",
    "FlowFuncLogger",
    "FlowFuncRegister",
    "FlowMsg",
    "FlowMsgQueue",
    "MetaRunContext",
    "PyMetaParams",
    "init_wrapper",
    "logger",
    "proc_wrapper",
]
