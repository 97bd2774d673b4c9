"""Finds the sizes of 0 and 1 at which a trace is not the module.

Tracing takes every dynamic size to be at least 2, and records no guard for a comparison that this
settles. So the module's comparisons are watched. Where one would go the other way, the module and
its graph are both run, since the general branch is often right there too.
"""

import contextlib
import copy
import itertools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch.utils import _pytree as pytree

_TORCH = Path(torch.__file__).parent
_RELATIONS = {f"__{x}__": getattr(operator, x) for x in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS |= {"__sym_max__": operator.lt, "__sym_min__": operator.lt}
# What stands between the module's `if size`, `max` or `min` and those methods.
_GO_BETWEENS = (
    "__bool__",
    "__torch_function__",
    "_tensor_min_max",
    "handle_torch_function",
    "sym_max",
    "sym_min",
)
# Of a comparison with more symbols, only so many are made small at once.
_MOST_AT_ONCE = 3

_Sizes = Mapping[sympy.Symbol, int]


@dataclass(frozen=True)
class Condition:
    """`holds` is written as an archive writes expressions."""

    holds: str
    message: str


@dataclass(frozen=True)
class Comparison:
    relation: Callable[[Any, Any], Any]
    left: torch.SymInt
    right: Any
    source: str

    def sides(self) -> list[sympy.Expr]:
        sides = self.left, self.right
        return [x.node.expr if isinstance(x, torch.SymInt) else sympy.Integer(x) for x in sides]

    def at(self, sizes: _Sizes) -> bool | None:
        """None if it has no answer, as after a division by zero."""
        with contextlib.suppress(ArithmeticError, TypeError, AssertionError):
            return bool(self.relation(*(int(side.xreplace(sizes)) for side in self.sides())))
        return None


@contextlib.contextmanager
def watching() -> Iterator[list[Comparison]]:
    """Lists the comparisons of dynamic sizes that code outside torch makes meanwhile."""
    comparisons: list[Comparison] = []

    def watched(name: str, relation: Any) -> Any:
        original = getattr(torch.SymInt, name)

        def compare(left: torch.SymInt, right: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back is not None and frame.f_code.co_name in _GO_BETWEENS:
                frame = frame.f_back
            file = Path(frame.f_code.co_filename)
            if isinstance(right, int | torch.SymInt) and not file.is_relative_to(_TORCH):
                source = f"{file.name}:{frame.f_lineno}"
                comparisons.append(Comparison(relation, left, right, source))
            return original(left, right)

        return compare

    methods = {name: watched(name, relation) for name, relation in _RELATIONS.items()}
    with mock.patch.multiple(torch.SymInt, **methods):
        yield comparisons


def conditions_for(
    comparisons: list[Comparison],
    program: torch.export.ExportedProgram,
    module: torch.nn.Module,
    example: Any,
) -> list[Condition]:
    """Returns a condition that rules out each choice of small sizes at which the graph is wrong."""
    names = set(program.graph_signature.user_inputs)
    fakes = {
        node.name: node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in names and isinstance(node.meta["val"], torch.Tensor)
    }
    hints: dict[sympy.Symbol, int] = {}
    labels: dict[sympy.Symbol, str] = {}
    for name, fake in fakes.items():
        for dim, size in enumerate(fake.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                hints[size.node.expr] = size.node.hint
                labels.setdefault(size.node.expr, f"{name}.size({dim})")

    conditions = []
    tried: set[frozenset[tuple[sympy.Symbol, int]]] = set()
    wrong: list[frozenset[tuple[sympy.Symbol, int]]] = []
    distinct = {(x.relation, *x.sides()): x for x in reversed(comparisons)}
    for comparison in distinct.values():
        for small in _flips(comparison, hints, program.range_constraints):
            choice = frozenset(small.items())
            if choice in tried or any(known <= choice for known in wrong):
                continue
            tried.add(choice)
            if _agree(program, module, example, list(fakes.values()), hints | small):
                continue
            wrong.append(choice)
            unequal = (f"Unequality(Symbol('{x}'), Integer({n}))" for x, n in small.items())
            equal = " and ".join(f"{labels[x]} is {n}" for x, n in small.items())
            conditions.append(
                Condition(
                    f"Or({', '.join(unequal)})",
                    f"the traced branch at {comparison.source}, which is not taken if {equal}\n"
                    "  help: compile that size apart, or branch by torch.cond",
                )
            )
    return conditions


def _flips(
    comparison: Comparison, hints: _Sizes, ranges: Mapping[Any, Any]
) -> Iterator[dict[sympy.Symbol, int]]:
    """The choices of small sizes that the artifact would take, and that change its answer."""
    symbols = sorted(set().union(*(x.free_symbols for x in comparison.sides())), key=str)
    if not hints.keys() >= set(symbols):
        return
    traced = comparison.at(hints)
    symbols = [x for x in symbols if x not in ranges or ranges[x].lower <= 2]
    for count in range(1, _MOST_AT_ONCE + 1):
        for chosen in itertools.combinations(symbols, count):
            for values in itertools.product((1, 0), repeat=count):
                small = dict(zip(chosen, values, strict=True))
                is_taken = all(
                    x not in ranges or ranges[x].lower in (0, 2, n) for x, n in small.items()
                )
                if is_taken and comparison.at({**hints, **small}) != traced:
                    yield small


def _agree(
    program: torch.export.ExportedProgram,
    module: torch.nn.Module,
    example: Any,
    fakes: list[torch.Tensor],
    sizes: _Sizes,
) -> bool:
    """On a corner of the example, and then with noise added, since its values may be all alike."""
    try:
        with warnings.catch_warnings(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            for noise in (0, 1):
                results = [
                    _run(model, example, fakes, sizes, noise)
                    for model in (module, program.module())
                ]
                for wanted, got in zip(*results, strict=True):
                    _compare(got, wanted)
    except Exception:
        return False
    return True


def _run(
    model: torch.nn.Module, example: Any, fakes: list[torch.Tensor], sizes: _Sizes, noise: int
) -> list[Any]:
    """Returns the results, the inputs and the buffers. Only the model's parameters are shared."""
    torch.default_generator.manual_seed(0)
    rest = iter(fakes)

    def corner(x: torch.Tensor) -> torch.Tensor:
        shape = next(rest).shape
        ends = [
            int(n.node.expr.xreplace(sizes)) if isinstance(n, torch.SymInt) else n for n in shape
        ]
        part = x[tuple(map(slice, ends))].clone()
        return part + noise * torch.rand_like(part) if part.is_floating_point() else part

    args, kwargs = pytree.tree_map_only(torch.Tensor, corner, example)
    own = copy.deepcopy(model, {id(x): x for x in model.parameters()})
    result = own(*args, **kwargs)
    buffers = dict(own.named_buffers(remove_duplicate=False))
    kept = [buffers[name] for name in sorted(buffers.keys() & own.state_dict().keys())]
    leaves: list[Any] = pytree.tree_leaves((result, args, kwargs, kept))
    return leaves


def _compare(got: Any, wanted: Any) -> None:
    """Raises if they differ by more than rounding."""
    if not isinstance(wanted, torch.Tensor) or not wanted.is_floating_point() or not wanted.numel():
        if isinstance(wanted, torch.Tensor) or got != wanted:
            torch.testing.assert_close(got, wanted)
        return
    fraction = max(1e-4, 2 * torch.finfo(wanted.dtype).eps)
    margin = fraction * float(wanted.nan_to_num(0, 0, 0).abs().max())
    torch.testing.assert_close(got, wanted, rtol=0, atol=margin, equal_nan=True)
