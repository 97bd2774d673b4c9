"""Ways to perturb a run of the graph, which show how much its results owe to rounding."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map

# Operators whose results jump where their operand does not.
_CHOICES = {"argmax", "argmin", "argsort", "sort", "topk", "kthvalue", "mode", "median"}
_CHOICES |= {"nanmedian", "max.dim", "min.dim", "cummax", "cummin"}
_CHOICES |= {f"max_pool{n}d_with_indices" for n in "123"}
_STEPS = {"gt", "ge", "lt", "le", "sign", "round", "floor", "ceil", "trunc", "frac", "fmod"}
_STEPS |= {"remainder", "floor_divide", "bucketize", "histc", "threshold", "hardshrink"}
_CASTS = {"to", "_to_copy", "type_as"}
# The starts of the names of those that round their operand to quantized levels.
_QUANTIZERS = ("quantize_", "fake_quant", "fused_moving_avg_obs_")
# Those whose rounding depends on the order of a sum, or on fused multiply-adds.
_SUMS = {"mul", "div", "pow", "square", "sum", "mean", "exp", "log", "tanh", "sin", "cos"}
# The starts of the names of those that lower precision applies to.
_PRODUCTS: tuple[str, ...] = ("linear", "matmul", "mm", "mv", "bmm", "addmm", "addmv", "addbmm")
_PRODUCTS += ("baddbmm", "einsum", "tensordot", "conv", "grouped_mm", "lstm", "gru", "rnn")
# Those that look up the rows of their first argument.
_LOOKUPS = {"embedding", "embedding_bag", "_embedding_bag", "index", "index_select"}
_LOOKUPS |= {"_embedding_bag_forward_only"}
# As in lowering/layers.cpp.
_FEWEST_IN_TABLE = 1 << 14


def name_of(op: Any) -> str:
    """Such as "add", for any overload and for the in-place form."""
    return str(getattr(op, "__name__", "")).partition(".")[0].removesuffix("_")


def largest(tensor: torch.Tensor) -> float:
    """Ignores masks and what is not finite, as in diagnostics/verify/compare.cpp."""
    if not tensor.numel():
        return 0.0
    values = tensor.double()
    values = values.where(values.abs() < torch.finfo(tensor.dtype).max / 2, 0)
    while True:
        top = float(values.abs().max())
        is_large = values.abs() >= top / 64
        if top < 1e3 or (is_large & (values > -top / 4)).any():
            return top
        values = values.masked_fill(is_large, 0)


def is_float8(dtype: torch.dtype) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize == 1)


def _is_float(value: Any) -> bool:
    """Float8 does not count: like an integer, it is what a model rounds to on purpose."""
    return bool(torch.is_tensor(value) and value.is_floating_point() and not is_float8(value.dtype))


def _float8_steps(x: torch.Tensor, depth: int) -> torch.Tensor:
    """A layer that is tied to a table has that table's steps instead."""
    return torch.maximum(x.abs() / 8, _byte_steps(x, [depth]))


def _byte_steps(x: torch.Tensor, dims: Iterable[int]) -> torch.Tensor:
    return x.abs().amax(tuple(dims), keepdim=True) / 127


