"""What a module asks about dynamic sizes while it is traced."""

import contextlib
import numbers
import operator
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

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
_SYMBOLIC = torch.SymInt | torch.SymFloat
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
# The operators' parameters that may stand for a position.
_BOUNDS = ("start", "end", "other", "min", "max", "diagonal", "shifts")

Sizes = Mapping[sympy.Symbol, int]
#: Operators, each with an integer beyond which a size may change what it does, as in `x[:8]`.
Thresholds = set[tuple[Any, int]]


@dataclass(frozen=True)
class Comparison:
    relation: Callable[[Any, Any], Any]
    left: sympy.Expr
    right: sympy.Expr
    #: What the trace has because of it, worded to go before "if the size is 1".
    effect: str = field(compare=False)

    def symbols(self) -> list[sympy.Symbol]:
        return sorted(self.left.free_symbols | self.right.free_symbols, key=str)

    def renamed(self, names: Mapping[sympy.Symbol, sympy.Expr]) -> "Comparison":
        return replace(self, left=self.left.xreplace(names), right=self.right.xreplace(names))

    def at(self, sizes: Sizes) -> bool | None:
        """None if it has no answer, as after a division by zero."""
        with contextlib.suppress(ArithmeticError, TypeError, ValueError, AssertionError):
            sides = (value_at(side, sizes) for side in (self.left, self.right))
            return bool(self.relation(*(int(x) if x.is_Integer else float(x) for x in sides)))
        return None


def expression_of(number: Any) -> sympy.Expr:
    return number.node.expr if isinstance(number, _SYMBOLIC) else sympy.sympify(number + 0)


def value_at(expression: sympy.Expr, sizes: Sizes) -> sympy.Expr:
    return expression.xreplace({x: sympy.Integer(sizes[x]) for x in expression.free_symbols})


@contextlib.contextmanager
def watching() -> Iterator[list[Comparison]]:
    """Gives a list, which afterwards has the comparisons that code outside torch made."""
    seen: list[tuple[Any, Any, Any, str]] = []

    def watched(original: Any, relation: Any) -> Any:
        def compare(left: Any, right: Any) -> Any:
            frame = sys._getframe(1)
            while frame.f_back is not None and frame.f_code.co_name in _GO_BETWEENS:
                frame = frame.f_back
            file = Path(frame.f_code.co_filename)
            if isinstance(right, numbers.Real | _SYMBOLIC) and not file.is_relative_to(_TORCH):
                seen.append((relation, left, right, f"{file.name}:{frame.f_lineno}"))
            return original(left, right)

        return compare

    comparisons: list[Comparison] = []
    with contextlib.ExitStack() as stack:
        for kind in (torch.SymInt, torch.SymFloat):
            for name, relation in _RELATIONS.items():
                method = watched(getattr(kind, name), relation)
                stack.enter_context(mock.patch.object(kind, name, method))
        yield comparisons
    # Only now is it settled which symbols stand for others.
    for relation, left, right, source in seen:
        effect = f"the traced branch at {source}, which is not taken"
        comparisons.append(Comparison(relation, expression_of(left), expression_of(right), effect))


def settle_squeezes(
    program: torch.export.ExportedProgram, symbols: Collection[sympy.Symbol]
) -> list[Comparison]:
    """Makes each `squeeze` keep the sizes `symbols` even at 1, and returns what it would ask."""
    comparisons = []
    for node in _calls_in(program):
        if node.target not in _SQUEEZES:
            continue
        sizes = _squeezed(_arguments(node.target, *_values_of(node)))
        dynamic = [size for size in sizes.values() if not size.is_Integer]
        if not dynamic or any(size not in symbols for size in dynamic):
            continue
        ones = [dim for dim, size in sizes.items() if size == 1]
        node.target = aten.squeeze.dims if ones else aten.alias.default
        node.args, node.kwargs = (node.args[0], ones) if ones else node.args[:1], {}
        node.graph.owning_module.recompile()  # type: ignore[union-attr]
        frames = re.findall(r'([^/"]+)", line (\d+)', node.meta.get("stack_trace") or "")
        place = f" at {':'.join(frames[-1])}" if frames else ""
        comparisons += [_is_dropped(size, place) for size in dynamic]
    return comparisons


def thresholds_in(program: torch.export.ExportedProgram) -> Thresholds:
    return {
        found
        for node in _calls_in(program)
        for found in _thresholds(node.target, _arguments(node.target, *_values_of(node)))
    }


class Recorder(TorchDispatchMode):
    """Finds what `settle_squeezes` and `thresholds_in` do, where no graph is made."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.comparisons: list[Comparison] = []
        self.thresholds: Thresholds = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = _arguments(func, args, kwargs or {})
        self.thresholds |= _thresholds(func, given)
        if func in _SQUEEZES:
            self.comparisons += map(_is_dropped, _squeezed(given).values())
        return func(*args, **(kwargs or {}))


def _calls_in(program: torch.export.ExportedProgram) -> Iterator[torch.fx.Node]:
    for part in program.graph_module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from (node for node in part.graph.nodes if node.op == "call_function")


def _values_of(node: torch.fx.Node) -> Any:
    return torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))


def _arguments(target: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    if not isinstance(target, torch._ops.OpOverload):
        return {}
    names = (x.name for x in target._schema.arguments)
    return dict(zip(names, args, strict=False), **kwargs)


def _squeezed(given: dict[str, Any]) -> dict[int, sympy.Expr]:
    """By dimension, the sizes that a squeeze looks at."""
    shape = getattr(given["self"], "shape", ())
    listed = given.get("dim", range(len(shape))) if shape else []
    return {d: expression_of(shape[d]) for d in ([listed] if isinstance(listed, int) else listed)}


def _is_dropped(size: sympy.Expr, place: str = "") -> Comparison:
    effect = f"the traced rank{place}, where squeeze would drop a dimension"
    return Comparison(operator.eq, size, sympy.S.One, effect)


def _thresholds(target: Any, given: dict[str, Any]) -> Thresholds:
    x = given.get("self")
    if not isinstance(x, torch.Tensor):
        return set()
    sizes = [x.shape[given.get("dim", 0)]] if target is aten.slice.Tensor else x.shape
    if not any(isinstance(size, torch.SymInt) for size in sizes):
        return set()
    values = tree_leaves([given[name] for name in _BOUNDS if name in given])
    return {(target, abs(n)) for n in values if type(n) is int and abs(n) < 2**31 - 1}
