"""Each family of kernels, on each instruction set, at sizes around vectors, tiles and tasks."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import aotc
from oracle import TARGETS, as_module, assert_close, export

EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]


def loops(x, y):
    flags = x > 0
    return (
        x * y + 1,
        x.t() * 2 + y[:, None],
        x.flip(1) + x.flip(0),
        torch.cat([x, y[None].exp(), x * 2]),
        F.pad(x, (3, 1, 1, 0), value=-1.0),
        torch.where(flags, x, y).half(),
        flags ^ (y > 0),
        (x * 50).to(torch.int8) * 3,
        x.double().bfloat16(),
    )


def transposes(x, y):
    return (
        x.t().contiguous(),
        (x * y).t().contiguous(),
        F.pad(x.half().float().t(), (3, 1, 1, 2), value=-1.0).contiguous(),
        torch.stack([x, -x, x + 1]).exp().cumsum(0).permute(1, 2, 0).contiguous(),
        torch.cat([x.t(), x.flip(0).t() * 2], 1).contiguous(),
    )


def reductions(x, y):
    return (
        x.sum(),
        x.sum(0),
        x.sum(1),
        x.amax(1),
        x.argmin(0),
        x.argmax(),
        (x > 2).any(1),
        (x * 9).long().sum(0),
        x.softmax(1),
        x.log_softmax(0),
        F.layer_norm(x, x.shape[1:]) * y,
        x @ y,
    )


def ordered(x, y):
    order = y.argsort()
    buckets = (y.abs() * 3).long().clamp(max=2)
    return (
        x.cumsum(1),
        x.cumsum(0),
        (x * 3).round().sort(dim=1, stable=True, descending=True),
        x[:, order],
        x.new_zeros(x.shape[0], 3).index_add(1, buckets, x),
        x.new_zeros(3, x.shape[0]).index_add(0, buckets, x.t()),
    )


def matrices():
    shapes = [(37, 21), *((3, n) for n in EDGES), *((n, 19) for n in EDGES)]
    shapes += [(2, 4095), (3, 4097), (1000, 33), (300, 700)]
    return [(randn(shape), randn(shape[1])) for shape in shapes]


class Linears(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(7, 2), (7, 16), (7, 30), (7, 48), (7, 80), (7, 129), (769, 64), (1700, 20)]
        sizes += [(500, 150), (1601, 64)]  # Large enough for slabs that depend on the rows.
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)

    def forward(self, x):
        products = [layer(x[:, : layer.in_features]) for layer in self.layers]
        return products, F.gelu(self.layers[1](x[:, 7:14])) + x[:, :16]


def batched_products(a, b):
    return a @ b, b.transpose(1, 2) @ a.transpose(1, 2), a.double() @ b[0].double()


def product_operands():
    sizes = [(9, 11, 13), (1, 1, 1), (6, 768, 64), (7, 769, 65), (257, 3, 17), (13, 1600, 3)]
    return [(randn(2, m, k), randn(2, k, n) / k**0.5) for m, k, n in sizes]


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(96, 20, 1),
                nn.Conv2d(96, 33, 3, padding=1),
                nn.Conv2d(96, 8, (2, 3), stride=2, padding=2, dilation=2),
                nn.Conv2d(96, 18, 3, padding=1, groups=3),
                nn.Conv2d(96, 96, 5, stride=2, padding=2, groups=96),
                nn.Conv2d(96, 192, 3, padding=1, groups=96),
                nn.Conv2d(96, 100, 3, stride=2, padding=1),
            ]
        )

    def forward(self, x):
        results = [layer(x).relu() for layer in self.layers]
        return results, F.max_pool2d(results[1], 3, 2, 1)


def attentions(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, v, enable_gqa=True),
        attend(q, k, v[..., :5], attn_mask=mask > 0, enable_gqa=True),
        attend(q[:, :2, :, :16], k[..., :16], v, attn_mask=mask * 9),
        attend(q, k, v, is_causal=True, enable_gqa=True),
    )


def attention_operands():
    sizes = [
        (9, 11),
        (1, 1),
        (1, 300),
        (6, 16),
        (7, 17),
        (49, 64),
        (50, 65),
        (130, 129),
        (400, 390),
    ]
    return [
        (randn(1, 4, n, 72), randn(1, 2, m, 72), randn(1, 2, m, 72), randn(n, m)) for n, m in sizes
    ]


def doubles(a, b, x):
    return (
        *(a @ b, (a @ b[0]).relu() + 1),
        *(a @ (b[..., :1] * torch.arange(n)) for n in (5, 24, 40)),
        F.conv2d(x, x[..., :3, :3], x[:, 0, 0, 0], padding=1),
    )


def double_operands():
    return [(a.double(), b.double(), randn(2, 5, 6, 7).double()) for a, b in product_operands()]


def images():
    sizes = [(2, 9, 11), (1, 4, 4), (3, 5, 17), (1, 33, 31)]
    return [(randn(n, 96, h, w),) for n, h, w in sizes]


FAMILIES = {
    "loops": (lambda: loops, matrices, ["nm", "m"]),
    "transposes": (lambda: transposes, matrices, ["nm", "m"]),
    "reductions": (lambda: reductions, matrices, ["nm", "m"]),
    "ordered": (lambda: ordered, matrices, ["nm", "m"]),
    "linear": (Linears, lambda: [(randn(n, 1700),) for n in [19, 0, *EDGES, 96, 253, 600]], ["n."]),
    "matmul": (lambda: batched_products, product_operands, [".??", ".??"]),
    "float64": (lambda: doubles, double_operands, [".??", ".??", "...."]),
    "convolution": (Convolutions, images, ["?.??"]),
    "attention": (lambda: attentions, attention_operands, ["..?.", "..?.", "..?.", "??"]),
}


@functools.cache
def prepared(family):
    torch.manual_seed(0)
    make_program, make_calls, dynamic = FAMILIES[family]
    module, calls = as_module(make_program()), make_calls()
    dynamic = ["".join(c if c == "." else "?" for c in letters) for letters in dynamic]
    with torch.no_grad():
        return export(module, calls[0], dynamic), calls, [module(*args) for args in calls]


def load_for(target, exported, path):
    try:
        return aotc.compile(exported, target=target, output=path, threads=1)
    except aotc.Error as error:
        if error.code is aotc.Code.INCOMPATIBLE:
            pytest.skip(f"this processor cannot run {target}")
        raise


def assert_near(actual, expected):
    """Sums may be reordered, so an error counts against a tensor's largest value."""
    for got, wanted in zip(*map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True):
        if wanted.dtype == torch.float32 and wanted.numel():
            assert_close(got, wanted, rtol=0, atol=1e-5 * max(1, float(wanted.abs().max())))
        else:
            assert_close(got, wanted)


