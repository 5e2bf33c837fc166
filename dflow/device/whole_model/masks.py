"""Finds attention masks, and gives them ranges that leave room for the scores.

A transformer hides a token by adding a huge negative number to its score before a Softmax. Taken
at its word, that number would leave every real score on one integer, or overflow float16. Any
value well below the lowest score hides a token as well.
"""

from collections.abc import Mapping
from typing import Final

from onnx import NodeProto, TensorProto, numpy_helper

from dflow.device.whole_model import operators
from dflow.device.whole_model.network import Network, attribute, writes

#: A constant this low that only feeds a Softmax is a mask.
MASK_VALUE: Final = -1e4
#: Tells a masked score from a real one.
HIDDEN_BELOW: Final = MASK_VALUE / 2
_MARGIN = 16.0  # exp(-16) is less than one level of a 16-bit probability

_JOINS = {"Add", "Where"}
_CARRIES = {*operators.MOVES, *_JOINS, "Cast", "Concat", "Max", "Min", "Pad", "ScatterND", "Trilu"}

Range = tuple[float, float]


def find_masks(network: Network, seen: Mapping[str, Range]) -> set[str]:
    """The tensors that hold masks or masked scores, and that lead to nothing but a Softmax.

    The ranges `seen` in calibration tell which inputs are masks.
    """
    masked = {
        name
        for name, tensor in network.constants.items()
        if any(
            node.op_type in _CARRIES or node.op_type == "Mul" for node in network.consumers[name]
        )
        and _has_mask_value(tensor)
    }
    masked.update(p.name for p in network.inputs if seen.get(p.name, (0, 0))[0] <= MASK_VALUE)
    scored: set[str] = set()
    for node in network.nodes:
        if node.op_type == "ConstantOfShape" and _has_mask_value(attribute(node, "value")):
            masked.update(node.output)
        elif not masked.isdisjoint(node.input) and network.is_float(node.output[0]):
            has_scores = not scored.isdisjoint(node.input)
            if node.op_type in _CARRIES or (node.op_type == "Mul" and not has_scores):
                masked.update(node.output)
                if has_scores or (node.op_type in _JOINS and _scores(network, node, masked)):
                    scored.update(node.output)

    def is_harmless(name: str, consumer: NodeProto) -> bool:
        if consumer.op_type == "Softmax":
            return name in scored
        if consumer.op_type in ("Shape", "Cast") and not network.is_float(consumer.output[0]):
            return True
        return masked.issuperset(consumer.output)

    for name in [*reversed(writes(network.nodes)), *network.constants]:
        consumers = network.consumers[name]
        if name in masked and (
            name in network.output_names or not all(is_harmless(name, node) for node in consumers)
        ):
            masked.remove(name)
    return masked


def mask_ranges(network: Network, masks: set[str], seen: Mapping[str, Range]) -> dict[str, Range]:
    """The ranges to use for `masks`, and for their switches, in place of those `seen`."""
    lowest: dict[str, float] = {}  # of the scores that are not hidden
    for node in network.nodes:
        if masks.intersection(node.output):
            low = sum(lowest.get(name, 0) for name in node.input)
            lows = (seen[name][0] for name in _scores(network, node, masks))
            low += sum(value for value in lows if MASK_VALUE < value < 0)
            lowest.update(dict.fromkeys(node.output, low))
    ranges = {
        name: (0.0, max(seen[name][1] if name in seen else float(network.array(name).max()), 0))
        for name in masks
    }
    final = [n for n in lowest if any(node.op_type == "Softmax" for node in network.consumers[n])]
    # Added to the highest score, a mask must still bring it below the lowest.
    depth = max((ranges[name][1] - lowest[name] for name in final), default=0)
    for name, (_, high) in ranges.items():
        ranges[name] = ((lowest[name] if name in final else -depth) - _MARGIN, high)
    # What multiplies a mask is 0 or 1, even if no calibration sample was padded.
    for node in network.nodes:
        if node.op_type == "Mul" and node.output[0] in masks:
            for name in _scores(network, node, masks):
                ranges[name] = (seen[name][0], max(seen[name][1], 1))
    return ranges


def _scores(network: Network, node: NodeProto, masked: set[str]) -> list[str]:
    floats = filter(network.is_float, node.input)
    return [name for name in floats if name not in masked and name not in network.constants]


def _has_mask_value(tensor: TensorProto | None) -> bool:
    if tensor is None or tensor.data_type != TensorProto.FLOAT:
        return False
    return bool(numpy_helper.to_array(tensor).min(initial=0) <= MASK_VALUE)
