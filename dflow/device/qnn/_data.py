"""QNN's data types in NumPy and on the device."""

import enum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dflow.device.qnn.enums import Qnn_DataType_t

_Enum = TypeVar("_Enum", bound=enum.Enum)

_KINDS = {
    "INT": "int",
    "UINT": "uint",
    "FLOAT": "float",
    "SFIXED_POINT": "int",
    "UFIXED_POINT": "uint",
    "BOOL": "uint",
}


def member(name: str, value: object, kind: type[_Enum]) -> _Enum:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")
    return value


def is_fixed_point(data_type: Qnn_DataType_t) -> bool:
    return "FIXED_POINT" in data_type.name


def numpy_type(data_type: Qnn_DataType_t) -> np.dtype[Any]:
    kind, _, bits = data_type.name.removeprefix("QNN_DATATYPE_").rpartition("_")
    if kind not in _KINDS:
        raise ValueError(f"{data_type.name} has no values; choose a data type")
    return np.dtype(_KINDS[kind] + bits)


def device_type(data_type: Qnn_DataType_t) -> str:
    """WebNN has no 16-bit integers, so those travel as int32."""
    name = numpy_type(data_type).name
    return "int32" if name.endswith("int16") else name


def as_values(data: NDArray[Any], data_type: Qnn_DataType_t) -> NDArray[Any]:
    """`data` in the type's own elements, and itself if it is. Raises ValueError if it cannot be.

    Integers of the same width are taken bit for bit, as QNN takes them.
    """
    target = numpy_type(data_type)
    if data.dtype.kind not in "biuf":
        raise ValueError(f"the data must be numbers, not {data.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        values = data.astype(target, copy=False)
    same_bits = data.dtype.kind != "f" and data.itemsize == target.itemsize
    if target.kind != "f" and not same_bits and not np.array_equal(values, data):
        mend = "quantize it first" if is_fixed_point(data_type) else "choose another type"
        raise ValueError(f"the {data.dtype} data does not fit {data_type.name}; {mend}")
    return values
