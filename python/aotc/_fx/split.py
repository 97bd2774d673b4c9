"""Splits an FX graph of ATen operators into compiled parts, and what Python does around them.

Python does what an artifact cannot, since its outputs are dense and have memory of their own: it
takes the views that leave the graph, changes the storage of inputs, and runs what no archive can
hold. Most graphs are one part.
"""

import itertools
import operator
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from aotc._fx import nodes
from aotc._fx.archive import Part, can_write
from aotc._fx.glue import Glue
from aotc._fx.nodes import NUMBERS, aten, expression_of, value_of


@dataclass(frozen=True)
class Convention:
    """How a graph is called.

    Attributes:
        is_standalone: It may be saved, so its constants are compiled in; and no guard of Dynamo's
            protects it, so it checks its arguments. Otherwise it is AOTAutograd's, and functional.
        is_training: It is a forward or a backward graph, whose peak memory matters most.
        bumped: The positions of the inputs whose version counters each call increments.
        overlapping: Those of the inputs that may share elements. Only torch can write to these.
        fixes_strides: It is right only for inputs with the strides that it was traced with.
    """

    is_standalone: bool = False
    is_training: bool = False
    bumped: Collection[int] = ()
    overlapping: Collection[int] = ()
    fixes_strides: bool = False


@dataclass
class Plan:
    source: str = ""
    objects: list[Any] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    # The nodes that are left to torch because no archive can hold them.
    unwritable: list[Node] = field(default_factory=list)


def normalize(module: GraphModule, convention: Convention) -> Graph:
    """Returns a copy of the graph, with a flat list of results, in the form that `split` takes."""
    graph = Graph(owning_module=module)
    graph.output(tree_leaves(graph.graph_copy(module.graph, {})))
    for node in list(graph.nodes):
        if node.target is operator.getitem:
            node.args[0].append(node)
        elif node.op == "get_attr" and convention.is_standalone:
            _copy_constant(node)
        elif node.target is torch.ops.higher_order.with_effects:
            _make_token(node)
    for node in graph.nodes:
        _name_by_target(node)
    return graph


def _copy_constant(node: Node) -> None:
    """Python then gets the constant from a part, should it need it."""
    if isinstance(value_of(node), torch.Tensor):
        with node.graph.inserting_after(node):
            copy = node.graph.call_function(aten.clone.default, (node,))
        node.replace_all_uses_with(copy, lambda user: user is not copy)
        copy.meta["val"] = value_of(node)


def _make_token(node: Node) -> None:
    """AOTAutograd passes None for a token. Parts and nodes run in order, so any will do."""
    token = node.args[0]
    if token.op == "placeholder":
        with node.graph.inserting_before(node):
            made = node.graph.call_function(aten.empty.memory_format, ([0],))
        made.meta["val"] = value_of(token)
        node.update_arg(0, made)


def _name_by_target(node: Node) -> None:
    """Has what reads the results of an in-place operator read the tensors that it wrote."""
    op, written = node.target, nodes.written_by(node)
    if not written or op.namespace != "aten":
        return
    if torch.Tag.inplace_view in op.tags:
        packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_"), None)
        view = getattr(packet, op._overloadname, None)
        if view is not None and view.is_view and not _changes_input(node):
            node.target = view
        return
    given = nodes.named_arguments(node)
    owners = {
        frozenset(argument.alias_info.before_set): given.get(argument.name)
        for argument in op._schema.arguments
        if argument.alias_info is not None
    }
    results = [
        result.alias_info and owners.get(frozenset(result.alias_info.before_set))
        for result in op._schema.returns
    ]
    if len(results) == 1:
        aliases = {node: results[0]}
    else:
        aliases = {item: results[item.args[1]] for item in node.users}
    for alias, owner in aliases.items():
        # An `out=` form may have resized its target.
        if isinstance(owner, Node) and _shape_of(owner) == _shape_of(alias):
            alias.replace_all_uses_with(owner)


def _shape_of(node: Node) -> list[sympy.Basic]:
    return [expression_of(size) for size in value_of(node).shape]


def _changes_input(node: Node) -> bool:
    """Whether the node gives an input another shape, other strides or another storage."""
    op = node.target
    if not isinstance(op, OpOverload) or torch.Tag.inplace_view not in op.tags:
        return False
    target = node.args[0]
    return bool(target.op == "placeholder" or _changes_input(target))


def _changes_storage(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload):
        return False
    names = ("aten.set_.", "aten.shallow_copy_data_.", "inductor.")
    return str(op).startswith(names) or _changes_input(node)


def split(graph: Graph, convention: Convention, refused: Collection[Node]) -> Plan:
    """Plans a graph from `normalize`. The `refused` nodes are left to torch."""
    return _Splitter(graph, convention, refused).run()


