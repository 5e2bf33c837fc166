import subprocess
import sys
from itertools import accumulate
from typing import get_args

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import dflow as df
from dflow import testing, transport


def reaches(strategy, condition):
    search = settings(max_examples=2000, phases=[Phase.generate], derandomize=True)
    return condition(find(strategy, condition, settings=search))


@given(testing.flow_msgs(allow_pickle=True))
def test_the_described_fields_cover_every_byte_in_order(msg):
    data = msg.to_bytes()
    fields = testing.describe(data)
    ends = list(accumulate(field.size for field in fields))
    assert [field.offset for field in fields] == [0, *ends[:-1]] and ends[-1] == len(data)
    assert ("ret_code", 60, 4, msg.get_ret_code()) in fields


@pytest.mark.parametrize("scheme", get_args(df.Encoding))
def test_tensors_come_with_every_encoding(scheme):
    assert reaches(testing.tensors(np.int8), lambda tensor: isinstance(tensor.encoding, scheme))


def test_the_strategies_reach_the_awkward_cases():
    assert reaches(testing.tensors(), lambda tensor: tensor.shape == ())
    assert reaches(testing.tensors(), lambda tensor: 0 in tensor.shape)
    assert reaches(testing.dtypes(), lambda dtype: dtype is df.DT_BF16)
    assert reaches(testing.string_tensors(()), lambda tensor: tensor.tolist()[-1:] == "\0")
    assert reaches(testing.flow_infos(), lambda info: info.data_size == 64)
    assert reaches(testing.flow_msgs(), lambda msg: msg.get_msg_type() >= 1024)


@settings(max_examples=10)
@given(testing.tensors(st.just(df.DT_UINT8), (300, 200), encodings=False))
def test_a_large_shape_can_be_asked_for(tensor):
    assert (tensor.desc, tensor.encoding) == (df.TensorDesc(df.DT_UINT8, [300, 200]), None)


def test_corruption_reaches_inside_the_message():
    data = df.FlowMsg(df.Tensor(["ab", "c"])).to_bytes()

    def refused_at(field):
        def condition(damaged):
            with pytest.raises(df.LayoutError) as caught:
                df.FlowMsg.from_bytes(damaged)
            return len(damaged) == len(data) and caught.value.field == field

        return condition

    for field in "version", "shape", "padding", "strings[1].offset":
        assert reaches(testing.corrupted(data), refused_at(field))


def test_transport_messages_cross_a_pipe_unchanged():
    left, right = transport.pair()

    @settings(max_examples=30)
    @given(testing.transport_messages())
    def cross(message):
        written = left.write(message)
        assert right.receive().result(30) == message
        written.result(30)

    with left, right:
        cross()


def test_only_the_strategies_need_hypothesis():
    program = """
import sys
sys.modules["hypothesis"] = None
from dflow.testing import describe, reference_encode
from dflow.testing import tensors
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert b"dflow.testing.tensors needs the package 'hypothesis'" in done.stderr
