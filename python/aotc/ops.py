"""Attention over a paged KV cache, as `torch.ops.aotc` operators that compile natively.

Importing this module registers them. The implementations here are the eager references: slow, and
the definition of what the compiled kernels compute.

A cache is `[blocks, block_size, kv_heads, depth]`. Position `p` of request `r` lies in the slot
`block_table[r][p // block_size] * block_size + p % block_size`.
"""

import itertools
import math

import torch
from torch import Tensor

__all__ = ["paged_attention", "write_paged_cache"]

_library = torch.library.Library("aotc", "FRAGMENT")
_library.define(
    "write_paged_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    "Tensor slot_mapping) -> ()"
)
_library.define(
    "paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, Tensor block_table, "
    "Tensor seq_lens, Tensor query_start_loc, float? scale=None, int window=0, *, int chunk=0, "
    "float softcap=0., Tensor? sinks=None, Tensor? key_scales=None, Tensor? value_scales=None) "
    "-> Tensor"
)
# Gives `value` as int64, or fails unless it is from 0 to `most[0]`. The message may quote the two
# as {0} and {1}. Unlike an assertion, it does not make the host wait for a GPU.
_library.define("_within(Tensor value, Tensor most, str message) -> Tensor")


def write_paged_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    """Stores each token's key and value in its slot of the caches.

    Args:
        key: `[tokens, kv_heads, depth]`, as is `value`, whose depth may differ.
        slot_mapping: `[tokens]`. A token whose slot is -1 is skipped, and any other slot outside
            the caches is an error. No two tokens may have the same slot.
    """
    torch.ops.aotc.write_paged_cache(key, value, key_cache, value_cache, slot_mapping)


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    query_start_loc: Tensor,
    scale: float | None = None,
    window: int = 0,
    *,
    chunk: int = 0,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    key_scales: Tensor | None = None,
    value_scales: Tensor | None = None,
) -> Tensor:
    """Causal attention of each request's newest tokens over its cached ones, which include them.

    Returns `[tokens, heads, the values' depth]`, with zeros for tokens outside every request.

    Args:
        query: `[tokens, heads, depth]`. Neighbouring heads share a key head if there are fewer.
        block_table: `[requests, max_blocks]`. Entries past a request's length are never read.
        seq_lens: `[requests]`: the number of cached tokens, the new ones included.
        query_start_loc: `[requests + 1]`: request `r` has the tokens from entry `r` up to the next.
        scale: By default 1 / sqrt(depth).
        window: If positive, a query sees only so many keys, its own included.
        chunk: If positive, a query sees only the keys in its own run of so many positions. Entries
            of `block_table` that lie before every query's window or chunk are never read.
        softcap: If positive, each score becomes `softcap * tanh(score / softcap)`.
        sinks: `[heads]`: the score of one more key, whose value is zero.
        key_scales: `[blocks, block_size, kv_heads, 1]`, by which the cached keys are multiplied,
            as the values are by `value_scales`. They serve caches of int8.
    """
    return torch.ops.aotc.paged_attention(
        *(query, key_cache, value_cache, block_table, seq_lens, query_start_loc, scale, window),
        chunk=chunk,
        softcap=softcap,
        sinks=sinks,
        key_scales=key_scales,
        value_scales=value_scales,
    )


def _require(condition: bool | torch.SymBool, message: str) -> None:
    torch._check(condition, lambda: message)


def _check_indices(name: str, indices: Tensor, rank: int) -> None:
    _require(indices.dtype in (torch.int32, torch.int64), f"{name} must be int32 or int64")
    _require(indices.dim() == rank, f"{name} must have rank {rank}, not {indices.dim()}")


def _check_caches(key_cache: Tensor, value_cache: Tensor) -> None:
    _require(
        key_cache.dim() == value_cache.dim() == 4,
        "the caches must be [blocks, block_size, kv_heads, depth]",
    )
    _require(key_cache.dtype == value_cache.dtype, "the caches must have the same dtype")
    for size, other in zip(key_cache.shape[:3], value_cache.shape[:3], strict=True):
        _require(size == other, "the caches may differ only in their depth")


