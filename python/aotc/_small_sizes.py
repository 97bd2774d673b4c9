"""Finds the sizes of 0 and 1 at which a trace is not the module.

Tracing takes every dynamic size to be at least 2, and records no guard for a comparison that this
settles. So the module's comparisons are watched. Where one would go the other way, the module and
its graph are both run, since the general branch is often right there too. If it seems so, the
module is traced at that size, to learn what else it asks there, and which other sizes to try.
"""

import bisect
import collections
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils import _pytree as pytree

from aotc import _trials
from aotc._comparisons import (
    Comparison,
    Recorder,
    Sizes,
    Thresholds,
    expression_of,
    settle_squeezes,
    thresholds_in,
    value_at,
    watching,
)

# Of a comparison with more symbols, only so many are made small at once.
_MOST_AT_ONCE = 3
# What these leave unchecked is refused. A size may also be tried at twice the example's.
_MOST_TRACES = 32
_LARGEST_TRIED = 4200
# How far to look for a size that the guards admit, such as a multiple of 64.
_REACH = 64

# The example's; with noise on its floats; on its integers too; and with every element far off.
_Values = Literal["example", "floats", "random", "opposite"]


@dataclass(frozen=True)
class Condition:
    """`holds` is written as an archive writes expressions."""

    holds: str
    message: str


def conditions_for(
    comparisons: list[Comparison],
    program: ExportedProgram,
    module: torch.nn.Module,
    example: Any,
    export: Callable[..., ExportedProgram],
) -> list[Condition]:
    """Returns conditions that rule out the small sizes at which the graph is wrong.

    The program's squeezes are changed, so that it is right only under these conditions.
    """
    return _Search(program, module, example, export).run(comparisons)


