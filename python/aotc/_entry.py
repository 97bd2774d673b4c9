"""An entry point's calling convention: that of the module's `forward`."""

import functools
from collections.abc import Mapping
from typing import Any

from aotc import _pytree
from aotc._error import Code, Error


class Entry:
    """Maps a call's arguments to input ports, and output ports to its result."""

    def __init__(
        self, index: int, metadata: Mapping[str, Any], named_tuples: Mapping[str, list[str]]
    ) -> None:
        self.index = index
        self.name: str = metadata["name"]
        self.written = [i for i, port in enumerate(metadata["inputs"]) if port["written"]]
        self.tensor_outputs = [
            i for i, port in enumerate(metadata["outputs"]) if port["kind"] == "TENSOR"
        ]
        self.takes_tensors = any(port["kind"] == "TENSOR" for port in metadata["inputs"])
        self.checks_data: bool = metadata["checks_data"]
        self.uses_seed: bool = metadata["uses_seed"]
        self.complex_inputs, self.complex_outputs = (
            [i for i, port in enumerate(metadata[side]) if port["is_complex"]]
            for side in ("inputs", "outputs")
        )
        self.input_names: list[str] = [port["name"] for port in metadata["inputs"]]
        self._result = _pytree.parse(
            metadata["output_tree"], metadata["output_leaves"], named_tuples
        )
        match _pytree.parse(metadata["input_tree"], metadata["input_leaves"], named_tuples):
            case _pytree.Node(children=[_pytree.Node() as args, _pytree.Node() as kwargs]):
                self._positional_count = len(args.children)
                names = metadata["argument_names"][: len(args.children)]
                names += [f"args_{i}" for i in range(len(names), len(args.children))]
                names += kwargs.keys or []
                self._parameters = dict(zip(names, args.children + kwargs.children, strict=True))
            case _:
                raise Error("the artifact's inputs are not (args, kwargs)", Code.CORRUPT)
        self._is_flat = len(self.input_names) == len(self._parameters) and all(
            isinstance(tree, _pytree.Leaf) and tree.port == i
            for i, tree in enumerate(self._parameters.values())
        )
        self._keywords = list(self._parameters)[self._positional_count :]

    @functools.cached_property
    def build_result(self) -> _pytree.Build:
        """Made at the first call, since the result's types may be imported after the load."""
        return self._result.builder()

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Returns a value for each input port."""
        if self._is_flat and len(args) == self._positional_count and list(kwargs) == self._keywords:
            return [*args, *kwargs.values()]
        ports: list[Any] = [None] * len(self.input_names)
        given = self._bind(args, kwargs)
        for name, tree in self._parameters.items():
            if name not in given:
                if tree.may_be_omitted:
                    continue
                problem = f"argument '{name}' is missing"
                if isinstance(tree, _pytree.Leaf) and tree.port is None:
                    problem += f", and must be {tree.constant!r} as it was at export"
                raise self._usage(problem)
            try:
                tree.flatten(given[name], ports)
            except Error as error:
                if isinstance(tree, _pytree.Leaf):
                    raise
                raise Error(f"argument '{name}': {error}") from None
        return ports

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = list(self._parameters)[: self._positional_count]
        # An archive does not say where the export's keywords stand in `forward`, so one can be
        # passed by position only if there is no other that it could be.
        unfilled = [name for name in self._keywords if name not in kwargs]
        if len(unfilled) == 1:
            names += unfilled
        if len(args) > len(names):
            raise self._usage(f"got {len(args)} positional arguments")
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given:
                raise self._usage(f"argument '{name}' is given twice")
            if name not in self._parameters:
                raise self._usage(f"there is no argument '{name}'")
        return given | kwargs

    def _usage(self, problem: str) -> Error:
        names = list(self._parameters)
        if self._keywords:
            names.insert(self._positional_count, "*")
        return Error(f"{problem}; the model was exported as {self.name}({', '.join(names)})")
