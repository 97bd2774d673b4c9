"""Questions about the nodes of an FX graph of ATen operators."""

import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_leaves

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMBERS = (*SYMBOLIC, int, float, bool)

aten = torch.ops.aten

# For tuning, where the example gives no value. The compiler assumes the same.
_PLAUSIBLE_SIZE = 64


def value_of(node: Node) -> Any:
    """What tracing recorded for the node, or the attribute that it reads."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def expression_of(number: Any) -> sympy.Basic:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def numbers_in(value: Any) -> Iterator[Any]:
    """The symbolic numbers of a value, the sizes, strides and offsets of its tensors included."""
    for leaf in tree_leaves(value):
        is_strided = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
        numbers = (*leaf.shape, *leaf.stride(), leaf.storage_offset()) if is_strided else (leaf,)
        yield from (number for number in numbers if isinstance(number, SYMBOLIC))


def symbols_in(value: Any) -> set[sympy.Symbol]:
    return {symbol for number in numbers_in(value) for symbol in number.node.expr.free_symbols}


def symbols_used_by(node: Node) -> set[sympy.Symbol]:
    symbols = symbols_in(value_of(node))
    for operand in node.all_input_nodes:
        symbols |= (
            symbols_used_by(operand) if is_condition(operand) else symbols_in(value_of(operand))
        )
    return symbols


def hint_of(size: Any) -> int:
    """A likely value of a size, for tuning."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _PLAUSIBLE_SIZE)))


def order_of(tensor: torch.Tensor) -> list[int]:
    """The dimensions as the compiler lays out an output, outermost first: `lowering::orderOf`."""
    hints = [hint_of(stride) for stride in tensor.stride()]
    order = list(range(tensor.dim()))
    places = [d for d in order if expression_of(tensor.size(d)) != 1 and hints[d] != 0]
    for place, d in zip(places, sorted(places, key=lambda d: -hints[d]), strict=True):
        order[place] = d
    return order


def is_arithmetic(node: Node) -> bool:
    """Whether the node computes a number from sizes and other numbers alone."""
    if node.op != "call_function" or not isinstance(value_of(node), NUMBERS):
        return False
    if isinstance(node.target, OpOverload):
        return str(node.target).startswith(("aten.sym_", "aten.is_contiguous"))
    if node.target is operator.getitem:
        return False
    return not isinstance(node.target, torch._ops.HigherOrderOperator)


def is_condition(node: Node) -> bool:
    """Whether the node computes a bool from numbers."""
    return (
        is_arithmetic(node)
        and isinstance(value_of(node), torch.SymBool | bool)
        and not isinstance(node.target, OpOverload)
    )


def operands_of(node: Node) -> list[Node]:
    """The nodes whose values this one needs."""
    # This takes only its shape from `self`, which may have no storage yet.
    return [node.args[1]] if is_overwrite(node) else node.all_input_nodes


def is_overwrite(node: Node) -> bool:
    return node.target is aten.copy.default and isinstance(node.args[1], Node)


def base_of(node: Node) -> Node | None:
    """The node that this one is a view of, or takes from a list of views."""
    target = node.target
    if target is operator.getitem:
        return node.args[0] if base_of(node.args[0]) is not None else None
    if not isinstance(target, OpOverload) or target.namespace != "aten":
        return None
    # `lift_fresh` is given a constant, and `to` and its like may copy.
    is_view = target.is_view and target is not aten.lift_fresh.default and not _is_composite(target)
    return node.args[0] if is_view or target is aten._unsafe_view.default else None


def _is_composite(op: OpOverload) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def root_of(node: Node) -> Node:
    """The node that owns the storage of this one."""
    while (base := base_of(node)) is not None:
        node = base
    return node


def named_arguments(node: Node) -> dict[str, Any]:
    """The arguments that an operator's node gives, by their names in its schema."""
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload) or not node.target._schema.is_mutable:
        return []
    given = named_arguments(node)
    written = [
        given.get(argument.name)
        for argument in node.target._schema.arguments
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, Node)]


def is_random(node: Node) -> bool:
    if node.op == "get_attr" and isinstance(module := value_of(node), torch.fx.GraphModule):
        return any(map(is_random, module.graph.nodes))
    op = node.target
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    # Attention and its like have the tag whether or not they drop anything.
    given = {argument.name: argument.default_value for argument in op._schema.arguments}
    given |= named_arguments(node)
    return all(given.get(name) != 0 for name in ("dropout_p", "train", "training"))
