"""The buffers that hold a decoder's keys and values, and how a step writes and reads them."""

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from aotc import ops
from aotc._decoder import blanks

#: What a cache holds of a layer, by name. Each is `[..., heads, depth]`.
Parts = dict[str, Tensor]

_LARGEST_CODE = 127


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

    @property
    def reach(self) -> int:
        """The most keys that a query sees, or 0 for all."""
        return min((size for size in (self.window, self.chunk) if size), default=0)


@dataclass(frozen=True)
class Pages:
    """Where the tokens of one group of layers lie."""

    slot_mapping: Tensor
    block_table: Tensor


@dataclass(frozen=True)
class Place:
    group: int
    buffer: int  # The number in the names of its buffers, which other groups' layers may share.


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
        slots = self.pages[self.cache.places[layer].group].slot_mapping
        self.cache.store(layer, self.cache.encode(layer, key, value), slots)

    def attend(self, layer: int, query: Tensor, scale: float | None, **options: Any) -> Tensor:
        """Over what `layer` has written. The options are `softcap` and `sinks`."""
        table = self.pages[self.cache.places[layer].group].block_table
        requests = table, self.seq_lens, self.query_start_loc
        kind, parts = self.cache.layers[layer], self.cache.parts(layer)
        return _attend(kind, query, parts, requests, scale, options)


def _attend(
    layer: Layer,
    query: Tensor,
    parts: Parts,
    requests: tuple[Tensor, Tensor, Tensor],
    scale: float | None,
    options: dict[str, Any],
) -> Tensor:
    keys, key_scales = parts["key"], parts.get("key_scale")
    return ops.paged_attention(
        query,
        keys,
        keys[..., : layer.value_depth] if layer.values_in_keys else parts["value"],
        *requests,
        scale,
        layer.window,
        chunk=layer.chunk,
        key_scales=key_scales,
        value_scales=parts.get("value_scale", key_scales),
        **options,
    )


