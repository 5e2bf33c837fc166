"""`dflow fit`."""

import argparse
import dataclasses
import os
from pathlib import Path

from dflow.cli.failures import Failed, WrongUse
from dflow.profiler.text import printable, table

SUMMARY = "make a device profile from timings of a real chip"
DESCRIPTION = """\
Fit a device profile's rates to the times that models took on a chip, and say how well it
predicts each model when that one is left out.

The CSV file has the columns model, precision and milliseconds. A model is an ONNX file's
path from the CSV file's folder. Optional columns are shape (as image=1,3,320,320), family
(models that are alike, and are left out together) and chip.

  dflow fit timings.csv --base snapdragon-8-gen3 -o my-chip.json
  dflow check model.onnx --device-profile my-chip.json"""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("timings", metavar="timings.csv")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the new profile")
    parser.add_argument(
        "--base",
        metavar="NAME",
        default="mobile-npu",
        help="the profile whose operators, types and limits the chip has (default: mobile-npu)",
    )
    parser.add_argument("--chip", metavar="NAME", help="take only the rows of this chip")


def run(options: argparse.Namespace) -> int:
    from dflow._extras import require
    from dflow._suggestions import best_guess
    from dflow.device import DeviceProfile
    from dflow.profiler.files import replacing

    if os.path.realpath(options.output) == os.path.realpath(options.timings):
        raise WrongUse(f"the profile would replace {options.timings}; give -o another name")
    require("onnx", "onnx", "Fitting a profile")
    from dflow.device.fitting import measure, solver
    from dflow.device.fitting.table import read_by_chip

    base = DeviceProfile.load(options.base)
    try:
        by_chip = read_by_chip(options.timings, options.chip)
        chip = next(iter(by_chip)) if options.chip is None else options.chip
        if chip not in by_chip:
            mend = best_guess(chip, filter(None, by_chip))
            raise WrongUse(f"{options.timings} has no rows of the chip {chip!r}; {mend}")
        if options.chip is None and len(by_chip) > 1:
            raise WrongUse(f"{options.timings} has rows of {', '.join(by_chip)}; give --chip NAME")
        with replacing(options.output) as file:
            timings = measure.timings(by_chip[chip], base)
            profile, predicted = solver.fit(timings, base)
            name, source = chip or Path(options.output).stem, Path(options.timings).name
            file.write(dataclasses.replace(profile, name=name, source=source).to_json().encode())
    except ValueError as error:
        raise Failed(str(error)) from error

    rows = [["model", "precision", "measured", "predicted", "error"]]
    for (row, *_), seconds in zip(timings, predicted, strict=True):
        times = (f"{each * 1e3:.3f} ms" for each in (row.seconds, seconds))
        error_text = f"{seconds / row.seconds - 1:+.0%}"
        rows.append([Path(str(row.model)).stem, row.precision, *times, error_text])
    assert profile.fitted is not None
    print("Each model as predicted by a fit that left it out:", *table(rows, (0, 1)), sep="\n")
    print(
        f"\nThe median error is {profile.fitted['median_error']:.0%}, and four in five are within "
        f"a factor of {profile.fitted['spread']:.2f}. Wrote {printable(options.output)}."
    )
    return 0
