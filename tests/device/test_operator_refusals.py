"""Every operator refuses wrong operands and options at the call, and names its label."""

import inspect

import pytest
from support.device_graphs import evaluate

from dflow.device import DeviceProfile, GraphBuilder, InvalidStateError, create_context
from dflow.device.descriptor import DATA_TYPES
from dflow.device.limits import MAX_RANK, OPERATORS


class T:
    """Stands for an input of this shape and type."""

    def __init__(self, *shape, dtype="float32"):
        self.shape, self.dtype = shape, dtype


def indices(*shape):
    return T(*shape, dtype="int32")


def recurrent(gates, *lead):
    rows = gates * 5
    return {
        "weight": T(*lead, rows, 3),
        "recurrent_weight": T(*lead, rows, 5),
        "hidden_size": 5,
        "bias": T(*lead, rows),
        "recurrent_bias": T(*lead, rows),
    }


IMAGE = T(1, 4, 6, 6)
GRU = {"input": T(4, 2, 3), "steps": 4, "initial_hidden_state": T(1, 2, 5)}
CELL = {"input": T(2, 3), "hidden_state": T(2, 5)}
POOLS = "average_pool2d l2_pool2d max_pool2d"
REDUCTIONS = " ".join(name for name in OPERATORS if name.startswith("reduce_"))

# A valid call of each operator that does not simply take operands of one shape.
VALID = {
    "arg_max arg_min cumulative_sum softmax": {"input": T(2, 3), "axis": 1},
    POOLS + " resample2d": {"input": IMAGE},
    "batch_normalization": {
        "input": T(2, 3),
        "mean": T(3),
        "variance": T(3),
        "scale": T(3),
        "bias": T(3),
    },
    "instance_normalization": {"input": IMAGE, "scale": T(4), "bias": T(4)},
    "layer_normalization": {"input": T(2, 3), "scale": T(3), "bias": T(3)},
    "cast": {"input": T(2, 3), "dtype": "int32"},
    "concat": {"inputs": [T(2, 3), T(2, 3)], "axis": 0},
    "conv2d conv_transpose2d": {"input": IMAGE, "filter": T(4, 4, 3, 3), "bias": T(4)},
    "expand reshape": {"input": T(2, 3), "new_shape": [1, 2, 3]},
    "gather gather_elements gather_nd": {"input": T(2, 2), "indices": indices(1, 2)},
    "scatter_elements": {"input": T(2, 2), "indices": indices(1, 2), "updates": T(1, 2)},
    "scatter_nd": {"input": T(2, 2), "indices": indices(1, 2), "updates": T(1)},
    "gemm": {"a": T(2, 3), "b": T(3, 4), "c": T(4)},
    "matmul": {"a": T(2, 2, 3), "b": T(2, 3, 4)},
    "gru": GRU | recurrent(3, 1),
    "gru_cell": CELL | recurrent(3),
    "lstm": GRU | recurrent(4, 1) | {"peephole_weight": T(1, 15), "initial_cell_state": T(1, 2, 5)},
    "lstm_cell": CELL | recurrent(4) | {"peephole_weight": T(15), "cell_state": T(2, 5)},
    "pad": {"input": T(2, 3), "beginning_padding": [2, 0], "ending_padding": [0, 1]},
    "slice": {"input": T(2, 3), "starts": [0, 1], "sizes": [2, 2]},
    "split": {"input": T(2, 3), "splits": 2},
    "tile": {"input": T(2, 3), "repetitions": [2, 2]},
}

WINDOW = {
    "padding": [[1, 1], [0, 0, 0, -1]],
    "strides": [[1], [1, 0], 2],
    "dilations": [[1, 1, 1], [0, 1]],
}
BAD_AXES = [[2], [-1], [0, 0], [0.5], 1]

