"""The data types and ranks that each operand of each operator may have."""

from typing import Final, NamedTuple

MAX_RANK: Final = 8

FLOATS: Final = ("float32", "float16")
WHOLE_BYTES: Final = (*FLOATS, "int64", "uint64", "int32", "uint32", "int8", "uint8")
_ALL = (*WHOLE_BYTES, "int4", "uint4")
_SIGNED = (*FLOATS, "int64", "int32", "int8")
_WIDE = (*FLOATS, "int64", "uint64", "int32", "uint32")
_QUANTIZED = ("int32", "uint32", "int8", "uint8", "int4", "uint4")
_INDICES = ("int32", "uint32", "int64")


class Limits(NamedTuple):
    """What one operand may be. `same_as` names an earlier operand whose type it must share."""

    data_types: tuple[str, ...]
    min_rank: int = 0
    max_rank: int = MAX_RANK
    same_as: str | None = None


def _of(lead: str, types: tuple[str, ...], **ranks: int | tuple[int, int]) -> dict[str, Limits]:
    """Operands that all have the type of `lead`, each with its rank or range of ranks."""
    table = {}
    for name, rank in ranks.items():
        low, high = (rank, rank) if isinstance(rank, int) else rank
        table[name] = Limits(types, low, high, None if name == lead else lead)
    return table


_ANY = (0, MAX_RANK)
_AXES = (1, MAX_RANK)
_MATRICES = (2, MAX_RANK)
_TRUTH = Limits(("uint8",))


def _unary(types: tuple[str, ...], rank: int | tuple[int, int] = _ANY) -> dict[str, Limits]:
    return _of("input", types, input=rank, output=rank)


def _gather(indices: Limits, output: tuple[int, int]) -> dict[str, Limits]:
    return {**_of("input", WHOLE_BYTES, input=_AXES, output=output), "indices": indices}


def _scatter(updates: tuple[int, int]) -> dict[str, Limits]:
    data = _of("input", WHOLE_BYTES, input=_AXES, updates=updates, output=_AXES)
    return {**data, "indices": Limits(_INDICES, 1)}


_GROUPS: dict[str, dict[str, Limits]] = {
    "add sub mul div max min pow": _of("a", WHOLE_BYTES, a=_ANY, b=_ANY, output=_ANY),
    "equal not_equal greater greater_or_equal lesser lesser_or_equal": {
        **_of("a", WHOLE_BYTES, a=_ANY, b=_ANY),
        "output": _TRUTH,
    },
    "logical_and logical_or logical_xor": {"a": _TRUTH, "b": _TRUTH, "output": _TRUTH},
    "logical_not": {"a": _TRUTH, "output": _TRUTH},
    "is_nan is_infinite": {"a": Limits(FLOATS), "output": _TRUTH},
    "where": {
        "condition": _TRUTH,
        **_of("true_value", WHOLE_BYTES, true_value=_ANY, false_value=_ANY, output=_ANY),
    },
    "abs neg sign relu": _unary(_SIGNED),
    "ceil cos erf exp floor log reciprocal round_even sin sqrt tan": _unary(FLOATS),
    "elu gelu hard_sigmoid hard_swish leaky_relu linear": _unary(FLOATS),
    "sigmoid softplus softsign tanh": _unary(FLOATS),
    "softmax": _unary(FLOATS, _AXES),
    "prelu": _of("input", _SIGNED, input=_ANY, slope=_ANY, output=_ANY),
    "clamp expand pad reverse slice tile": _unary(WHOLE_BYTES),
    "identity reshape transpose": _unary(_ALL),
    "cast": {"input": Limits(WHOLE_BYTES), "output": Limits(WHOLE_BYTES)},
    "concat": _of("inputs", WHOLE_BYTES, inputs=_AXES, output=_AXES),
    "split": _of("input", WHOLE_BYTES, input=_AXES, outputs=_AXES),
    "triangular": _unary(WHOLE_BYTES, _MATRICES),
    "reduce_l1 reduce_max reduce_min reduce_product": _unary(WHOLE_BYTES),
    "reduce_sum reduce_sum_square": _unary(WHOLE_BYTES),
    "reduce_l2 reduce_log_sum reduce_log_sum_exp reduce_mean": _unary(FLOATS),
    "arg_max arg_min": {"input": Limits(WHOLE_BYTES, 1), "output": Limits(("int32", "int64"))},
    "cumulative_sum": _unary(_WIDE, _AXES),
    "matmul": _of("a", FLOATS, a=_MATRICES, b=_MATRICES, output=_MATRICES),
    "gemm": _of("a", FLOATS, a=2, b=2, c=(0, 2), output=2),
    "conv2d conv_transpose2d": _of("input", FLOATS, input=4, filter=4, bias=1, output=4),
    "average_pool2d l2_pool2d": _unary(FLOATS, 4),
    "max_pool2d": _unary(WHOLE_BYTES, 4),
    "resample2d": _unary((*FLOATS, "int8", "uint8"), 4),
    "batch_normalization": _of(
        "input", FLOATS, input=_AXES, mean=1, variance=1, scale=1, bias=1, output=_AXES
    ),
    "instance_normalization": _of("input", FLOATS, input=4, scale=1, bias=1, output=4),
    "layer_normalization": _of("input", FLOATS, input=_ANY, scale=_ANY, bias=_ANY, output=_ANY),
    "gather": _gather(Limits(_INDICES), _ANY),
    "gather_elements": _gather(Limits(_INDICES, 1), _AXES),
    "gather_nd": _gather(Limits(_INDICES, 1), _ANY),
    "scatter_elements": _scatter(_AXES),
    "scatter_nd": _scatter(_ANY),
    "gru": _of(
        "input",
        FLOATS,
        input=3,
        weight=3,
        recurrent_weight=3,
        bias=2,
        recurrent_bias=2,
        initial_hidden_state=3,
        output0=3,
        output1=4,
    ),
    "gru_cell": _of(
        "input",
        FLOATS,
        input=2,
        weight=2,
        recurrent_weight=2,
        hidden_state=2,
        bias=1,
        recurrent_bias=1,
        output=2,
    ),
    "lstm": _of(
        "input",
        FLOATS,
        input=3,
        weight=3,
        recurrent_weight=3,
        bias=2,
        recurrent_bias=2,
        peephole_weight=2,
        initial_hidden_state=3,
        initial_cell_state=3,
        output0=3,
        output1=3,
        output2=4,
    ),
    "lstm_cell": _of(
        "input",
        FLOATS,
        input=2,
        weight=2,
        recurrent_weight=2,
        hidden_state=2,
        cell_state=2,
        bias=1,
        recurrent_bias=1,
        peephole_weight=1,
        output0=2,
        output1=2,
    ),
    "quantize_linear": {
        **_of("input", FLOATS, input=_ANY, scale=_ANY),
        **_of("zero_point", _QUANTIZED, zero_point=_ANY, output=_ANY),
    },
    "dequantize_linear": {
        **_of("input", _QUANTIZED, input=_ANY, zero_point=_ANY),
        **_of("scale", FLOATS, scale=_ANY, output=_ANY),
    },
}

#: Operator name -> operand name -> limits. The names of results start with "output".
OPERATORS: Final[dict[str, dict[str, Limits]]] = dict(
    sorted((name, operands) for names, operands in _GROUPS.items() for name in names.split())
)
