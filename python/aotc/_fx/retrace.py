"""Traces any FX graph again, down to ATen operators.

It is not functionalized: the compiler follows views and writes itself.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
import torch.fx.experimental._config
import torch.fx.traceback
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._dynamo.tensor_version_op import _tensor_version, _unsafe_set_version_counter
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, rebind_unbacked
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from aotc._error import Error
from aotc._fx import nodes
from aotc._fx.decompositions import decompositions
from aotc._fx.nodes import NUMBERS, SYMBOLIC

_MODES = ("from_graph", "from_tracing_context", "from_example_inputs")


@dataclass(frozen=True)
class Retraced:
    """A graph with flat inputs and results, and what a call has to do besides.

    Attributes:
        structure: Of the first graph's result.
        takes_trees: Whether some argument of the first graph is a container.
        bumped: The positions of the inputs whose version counters it increments.
        differentiable: The positions of the results that need a gradient.
    """

    module: GraphModule
    argument_count: int
    structure: pytree.TreeSpec
    takes_trees: bool
    bumped: list[int]
    differentiable: list[int]


def retrace(
    module: GraphModule, example_inputs: Sequence[Any], dynamic_shapes: str, fake_mode: Any
) -> Retraced:
    if not isinstance(module, GraphModule):
        raise Error(f"expected a torch.fx.GraphModule, got {type(module).__name__}")
    if dynamic_shapes not in _MODES:
        raise Error(f"dynamic_shapes is {dynamic_shapes!r}; expected one of {list(_MODES)}")
    if fake_mode is not None and dynamic_shapes != "from_example_inputs":
        raise Error('fake_mode is only for dynamic_shapes="from_example_inputs"')
    if not isinstance(example_inputs, list | tuple):
        raise Error(f"example_inputs must be a list, not {type(example_inputs).__name__}")
    examples, call = pytree.tree_flatten(list(example_inputs))
    placeholders = list(module.graph.find_nodes(op="placeholder"))
    if len(placeholders) == len(examples):
        examples = [_with_symbols(*pair) for pair in zip(placeholders, examples, strict=True)]
    elif len(placeholders) != len(example_inputs):
        raise Error(f"the graph takes {len(placeholders)} inputs, got {len(example_inputs)}")

    with _disable_current_modes(), _sizes(module, examples, dynamic_shapes) as (sizes, convert):
        mode = FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True, static_shapes=True)
        with tracing(TracingContext(mode)), mode, enable_python_dispatcher():
            # Inference tensors would have no version counters to show the writes.
            with torch.inference_mode(False):
                inputs = [_fake_like(example, convert) for example in examples]
            try:
                traced = _trace(module, inputs, call, sizes)
            except Exception as error:
                raise Error(f"torch could not trace the graph: {error}") from error
    for node in traced.module.graph.nodes:
        if any(nodes.root_of(x).op == "get_attr" for x in nodes.written_by(node)):
            raise Error(f"{node.target} writes to a tensor that the graph holds; make it an input")
    return traced


def depends_on_strides(source: GraphModule, traced: GraphModule) -> bool:
    """Whether other strides would give other values: it reads storage, or it writes and has an
    operator that copies only for some strides."""
    calls = [node for node in source.graph.nodes if node.op.startswith("call_")]
    names = {getattr(node.target, "__name__", str(node.target)).split(".")[0] for node in calls}
    if any(name.startswith("as_strided") for name in names):
        return True
    may_copy = names & {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}
    return bool(may_copy) and any(list(nodes.written_by(node)) for node in traced.graph.nodes)


def find_overlapping(example_inputs: Sequence[Any]) -> list[int]:
    """The positions of the examples that may have elements in common with another."""
    groups: dict[int, dict[int, torch.Tensor]] = {}
    for position, x in enumerate(pytree.tree_leaves(example_inputs)):
        if isinstance(x, torch.Tensor) and not nodes.symbols_in(x):
            groups.setdefault(x.untyped_storage()._cdata, {})[position] = x
    return [
        list(group)[i]
        for group in groups.values()
        for i in compute_overlapping_tensors(list(group.values()), symbolic=False)
    ]


def _with_symbols(placeholder: Node, example: Any) -> Any:
    """What the graph recorded for an input, if that is symbolic."""
    recorded = placeholder.meta.get("example_value", placeholder.meta.get("val"))
    if nodes.symbols_in(example) or not nodes.symbols_in(recorded):
        return example
    return _Example(recorded, example)


@dataclass(frozen=True)
class _Example:
    symbolic: Any
    given: Any


@contextlib.contextmanager
def _sizes(
    module: GraphModule, examples: list[Any], dynamic_shapes: str
) -> Iterator[tuple[ShapeEnv, Callable[[Any], Any] | None]]:
    """Gives the symbols' environment, and what turns a number of the examples into one of it."""
    values = [x.symbolic if isinstance(x, _Example) else x for x in examples]
    if dynamic_shapes == "from_example_inputs":
        yield ShapeEnv(), None
    elif dynamic_shapes == "from_tracing_context":
        context = TracingContext.try_get()
        if context is None or context.fake_mode is None:
            raise Error('dynamic_shapes="from_tracing_context" is for a backend of torch.compile')
        yield context.fake_mode.shape_env, lambda number: number
    elif (own := _environment_of_data(module, values)) is not None:
        yield own, lambda number: number
    else:
        # The graph's symbols are known to be at least 2, which no guard will ensure. New ones are
        # not, and so `x[:2]` gets the size min(2, n).
        fresh = _FreshSymbols()
        with torch.fx.experimental._config.patch(backed_size_oblivious=True):
            yield fresh.environment, fresh.convert


