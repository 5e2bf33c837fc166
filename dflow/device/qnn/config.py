"""The read-only records that `GetOpConfig` gives, with QNN's field names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dflow.device.qnn import enums
from dflow.device.qnn.quant_info import Qnn_ScaleOffset_t, pairs_of
from dflow.dtypes import Encoding


@dataclass(frozen=True)
class Qnn_AxisScaleOffset_t:
    axis: int
    numScaleOffsets: int
    scaleOffset: list[Qnn_ScaleOffset_t]


@dataclass(frozen=True)
class Qnn_QuantizeParams_t:
    """Asking for the fields of another encoding raises RuntimeError."""

    quantizationEncoding: enums.Qnn_QuantizationEncoding_t
    _encoding: Encoding | None

    @property
    def encodingDefinition(self) -> enums.QnnDefinition:
        return enums.QNN_DEFINITION_DEFINED if self._encoding else enums.QNN_DEFINITION_UNDEFINED

    @property
    def scaleOffsetEncoding(self) -> Qnn_ScaleOffset_t:
        (pair,), _ = self._pairs(enums.QNN_QUANTIZATION_ENCODING_SCALE_OFFSET)
        return pair

    @property
    def axisScaleOffsetEncoding(self) -> Qnn_AxisScaleOffset_t:
        pairs, axis = self._pairs(enums.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET)
        return Qnn_AxisScaleOffset_t(axis, len(pairs), pairs)

    def _pairs(self, kind: enums.Qnn_QuantizationEncoding_t) -> tuple[list[Qnn_ScaleOffset_t], int]:
        if self.quantizationEncoding != kind:
            raise RuntimeError(f"the encoding is {self.quantizationEncoding.name}, not {kind.name}")
        return pairs_of(self._encoding)


@dataclass(frozen=True)
class Qnn_TensorV2_t:
    id: int
    name: str
    type: enums.Qnn_TensorType_t
    dataType: enums.Qnn_DataType_t
    rank: int
    dimensions: list[int]
    isDynamicDimensions: list[int]
    quantizeParams: Qnn_QuantizeParams_t
    dataFormat: int = 0  # dense, in row-major order
    memType: enums.Qnn_TensorMemType_t = enums.QNN_TENSORMEMTYPE_RAW


@dataclass(frozen=True)
class Qnn_Tensor_t:
    v2: Qnn_TensorV2_t
    version: enums.Qnn_TensorVersion_t = enums.QNN_TENSOR_VERSION_2


@dataclass(frozen=True)
class Qnn_Scalar_t:
    dataType: enums.Qnn_DataType_t
    _number: Any

    def value(self) -> str:
        """The number as text. A float has six decimals, or more where it needs them."""
        if not isinstance(self._number, np.floating):
            return str(self._number)
        fixed = f"{self._number:f}"
        return fixed if type(self._number)(fixed) == self._number else str(self._number)


@dataclass(frozen=True)
class Qnn_Param_t:
    """Asking for the other kind of parameter raises RuntimeError."""

    name: str
    _content: Qnn_Scalar_t | Qnn_Tensor_t

    @property
    def paramType(self) -> enums.Qnn_ParamType_t:
        scalar = isinstance(self._content, Qnn_Scalar_t)
        return enums.QNN_PARAMTYPE_SCALAR if scalar else enums.QNN_PARAMTYPE_TENSOR

    @property
    def scalarParam(self) -> Qnn_Scalar_t:
        if not isinstance(self._content, Qnn_Scalar_t):
            raise RuntimeError(f"the parameter {self.name!r} is a tensor; use tensorParam")
        return self._content

    @property
    def tensorParam(self) -> Qnn_Tensor_t:
        if not isinstance(self._content, Qnn_Tensor_t):
            raise RuntimeError(f"the parameter {self.name!r} is a scalar; use scalarParam")
        return self._content
