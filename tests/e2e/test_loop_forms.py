"""The forms that loops take for particular indices, and for particular ranges of values."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import aotc
from oracle import TARGETS, as_module, assert_close, check, export


def strides(x):
    results = [x[:, 1::step].contiguous() for step in (2, 3, 4)] + [
        F.max_pool2d(x[None], (1, 3), (1, 2), (0, 1))
    ]
    for y in (x.double(), (x * 30).to(torch.int8), x > 0):
        stored = y.cumsum(0, dtype=y.dtype) if y.dtype != torch.bool else y.cummax(0).values
        results += [stored.flip(1), stored[:, ::3].contiguous()]
    return results


def segments(x):
    padded = [F.pad(x, (3, 9), mode) for mode in ("reflect", "replicate", "circular")]
    joined = [torch.cat(parts, 1) for parts in ([x, -x[:, :9]], [x[:, :3], x, x * 2, x[:, 1:], x])]
    return (
        padded,
        joined,
        F.pad(x, (3, 20, 1, 2), value=7),
        F.pad(x, (-2, 5), "reflect"),
        x.roll(20, 1) + x,
        x.roll(-1, 1),
    )


def transposes(x):
    dtypes = [torch.float64, torch.int16, torch.int8]
    stored = [(x * 30).to(dtype).cummax(0).values for dtype in dtypes]
    return [y.t().contiguous() for y in [*stored, (x > 1).cummax(0).values]]


def scans(x):
    return x.cumsum(0), x.cummin(1), x.logcumsumexp(1), (x * 0.01 + 1).cumprod(1)


def scatters(x):
    places = (x.abs() * 3).long().clamp(max=4)
    return (
        x.scatter_add(1, places, x),
        x.scatter(1, places, x),
        x.t().contiguous().t().scatter_add(1, places, x),
        x.scatter_add(0, places.clamp(max=1), x),
    )


def bags(x):
    ids = (x[0].abs() * 3).long().clamp(max=1)
    offsets = (torch.arange(x.shape[0]) ** 2 // 5).clamp(max=x.shape[1])
    return [F.embedding_bag(ids, table, offsets) for table in (x, x[:, :1].contiguous())]


FAMILIES = [strides, segments, transposes, scans, scatters, bags]
SHAPES = [(130, 70), (2, 10), (9, 11), (16, 32), (17, 33), (67, 129), (3, 4300)]


@functools.cache
def prepared(family):
    torch.manual_seed(0)
    calls = [(randn(shape),) for shape in SHAPES]
    exported = export(family, calls[0], dynamic=["??"])
    return exported, calls, [as_module(family)(*args) for args in calls]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_any_sizes(family, target):
    exported, calls, expected = prepared(family)
    model = aotc.compile(exported, target=target, threads=3)
    for args, wanted in zip(calls, expected, strict=True):
        assert_close(model(*args), wanted, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "target"), [*((family, "native") for family in FAMILIES), (segments, "x86-64-v3")]
)
def test_fixed_sizes(family, target):
    _, calls, expected = prepared(family)
    model = aotc.compile(export(family, calls[0]), target=target)
    assert_close(model(*calls[0]), expected[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_remainders_are_exact(target):
    def f(*pairs):
        return [(x % 1, x.fmod(-4), x % 0.5, x % y, x.fmod(y)) for x, y in pairs]

    def pair(dtype):
        y = (randn(4000, dtype=torch.float64) * 8).exp() * randn(4000).sign()
        # Around multiples and their halves, with quotients small and large.
        x = (y.to(dtype) * (2 ** (torch.rand(4000) * 34)).round().double() / 2).to(dtype)
        x = x.nextafter(x * torch.randint(3, (4000,)))
        edges = torch.tensor([0, -0.0, 1, -3, math.inf, math.nan, 1e-30], dtype=dtype)
        x[:49], y[:49] = torch.cartesian_prod(edges, edges).unbind(1)
        return x, y.to(dtype)

    torch.manual_seed(0)
    args = pair(torch.float32), pair(torch.float64)
    model = aotc.compile(export(f, args), target=target)
    assert_close(model(*args), f(*args), rtol=0, atol=0)


def test_special_functions_with_quick_ways():
    def f(x, p, a, y):
        special = torch.special
        single = x.erfc(), p.erfinv(), special.ndtri(p.abs()), special.i0e(x), special.i1e(x)
        return single, (special.gammainc(a, y), special.gammaincc(a, y))

    x, p = torch.linspace(-9, 9, 4001), torch.linspace(-1, 1, 4001)
    shapes = torch.tensor([0.3, 0.5, 0.51, 1, 2.5, 9, 19.9, 20]).double()
    a, y = torch.cartesian_prod(shapes, torch.logspace(-2, 3.1, 300).double()).T.contiguous()
    single, double = aotc.compile(export(f, (x, p, a, y)), target="native")(x, p, a, y)
    exact, wanted = f(x.double(), p.double(), a, y)
    assert_close([result.double() for result in single], exact, rtol=2.4e-7, atol=0)
    assert_close(double, wanted, rtol=1e-12, atol=1e-300)


def test_common_divisors_of_any_size():
    fibonacci = [1, 2]
    while fibonacci[-1] < 2**62:
        fibonacci.append(sum(fibonacci[-2:]))
    shifts = torch.arange(63).repeat(20)
    a, b = torch.randint(2**63 - 1, (2, len(shifts))) >> shifts
    a, b = (
        torch.cat([-a, torch.tensor(fibonacci[1:])]),
        torch.cat([b, torch.tensor(fibonacci[:-1])]),
    )
    args = a, b, a.int(), b.int()
    model = aotc.compile(export(lambda a, b, c, d: (a.gcd(b), c.gcd(d)), args), target="native")
    assert_close(model(*args), (a.gcd(b), a.int().gcd(b.int())))


@pytest.mark.parametrize("dynamic", [None, [".?", ".?", ".?"]])
def test_a_scatter_whose_rows_collide_is_cut_into_strips(dynamic):
    def program(x, places, y):
        return x.scatter_add(0, places, y), x.index_add(0, places[:, 0], y)

    def call(columns):
        return torch.randn(5, columns), torch.randint(5, (40, columns)), torch.randn(40, columns)

    check(program, *map(call, (300, 3, 640) if dynamic else (300,)), dynamic=dynamic)
