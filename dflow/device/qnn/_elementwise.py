"""QNN's element-wise ops and activations."""

import math
from collections.abc import Callable

from dflow.device.builder import GraphBuilder, Operand
from dflow.device.qnn._op import Op, Translation

_B = GraphBuilder


def _fmod(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    """The remainder with the sign of `x`."""
    quotient = b.div(x, y)
    if x.dtype == "float32":
        quotient = b.mul(b.sign(quotient), b.floor(b.abs(quotient)))
    return b.sub(x, b.mul(quotient, y))


def _floor_div(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    quotient = b.div(x, y)
    if x.dtype == "float32":
        return b.floor(quotient)
    if x.dtype.startswith("uint"):
        return quotient
    signs = b.mul(b.sign(b.sub(x, b.mul(quotient, y))), b.sign(y))
    return b.add(quotient, b.clamp(signs, max_value=0))


def _squared_difference(b: GraphBuilder, x: Operand, y: Operand) -> Operand:
    difference = b.sub(x, y)
    return b.mul(difference, difference)


def _atan(b: GraphBuilder, x: Operand) -> Operand:
    """WebNN has no inverse tangent, so solve tan(y) = t by Newton's method, with t in [0, 1]."""
    size = b.abs(x)
    t = b.min(size, b.reciprocal(size))
    y = b.mul(t, b.linear(t, alpha=math.pi / 4 - 1, beta=1))
    for _ in range(3):
        tangent = b.tan(y)
        y = b.sub(y, b.div(b.sub(tangent, t), b.linear(b.mul(tangent, tangent), beta=1)))
    y = b.where(b.greater(size, t), b.linear(y, alpha=-1, beta=math.pi / 2), y)
    return b.mul(y, b.sign(x))


def _asin(b: GraphBuilder, x: Operand) -> Operand:
    cosine = b.sqrt(b.mul(b.linear(x, alpha=-1, beta=1), b.linear(x, beta=1)))
    return _atan(b, b.div(x, cosine))


# In the order of the numbers that the `operation` of ElementWiseBinary and Unary gives them.
_BINARY: dict[str, Callable[..., Operand]] = {
    "Add": _B.add,
    "And": _B.logical_and,
    "Divide": _B.div,
    "Equal": _B.equal,
    "FloorDiv": _floor_div,
    "Fmod": _fmod,
    "Greater": _B.greater,
    "GreaterEqual": _B.greater_or_equal,
    "Less": _B.lesser,
    "LessEqual": _B.lesser_or_equal,
    "Maximum": _B.max,
    "Minimum": _B.min,
    "Mod": lambda b, x, y: b.sub(x, b.mul(_floor_div(b, x, y), y)),
    "Multiply": _B.mul,
    "NotEqual": _B.not_equal,
    "Or": _B.logical_or,
    "Power": _B.pow,
    "SquaredDifference": _squared_difference,
    "Subtract": _B.sub,
    "Xor": _B.logical_xor,
}
_UNARY: dict[str, Callable[..., Operand]] = {
    "Abs": _B.abs,
    "Asin": _asin,
    "Atan": _atan,
    "Ceil": _B.ceil,
    "Cos": _B.cos,
    "Exp": _B.exp,
    "Floor": _B.floor,
    "Log": _B.log,
    "Neg": _B.neg,
    "Not": _B.logical_not,
    "Reciprocal": _B.reciprocal,
    "Round": _B.round_even,
    "Rsqrt": lambda b, x: b.reciprocal(b.sqrt(x)),
    "Sign": _B.sign,
    "Sin": _B.sin,
    "SquareRoot": _B.sqrt,
}


def _plain(function: Callable[..., Operand], arity: int = 1) -> Translation:
    return lambda b, op: function(b, *op.inputs(arity))


def _elu(b: GraphBuilder, op: Op) -> Operand:
    return b.elu(op.input(), alpha=op.number("alpha", 1))


def _hard_sigmoid(b: GraphBuilder, op: Op) -> Operand:
    return b.hard_sigmoid(op.input(), alpha=op.number("alpha", 0.2), beta=op.number("beta", 0.5))


def _relu_min_max(b: GraphBuilder, op: Op) -> Operand:
    return b.clamp(op.input(), min_value=op.number("min_value"), max_value=op.number("max_value"))


def _softplus(b: GraphBuilder, op: Op) -> Operand:
    x, beta, threshold = op.input(), op.number("beta", 1), op.number("threshold", math.inf)
    if beta <= 0:
        raise TypeError(f"the parameter 'beta' must be positive, not {beta}")
    scaled = b.linear(x, alpha=beta)
    smooth = b.linear(b.softplus(scaled), alpha=1 / beta)
    return b.where(b.greater(scaled, b.constant(threshold, x.dtype)), x, smooth)


# In the order of ElementWiseNeuron's `operation`.
_NEURONS: dict[str, Translation] = {
    "Elu": _elu,
    "Gelu": _plain(_B.gelu),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _plain(_B.hard_swish),
    "Relu": _plain(_B.relu),
    "ReluMinMax": _relu_min_max,
    "Sigmoid": _plain(_B.sigmoid),
    "Softplus": _softplus,
    "Tanh": _plain(_B.tanh),
}


def _by_operation(translations: list[Translation]) -> Translation:
    return lambda b, op: op.choice("operation", translations)(b, op)


def _logits(b: GraphBuilder, op: Op) -> tuple[Operand, int]:
    x, beta = op.input(), op.number("beta", 1)
    return x if beta == 1 else b.linear(x, alpha=beta), op.axis(len(x.shape), -1)


def _log_softmax(b: GraphBuilder, op: Op) -> Operand:
    x, axis = _logits(b, op)
    x = b.sub(x, b.reduce_max(x, axes=[axis], keep_dimensions=True))
    return b.sub(x, b.log(b.reduce_sum(b.exp(x), axes=[axis], keep_dimensions=True)))


TRANSLATIONS: dict[str, Translation] = {
    **{f"ElementWise{name}": _plain(function, 2) for name, function in _BINARY.items()},
    **{f"ElementWise{name}": _plain(function) for name, function in _UNARY.items()},
    **_NEURONS,
    "ElementWiseBinary": _by_operation([_plain(function, 2) for function in _BINARY.values()]),
    "ElementWiseUnary": _by_operation([_plain(function) for function in _UNARY.values()]),
    "ElementWiseNeuron": _by_operation(list(_NEURONS.values())),
    "ElementWiseSelect": _plain(_B.where, 3),
    "Prelu": _plain(_B.prelu, 2),
    "Relu1": lambda b, op: b.clamp(op.input(), min_value=-1, max_value=1),
    "Relu6": lambda b, op: b.clamp(op.input(), min_value=0, max_value=6),
    "Softmax": lambda b, op: b.softmax(*_logits(b, op)),
    "LogSoftmax": _log_softmax,
    # The conversion of the input and the output is all that these do.
    **{name: _plain(_B.identity) for name in ("Cast", "Convert", "Dequantize", "Quantize")},
}
