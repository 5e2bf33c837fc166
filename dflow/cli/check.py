"""`dflow check`."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dflow.cli.failures import Failed, WrongUse
from dflow.profiler.text import printable

if TYPE_CHECKING:
    from dflow.models import Port

SUMMARY = "report how an ONNX model would fare on the simulated NPU"
DESCRIPTION = """\
Report which operators fall back to the CPU, whether the model fits, what the precision
costs in accuracy and in which layer, and the modelled latency.

A data file holds samples along the first axis of its arrays: a .npy file for a model with
one input, or a .npz file with an array for each input's name. In a .jsonl file each line
is a sample, as an object by input name. Without data, random inputs stand in, and the
accuracy figures say little. The exit status is 1 if the model does not fit.

  dflow check model.onnx --precision int8 --calibration typical.npz --device-profile edge-npu"""

_PRECISIONS = ("float32", "float16", "int8", "w8a16", "w4a16")
_RANDOM_NOTE = (
    "the inputs were random, with dynamic axes of size 1; give --samples to judge accuracy"
)
_SAME_NOTE = "accuracy was measured on the calibration data; give --samples to measure it on others"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="model.onnx")
    parser.add_argument(
        "--precision", choices=_PRECISIONS, default="float16", help="default: float16"
    )
    parser.add_argument(
        "--calibration", metavar="FILE", help="typical inputs, which the integer precisions need"
    )
    parser.add_argument(
        "--samples", metavar="FILE", help="inputs to measure accuracy on (default: the calibration)"
    )
    parser.add_argument(
        "--device-profile",
        metavar="NAME",
        help="default, mobile-npu, edge-npu, micro-npu, or a JSON file",
    )
    parser.add_argument("--strict", action="store_true", help="fail if an operator needs the CPU")
    parser.add_argument("--all", action="store_true", help="list every operator and layer")
    parser.add_argument("--json", action="store_true", help="print all of the report as JSON")


def run(options: argparse.Namespace) -> int:
    import dataclasses

    from dflow.cli.samples import random_samples, read_samples
    from dflow.device import create_context
    from dflow.models import describe

    is_integer = not options.precision.startswith("float")
    if is_integer and options.calibration is None:
        raise WrongUse(
            f"--precision {options.precision} needs typical inputs to find each tensor's range; "
            "give --calibration FILE"
        )
    measured_on = options.samples or options.calibration
    try:
        with create_context(device_profile=options.device_profile) as context:
            ports: Sequence[Port] = describe(options.model).inputs
            calibration = None
            if is_integer:
                calibration = read_samples(options.calibration, ports, finite=True)
            samples = read_samples(measured_on, ports) if measured_on else random_samples(ports)
            model = context.compile(options.model, options.precision, calibration, options.strict)
            report = model.report(samples)
    except (ValueError, TypeError) as error:
        mend = "" if measured_on or "samples[" not in str(error) else "; give --samples FILE"
        raise Failed(f"{error}{mend}") from error
    if not measured_on or (is_integer and not options.samples):
        note = _SAME_NOTE if measured_on else _RANDOM_NOTE
        report = dataclasses.replace(report, notes=(note, *report.notes))
    if options.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        text = report.format(None) if options.all else report.format()
        text = text.replace("format(rows=None) shows all", "--all shows them")
        print(*map(printable, text.split("\n")), sep="\n")
    return 0 if report.memory.fits else 1