def _environment_of_data(module: GraphModule, inputs: list[Any]) -> ShapeEnv | None:
    """The graph's own environment, if it has sizes that depend on data: it knows their ranges."""
    recorded = [node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes]
    for number in nodes.numbers_in([inputs, recorded]):
        if number.node.hint is None and number.node.expr.free_symbols:
            return number.node.shape_env
    return None


class _FreshSymbols:
    def __init__(self) -> None:
        self.environment = ShapeEnv(specialize_zero_one=False, duck_shape=False)
        self._symbols: dict[sympy.Symbol, sympy.Symbol] = {}

    def convert(self, number: Any) -> Any:
        expression, old, new = number.node.expr, number.node.shape_env, self.environment
        for symbol in sorted(expression.free_symbols - self._symbols.keys(), key=str):
            hint = old.backed_var_to_val[symbol]
            self._symbols[symbol] = new.create_symbol(
                int(hint) if symbol.is_integer else float(hint),
                ConstantSource(symbol.name),
                DimDynamic.DYNAMIC,
                positive=True if symbol.is_nonnegative else None,
                do_not_specialize_zero_one=True,
            )
        expression = expression.xreplace(self._symbols)
        if isinstance(number, torch.SymBool):
            return new.create_symboolnode(expression)
        make = (
            new.create_symintnode if isinstance(number, torch.SymInt) else new.create_symfloatnode
        )
        return make(expression, hint=number.node.hint)


def _fixed(number: Any) -> Any:
    if number.node.hint is None:
        raise Error(f"an example has the size {number}, which has no value to be fixed at")
    return number.node.hint


def _fake_like(example: Any, convert: Callable[[Any], Any] | None) -> Any:
    """With no `convert`, its sizes are fixed."""
    given = example.given if isinstance(example, _Example) else example
    value = example.symbolic if isinstance(example, _Example) and convert else given

    def number(x: Any) -> Any:
        return (convert or _fixed)(x) if isinstance(x, SYMBOLIC) else x

    if not isinstance(value, torch.Tensor):
        if value is not None and not isinstance(value, (*NUMBERS, str)):
            raise Error(f"an input is a {type(value).__name__}; expected tensors and numbers")
        return number(value)
    if value.layout != torch.strided or hasattr(value, "__tensor_flatten__"):
        raise Error(f"an input is a {value.layout} {type(value).__name__}; expected a plain tensor")
    shape, strides = [*map(number, value.shape)], [*map(number, value.stride())]
    offset = number(value.storage_offset())
    extent = offset + 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    storage = torch.empty(torch.sym_max(extent, 0), dtype=value.dtype, device=value.device)
    fake = storage.as_strided(shape, strides, offset).detach()
    if given.requires_grad:
        fake.requires_grad_()
        if not given.is_leaf:  # It may then be written to.
            fake = _NotALeaf.apply(fake)
    return fake


class _NotALeaf(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: GraphModule, sizes: ShapeEnv) -> None:
        super().__init__(module)
        self._sizes = sizes

    def run_node(self, node: Node) -> Any:
        # These two preserve a version counter. They act on the fake tensors, and leave no trace.
        if node.target is _tensor_version:
            return self.env[node.args[0]]._version
        if node.target is _unsafe_set_version_counter:
            args, _ = self.fetch_args_kwargs_from_env(node)
            return torch._C._autograd._unsafe_set_version_counter(*args)
        result = super().run_node(node)
        recorded = node.meta.get("example_value", node.meta.get("val"))
        if any(x.node.shape_env is self._sizes for x in nodes.numbers_in(recorded)):
            rebind_unbacked(self._sizes, node, result)
        return result


def _trace(
    module: GraphModule, inputs: list[Any], call: pytree.TreeSpec, sizes: ShapeEnv
) -> Retraced:
    results: list[Any] = []
    structures = []

    def run(*flat: Any) -> list[Any]:
        with torch.fx.traceback.preserve_node_meta():
            result = _Interpreter(module, sizes).run(*pytree.tree_unflatten(flat, call))
        results[:], structure = pytree.tree_flatten(_plain(result))
        structures.append(structure)
        return results

    tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
    versions = {i: x._version for i, x in tensors.items()}
    # A graph from Dynamo may leave another mode set.
    with torch.set_grad_enabled(torch.is_grad_enabled()):
        traced = make_fx(run, decomposition_table=decompositions())(*inputs)
    olds, news = (x.graph.find_nodes(op="placeholder") for x in (module, traced))
    for old, new in zip(olds, news, strict=True) if len(olds) == len(news) else ():
        new._rename(old.name)
    return Retraced(
        traced,
        argument_count=len(inputs),
        structure=structures[0],
        takes_trees=call != pytree.tree_structure([0] * len(inputs)),
        bumped=[i for i, x in tensors.items() if x._version != versions[i]],
        differentiable=[i for i, x in enumerate(results) if getattr(x, "requires_grad", False)],
    )


def _plain(result: Any) -> Any:
    """The interpreter gives FX's immutable containers, where the graph's code gives plain ones."""
    if isinstance(result, torch.fx.immutable_collections.immutable_list):
        return [_plain(item) for item in result]
    if isinstance(result, torch.fx.immutable_collections.immutable_dict):
        return {key: _plain(item) for key, item in result.items()}
    return tuple(map(_plain, result)) if type(result) is tuple else result
