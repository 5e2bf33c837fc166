"""Fits a profile to timings: `measure` finds what each timed run asked, and `solver` the rates."""
