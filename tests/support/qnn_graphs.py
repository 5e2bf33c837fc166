"""Short ways to write QNN tensors and ops."""

import numpy as np

from dflow.device import qnn


def data_type(dtype, fixed_point=False):
    dtype = np.dtype(dtype)
    kinds = {"i": "SFIXED_POINT", "u": "UFIXED_POINT"} if fixed_point else {"i": "INT", "u": "UINT"}
    kind = {"f": "FLOAT", "b": "BOOL", **kinds}[dtype.kind]
    return getattr(qnn, f"QNN_DATATYPE_{kind}_{8 * dtype.itemsize}")


def tensor(name, role, dims, dtype="float32", encoding="UNDEFINED", data=(), **quant_info):
    return qnn.TensorWrapper(
        name,
        getattr(qnn, f"QNN_TENSOR_TYPE_{role}"),
        data_type(dtype, fixed_point=encoding != "UNDEFINED"),
        getattr(qnn, f"QNN_QUANTIZATION_ENCODING_{encoding}"),
        quant_info,
        len(dims),
        list(dims),
        [],
        np.asarray(data),
        True,
    )


def pairs(scales, offsets=None):
    return list(map(qnn.Qnn_ScaleOffset_t, scales, offsets or [0] * len(scales)))


def op(op_type, inputs, outputs, name="layer", **params):
    wrapper = qnn.PyQnnOpWrapper(name, "qti.aisw", op_type)
    wrapper.AddInputTensors(inputs)
    wrapper.AddOutputTensors(outputs)
    for key, value in params.items():
        array = np.array(value)
        dtype = {"i": "int32", "f": "float32"}.get(array.dtype.kind, array.dtype)
        if array.ndim:
            wrapper.AddTensorParam(key, data_type(dtype), array.ndim, array.shape, array, True)
        else:
            wrapper.AddScalarParam(key, data_type(dtype), {"data": value})
    return wrapper.GetOpWrapper()