# Values of one argument, each of which spoils the valid call.
SPOILERS = {
    "arg_max arg_min cumulative_sum softmax batch_normalization concat split "
    "gather gather_elements scatter_elements": {"axis": [2, -1, 1.0, None, True]},
    REDUCTIONS + " layer_normalization reverse": {"axes": BAD_AXES},
    REDUCTIONS + " arg_max arg_min": {"keep_dimensions": ["no", 2]},
    "arg_max arg_min": {"output_data_type": ["float32", "uint32", "index"]},
    "elu leaky_relu hard_sigmoid linear gemm": {"alpha": ["1", None, float("nan")]},
    "hard_sigmoid linear gemm": {"beta": [float("inf")]},
    "batch_normalization instance_normalization layer_normalization": {"epsilon": ["small"]},
    "instance_normalization": {"layout": ["chwn", "nhwc"]},
    "cast": {"dtype": ["float64", "int4", None]},
    "clamp": {"min_value": ["0"], "max_value": [[1]]},
    "concat": {
        "inputs": [
            [],
            T(2),
            [T(2, 3), T(2, 4)],
            [T(2, 3), T(2)],
            [T(2, 3), indices(2, 3)],
            [T(), T()],
            [1],
        ]
    },
    "conv2d conv_transpose2d": WINDOW
    | {"groups": [0, 3], "input_layout": ["nhwc", "NCHW"], "filter_layout": ["ohwi", "hwc"]},
    "conv2d": {"filter": [T(4, 3, 3, 3), T(4, 4, 7, 1)], "dilations": [[3, 1]]},
    "conv_transpose2d": {
        "output_padding": [[1, 0], [0]],
        "output_sizes": [[9, 8], [7, 8], [8]],
        "padding": [[4, 4, 0, 0]],
    },
    POOLS: WINDOW
    | {
        "window_dimensions": [[7, 1], [0, 1], [2]],
        "layout": ["hwc"],
        "output_shape_rounding": ["up"],
        "output_sizes": [[2, 1], [1]],
    },
    "resample2d": {
        "mode": ["cubic"],
        "scales": [[1], [0, 1], [0.1, 1], [1e308, 1]],
        "sizes": [[0, 1], [2**31, 2]],
        "axes": [[2], [3, 4], [2, 2]],
    },
    "expand": {"new_shape": [[3], [2, 4], [0, 2, 3], [1] * 7 + [2, 3], [2**30, 2, 3]]},
    "reshape": {"new_shape": [[5], [-1], [0, 3], 6, [1] * 8 + [6]]},
    "tile": {"repetitions": [[2], [0, 1], [2**31, 1]]},
    "transpose": {"permutation": [[0], *BAD_AXES, [1, 2]]},
    "triangular": {"diagonal": [0.5, 2**31], "upper": ["yes"]},
    "pad": {
        "beginning_padding": [[1], [-1, 0]],
        "ending_padding": [[0, 0, 0]],
        "mode": ["wrap", "reflection"],
        "value": ["0"],
    },
    "slice": {
        "starts": [[0], [1, 0], [-1, 0]],
        "sizes": [[0, 1], [2, 3]],
        "strides": [[0, 1], [1]],
    },
    "split": {"splits": [0, 3, 2.0, [], [1, 2], [2, 0]]},
    "gather": {"indices": [indices(*[1] * 8)]},
    "gather_elements scatter_elements": {"indices": [indices(2), indices(1, 3)]},
    "gather_nd scatter_nd": {"indices": [indices(1, 3)]},
    "matmul": {"b": [T(2, 4, 4), T(3, 3, 4)]},
    "gemm": {"a_transpose": [True], "b_transpose": [True], "b": [T(4, 4)]},
    "gru lstm": {"steps": [3, -1], "direction": ["both", "up"], "return_sequence": ["all"]},
    "gru gru_cell lstm lstm_cell": {
        "hidden_size": [4, 0],
        "layout": ["abc"],
        "activations": [["relu"], ["gelu"] * 2, ["gelu"] * 3],
    },
    "quantize_linear dequantize_linear": {"scale": [T(3), T(2, 2)]},
}

# Operands that may have any size: all others are tied to the shape of another.
FREE = {"input", "inputs", "filter", "indices"}


def by_operator(table):
    return [(name, value) for names, value in table.items() for name in names.split()]


def valid_call(operator):
    simple = {
        name: T(2, 3, dtype=limits.data_types[0])
        for name, limits in OPERATORS[operator].items()
        if not name.startswith("output")
    }
    return dict(by_operator(VALID)).get(operator, simple)


def call(builder, operator, arguments):
    def resolve(value):
        if isinstance(value, T):
            return builder.input(f"x{len(builder._inputs)}", value.dtype, value.shape)
        return [resolve(item) for item in value] if isinstance(value, list) else value

    resolved = {name: resolve(value) for name, value in arguments.items()}
    return getattr(builder, operator)(**resolved, label="layer 7")


