"""What a GraphProcessPoint's `load_params` and `inputs_tensor_desc` ask of a model."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dflow._suggestions import nearest_few
from dflow.dtypes import DT_STRING, DTYPES
from dflow.errors import GraphError
from dflow.models.ports import Port

_KNOWN_PARAMS = ("input_data_names", "input_shape", "out_nodes")
_TYPES = {dtype.name: dtype for dtype in DTYPES.values()}
_UNKNOWN_RANK = [-2]


class LoadOptions:
    """The parsed options. Their errors name `model`."""

    def __init__(
        self,
        model: str,
        load_params: Mapping[str, str] | None,
        inputs_tensor_desc: Sequence[Mapping[str, Any]] | None,
    ) -> None:
        self.model = model
        params = dict(load_params or {})
        for key, value in params.items():
            if key not in _KNOWN_PARAMS:
                known = ", ".join(_KNOWN_PARAMS)
                warnings.warn(
                    f"{model}: load_params[{key!r}] is ignored; {known} are read", stacklevel=3
                )
            elif not isinstance(value, str):
                raise GraphError(f"{model}: load_params[{key!r}] must be text, not {value!r}")
        self.input_names = _split(params.get("input_data_names", ""), "[,;]")
        self.output_names = _split(params.get("out_nodes", ""), "[,;]")
        self._shapes = [self._parse_shape(e) for e in _split(params.get("input_shape", ""), ";")]
        self._descriptions = list(inputs_tensor_desc or ())

    def key(self) -> object:
        """Plain data that is the same for options which ask the same."""
        return self.input_names, self.output_names, self._shapes, self._descriptions

    def pick(self, key: str, name: str, known: Collection[str]) -> str:
        """The one of `known` that `name` means, with or without the suffix ":0"."""
        for candidate in name, name.removesuffix(":0"), f"{name}:0":
            if candidate in known:
                return candidate
        near = nearest_few(name, known, 5)
        raise GraphError(
            f"{self.model} has no {name!r}, which load_params[{key!r}] names; "
            f"the nearest it has are {near}"
        )

    def inputs(self, declared: Sequence[Port]) -> list[Port]:
        """The model's inputs in the order asked for, with the types and shapes asked for."""
        ports = {port.name: port for port in declared}
        named = [self.pick("input_data_names", name, ports) for name in self.input_names]
        order = list(dict.fromkeys([*named, *ports]))
        by_position = len(order) == len(self._shapes)
        if not by_position and not all(name for name, _ in self._shapes):
            warnings.warn(
                f"{self.model} has the inputs {order}, but {len(self._shapes)} shape(s) are given, "
                "so those with no name are ignored; give one for each, or name them",
                stacklevel=2,
            )
        for position, (name, shape) in enumerate(self._shapes):
            if name or by_position:
                name = self.pick("input_shape", name, ports) if name else order[position]
                ports[name] = ports[name]._replace(shape=shape)
        ordered = [ports[name] for name in order]
        if not self._descriptions:
            return ordered
        if len(self._descriptions) != len(ordered):
            raise GraphError(
                f"{self.model} has the inputs {[port.name for port in ordered]}, but "
                f"inputs_tensor_desc has {len(self._descriptions)} entries; give one for each"
            )
        return [self._override(index, port) for index, port in enumerate(ordered)]

    def _override(self, index: int, port: Port) -> Port:
        entry, where = self._descriptions[index], f"inputs_tensor_desc[{index}]"
        if not isinstance(entry, Mapping):
            raise GraphError(f"{self.model}: {where} must have data_type and shape, not {entry!r}")
        name = str(entry.get("data_type", "DT_FLOAT"))
        if name not in _TYPES:
            raise GraphError(
                f"{self.model}: {where} has the data_type {name!r}; use one of {', '.join(_TYPES)}"
            )
        dtype = np.dtype(object) if _TYPES[name] == DT_STRING else _TYPES[name].to_numpy()
        shape = self._shape(where, entry["shape"]) if "shape" in entry else port.shape
        return Port(port.name, dtype, shape)

    def _parse_shape(self, entry: str) -> tuple[str, tuple[int | None, ...] | None]:
        """Its name is "" if it goes by its position."""
        name, _, sizes = entry.rpartition(":")
        if not all(re.fullmatch(r"-?\d+", size) for size in _split(sizes, ",")):
            raise GraphError(
                f"{self.model}: load_params['input_shape'] has {entry!r}; write 'a:1,3;b:-1,8'"
            )
        return name.strip(), self._shape("input_shape", [int(size) for size in _split(sizes, ",")])

    def _shape(self, where: str, sizes: Any) -> tuple[int | None, ...] | None:
        if isinstance(sizes, list | tuple):
            if list(sizes) == _UNKNOWN_RANK:
                return None
            if all(type(size) is int and -1 <= size < 2**63 for size in sizes):
                return tuple(None if size == -1 else size for size in sizes)
        raise GraphError(
            f"{self.model}: {where} has the shape {sizes!r}; "
            "give a list of sizes, with -1 for a dynamic one"
        )


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in re.split(separator, text) if part.strip()]
