"""The ways of calling a graph: one call, a map, and feed and fetch."""

cimport numpy as cnp

__all__ = [
    "ALERTED", "Doors", "Entrance", "Feed", "MapIterator", "Ticket", "call", "call_in_turn",
    "code_of", "present", "refuse",
]

cnp.import_array()

include "entrance.pxi"
include "calls.pxi"
include "mapping.pxi"
include "feed.pxi"
include "doors.pxi"
