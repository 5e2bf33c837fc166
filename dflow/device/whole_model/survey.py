"""Reports on one model for several devices, with no context and no work done twice."""

import functools
from collections.abc import Callable, Hashable

from dflow.device.hardware import Hardware
from dflow.device.whole_model.calibration import Calibration
from dflow.device.whole_model.loading import is_quantized, load
from dflow.device.whole_model.planning import Plan, Request, make_plan
from dflow.device.whole_model.precision import AS_IS, FLOAT16, FLOAT32, INT8
from dflow.device.whole_model.report import Report
from dflow.device.whole_model.reporting import Trial, report_on, run_trial
from dflow.device.whole_model.samples import Samples
from dflow.models.source import Source, read_onnx, resolve


class Survey:
    """Without a `precision`, a quantized model is taken as it is, and a float one at the first of
    float16, int8 and float32 that each device has."""

    def __init__(self, source: Source, precision: str | None, strict: bool) -> None:
        source = resolve(source)
        self._precision = precision or (AS_IS if is_quantized(read_onnx(source)) else None)
        self._strict = strict
        self._trials: dict[Hashable, Trial] = {}
        self.network = load(source, as_is=self._precision == AS_IS)

    def request_for(self, profile: Hardware) -> Request:
        usual = (p.name for p in (FLOAT16, INT8, FLOAT32) if p.name in profile.data_types)
        return Request(self._precision or next(usual, FLOAT16.name), {}, strict=self._strict)

    def reports(
        self,
        profiles: list[Hardware],
        calibration: Callable[[], Samples],
        samples: Callable[[], Samples],
        *,
        made_up: bool,
    ) -> list[Report]:
        """The two functions give their data afresh at each call."""
        calibrate = functools.cache(lambda: Calibration(self.network, calibration(), "minmax"))
        reports = []
        for profile in profiles:
            plan = make_plan(self.network, profile, self.request_for(profile), calibrate)
            if (key := _numerics(plan)) not in self._trials:
                self._trials[key] = run_trial(plan, samples())
            reports.append(report_on(plan, self._trials[key], made_up=made_up))
        return reports


def _numerics(plan: Plan) -> Hashable:
    """Equal for plans that give equal results."""
    precisions = plan.assignment.precisions
    return tuple(
        (each.name, each.kind, precisions.get(each.name)) for each in plan.assignment.layers
    )
