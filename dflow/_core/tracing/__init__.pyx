"""Records events for the profiler."""

__all__ = [
    "GilSampler", "Recording", "add", "add_copy", "label", "mark", "record_range", "set_hook",
    "start_range", "start_tagged", "stop_range", "switch",
]

include "trace.pxi"
include "gil.pxi"
include "hook.pxi"