class KVCache(torch.nn.Module):
    """Each buffer's first size is a multiple of `blocks`. They get memory only for eager steps."""

    def __init__(
        self, layers: Sequence[Layer], blocks: int, block_size: int, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self.layers = layers
        self.blocks = blocks
        self.block_size = block_size
        self.dtype = dtype
        self.groups: list[list[int]] = []
        self.places: dict[int, Place] = {}
        self.rows: dict[str, int] = {}  # For each block, by a buffer's name.

    def add_state(self, name: str, shape: Sequence[int], dtype: torch.dtype, rows: int = 1) -> None:
        """Adds a buffer of zeros, `[blocks * rows, *shape]`. Fetch it anew in each step, and never
        read its first size, which the trace does not know."""
        self.rows[name] = rows
        blank = blanks.blank((self.blocks * rows, *shape), dtype)
        self.register_buffer(name, blank, persistent=False)

    def allocate(self) -> None:
        if not torch.compiler.is_exporting():
            for name in self.rows:
                setattr(self, name, blanks.allocated(getattr(self, name)))

    def _depths(self, layer: Layer) -> dict[str, int]:
        """Of its parts."""
        depths = {"key": layer.key_depth}
        if not layer.values_in_keys:
            depths["value"] = layer.value_depth
        if self.dtype == torch.int8:
            depths |= {f"{name}_scale": 1 for name in depths}
        return depths

    def _add_buffers(self, number: int, layers: Sequence[Layer], tokens: int, rows: int) -> None:
        """For layers that take turns in them. If their heads differ, a token has one flat row."""
        is_flat = len({(x.heads, *self._depths(x).values()) for x in layers}) > 1
        for name in dict.fromkeys(name for x in layers for name in self._depths(x)):
            shapes = [(x.heads, self._depths(x).get(name, 0)) for x in layers]
            shape = (1, max(map(math.prod, shapes))) if is_flat else shapes[0]
            dtype = torch.float32 if name.endswith("scale") else self.dtype or layers[0].dtype
            self.add_state(f"{name}_{number}", (tokens, *shape), dtype, rows)

    def _buffer(self, layer: int, name: str) -> Tensor:
        return self.get_buffer(f"{name}_{self.places[layer].buffer}")

    def encode(self, layer: int, key: Tensor, value: Tensor) -> Parts:
        kind = self.layers[layer]
        parts = {"key": key} if kind.values_in_keys else {"key": key, "value": value}
        if self.dtype != torch.int8:
            return {name: x.to(self.dtype or kind.dtype) for name, x in parts.items()}
        for name, x in list(parts.items()):
            scale = x.float().abs().amax(-1, keepdim=True) / _LARGEST_CODE
            # Where a quotient is NaN, the scale alone gives the right zero or NaN.
            codes = (x.float() / scale).nan_to_num().round().clamp(-_LARGEST_CODE, _LARGEST_CODE)
            parts |= {name: codes.to(torch.int8), f"{name}_scale": scale}
        return parts

    def store(self, layer: int, parts: Parts, slots: Tensor) -> None:
        def fitted(name: str) -> tuple[Tensor, Tensor]:
            new, buffer = parts[name], self._buffer(layer, name)
            if new.shape[1:] != buffer.shape[2:]:
                row = new.flatten(1)
                new = torch.nn.functional.pad(row, (0, buffer.shape[3] - row.shape[1]))[:, None]
            return new, buffer

        for suffix in ("", "_scale") if self.dtype == torch.int8 else ("",):
            key, keys = fitted(f"key{suffix}")
            # The operator writes a pair, so keys that hold their values go as both.
            value, values = fitted(f"value{suffix}") if "value" in parts else (key, keys)
            ops.write_paged_cache(key, value, keys, values, slots)

    def parts(self, layer: int) -> Parts:
        """Each is `[blocks, block_size, heads, depth]`."""
        heads, parts = self.layers[layer].heads, {}
        for name, depth in self._depths(self.layers[layer]).items():
            parts[name] = buffer = self._buffer(layer, name)
            if buffer.shape[2:] != (heads, depth):
                parts[name] = buffer[:, :, 0, : heads * depth].unflatten(2, (heads, depth))
        return parts

    def export(
        self, module: torch.nn.Module, example: tuple[Tensor, ...], dynamic_shapes: Sequence[Any]
    ) -> torch.export.ExportedProgram:
        """Of a module that has this as its `kv_cache`."""
        program = torch.export.export(module, example, dynamic_shapes=tuple(dynamic_shapes))
        blanks.leave_out(program, [f"kv_cache.{name}" for name in self.rows])
        return program

    def description(self) -> dict[str, Any]:
        """Its part of decoder.json."""
        return {
            "blocks": self.blocks,
            "block_size": self.block_size,
            "block_bytes": sum(x.numel() * x.itemsize for x in self.buffers()) // self.blocks,
            "groups": [self._limits(group) for group in self.groups],
        }

    def _limits(self, group: list[int]) -> dict[str, int]:
        """The window and the chunk before which none of a group's pages is read, or 0 for none."""
        kinds = {(self.layers[i].window, self.layers[i].chunk) for i in group}
        window, chunk = kinds.pop() if len(kinds) == 1 else (0, 0)
        return {"window": window, "chunk": chunk}


class PagedCache(KVCache):
    """Groups of layers share one pool of pages, so that a caller can take back those which a
    window has left. But recurrent state lies with a request's first block, and so then all
    layers are one group, which gives no page back."""

    def __init__(
        self,
        layers: Sequence[Layer],
        blocks: int,
        block_size: int,
        is_recurrent: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(layers, blocks, block_size, dtype)
        self.is_recurrent = is_recurrent
        is_grouped = not is_recurrent and len({x.dtype for x in layers}) == 1
        self.groups = _groups_of(layers) if is_grouped else [list(range(len(layers)))]
        for g, group in enumerate(self.groups):
            self.places |= {layer: Place(g, number) for number, layer in enumerate(group)}
        for number in range(max(map(len, self.groups))):
            sharers = [layers[group[number]] for group in self.groups if number < len(group)]
            self._add_buffers(number, sharers, block_size, len(self.groups))

    def _limits(self, group: list[int]) -> dict[str, int]:
        return {"window": 0, "chunk": 0} if self.is_recurrent else super()._limits(group)

    def export(
        self, module: torch.nn.Module, example: tuple[Tensor, ...], dynamic_shapes: Sequence[Any]
    ) -> torch.export.ExportedProgram:
        program = super().export(module, example, dynamic_shapes)
        rows = {f"kv_cache.{name}": count for name, count in self.rows.items()}
        # One whole sequence, which is as long as a row of the table.
        blanks.size_at_load(program, rows, self.blocks, enough=max(2, example[3].shape[-1]))
        return program

    def batch(
        self,
        positions: Tensor,
        slot_mapping: Tensor,
        block_table: Tensor,
        seq_lens: Tensor,
        query_start_loc: Tensor,
    ) -> Batch:
        """Takes the inputs of `step`, or those of `step_groups`."""
        self.allocate()
        count = len(self.groups)
        if slot_mapping.dim() == 2:
            pages = [Pages(slot_mapping[g], block_table[g]) for g in range(count)]
        elif count == 1:
            pages = [Pages(slot_mapping, block_table)]
        else:
            # Block b stands for page b * count + g. A slot that no cache has stays as it is.
            size = self.block_size
            is_slot = (slot_mapping >= 0) & (slot_mapping < size << 31)
            first = slot_mapping + slot_mapping // size * ((count - 1) * size)
            pages = [
                Pages(
                    torch.where(is_slot, first + g * size, slot_mapping),
                    block_table.long() * count + g,
                )
                for g in range(count)
            ]
        return Batch(self, positions, pages, seq_lens, query_start_loc)


class ContiguousCache(KVCache):
    """One sequence, in one block.

    If the sequence never goes back by more than `rewind` tokens, except to start anew, then a layer
    with a window or chunks needs only a ring: a short block that every entry of its table names.
    """

    length: Tensor
    furthest: Tensor  # The greatest length since the sequence began. Only rings need it.

    def __init__(
        self,
        layers: Sequence[Layer],
        capacity: int,
        dtype: torch.dtype | None = None,
        rewind: int | None = None,
    ) -> None:
        super().__init__(layers, 1, capacity, dtype)
        self.groups = [list(range(len(layers)))]
        self.rewind = rewind
        self.rings: dict[int, int] = {}  # Their sizes, by layer.
        for i, layer in enumerate(layers):
            size = layer.reach + max(layer.reach, rewind or capacity)
            if layer.reach and size < capacity:
                self.rings[i] = size
            self.places[i] = Place(0, i)
            self._add_buffers(i, [layer], self.rings.get(i, capacity), 1)
        for name in ("length", "furthest") if self.rings else ("length",):
            self.register_buffer(name, torch.zeros(1, dtype=torch.int64), persistent=False)

    @contextlib.contextmanager
    def batch(self, position: Tensor, count: int) -> Iterator[Batch]:
        """Of `count` tokens from `position`. Until it ends, `length` is the earlier one."""
        self.allocate()
        message = "position is {0}, but must be from 0 to {1}, the number of cached tokens"
        position = torch.ops.aotc._within(position, self.length, message)
        if self.rings:
            furthest = torch.where(position == 0, 0, self.furthest)
            message = "position is {0} tokens before the furthest so far, but rewind is {1}"
            most = torch.full((1,), self.rewind or 0)
            position = furthest - torch.ops.aotc._within(furthest - position, most, message)
        length = within_capacity(position + count, self.block_size)
        positions = length - count + torch.arange(count)
        pages = Pages(positions, torch.zeros(1, 1, dtype=torch.int64))
        batch = _RingBatch(self, positions, [pages], length, torch.arange(2) * count, self.rings)
        yield batch
        batch.finish()
        self.length.copy_(length)
        if self.rings:
            self.furthest.copy_(furthest.maximum(length))


@dataclass
class _RingBatch(Batch):
    """A long prompt would overwrite keys that it still needs. So only its first window of tokens
    attends through a ring. The others see new keys alone, and are stored last."""

    rings: dict[int, int]
    fresh: dict[int, Parts] = field(default_factory=dict)

    def write(self, layer: int, key: Tensor, value: Tensor) -> None:
        if layer not in self.rings:
            return super().write(layer, key, value)
        self.fresh[layer] = self.cache.encode(layer, key, value)
        return self._store(layer, self._offsets() < self.cache.layers[layer].reach)

    def attend(self, layer: int, query: Tensor, scale: float | None, **options: Any) -> Tensor:
        if layer not in self.rings:
            return super().attend(layer, query, scale, **options)
        kind, start, count = self.cache.layers[layer], self.positions[:1], query.shape[0]
        early = self.query_start_loc.clamp(max=kind.reach)
        table = torch.zeros(1, -(-self.cache.block_size // self.rings[layer]), dtype=torch.int64)
        requests = table, start + early[1:], early
        first = _attend(kind, query, self.cache.parts(layer), requests, scale, options)

        # Each new token is a block, at a position that keeps its place in its chunk.
        shift = start % max(kind.chunk, 1)
        table = (torch.arange(count + kind.chunk) - shift)[None]
        requests = table, shift + count, torch.maximum(self.query_start_loc, early[1:])
        blocks = {name: x[:, None] for name, x in self.fresh[layer].items()}
        return first + _attend(kind, query, blocks, requests, scale, options)

    def finish(self) -> None:
        for layer in self.fresh:
            is_late = self._offsets() >= self.cache.layers[layer].reach
            self._store(layer, is_late & (self.positions >= self.seq_lens - self.rings[layer]))

    def _offsets(self) -> Tensor:
        return torch.arange(self.positions.shape[0])

    def _store(self, layer: int, is_stored: Tensor) -> None:
        slots = torch.where(is_stored, self.positions % self.rings[layer], -1)
        self.cache.store(layer, self.fresh[layer], slots)


def within_capacity(lengths: Tensor, capacity: int) -> Tensor:
    message = "a sequence of {0} tokens does not fit the capacity of {1}"
    checked: Tensor = torch.ops.aotc._within(lengths, torch.full((1,), capacity), message)
    return checked


def _groups_of(layers: Sequence[Layer]) -> list[list[int]]:
    """Deals the layers of each kind into groups of one size, the largest that wastes little."""
    kinds = collections.defaultdict(list)
    for i, layer in enumerate(layers):
        kinds[layer.window, layer.chunk].append(i)
    size = max(
        size
        for size in range(1, max(map(len, kinds.values())) + 1)
        if all(-len(kind) % size <= len(kind) / 8 for kind in kinds.values())
    )
    return [
        kind[i : i + size] for _, kind in sorted(kinds.items()) for i in range(0, len(kind), size)
    ]
