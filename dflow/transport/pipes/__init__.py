"""Pipes between processes. `dflow.transport` has their public names."""
