"""The four array operations. Their arguments are checked at the call, wired or not."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dflow._core.data import Tensor, alloc_tensor
from dflow.dtypes import (
    DT_FLOAT,
    DT_STRING,
    BwAxisScaleOffset,
    BwScaleOffset,
    DType,
    Encoding,
    ScaleOffset,
)
from dflow.errors import DfException, GraphError
from dflow.graph.native_nodes import FlowNative
from dflow.graph.nodes import FlowNode, Port, ReadyPoint
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import Body, Function, NativeBody
from dflow.plan.options import NodeOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray
    from typing_extensions import Unpack

    from dflow.plan.options import OptionKeywords


def normalize_image(
    x: Any, mean: "ArrayLike", std: "ArrayLike", **options: "Unpack[OptionKeywords]"
) -> Any:
    """`(x - mean) / std`, from uint8 (..., H, W, C) to float32 (..., C, H, W).

    `mean` and `std` are one number or one for each channel, in the units of the pixels: for
    statistics of images scaled to 0..1, multiply both by 255.
    """
    from dflow._core.data import kernels

    means, stds = _per_channel("mean", mean), _per_channel("std", std)
    if not np.all(stds > 0):
        raise ValueError(f"std must be positive, not {std!r}")
    if isinstance(x, Port):
        return _wire("normalize_image", x, {"mean": means, "std": stds}, options)
    image = _array("normalize_image", x, options)
    out = _empty((*image.shape[:-3], *image.shape[-1:], *image.shape[-3:-1]), DT_FLOAT)
    kernels.normalize_image(image, means, stds, out)
    return out


def cast(x: Any, dtype: "DTypeLike | DType", **options: "Unpack[OptionKeywords]") -> Any:
    """As `x.astype(dtype)`, except that floats saturate in an integer type, and NaN gives 0."""
    from dflow._core.data import kernels

    wanted = _number_type(dtype)
    if isinstance(x, Port):
        return _wire("cast", x, {"dtype": wanted}, options)
    values = _array("cast", x, options)
    out = _empty(values.shape, wanted)
    kernels.cast(values, out)
    return out


def quantize(
    x: Any, encoding: Encoding, dtype: "DTypeLike | DType", **options: "Unpack[OptionKeywords]"
) -> Any:
    """`clamp(round_half_even(x / scale) - offset)`, as an array of 8, 16 or 32-bit integers."""
    from dflow._core.data import kernels

    stored = _number_type(dtype)
    _check_storage(encoding, stored)
    if isinstance(x, Port):
        kernels.PackedEncoding(encoding, stored.to_numpy())
        return _wire("quantize", x, {**_encoding_params(encoding), "dtype": stored}, options)
    values = _array("quantize", x, options)
    encoding.check(values.shape, stored)
    out = _empty(values.shape, stored)
    kernels.quantize(values, encoding, out)
    return out


def dequantize(
    x: Any, encoding: Encoding | None = None, **options: "Unpack[OptionKeywords]"
) -> Any:
    """`(x + offset) * scale`, as float32. Only a Tensor that carries an encoding needs none."""
    from dflow._core.data import kernels

    if encoding is None and isinstance(x, Tensor):
        encoding = x.encoding
    encoding = _checked(encoding)
    if isinstance(x, Port):
        return _wire("dequantize", x, _encoding_params(encoding), options)
    values = _array("dequantize", x, options)
    encoding.check(values.shape, _number_type(values.dtype))
    out = _empty(values.shape, DT_FLOAT)
    kernels.dequantize(values, encoding, out)
    return out


def _per_channel(name: str, values: "ArrayLike") -> "NDArray[np.float32]":
    try:
        array = np.array(values, np.float32).reshape(-1)
    except (TypeError, ValueError):
        array = np.empty(0, np.float32)
    if not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a finite number, or one for each channel, not {values!r}")
    return array


def _number_type(dtype: Any) -> DType:
    try:
        found = dtype if isinstance(dtype, DType) else DType.from_numpy(dtype)
    except (DfException, TypeError):
        found = DT_STRING
    if found == DT_STRING or dtype is None:
        raise TypeError(f"expected a type of real number, such as np.float32, not {dtype!r}")
    return found


def _checked(encoding: object) -> Encoding:
    if not isinstance(encoding, Encoding):
        raise TypeError(f"expected an encoding such as ScaleOffset(0.5, -128), not {encoding!r}")
    return encoding


def _check_storage(encoding: Encoding, dtype: DType) -> None:
    """As much of `encoding.check` as needs no shape."""
    encoding = _checked(encoding)
    if dtype.to_numpy().kind not in "iu":
        raise TypeError(f"quantized values are stored as integers, not as {dtype.to_numpy()}")
    if isinstance(encoding, BwScaleOffset | BwAxisScaleOffset):
        BwScaleOffset(encoding.bitwidth, 1).check((), dtype)
    else:
        ScaleOffset(1).check((), dtype)


def _encoding_params(encoding: Encoding) -> dict[str, object]:
    from dflow.ops import _nodes

    return _nodes.encoding_params(encoding)


def _array(name: str, x: Any, options: Mapping[str, object]) -> "NDArray[Any]":
    if options:
        NodeOptions().updated(name, options)
    array = np.asarray(x)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _empty(shape: tuple[int, ...], dtype: DType) -> "NDArray[Any]":
    """From the pool, since fresh pages cost more than these kernels do."""
    return alloc_tensor(shape, dtype).numpy()


def _wire(name: str, x: Port, params: Mapping[str, object], options: Mapping[str, object]) -> Any:
    from dflow.ops import _nodes

    NodeOptions().updated(name, options)
    found = FlowNative(_nodes, f"dflow_ops_{name}", 1, 1, params, options)
    return found._add(_Operation(name, found._body, [found._function()]))(x)


class _Operation(ReadyPoint):
    def _describe(self, node: FlowNode) -> tuple[Body, tuple[Function, ...]]:
        """A DynamicBatch is invisible, so an encoding's axis moves past the one that it adds."""
        body, functions = super()._describe(node)
        assert isinstance(body, NativeBody)
        axis = body.params.get("axis", -1)
        assert isinstance(axis, int)
        if axis < 0 or not isinstance(node._options.batch, DynamicBatch):
            return body, functions
        if "blocks" in body.params:
            raise GraphError(
                f"node {node.name!r}: the blocks of a BlockwiseExpansion would run across the "
                "items of a DynamicBatch; leave the batch out"
            )
        return body._replace(params={**body.params, "axis": axis + 1}), functions
