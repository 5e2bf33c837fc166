"""Small compiled graphs, loaded from ONNX so that a context is tested apart from the builder."""

from support.onnx_models import counting, from_text

from dflow.device.descriptor import Descriptor

PAIR = Descriptor("int32", [2])
_ADD = from_text("add (int32[2] a, int32[2] b) => (int32[2] sum) { sum = Add(a, b) }")


def adder(context, **options):
    """sum = a + b on pairs of int32. Takes 100 bytes of the device."""
    context._new_builder()
    ports = {"a": PAIR, "b": PAIR}, {"sum": PAIR}
    return context._load(_ADD, *ports, constant_bytes=100, **options)


def counter(context):
    """y = x + turns, one at a time: it runs for ever if `turns` is large."""
    one = Descriptor("float32", [1])
    inputs = {"turns": Descriptor("int64", [1]), "x": one}
    return context._load(counting(), inputs, {"y": one}, constant_bytes=0)
