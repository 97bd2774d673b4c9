"""Traces a module whose Python reads tensors' values, by computing the real ones alongside.

torch's `draft_export` copies every weight, keeps the intermediates that autograd saves, and fails
on a boolean mask. Here weights are shared, and a real tensor lives as long as its fake one.
"""

import re
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._library.utils import has_fake_kernel, is_builtin, zip_schema
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, inferred_fake_kernel_from_real_out
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

from aotc._fx.nodes import SYMBOLIC, aten, numbers_in

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)


@dataclass(frozen=True)
class _Assumption:
    text: str
    symbols: frozenset[str]
    frame: traceback.FrameSummary


class _Unknown(Exception):
    """A fake value has no real one."""


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    *,
    dynamic_shapes: Any,
) -> torch.export.ExportedProgram:
    """Warns of each assumption at its source line, which its check in the program also names."""
    mode = _RealValues()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), _Comparisons(), mode:
            program = torch.export.export(
                module, args, dict(kwargs), dynamic_shapes=dynamic_shapes, strict=False
            )
    except Exception as error:
        if mode.failure is None:
            raise
        raise RuntimeError(f"on the example: {mode.failure}") from error
    finally:
        mode.close()
    placed: set[str] = set()
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes:
            _point_to_assumptions(node, mode.assumptions, placed)
        graph.recompile()
    # torch cannot save the range of a float. The checks cover it.
    for symbol in [symbol for symbol in program.range_constraints if not symbol.is_integer]:
        del program.range_constraints[symbol]
    for assumption in mode.assumptions:
        message = f"draft tracing assumed {assumption.text}; every call checks it"
        frame = assumption.frame
        warnings.warn_explicit(message, UserWarning, frame.filename, frame.lineno or 0)
    return program


def _point_to_assumptions(
    node: torch.fx.Node, assumptions: list[_Assumption], placed: set[str]
) -> None:
    """torch puts a check at the line that computed the value, and not at the one that used it."""
    is_check = node.target is aten._assert_scalar.default
    if is_check:
        symbols = set(re.findall(r"\w+", node.args[1]))
    else:
        # Where a symbol has been replaced with its assumed value, the compiler adds a check here.
        numbers = [number.node for number in numbers_in(node.meta.get("val"))]
        symbols = {str(s) for x in numbers for s in x._expr.free_symbols - x.expr.free_symbols}
        symbols -= placed
        placed |= symbols
    related = [assumption for assumption in assumptions if symbols & assumption.symbols]
    if related:
        node.meta["stack_trace"] = "".join(traceback.format_list([related[0].frame]))
    if related and is_check:
        texts = (f"{x.text} at {Path(x.frame.filename).name}:{x.frame.lineno}" for x in related)
        node.update_arg(1, f"draft tracing assumed {', and '.join(texts)}, which does not hold")


def _user_frame() -> traceback.FrameSummary:
    def is_users(frame: traceback.FrameSummary) -> bool:
        path = Path(frame.filename)
        return not any(path.is_relative_to(library) for library in _LIBRARIES)

    stack = traceback.extract_stack()
    return next(filter(is_users, reversed(stack)), stack[-1])


