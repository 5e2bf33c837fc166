"""The data types."""

from dflow.dtypes import (
    DT_BF16,
    DT_BOOL,
    DT_DOUBLE,
    DT_FLOAT,
    DT_FLOAT16,
    DT_INT8,
    DT_INT16,
    DT_INT32,
    DT_INT64,
    DT_STRING,
    DT_UINT8,
    DT_UINT16,
    DT_UINT32,
    DT_UINT64,
    DTYPES,
    DataType,
    DType,
)

__all__ = [
    "DT_BF16",
    "DT_BOOL",
    "DT_DOUBLE",
    "DT_FLOAT",
    "DT_FLOAT16",
    "DT_INT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT64",
    "DT_STRING",
    "DT_UINT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "DType",
    "get_python_dtype_from_dwrapper_dtype",
]


def get_python_dtype_from_dwrapper_dtype(dwrapper_dtype: DataType) -> DType:
    """The `DT_*` constant of a `data_wrapper.DataType`. Raises ValueError for anything else."""
    return DTYPES[DataType(dwrapper_dtype)]
