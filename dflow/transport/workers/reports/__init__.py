"""Brings the log records and warnings of another process to the program. Both are *reports*.

The other process has a copy of the program's `settings`, so what nobody wants costs no more there
than here. The rest is caught (`catching`), crosses as plain values (`records`), and is given to the
program's handlers. A worker's reports go over a socket (`line`), and an actor's with its replies.
"""

from dflow.transport.workers.reports.line import Listener, report_to_parent

__all__ = ["Listener", "report_to_parent"]
