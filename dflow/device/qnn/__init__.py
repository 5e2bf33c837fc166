"""QNN's tensor and op wrappers, under the names that ExecuTorch's Qualcomm backend uses.

`compile` turns a list of op wrappers into a graph on the simulated device.
"""

from dflow.device.qnn import enums as _enums
from dflow.device.qnn.compiler import compile
from dflow.device.qnn.enums import *  # noqa: F403
from dflow.device.qnn.op_wrappers import QNN_OP_PACKAGE_NAME_QTI_AISW, OpWrapper, PyQnnOpWrapper
from dflow.device.qnn.quant_info import Qnn_ScaleOffset_t
from dflow.device.qnn.tensor_wrappers import PyQnnTensorWrapper, TensorWrapper

__all__ = [
    "QNN_OP_PACKAGE_NAME_QTI_AISW",
    "OpWrapper",
    "PyQnnOpWrapper",
    "PyQnnTensorWrapper",
    "Qnn_ScaleOffset_t",
    "TensorWrapper",
    "compile",
]
__all__ += [name for name in vars(_enums) if name.startswith(("Qnn", "QNN_"))]
