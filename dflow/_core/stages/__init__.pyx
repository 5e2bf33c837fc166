"""Stages: each holds and moves the tokens of one step of a graph, under the lock."""

cimport numpy as cnp

__all__ = [
    "BatchStage", "BundleStage", "ExpandingStage", "Gather", "HoldingStage", "Join", "LooseStage",
    "Merge", "NodeStage", "OneToOneStage", "OrderedStage", "PullStage", "Puller", "QueueStage",
    "RowsStage", "Sink", "Source",
]

cnp.import_array()

include "node.pxi"
include "ordered.pxi"
include "one_to_one.pxi"
include "expanding.pxi"
include "loose.pxi"
include "holding.pxi"
include "rows.pxi"
include "dynamic_batch.pxi"
include "bundles.pxi"
include "pull.pxi"
include "puller.pxi"
include "groups.pxi"
include "join.pxi"
include "merge.pxi"
include "gather.pxi"
include "source.pxi"
include "sink.pxi"
