"""Holds the package that `dflow.compat.install` makes importable as `dataflow`."""
