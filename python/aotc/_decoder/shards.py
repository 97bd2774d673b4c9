"""Tensor parallelism: gives each rank a share of the weights that the model's `tp_plan` names.

A `colwise` layer keeps some of its outputs, and the `rowwise` one after it the same inputs, so the
ranks add their results. What the plan leaves out, or cannot be split, is whole on every rank.
"""

import collections
import contextlib
import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
from torch import Tensor, nn

from aotc._decoder.checkpoints.weights import Weight
from aotc._error import Error

_DEFAULT_GROUP = "0"
_ALIGNMENT = 64
_PAIRED = ("colwise", "rowwise")
# For each style, the dimension of the weight that is split. The last two are their older names.
_DIMENSIONS = {
    "colwise": 0,
    "colwise_gather_output": 0,
    "embedding_rowwise": 0,
    "rowwise": 1,
    "rowwise_split_input": 1,
    "colwise_rep": 0,
    "rowwise_rep": 1,
}

Sum = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Split:
    module: Any
    style: str
    width: int
    #: Ranks get whole ones of so many equal parts.
    units: int

    def share(self, rank: int, ranks: int) -> tuple[int, int]:
        """The first ranks get a unit more, so rank 0 has the largest cache."""
        each, spare = divmod(self.units, ranks)
        start, stop = (r * each + min(r, spare) for r in (rank, rank + 1))
        return start * self.width // self.units, stop * self.width // self.units


class Sharding:
    """How `ranks` share a model. Raises Error unless their results add up to its own."""

    def __init__(self, model: Any, ranks: int) -> None:
        self._model, self._ranks = model, ranks
        self._splits = _splits_of(model, ranks) if ranks > 1 else []
        if ranks == 1:
            return
        is_quantized = any(isinstance(vars(x).get("weight"), Weight) for x in model.modules())
        try:
            if not self._splits and is_quantized:
                raise Error(
                    "the layers of a quantized checkpoint stay whole\n"
                    "  help: use one rank, or an unquantized checkpoint with `quantize`"
                )
            if not self._splits:
                raise Error("its tp_plan in transformers names no layer that they could share")
            self._check()
        except Exception as error:
            cause = error if isinstance(error, Error) else f"a shard raised {error!r}"
            name = type(model).__name__
            raise Error(f"{name} cannot be split among {ranks} ranks: {cause}") from error
        shared = {split.module.weight for split in self._splits}
        part = sum(x.numel() for x in shared) / sum(x.numel() for x in model.parameters())
        if is_quantized:
            message = "the layers of a quantized checkpoint stay whole, so every rank has them all"
            warnings.warn(message, stacklevel=1)
        elif part < 0.5:
            message = f"the model's tp_plan splits only {part:.0%} of its weights among the ranks"
            warnings.warn(message, stacklevel=1)

    def shard(self, rank: int) -> contextlib.AbstractContextManager[None]:
        """Meanwhile the model is that rank's. Unless it is being exported, it gets no sums."""
        return self._sharded(rank, self._ranks, _all_reduce)

    @contextlib.contextmanager
    def _sharded(self, rank: int, ranks: int, total: Sum) -> Iterator[None]:
        @functools.cache  # Tied weights stay tied.
        def part_of(whole: Tensor, dim: int, start: int, stop: int) -> Tensor:
            if stop - start == whole.shape[dim]:
                return whole
            part = whole.detach().narrow(dim, start, stop - start)
            return nn.Parameter(part.clone(memory_format=torch.contiguous_format))

        with contextlib.ExitStack() as stack:
            for split in self._splits:
                module, dim, share = (
                    split.module,
                    _DIMENSIONS[split.style],
                    split.share(rank, ranks),
                )
                changes = {
                    "weight": part_of(module.weight, dim, *share),
                    "forward": functools.partial(_forward, split, *share, module.forward, total),
                }
                if isinstance(module, nn.Embedding):
                    changes["padding_idx"] = None  # It only matters to gradients.
                elif module.bias is not None and dim == 0:
                    changes["bias"] = part_of(module.bias, 0, *share)
                elif module.bias is not None and rank > 0:
                    changes["bias"] = nn.Parameter(torch.zeros_like(module.bias))
                for name, value in changes.items():
                    stack.enter_context(_replaced(module, name, value))
            yield

    @torch.no_grad()
    def _check(self) -> None:
        """Runs the ranks one after another, and gives each the whole model's sums for its own."""
        vocabulary = self._model.get_input_embeddings().weight.shape[0]
        ids = torch.randint(vocabulary, (1, 8), generator=torch.Generator().manual_seed(0))
        tolerance = 0.05 if self._model.dtype.itemsize == 2 else 1e-3

        def run(rank: int, ranks: int, sums: list[Tensor] | None) -> list[Tensor]:
            """Returns the terms that it gave, and then the logits."""
            terms: list[Tensor] = []

            def total(term: Tensor) -> Tensor:
                terms.append(term.clone())
                return term if sums is None else sums[len(terms) - 1].clone()

            with self._sharded(rank, ranks, total):
                logits = self._model(input_ids=ids, use_cache=False).logits
            return [*terms, logits]

        expected = run(0, 1, None)
        *terms, logits = zip(
            *(run(r, self._ranks, expected) for r in range(self._ranks)), strict=True
        )
        pairs = zip(map(sum, terms), expected[:-1], strict=True)
        for found, wanted in [*pairs, *((x, expected[-1]) for x in logits)]:
            finite = wanted.isfinite()
            error = (found - wanted)[finite].float().norm()
            if not error <= tolerance * wanted[finite].float().norm():
                raise Error("by its tp_plan, their results do not add up to the whole model's")


