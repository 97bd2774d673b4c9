"""A folder of compiled Dynamo graphs, in which each is found by what it computes."""

import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_structure

from aotc import _native
from aotc._artifact import CompiledArtifact, GraphArtifact
from aotc._compile import compiler_build
from aotc._error import Code, Error
from aotc._fx.compile import settle_options
from aotc._fx.key import key_of
from aotc._fx.modules import globs_in, kept_among
from aotc._fx.nodes import NUMBERS
from aotc._standalone import standalone_compile

_log = logging.getLogger("aotc")

_BUILD_LABEL = "aotc.build"

_Shapes = Literal["from_graph", "from_example_inputs"]


@dataclass(frozen=True)
class Stored:
    """A function that takes and gives what its graph does, and the names of the files it uses."""

    function: Callable[..., Any]
    files: list[str]


def factors_of(options: Mapping[str, Any]) -> dict[str, str]:
    """What the code depends on, besides the graph and torch."""
    settled = settle_options(options)
    names = sorted(settled.keys() - {"cache", "dump", "threads"})
    return {"aotc": _native.version()} | {name: repr(settled[name]) for name in names}


class Store:
    """Compiles and loads each distinct graph at most once.

    Args:
        folder: May be moved or read-only. With None, nothing is read or saved.
        options: As for `standalone_compile`.
        may_compile: If false, a graph that is not in the folder is an error.
    """

    def __init__(self, folder: Path | None, options: Mapping[str, Any], may_compile: bool) -> None:
        self._folder = folder
        self._options = options
        self._factors = factors_of(options)
        self._may_compile = may_compile
        self._artifacts: dict[str, GraphArtifact] = {}

    def get(self, module: GraphModule, inputs: Sequence[Any], is_static: bool, name: str) -> Stored:
        """`is_static` fixes the sizes at those of `inputs`. `name` is only for messages."""
        if any(map(_needs_torch, module.graph.nodes)):
            return self._get_around_torch(module, name)
        shapes: _Shapes = "from_example_inputs" if is_static else "from_graph"
        kept = kept_among(module.graph.nodes, globs_in(self._options))
        settings = (shapes, self._factors, *kept)
        file = f"aotc-{key_of(module, inputs, shapes, settings)}.so"
        if file not in self._artifacts:
            artifact = self._load(file, name) or self._compile(module, inputs, shapes, file)
            results = map_arg(module.graph.output_node().args[0], _example_of)
            artifact._graph.keep_structure(tree_structure(results), takes_trees=False)
            self._artifacts[file] = artifact
        return Stored(self._artifacts[file], [file])

    def _get_around_torch(self, module: GraphModule, name: str) -> Stored:
        """The stretches between the nodes that stay with torch keep their dynamic sizes."""
        stretches: dict[Node, int] = {}
        stretch = 0  # Torch's are odd.
        for node in module.graph.nodes:
            if node.op not in ("placeholder", "output") and _needs_torch(node) != stretch % 2:
                stretch += 1
            stretches[node] = stretch
        whole = split_module(module, module, stretches.__getitem__, keep_original_order=True)
        files = []
        for attribute, part in list(whole.named_children()):
            if attribute.startswith("submod_") and int(attribute.removeprefix("submod_")) % 2 == 0:
                inputs = [_example_of(node) for node in part.graph.find_nodes(op="placeholder")]
                stored = self.get(part, inputs, False, name)
                delattr(whole, attribute)
                setattr(whole, attribute, stored.function)
                files += stored.files
        return Stored(whole, files)

    def _load(self, file: str, name: str) -> GraphArtifact | None:
        if self._folder is None:
            problem = Error("the cache is disabled", Code.IO)
        elif not (self._folder / file).exists():
            problem = Error(f"it is not in {self._folder}", Code.IO)
        else:
            try:
                return self._open(self._folder / file)
            except Error as error:
                _log.warning("cannot use the cached %s: %s", file, error)
                problem = error
        if self._may_compile:
            return None
        raise Error(
            f"cache miss for {name} ({file}), and compiling is forbidden: {problem}\n"
            "  help: fill the cache with the same model and settings, and the same aotc and torch",
            problem.code,
        )

    def _open(self, path: Path) -> GraphArtifact:
        threads = self._options.get("threads", 0)
        libraries = self._options.get("op_library", ())
        found = CompiledArtifact.load(
            path, threads=threads, op_library=libraries, defer_device=True
        )
        if not isinstance(found, GraphArtifact):
            raise Error(f"{path} is not from standalone_compile", Code.INCOMPATIBLE)
        labels = {label["key"]: label["value"] for label in found.metadata()["labels"]}
        # A replica that cannot compile has no build of its own to prefer.
        if self._may_compile and compiler_build() not in (None, labels.get(_BUILD_LABEL)):
            raise Error("another build of aotc compiled it", Code.INCOMPATIBLE)
        return found

    def _compile(
        self, module: GraphModule, inputs: Sequence[Any], shapes: _Shapes, file: str
    ) -> GraphArtifact:
        labels = {**(self._options.get("labels") or {}), _BUILD_LABEL: compiler_build() or ""}
        options = {**self._options, "labels": labels}
        artifact = standalone_compile(module, inputs, dynamic_shapes=shapes, options=options)
        assert isinstance(artifact, GraphArtifact)
        if self._folder is not None:
            try:
                artifact.save(self._folder / file)
            except Error as error:
                _log.warning("%s was compiled, but cannot be cached: %s", file, error)
        return artifact


def _example_of(node: Node) -> Any:
    return node.meta.get("example_value")


def _needs_torch(node: Node) -> bool:
    """Whether the node takes an object or runs a Triton kernel, which no artifact can hold."""
    if node.op == "output":
        return False
    if node.target is operator.getitem and isinstance(_example_of(node.args[0]), list | tuple):
        return _needs_torch(node.args[0])
    if node.target is torch.ops.higher_order.triton_kernel_wrapper_mutation:
        return True
    examples = [_example_of(x) for x in node.all_input_nodes if x.op == "placeholder"]
    return not all(isinstance(x, (torch.Tensor, *NUMBERS, str, type(None))) for x in examples)
