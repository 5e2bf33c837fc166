"""The memory that compiling MiniLM to int8 and reporting on it take, each in a fresh process."""

import functools
from pathlib import Path

import numpy as np

from bench.harness import Absent, compare, in_fresh_process, limit, memory_bytes, optional

TOKENS = 128


def _samples(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        ids = rng.integers(1000, 30000, (1, TOKENS))
        yield {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}


def _peak_gigabytes():
    return memory_bytes("VmHWM") / 1e9


def _child(path, count):
    from dflow.device import create_context

    compiled = create_context().compile(path, "int8", _samples(8))
    compiling = _peak_gigabytes()
    Path("/proc/self/clear_refs").write_text("5")  # so that compiling's peak hides no growth
    compiled.report(_samples(count))
    return compiling, _peak_gigabytes()


@functools.cache
def _peaks(count):
    """While compiling, and while reporting on `count` samples."""
    hub = optional("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        raise Absent("MiniLM cannot be downloaded") from error
    return in_fresh_process(_child, path, count)


@limit(f"Peak memory to compile MiniLM and report on 32 × {TOKENS} tokens", at_most=4, unit="GB")
def peak():
    return max(_peaks(32))


@compare(
    "Peak memory of that report on 32 samples",
    peer="2 samples",
    within=1.05,
    unit="GB",
    rounds=1,
    warm_up=False,
)
def growth():
    yield (lambda: _peaks(32)[1]), (lambda: _peaks(2)[1])