class _Search:
    """A point gives a value to each of the program's symbols. Its small part is a choice."""

    def __init__(
        self,
        program: ExportedProgram,
        module: torch.nn.Module,
        example: Any,
        export: Callable[..., ExportedProgram],
    ) -> None:
        self._program, self._module, self._export = program, module, export
        self._leaves, self._structure = pytree.tree_flatten(example)
        inputs = _inputs_of(program)
        self._shapes = [[expression_of(n) for n in _numbers_of(x)] for x in inputs.values()]
        self._hints: dict[sympy.Symbol, int] = {}
        #: For each symbol of a tensor's shape, a dimension that shows it.
        self._labels: dict[sympy.Symbol, tuple[str, sympy.Expr]] = {}
        for name, x in inputs.items():
            for dim, number in enumerate(_numbers_of(x)):
                for symbol in expression_of(number).free_symbols:
                    self._environment = number.node.shape_env
                    self._hints[symbol] = _hint_of(symbol, self._environment)
                    if isinstance(x, torch.Tensor):
                        self._labels.setdefault(symbol, (f"{name}.size({dim})", number.node.expr))
        self._conditions: dict[str, Condition] = {}
        self._refused: list[Sizes] = []
        self._traces = 0

    def run(self, comparisons: list[Comparison]) -> list[Condition]:
        comparisons = comparisons + settle_squeezes(self._program, self._labels)
        traced = self._usable(comparisons)
        tried = set()
        answered = set()
        pending = collections.deque(
            x for one in traced for x in self._small_flips(one, self._hints)
        )
        while pending:
            point, cause = pending.popleft()
            small = self._small(point)
            is_refused = any(x.items() <= small.items() for x in self._refused)
            if is_refused or frozenset(point.items()) in tried:
                continue
            tried.add(frozenset(point.items()))
            asked = self._check(point, cause)
            if asked is None:
                self._refuse(point, cause)
                continue
            choice = frozenset(small.items())
            answered |= {(choice, one, one.at(point)) for one in asked}
            for one in asked:
                pending += self._small_flips(one, point)
                if one not in traced and (choice, one, not one.at(point)) not in answered:
                    pending += self._other_flips(one, point)
        return list(self._conditions.values())

    def _usable(self, comparisons: Iterable[Comparison]) -> list[Comparison]:
        return [x for x in dict.fromkeys(comparisons) if self._hints.keys() >= set(x.symbols())]

    def _small(self, point: Sizes) -> Sizes:
        return {x: n for x, n in point.items() if n < 2 and x in self._labels}

    def _check(self, point: Sizes, cause: Comparison) -> list[Comparison] | None:
        """What the module asks at this point, or None unless the graph is right around it."""
        if not self._agrees(point, "example", must_run=True):
            return None
        kinds = {_is_float(x) for x in self._leaves if isinstance(x, torch.Tensor)}
        needed: dict[_Values, bool] = {
            "floats": True in kinds,
            "random": False in kinds,
            "opposite": True,
        }
        if not all(self._agrees(point, values) for values in needed if needed[values]):
            return None
        others = [x for x in point if x not in self._small(point)]
        if not others:
            return []
        try:
            asked, thresholds = self._trace(point)
        except Exception:
            return None
        larger, least = dict(point), dict(point)
        for i, x in enumerate(others):
            larger = self._first(larger, x, _from(point[x] + 1 + i)) or larger
            least = self._first(least, x, _from(2)) or least
        probes = [larger, least]
        for x, n in itertools.product(others, self._novel(thresholds)):
            beyond = self._first(point, x, _from(n + 1))
            if beyond is None or any(known[x] > 2 * n for known in probes):
                continue
            if beyond[x] > self._limit(x):
                self._refuse(point, cause, below=(x, beyond[x]))
            else:
                probes.append(self._first(point, x, _from(min(2 * n, n + _REACH) + 1)) or beyond)
        is_right = all(self._agrees(probe, "floats") for probe in probes if probe != point)
        return asked if is_right else None

    def _novel(self, thresholds: Thresholds) -> list[int]:
        """Largest first. A large one that the graph has anywhere is taken to be the same."""
        shared = {n for _, n in self._thresholds if n > 4 * _REACH}
        return sorted({n for _, n in thresholds - self._thresholds} - shared, reverse=True)

    def _refuse(
        self, point: Sizes, cause: Comparison, below: tuple[sympy.Symbol, int] | None = None
    ) -> None:
        """Rules out the point's small sizes, except while another symbol is `below` a limit."""
        small = self._small(point)
        terms = [f"Unequality(Symbol('{x}'), Integer({n}))" for x, n in small.items()]
        labels = (self._labels[x] for x in small)
        equal = " and ".join(f"{label} is {value_at(size, point)}" for label, size in labels)
        if below is None:
            self._refused.append(small)
        else:
            terms.append(f"StrictLessThan(Symbol('{below[0]}'), Integer({below[1]}))")
            equal += f", and was compared with the other only for sizes below {below[1]}"
        holds = f"Or({', '.join(terms)})"
        message = (
            f"{cause.effect} if {equal}\n  help: compile that size apart, or branch by torch.cond"
        )
        self._conditions.setdefault(holds, Condition(holds, message))

    def _small_flips(self, one: Comparison, point: Sizes) -> Iterator[tuple[Sizes, Comparison]]:
        """The points with more small sizes that the artifact takes, and that change its answer."""
        ranges = self._program.range_constraints
        symbols = [x for x in one.symbols() if x in self._labels and point[x] >= 2]
        answer = one.at(point)
        for count in range(1, _MOST_AT_ONCE + 1):
            for chosen in itertools.combinations(symbols, count):
                for values in itertools.product((1, 0), repeat=count):
                    small = dict(zip(chosen, values, strict=True))
                    is_taken = all(
                        x not in ranges or ranges[x].lower in (0, 2, n) for x, n in small.items()
                    )
                    if is_taken and one.at({**point, **small}) != answer:
                        yield {**point, **small}, one

    def _other_flips(self, one: Comparison, point: Sizes) -> Iterator[tuple[Sizes, Comparison]]:
        """For each symbol that is not small, a point at which its value changes the answer."""
        numbers = (one.left.atoms(sympy.Number) | one.right.atoms(sympy.Number)) - {sympy.nan}
        marks = {int(abs(n)) for n in numbers if n.is_finite} | {point[x] for x in one.symbols()}
        marks |= {2**n for n in range(32)}
        values = sorted({*range(_REACH), *(n + d for n in marks for d in (-1, 0, 1))})
        answer = one.at(point)

        def flips(symbol: sympy.Symbol, n: int) -> bool:
            return one.at({**point, symbol: n}) != answer

        for x in (x for x in one.symbols() if x not in self._small(point)):
            flips_at = functools.partial(flips, x)
            wanted = (n for start in values if flips_at(start) for n in _from(start) if flips_at(n))
            if (found := self._first(point, x, wanted)) is None:
                continue
            if found[x] <= self._limit(x):
                yield found, one
            else:
                first = bisect.bisect_left(range(found[x]), True, point[x], key=flips_at)
                self._refuse(point, one, below=(x, first))

    def _limit(self, symbol: sympy.Symbol) -> float:
        is_size = symbol in self._labels
        return max(_LARGEST_TRIED, 2 * self._hints[symbol]) if is_size else float("inf")

    def _first(
        self, point: Sizes, symbol: sympy.Symbol, values: Iterable[int]
    ) -> dict[sympy.Symbol, int] | None:
        """The point with the first of these values that the program's ranges and guards admit."""
        guards = [x for x in self._all_guards if symbol in x.free_symbols and _holds(x, point)]
        for n in values:
            moved = {**point, symbol: n}
            if (n >= 2 or symbol not in self._labels) and all(_holds(x, moved) for x in guards):
                return moved
        return None

    @functools.cached_property
    def _all_guards(self) -> list[sympy.Expr]:
        guards = [self._environment.replace(x.expr) for x in self._environment.guards]
        for size, allowed in self._program.range_constraints.items():
            guards += [size >= allowed.lower] if allowed.lower.is_Integer else []
            guards += [size <= allowed.upper] if allowed.upper.is_Integer else []
        return [x for x in guards if self._hints.keys() >= x.free_symbols]

    @functools.cached_property
    def _thresholds(self) -> Thresholds:
        return thresholds_in(self._program)

    @functools.cached_property
    def _graph(self) -> torch.nn.Module:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self._program.module()

    def _agrees(self, point: Sizes, values: _Values, must_run: bool = False) -> bool:
        call = pytree.tree_unflatten(self._inputs(point, values), self._structure)
        wanted = _trials.outcome(self._module, call)
        if wanted is None and (must_run or values in ("random", "opposite")):
            return not must_run  # Made-up integers need not be valid.
        got = _trials.outcome(self._graph, call)
        # Where the graph fails, so does the artifact.
        return not must_run if got is None else _trials.are_alike(got, wanted)

    def _inputs(self, point: Sizes, values: _Values) -> list[Any]:
        generator = torch.Generator().manual_seed(0)
        leaves = []
        for leaf, shape in zip(self._leaves, self._shapes, strict=True):
            sizes = [int(value_at(size, point)) for size in shape]
            if isinstance(leaf, torch.Tensor):
                leaves.append(_varied(_resized(leaf.detach(), sizes), leaf, values, generator))
            else:
                leaves.append(sizes[0] if sizes else leaf)
        return leaves

    def _trace(self, point: Sizes) -> tuple[list[Comparison], Thresholds]:
        """With the small sizes fixed, and the others dynamic."""
        self._traces += 1
        if self._traces > _MOST_TRACES:
            raise RuntimeError("too many branches")
        small = self._small(point).keys()
        leaves = self._inputs(point, "example")
        dynamic = []
        for leaf, shape in zip(leaves, self._shapes, strict=True):
            dims = {d: Dim.AUTO for d, size in enumerate(shape) if size.free_symbols - small}
            dynamic.append(dims if isinstance(leaf, torch.Tensor) else dims.get(0))
        probe = _Probe(self._module, self._structure)
        try:
            with _trials.unchanged(self._module):
                self._export(probe, tuple(leaves), {}, dynamic_shapes=(tuple(dynamic),))
        except _Finished as finished:
            shapes, asked, thresholds = finished.args
        names = {
            new: old
            for news, olds in zip(shapes, self._shapes, strict=True)
            for new, old in zip(news, olds, strict=False)
            if new.is_Symbol
        }
        known = (x.renamed(names) for x in asked if names.keys() >= set(x.symbols()))
        return self._usable(known), thresholds


