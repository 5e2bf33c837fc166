"""What the compiler knows of ONNX's operators."""

import re
from collections.abc import Container, Sequence
from typing import Final

from onnx import NodeProto

from dflow.device.hardware import Hardware, window_obstacle
from dflow.device.limits import OPERATORS
from dflow.device.whole_model.network import Network, attribute

# The device operators that carry out an ONNX operator, where they do not go by its name.
_RENAMED: Final = {
    "And": "logical_and",
    "AveragePool": "average_pool2d",
    "CastLike": "cast",
    "Clip": "clamp",
    "Conv": "conv2d",
    "ConvTranspose": "conv_transpose2d",
    "CumSum": "cumulative_sum",
    "DepthToSpace": "reshape transpose",
    "Dropout": "identity",
    "Flatten": "reshape",
    "GlobalAveragePool": "average_pool2d",
    "GlobalLpPool": "l2_pool2d",
    "GlobalMaxPool": "max_pool2d",
    "GroupNormalization": "reshape instance_normalization",
    "IsInf": "is_infinite",
    "IsNaN": "is_nan",
    "Less": "lesser",
    "LessOrEqual": "lesser_or_equal",
    "LogSoftmax": "softmax log",
    "LpNormalization": "reduce_l2 div",
    "LpPool": "l2_pool2d",
    "MatMul": "matmul",
    "MaxPool": "max_pool2d",
    "Mean": "add mul",
    "Not": "logical_not",
    "Or": "logical_or",
    "PRelu": "prelu",
    "ReduceProd": "reduce_product",
    "Resize": "resample2d",
    "Round": "round_even",
    "SpaceToDepth": "reshape transpose",
    "Squeeze": "reshape",
    "Sum": "add",
    "Trilu": "triangular",
    "Unsqueeze": "reshape",
    "Upsample": "resample2d",
    "Xor": "logical_xor",
}
# What compilers make of an operator that the device lacks.
_REWRITTEN: Final = {
    "BatchNormalization": "mul add",
    "Clip": "max min",
    "Gemm": "matmul add",
    "GlobalAveragePool": "reduce_mean",
    "GlobalMaxPool": "reduce_max",
    "HardSigmoid": "mul add clamp",
    "LeakyRelu": "mul max",
    "Neg": "mul",
    "Relu": "clamp",
    "Sub": "mul add",
}
# The values of an attribute that the device's operator can follow, the default first.
_SETTINGS: Final[dict[str, tuple[str, tuple[object, ...]]]] = {
    "GatherND": ("batch_dims", (0,)),
    "GlobalLpPool": ("p", (2,)),
    "LpNormalization": ("p", (2,)),
    "LpPool": ("p", (2,)),
    "Pad": ("mode", ("constant", "edge", "reflect")),
    "Resize": ("mode", ("nearest", "linear")),
    "ScatterElements": ("reduction", ("none",)),
    "ScatterND": ("reduction", ("none",)),
}
_MICROSOFT_TWINS: Final = {"Gelu", "QuantizeLinear", "DequantizeLinear"}
_IMAGE_OPERATORS: Final = {name for name in OPERATORS if name.endswith("2d")}

