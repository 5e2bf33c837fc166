"""The numbers of the data types."""

from dflow.dtypes import DataType

__all__ = ["DataType"]

globals().update(DataType.__members__)
