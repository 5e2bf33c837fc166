"""What gevent or eventlet has replaced in the standard library, if either has."""

import sys


def library() -> str | None:
    """The name of the one that has replaced threads with its own."""
    if has_gevent_replaced("threading"):
        return "gevent"
    eventlet = sys.modules.get("eventlet.patcher")
    return "eventlet" if eventlet is not None and eventlet.is_monkey_patched("thread") else None


def has_gevent_replaced(module: str) -> bool:
    gevent = sys.modules.get("gevent.monkey")
    return gevent is not None and bool(gevent.is_module_patched(module))
