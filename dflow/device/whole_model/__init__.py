"""Compiles whole ONNX models for the simulated device, and reports how they would fare on it.

Reading:   `loading` makes a `network`, with `branches` flattened and `qdq` lifted out.
Planning:  `planning` runs `partition`, `assignment` and `calibration`; `tuning` searches plans.
Rounding:  `numerics` and `weights` make the graph that `compiler` installs or `export` writes.
Time:      `loads` says what a layer asks, `costs` what a run takes, `likeness` how sure that is.
Reporting: `reporting` runs a `comparison` and fills a `report`; `survey` does so for many chips.

All but `compiled` and `report` need ONNX to be imported.
"""
