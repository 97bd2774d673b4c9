"""Batches of paged attention at any size, and what they should give."""

import torch
import torch.nn.functional as F
from torch import nn

import aotc.ops

BLOCK_SIZE = 16


def paged_inputs(requests, heads, key_heads, depth, dtype=torch.bfloat16):
    """For `paged_attention`, with the blocks in any order."""
    lengths, counts = torch.tensor(requests, dtype=torch.int32).T.contiguous()
    needed = (-(-lengths // BLOCK_SIZE)).tolist()
    blocks = torch.randperm(sum(needed), dtype=torch.int32).split(needed)
    caches = torch.randn(2, sum(needed), BLOCK_SIZE, key_heads, depth, dtype=dtype)
    return (
        torch.randn(int(counts.sum()), heads, depth, dtype=dtype),
        *(cache.clone() for cache in caches),
        nn.utils.rnn.pad_sequence(blocks, batch_first=True),
        lengths.clone(),
        F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0)),
    )


def paged_program(heads, key_heads, depth, dtype=torch.bfloat16):
    """A function, an example of its inputs, and their dynamic sizes."""
    example = paged_inputs([(40, 3), (20, 2), (70, 1)], heads, key_heads, depth, dtype)
    requests, free = torch.export.Dim("requests", min=1), torch.export.Dim.DYNAMIC
    sizes = ["t..", "b...", "b...", {0: requests, 1: free}, {0: requests}, {0: requests + 1}]
    return lambda *inputs: aotc.ops.paged_attention(*inputs), example, sizes


def exact_attention(query, keys, values, table, lengths, starts):
    """In float32."""
    rows = []
    for blocks, length, queries in zip(
        table, lengths.tolist(), query.split(starts.diff().tolist()), strict=True
    ):
        cached = [x[blocks].flatten(0, 1)[:length] for x in (keys, values)]
        mask = query.new_ones(len(queries), length, dtype=torch.bool).tril(length - len(queries))
        operands = [x.float().transpose(0, 1) for x in (queries, *cached)]
        rows.append(
            F.scaled_dot_product_attention(*operands, mask, enable_gqa=True).transpose(0, 1)
        )
    return torch.cat(rows)
