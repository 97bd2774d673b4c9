"""Sorts and selections, at lengths around the networks, partitions, samples and buckets."""

import functools
import math

import pytest
import torch

import aotc
from oracle import TARGETS, assert_close, check, export, launches, schedule_of

LENGTHS = [9, 15, 16, 17, 32, 33, 64, 65, 97, 129, 511, 512, 3001]
SPECIALS = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-42, -1e-42]


def patterns(length):
    """Rows that are hard on a choice of pivots, on a sample, or on the order of floats."""
    ramp = torch.arange(length).double()
    special = torch.tensor(SPECIALS).double()[torch.randint(len(SPECIALS), (length,))]
    noise = torch.randn(length).double()
    rows = [noise, noise.round(), ramp, -ramp, (ramp - length // 2).abs(), ramp % 64, ramp * 0]
    return torch.stack([*rows, special, torch.where(noise > 1, special, noise * 1e30)])


def wide_keys(x):
    """As float64, and as integers that differ only in their first and last bits."""
    steps = torch.randint(50, x.shape)
    return x * (1 + steps * 2.0**-50).double(), (torch.randint(-4, 4, x.shape) << 61) + steps


def ranks(x):
    return x.argsort(stable=True), x.topk(7).indices, x.kthvalue(x.shape[1] - 3).indices


def expected_ranks(x):
    order = x.argsort(stable=True)
    return order, x.argsort(stable=True, descending=True)[:, :7], order[:, -4]


def all_ranks(*xs):
    return [ranks(x) for x in xs]


def keys(x):
    return x.float(), *wide_keys(x)


@functools.cache
def exported_ranks():
    return export(all_ranks, keys(patterns(40)), dynamic=["??"] * 3)


def assert_ranks(model, x):
    args = keys(x)
    assert_close(model(*args), [expected_ranks(arg) for arg in args])


@pytest.mark.parametrize("target", TARGETS)
def test_positions_are_those_of_a_stable_sort(target):
    torch.manual_seed(0)
    model = aotc.compile(exported_ranks(), target=target, threads=3)
    for length in LENGTHS:
        assert_ranks(model, patterns(length))
    for pair in patterns(140_001)[1:].split(2):
        assert_ranks(model, pair)


def test_rows_whose_samples_mislead():
    # A few of so many rows do by chance, and the first has its greatest just where it is sampled.
    torch.manual_seed(0)
    x = torch.randn(4000, 600)
    x[0, torch.arange(64) * 9 + torch.arange(64) * 40503 % 65536 * 9 // 65536] += 9
    check(lambda x: (x.topk(30).values, x.median(1).values), (x,))


def test_every_dtype():
    def f(*xs):
        return [x.argsort(stable=True, descending=True) for x in xs]

    bits = torch.randint(-(2**63), 2**63 - 1, (3, 100))
    integers = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.uint32, torch.uint64]
    halves = [patterns(100).to(dtype) for dtype in (torch.float16, torch.bfloat16)]
    check(f, (bits > 0, *(bits.to(dtype) for dtype in integers), *halves))


def statistics(x, q):
    return (
        x.median(1).values,
        x.nanmedian(1).values,
        x.nanmedian(),
        x.median(0).values,
        x.topk(min(x.shape[1], 2), largest=False).values,
        x.nan_to_num(0, 9, -9).quantile(q, dim=1),
        x.nanquantile(q[0], dim=1, interpolation="higher"),
    )


def test_order_statistics():
    calls = [(patterns(n).float().clamp(-1e9, 1e9), torch.tensor([1, 0.3])) for n in (20, 2, 700)]
    check(statistics, *calls, dynamic=[".?", "."])
    check(statistics, (torch.randn(3, 1), torch.rand(5)))


def test_a_long_row_is_selected_from_in_pieces():
    def f(x, y):
        return x.topk(5).indices, x.topk(5, largest=False).indices, y.topk(5).indices

    def inputs(length):
        x = patterns(length).float()[[1, 3, 7]]
        # These tie with what fills the last piece.
        x = torch.cat([x, torch.tensor([[math.nan], [-math.inf]]).expand(2, length)])
        return x, torch.full((length,), -128, dtype=torch.int8)

    model, schedule = schedule_of(export(f, inputs(140_000), dynamic=[".?", "?"]))
    assert [kind for kind, _ in launches(schedule)].count("argsort") == 6
    for length in (140_000, 6, 32_770):
        x, y = inputs(length)
        orders = [x.argsort(stable=True, descending=down)[:, :5] for down in (True, False)]
        assert_close(model(x, y), [*orders, torch.arange(5)])


def test_weights_are_sorted_ahead():
    class Pruned(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(4, 700))

        def forward(self, x):
            return x * self.weight.topk(5).values + self.weight.sort().values[:, :5]

    check(Pruned(), (torch.randn(4, 5),))


def test_positions_of_true_elements():
    def f(mask, repeats):
        return (
            mask.nonzero(),
            mask.nonzero_static(size=70, fill_value=-5),
            torch.repeat_interleave(repeats),
            torch.unique(repeats, return_inverse=True, return_counts=True),
        )

    def inputs(length, share):
        mask = torch.rand(length) < share
        return mask, torch.randint(5, (length,)) * mask

    sizes = [(100, 0.5), (0, 1), (1, 1), (32, 1), (33, 0), (95, 1), (9000, 0.003), (9000, 0.9)]
    check(f, *(inputs(*size) for size in sizes), dynamic=["n", "n"])
    check(f, inputs(100, 0.3), inputs(100, 0), inputs(100, 1))
