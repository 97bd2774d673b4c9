"""Writes the Python function that stands between a graph's caller and its compiled parts."""

import ast
import keyword
import math
import operator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._sympy.printers import PythonPrinter

from aotc._error import Error
from aotc._fx import nodes
from aotc._fx.nodes import NUMBERS, SYMBOLIC, aten, expression_of, value_of


@dataclass
class _Line:
    targets: list[str]
    code: str
    is_pure: bool


class Glue:
    """The source of `run(args, parts, objects)`, in terms of `runtime.GLUE_GLOBALS`.

    It empties `args`, and drops each value after its last use.

    Attributes:
        objects: What the source cannot spell.
        symbols: Those that have a value so far.
    """

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.symbols: set[sympy.Symbol] = set()
        self._names: dict[Node, str] = {}
        self._lines: list[_Line] = []
        self._body_start = 0
        self._input_symbols: set[sympy.Symbol] = set()

    def take_inputs(self, inputs: list[Node], checks_numbers: bool) -> None:
        for position, node in enumerate(inputs):
            self._lines.append(_Line([self._name(node)], f"args[{position}]", is_pure=True))
        self.do("args.clear()")
        for node in inputs:
            self.learn_sizes(node)
        for node in inputs:
            if isinstance(value_of(node), (*NUMBERS, str)):
                self._learn_number(node, checks_numbers)
        self._body_start, self._input_symbols = len(self._lines), set(self.symbols)

    def check_tensors(self, inputs: list[Node]) -> None:
        """Has a call check the dtypes and sizes of these inputs before it does anything else."""
        checks = []
        for node in inputs:
            value, name = value_of(node), self._names[node]
            wanted = {"dtype": value.dtype, "ndim": value.dim()}
            for d, size in enumerate(value.shape):
                if nodes.symbols_in(size) <= self._input_symbols:
                    wanted[f"shape[{d}]"] = size
            checks += [
                f"expect('{node.name}.{what}', {name}.{what}, {self.spell(traced)})"
                for what, traced in wanted.items()
            ]
        self._do_first(checks)

    def check_strides(self, inputs: list[Node]) -> None:
        """Likewise for the strides of the tensors among them, where those place any element."""
        checks = []
        for node in inputs:
            value, name = value_of(node), self._names[node]
            for d, stride in enumerate(value.stride() if isinstance(value, torch.Tensor) else ()):
                if nodes.symbols_in(stride) <= self._input_symbols:
                    what = f"stride({d})"
                    check = f"expect('{node.name}.{what}', {name}.{what}, {self.spell(stride)})"
                    checks.append(f"{name}.shape[{d}] < 2 or {check}")
        self._do_first(checks)

    def _do_first(self, checks: list[str]) -> None:
        self._lines[self._body_start : self._body_start] = [
            _Line([], code, is_pure=False) for code in checks
        ]

    def call(self, node: Node) -> None:
        """Has torch run the node."""
        self._assign(node, is_pure=False)
        self.learn_sizes(node)
        if isinstance(value_of(node), NUMBERS):
            self._learn_number(node, checks=True)

    def call_part(
        self, index: int, inputs: list[str], outputs: list[Node], symbols: list[Any]
    ) -> None:
        # By way of a list, so that nothing else refers to an input while the part runs.
        self._lines.append(_Line(["box"], f"[{', '.join(inputs)}]", is_pure=False))
        targets = [*map(self._name, outputs), *(str(expression_of(x)) for x in symbols)]
        self._lines.append(_Line([*targets, "*_"], f"parts[{index}](box)", is_pure=False))
        self.symbols.update(map(expression_of, symbols))
        for node in outputs:
            self.learn_sizes(node)

    def restride(self, node: Node) -> None:
        """Gives a part's output the strides and the offset that it was traced with."""
        value, name = value_of(node), self._names[node]
        layout = self.spell([list(value.stride()), value.storage_offset()])
        self._lines.append(_Line([name], f"restride({name}, *{layout})", is_pure=True))

    def do(self, code: str) -> None:
        self._lines.append(_Line([], code, is_pure=False))

    def learn_sizes(self, node: Node) -> None:
        value, name = value_of(node), self._names[node]
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return
        for d, (size, stride) in enumerate(zip(value.shape, value.stride(), strict=True)):
            self._learn(size, f"{name}.size({d})")
            self._learn(stride, f"{name}.stride({d})")
        self._learn(value.storage_offset(), f"{name}.storage_offset()")

    def spell(self, x: Any) -> str:
        """Returns code for an argument. A view is taken when it is first spelled."""
        if isinstance(x, Node):
            return self._spell_node(x)
        if isinstance(x, SYMBOLIC):
            return self._spell_number(x)
        if isinstance(x, list):
            return f"[{', '.join(map(self.spell, x))}]"
        if isinstance(x, tuple):
            return f"({''.join(f'{self.spell(item)}, ' for item in x)})"
        if isinstance(x, dict):
            return f"{{{', '.join(f'{key!r}: {self.spell(item)}' for key, item in x.items())}}}"
        if isinstance(x, float) and not math.isfinite(x):
            return f"float('{x}')"
        if x is None or type(x) in (bool, int, float, str):
            return repr(x)
        if isinstance(x, complex):
            return f"complex({self.spell(x.real)}, {self.spell(x.imag)})"
        if isinstance(x, torch.dtype | torch.layout | torch.memory_format):
            return str(x)
        if isinstance(x, torch.device):
            return f"torch.device('{x}')"
        if isinstance(x, OpOverload) and not any(map(keyword.iskeyword, str(x).split("."))):
            return f"torch.ops.{x}"
        self.objects.append(x)
        return f"objects[{len(self.objects) - 1}]"

    def finish(self, results: list[Any]) -> str:
        last = f"return {self.spell(results)}"
        variables = set(self._names.values())
        live = _names_in(last)
        body = [last]
        for line in reversed(self._lines):
            if line.is_pure and live.isdisjoint(line.targets):
                continue
            names = _names_in(line.code)
            if dead := sorted(variables & (names.union(line.targets) - live)):
                body.append(f"del {', '.join(dead)}")
            body.append(f"{', '.join(line.targets)} = {line.code}" if line.targets else line.code)
            if line.targets == ["*_"]:
                body[-1] = line.code
            live |= names
        return "\n    ".join(["def run(args, parts, objects):", *reversed(body)]) + "\n"

    def _name(self, node: Node) -> str:
        return self._names.setdefault(node, f"v{len(self._names)}")

    def _assign(self, node: Node, is_pure: bool) -> None:
        target = node.target
        if target is aten.view.default and nodes.root_of(node).op == "placeholder":
            target = aten.reshape.default  # The caller may give other strides than the example's.
        arguments = [self.spell(x) for x in node.args]
        if node.kwargs:
            arguments.append(f"**{self.spell(dict(node.kwargs))}")
        if target is operator.getitem:
            code = f"{arguments[0]}[{arguments[1]}]"
        else:
            code = f"{self.spell(target)}({', '.join(arguments)})"
        self._lines.append(_Line([self._name(node)], code, is_pure))
        # A split at another size may have another number of pieces, and `[-1]` was traced away.
        pieces = value_of(node)
        if isinstance(pieces, list | tuple) and nodes.base_of(node) and nodes.symbols_in(pieces):
            self.do(f"expect('len({node.name})', len({self._names[node]}), {len(pieces)})")

    def _spell_node(self, node: Node) -> str:
        if node not in self._names:
            if node.op == "get_attr" or isinstance(value_of(node), NUMBERS):
                return self.spell(value_of(node))
            self._assign(node, is_pure=True)
        return self._names[node]

    def _spell_number(self, number: Any) -> str:
        expression = expression_of(number)
        if not expression.free_symbols <= self.symbols:
            raise Error(f"the graph needs the size {expression}, which none of its inputs gives")
        return f"({PythonPrinter().doprint(expression)})"

    def _learn(self, number: Any, code: str) -> bool:
        """Gives the number the value of `code`, if it is a symbol that has none yet."""
        if not isinstance(number, SYMBOLIC):
            return False
        symbol = expression_of(number)
        if isinstance(symbol, sympy.Eq) and symbol.rhs == 1:  # A bool is an integer that is 1.
            symbol, code = symbol.lhs, f"int({code})"
        if not symbol.is_Symbol or symbol in self.symbols:
            return False
        self.symbols.add(symbol)
        self._lines.append(_Line([str(symbol)], code, is_pure=True))
        return True

    def _learn_number(self, node: Node, checks: bool) -> None:
        value, name = value_of(node), self._names[node]
        if not self._learn(value, name) and checks and nodes.symbols_in(value) <= self.symbols:
            self.do(f"expect({node.name!r}, {name}, {self.spell(value)})")


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