def refuse(builder, operator, changes, match=""):
    with pytest.raises(TypeError, match=f"^{operator} 'layer 7': .*{match}"):
        call(builder, operator, valid_call(operator) | changes)


def operands_of(operator):
    return [(name, t) for name, t in valid_call(operator).items() if isinstance(t, T)]


@pytest.fixture(scope="module")
def context():
    with create_context() as context:
        yield context


@pytest.fixture
def builder(context):
    return GraphBuilder(context)


every_operator = pytest.mark.parametrize("operator", OPERATORS)


def test_the_builder_has_exactly_the_operators_of_the_table():
    methods = {name for name in dir(GraphBuilder) if not name.startswith("_")}
    assert methods - {"input", "constant", "build"} == set(OPERATORS)
    assert len(OPERATORS) == 95
    for operator, operands in OPERATORS.items():
        parameters = inspect.signature(getattr(GraphBuilder, operator)).parameters
        assert {name for name in operands if not name.startswith("output")} <= set(parameters)


@every_operator
def test_wrong_operands_are_refused_and_the_builder_carries_on(context, builder, operator):
    stranger = GraphBuilder(context).input("x", "float32", [1])
    for name, good in operands_of(operator):
        limits = OPERATORS[operator][name]
        refuse(builder, operator, {name: stranger}, f"{name} belongs to another builder")
        refuse(builder, operator, {name: 1.0}, f"{name} must be an Operand")
        for dtype in DATA_TYPES:
            if dtype not in limits.data_types or (limits.same_as and dtype != good.dtype):
                refuse(builder, operator, {name: T(*good.shape, dtype=dtype)}, f"{name} is {dtype}")
        for rank in set(range(MAX_RANK + 1)) - set(range(limits.min_rank, limits.max_rank + 1)):
            wrong = T(*[1] * rank, dtype=good.dtype)
            refuse(builder, operator, {name: wrong}, f"{name} has rank {rank}")
        if (
            name not in FREE
            and len(operands_of(operator)) > 1
            and operator not in ("matmul", "gemm")
        ):
            refuse(builder, operator, {name: T(*good.shape[:-1], 7, dtype=good.dtype)})
    result = call(builder, operator, valid_call(operator))
    builder.build({"y": result[0] if isinstance(result, list) else result})
    with pytest.raises(InvalidStateError):
        getattr(builder, operator)(**valid_call(operator))


@pytest.mark.parametrize(("operator", "spoilers"), by_operator(SPOILERS))
def test_wrong_options_are_refused(builder, operator, spoilers):
    for name, values in spoilers.items():
        for value in values:
            refuse(builder, operator, {name: value})


@pytest.mark.parametrize(
    ("operator", "changes", "problem"),
    [
        ("clamp", {"min_value": 2, "max_value": 1}, "greater than max_value"),
        ("conv2d", {"filter": T(3, 2, 1, 1), "groups": 2}, "3 output channels do not divide"),
        ("gemm", {"c": T(2, 2)}, "does not broadcast to"),
        ("softmax", {"axis": -1}, "never negative"),
        ("add", {"a": T(2**16, 1), "b": T(2**16)}, "elements"),
        ("quantize_linear", {"scale": T(2, 2), "zero_point": indices(2, 2)}, "do not divide"),
        ("quantize_linear", {"scale": T(3), "zero_point": indices(3)}, "rank 1"),
    ],
)
def test_the_error_names_the_problem(builder, operator, changes, problem):
    refuse(builder, operator, changes, problem)


def test_what_the_profile_lacks_is_refused_at_the_call():
    profile = DeviceProfile("tiny", operators=["cast"], data_types=["float32", "int32", "uint8"])
    with create_context(device_profile=profile) as context:
        builder = GraphBuilder(context)
        for operator in set(OPERATORS) - {"cast"}:
            refuse(builder, operator, {}, "'tiny' does not have this operator")
        refuse(builder, "cast", {"dtype": "float16"}, "float16, which the device profile 'tiny'")
        with pytest.raises(TypeError, match="input 'x' is int64, which the device profile"):
            builder.input("x", "int64", [1])
        with pytest.raises(TypeError, match="constant is float16, which the device profile"):
            builder.constant(1, "float16")
        assert evaluate(context, lambda b: b.cast(b.constant(2.5), "uint8")) == 2
