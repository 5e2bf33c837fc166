"""The scheduler. It names no kind of stage: docs/architecture.md follows a message through it."""

__all__ = [
    "Crew", "Runner", "Scheduler", "Stage", "call_as", "current_identity", "current_info",
    "current_is_fed", "live_records", "serve_instance", "serve_pool", "staff_for_native",
]

include "caught.pxi"
include "ledger.pxi"
include "stage.pxi"
include "agenda.pxi"
include "timers.pxi"
include "sending.pxi"
include "checks.pxi"
include "trash.pxi"
include "pool.pxi"
include "thread.pxi"
include "emissions.pxi"
include "runner.pxi"
include "timing.pxi"
include "probes.pxi"
include "execution.pxi"
include "waiting.pxi"
include "snapshot.pxi"
include "scheduler.pxi"
include "workers.pxi"
