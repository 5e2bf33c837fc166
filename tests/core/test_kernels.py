"""Every path of the array kernels against NumPy. tests/device/test_quantization.py has the rest."""

import platform
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import layouts, on_every_path, seeds

import dflow
from dflow._core.data import kernels
from dflow.dtypes import AxisScaleOffset, BwScaleOffset, ScaleOffset

DTYPES = [np.dtype(code) for code in "?bBhHiIqQefd"] + [np.dtype(ml_dtypes.bfloat16)]
EDGES = [0, -0.0, 0.5, -1.5, 127.9, 255.5, -129, 65504, 65519.9, 65520, 2**31, 2**63, 2**64, 1e-7]


def cast(array, dtype):
    def call():
        out = np.empty(array.shape, dtype)
        kernels.cast(array, out)
        return out

    return on_every_path(call)


def random_values(dtype, count):
    rng = np.random.default_rng(0)
    if dtype.kind in "iub":
        bits = np.frombuffer(rng.bytes(8 * count), np.int64) >> rng.integers(0, 64, count)
        return bits.astype(dtype)
    wide = rng.normal(size=count) * 10.0 ** rng.integers(-9, 21, count)
    with np.errstate(over="ignore"):
        return np.array([*wide, *EDGES, np.inf, -np.inf, np.nan], np.float64).astype(dtype)


def saturated(value, dtype):
    info = np.iinfo(dtype)
    return 0 if value != value else int(min(max(value, info.min), info.max))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_cast_equals_numpy_and_saturates_where_numpy_is_undefined(source):
    values = random_values(source, 1101)
    for target in DTYPES:
        if source.kind not in "iub" and target.kind in "iu":
            expected = np.array([saturated(x, target) for x in map(float, values)], target)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                expected = values.astype(target)
        result = cast(values, target)
        if target.kind not in "iub":
            result, expected = result.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(result, expected, err_msg=str(target))


def test_every_float16_and_every_tie_between_two_converts_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(cast(halves, np.float32), halves.astype(np.float32))
    finite = halves[:0x7C00].astype(np.float64)
    for dtype in (np.float32, np.float64):
        ties = ((finite[1:] + finite[:-1]) / 2).astype(dtype)
        near = np.concatenate([ties, np.nextafter(ties, dtype(0)), np.nextafter(ties, dtype(1e9))])
        np.testing.assert_array_equal(cast(near, np.float16), near.astype(np.float16))


@given(st.lists(st.integers(0, 13), max_size=4), st.sampled_from("Bhfd"), layouts)
def test_cast_reads_any_strides(shape, code, layout):
    values = np.arange(np.prod(shape, dtype=int)).astype(code).reshape(shape)
    np.testing.assert_array_equal(cast(layout(values), np.float32), values.astype(np.float32))


def test_cast_reads_a_broadcast_array():
    values = np.broadcast_to(np.arange(5, dtype=np.int16)[:, None], (3, 5, 700))
    np.testing.assert_array_equal(cast(values, np.float64), values)


@given(
    st.lists(st.integers(0, 3), max_size=1),
    st.integers(0, 70),
    st.integers(1, 90),
    st.integers(1, 5),
    layouts,
    seeds,
)
def test_normalize_image_equals_numpy_bit_for_bit(batch, height, width, channels, layout, rng):
    image = rng.integers(0, 256, (*batch, height, width, channels), np.uint8)
    mean, std = rng.uniform(0.1, 255, (2, channels)).astype(np.float32)

    def call():
        out = np.empty((*batch, channels, height, width), np.float32)
        kernels.normalize_image(layout(image), mean, std, out)
        return out

    np.testing.assert_array_equal(on_every_path(call), np.moveaxis((image - mean) / std, -1, -3))


IMAGE = np.zeros((2, 2, 3), np.uint8)
PLANES = np.zeros((3, 2, 2), np.float32)
ROW = np.zeros(4, np.float32)
BYTES = np.zeros(4, np.uint8)


@pytest.mark.parametrize(
    ("kernel", "arguments", "error", "text"),
    [
        (kernels.normalize_image, (IMAGE, [0, 0], 1, PLANES), ValueError, "mean has 2 values"),
        (kernels.normalize_image, (IMAGE, 0, [1, 0, 1], PLANES), ValueError, "is zero"),
        (kernels.normalize_image, (IMAGE[0], 0, 1, PLANES), ValueError, "grey image"),
        (kernels.normalize_image, (IMAGE / 2, 0, 1, PLANES), TypeError, "expected uint8"),
        (kernels.normalize_image, (IMAGE, 0, 1, PLANES[:2]), ValueError, "out has shape"),
        (kernels.cast, (ROW, np.zeros(8)[::2]), ValueError, "C-contiguous"),
        (kernels.cast, (ROW, np.frombuffer(bytes(4), np.uint8)), ValueError, "writable"),
        (kernels.cast, (ROW, ROW.view(np.int32)), ValueError, "share memory"),
        (kernels.cast, (ROW.astype(complex), BYTES), TypeError, "real numbers"),
        (kernels.cast, (ROW.astype(">f4"), BYTES), TypeError, "byte order"),
        (kernels.quantize, (ROW, ScaleOffset(1), np.zeros(4)), TypeError, "data type"),
        (kernels.quantize, (ROW, AxisScaleOffset(1, [1]), BYTES), ValueError, "axis"),
        (kernels.quantize, (ROW, AxisScaleOffset(0, [1]), BYTES), ValueError, "channels"),
        (kernels.quantize, (ROW, BwScaleOffset(9, 1), BYTES), ValueError, "bit width"),
        (kernels.dequantize, (BYTES, ScaleOffset(1), np.zeros(4)), TypeError, "expected float32"),
    ],
)
def test_a_kernel_refuses_what_it_cannot_do_safely(kernel, arguments, error, text):
    with pytest.raises(error, match=text):
        kernel(*arguments)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 only")
def test_the_vector_path_is_chosen_where_the_cpu_has_it():
    best = "avx2" if "avx2" in Path("/proc/cpuinfo").read_text().split() else "portable"
    assert kernels._use_path(best) == best


def run_driver(folder, compiler, *flags, emulator=()):
    include = Path(dflow.__file__).parent / "_core" / "include"
    source, program = Path(__file__).with_name("kernel_paths.c"), folder / compiler
    flags = ("-std=gnu11", "-Wall", "-Wextra", "-Werror", *flags)
    subprocess.run([compiler, *flags, f"-I{include}", source, "-o", program], check=True)
    done = subprocess.run([*emulator, program], check=True, stdout=subprocess.PIPE, text=True)
    return dict(line.split() for line in done.stdout.splitlines())


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)
def test_neon_gives_the_same_bits_as_this_cpu_and_no_path_leaves_its_buffers(tmp_path):
    here = run_driver(tmp_path, "cc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    arm = run_driver(tmp_path, "aarch64-linux-gnu-gcc", "-O2", "-static", emulator=["qemu-aarch64"])
    assert "neon" in arm
    assert {*arm.values(), *here.values()} == {here["portable"]}