class _Finished(BaseException):
    """Ends an export early. It is not an error, which would be logged."""


class _Probe(torch.nn.Module):
    """Has export set up fake tensors, but not make a graph, which takes most of its time."""

    def __init__(self, module: torch.nn.Module, structure: pytree.TreeSpec) -> None:
        super().__init__()
        self.module, self.structure = module, structure

    def forward(self, *leaves: Any) -> None:
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        recorder = Recorder()
        with disable_proxy_modes_tracing(), recorder, watching() as asked:
            self.module(*args, **kwargs)
            shapes = [[expression_of(n) for n in _numbers_of(x)] for x in leaves]
        raise _Finished(shapes, asked + recorder.comparisons, recorder.thresholds)


def _inputs_of(program: ExportedProgram) -> dict[str, Any]:
    """What tracing had for each leaf of the example."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return {x.name: x.meta.get("val") for x, spec in pairs if spec.kind == InputKind.USER_INPUT}


def _numbers_of(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return list(value.shape)
    return [value] if isinstance(value, torch.SymInt) else []


def _hint_of(symbol: sympy.Symbol, environment: Any) -> int:
    return int((getattr(environment, "backed_var_to_val", None) or environment.var_to_val)[symbol])


def _from(start: int) -> range:
    return range(start, start + _REACH)


def _holds(guard: sympy.Expr, point: Sizes) -> bool:
    with contextlib.suppress(ArithmeticError, TypeError, ValueError, AssertionError):
        return bool(value_at(guard, point))
    return False


def _is_float(x: torch.Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _resized(x: torch.Tensor, sizes: list[int]) -> torch.Tensor:
    """A corner of it, or else copies side by side."""
    counts = [-(-new // old) if new > old else 1 for new, old in zip(sizes, x.shape, strict=True)]
    tiled = x.repeat(counts) if any(n > 1 for n in counts) else x
    return tiled[tuple(map(slice, sizes))].clone()


def _varied(
    x: torch.Tensor, example: torch.Tensor, values: _Values, generator: torch.Generator
) -> torch.Tensor:
    """The example's values may be all alike. Integers stay between those that it has, and zero."""
    if values == "example" or not x.numel():
        return x
    noise = torch.rand(x.shape, generator=generator, device="cpu").to(x.device)
    if _is_float(x):
        return (x + noise.to(x.dtype)) * (-1 if values == "opposite" else 1)
    if values == "floats":
        return x
    low = min(int(example.long().min()), 0)
    count = min(max(int(example.long().max()) - low + 1, 2), 2**62)
    steps = 1 + noise * (count - 1) if values == "opposite" else noise * count
    return ((x.long() - low + steps.long()) % count + low).to(x.dtype)