class Perturbation:
    """This base class changes nothing."""

    def prepare(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gives the run its own copy of an input or of state."""
        return tensor.clone()

    def call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return op(*args, **kwargs)


class Float64(Perturbation):
    """Computes in float64. Weights are widened as they are read, to bound the memory."""

    def prepare(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._widen(tensor.clone())

    def call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if op is torch.ops.aten.view.dtype:
            raise TypeError("the bits of a wider number are others")
        args, kwargs = tree_map(self._widen, (args, kwargs))
        return self._widen(op(*args, **kwargs))

    @staticmethod
    def _widen(value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point and not is_float8(value):
            return torch.float64
        if torch.is_tensor(value) and value.is_complex():
            return value.to(torch.complex128)
        return value.double() if _is_float(value) else value


@dataclasses.dataclass(frozen=True)
class Rounding:
    """The artifact's `--precision` and `--quantize`, either of which may be empty."""

    precision: str
    quantize: str
    is_calibrated: bool

    @property
    def has_fixed_steps(self) -> bool:
        return self.quantize == "int8" and self.is_calibrated


class Noisy(Perturbation):
    """Moves values at random, by about as much as another way of rounding might have."""

    def __init__(self, rounding: Rounding, turn: int) -> None:
        self._rounding = rounding
        # Each pair of turns goes opposite ways, so that one of them flips every close call.
        self._sign = 1 if turn % 2 else -1
        self._generator = torch.Generator().manual_seed(turn // 2)
        #: Whether anything had less than float32's precision.
        self.is_coarse = bool(rounding.precision or rounding.quantize)
        #: Whether the model itself rounded anything to quantized levels.
        self.quantizes = False

    def call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = name_of(op)
        is_product = name.lstrip("_").startswith(_PRODUCTS) or "attention" in name
        if is_product:
            args = self._rounded(name, args)
        elif name in _LOOKUPS and args:
            args = [self._rounded_table(args[0]), *args[1:]]
        first: Any = args[0] if args else None
        if torch.is_tensor(first) and first.numel() and "out" not in kwargs:
            if name in _CHOICES or getattr(op, "__name__", "") in _CHOICES:
                return self._choose(op, args, kwargs)
            is_quantizer = name.lstrip("_").startswith(_QUANTIZERS)
            self.quantizes |= is_quantizer
            if _is_float(first) and (is_quantizer or name in _STEPS | _CASTS):
                return self._step(op, args, kwargs)
        value = op(*args, **kwargs)
        if (is_product or name in _SUMS) and _is_float(value) and value.element_size() >= 4:
            value.copy_(self._inexact(value, value.abs() * torch.finfo(value.dtype).eps))
        return value

    def _choose(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value, x = op(*args, **kwargs), args[0]
        if x.is_floating_point():
            moved = x + self._noise(x) * self._reach(x)
        elif name_of(op) == "topk":  # Its ties have no set order.
            moved = x.double() + self._noise(x.double()) / 4
        else:
            return value
        other = op(moved, *args[1:], **kwargs)
        return (value[0], other[1]) if isinstance(value, tuple | list) else other

    def _step(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        x = args[0]
        if name_of(op) in _CASTS:
            if _is_float(value := op(*args, **kwargs)):
                return value
            self.quantizes |= is_float8(value.dtype)
        moved = self._inexact(x, self._reach(x))
        is_in_place = op.__name__.partition(".")[0].endswith("_")
        return op(x.copy_(moved) if is_in_place else moved, *args[1:], **kwargs)

    def _rounded(self, name: str, args: Sequence[Any]) -> Any:
        precision = self._rounding.precision
        activations = args[1 if name.startswith("addmm") else 0] if args else None

        def move(x: Any) -> Any:
            if not _is_float(x) or not x.numel() or (x.dim() < 2 and x is not activations):
                return x
            steps = self._input_steps(name, x) if x is activations else self._weight_steps(name, x)
            if steps is not None:
                x = x + self._noise(x) * steps / 2
            if precision:
                x = x * (1 + self._noise(x) * (2**-8 if precision == "bfloat16" else 2**-11))
            return x

        return tree_map(move, args)

    def _quantizes(self, name: str) -> bool:
        if name.lstrip("_").startswith("conv"):
            return self._rounding.has_fixed_steps
        return bool(self._rounding.quantize) and name != "bmm" and "attention" not in name

    def _input_steps(self, name: str, x: torch.Tensor) -> torch.Tensor | None:
        """Between the values that `--quantize` leaves each of a layer's activations."""
        if not self._quantizes(name) or self._rounding.quantize == "int8-weights" or not x.dim():
            return None
        if self._rounding.quantize == "fp8":
            return _float8_steps(x, -1)
        # Fixed steps have room to spare, which also stands for the rounding of residuals.
        return _byte_steps(x, range(x.dim()) if self._rounding.has_fixed_steps else [-1])

    def _weight_steps(self, name: str, x: torch.Tensor) -> torch.Tensor | None:
        if not self._quantizes(name) or (name == "matmul" and x.dim() != 2):
            return None
        if name.lstrip("_").startswith("conv"):
            return _byte_steps(x, range(1, x.dim()))
        depth = -1 if name.startswith(("linear", "lstm", "gru", "rnn")) else -2
        if self._rounding.quantize == "fp8":
            return _float8_steps(x, depth)
        if self._rounding.quantize != "int4-weights":
            return _byte_steps(x, [depth])
        groups = x.split(32, depth)
        ranges = [(g.amax(depth, True) - g.amin(depth, True)).expand_as(g) for g in groups]
        return torch.cat(ranges, depth) / 15

    def _rounded_table(self, table: Any) -> Any:
        is_matrix = _is_float(table) and table.dim() == 2
        if not (self._rounding.quantize and is_matrix and table.numel() >= _FEWEST_IN_TABLE):
            return table
        return table + self._noise(table) * _byte_steps(table, [1]) / 2

    def _reach(self, x: torch.Tensor) -> float:
        """The error that all the rounding before it may have left in `x`."""
        self.is_coarse |= x.element_size() < 4
        fraction = max(1e-5, 4 * float(torch.finfo(x.dtype).eps))
        return (max(fraction, 1e-2) if self.is_coarse else fraction) * (largest(x) or 1)

    def _inexact(self, x: torch.Tensor, reach: "torch.Tensor | float") -> torch.Tensor:
        """Whole numbers, as in masks and counts, are exact."""
        return (x + self._noise(x) * reach).where(x != x.round(), x)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return (self._sign * (2 * torch.rand(like.shape, generator=self._generator) - 1)).to(like)