#: They change the shape alone, and cost nothing.
VIEWS: Final = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
#: They read a part of their first input.
LOOKUPS: Final = {"Gather", "GatherElements", "GatherND", "Slice"}
#: Each value that they give is one of their first input's, so it needs no rounding.
MOVES: Final = {
    *VIEWS,
    *LOOKUPS,
    *("DepthToSpace", "Expand", "GlobalMaxPool", "MaxPool", "SpaceToDepth", "Split", "Tile"),
    "Transpose",
}
# Their inputs after the first set the shape of the result.
_SHAPED: Final = {"Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "Upsample"}
#: The shapes of their results can depend on the values of their inputs.
SIZED_BY_DATA: Final = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
RANDOM: Final = {
    *("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"),
    "RandomUniformLike",
}
#: They show that a model was quantized before.
QUANTIZED: Final = re.compile(r"Quantize|Dequantize|QLinear|Integer|NBits|QGemm|QAttention")
#: Their inputs after the first are settings, not tensors on the device.
_CONFIGURED: Final = {
    *_SHAPED,
    *("Clip", "DequantizeLinear", "Dropout", "QuantizeLinear"),
}

#: The chains of operators into which exporters spell out one operator of the device.
SPELLED_OUT: Final = [
    (operator, tuple(chain.split()))
    for operator, chain in (
        ("layer_normalization", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
        ("layer_normalization", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul"),
        ("layer_normalization", "ReduceMean Sub Pow ReduceMean Add Sqrt Div"),
        ("gelu", "Div Erf Add Mul Mul"),
        ("gelu", "Mul Erf Add Mul Mul"),
        ("gelu", "Div Erf Add Mul"),
        ("gelu", "Pow Mul Add Mul Tanh Add Mul"),
        ("hard_swish", "HardSigmoid Mul"),
        *(
            ("hard_swish", f"Add {clip} {rest}")
            for clip in ("Clip", "")  # a quantizer leaves the clipping to the grid
            for rest in ("Mul Div", "Div Mul", "Mul Mul")
        ),
    )
]


def device_operators(node: NodeProto) -> list[str]:
    """The operators that a profile must have to run `node`; none if no device has such."""
    op_type = node.op_type
    if node.domain not in ("", "ai.onnx") and not (
        node.domain == "com.microsoft" and op_type in _MICROSOFT_TWINS
    ):
        return []
    names = _RENAMED.get(op_type) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", op_type).lower()
    return [name for name in names.split() if name in OPERATORS]


def rewritten_as(network: Network, node: NodeProto) -> list[str]:
    """Other device operators that give the same result as `node`, if there are any."""
    if not device_operators(node) or not network.is_float(node.output[0]):
        return []
    second = node.input[1] if len(node.input) > 1 else ""
    match node.op_type:
        case "Div" if second in network.constants:
            return ["mul"]
        case "Pow" if second in network.constants and network.array(second).size == 1:
            power = round(float(network.array(second).item()), 4)
            return {2.0: ["mul"], 3.0: ["mul"], 0.5: ["sqrt"]}.get(power, [])
        case "MatMul" if second in network.constants and len(network.constants[second].dims) == 2:
            return ["gemm"]
    return _REWRITTEN.get(node.op_type, "").split()


def is_hard_swish(network: Network, nodes: Sequence[NodeProto]) -> bool:
    """Whether a chain that begins with Add is `x * clip(x + 3, 0, 6) / 6`."""
    add, *rest = nodes

    def near(value: float | None, target: float) -> bool:
        return value is not None and abs(value - target) <= 0.01 * (target or 1)

    def number(node: NodeProto) -> float | None:
        return network.scalar(node.input[0]) or network.scalar(node.input[1])

    if rest[0].op_type == "Clip":
        clip = rest.pop(0)
        ends = [*map(network.scalar, clip.input[1:])] or [
            attribute(clip, n) for n in ("min", "max")
        ]
        is_clipped = len(ends) == 2 and near(ends[0], 0) and near(ends[1], 6)
    else:
        grid = network.grids.get(add.output[0])
        is_clipped = grid is not None and grid.span[0] == 0 and grid.span[1] < 6.06
    x = {name for name in add.input if name not in network.constants}
    products = [node for node in rest if node.op_type == "Mul" and x.intersection(node.input)]
    sixths = [
        near(network.scalar(node.input[1]), 6)
        if node.op_type == "Div"
        else near(number(node), 1 / 6)
        for node in rest
    ]
    return is_clipped and near(number(add), 3) and len(products) == 1 and any(sixths)


def unsupported_form(network: Network, node: NodeProto, device: Hardware) -> str | None:
    """Why the device's operator cannot stand for this use of the ONNX one, if it cannot."""
    rank = len(network.types[node.input[0]].shape or ())
    if node.op_type in ("Conv", "ConvTranspose"):
        rank = rank or len(network.types[node.input[1]].shape or ())
    if rank > 4 and _IMAGE_OPERATORS.intersection(device_operators(node)):
        return f"it works on {rank - 2} spatial axes, and the device on at most 2"
    if node.op_type in ("Conv", "ConvTranspose"):
        kernel = attribute(node, "kernel_shape") or (network.types[node.input[1]].shape or ())[2:]
        gaps = attribute(node, "dilations") or [1] * len(kernel)
        spans = [((size or 1) - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=False)]
        return window_obstacle(device, spans, attribute(node, "strides", []))
    if node.op_type == "MaxPool" and len(node.output) > 1 and node.output[1]:
        return "the device's pooling gives no indices"
    if node.op_type in _SETTINGS:
        setting, allowed = _SETTINGS[node.op_type]
        value = attribute(node, setting, allowed[0])
        value = value.decode() if isinstance(value, bytes) else value
        if value not in allowed:
            return f"the device's {node.op_type} has no {setting}={value}"
    return None


def operands(node: NodeProto, constants: Container[str]) -> dict[int, str]:
    """The inputs that are tensors on the device, by position."""
    first_only = node.op_type in _CONFIGURED or (
        node.op_type == "Pow" and node.input[1] in constants
    )
    inputs = node.input[:1] if first_only else node.input
    return {index: name for index, name in enumerate(inputs) if name}


def size_operands(node: NodeProto) -> list[str]:
    """The inputs whose values set the shape of the result."""
    if node.op_type in ("ConstantOfShape", "Range"):
        return list(node.input)
    if node.op_type == "Pad":
        return list(node.input[1:2])
    return list(node.input[1:]) if node.op_type in _SHAPED else []


def channel_axis(node: NodeProto, index: int, rank: int) -> int | None:
    """The axis of the output channels, if this input is a matrix of weights or a filter."""
    if rank < 2:
        return None
    match node.op_type, index:
        case "Conv", 1:
            return 0
        case ("ConvTranspose", 1) | ("LSTM" | "GRU", 1 | 2):
            return 1
        case "Gemm", 0:
            return 1 if attribute(node, "transA") else 0
        case "Gemm", 1:
            return 0 if attribute(node, "transB") else 1
        case "MatMul", _:
            return rank - 2 + index
    return None


def is_bias(node: NodeProto, index: int) -> bool:
    """Whether this input goes into the operator's wide accumulator."""
    if node.op_type in ("LSTM", "GRU"):
        return index == 3
    if node.op_type == "BatchNormalization":
        return index > 0
    has_bias = node.op_type in ("Conv", "ConvTranspose", "Gemm") or "Normalization" in node.op_type
    return has_bias and index == 2
