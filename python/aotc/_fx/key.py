"""Names a graph from Dynamo by what it computes, alike in every process."""

import hashlib
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._library.utils import is_builtin
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node

from aotc._error import Error
from aotc._fx.nodes import SYMBOLIC, value_of
from aotc._fx.retrace import retrace

# What their functions do follows from their names, and from torch's version.
_FIXED_PACKAGES = ("_operator", "builtins", "math", "torch")
_LITERALS = (bool, int, float, complex, str, type(None), type(...))
_TORCH_LITERALS = (torch.dtype, torch.device, torch.layout, torch.memory_format)


class _NoName(Error):
    """The graph has something whose name does not say what it does."""


def key_of(module: GraphModule, inputs: Sequence[Any], dynamic_shapes: str, settings: Any) -> str:
    """Covers the graph's structure and constants, and its inputs' layouts, but none of its names.

    `settings` is whatever else the result depends on, and must have a stable `repr`.
    """
    try:
        text = _Description().of_call(module, inputs)
    except _NoName:
        # Tracing sees through it, but is far slower.
        traced = retrace(module, inputs, dynamic_shapes, None)
        fakes = [value_of(node) for node in traced.module.graph.find_nodes(op="placeholder")]
        text = _Description(is_retraced=True).of_call(traced.module, fakes) + str(traced.structure)
    autocast = [
        torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in ("cpu", "cuda")
    ]
    modes = torch.get_default_dtype(), torch.is_grad_enabled(), autocast
    whole = repr((text, str(torch.__version__), modes, settings))
    return hashlib.sha256(whole.encode()).hexdigest()[:32]


def _is_composite(op: OperatorBase | OpOverloadPacket) -> bool:
    """Whether it is a custom operator that tracing replaces with other operators."""
    overloads = (
        [getattr(op, x) for x in op.overloads()] if isinstance(op, OpOverloadPacket) else [op]
    )
    return any(
        isinstance(x, OpOverload) and not is_builtin(x) and x._can_decompose() for x in overloads
    )


class _Description:
    def __init__(self, is_retraced: bool = False) -> None:
        self._is_retraced = is_retraced
        self._positions: dict[Node, int] = {}
        self._symbols: dict[sympy.Symbol, sympy.Symbol] = {}

    def of_call(self, module: GraphModule, inputs: Sequence[Any]) -> str:
        return f"{self._of(inputs)}\n{self._of_graph(module)}"

    def _of_graph(self, module: GraphModule) -> str:
        lines = []
        for node in module.graph.nodes:
            self._positions[node] = len(self._positions)
            lines.append(f"{node.op} {self._of_target(node)} {self._of([node.args, node.kwargs])}")
        return "\n".join(lines)

    def _of_target(self, node: Node) -> str:
        if node.op == "call_module":
            raise _NoName(f"the graph calls the module {node.target}")
        if node.op == "placeholder":
            return ""
        if node.op != "get_attr":
            return self._of(node.target)
        held = value_of(node)
        if not isinstance(held, torch.Tensor):
            return self._of(held)
        dense = held.detach().cpu().clone(memory_format=torch.contiguous_format)
        return self._of(held) + hashlib.sha256(dense.view(-1).view(torch.uint8).numpy()).hexdigest()

    def _of(self, x: Any) -> str:
        if isinstance(x, Node):
            return f"%{self._positions[x]}"
        if isinstance(x, _LITERALS + _TORCH_LITERALS):
            return repr(x)
        if isinstance(x, SYMBOLIC):
            return self._of_expression(x.node.expr)
        if isinstance(x, torch.Tensor):
            layout = [*x.shape, *x.stride(), x.storage_offset()]
            return f"tensor{self._of([x.dtype, x.device, x.requires_grad, layout])}"
        if isinstance(x, list | tuple):
            items = ", ".join(map(self._of, x))
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        if isinstance(x, dict):
            return f"dict{self._of(list(x.items()))}"
        if isinstance(x, slice):
            return f"slice{self._of([x.start, x.stop, x.step])}"
        if isinstance(x, GraphModule):
            return f"{{{self._of_graph(x)}}}"
        if isinstance(x, OperatorBase | OpOverloadPacket):
            if not self._is_retraced and _is_composite(x):
                raise _NoName(f"{x} is whatever its body calls")
            return f"torch.ops.{x}"
        name = f"{getattr(x, '__module__', '')}.{getattr(x, '__qualname__', '<')}"
        if name.partition(".")[0] not in _FIXED_PACKAGES or "<" in name:
            raise _NoName(f"the graph uses {x}, which an artifact cannot hold")
        return name

    def _of_expression(self, expression: sympy.Basic) -> str:
        for symbol in sorted(expression.free_symbols - self._symbols.keys(), key=str):
            prefix = symbol.name.rstrip("0123456789")
            self._symbols[symbol] = sympy.Symbol(
                f"{prefix}{len(self._symbols)}", **symbol.assumptions0
            )
        return str(expression.xreplace(self._symbols))
