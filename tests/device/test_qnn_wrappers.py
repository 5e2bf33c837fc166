"""QNN's enums and wrappers read back what they were given, and refuse what is wrong."""

import enum

import numpy as np
import pytest
from support.qnn_graphs import op, pairs, tensor

from dflow.device import qnn

PER_AXIS = {"axis": 1, "scale_offset": pairs([0.5, 2], [-1, 3])}


def test_every_enum_has_its_members_at_module_level_and_an_undefined_one():
    kinds = [kind for kind in map(vars(qnn).get, qnn.__all__) if isinstance(kind, enum.EnumMeta)]
    assert len(kinds) == 9
    for kind in kinds:
        assert all(getattr(qnn, member.name) is member for member in kind)
        assert any(member.name.endswith("_UNDEFINED") for member in kind)


@pytest.mark.parametrize(
    ("encoding", "info", "records", "axis"),
    [
        ("UNDEFINED", {}, [], -1),
        ("SCALE_OFFSET", {"scale": 0.5, "offset": -3}, [(0.5, -3)], -1),
        ("BW_SCALE_OFFSET", {"bitwidth": 4, "scale": 0.5, "offset": -3}, [(0.5, -3)], -1),
        ("AXIS_SCALE_OFFSET", PER_AXIS, [(0.5, -1), (2, 3)], 1),
        ("BW_AXIS_SCALE_OFFSET", {"bitwidth": 4, **PER_AXIS}, [(0.5, -1), (2, 3)], 1),
    ],
)
def test_a_tensor_reads_back(encoding, info, records, axis):
    view = qnn.PyQnnTensorWrapper(tensor("t", "NATIVE", [3, 2], "int8", encoding, **info))
    assert (view.GetName(), view.GetDims().tolist()) == ("t", [3, 2])
    assert view.GetDataType() is (
        qnn.QNN_DATATYPE_SFIXED_POINT_8 if info else qnn.QNN_DATATYPE_INT_8
    )
    encodings = view.GetEncodings()
    assert (encodings.data[["scale", "offset"]].tolist(), encodings.axis) == (records, axis)


def test_tensor_lists_are_replaced_and_parameters_appended():
    x, y = tensor("x", "APP_WRITE", [1]), tensor("y", "APP_READ", [1])
    wrapper = op("Conv2d", [y, y], [x], stride=[1, 2], group=3, beta=0.5, tiny=1e-9, on=True)
    wrapper.AddInputTensors([x])
    wrapper.AddOutputTensors([y])
    assert (wrapper.GetInputTensors(), wrapper.GetOutputTensors()) == ([x], [y])
    names = wrapper.GetName(), wrapper.GetPackageName(), wrapper.GetOpType()
    config = wrapper.GetOpConfig()
    assert names == (config["name"], config["packageName"], config["typeName"])
    assert names == ("layer", "qti.aisw", "Conv2d")
    assert config["version"] is qnn.QNN_OPCONFIG_VERSION_1
    assert (config["numOfParams"], config["numOfInputs"], config["numOfOutputs"]) == (5, 1, 1)
    stride, *scalars = config["params"]
    assert [p.scalarParam.value() for p in scalars] == ["3", "0.500000", "1e-09", "1"]
    assert scalars[0].paramType is qnn.QNN_PARAMTYPE_SCALAR
    assert (stride.name, stride.paramType) == ("stride", qnn.QNN_PARAMTYPE_TENSOR)
    assert stride.tensorParam.v2.type is qnn.QNN_TENSOR_TYPE_STATIC
    for wrong_kind in lambda: stride.scalarParam, lambda: scalars[0].tensorParam:
        with pytest.raises(RuntimeError, match="the parameter"):
            wrong_kind()


