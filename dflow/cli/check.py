"""`dflow check`."""

import argparse
import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dflow.cli import gates
from dflow.cli.failures import Failed, WrongUse
from dflow.profiler.text import printable

if TYPE_CHECKING:
    from dflow.device import Report
    from dflow.device.hardware import Hardware
    from dflow.device.whole_model.made_up import MadeUp
    from dflow.device.whole_model.network import Network

SUMMARY = "report how an ONNX model would fare on the simulated NPU"
DESCRIPTION = """\
Report which operators fall back to the CPU, whether the model fits, what the precision
costs in accuracy and in which layer, and the modelled latency.

A data file holds samples along the first axis of its arrays: a .npy file for a model with
one input, or a .npz file with an array for each input's name. In a .jsonl file each line
is a sample, as an object by input name. Without data, random inputs stand in, and the
accuracy figures say little.

The exit status is 1 if the model does not fit, if nothing runs on the NPU, if an output
is lost or if a gate is missed; with all the chips, if that is so on each.

  dflow check model.onnx --device-profile all --shape image=1,3,320,320
  dflow check model.onnx --precision int8 --calibration typical.npz --device-profile edge-npu"""

_INTEGERS = ("int8", "w8a16", "w4a16")
_RANDOM_SAMPLES = 4


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="model.onnx")
    parser.add_argument(
        "--precision",
        choices=("float32", "float16", *_INTEGERS, "as-is"),
        help="default: as-is for a quantized model, else float16, or int8 if the profile lacks it",
    )
    parser.add_argument(
        "--calibration", metavar="FILE", help="typical inputs, which the integer precisions need"
    )
    parser.add_argument(
        "--samples", metavar="FILE", help="inputs to measure accuracy on (default: the calibration)"
    )
    parser.add_argument(
        "--shape",
        metavar="NAME=1,3,320,320",
        action="append",
        default=[],
        help="the shape of an input with dynamic axes; give it once for each",
    )
    parser.add_argument(
        "--device-profile",
        metavar="NAME",
        help="a shipped profile, as snapdragon-8-gen3 or edge-npu; a JSON file; or all, to compare "
        "the real chips",
    )
    parser.add_argument("--strict", action="store_true", help="fail if an operator needs the CPU")
    parser.add_argument("--all", action="store_true", help="list every operator and layer")
    parser.add_argument("--json", action="store_true", help="print all of the report as JSON")
    parser.add_argument("--html", metavar="FILE", help="also draw each layer's error and time")
    gates.declare(parser)


def run(options: argparse.Namespace) -> int:
    from dflow._extras import require
    from dflow.profiler.files import replacing

    if options.precision in _INTEGERS and options.calibration is None:
        raise WrongUse(
            f"--precision {options.precision} needs typical inputs to find each tensor's range; "
            "give --calibration FILE"
        )
    given = (options.model, options.calibration, options.samples, options.device_profile)
    if options.html and os.path.realpath(options.html) in map(
        os.path.realpath, filter(None, given)
    ):
        raise WrongUse(f"--html would replace the input {options.html}; give another name")
    require("onnx", "onnx", "Checking a model")
    from dflow.device.whole_model.page import page

    with replacing(options.html) if options.html else contextlib.nullcontext() as file:
        try:
            reports = list(_reports(options))
        except (ValueError, TypeError) as error:
            is_random = "samples[" in str(error) and not (options.samples or options.calibration)
            raise Failed(f"{error}{'; give --samples FILE' * is_random}") from error
        if file:
            file.write(page(reports).encode(errors="backslashreplace"))
    _show(options, reports)
    return int(all(report.problems for report in reports))


def _profiles(name: str | None) -> "list[Hardware]":
    from dflow.device import DeviceProfile

    if name == "all":
        return [each for each in map(DeviceProfile.load, DeviceProfile.shipped()) if each.fitted]
    return [DeviceProfile.load("default" if name is None else name)]


