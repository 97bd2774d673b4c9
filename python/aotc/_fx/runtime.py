"""Runs a compiled FX graph. This needs torch, but none of its compiler."""

import base64
import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import TreeSpec, tree_leaves, tree_unflatten

from aotc import _devices
from aotc._error import Code, Error

#: Takes a part's inputs, empties that list, and gives its outputs.
RunPart = Callable[..., list[Any]]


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


class Graph:
    """What a graph does around its parts. The last of those is the artifact that holds this."""

    def __init__(self, recipe: str, load_part: Callable[[bytes], RunPart]) -> None:
        self._recipe = Recipe.from_json(recipe)
        self._glue = define_glue(self._recipe.source) if self._recipe.source else None
        self._earlier_parts = [load_part(base64.b64decode(x)) for x in self._recipe.earlier_parts]
        self._structure: TreeSpec | None = None
        self._takes_trees = False

    def keep_structure(self, result: TreeSpec, takes_trees: bool) -> None:
        """Has calls take and give what the graph does, and not flat lists. This is not saved."""
        self._structure, self._takes_trees = result, takes_trees

    def flatten(self, args: tuple[Any, ...]) -> list[Any]:
        return tree_leaves(args) if self._takes_trees else list(args)

    def unflatten(self, results: list[Any]) -> Any:
        return results if self._structure is None else tree_unflatten(results, self._structure)

    def call(self, inputs: list[Any], last_part: RunPart) -> list[Any] | None:
        """None if there is only a part, which some other function calls."""
        recipe = self._recipe
        if self._glue is None:
            return None
        if len(inputs) != recipe.argument_count:
            raise Error(f"the graph takes {recipe.argument_count} arguments, got {len(inputs)}")
        tracked = []
        if recipe.differentiable and torch.is_grad_enabled():
            tracked = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        try:
            results: list[Any] = self._glue(inputs, [*self._earlier_parts, last_part], [])
        except (AttributeError, IndexError) as error:  # From asking an argument for a size.
            raise Error(f"the arguments do not fit the graph: {error}") from error
        for position in recipe.differentiable if tracked else ():
            if not results[position].requires_grad:
                results[position] = _NoGradient.apply(results[position], tracked[0])
        return results

    @staticmethod
    def draw_seed(inputs: list[Any], is_for_gpu: bool, seeds: Iterator[int] | None) -> torch.Tensor:
        """From the device's generator, which torch advances at each replay of a captured graph."""
        devices = (x.device for x in inputs if isinstance(x, torch.Tensor))
        device = next(devices, "cuda" if is_for_gpu else "cpu")
        seed = torch.empty((), dtype=torch.int64, device=device)
        if seeds is None:
            return seed.random_()
        if seed.is_cuda:
            _devices.refuse_capture_of_seed()
        return seed.fill_(next(seeds) % 2**63)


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
