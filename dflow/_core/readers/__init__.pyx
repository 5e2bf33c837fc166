"""The ways of calling a graph: one call, a map, and feed and fetch."""

cimport numpy as cnp

__all__ = [
    "ALERTED", "Course", "Doors", "Entrance", "Feed", "MapIterator", "OrderedMap", "Ticket",
    "UnorderedMap", "call", "call_from_node", "code_of", "present", "refuse",
]

cnp.import_array()

include "item_reader.pxi"
include "sprint.pxi"
include "entrance.pxi"
include "calls.pxi"
include "nesting.pxi"
include "mapping.pxi"
include "ordered_map.pxi"
include "unordered_map.pxi"
include "caught.pxi"
include "fed_results.pxi"
include "feed.pxi"
include "doors.pxi"
