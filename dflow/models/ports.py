"""A model's inputs and outputs, and the checks of the values given for them."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflow._core.data import Tensor
from dflow.dtypes import AxisScaleOffset, Encoding, ScaleOffset
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, GraphError


class _Fields(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    is_tensor: bool = True


class Port(_Fields):
    """One input or output. A dynamic axis is None or its name; an unknown rank is `shape=None`.

    Strings have the dtype `object`. So do sequences and maps, which have `is_tensor=False`. An
    `optional` port may have None for its value, and a quantized one has an `encoding`. Those two
    traits are no part of the tuple, which programs may unpack.
    """

    optional: bool = False
    encoding: Encoding | None = None

    def with_traits(self, **traits: object) -> "Port":
        port = Port(*self)
        vars(port).update(vars(self), **{key: value for key, value in traits.items() if value})
        return port

    def _replace(self, **fields: Any) -> "Port":
        return Port(*super()._replace(**fields)).with_traits(**vars(self))

    def __repr__(self) -> str:
        parts = (f"{key}={value!r}" for key, value in (self._asdict() | vars(self)).items())
        return f"Port({', '.join(parts)})"


def encoding_of(
    port: Port, scales: Iterable[float], zero_points: Iterable[int], axis: int
) -> Encoding | None:
    """None if they do not describe quantized integers."""
    if port.dtype.kind not in "iu":
        return None
    factors, offsets = list(map(float, scales)), [-int(point) for point in zero_points]
    try:
        if len(factors) == 1:
            return ScaleOffset(factors[0], *offsets[:1])
        return AxisScaleOffset(axis, factors, offsets or None) if factors else None
    except ValueError:  # such as a scale of 0, which converters write for "none"
        return None


def completed(model: str, ports: Sequence[Port], values: Sequence[Any]) -> tuple[Any, ...]:
    """`values`, and None for each optional input that is left out after them."""
    check_count(model, ports, len(values))
    return (*values, *[None] * (len(ports) - len(values)))


def takes(ports: Sequence[Port], count: int) -> bool:
    return count <= len(ports) and all(port.optional for port in ports[count:])


def check_count(model: str, ports: Sequence[Port], count: int) -> None:
    if not takes(ports, count):
        names = ", ".join(repr(port.name) for port in ports)
        raise GraphError(
            f"{model} takes {len(ports)} input(s) ({names}) but got {count}; "
            "give one value for each, in that order"
        )


def as_input(model: str, port: Port, value: Any) -> Any:
    """`value` as an array of the port's dtype. Lists and scalars are converted; arrays never."""
    if not port.is_tensor or (port.optional and value is None):
        return value
    if isinstance(value, Tensor):
        _check_encoding(model, port, value.encoding)
        value = value.__array__()  # NumPy would take its buffer, in which bfloat16 is uint16
    if port.dtype == object:
        return _as_strings(model, port, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise GraphError(
            f"{model}: input {port.name!r} is not a rectangular array ({error}); "
            "pad its rows to one length",
            SHAPE_INVALID,
        ) from None
    if array.dtype == port.dtype:
        return array
    if array.dtype.kind in "biuf":
        if not array.dtype.isnative and array.dtype.newbyteorder() == port.dtype:
            return array.astype(port.dtype)  # ONNX Runtime would ignore the byte order
        if isinstance(value, int | float | list | tuple | range | np.generic):
            with np.errstate(invalid="ignore"):
                converted = array.astype(port.dtype)
            if port.dtype.kind not in "biu" or np.array_equal(converted, array):
                return converted
            raise _wrong_type(model, port, "values that do not fit", "round or clip them")
    if array.dtype.kind in "OSTU":
        found = "text" if array.dtype.kind != "O" else f"a {type(value).__name__}"
        raise _wrong_type(model, port, found, "pass an array of numbers")
    raise _wrong_type(model, port, f"{array.dtype}", f"convert it with .astype('{port.dtype}')")


def _check_encoding(model: str, port: Port, given: Encoding | None) -> None:
    own = port.encoding
    if not (isinstance(own, ScaleOffset) and isinstance(given, ScaleOffset)):
        return
    if given.offset != own.offset or not math.isclose(given.scale, own.scale, rel_tol=1e-3):
        raise GraphError(
            f"{model}: input {port.name!r} has the encoding {own}, but got a Tensor with {given}; "
            "quantize it with the port's",
            DATATYPE_INVALID,
        )


def _as_strings(model: str, port: Port, value: Any) -> NDArray[np.object_]:
    # ONNX Runtime reads past the items of a fixed-width array, and takes str() of other objects.
    array = np.array(np.asarray(value) if hasattr(value, "__array__") else value, dtype=object)
    for index, item in enumerate(array.flat):
        if isinstance(item, bytes):
            try:
                array.flat[index] = item.decode()
            except UnicodeDecodeError:
                raise _wrong_type(model, port, "bytes that are not UTF-8", "decode them") from None
        elif not isinstance(item, str):
            raise _wrong_type(model, port, type(item).__name__, "pass str or bytes items")
    return array


def _wrong_type(model: str, port: Port, found: str, mend: str) -> GraphError:
    expected = "strings" if port.dtype == object else port.dtype
    return GraphError(
        f"{model}: input {port.name!r} takes {expected} but got {found}; {mend}", DATATYPE_INVALID
    )


def check_shape(model: str, port: Port, shape: tuple[int, ...]) -> None:
    expected = port.shape
    if expected is None:
        return
    if len(shape) == len(expected) - 1:
        mend = "add the batch axis with value[None], or batch the node with DynamicBatch"
    elif len(shape) == len(expected) + 1:
        mend = "remove an axis (DynamicBatch adds one of its own)"
    elif len(shape) != len(expected):
        mend = f"reshape it to {len(expected)} axes"
    else:
        pairs = enumerate(zip(shape, expected, strict=True))
        wrong = [axis for axis, (got, size) in pairs if isinstance(size, int) and got != size]
        if not wrong:
            return
        mend = f"make axis {wrong[0]} of size {expected[wrong[0]]}"
        if wrong == [0]:
            mend += f" (for batches: DynamicBatch({expected[0]}, fill=True))"
    raise GraphError(
        f"{model}: input {port.name!r} has shape {shape}, expected {expected}; {mend}",
        SHAPE_INVALID,
    )


def as_inputs(model: str, ports: Sequence[Port], values: Sequence[Any]) -> list[Any]:
    """Convert and check all of a call's values."""
    values = completed(model, ports, values)
    arrays = [as_input(model, port, value) for port, value in zip(ports, values, strict=True)]
    for port, array in zip(ports, arrays, strict=True):
        if port.is_tensor and array is not None:
            check_shape(model, port, array.shape)
    return arrays


def warn_of_rounding(model: str, inputs: Sequence[Port], declared: Sequence[Port]) -> None:
    """Warn of each float input that is cast to the integer type which the model declares."""
    whole = {port.name: port.dtype for port in declared if port.dtype.kind in "biu"}
    for port in inputs:
        if port.dtype.kind == "f" and port.name in whole:
            warnings.warn(
                f"{model} cannot compute in {port.dtype}, so input {port.name!r} is cast to "
                f"{whole[port.name]} and loses its fractions; check its data_type in "
                "inputs_tensor_desc, where the default is DT_FLOAT",
                stacklevel=2,
            )