class _Comparisons(TorchFunctionMode):
    """Tracing cannot assume what `equal` and `allclose` give, but can a tensor's truth."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.equal or func is torch.Tensor.equal:
            a, b = list(args) + list(kwargs.values())
            return a.shape == b.shape and bool((a == b).all())
        if func is torch.allclose or func is torch.Tensor.allclose:
            return bool(torch.isclose(*args, **kwargs).all())
        return func(*args, **kwargs)


class _RealValues(TorchDispatchMode):
    """Runs each operator on the real tensors too, and tells tracing what their values are."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.assumptions: list[_Assumption] = []
        self.failure: Exception | None = None
        self._reals = WeakIdKeyDictionary()
        self._environments: list[Any] = []
        # By address: the storages of the caller's tensors, and our copy of each that is written.
        self._borrowed: dict[int, torch.UntypedStorage] = {}
        self._copies: dict[int, torch.UntypedStorage] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # `torch.cond` and its like trace their bodies with Dynamo.

    def close(self) -> None:
        self._reals.clear()
        self._borrowed.clear()
        self._copies.clear()
        for environment in self._environments:
            del environment._log_real_tensor_propagation

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        fakes = [x for x in tree_leaves((args, kwargs)) if isinstance(x, FakeTensor)]
        if fakes and isinstance(func, OpOverload) and _needs_inference(func):
            return self._infer(fakes[0].fake_mode, func, args, kwargs)
        result = func(*args, **kwargs)
        is_traced = any(isinstance(x, (FakeTensor, *SYMBOLIC)) for x in tree_leaves(result))
        if is_traced or (fakes and _written(func, args, kwargs)):
            try:
                self._learn(result, self._run(func, args, kwargs))
            except _Unknown:
                self._forget(_written(func, args, kwargs))
            except Exception as error:  # It may be in a branch of a `cond` that is not taken.
                self.failure = self.failure or error.with_traceback(None)
                self._forget(_written(func, args, kwargs))
        return result

    def _infer(self, mode: Any, func: OpOverload, args: Any, kwargs: Any) -> Any:
        real = self._run(func, args, kwargs)
        result = inferred_fake_kernel_from_real_out(mode, func, real)
        self._learn(result, real)
        kinds = ", ".join(f"{x.dtype} of rank {x.dim()}" for x in tree_leaves(real))
        text = f"that {func}, which has no fake kernel, gives {kinds}"
        self.assumptions.append(_Assumption(text, frozenset(), _user_frame()))
        return result

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            args, kwargs = tree_map(self._real_of, (args, kwargs))
            for tensor in _written(func, args, kwargs):
                self._take_over(tensor)
            return func(*args, **kwargs)

    def _real_of(self, x: Any) -> Any:
        if isinstance(x, SYMBOLIC):
            environment = x.node.shape_env
            value = x.node.expr.xreplace(environment.real_tensor_prop_unbacked_vals)
            value = value.xreplace(environment.backed_var_to_val)
            if sympy.sympify(value).free_symbols:
                raise _Unknown
            return x.node.pytype(value)
        if not isinstance(x, torch.Tensor):
            return x
        if x not in self._reals:
            self._reals[x] = self._borrow(_source_of(x) if isinstance(x, FakeTensor) else x)
        if self._reals[x] is None:
            raise _Unknown
        return self._reals[x]

    def _borrow(self, tensor: torch.Tensor | None) -> torch.Tensor | None:
        if tensor is None or isinstance(tensor, FakeTensor):
            return None
        alias = tensor.data
        storage = alias.untyped_storage()
        self._borrowed[storage._cdata] = storage
        if storage._cdata in self._copies:
            _move(alias, self._copies[storage._cdata])
        return alias

    def _take_over(self, tensor: torch.Tensor) -> None:
        """Before a write to the caller's memory, moves every tensor in it to a copy."""
        address = tensor.untyped_storage()._cdata
        if address not in self._borrowed:
            return
        copy = self._copies[address] = tensor.untyped_storage().clone()
        for real in self._reals.values():
            if real is not None and real.untyped_storage()._cdata == address:
                _move(real, copy)

    def _forget(self, written: list[torch.Tensor]) -> None:
        addresses = {x.untyped_storage()._cdata for x in written}
        for fake in list(self._reals) if addresses else ():
            if fake.untyped_storage()._cdata in addresses:
                self._reals[fake] = None

    def _learn(self, fakes: Any, reals: Any) -> None:
        for fake, real in zip(tree_leaves(fakes), tree_leaves(reals), strict=False):
            if isinstance(fake, FakeTensor) and isinstance(real, torch.Tensor):
                self._reals[fake] = real
                self._learn([*fake.shape], [*real.shape])
            elif isinstance(fake, SYMBOLIC) and fake.node.hint is None:
                symbol = fake.node.expr
                if isinstance(symbol, sympy.Eq):  # A bool is an integer that is 1.
                    symbol, real = symbol.lhs, int(real)
                if symbol.is_Symbol:
                    self._watch(fake.node.shape_env).set_real_tensor_prop_unbacked_vals(
                        symbol, real
                    )

    def _watch(self, environment: Any) -> Any:
        """torch calls this method whenever only the real values settle a question."""
        if not any(environment is known for known in self._environments):
            self._environments.append(environment)
            environment._log_real_tensor_propagation = self._assume
        return environment

    def _assume(self, question: sympy.Basic, answer: sympy.Basic) -> None:
        frame = _user_frame()
        if isinstance(question, sympy.Eq) and question.rhs == 1 and question.lhs.is_Symbol:
            text = f"that a value is {'1 or true' if answer else 'not 1 or true'}"
        else:
            text = f"that {question} is {answer}"
        symbols = frozenset(map(str, question.free_symbols))
        self.assumptions.append(_Assumption(text, symbols, frame))


def _needs_inference(op: OpOverload) -> bool:
    return not is_builtin(op) and bool(op._schema.returns) and not has_fake_kernel(op)


def _written(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    if not isinstance(func, OpOverload):
        return []
    written = [
        value
        for argument, value in zip_schema(func._schema, args, kwargs)
        # The schemas of batch norm do not say that it writes its statistics.
        if (argument.alias_info and argument.alias_info.is_write)
        or argument.name.startswith("running_")
    ]
    return [x for x in tree_leaves(written) if isinstance(x, torch.Tensor)]


def _source_of(fake: FakeTensor) -> torch.Tensor | None:
    """The tensor that this one was made from: an input, a weight or a constant."""
    converter = fake.fake_mode.fake_tensor_converter
    for real, number in converter.meta_converter.describer.lookup_tensor.items():
        if converter.tensor_memo.get(number) is fake:
            return real
    return fake.constant


def _move(tensor: torch.Tensor, storage: torch.UntypedStorage) -> None:
    tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
