"""Writes part of an FX graph for the compiler, as the least of a .pt2 archive that it reads.

`torch.export.save` rejects some of these graphs, and takes longer than compiling a small one. The
form is internal and unstable: the compiler that reads it is of this same release.
"""

import hashlib
import json
import math
import operator
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from aotc._artifact import SEED_PORT
from aotc._dtypes import DTYPES
from aotc._fx import nodes
from aotc._fx.modules import path_of
from aotc._fx.nodes import NUMBERS, SYMBOLIC, expression_of, value_of

Json = dict[str, Any]

_DTYPES = {getattr(torch, row.name): row.pt2 for row in DTYPES}
_MEMORY_FORMATS = {
    torch.contiguous_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    torch.preserve_format: 4,
}
_STRIDED = 7
_HIGHER_ORDER = {
    "auto_functionalized",
    "auto_functionalized_v2",
    "cond",
    "invoke_subgraph",
    "map_impl",
    "scan",
    "while_loop",
    "with_effects",
}
_NONE = {"as_none": True}
_LEAF: Json = {"type": None, "context": None, "children_spec": []}


@dataclass
class Part:
    """A stretch of a graph that becomes one artifact. Its ports are the tensors, then the symbols.

    One that draws random numbers takes its seed last, as a tensor. Numbers need no nodes here:
    whatever follows from the symbols is written as an expression.
    """

    device: torch.device
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    input_symbols: list[Any] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    output_symbols: list[Any] = field(default_factory=list)


def can_write(node: Node, device: torch.device) -> bool:
    """Whether a call can be in the archive of a part for `device`."""
    target = node.target
    if isinstance(target, HigherOrderOperator):
        if target.name() not in _HIGHER_ORDER:
            return False
    elif not isinstance(target, OpOverload) and target is not operator.getitem:
        return False
    if any(x.op != "get_attr" and "val" not in x.meta for x in node.all_input_nodes):
        return False
    given = tree_leaves((node.args, node.kwargs, node))
    values = tree_leaves([value_of(x) if isinstance(x, Node) else x for x in given])
    return all(_can_hold(value, device) for value in values)


def _can_hold(value: Any, device: torch.device) -> bool:
    if isinstance(value, torch.Tensor):
        is_plain = value.layout == torch.strided and not value.is_nested
        is_lazy = value.is_conj() or value.is_neg()
        return is_plain and not is_lazy and value.dtype in _DTYPES and value.device == device
    if isinstance(value, GraphModule):
        return all(_can_nest(node, device) for node in value.graph.nodes)
    if isinstance(value, torch.dtype):
        return value in _DTYPES
    if isinstance(value, torch.layout):
        return bool(value == torch.strided)
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    kinds = (*NUMBERS, complex, str, torch.device, torch.memory_format, OpOverload)
    return value is None or isinstance(value, kinds)


def _can_nest(node: Node, device: torch.device) -> bool:
    if node.op == "get_attr":  # A subgraph sees only its operands, and so no constant.
        return isinstance(value_of(node), GraphModule)
    if node.op == "placeholder":
        return "val" in node.meta
    return node.op == "output" or nodes.is_arithmetic(node) or can_write(node, device)


