"""The chips whose profiles ship with dflow, and their published timings.

    DFLOW_CHIP_DATA=FOLDER python -m bench._chips    fits the shipped profiles again

The folder has timings.csv, and in models/ the architectures that it names. It is not part of dflow.
"""

import dataclasses
import functools
import os
import re
from pathlib import Path

from bench.harness import Absent

QUALCOMM = "Qualcomm AI Hub Models, github.com/quic/ai-hub-models at 52c080d"
MLPERF = "MLCommons, MLPerf Tiny v1.4, closed division"

# The device that was timed, and the MiB of memory in the NPU itself. Those sizes are ExecuTorch's
# for the first four, and assumed for the rest.
HEXAGONS = {
    "qcs6490": ("Dragonwing RB3 Gen 2 Vision Kit", 2),
    "sa8295p": ("SA8295P ADP", 8),
    "snapdragon-8-gen3": ("Samsung Galaxy S24", 8),
    "snapdragon-8-elite": ("Samsung Galaxy S25", 8),
    "qcs9075": ("Dragonwing IQ-9075 EVK", 8),
    "sa8775p": ("SA8775P ADP", 8),
    "snapdragon-x-elite": ("Snapdragon X Elite CRD", 8),
}
# What Qualcomm's back ends for ExecuTorch and ONNX Runtime have beyond mobile-npu.
MORE_ON_HEXAGON = """cumulative_sum gather_elements gather_nd gru is_infinite is_nan logical_xor
    lstm round_even scatter_elements scatter_nd sign"""
# What Arm's compiler, Vela, has beyond micro-npu.
MORE_ON_ETHOS = """abs arg_max conv_transpose2d leaky_relu prelu reduce_sum resample2d slice split
    transpose"""


def base(chip):
    """The chip's abilities, with the rates of a generic profile."""
    from dflow.device import DeviceProfile

    if chip == "ethos-u55-256":
        micro = DeviceProfile.load("micro-npu")
        operators = {*micro.operators, *MORE_ON_ETHOS.split()}
        source = f"Renesas EK-RA8P1; {MLPERF}"
        return dataclasses.replace(
            micro, name=chip, operators=operators, channel_multiple=8, source=source
        )
    mobile, (device, mebibytes) = DeviceProfile.load("mobile-npu"), HEXAGONS[chip]
    lacks = {"float16", "int4", "uint4"} if chip == "qcs6490" else set()  # no such time is given
    return dataclasses.replace(
        mobile,
        name=chip,
        operators={*mobile.operators, *MORE_ON_HEXAGON.split()},
        data_types=set(mobile.data_types) - lacks,
        peak_ops={name: rate for name, rate in mobile.peak_ops.items() if name not in lacks},
        max_rank=5,
        channel_multiple=32,
        on_chip_bytes=mebibytes << 20,
        source=f"{device}; {QUALCOMM}",
    )


def family(model):
    """All ResNets of one chip are a family, and so are the MobileNets."""
    name = Path(model).stem.lower()
    return re.search("resnet|mobilenet|$", name)[0] or name


@functools.cache
def timings():
    """Each chip's, ready to fit."""
    from dflow.device.fitting import measure, table

    if not (folder := os.environ.get("DFLOW_CHIP_DATA")):
        raise Absent("DFLOW_CHIP_DATA names no folder of published timings")
    by_chip = table.read_by_chip(Path(folder, "timings.csv"))
    found = {chip: [] for chip in by_chip}
    for model in dict.fromkeys(row.model for rows in by_chip.values() for row in rows):
        network = measure.architecture(model)
        for chip, rows in by_chip.items():
            own = (row._replace(family=family(model)) for row in rows if row.model == model)
            found[chip] += (measure.timing(network, row, base(chip)) for row in own)
    return found


def write_profiles():
    from dflow.device import profile
    from dflow.device.fitting import solver

    for chip, timed in timings().items():
        fitted = dataclasses.replace(solver.fit(timed, base(chip))[0], source=base(chip).source)
        Path(profile.__file__).with_name("profiles").joinpath(f"{chip}.json").write_text(
            fitted.to_json()
        )


if __name__ == "__main__":
    write_profiles()