@pytest.mark.parametrize(("family", "target"), [*itertools.product(FAMILIES, TARGETS)])
def test_matches_eager_with_the_same_bits_on_any_threads(family, target, tmp_path):
    exported, calls, expected = prepared(family)
    model = load_for(target, exported, tmp_path / "model.so")
    threaded = aotc.CompiledArtifact.load(tmp_path / "model.so", threads=5)
    for args, wanted in zip(calls, expected, strict=True):
        outputs = model(*args)
        assert_near(outputs, wanted)
        assert_close(threaded(*args), outputs, rtol=0, atol=0)


@pytest.mark.parametrize("target", TARGETS)
def test_fixed_sizes_leave_their_tails_right(target, tmp_path):
    def f(*xs):
        return [
            (x.t() + 1, x.t().contiguous(), x.sum(0), x.amax(1), x.softmax(1), x @ x.t())
            for x in xs
        ]

    args = tuple(randn(shape) for shape in [(3, 5), (2, 9), (3, 35), (17, 24), (40, 100)])
    assert_near(load_for(target, export(f, args), tmp_path / "model.so")(*args), f(*args))


@pytest.mark.parametrize("target", TARGETS)
def test_convolutions_of_fixed_images(target, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = nn.Conv2d(50, 49, 3, padding=1)
            self.narrow = nn.Conv2d(49, 48, 3, padding=(0, 2), bias=False)
            self.depthwise = nn.Conv2d(50, 50, 7, padding=3, groups=50)
            self.strided = nn.Conv2d(50, 50, (5, 3), stride=2, padding=1, groups=50)

        def forward(self, x):
            y = self.wide(x).relu()
            return y, self.narrow(y), self.depthwise(x[..., :11]) + 1, self.strided(x)

    module, x = Model(), randn(3, 50, 24, 28)
    model = load_for(target, export(module, (x[:2],), ["n..."]), tmp_path / "model.so")
    with torch.no_grad():
        assert_near(model(x), module(x))


def arguments_for(dtype):
    """Every magnitude, densely where functions bend, and the special values."""
    info = torch.finfo(dtype)
    exponents = (
        torch.linspace(-1, 1, 20001, dtype=torch.float64)
        * torch.tensor(info.max).double().log2()
        * 1.15
    )
    special = [0.0, float("inf"), float("nan"), info.max, info.tiny, 1.0, 2.0**20]
    parts = [2**exponents, torch.linspace(0, 8, 20001), torch.linspace(0, 760, 20001)]
    positive = torch.cat([*parts, torch.tensor(special, dtype=torch.float64)]).to(dtype)
    return torch.cat([positive, -positive])


@pytest.mark.parametrize("target", TARGETS)
def test_functions_are_accurate_over_their_whole_range(target, tmp_path):
    functions = [torch.exp, torch.log, torch.tanh, torch.erf, torch.sin, torch.cos]

    def f(*xs):
        return [[function(x) for function in functions] for x in xs]

    args = (arguments_for(torch.float32), arguments_for(torch.float64))
    for x, results in zip(
        args, load_for(target, export(f, args), tmp_path / "f.so")(*args), strict=True
    ):
        info = torch.finfo(x.dtype)
        for function, got in zip(functions, results, strict=True):
            wanted = function(x.double()).to(x.dtype)
            # Far out, the angle is reduced to 2^-62 of a turn.
            floor = 2.0**-60 if function in (torch.sin, torch.cos) else 2 * info.tiny * info.eps
            assert_close(got, wanted, rtol=3 * info.eps, atol=floor)
            assert torch.equal(got[wanted == 0].signbit(), wanted[wanted == 0].signbit())


@pytest.mark.parametrize("target", TARGETS)
def test_half_precision_converts_exactly(target, tmp_path):
    def f(half, brain, single):
        return half.float(), brain.float(), single.half(), single.bfloat16()

    every = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    # Every pattern of high bits, with low ones at and around both formats' ties.
    low = torch.tensor([0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    single = (every.int()[:, None] << 16 | low.int()).view(torch.float32)
    args = (every.view(torch.float16), every.clone().view(torch.bfloat16), single)
    model = load_for(target, export(f, args), tmp_path / "model.so")
    assert_close(model(*args), f(*args), rtol=0, atol=0)
