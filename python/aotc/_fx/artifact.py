"""Runs a compiled FX graph. This needs torch, but none of its compiler."""

import base64
import dataclasses
import json
import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_leaves, tree_unflatten

from aotc import _devices, _native
from aotc._artifact import CompiledArtifact, Session
from aotc._entry import Entry
from aotc._error import Code, Error

#: The name of the last input of a part that draws random numbers.
SEED_PORT = "<seed>"


@dataclass(frozen=True)
class Recipe:
    """How the graph's results follow from its arguments and the artifact's ports.

    It is the context of the artifact's output tree, and so is saved with it.

    Attributes:
        source: See `glue.Glue`. Empty for a part that some other function calls.
        earlier_parts: The artifacts that it calls before this one, in base64.
        differentiable: The positions of the results that would need a gradient in eager.
    """

    version: int = 2
    source: str = ""
    earlier_parts: list[str] = field(default_factory=list)
    argument_count: int = 0
    differentiable: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_json(text: str) -> "Recipe":
        fields = json.loads(text)
        if fields["version"] > Recipe.version:
            raise Error("the graph was compiled by a later aotc; upgrade aotc", Code.INCOMPATIBLE)
        return Recipe(**fields)


class GraphArtifact(CompiledArtifact):
    """What `standalone_compile` returns, and what `CompiledArtifact.load` gives for it."""

    _torch_memory = True

    def __init__(self, model: _native.Model, metadata: Mapping[str, Any], recipe: str) -> None:
        super().__init__(model, metadata)
        self._recipe = Recipe.from_json(recipe)
        self._glue = define_glue(self._recipe.source) if self._recipe.source else None
        self._earlier_parts = [
            self.deserialize(base64.b64decode(image))._run_part
            for image in self._recipe.earlier_parts
        ]
        self._structure: TreeSpec | None = None
        self._takes_trees = False

    def _keep_structure(self, result: TreeSpec, takes_trees: bool) -> None:
        """Has calls take and give what the graph does, and not flat lists. This is not saved."""
        self._structure, self._takes_trees = result, takes_trees

    def is_saveable(self) -> bool:
        return True

    def serialize(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
            self.save(path := Path(directory, "graph.so"))
            return path.read_bytes()

    @staticmethod
    def deserialize(result_bytes: bytes) -> "GraphArtifact":
        artifact = CompiledArtifact.load(result_bytes, defer_device=True)
        if not isinstance(artifact, GraphArtifact):
            raise Error("the artifact is not from standalone_compile", Code.INCOMPATIBLE)
        return artifact

    def session(self) -> Session:
        return self  # A graph has no state.

    def call_boxed(self, inputs: list[Any]) -> list[Any]:
        recipe = self._recipe
        if self._glue is None:
            return super().call_boxed(inputs)
        if len(inputs) != recipe.argument_count:
            raise Error(f"the graph takes {recipe.argument_count} arguments, got {len(inputs)}")
        tracked = []
        if recipe.differentiable and torch.is_grad_enabled():
            tracked = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        try:
            results: list[Any] = self._glue(inputs, [*self._earlier_parts, self._run_part], [])
        except (AttributeError, IndexError) as error:  # From asking an argument for a size.
            raise Error(f"the arguments do not fit the graph: {error}") from error
        for position in recipe.differentiable if tracked else ():
            if not results[position].requires_grad:
                results[position] = _NoGradient.apply(results[position], tracked[0])
        return results

    def _run_part(self, inputs: list[Any], seed: int | None = None) -> list[Any]:
        """Takes the inputs as `call_boxed` does, but leaves their version counters alone.

        Only a recipe of version 1 gives a `seed`.
        """
        entry = self._entries[0]
        if entry.input_names[-1:] == [SEED_PORT]:
            inputs.append(self._draw_seed(inputs))
        outputs = self._run(entry, inputs, donate=True, seed=seed)
        inputs.clear()
        return outputs

    def _draw_seed(self, inputs: list[Any]) -> torch.Tensor:
        """From the device's generator, which torch advances at each replay of a captured graph."""
        devices = (x.device for x in inputs if isinstance(x, torch.Tensor))
        device = next(devices, "cuda" if self._is_for_gpu else "cpu")
        seed = torch.empty((), dtype=torch.int64, device=device)
        if self._seeds is None:
            return seed.random_()
        if seed.is_cuda:
            _devices.refuse_capture_of_seed()
        return seed.fill_(next(self._seeds) % 2**63)

    def _call(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            raise Error("a graph takes its arguments by position, in its placeholders' order")
        results = self.call_boxed(tree_leaves(args) if self._takes_trees else list(args))
        return results if self._structure is None else tree_unflatten(results, self._structure)


class _NoGradient(torch.autograd.Function):
    """Turns a backward pass through a result into an error, where it would silently stop."""

    @staticmethod
    def forward(_context: Any, result: torch.Tensor, _source: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(_context: Any, _gradient: torch.Tensor) -> None:
        raise Error(
            'standalone_compile compiles no backward pass; use torch.compile(backend="aotc")'
        )


def _expect(name: str, value: Any, traced: Any) -> None:
    if value != traced and not (value != value and traced != traced):
        raise Error(f"'{name}' is {value!r}, but the graph was compiled for {traced!r}")


def _fresh_seed() -> int:
    """From torch's generator, so that `torch.manual_seed` makes calls repeatable."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


def _restride(dense: torch.Tensor, strides: list[int], offset: int) -> torch.Tensor:
    shape = dense.shape
    moving = [d for d, size in enumerate(shape) if size > 1]
    if 0 in shape or (offset == 0 and all(dense.stride(d) == strides[d] for d in moving)):
        return dense.set_(dense.untyped_storage(), 0, shape, strides)
    if any(strides[d] == 0 for d in moving):
        return dense
    extent = offset + 1 + sum((shape[d] - 1) * strides[d] for d in moving)
    spread = dense.new_zeros(extent)
    return spread.set_(spread.untyped_storage(), offset, shape, strides).copy_(dense)


# Saved artifacts use these names: keep each as it is, or raise `Recipe.version`.
GLUE_GLOBALS = {
    "expect": _expect,
    "fresh_seed": _fresh_seed,
    "math": math,
    "restride": _restride,
    "torch": torch,
}


def define_glue(source: str) -> Callable[..., Any]:
    defined: dict[str, Any] = {}
    exec(compile(source, "<aotc graph>", "exec"), dict(GLUE_GLOBALS), defined)
    run: Callable[..., Any] = defined["run"]
    return run