def _forward(
    split: _Split, start: int, stop: int, inner: Callable[[Tensor], Tensor], total: Sum, x: Tensor
) -> Tensor:
    if split.style == "colwise":
        return inner(x)
    if split.style == "rowwise":
        return total(inner(x))
    if split.style == "embedding_rowwise":
        # An id that no rank has stays out of range, on every rank.
        is_others = ((x >= 0) & (x < start)) | ((x >= stop) & (x < split.width))
        rows = inner((x - start).masked_fill(is_others, 0))
        return total(rows.masked_fill(is_others[..., None], 0))
    if _DIMENSIONS[split.style] == 1:
        return total(inner(x[..., start:stop]))
    # A sum with zeros gathers shares of any sizes.
    return total(nn.functional.pad(inner(x), (start, split.width - stop)))


def _all_reduce(term: Tensor) -> Tensor:
    """By the group's name, so that exporting needs no group."""
    if not torch.compiler.is_exporting():
        return term
    collectives = torch.ops._c10d_functional
    return collectives.wait_tensor(collectives.all_reduce(term.contiguous(), "sum", _DEFAULT_GROUP))


@contextlib.contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    before, is_inherited = getattr(module, name), name == "forward" and name not in vars(module)
    setattr(module, name, value)
    try:
        yield
    finally:
        delattr(module, name) if is_inherited else setattr(module, name, before)


def _splits_of(model: Any, ranks: int) -> list[_Split]:
    plan = getattr(model, "tp_plan", None) or {}
    # Paired layers of one parent are split alike, or not at all. Any other is on its own.
    families = collections.defaultdict(list)
    for name, module in model.named_modules():
        style = plan.get(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name))
        if style in _DIMENSIONS:
            owner = name.rpartition(".")[0] if style in _PAIRED else name
            families[owner].append((module, style))
    splits = []
    for owner, members in families.items():
        if not all(_is_plain(module, style) for module, style in members):
            continue
        widths = [module.weight.shape[_DIMENSIONS[style]] for module, style in members]
        units = _units_of(model.get_submodule(owner), math.gcd(*widths), model.config, ranks)
        if units >= ranks:
            splits += [_Split(*x, width, units) for x, width in zip(members, widths, strict=True)]
    return splits


def _is_plain(module: Any, style: str) -> bool:
    kind = nn.Embedding if style == "embedding_rowwise" else nn.Linear
    return isinstance(module, kind) and isinstance(module._parameters.get("weight"), nn.Parameter)


def _units_of(owner: Any, width: int, config: Any, ranks: int) -> int:
    """`width` divides those of all its layers. Attention's unit is a key head with its queries."""
    if not hasattr(owner, "is_causal") and "Attention" not in type(owner).__name__:
        aligned = width // math.gcd(width, _ALIGNMENT)
        return aligned if aligned % ranks == 0 or aligned >= 16 * ranks else width
    depth = getattr(owner, "head_dim", None)
    if depth and width % depth == 0:
        return int(width // depth)
    config = config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return math.gcd(width, heads)
