"""The kinds of wrong number that compilers are known to give."""

import torch
from torch import randn

from oracle import assert_close, check, compiled

NAN, INF = float("nan"), float("inf")


def test_argmax_counts_in_the_logical_order():
    def f(x):
        y = x.t()
        return y.argmax(), y.argmin(), (y + 1).argmax(), y.argmax(0), y.max(1)

    check(f, (randn(5, 37),), (torch.randint(0, 3, (5, 37)).float(),))


def test_integers_wrap_before_they_widen():
    def f(x, y):
        return (
            (x * x).long() + 1,
            (x + 100).float(),
            (y * y * y).long(),
            (x.to(torch.uint8) - 200) // 3,
        )

    x = torch.arange(-128, 128, dtype=torch.int8)
    check(f, (x, torch.arange(-30000, 30000, 777, dtype=torch.int32)))


def test_counted_integers_wrap_too():
    def f(x):
        count = torch.arange(x.shape[0])
        return count * 2**62 + x, (count.int() * 2**30).long(), count * 2**20 * 2**20 * 2**23 < 0

    check(
        f, (torch.ones(9, dtype=torch.int64),), (torch.ones(40, dtype=torch.int64),), dynamic=["n"]
    )


def test_nan_and_infinity_survive():
    def f(x):
        extremes = x.amax(1), x.amin(0), x.max(), x.argmax(1), x.argmin(), x.max(1)
        clipped = x.relu(), x.clamp(-1, 1), x.maximum(x.flip(1)), x.minimum(x.flip(1))
        return extremes, clipped, x * 0, x - x, x / x, x.softmax(1), x == x, 1 / (x * 0 + 0)

    x = randn(5, 70)
    x[0, 0] = x[1, 69] = x[2, 33] = x[2, 50] = NAN
    x[3, 5], x[4, 6] = INF, -INF
    check(f, (x,))


def test_a_narrowing_cast_survives_fusion():
    def f(x):
        narrow = [
            x.to(dtype).float() for dtype in (torch.half, torch.bfloat16, torch.int32, torch.bool)
        ]
        return [y - x for y in narrow], (x.double() * 1.1).float().double()

    check(f, (randn(100) * 1000,), rtol=0, atol=0)


def test_a_scatter_with_repeated_indices_loses_nothing():
    def f(ids, x):
        zeros = torch.zeros(7)
        return (
            zeros.scatter_add(0, ids, x),
            zeros.index_add(0, ids, x),
            zeros.index_put((ids,), x, accumulate=True),
            zeros.scatter_reduce(0, ids, x, "amax"),
        )

    check(f, (torch.randint(0, 7, (200_000,)), torch.randint(0, 9, (200_000,)).float()))


def test_long_sums_and_off_centre_variances_stay_accurate():
    def f(x):
        return x.sum(), x.sum(0), x.mean(), x.var(), x.var(0), x.cumsum(0)[-1]

    x = randn(2_000_000, 3) * 0.1 + 1000
    model = compiled(f, (randn(5, 3),), ["n."])
    assert_close([y.double() for y in model(x)], f(x.double()), rtol=1e-6, atol=0)
