"""The limits that `dflow check` can hold a report to."""

import argparse
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dflow.device import Report


def declare(parser: argparse.ArgumentParser) -> None:
    gates = parser.add_argument_group("gates", "The exit status is 1 if one is missed.")
    gates.add_argument(
        "--min-npu-share",
        metavar="SHARE",
        type=_quantity("a share, as 0.9 or 90%", {"": 1, "%": 0.01}, 0, 1),
        help="of the multiply-adds, as 0.9 or 90%%",
    )
    gates.add_argument(
        "--min-snr",
        metavar="DB",
        type=_quantity("decibels, as 30", {"": 1, "db": 1}, -200, 200),
        help="of every output against float32",
    )
    times = {"": 1e-3, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "s": 1}
    gates.add_argument(
        "--max-latency",
        metavar="MS",
        type=_quantity("a time, as 5, 5ms, 800us or 0.1s", times, 1e-12, math.inf),
        help="the modelled time of a run: milliseconds, or with the unit us, ms or s",
    )


def missed(options: argparse.Namespace, report: "Report") -> Iterator[str]:
    from dflow.device.whole_model.report import decibels, share, time_text, worth_db

    if options.min_npu_share is not None and (report.npu_share or 0) < options.min_npu_share:
        yield (
            f"the NPU does {share(report.npu_share)} of the multiply-adds, and --min-npu-share "
            f"asks for {share(options.min_npu_share)}"
        )
    if options.min_snr is not None:
        if not report.outputs:
            yield "no output is a tensor with values, so --min-snr cannot be judged"
        for output in report.outputs:
            if worth_db(output) < options.min_snr:
                yield (
                    f"the output {output.name!r} has {decibels(worth_db(output))}, and --min-snr "
                    f"asks for {options.min_snr:g} dB"
                )
    if options.max_latency is not None and report.latency.modelled_seconds > options.max_latency:
        yield (
            f"a run takes {time_text(report.latency.modelled_seconds)}, and --max-latency allows "
            f"{time_text(options.max_latency)}"
        )


def _quantity(
    what: str, units: Mapping[str, float], low: float, high: float
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        found = re.fullmatch(r"\s*(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*", text.lower())
        if found and found[2] in units and low <= float(found[1]) * units[found[2]] <= high:
            return float(found[1]) * units[found[2]]
        raise argparse.ArgumentTypeError(f"give {what}, not {text!r}")

    return parse