def _check_write(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    _check_caches(key_cache, value_cache)
    _check_indices("slot_mapping", slot_mapping, 1)
    for name, new, cache in ("key", key, key_cache), ("value", value, value_cache):
        _require(new.dim() == 3, f"{name} must be [tokens, kv_heads, depth]")
        _require(new.dtype == cache.dtype, f"{name} is {new.dtype}, and its cache {cache.dtype}")
        _require(new.shape[0] == slot_mapping.shape[0], f"each {name} needs one slot")
        for size, other in zip(new.shape[1:], cache.shape[2:], strict=True):
            _require(size == other, f"{name} must have the heads and the depth of its cache")


def _write(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    _check_write(key, value, key_cache, value_cache, slot_mapping)
    blocks, block_size = key_cache.shape[:2]
    kept = slot_mapping != -1
    slots = slot_mapping[kept].long()
    if outside := slots[(slots < 0) | (slots >= blocks * block_size)].tolist():
        raise IndexError(f"slot {outside[0]} is outside a cache of {blocks * block_size} slots")
    for new, cache in (key, key_cache), (value, value_cache):
        cache[slots // block_size, slots % block_size] = new[kept]


def _attention_result(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    query_start_loc: Tensor,
    scale: float | None = None,
    window: int = 0,
    *,
    chunk: int = 0,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    key_scales: Tensor | None = None,
    value_scales: Tensor | None = None,
) -> Tensor:
    _check_caches(key_cache, value_cache)
    _check_indices("block_table", block_table, 2)
    _check_indices("seq_lens", seq_lens, 1)
    _check_indices("query_start_loc", query_start_loc, 1)
    _require(query.dim() == 3, "query must be [tokens, heads, depth]")
    _require(query.is_floating_point(), "query must have a floating-point dtype")
    _require(query.shape[2] == key_cache.shape[3], "query must have the depth of the keys")
    _require(query.shape[1] % key_cache.shape[2] == 0, "heads must be a multiple of kv_heads")
    requests = seq_lens.shape[0]
    _require(block_table.shape[0] == requests, "block_table must have a row for each request")
    # Tracing this relation would make export rule out a single request. Compiled code checks it.
    if isinstance(requests, int) and isinstance(query_start_loc.shape[0], int):
        _require(len(query_start_loc) == requests + 1, "query_start_loc must be [requests + 1]")
    _require(min(window, chunk, softcap) >= 0, "window, chunk and softcap cannot be negative")
    _require(sinks is None or sinks.shape == query.shape[1:2], "sinks must be [heads]")
    for scales in key_scales, value_scales:
        if scales is None:
            _require(key_cache.is_floating_point(), "caches of integers need their scales")
        else:
            wanted = (*key_cache.shape[:3], 1)
            _require(scales.shape == wanted, "scales must be [blocks, block_size, kv_heads, 1]")
    return query.new_empty(*query.shape[:2], value_cache.shape[3])


def _attend(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    query_start_loc: Tensor,
    scale: float | None = None,
    window: int = 0,
    *,
    chunk: int = 0,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
    key_scales: Tensor | None = None,
    value_scales: Tensor | None = None,
) -> Tensor:
    result = _attention_result(
        *(query, key_cache, value_cache, block_table, seq_lens, query_start_loc, scale, window),
        chunk=chunk,
        softcap=softcap,
        sinks=sinks,
        key_scales=key_scales,
        value_scales=value_scales,
    ).zero_()
    blocks, block_size, kv_heads, depth = key_cache.shape
    scale = 1 / math.sqrt(depth) if scale is None else scale
    wide = torch.promote_types(query.dtype, torch.float32)
    spans = itertools.pairwise(query_start_loc.tolist())
    for table, length, (begin, end) in zip(block_table, seq_lens.tolist(), spans, strict=True):
        if not 0 <= begin <= end <= len(query):
            raise IndexError(f"the tokens {begin} to {end} are not among the {len(query)} queries")
        if begin == end:
            continue
        if not end - begin <= length <= len(table) * block_size:
            room = len(table) * block_size
            raise IndexError(f"a request's length is {length}; expected {end - begin} to {room}")
        asking = torch.arange(length - (end - begin), length, device=query.device)
        oldest = (asking - window + 1).clamp(min=0) if window else torch.zeros_like(asking)
        if chunk:
            oldest = oldest.maximum(asking - asking % chunk)
        seen = torch.arange(int(oldest[0]), length, device=query.device)
        pages = table[seen // block_size].long()
        if outside := pages[(pages < 0) | (pages >= blocks)].tolist():
            raise IndexError(f"block {outside[0]} is outside a cache of {blocks} blocks")
        slots = pages, seen % block_size
        keys, values = (
            (
                cache[slots].to(wide) * (1 if scales is None else scales[slots].to(wide))
            ).repeat_interleave(query.shape[1] // kv_heads, 1)
            for cache, scales in ((key_cache, key_scales), (value_cache, value_scales))
        )
        scores = torch.einsum("qhd,khd->hqk", query[begin:end].to(wide), keys) * scale
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        scores.masked_fill_((seen > asking[:, None]) | (seen < oldest[:, None]), -math.inf)
        if sinks is not None:
            scores = torch.cat(
                [scores, sinks.to(wide)[:, None, None].expand(-1, end - begin, 1)], 2
            )
        weights = scores.softmax(-1)[..., : len(seen)]
        result[begin:end] = torch.einsum("hqk,khd->qhd", weights, values)
    return result


def _within(value: Tensor, most: Tensor, message: str) -> Tensor:
    if outside := value[(value < 0) | (value > most[0])].tolist():
        raise IndexError(message.format(outside[0], int(most[0])))
    return value.to(torch.int64, copy=True)


def _within_result(value: Tensor, most: Tensor, message: str) -> Tensor:
    return value.new_empty(value.shape, dtype=torch.int64)


_library.impl("_within", _within, "CompositeExplicitAutograd")
torch.library.register_fake("aotc::_within", _within_result, lib=_library)
_library.impl("write_paged_cache", _write, "CompositeExplicitAutograd")
_library.impl("paged_attention", _attend, "CompositeExplicitAutograd")
torch.library.register_fake("aotc::write_paged_cache", _check_write, lib=_library)
torch.library.register_fake("aotc::paged_attention", _attention_result, lib=_library)
