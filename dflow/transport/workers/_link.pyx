"""Both ends of the connection between a process and its worker, and all that crosses it."""

__all__ = [
    "CHANNEL_BYTES",
    "NOTICE_BYTES",
    "Caller",
    "Channel",
    "Flight",
    "Link",
    "Notice",
    "Server",
    "hold_lifeline",
    "signal_descendants",
    "watch_lifeline",
]

include "descendants.pxi"
include "lifeline.pxi"
include "notice.pxi"
include "channel.pxi"
include "packet.pxi"
include "arrays.pxi"
include "values.pxi"
include "caller.pxi"
include "flight.pxi"
include "server.pxi"
