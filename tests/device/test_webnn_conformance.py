"""WebNN's conformance cases, from the folder of JSON files that DFLOW_WEBNN_CASES names."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support.device_graphs import run, storage

from dflow.device import GraphBuilder, create_context

FOLDER = os.environ.get("DFLOW_WEBNN_CASES")
FILES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []

pytestmark = pytest.mark.skipif(not FOLDER, reason="DFLOW_WEBNN_CASES is not set")


def snake_case(name):
    return re.sub(r"[A-Z]+", lambda m: "_" + m[0].lower(), name.replace("NaN", "Nan"))


def special_number(record):
    if "$float" in record:
        return float(record["$float"])
    return int(record["$bigint"]) if "$bigint" in record else record


def to_array(tensor):
    descriptor = tensor["descriptor"]
    with np.errstate(over="ignore"):
        array = np.array(tensor["data"], storage(descriptor["dataType"]))
    return array.reshape(descriptor["shape"])


def run_case(context, graph):
    builder = GraphBuilder(context)
    arrays = {name: to_array(tensor) for name, tensor in graph["inputs"].items()}
    operands = {}
    for name, tensor in graph["inputs"].items():
        dtype = tensor["descriptor"]["dataType"]
        if tensor.get("constant"):
            operands[name] = builder.constant(arrays[name], dtype)
        else:
            operands[name] = builder.input(name, dtype, arrays[name].shape)

    def resolve(value):
        if isinstance(value, list):
            return [resolve(item) for item in value]
        return operands.get(value, value) if isinstance(value, str) else value

    for call in graph["operators"]:
        pairs = [pair for argument in call["arguments"] for pair in argument.items()]
        arguments = [resolve(value) for key, value in pairs if key != "options"]
        options = {snake_case(k): resolve(v) for k, v in dict(pairs).get("options", {}).items()}
        result = getattr(builder, snake_case(call["name"]))(*arguments, **options)
        if isinstance(result, list):
            operands.update(zip(call["outputs"], result, strict=True))
        else:
            operands[call["outputs"]] = result
    outputs = {name: operands[name] for name in graph["expectedOutputs"]}
    for name, tensor in graph["expectedOutputs"].items():
        assert outputs[name].dtype == tensor["descriptor"]["dataType"]
    return run(builder.build(outputs), arrays)


def distance(actual, expected, metric):
    """The largest error, by the cases' own rules."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    pair = actual[differs], expected[differs]
    if np.isnan(pair).any():
        return np.inf
    if metric == "ULP" and expected.dtype.kind == "f":
        pair = [np.abs(x).view(f"i{x.itemsize}") * np.where(x < 0, -1, 1) for x in pair]
    return max(np.abs(pair[0].astype(object) - pair[1].astype(object)), default=0)


def test_the_folder_holds_cases():
    assert FILES


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_case_is_within_its_tolerance(path):
    context = create_context()
    failures = []
    for case in json.loads(path.read_text(), object_hook=special_number)["cases"]:
        results = run_case(context, case["graph"])
        metric, allowed = case["tolerance"]["metric"], case["tolerance"]["value"]
        for name, tensor in case["graph"]["expectedOutputs"].items():
            error = distance(results[name], to_array(tensor), metric)
            if error > allowed:
                failures.append(f"{case['name']}: {error} {metric}, allowed {allowed}")
    context.destroy()
    assert not failures
