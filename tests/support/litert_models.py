"""Small LiteRT models, made on the spot."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


class Builder:
    """Tensors are numbers. A size of -1 is dynamic."""

    def __init__(self):
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []

    def tensor(self, name, shape, kind="FLOAT32", *, quantized=None, is_variable=False):
        tensor = schema.TensorT()
        tensor.name, tensor.type = name, getattr(schema.TensorType, kind)
        tensor.shape, tensor.shapeSignature = [abs(size) for size in shape], list(shape)
        tensor.hasRank, tensor.isVariable = True, is_variable
        if quantized:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = ([x] for x in quantized)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, array):
        index = self.tensor("", array.shape, array.dtype.name.upper())
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def add(self, kind, inputs, outputs, options=None, custom=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, kind), custom
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, outputs
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = getattr(schema, f"{options}T")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)

    def sign(self, inputs, outputs):
        """Each is the tensors by their names in the signature."""

        def entry(name, index):
            mapped = schema.TensorMapT()
            mapped.name, mapped.tensorIndex = name, index
            return mapped

        signature = schema.SignatureDefT()
        signature.signatureKey = "serving_default"
        signature.inputs = [entry(*each) for each in inputs.items()]
        signature.outputs = [entry(*each) for each in outputs.items()]
        self.model.signatureDefs = [signature]

    def finish(self, inputs, outputs):
        self.graph.inputs, self.graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def affine(weight):
    """y = x @ weight, for any number of rows."""
    b, (rows, columns) = Builder(), weight.shape
    x, y = b.tensor("x", [-1, rows]), b.tensor("y", [-1, columns])
    b.add("FULLY_CONNECTED", [x, b.constant(weight.T), -1], [y], "FullyConnectedOptions")
    return b.finish([x], [y])


def summing():
    """Adds `x` to its state `h`. `y` is twice the new state."""
    b = Builder()
    h, x, following, y = (b.tensor(name, [-1, 3]) for name in ("h", "x", "h2", "y"))
    b.add("ADD", [h, x], [following], "AddOptions")
    b.add("ADD", [following, following], [y], "AddOptions")
    return b.finish([h, x], [following, y])