class Archive:
    """A part in the archive's terms.

    Attributes:
        digest: Covers what the part computes: its structure, dtypes, sizes, strides and constants,
            but not its names, its source lines or the example's values of dynamic sizes.
    """

    def __init__(
        self, part: Part, result_type: str, result_context: str, is_training: bool
    ) -> None:
        self.symbols: dict[sympy.Symbol, str] = {}
        self.schemas: set[str] = set()
        self._constants: dict[str, tuple[Json, Any]] = {}
        self._remarks: list[tuple[Json, Json]] = []

        body = _Block(self)
        specs = [{"user_input": {"arg": body.add_input(node)}} for node in part.inputs]
        specs += [{"user_input": {"arg": body.add_number(x)}} for x in part.input_symbols]
        names = [node.name for node in part.inputs] + [str(x) for x in part.input_symbols]
        if any(map(nodes.is_random, part.nodes)):
            specs.append({"user_input": {"arg": body.add_seed()}})
            names.append(SEED_PORT)
        arguments = _tree("builtins.tuple", "null", [_LEAF] * len(specs))
        for node in part.nodes:
            if node.op == "get_attr" and isinstance(value_of(node), torch.Tensor):
                specs.append(self._constant(body.add_input(node), value_of(node)))
            else:
                body.add_node(node)
        graph = body.finish([*part.outputs, *part.output_symbols])

        call = _tree("builtins.tuple", "null", [arguments, _tree("builtins.dict", "[]", [])])
        result = _tree(result_type, result_context, [_LEAF] * len(graph["outputs"]))
        convention = {"in_spec": json.dumps([1, call]), "out_spec": json.dumps([1, result])}
        self.remark(convention, forward_arg_names=names)
        self._program = {
            "schema_version": {"major": 8, "minor": 0},
            "torch_version": str(torch.__version__),
            "is_training_pass": is_training,
            "range_constraints": {
                name: {"min_val": 0} for symbol, name in self.symbols.items() if _is_size(symbol)
            },
            "guards_code": [],
            "graph_module": {
                "graph": graph,
                "signature": {
                    "input_specs": specs,
                    "output_specs": [{"user_output": {"arg": x}} for x in graph["outputs"]],
                },
                "module_call_graph": [{"signature": convention}],
            },
        }
        orders = [nodes.order_of(value_of(node)) for node in part.outputs]
        digest = hashlib.sha256(json.dumps([self._program, orders, sorted(self.schemas)]).encode())
        for _, data in self._constants.values():
            digest.update(data)
        self.digest = digest.hexdigest()

    def remark(self, record: Json, **fields: Any) -> None:
        """Gives the record fields that the digest leaves out."""
        self._remarks.append((record, fields))

    def write(self, path: Path) -> None:
        for record, fields in self._remarks:
            record.update(fields)
        config = {
            name: {"path_name": name, "use_pickle": False, "tensor_meta": meta}
            for name, (meta, _) in self._constants.items()
        }
        entries = {
            "archive_format": "pt2",
            "models/model.json": json.dumps(self._program),
            "data/constants/model_constants_config.json": json.dumps({"config": config}),
        }
        entries |= {f"data/constants/{name}": data for name, (_, data) in self._constants.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in entries.items():
                # With no time in it, equal parts give equal bytes.
                archive.writestr(zipfile.ZipInfo(f"graph/{name}"), data)

    def _constant(self, argument: Json, tensor: torch.Tensor) -> Json:
        name = f"constant_{len(self._constants)}"
        dense = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        data = memoryview(dense.view(-1).view(torch.uint8).numpy())
        self._constants[name] = (self.describe(dense), data)
        return {"tensor_constant": {"arg": argument["as_tensor"], "tensor_constant_name": name}}

    def describe(self, tensor: torch.Tensor) -> Json:
        return {
            "dtype": _DTYPES[tensor.dtype],
            "layout": _STRIDED,
            "sizes": [self.record(size) for size in tensor.shape],
            "strides": [self.record(stride) for stride in tensor.stride()],
            "storage_offset": self.record(tensor.storage_offset()),
        }

    def record(self, number: Any) -> Json:
        if not isinstance(number, SYMBOLIC):
            return _literal(number)
        expression = expression_of(number)
        if expression.is_Integer and isinstance(number, torch.SymInt):
            return _literal(int(expression))
        record = {"expr_str": self._print(expression)}
        if isinstance(number, torch.SymInt):
            self.remark(record, hint=_literal(nodes.hint_of(number)))
        return {"as_expr": record}

    def _print(self, x: sympy.Basic) -> str:
        """As `sympy.srepr`, with the symbols numbered in the order in which they are met."""
        if x.is_Symbol:
            prefix = x.name.rstrip("0123456789")
            return f"Symbol('{self.symbols.setdefault(x, f'{prefix}{len(self.symbols)}')}')"
        if x.is_Float:
            return f"Float('{float(x)!r}')"
        if x.is_Atom:
            return str(sympy.srepr(x))
        return f"{type(x).__name__}({', '.join(map(self._print, x.args))})"


class _Block:
    """One graph of the archive, the outermost or a nested one."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._graph: Json = {"inputs": [], "nodes": [], "tensor_values": {}}
        self._graph |= {f"sym_{kind}_values": {} for kind in ("int", "float", "bool")}
        # An argument record for each node; for one with several results, a list of them.
        self._values: dict[Node, Any] = {}
        self._count = 0

    def add_input(self, node: Node) -> Json:
        self._values[node] = argument = self._define(value_of(node))
        self._graph["inputs"].append(argument)
        return argument

    def add_number(self, number: Any) -> Json:
        self._graph["inputs"].append(argument := self._define(number))
        return argument

    def add_seed(self) -> Json:
        argument: Json = self._define(torch.empty((), dtype=torch.int64, device="meta"))
        self._graph["inputs"].append(argument)
        self._emit("torch.ops.aotc._seed.default", [("seed", argument)], [], None)
        return argument

    def add_node(self, node: Node) -> None:
        if node.op == "get_attr":
            return
        if node.target is operator.getitem:
            self._values[node] = self._values[node.args[0]][node.args[1]]
            return
        inputs = self._inputs_of(node)
        value = value_of(node)
        result = self._define_number(value) if isinstance(value, NUMBERS) else self._define(value)
        self._values[node] = result
        outputs = [] if value is None else result if isinstance(result, list) else [result]
        self._emit(self._name_of(node.target), inputs, outputs, node)

    def finish(self, results: list[Any]) -> Json:
        return self._graph | {"outputs": [self._argument(x, None) for x in results]}

    def _emit(
        self, target: str, inputs: list[tuple[str, Json]], outputs: list[Any], origin: Node | None
    ) -> None:
        record = {
            "target": target,
            "inputs": [{"name": name, "arg": argument} for name, argument in inputs],
            "outputs": [_joined(output) for output in outputs],
        }
        self._graph["nodes"].append(record)
        if origin is not None:
            self._archive.remark(record, name=origin.name, metadata=_location_of(origin))

    def _name_of(self, op: OpOverload | HigherOrderOperator) -> str:
        if isinstance(op, HigherOrderOperator):
            return f"torch.ops.higher_order.{op.name()}"
        if op.namespace != "aten":
            self._archive.schemas.add(f"{op._schema} {op.tags}")
        return f"torch.ops.{op}"

    def _inputs_of(self, node: Node) -> list[tuple[str, Json]]:
        if isinstance(node.target, HigherOrderOperator):
            given = [*(("", x) for x in node.args), *node.kwargs.items()]
            return [(name, self._argument(x, node)) for name, x in given]
        types = {argument.name: str(argument.type) for argument in node.target._schema.arguments}
        inputs = []
        for name, x in nodes.named_arguments(node).items():
            if name == "self" and nodes.is_overwrite(node):
                inputs.append((name, self._empty_like(node)))
            elif type(x) is int and types[name] in ("float", "Optional[float]"):
                inputs.append((name, _literal(float(x))))
            else:
                inputs.append((name, self._argument(x, node)))
        return inputs

    def _empty_like(self, node: Node) -> Json:
        value = value_of(node)
        inputs = [("size", list(value.shape)), ("dtype", value.dtype), ("device", value.device)]
        arguments = [(name, self._argument(x, node)) for name, x in inputs]
        result: Json = self._define(value)
        self._emit("torch.ops.aten.empty.memory_format", arguments, [result], node)
        return result

    def _argument(self, x: Any, user: Node | None) -> Json:
        if isinstance(x, list | tuple):
            return _joined([self._argument(item, user) for item in x])
        if isinstance(x, Node):
            if x not in self._values:
                is_condition = nodes.is_condition(x)
                self._values[x] = (
                    self._condition(x) if is_condition else self._argument(value_of(x), user)
                )
            return _joined(self._values[x])
        if isinstance(x, SYMBOLIC):
            # The reader takes the recorded expression of arithmetic that lacks its operands.
            result = self._define_number(x)
            self._emit("builtins.number", [("", _NONE)], [result], user)
            return result
        if isinstance(x, GraphModule):
            return {"as_graph": {"graph": self._nested(x)}}
        if isinstance(x, OpOverload):
            return {"as_operator": self._name_of(x)}
        return _literal(x)

    def _condition(self, node: Node) -> Json:
        """What was recorded may have been simplified with the assumption that it is to check."""
        inputs = [("", self._argument(x, node)) for x in node.args]
        result = self._define_number(value_of(node))
        self._emit(f"_operator.{node.target.__name__}", inputs, [result], node)
        return result

    def _nested(self, module: GraphModule) -> Json:
        inner = _Block(self._archive)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                inner.add_input(node)
            elif node.op != "output" and not nodes.is_arithmetic(node):
                inner.add_node(node)
        return inner.finish(tree_leaves(module.graph.output_node().args))

    def _define(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._define(item) for item in value]
        if isinstance(value, SYMBOLIC):
            return self._define_number(value)
        if not isinstance(value, torch.Tensor):
            return _literal(value)
        name = self._new_name()
        self._graph["tensor_values"][name] = self._archive.describe(value)
        return {"as_tensor": {"name": name}}

    def _define_number(self, number: Any) -> Json:
        kind = "int"
        if isinstance(number, torch.SymBool | bool):
            kind = "bool"
        elif isinstance(number, torch.SymFloat | float):
            kind = "float"
        name = self._new_name()
        self._graph[f"sym_{kind}_values"][name] = self._archive.record(number)
        return {f"as_sym_{kind}": {"as_name": name}}

    def _new_name(self) -> str:
        self._count += 1
        return f"t{self._count}"


def _is_size(symbol: sympy.Symbol) -> bool:
    return bool(symbol.is_integer and symbol.is_nonnegative)


def _tree(kind: str, context: str, children: list[Any]) -> Json:
    return {"type": kind, "context": context, "children_spec": children}


def _joined(argument: Any) -> Json:
    """The reader lets this kind of list hold anything."""
    if isinstance(argument, list):
        return {"as_optional_tensors": [_joined(item) for item in argument]}
    record: Json = argument
    return record


def _real(x: float) -> float | str:
    return x if math.isfinite(x) else json.dumps(x)


def _literal(x: Any) -> Json:
    match x:
        case None:
            return _NONE
        case bool():
            return {"as_bool": x}
        case int():
            return {"as_int": x}
        case float():
            return {"as_float": _real(x)}
        case complex():
            return {"as_complex": {"real": _real(x.real), "imag": _real(x.imag)}}
        case str():
            return {"as_string": x}
        case torch.dtype():
            return {"as_scalar_type": _DTYPES[x]}
        case torch.layout():
            return {"as_layout": _STRIDED}
        case torch.memory_format():
            return {"as_memory_format": _MEMORY_FORMATS[x]}
    return {"as_device": {"type": x.type, "index": x.index}}


def _location_of(node: Node) -> Json:
    location = {"stack_trace": node.meta.get("stack_trace") or ""}
    if path := path_of(node):
        location["nn_module_stack"] = f",{path},"
    return location
