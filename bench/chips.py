"""How well fitted profiles predict published timings of models that the fit has not seen.

Each family of models is left out in turn, for each chip. `_chips` says where the timings come from.
"""

import functools
import math

import numpy as np

from bench import _chips
from bench.harness import limit, optional

LEFT_OUT = "on real chips, with each family of models left out"


@functools.cache
def _predictions():
    """For each timing: its chip, precision, time, the prediction, and the factor of its range.

    The range too comes from a fit that has not seen the family.
    """
    from dflow.device.fitting import solver

    rows = []
    for chip, timings in _chips.timings().items():
        for family in dict.fromkeys(each.measurement.family for each in timings):
            own = [each for each in timings if each.measurement.family == family]
            others = [each for each in timings if each.measurement.family != family]
            profile, _ = solver.fit(others, _chips.base(chip))
            for (row, *_), predicted in zip(own, solver.predict(profile, own), strict=True):
                rows.append((chip, row.precision, row.seconds, predicted, profile.fitted["spread"]))
    return rows


def _median_error(precision):
    rows = (row for row in _predictions() if row[1] == precision)
    return 100 * np.median([abs(predicted / real - 1) for _, _, real, predicted, _ in rows])


@limit(f"Median error of the latency at float16, {LEFT_OUT}", at_most=12, unit="%")
def float16():
    return _median_error("float16")


@limit("The same at int8", at_most=18, unit="%")
def int8():
    return _median_error("int8")


@limit("The same at w8a16", at_most=None, unit="%")
def w8a16():
    return _median_error("w8a16")


@limit("Rank correlation for each chip and precision, the median", at_least=0.9, unit="")
def ranking():
    spearman, groups = optional("scipy.stats").spearmanr, {}
    for chip, precision, real, predicted, _ in _predictions():
        groups.setdefault((chip, precision), []).append((real, predicted))
    return np.median([spearman(*zip(*pairs, strict=True))[0] for pairs in groups.values()])


@limit("Timings within the range that should hold four in five", at_least=75, unit="%")
def coverage():
    rows = (row[2:] for row in _predictions())
    return 100 * np.mean([abs(math.log(a / b)) <= math.log(spread) for a, b, spread in rows])
