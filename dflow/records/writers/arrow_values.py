"""Python's values as Arrow arrays.

pyarrow's own inference goes by the first value, so its answer would depend on where a batch
begins. Here each type of value is converted apart, and the types are then widened to one.
"""

import datetime
import decimal
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from dflow._core.data import Tensor
from dflow.records.writers.base import Unfit, kinds
from dflow.records.writers.values import simpler

MAX_FIELDS = 1000
MAX_NESTING = 30  # Parquet's readers refuse a schema that is much deeper

_ANY_INTEGER = pa.decimal128(20, 0)
_SCALARS = (int, float, bytes, datetime.date, datetime.time, datetime.timedelta, np.generic)


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind))


def widest(types: Iterable[Any]) -> Any:
    """The type that holds the values of all. Raises Unfit."""
    types = list(dict.fromkeys(types))
    try:
        return reduce(_wider, types)
    except pa.ArrowException:
        named = " and ".join(str(each) for each in types if each != pa.null())
        raise Unfit(f"it would have values of the types {named}; give all one type") from None


def _wider(one: Any, other: Any) -> Any:
    """pyarrow's choice, but for the pairs where that cannot hold the values of both."""
    if one == other or pa.null() in (one, other):
        return other if one == pa.null() else one
    pair = one, other
    if all(map(pa.types.is_struct, pair)):
        fields: dict[str, Any] = {}
        for field in chain(one, other):
            fields[field.name] = _wider(fields.get(field.name, pa.null()), field.type)
        _check_fields(len(fields))
        return pa.struct(fields)
    if all(map(is_list, pair)):
        sizes = {getattr(each, "list_size", -1) for each in pair}
        size = sizes.pop() if len(sizes) == 1 else -1
        return pa.list_(_wider(one.value_type, other.value_type), size)
    if set(pair) == {pa.string(), pa.binary()}:
        raise pa.ArrowTypeError("the text would become bytes")
    has_decimals = any(map(pa.types.is_decimal, pair))
    if has_decimals and any(map(pa.types.is_floating, pair)):
        return pa.float64()
    if has_decimals or (pa.uint64() in pair and any(map(pa.types.is_signed_integer, pair))):
        one, other = (_ANY_INTEGER if pa.types.is_integer(each) else each for each in pair)
    schemas = [pa.schema({"": one}), pa.schema({"": other})]
    return pa.unify_schemas(schemas, promote_options="permissive")[0].type


def _check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise Unfit(f"its dicts have over {MAX_FIELDS:,} keys, each a column; give lists of pairs")


def as_array(values: Sequence[Any], depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise Unfit(f"it contains itself, or is nested deeper than {MAX_NESTING} levels")
    found = kinds(values)
    if not found:
        return pa.nulls(len(values))
    kind = next(iter(found))
    is_alike = len(found) == 1 and not issubclass(kind, np.ndarray | datetime.datetime)
    if is_alike and (issubclass(kind, (str, *_SCALARS)) or not any(v is None for v in values)):
        return _alike(values, kind, depth)
    groups: dict[object, list[int]] = {}
    for index, value in enumerate(values):
        groups.setdefault(_group(value), []).append(index)
    arrays = []
    for indexes in groups.values():
        some = [values[index] for index in indexes]
        arrays.append(
            pa.nulls(len(some)) if some[0] is None else _alike(some, type(some[0]), depth)
        )
    if len(arrays) == 1:
        return arrays[0]
    wide = widest(array.type for array in arrays)
    joined = pa.concat_arrays([array.cast(wide) for array in arrays])
    return joined.take(np.argsort(list(chain.from_iterable(groups.values()))))


def _group(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, datetime.datetime):
        return datetime.datetime, value.tzinfo is None
    return type(value)


def _alike(values: Sequence[Any], kind: type, depth: int) -> Any:
    """Of one group. Only scalars may have None among them."""
    if issubclass(kind, np.ndarray):
        return _tensors(np.array(values), depth)
    if issubclass(kind, dict):
        keys = list(dict.fromkeys(chain.from_iterable(values)))
        _check_fields(len(keys))
        fields = [as_array([value.get(key) for value in values], depth + 1) for key in keys]
        if len(set(map(str, keys))) < len(keys):
            raise Unfit("two keys of its dicts are the same as text")
        if not keys:
            return pa.array(values, pa.struct([]))
        return pa.StructArray.from_arrays(fields, list(map(str, keys)))
    if issubclass(kind, tuple):  # a graph's several outputs, which need not be of one type
        names = getattr(kind, "_fields", range(MAX_FIELDS + 1))
        return as_array([dict(zip(names, value, strict=False)) for value in values], depth)
    if issubclass(kind, list):
        return _lists(values, depth)
    if issubclass(kind, str):
        try:
            return pa.array(values, pa.string())
        except UnicodeEncodeError:  # as in the name of a file that is not UTF-8
            return pa.array(
                [v and v.encode(errors="backslashreplace") for v in values], pa.string()
            )
    if issubclass(kind, datetime.datetime):
        return pa.array(values, pa.timestamp("us", None if values[0].tzinfo is None else "UTC"))
    if issubclass(kind, decimal.Decimal):
        return pa.array([value if value.is_finite() else None for value in values])
    if issubclass(kind, _SCALARS):
        return pa.array(values)
    if kind is Tensor or hasattr(kind, "__array__"):
        try:
            arrays = list(map(np.asarray, values))
        except (TypeError, RuntimeError):  # as on a GPU, from where `tolist` fetches it
            pass
        else:
            return as_array(arrays, depth + 1)
    return as_array(list(map(simpler, values)), depth + 1)


def _tensors(stacked: "np.ndarray[Any, Any]", depth: int) -> Any:
    flat = stacked.reshape(-1).astype(stacked.dtype.newbyteorder("="), copy=False)
    array = pa.array(flat) if flat.dtype.kind in "biufmM" else as_array(flat.tolist(), depth + 1)
    for axis in range(stacked.ndim - 1, 0, -1):
        if size := stacked.shape[axis]:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        else:
            count = int(np.prod(stacked.shape[:axis]))
            array = pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), array)
    return array


def _lists(values: Sequence[list[Any]], depth: int) -> Any:
    """Lists of floats that all have one length are vectors."""
    items = as_array(list(chain.from_iterable(values)), depth + 1)
    lengths = list(map(len, values))
    is_vector = len(set(lengths)) == 1 and pa.types.is_floating(items.type)
    if is_vector and all(any(isinstance(x, float | np.floating) for x in v) for v in values):
        return pa.FixedSizeListArray.from_arrays(items, lengths[0])
    return pa.ListArray.from_arrays(np.cumsum([0, *lengths]).astype(np.int32), items)
