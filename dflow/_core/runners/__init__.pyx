"""Runners: each calls one kind of user code, outside the lock, and records what comes of it."""

cimport numpy as cnp

__all__ = [
    "BatchRunner", "Batcher", "BundleRunner", "Chunker", "CountBatcher", "Dispatcher", "Driver",
    "FunctionRunner", "MessageRunner", "ModelBatcher", "NativeRunner", "NodeRunner", "PerStream",
    "PipelineRunner", "Station", "StreamMethod", "TeardownRunner", "TimeBatcher", "TimeWindower",
    "UdfRunner", "Windower", "awaited", "copy_message", "retire_instance",
    "send_message", "set_current_info",
]

cnp.import_array()

include "values.pxi"
include "weights.pxi"
include "base.pxi"
include "function.pxi"
include "remote.pxi"
include "pipeline.pxi"
include "stacking.pxi"
include "splitting.pxi"
include "recurrence.pxi"
include "batcher.pxi"
include "model_batcher.pxi"
include "batching.pxi"
include "per_stream.pxi"
include "station.pxi"
include "awaiting.pxi"
include "window.pxi"
include "chunk.pxi"
include "time_window.pxi"
include "count_batch.pxi"
include "time_batch.pxi"
include "native.pxi"
