"""Benchmarks of dflow beside its peers. Run them with `python -m bench`."""
