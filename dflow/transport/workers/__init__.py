"""Worker processes. `dflow.transport.worker` has their public names.

A worker imports `_child` and what that needs. Only the process that starts it imports `_parent`.
"""
