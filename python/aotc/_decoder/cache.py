"""The buffers that hold a decoder's keys and values, and how a step writes and reads them."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from aotc import ops


@dataclass(frozen=True)
class Layer:
    """What one call of attention needs of a cache."""

    heads: int
    key_depth: int
    value_depth: int
    dtype: torch.dtype
    window: int = 0
    chunk: int = 0
    values_in_keys: bool = False  # Each value is the start of its key, and is not stored again.

    @classmethod
    def of(cls, key: Tensor, value: Tensor, window: int = 0, chunk: int = 0) -> Self:
        """From a real call's `[1, heads, tokens, depth]`."""
        is_start = (key.data_ptr(), key.stride()) == (value.data_ptr(), value.stride())
        is_start = is_start and value.shape[3] <= key.shape[3]
        return cls(key.shape[1], key.shape[3], value.shape[3], key.dtype, window, chunk, is_start)


@dataclass(frozen=True)
class Pages:
    """Where the tokens of one group of layers lie."""

    slot_mapping: Tensor
    block_table: Tensor


@dataclass
class Batch:
    """One step's requests, and their way to the cache. A layer is named by its position."""

    cache: "KVCache"
    positions: Tensor
    pages: Sequence[Pages]  # For each group.
    seq_lens: Tensor
    query_start_loc: Tensor

    def write(self, layer: int, key: Tensor, value: Tensor) -> None:
        """Takes `[tokens, heads, depth]`."""
        pages = self.pages[self.cache.places[layer].group]
        ops.write_paged_cache(key, value, *self.cache.tensors(layer), pages.slot_mapping)

    def attend(self, layer: int, query: Tensor, scale: float | None, **options: Any) -> Tensor:
        """Over what `layer` has written. The options are `softcap` and `sinks`."""
        kind = self.cache.layers[layer]
        table = self.pages[self.cache.places[layer].group].block_table
        return ops.paged_attention(
            *(query, *self.cache.tensors(layer), table, self.seq_lens, self.query_start_loc),
            *(scale, kind.window),
            chunk=kind.chunk,
            **options,
        )


@dataclass(frozen=True)
class Place:
    group: int
    buffer: int  # The number in the names of its buffers.


class KVCache(torch.nn.Module):
    """Each buffer's first size is a multiple of `blocks`."""

    def __init__(
        self, layers: Sequence[Layer], groups: list[list[int]], blocks: int, block_size: int
    ) -> None:
        super().__init__()
        self.layers = layers
        self.groups = groups
        self.blocks = blocks
        self.block_size = block_size
        self.places = {
            layer: Place(g, i) for g, group in enumerate(groups) for i, layer in enumerate(group)
        }
        for i, layer in enumerate(layers):
            for name, depth in ("key", layer.key_depth), ("value", layer.value_depth):
                shape = block_size, layer.heads, depth
                self.add_state(f"{name}_{self.places[i].buffer}", shape, layer.dtype, len(groups))

    def add_state(self, name: str, shape: Sequence[int], dtype: torch.dtype, rows: int = 1) -> None:
        """Adds a buffer of zeros, `[blocks * rows, *shape]`. Fetch it anew in each step."""
        zeros = torch.zeros(self.blocks * rows, *shape, dtype=dtype)
        self.register_buffer(name, zeros, persistent=False)

    def tensors(self, layer: int) -> tuple[Tensor, Tensor]:
        number = self.places[layer].buffer
        return getattr(self, f"key_{number}"), getattr(self, f"value_{number}")

    def export(
        self, module: torch.nn.Module, example: tuple[Tensor, ...], dynamic_shapes: Sequence[Any]
    ) -> torch.export.ExportedProgram:
        """Of a module that has this as its `kv_cache`."""
        return torch.export.export(module, example, dynamic_shapes=tuple(dynamic_shapes))

    def description(self) -> dict[str, Any]:
        """Its part of decoder.json."""
        firsts = [self.layers[group[0]] if group else None for group in self.groups]
        return {
            "blocks": self.blocks,
            "block_size": self.block_size,
            "block_bytes": sum(x.nbytes for x in self.buffers()) // self.blocks,
            "groups": [
                {"window": x.window, "chunk": x.chunk}
                if x and len({(self.layers[i].window, self.layers[i].chunk) for i in group}) == 1
                else {"window": 0, "chunk": 0}
                for x, group in zip(firsts, self.groups, strict=True)
            ],
        }


class PagedCache(KVCache):
    """Unless `is_grouped`, all layers are one group, as recurrent state needs."""

    def __init__(
        self, layers: Sequence[Layer], blocks: int, block_size: int, is_grouped: bool = True
    ) -> None:
        groups = _groups_of(layers) if is_grouped and layers else [list(range(len(layers)))]
        super().__init__(layers, groups, blocks, block_size)

    def batch(
        self,
        positions: Tensor,
        slot_mapping: Tensor,
        block_table: Tensor,
        seq_lens: Tensor,
        query_start_loc: Tensor,
    ) -> Batch:
        """Takes the inputs of `step`, or those of `step_groups`."""
        count = len(self.groups)
        if slot_mapping.dim() == 2:
            pages = [Pages(slot_mapping[g], block_table[g]) for g in range(count)]
        elif count == 1:
            pages = [Pages(slot_mapping, block_table)]
        else:
            size = self.block_size
            first = slot_mapping + slot_mapping // size * ((count - 1) * size)
            pages = [
                Pages(
                    torch.where(slot_mapping < 0, slot_mapping, first + g * size),
                    block_table.long() * count + g,
                )
                for g in range(count)
            ]
        return Batch(self, positions, pages, seq_lens, query_start_loc)


class ContiguousCache(KVCache):
    """One sequence, in one block."""

    length: Tensor

    def __init__(self, layers: Sequence[Layer], capacity: int) -> None:
        super().__init__(layers, [list(range(len(layers)))], 1, capacity)
        self.add_state("length", (), torch.int64)

    @contextlib.contextmanager
    def batch(self, position: Tensor, count: int) -> Iterator[Batch]:
        """Of `count` tokens from `position`. Until it ends, `length` is the earlier one."""
        message = "position is {0}, but must be from 0 to {1}, the number of cached tokens"
        position = torch.ops.aotc._within(position, self.length, message)
        length = within_capacity(position + count, self.block_size)
        positions = length - count + torch.arange(count)
        pages = Pages(positions, torch.zeros(1, 1, dtype=torch.int64))
        yield Batch(self, positions, [pages], length, torch.arange(2) * count)
        self.length.copy_(length)


def within_capacity(lengths: Tensor, capacity: int) -> Tensor:
    message = "a sequence of {0} tokens does not fit the capacity of {1}"
    checked: Tensor = torch.ops.aotc._within(lengths, torch.full((1,), capacity), message)
    return checked


def _groups_of(layers: Sequence[Layer]) -> list[list[int]]:
    """Deals layers of one kind into groups of one size, the largest that wastes little."""
    if len({(x.heads, x.key_depth, x.value_depth, x.dtype) for x in layers}) > 1:
        return [list(range(len(layers)))]
    kinds = collections.defaultdict(list)
    for i, layer in enumerate(layers):
        kinds[layer.window, layer.chunk].append(i)
    size = max(
        size
        for size in range(1, len(layers) + 1)
        if all(-len(kind) % size <= len(kind) / 8 for kind in kinds.values())
        and any(size <= len(kind) for kind in kinds.values())
    )
    return [
        kind[i : i + size] for _, kind in sorted(kinds.items()) for i in range(0, len(kind), size)
    ]
