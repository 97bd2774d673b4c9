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


def step(query, key, value, key_cache, value_cache, slots, table, lengths, starts, **options):
    torch.ops.aotc.write_paged_cache(key, value, key_cache, value_cache, slots)
    return torch.ops.aotc.paged_attention(
        query, key_cache, value_cache, table, lengths, starts, **options
    )


def batch(requests, dtype=torch.float32, padding=0, depth=DEPTH):
    """Each request is (cached tokens, new tokens). Unused blocks hold NaN."""
    free = iter(torch.randperm(BLOCKS).tolist())
    table = torch.full((len(requests), 40), -7, dtype=torch.int32)
    caches = torch.full((2, BLOCKS * BLOCK_SIZE, 2, depth), torch.nan, dtype=dtype)
    slots = []
    for row, (cached, new) in zip(table, requests, strict=True):
        for position in range(cached + new):
            if position % BLOCK_SIZE == 0:
                row[position // BLOCK_SIZE] = next(free)
            slot = int(row[position // BLOCK_SIZE]) * BLOCK_SIZE + position % BLOCK_SIZE
            if position < cached:
                caches[:, slot] = randn(2, 2, depth)
            else:
                slots.append(slot)
    slots += [-1] * padding
    starts = [0, *itertools.accumulate(new for _, new in requests)]
    return [
        *(randn(len(slots), heads, depth).to(dtype) for heads in (6, 2, 2)),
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


def forget(args, options):
    """Spoils the table's entries, and the keys, that no query sees."""
    caches, (table, lengths, starts) = args[3:5], args[6:]
    for row, position in zip(table, (lengths - starts.diff()).tolist(), strict=True):
        window, chunk = options.get("window", 1000), options.get("chunk", 1000)
        oldest = max(position + 1 - window, position // chunk * chunk)
        row[: oldest // BLOCK_SIZE] = -7
        for cache in caches if oldest % BLOCK_SIZE else ():
            cache[row[oldest // BLOCK_SIZE], : oldest % BLOCK_SIZE] = torch.nan
    return args


SINKS = torch.tensor([-torch.inf, -1, 0, 2, 5, 200])
MIXED = [(0, 70), (300, 1), (15, 2), (0, 0), (16, 1), (250, 33)]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (torch.bfloat16, {}),
        (torch.float32, {"window": 20, "sinks": SINKS}),
        (torch.bfloat16, {"window": 20, "softcap": 1.5, "sinks": SINKS}),
        (torch.float32, {"chunk": 37, "window": 30, "softcap": 1.5}),
    ],
)
def test_mixed_prefill_and_decode(dtype, options):
    def f(*args):
        return step(*args, **options)

    model = aotc.compile(export(f, tuple(batch([(3, 2), (0, 4), (9, 1)], dtype)), SIZES))
    for requests, padding in ([(0, 1)], 0), (MIXED, 5), ([(5, 0)], 2):
        assert_steps_alike(model, f, forget(batch(requests, dtype, padding), options))


def test_one_query_with_a_window_and_sinks():
    """A GPU shares its keys out among blocks."""

    def f(*args):
        return step(*args, window=300, sinks=SINKS)

    model = aotc.compile(export(f, tuple(batch([(40, 1)]))))
    for cached in 0, 299, 639:
        assert_steps_alike(model, f, forget(batch([(cached, 1)]), {"window": 300}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_deep_keys_whose_start_is_the_value(dtype):
    def f(query, key, value, key_cache, value_cache, slots, *requests):
        torch.ops.aotc.write_paged_cache(key, value, key_cache, value_cache, slots)
        return torch.ops.aotc.paged_attention(query, key_cache, key_cache[..., :512], *requests)

    args = batch([(40, 1), (3, 9)], dtype, depth=576)
    assert_steps_alike(aotc.compile(export(f, tuple(args))), f, args)


@pytest.mark.parametrize("stored", [torch.float16, torch.int8])
def test_caches_of_another_dtype(stored):
    def f(query, keys, values, key_scales, value_scales, *requests):
        scales = {"key_scales": key_scales, "value_scales": value_scales}
        return torch.ops.aotc.paged_attention(
            query, keys, values, *requests, **(scales if stored == torch.int8 else {})
        )

    query, _, _, keys, _, _, *requests = batch(MIXED[1:5])
    spread = 30 if stored == torch.int8 else 1
    caches = (randn(2, *keys.shape) * spread).to(stored)
    args = [query, *caches.clone(), *torch.rand(2, *keys.shape[:3], 1) / spread, *requests]
    args = [x.clone() for x in args]
    assert_steps_alike(aotc.compile(export(f, tuple(args))), f, args)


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
