import pickle

import ml_dtypes
import numpy as np
import pytest

import dflow as df
from dflow.dtypes import DTYPES, DataType
from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID


def blockwise(**changes):
    fields = {"num_blocks_per_axis": 2, "block_scales": [16, 4, 1, 16], **changes}
    return df.BlockwiseExpansion(0, [0.03125, 0.015625], **fields)


def test_types_have_canns_numbers_and_survive_numpy_and_pickle():
    names = "FLOAT FLOAT16 INT8 INT32 UINT8 - INT16 UINT16 UINT32 INT64 UINT64 DOUBLE BOOL STRING"
    expected = {n: f"DT_{name}" for n, name in enumerate(names.split()) if name != "-"}
    assert {n: str(dtype) for n, dtype in DTYPES.items()} == {**expected, 27: "DT_BF16"}
    for number, dtype in DTYPES.items():
        assert dtype.dtype is DataType(number)
        assert df.DType.from_numpy(dtype.to_numpy()) is pickle.loads(pickle.dumps(dtype)) is dtype


@pytest.mark.parametrize("dtype", [None, "no such", complex, object, "V2", ml_dtypes.float8_e5m2])
def test_other_numpy_types_are_refused(dtype):
    with pytest.raises(df.DfException) as caught:
        df.DType.from_numpy(dtype)
    assert caught.value.error_code == DATATYPE_INVALID


def test_a_desc_is_checked_and_equal_by_value():
    desc = df.TensorDesc(df.DT_INT8, (np.int64(2), -1))
    assert {desc} == {df.TensorDesc(df.DT_INT8, [2, -1]), pickle.loads(pickle.dumps(desc))}
    assert desc != df.TensorDesc(df.DT_UINT8, [2, -1])
    for dtype, shape, code in [
        (np.int8, [1], DATATYPE_INVALID),
        (df.DT_INT8, 1, SHAPE_INVALID),
        (df.DT_INT8, [1.0], SHAPE_INVALID),
    ]:
        with pytest.raises(df.DfException) as caught:
            df.TensorDesc(dtype, shape)
        assert caught.value.error_code == code


def test_encodings_are_immutable_values_with_float32_scales():
    encoding = df.AxisScaleOffset(np.int64(1), np.array([0.1, 2]))
    same = df.AxisScaleOffset(1, [np.float32(0.1), 2], (0, 0))
    assert {encoding} == {same, pickle.loads(pickle.dumps(encoding))}
    with pytest.raises(AttributeError, match="immutable"):
        encoding.axis = 0
    assert repr(df.BwScaleOffset(4, 2)) == "BwScaleOffset(bitwidth=4, scale=2.0, offset=0)"
    assert encoding != df.AxisScaleOffset(0, encoding.scales)


@pytest.mark.parametrize("scale", [0, -1, float("inf"), float("nan"), 1e-50, 1e39, 10**400])
def test_a_scale_must_be_a_positive_finite_float32(scale):
    with pytest.raises(ValueError, match="positive and finite"):
        df.ScaleOffset(scale)
    with pytest.raises(ValueError, match=r"scales\[1\]"):
        df.BwAxisScaleOffset(4, 0, [1, scale])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: df.ScaleOffset(1, 2**31), "offset"),
        (lambda: df.BwScaleOffset(0, 1), "bitwidth"),
        (lambda: df.AxisScaleOffset(-1, [1]), "axis"),
        (lambda: df.AxisScaleOffset(0, [1], [0, 0]), "as many offsets"),
        (lambda: blockwise(block_scales=[1, 2, 3]), "need 4 block_scales"),
        (lambda: blockwise(block_scales=[1, 2, 3, 17]), r"1\.\.16"),
        (lambda: blockwise(block_scales=[1, 2, 3, 256], block_scale_bitwidth=8), r"1\.\.255"),
        (lambda: blockwise(block_storage_bits=4), "8 or 16"),
        (lambda: blockwise().check((2, 3)), "equal blocks"),
        (lambda: blockwise().check((3, 4)), "needs 3"),
        (lambda: blockwise().check(()), "lacks"),
        (lambda: df.BwScaleOffset(9, 1).check((), df.DT_INT8), "wider type"),
    ],
)
def test_a_wrong_encoding_says_what_is_wrong(make, words):
    with pytest.raises(ValueError, match=words):
        make()