def test_a_tensors_config_has_its_flags_and_only_its_own_encoding():
    kinds = qnn.QNN_DATATYPE_UFIXED_POINT_8, qnn.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET
    x = qnn.TensorWrapper(
        "x", qnn.QNN_TENSOR_TYPE_APP_WRITE, *kinds, PER_AXIS, 2, [5, 2], [1, 0], np.array([]), False
    )
    y = tensor("y", "APP_READ", [5, 2], "uint8", "SCALE_OFFSET", scale=0.1, offset=-7)
    config = op("Convert", [x], [y]).GetOpConfig()
    (source,), (target,) = config["inputTensors"], config["outputTensors"]
    assert source.version is qnn.QNN_TENSOR_VERSION_2
    assert (source.v2.rank, source.v2.dimensions) == (2, [5, 2])
    assert (source.v2.isDynamicDimensions, target.v2.isDynamicDimensions) == ([1, 0], [0, 0])
    assert source.v2.id != target.v2.id
    by_axis, whole = source.v2.quantizeParams, target.v2.quantizeParams
    assert by_axis.encodingDefinition is qnn.QNN_DEFINITION_DEFINED
    record = by_axis.axisScaleOffsetEncoding
    assert (record.axis, record.numScaleOffsets) == (1, 2)
    assert record.scaleOffset == PER_AXIS["scale_offset"]
    assert whole.scaleOffsetEncoding == qnn.Qnn_ScaleOffset_t(np.float32(0.1), -7)
    for wrong in lambda: by_axis.scaleOffsetEncoding, lambda: whole.axisScaleOffsetEncoding:
        with pytest.raises(RuntimeError, match="the encoding is"):
            wrong()


@pytest.mark.parametrize(
    ("changes", "error", "problem"),
    [
        ({"tensor_type": 1}, TypeError, "Qnn_TensorType_t"),
        ({"encoding": qnn.QNN_DATATYPE_INT_8}, TypeError, "Qnn_QuantizationEncoding_t"),
        ({"rank": 2}, ValueError, "not 2 sizes"),
        ({"dims": [-2]}, ValueError, "0 or more"),
        ({"dynamic_dims": [0, 0]}, ValueError, "2 flags"),
        ({"data": [1, 2, 3]}, ValueError, "3 values"),
        ({"data": [0.5, 1]}, ValueError, "quantize it first"),
        ({"data": [200, 1]}, ValueError, "does not fit"),
        ({"quant_info": {"axis": 0}}, ValueError, "lacks the key 'scale_offset'"),
        ({"quant_info": {"axis": 0, "scale_offset": pairs([1])}}, ValueError, "needs 2"),
        ({"quant_info": {"axis": 0, "scale_offset": pairs([1, 0])}}, ValueError, "positive"),
        ({"quant_info": {"axis": 0, "scale_offset": [1, 2]}}, TypeError, "Qnn_ScaleOffset_t"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(changes, error, problem):
    arguments = {
        "tensor_type": qnn.QNN_TENSOR_TYPE_STATIC,
        "data_type": qnn.QNN_DATATYPE_SFIXED_POINT_8,
        "encoding": qnn.QNN_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET,
        "quant_info": {"axis": 0, "scale_offset": pairs([1, 2])},
        "rank": 1,
        "dims": [2],
        "dynamic_dims": [],
        "data": [1, 2],
        "copy_data": True,
    }
    with pytest.raises(error, match=f"^tensor 'w': .*{problem}"):
        qnn.TensorWrapper("w", **arguments | changes)


@pytest.mark.parametrize(
    ("data_type", "value", "error"),
    [
        (qnn.QNN_DATATYPE_UNDEFINED, {"data": 1}, ValueError),
        (qnn.QNN_DATATYPE_UINT_32, {"data": -1}, ValueError),
        (qnn.QNN_DATATYPE_UINT_32, {"data": "1"}, ValueError),
        (qnn.QNN_DATATYPE_UINT_32, {"value": 1}, TypeError),
        ("uint32", {"data": 1}, TypeError),
    ],
)
def test_a_wrong_scalar_is_refused_by_name(data_type, value, error):
    with pytest.raises(error, match="op 'n': parameter 'axis'"):
        qnn.PyQnnOpWrapper("n", "qti.aisw", "Softmax").AddScalarParam("axis", data_type, value)
