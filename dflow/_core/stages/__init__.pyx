"""Stages: each holds and moves the tokens of one step of a graph, under the lock."""

cimport numpy as cnp

__all__ = [
    "BatchStage", "BundleStage", "ExpandingStage", "Gather", "HoldingStage", "Join", "LateSender",
    "LineStage", "LooseStage", "Merge", "NodeStage", "OneToOneStage", "PullStage", "Puller",
    "QueueStage", "Rivals", "RowsStage", "Sink", "Source", "TeardownStage",
    "MOST_TIMED_VALUES", "DuringInput", "LatestInput", "NearestInput", "PreviousInput", "SideInput",
    "SidedJoin", "TimedInput",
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
include "late.pxi"
include "holding.pxi"
include "rows.pxi"
include "rounds.pxi"
include "dynamic_batch.pxi"
include "bundles.pxi"
include "pull.pxi"
include "puller.pxi"
include "groups.pxi"
include "join.pxi"
include "timeline.pxi"
include "sides.pxi"
include "timed_inputs.pxi"
include "feedback.pxi"
include "sided_join.pxi"
include "merge.pxi"
include "gather.pxi"
include "source.pxi"
include "sink.pxi"
