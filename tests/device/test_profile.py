import json
import pickle

import numpy as np
import pytest

from dflow.device import DeviceProfile, GraphBuilder, ProfileError, create_context

SMALL = DeviceProfile("small", ["add", "relu"], ["int8", "float16"], 4096, {"int8": 1e9})


@pytest.mark.parametrize("name", DeviceProfile.shipped())
def test_shipped_profile_survives_a_round_trip(tmp_path, name):
    profile = DeviceProfile.load(name)
    (tmp_path / "copy.json").write_text(profile.to_json())
    assert profile.name == name
    assert DeviceProfile.load(tmp_path / "copy.json") == profile


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_usual_encoding_and_line_ending_reads_the_same(tmp_path, encoding, newline):
    (tmp_path / "p.json").write_text(SMALL.to_json(), encoding, newline=newline)
    assert DeviceProfile.load(tmp_path / "p.json") == SMALL


def test_a_file_of_version_1_opens_for_good(tmp_path):
    (tmp_path / "stored.json").write_text("""{
        "version": 1, "name": "mine", "operators": ["add", "relu"], "data_types": ["int8"],
        "memory_bytes": 4096, "peak_ops": {"int8": 2e12}, "memory_bandwidth": 6e9,
        "transfer_bandwidth": 1e9, "launch_seconds": 3e-4, "preferred_input_layout": "nhwc"
    }""")
    profile = DeviceProfile.load(tmp_path / "stored.json")
    assert (profile.name, profile.preferred_input_layout) == ("mine", "nhwc")
    assert (set(profile.operators), set(profile.data_types)) == ({"add", "relu"}, {"int8"})
    assert (profile.memory_bytes, dict(profile.peak_ops)) == (4096, {"int8": 2e12})
    assert (profile.memory_bandwidth, profile.transfer_bandwidth) == (6e9, 1e9)
    assert profile.launch_seconds == 3e-4


def test_absent_keys_have_the_defaults(tmp_path):
    (tmp_path / "mine.json").write_text('{"memory_bytes": 4e6, "version": 1}')
    assert DeviceProfile.load(tmp_path / "mine.json") == DeviceProfile("mine", memory_bytes=4000000)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "line 1, column 1"),
        (b'{"version": 1,\n "name" 3}', "line 2, column 9"),
        (b'{"version": 1, "name": "\xe9"}', "save it as UTF-8"),
        (b"[]", "one object"),
        (b"{}", "'version' is missing"),
        (b'{"version": 1, "name": "a", "name": "b"}', "'name' occurs twice"),
        ({"version": 2}, "'version' is 2"),
        ({"memory_byte": 1}, "'memory_byte'; did you mean 'memory_bytes'"),
        ({"memory_bytes": "4 GB"}, "'memory_bytes' must be a positive number, not '4 GB'"),
        ({"memory_bandwidth": 0}, "'memory_bandwidth'"),
        ({"launch_seconds": float("nan")}, "'launch_seconds'"),
        ({"operators": "add"}, "'operators' must be a list"),
        ({"operators": ["maxPool2d"]}, "'operators'.*did you mean 'max_pool2d'"),
        ({"data_types": []}, "'data_types' is empty"),
        ({"data_types": [["int8"]]}, "'data_types' has the unknown name"),
        ({"peak_ops": 4e12}, "'peak_ops' must map"),
        ({"peak_ops": {"int8": -1}}, "'peak_ops.int8'"),
        ({"max_rank": 9}, "'max_rank' must be a whole number from 1 to 8"),
        ({"max_kernel": 2.5}, "'max_kernel' must be a whole number"),
        ({"advisory_limits": "no"}, "'advisory_limits' must be true or false"),
        ({"vector_ops": 0}, "'vector_ops' must be a positive"),
        ({"fitted": {"spread": 2}}, "'fitted' must have the keys"),
        ({"preferred_input_layout": "chw"}, "'preferred_input_layout'"),
    ],
)
def test_malformed_profile_names_the_file_and_the_key(tmp_path, content, words):
    if isinstance(content, dict):
        content = json.dumps({"version": 1, **content}).encode()
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ProfileError, match=f"bad.json.*{words}"):
        create_context(device_profile=tmp_path / "bad.json")


