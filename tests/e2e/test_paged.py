"""The native kernels of a paged KV cache. tests/cuda runs these for CUDA too."""

import itertools

import pytest
import torch
from torch import randn

import aotc
import aotc.ops
from oracle import assert_close, export, launches, schedule_of

BLOCKS, BLOCK_SIZE, DEPTH = 80, 16, 24
REQUESTS = torch.export.Dim("requests", min=1)
SIZES = ["t..", "t..", "t..", "....", "....", "t", {0: REQUESTS}, {0: REQUESTS}, {0: REQUESTS + 1}]


def step(query, key, value, key_cache, value_cache, slots, table, lengths, starts, window=0):
    torch.ops.aotc.write_paged_cache(key, value, key_cache, value_cache, slots)
    return torch.ops.aotc.paged_attention(
        query, key_cache, value_cache, table, lengths, starts, window=window
    )


def batch(requests, dtype=torch.float32, padding=0):
    """Each request is (cached tokens, new tokens). Unused blocks hold NaN."""
    free = iter(torch.randperm(BLOCKS).tolist())
    table = torch.full((len(requests), 40), -7, dtype=torch.int32)
    caches = torch.full((2, BLOCKS * BLOCK_SIZE, 2, DEPTH), torch.nan, dtype=dtype)
    slots = []
    for row, (cached, new) in zip(table, requests, strict=True):
        for position in range(cached + new):
            if position % BLOCK_SIZE == 0:
                row[position // BLOCK_SIZE] = next(free)
            slot = int(row[position // BLOCK_SIZE]) * BLOCK_SIZE + position % BLOCK_SIZE
            if position < cached:
                caches[:, slot] = randn(2, 2, DEPTH)
            else:
                slots.append(slot)
    slots += [-1] * padding
    starts = [0, *itertools.accumulate(new for _, new in requests)]
    return [
        *(randn(len(slots), heads, DEPTH).to(dtype) for heads in (6, 2, 2)),
        *(cache.unflatten(0, (BLOCKS, BLOCK_SIZE)).clone() for cache in caches),
        torch.tensor(slots, dtype=torch.int64),
        table,
        torch.tensor([cached + new for cached, new in requests], dtype=torch.int32),
        torch.tensor(starts, dtype=torch.int32),
    ]


def assert_steps_alike(model, function, args):
    eagers = [x.clone() for x in args]
    tolerance = 1e-5 if args[0].dtype == torch.float32 else 3e-2
    assert_close(model(*args), function(*eagers), rtol=0, atol=tolerance)
    assert_close(args, eagers, rtol=0, atol=0)


@pytest.mark.parametrize("window", [0, 20])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mixed_prefill_and_decode(dtype, window):
    def f(*args):
        return step(*args, window=window)

    model = aotc.compile(export(f, tuple(batch([(3, 2), (0, 4), (9, 1)], dtype)), SIZES))
    for requests, padding in [
        ([(0, 1)], 0),
        ([(0, 70), (300, 1), (15, 2), (0, 0), (16, 1), (250, 33)], 5),
        ([(5, 0)], 2),
    ]:
        assert_steps_alike(model, f, batch(requests, dtype, padding))


@pytest.mark.parametrize("functional", [False, True])
def test_decoding_copies_no_cache(functional):
    exported = export(step, tuple(batch([(40, 1)])))
    model, schedule = schedule_of(exported.run_decompositions() if functional else exported)
    assert not [x for _, x in launches(schedule) if str(BLOCKS * BLOCK_SIZE * 2 * DEPTH) in x]
    for cached in (0, 100, 639):
        assert_steps_alike(model, step, batch([(cached, 1)]))


def test_constant_padding_is_skipped():
    def f(key, cache):
        torch.ops.aotc.write_paged_cache(key, key, cache, cache.clone(), torch.arange(3) - 1)
        return key + 1

    args = [randn(3, 1, 1), randn(2, 2, 1, 1)]
    assert_steps_alike(aotc.compile(export(f, tuple(args))), f, args)


@pytest.mark.parametrize(
    ("argument", "place", "value", "message"),
    [
        (5, 0, BLOCKS * BLOCK_SIZE, "slot 1280 is out of range"),
        (5, 0, -2, "slot -2 is out of range"),
        (6, (0, 1), BLOCKS, "index 80 is out of range"),
        (7, 0, 641, "641 tokens is longer than its blocks, which hold 640"),
        (7, 1, 2, "2 tokens cannot have 3 new ones"),
        (8, 0, -1, "query_start_loc must rise"),
    ],
)
def test_bad_bookkeeping_is_an_error(argument, place, value, message):
    args = batch([(20, 2), (0, 3)])
    model = aotc.compile(export(step, tuple(args)))
    args[argument][place] = value
    with pytest.raises(aotc.Error, match=message):
        model(*args)
