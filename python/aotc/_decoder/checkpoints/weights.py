"""A weight that poses as floats, while it stays the tensors that its checkpoint has.

transformers loads it as it would any other, and so renames, stacks and ties it. A product with it
widens a few rows at a time in eager, and is exported with the operators that give its floats.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

import aotc.ops  # noqa: F401
from aotc._decoder.checkpoints.layouts import Codes, Layout, Read
from aotc._error import Error

_WIDENED_AT_ONCE = 1 << 18
_QUESTIONS = {
    *("__get__", "__set__", "__hash__", "__len__", "data_ptr", "dim", "element_size"),
    *("is_complex", "is_contiguous", "is_floating_point", "is_inference", "numel"),
    *("requires_grad_", "size", "storage_offset", "stride", "untyped_storage"),
}
_TENSOR_ATTRIBUTES = {"H", "T", "data", "mH", "mT", "real"}
_MISPLACED = "g_idx does not put the inputs in groups as that of the compiled checkpoint does"


@dataclass(frozen=True)
class Part:
    """A matrix of a checkpoint, or a stack of them."""

    layout: Layout
    read: Read
    # By key, the name of each tensor in the checkpoint, or those of a stack's.
    names: Mapping[str, str | list[str]]
    # Why it could not be loaded. transformers only logs what a conversion raises.
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        first = next(iter(self.names.values()))
        return first if isinstance(first, str) else first[0]

    def resembles(self, other: Self) -> bool:
        def description(part: Part) -> Any:
            return part.layout, {x: (part.read(x).shape, part.read(x).dtype) for x in part.names}

        return bool(description(self) == description(other))


class Weight(Tensor):
    """Its parts lie side by side along the outputs, which come last if it is transposed."""

    parts: Sequence[Part]
    is_transposed: bool
    is_loaded: bool
    # Whether the inputs of a group lie apart, as GPTQ leaves them with `desc_act`.
    is_scattered: bool

    def __new__(cls, parts: Sequence[Part], dtype: torch.dtype, is_transposed: bool) -> Self:
        *stack, _, inputs = parts[0].layout.shape
        outputs = sum(part.layout.shape[-2] for part in parts)
        shape = *stack, *((inputs, outputs) if is_transposed else (outputs, inputs))
        self: Self = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        self.parts, self.is_transposed = parts, is_transposed
        self.is_loaded = self.is_scattered = False
        return self

    def __repr__(self, **_: Any) -> str:
        return f"Weight({self.parts[0]})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_: Any, **__: Any) -> Any:
        raise Error(f"{func} cannot take a weight of a quantized checkpoint")

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__name__
        if name == "__get__" and func.__self__.__name__ in _TENSOR_ATTRIBUTES:
            name = func.__self__.__name__
        if name in _QUESTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name in _HANDLERS and (result := _HANDLERS[name](func, *args, **kwargs)) is not None:
            return result
        args, kwargs = pytree.tree_map_only(cls, lambda x: x._whole(name), (args, kwargs))
        return func(*args, **kwargs)

    def loaded(self, parts: Sequence[Part]) -> "Weight":
        """The same weight, for a model to run, with parts that read that model's parameters."""
        weight = Weight(parts, self.dtype, self.is_transposed)
        weight.is_loaded = True
        weight.is_scattered = bool(weight._misplaced(None))
        if weight.is_scattered and weight._misplaced(weight._order()):
            raise Error(
                f"{parts[0]} has groups of uneven sizes, or others than the layer joined to it has"
            )
        return weight

    def _like(self, dtype: torch.dtype | None = None, transposes: bool = False) -> "Weight":
        weight = Weight(self.parts, dtype or self.dtype, self.is_transposed != transposes)
        weight.is_loaded, weight.is_scattered = self.is_loaded, self.is_scattered
        return weight

    def _order(self) -> Tensor | None:
        """Of the inputs, in which each group's are together."""
        first = self.parts[0]
        if not self.is_scattered or first.layout.groups_key is None:
            return None
        return first.read(first.layout.groups_key).argsort(dim=-1, stable=True).int()

    def _misplaced(self, order: Tensor | None) -> Tensor | None:
        """How many inputs are not where their groups are taken to be, if the format says."""
        counts = []
        for part in self.parts:
            if part.layout.groups_key is not None:
                groups = part.read(part.layout.groups_key)
                groups = groups if order is None else groups.gather(-1, order.long())
                expected = torch.arange(groups.shape[-1]) // part.layout.block[1]
                counts.append((groups != expected).sum())
        return sum(counts[1:], counts[0]).view(1) if counts else None

    def _codes(self, order: Tensor | None, expert: int | None = None) -> Codes:
        """With their inputs in that order."""

        def unpack(part: Part) -> Codes:
            read = part.read if expert is None else lambda key: part.read(key)[expert]
            return part.layout.unpack(read)

        codes = Codes.concatenated([unpack(part) for part in self.parts])
        if order is not None:
            index = order[..., None, :].long().expand(codes.values.shape)
            codes = dataclasses.replace(codes, values=codes.values.gather(-1, index))
        # So the weights that are loaded into the artifact later are checked too.
        if torch.compiler.is_exporting() and (count := self._misplaced(order)) is not None:
            none = torch.ops.aotc._within(count, torch.zeros(1, dtype=torch.int64), _MISPLACED)
            codes = dataclasses.replace(codes, scales=codes.scales + none)
        return codes

    def _floats(self, codes: Codes) -> Tensor:
        return self.parts[0].layout.floats(codes, self.dtype)

    def _whole(self, use: str) -> Tensor:
        first = self.parts[0]
        if first.layout.is_quantized and not self.is_loaded:
            first.problems.append(
                f"transformers rearranges {first} with `{use}`, which its codes cannot follow; "
                "matrices that it stacks or joins must all be quantized alike"
            )
            raise Error(first.problems[-1])
        order = self._order()
        floats = self._floats(self._codes(order))
        if order is not None:
            floats = floats.gather(-1, order.argsort(-1)[..., None, :].expand(floats.shape))
        return floats.mT if self.is_transposed else floats

    def _applied(self, x: Tensor, bias: Tensor | None = None, expert: int | None = None) -> Tensor:
        """As a linear layer, whether or not it is transposed."""
        order = self._order()
        if order is not None:
            order = order if expert is None else order[expert]
            x = x.index_select(-1, order)
        codes = self._codes(order, expert)
        if torch.compiler.is_exporting():
            return functional.linear(x, self._floats(codes), bias)
        outputs, inputs = codes.values.shape
        count = max(_WIDENED_AT_ONCE // inputs, 1)
        pieces = (codes.map(itemgetter(slice(i, i + count))) for i in range(0, outputs, count))
        result = torch.cat([functional.linear(x, self._floats(piece)) for piece in pieces], -1)
        return result if bias is None else result + bias


# Each of these gets the function that was called, and gives None if the floats have to be made.


def _same(_: Any, weight: Weight, *args: Any, **kwargs: Any) -> Weight:
    return weight._like()


def _indexed(_: Any, weight: Any, index: Any) -> Weight | None:
    return weight if index is Ellipsis else None


def _converted(_: Any, weight: Any, *args: Any, **kwargs: Any) -> Weight | None:
    given = *args, *kwargs.values()
    if not isinstance(weight, Weight) or any(isinstance(x, Tensor) for x in given):
        return None
    dtype = next((x for x in given if isinstance(x, torch.dtype)), weight.dtype)
    if dtype == weight.dtype:
        return weight
    return weight._like(dtype) if dtype.is_floating_point else None


def _transposed(_: Any, weight: Weight, dim0: int = 0, dim1: int = 1) -> Weight | None:
    rank = weight.dim()
    swaps_last = {dim0 % rank, dim1 % rank} == {rank - 2, rank - 1}
    return weight._like(transposes=True) if swaps_last else None


def _are_alike(weights: Sequence[Any]) -> bool:
    return all(
        isinstance(x, Weight)
        and (x.dtype, x.is_transposed) == (weights[0].dtype, weights[0].is_transposed)
        for x in weights
    )


def _stacked(_: Any, weights: Sequence[Any], dim: int = 0) -> Weight | None:
    if dim != 0 or not _are_alike(weights) or weights[0].is_loaded or weights[0].dim() != 2:
        return None
    first, *_ = parts = [part for weight in weights for part in weight.parts]
    if len(parts) != len(weights) or not all(map(first.resembles, parts)):
        return None
    stacks = {key: torch.stack([part.read(key) for part in parts]) for key in first.names}
    names = {key: [str(part.names[key]) for part in parts] for key in first.names}
    layout = dataclasses.replace(first.layout, shape=(len(parts), *first.layout.shape))
    stack = Part(layout, stacks.__getitem__, names, first.problems)
    return Weight([stack], weights[0].dtype, weights[0].is_transposed)


def _concatenated(_: Any, weights: Sequence[Any], dim: int = 0) -> Weight | None:
    if not _are_alike(weights) or (first := weights[0]).is_loaded:
        return None
    parts = [part for weight in weights for part in weight.parts]
    is_along_outputs = dim % first.dim() == first.dim() - (1 if first.is_transposed else 2)
    if not is_along_outputs or not all(parts[0].layout.fits_beside(x.layout) for x in parts):
        return None
    return Weight(parts, first.dtype, first.is_transposed)


def _equal(_: Any, *weights: Any) -> bool | None:
    """Decides whether two weights are tied."""
    if any(isinstance(x, Weight) and x.is_loaded for x in weights):
        return None
    if not _are_alike(weights) or any(len(x.parts) != 1 for x in weights):
        return False
    a, b = (x.parts[0] for x in weights)
    return a.resembles(b) and all(torch.equal(a.read(key), b.read(key)) for key in a.names)


def _multiplies(x: Any, weight: Any, rank: int, is_transposed: bool) -> bool:
    is_weight = isinstance(weight, Weight) and not isinstance(x, Weight)
    return is_weight and (weight.dim(), weight.is_transposed) == (rank, is_transposed)


def _linear(_: Any, input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor | None:
    return weight._applied(input, bias) if _multiplies(input, weight, 2, False) else None


def _matmul(_: Any, x: Tensor, weight: Any) -> Tensor | None:
    return weight._applied(x) if _multiplies(x, weight, 2, True) else None


def _addmm(_: Any, bias: Tensor, x: Tensor, weight: Any, **factors: Any) -> Tensor | None:
    return weight._applied(x, bias) if _multiplies(x, weight, 2, True) and not factors else None


def _grouped(func: Any, x: Tensor, weight: Any, offs: Any = None, **others: Any) -> Tensor | None:
    is_plain = offs is not None and all(other is None for other in others.values())
    if not is_plain or not _multiplies(x, weight, 3, True):
        return None
    if not torch.compiler.is_exporting():
        result = x.new_zeros(x.shape[0], weight.shape[-1])
        ends = offs.tolist()
        for expert, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if start < end:
                result[start:end] = weight._applied(x[start:end], expert=expert)
        return result
    if (order := weight._order()) is not None:
        experts = (torch.arange(x.shape[0])[:, None] >= offs).sum(1).clamp(max=offs.shape[0] - 1)
        x = x.gather(1, order[experts].long())
    product: Tensor = func(x, weight._floats(weight._codes(order)).mT, offs=offs)
    return product


def _looked_up(_: Any, ids: Tensor, weight: Any, *args: Any, **options: Any) -> Tensor | None:
    if args or options.get("max_norm") is not None or weight.is_transposed or weight.is_scattered:
        return None
    rows: Tensor = weight._floats(weight._codes(None).map(lambda x: functional.embedding(ids, x)))
    return rows


_HANDLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("clone", "contiguous", "data", "detach"), _same),
    **dict.fromkeys(("T", "t", "transpose"), _transposed),
    **dict.fromkeys(("__matmul__", "matmul", "mm"), _matmul),
    **dict.fromkeys(("_grouped_mm", "grouped_mm", "grouped_mm_fallback"), _grouped),
    "__getitem__": _indexed,
    "addmm": _addmm,
    "cat": _concatenated,
    "embedding": _looked_up,
    "equal": _equal,
    "float": lambda func, weight: _converted(func, weight, torch.float32),
    "linear": _linear,
    "mT": lambda func, weight: _transposed(func, weight, -2, -1),
    "stack": _stacked,
    "to": _converted,
}
