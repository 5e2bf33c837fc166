"""Records where the time goes, and shows it. The machinery is loaded on first use."""

from dflow._core.tracing import mark, record_range, start_range, stop_range
from dflow.profiler.control import Profile, disable_profiler, enable_profiler, profile

__all__ = [
    "Profile",
    "disable_profiler",
    "enable_profiler",
    "mark",
    "profile",
    "record_range",
    "start_range",
    "stop_range",
]