def _reports(options: argparse.Namespace) -> Iterator["Report"]:
    from dflow.device.whole_model.survey import Survey

    profiles, is_one = _profiles(options.device_profile), options.device_profile != "all"
    survey = Survey(options.model, options.precision, options.strict and is_one)
    inputs = _Inputs(options, survey.network)
    made_up = not (options.samples or options.calibration)
    for report in survey.reports(profiles, inputs.calibration, inputs.samples, made_up=made_up):
        problems = [*report.problems, *gates.missed(options, report)]
        if options.strict and (count := sum(each.place == "cpu" for each in report.operators)):
            problems.append(f"{count} operator(s) need the CPU, which --strict forbids")
        shapes = (dataclasses.replace(s, guessed=s.name in inputs.guessed) for s in report.inputs)
        notes = *inputs.notes(calibrated=report.precision in _INTEGERS), *report.notes
        yield dataclasses.replace(
            report, problems=tuple(problems), inputs=tuple(shapes), notes=notes
        )


class _Inputs:
    """The data that the options name, or else random data."""

    def __init__(self, options: argparse.Namespace, network: "Network") -> None:
        from dflow.device.whole_model.made_up import make_up, parse_shapes

        self._options, self._ports = options, network.inputs
        try:
            self._shapes = parse_shapes(options.shape, network.inputs)
        except ValueError as error:
            raise WrongUse(f"--shape: {error}") from None
        self._made_up: MadeUp | None = None
        if not (options.samples or options.calibration):
            try:
                self._made_up = make_up(network, self._shapes, _RANDOM_SAMPLES)
            except ValueError as error:
                if "guessed" in str(error):
                    raise Failed(f"{error}; give --shape NAME=SIZES or --samples FILE") from None
                raise WrongUse(f"{error}; give --samples FILE") from None
        else:
            self.samples()  # a file that cannot be read is said before any work
        self.guessed = self._made_up.guessed if self._made_up else []

    def calibration(self) -> Iterable[Mapping[str, Any]]:
        return self._read(self._options.calibration or self._options.samples, {}, finite=True)

    def samples(self) -> Iterable[Mapping[str, Any]]:
        return self._read(self._options.samples or self._options.calibration, self._shapes)

    def notes(self, *, calibrated: bool) -> Iterator[str]:
        if self._made_up is None:
            if calibrated and not (self._options.samples and self._options.calibration):
                other = "--samples" if self._options.calibration else "--calibration"
                yield f"accuracy was measured on the calibration data; give other data as {other}"
            return
        yield "the inputs were random; give --samples to judge accuracy"
        for name in self.guessed:
            yield f"the shape of {name!r} is a guess; give --shape {name}=SIZES"
        if self._made_up.is_least:
            yield (
                "the model refused every likely shape, so its dynamic axes are 1, and the latency "
                "and memory may be far too low"
            )
        for name, value in self._made_up.choices.items():
            yield f"{name!r} chooses a branch, and its value {value} is a guess; give --samples"

    def _read(
        self, path: str, shapes: Mapping[str, Sequence[int]], *, finite: bool = False
    ) -> Iterable[Mapping[str, Any]]:
        from dflow.cli.samples import read_samples

        if self._made_up:
            return self._made_up.samples
        ports = [
            port._replace(shape=tuple(shapes[port.name])) if port.name in shapes else port
            for port in self._ports
        ]
        return read_samples(path, ports, finite=finite)


def _show(options: argparse.Namespace, reports: Sequence["Report"]) -> None:
    from dflow.device.whole_model.chips import comparison

    is_one = options.device_profile != "all"
    if options.json:
        data = [report.to_dict() for report in reports]
        print(json.dumps(data[0] if is_one else data, indent=2))
        return
    if is_one:
        text = reports[0].format(None) if options.all else reports[0].format()
        text = text.replace("format(rows=None) shows all", "--all shows them")
    else:
        text = comparison(reports)
    print(*map(printable, text.split("\n")), sep="\n")