class _Splitter:
    def __init__(self, graph: Graph, convention: Convention, refused: Collection[Node]) -> None:
        self._graph = graph
        self._convention = convention
        self._glue = Glue()
        self._plan = Plan()
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        devices = [x.device for node in graph.nodes for x in _tensors_of(node)]
        self._device = next((x for x in devices if x.type == "cuda"), torch.device("cpu"))

        self._inputs = list(graph.find_nodes(op="placeholder"))
        self._overlapping = {self._inputs[position] for position in convention.overlapping}

        self._steps: list[Node] = []
        self._in_python: set[Node] = set()
        # Views are no steps: each part that reads one takes it afresh, and so does Python.
        self._views: set[Node] = set()
        for node in graph.nodes:
            if node.op == "call_function" and not nodes.is_arithmetic(node):
                self._classify(node, node in refused)
        # The views that Python holds, and gives to the parts that read them.
        self._held: set[Node] = set()

    def run(self) -> Plan:
        inputs = self._inputs
        self._glue.take_inputs(inputs, checks_numbers=self._convention.is_standalone)
        if bumped := [inputs[position] for position in self._convention.bumped]:
            self._glue.do(f"torch.autograd.graph.increment_version({self._glue.spell(bumped)})")
        for in_python, steps in itertools.groupby(self._steps, self._in_python.__contains__):
            if in_python:
                for step in steps:
                    self._call_in_python(step)
            else:
                self._call_part(list(steps))
        if self._convention.fixes_strides:
            self._glue.check_strides(inputs)
        if self._convention.is_standalone:
            self._glue.check_tensors(self._unchecked_inputs())
        self._plan.source = self._glue.finish(list(self._graph.output_node().args[0]))
        self._plan.objects = self._glue.objects
        return self._plan

    def _unchecked_inputs(self) -> list[Node]:
        """The first part checks the tensors that it takes, but only against each other."""
        tensors = [node for node in self._inputs if isinstance(value_of(node), torch.Tensor)]
        is_first = bool(self._steps) and self._steps[0] not in self._in_python
        checked = set(self._plan.parts[0].inputs if is_first else ())
        symbols = nodes.symbols_in([value_of(node) for node in tensors if node not in checked])
        return [x for x in tensors if x not in checked or nodes.symbols_in(value_of(x)) & symbols]

    def _classify(self, node: Node, is_refused: bool) -> None:
        if node.target is operator.getitem:
            is_view, in_python = node.args[0] in self._views, node.args[0] in self._in_python
            in_python = in_python or node.args[0].op != "call_function"
        else:
            written = set(map(nodes.root_of, nodes.written_by(node)))
            in_python = is_refused or _changes_storage(node) or bool(written & self._overlapping)
            in_python = in_python or self._awaits_torch(node)
            if not in_python and not can_write(node, self._device):
                self._plan.unwritable.append(node)
                in_python = True
            # A view whose size depends on data has to be computed where it stands.
            is_view = nodes.base_of(node) is not None and not node.meta.get("unbacked_bindings")
        if in_python:
            self._in_python.add(node)
        if is_view and not in_python:
            self._views.add(node)
        else:
            self._steps.append(node)

    def _awaits_torch(self, node: Node) -> bool:
        """Torch knows a collective that is under way by its storage, which a part does not see."""
        if not str(node.target).startswith("_c10d_functional.wait_tensor"):
            return False
        roots = map(nodes.root_of, node.all_input_nodes)
        return any(root.op == "placeholder" or root in self._in_python for root in roots)

    def _call_in_python(self, node: Node) -> None:
        if _changes_storage(node):
            self._hold_views(node.args[0], before=self._positions[node])
        self._glue.call(node)

    def _hold_views(self, base: Node, before: int) -> None:
        for view in base.users:
            if view in self._views and self._positions[view] < before:
                if isinstance(value_of(view), torch.Tensor):
                    self._glue.spell(view)
                    self._held.add(view)
                self._hold_views(view, before)

    def _call_part(self, steps: list[Node]) -> None:
        part = Part(self._device)
        own, seen = set(steps), set(steps)
        for step in steps:
            self._gather_operands(step, part, seen)
            part.nodes.append(step)
        for step in steps:
            if isinstance(value_of(step), torch.Tensor) and (leaving := self._leaving(step, own)):
                part.outputs.append(self._choose_output(step, leaving, part, seen))
        self._choose_symbols(part, own)

        glue = self._glue
        inputs = [*self._spell_inputs(part), *map(glue.spell, part.input_symbols)]
        glue.call_part(len(self._plan.parts), inputs, part.outputs, part.output_symbols)
        for output in part.outputs:
            value = value_of(output)
            if not _is_as_compiled(value) and nodes.symbols_in(value) <= glue.symbols:
                glue.restride(output)
        self._plan.parts.append(part)

    def _gather_operands(self, node: Node, part: Part, seen: set[Node]) -> None:
        for operand in nodes.operands_of(node):
            value = value_of(operand)
            if operand in seen or value is None or isinstance(value, NUMBERS):
                continue
            seen.add(operand)
            if operand in self._views and operand not in self._held:
                self._gather_operands(operand, part, seen)
                part.nodes.append(operand)
            elif operand.op == "get_attr" and self._is_compiled_in(operand):
                part.nodes.append(operand)
            else:
                part.inputs.append(operand)

    def _is_compiled_in(self, attribute: Node) -> bool:
        if self._convention.is_standalone or isinstance(value_of(attribute), GraphModule):
            return True
        # Any but a literal may change.
        return all(user.target is aten.lift_fresh_copy.default for user in attribute.users)

    def _leaving(self, node: Node, own: set[Node]) -> set[Node]:
        """The node and those of its views that are read after the part."""
        found = set()
        for user in node.users:
            if user in self._views:
                found |= self._leaving(user, own)
            elif user not in own and not nodes.is_arithmetic(user):
                found |= {node}.intersection(nodes.operands_of(user))
        return found

    def _choose_output(self, root: Node, leaving: set[Node], part: Part, seen: set[Node]) -> Node:
        """A lone view of the whole tensor can leave in its place, which saves Python taking it."""
        view = next(iter(leaving))
        if len(leaving) > 1 or view is root or not isinstance(value_of(view), torch.Tensor):
            return root
        whole, value = value_of(root), value_of(view)
        is_whole = expression_of(value.numel()) == expression_of(whole.numel())
        if not is_whole or value.dtype != whole.dtype or not _is_as_compiled(value):
            return root
        if view not in seen:
            seen.add(view)
            self._gather_operands(view, part, seen)
            part.nodes.append(view)
        self._held.add(view)
        return view

    def _choose_symbols(self, part: Part, own: set[Node]) -> None:
        used = set().union(*map(nodes.symbols_used_by, part.nodes))
        if not used:
            return
        known = used & self._glue.symbols
        numbers = self._numbers()
        part.input_symbols = [numbers[x] for x in numbers if x in known - _sizes_of(part.inputs)]
        if new := used - known - _sizes_of(part.outputs):
            later = [node for node in self._graph.nodes if node not in own]
            new &= set().union(
                *(nodes.symbols_used_by(node) for node in later if not nodes.is_arithmetic(node))
            )
            part.output_symbols = [numbers[x] for x in numbers if x in new]

    def _numbers(self) -> dict[sympy.Symbol, Any]:
        """A SymInt or a SymFloat for each symbol, in the order in which they first appear."""
        numbers: dict[sympy.Symbol, Any] = {}
        for node in self._graph.nodes:
            for number in nodes.numbers_in(value_of(node)):
                expression, sizes = expression_of(number), number.node.shape_env
                if expression.is_Symbol:
                    numbers[expression] = number
                for symbol in sorted(expression.free_symbols - numbers.keys(), key=str):
                    make = (
                        sizes.create_symintnode if symbol.is_integer else sizes.create_symfloatnode
                    )
                    numbers[symbol] = make(symbol, hint=None)
        return numbers

    def _spell_inputs(self, part: Part) -> list[str]:
        codes = [self._glue.spell(node) for node in part.inputs]
        if self._convention.is_standalone:
            return codes
        # A functional graph reads before it writes, but a written input may overlap no other.
        written = {nodes.root_of(x) for node in part.nodes for x in nodes.written_by(node)}
        storages = {_storage_of(node) for node in written.intersection(part.inputs)}
        return [
            f"{code}.clone()" if node not in written and _storage_of(node) in storages else code
            for node, code in zip(part.inputs, codes, strict=True)
        ]


def _tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value_of(node)) if isinstance(leaf, torch.Tensor)]


def _storage_of(node: Node) -> int:
    return int(value_of(node).untyped_storage()._cdata)


def _sizes_of(tensors: list[Node]) -> set[sympy.Basic]:
    return {size for node in tensors for size in _shape_of(node)}


def _is_as_compiled(value: torch.Tensor) -> bool:
    """Whether a part's output, which is dense, has these very strides."""
    stride = sympy.Integer(1)
    for d in reversed(nodes.order_of(value)):
        if expression_of(value.stride(d)) != stride:
            return False
        stride *= expression_of(value.size(d))
    return bool(expression_of(value.storage_offset()) == 0)
