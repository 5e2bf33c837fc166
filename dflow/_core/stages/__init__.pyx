"""Stages: each holds and moves the tokens of one step of a graph, under the lock."""

cimport numpy as cnp

__all__ = [
    "BatchStage", "BundleStage", "ExpandingStage", "Gather", "HoldingStage", "Join", "LineStage",
    "LooseStage", "Merge", "NodeStage", "OneToOneStage", "PullStage", "Puller", "QueueStage",
    "PipelineStage", "Rivals", "RowsStage", "Sink", "Source", "TeardownStage",
]

cnp.import_array()

include "queue.pxi"
include "line.pxi"
include "retries.pxi"
include "lateness.pxi"
include "homes.pxi"
include "alarms.pxi"
include "node.pxi"
include "teardown.pxi"
include "one_to_one.pxi"
include "rivals.pxi"
include "expanding.pxi"
include "loose.pxi"
include "holding.pxi"
include "rows.pxi"
include "rounds.pxi"
include "dynamic_batch.pxi"
include "bundles.pxi"
include "pipeline.pxi"
include "pull.pxi"
include "puller.pxi"
include "groups.pxi"
include "join.pxi"
include "merge.pxi"
include "gather.pxi"
include "source.pxi"
include "sink.pxi"