def test_unknown_name_lists_the_shipped_profiles():
    with pytest.raises(ProfileError, match="edge-npu, micro-npu"):
        DeviceProfile.load("edge")


def test_a_narrow_profile_shows_in_the_limits_and_is_enforced():
    with create_context(device_profile=SMALL) as context:
        limits = context.op_support_limits()
        ranks = {"min": 0, "max": 8}
        assert limits["add"]["a"] == {"data_types": ["float16", "int8"], "rank_range": ranks}
        assert limits["conv2d"]["filter"] == {"data_types": [], "rank_range": {"min": 4, "max": 4}}
        assert limits["max_tensor_byte_length"] == 4096
        with pytest.raises(TypeError, match="'small' has no float32"):
            context.create_tensor("float32", [1])


def test_modelled_time_is_the_longer_of_arithmetic_and_traffic():
    profile = DeviceProfile(peak_ops={"int8": 100, "float16": 10}, memory_bandwidth=5)
    assert profile.seconds(200, 5, "uint8") == 2
    assert profile.seconds(200, 50, "int8") == 10
    assert profile.seconds(200, 5, "float32") == 20


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("default", (16e12, 60e9, 12e9, 50e-6)),
        ("mobile-npu", (10e12, 30e9, 8e9, 200e-6)),
        ("edge-npu", (2e12, 6e9, 1e9, 300e-6)),
        ("micro-npu", (100e9, 1e9, 400e6, 20e-6)),
    ],
)
def test_the_first_four_profiles_keep_their_rates(name, rates):
    p = DeviceProfile.load(name)
    assert (p.peak_ops["int8"], p.memory_bandwidth, p.transfer_bandwidth, p.launch_seconds) == rates
    assert (p.vector_ops, p.depthwise_ops, p.layer_seconds, p.on_chip_bytes) == (None, None, 0, 0)


def test_a_profile_without_the_later_keys_is_written_and_unpickled_without_them():
    first = json.loads(SMALL.to_json())
    assert len(first) == 10
    stored = DeviceProfile.__new__(DeviceProfile)
    vars(stored).update({key: value for key, value in vars(SMALL).items() if key in first})
    assert pickle.loads(pickle.dumps(stored)) == SMALL


def test_the_builder_keeps_to_a_profiles_rank_kernel_and_stride():
    with create_context(device_profile=DeviceProfile(max_rank=4, max_kernel=5, max_stride=2)) as c:
        assert c.op_support_limits()["add"]["a"]["rank_range"] == {"min": 0, "max": 4}
        b = GraphBuilder(c)
        x, w = b.input("x", "float32", [1, 1, 16, 16]), b.input("w", "float32", [1, 1, 3, 3])
        assert b.conv2d(x, w, dilations=[2, 2], strides=[2, 2]).shape == (1, 1, 6, 6)
        with pytest.raises(TypeError, match=r"rank 5.*allows 4"):
            b.reshape(x, [1, 1, 16, 4, 4])
        with pytest.raises(TypeError, match="kernel spans 7×3, and the profile allows 5"):
            b.conv2d(x, w, dilations=[3, 1])
        with pytest.raises(TypeError, match="stride is 1×3, and the profile allows 2"):
            b.conv_transpose2d(x, w, strides=[1, 3])


@pytest.mark.parametrize("name", ["default", "mobile-npu", "edge-npu", "micro-npu"])
def test_a_builder_may_use_any_rank_on_the_first_four_profiles(caplog, name):
    with create_context(device_profile=name) as context:
        b = GraphBuilder(context)
        x = b.input("x", "int8", [2] * 7)
        (y,) = b.build({"y": b.mul(b.add(x, x), x)}).run(np.full([2] * 7, 3, np.int8))
    assert (y == 18).all()
    warned = ["add: a has rank 7" in record.getMessage() for record in caplog.records]
    assert warned == ([True] if name == "micro-npu" else [])
