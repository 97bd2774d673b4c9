"""Triton's kernels on the emulator, against torch. `./dev witness` runs those marked so, too."""

import pytest
import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32, float64, int32, int64
from torch.testing import assert_close

kernels = pytest.importorskip(f"{__package__}.kernels", exc_type=ModuleNotFoundError)
TENSOR_CORES = ["mma.sync", "ldmatrix", "cp.async"]


def cases(names, first, *others):
    """Only the first runs by default."""
    marked = [pytest.param(*case, marks=pytest.mark.witness) for case in others]
    return pytest.mark.parametrize(names, [pytest.param(*first), *marked], ids=str)


def integers(*shape, dtype):
    """Small ones, whose products and sums are exact in any order."""
    return torch.randint(-7, 8, shape).to(dtype)


def blank(*shape, dtype=float32):
    return torch.full(shape, 99, dtype=dtype)


def tiles(*pairs):
    return [-(-size // tile) for size, tile in pairs]


@cases(
    ("dtype", "tile", "flip", "warps", "stages"),
    (float16, (64, 64, 32), False, 4, 3),
    (float16, (64, 64, 32), True, 4, 3),
    (float16, (128, 128, 64), True, 8, 4),
    (float16, (16, 32, 16), False, 1, 2),
    (bfloat16, (64, 64, 32), False, 4, 3),
    (bfloat16, (128, 32, 64), True, 2, 2),
    (float32, (64, 64, 32), True, 4, 3),
    (float32, (32, 64, 16), False, 2, 2),
)
def test_pipelined_matmul(run, dtype, tile, flip, warps, stages):
    m, n, k = 150, 80, 208
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    arguments = blank(m, n), a, b.T.contiguous() if flip else b, m, n, k
    options = dict(zip("MNK", tile, strict=True), FLIP=flip, warps=warps, stages=stages)
    grid = tiles((m, tile[0]), (n, tile[1]))
    for result in run(kernels.matmul, grid, *arguments, uses=TENSOR_CORES, **options):
        assert torch.equal(result, a.float() @ b.float())


@cases(("dtype",), (bfloat16,), (float16,))
def test_matmul_of_odd_sizes(run, dtype):
    m, n, k = 37, 45, 71
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    options = {"M": 32, "N": 32, "K": 32, "FLIP": False, "uses": ["mma.sync"]}
    for result in run(kernels.matmul, (2, 2), blank(m, n), a, b, m, n, k, **options):
        assert torch.equal(result, a.float() @ b.float())


@pytest.mark.witness
@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_matmul_by_4_bit_weights(run, dtype):
    a, steps = integers(32, 128, dtype=dtype), torch.randint(16, (128, 64), dtype=torch.uint8)
    packed, scales = steps[0::2] | steps[1::2] << 4, 2.0 ** integers(64, dtype=float32)
    options = {"M": 32, "N": 64, "K": 32, "uses": ["mma.sync"]}
    for result in run(
        kernels.nibble_matmul, (1,), blank(32, 64), a, packed, scales, 128, **options
    ):
        assert torch.equal(result, a.float() @ (steps.float() - 8) * scales)


@cases(
    ("dtype", "depth", "causal"),
    (bfloat16, 64, True),
    (float16, 64, False),
    (float16, 128, True),
    (bfloat16, 32, False),
)
def test_attention(run, dtype, depth, causal):
    q, k, v = (torch.randn(2, 150, depth, dtype=dtype) for _ in range(3))
    exact = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
    arguments = blank(*q.shape), q, k, v, 150, depth**-0.5
    options = {"D": depth, "T": 64, "CAUSAL": causal, "uses": [*TENSOR_CORES, ".trans", "shfl"]}
    for result in run(kernels.attention, (3, 2), *arguments, **options):
        # Only the softmax weights are rounded, and they sum to 1.
        assert_close(result, exact, rtol=0, atol=torch.finfo(dtype).eps * v.abs().max().item() / 2)


ALONG_ROWS = {
    "softmax": lambda x: x.float().softmax(1),
    "norm": lambda x: F.layer_norm(x.float(), x.shape[1:]),
    "cumsum": lambda x: x.cumsum(1),
    "argmax": lambda x: x.argmax(1, keepdim=True).expand_as(x),
    "sort": lambda x: x.sort(1).values,
}


@cases(
    ("what", "dtype", "length"),
    ("norm", float16, 1000),
    ("softmax", float32, 333),
    ("softmax", bfloat16, 2048),
    ("cumsum", int32, 1500),
    ("cumsum", float64, 300),
    ("argmax", float32, 1024),
    ("sort", int32, 512),
    ("sort", float32, 256),
)
def test_along_rows(run, what, dtype, length):
    x = (integers(3, length, dtype=int32) * 9 if dtype == int32 else torch.randn(3, length)).to(
        dtype
    )
    expected = ALONG_ROWS[what](x)
    options = {"N": 1 << (length - 1).bit_length(), "WHAT": what, "uses": ["shfl", "bar.sync"]}
    out = blank(3, length, dtype=expected.dtype)
    for result in run(kernels.along_rows, (3,), out, x, length, **options):
        assert_close(result, expected)


@pytest.mark.witness
@pytest.mark.parametrize("dtype", [torch.int8, float16, float32, int64], ids=str)
def test_transpose_through_shared_memory(run, dtype):
    x, out = integers(80, 144, dtype=dtype), blank(144, 80, dtype=dtype)
    for result in run(kernels.transpose, (2, 3), out, x, 80, 144, T=64, uses=[".shared"]):
        assert torch.equal(result, x.T)


@cases(
    ("dtype", "greatest"),
    (float32, False),
    (float16, False),
    (int64, False),
    (int32, True),
    (float32, True),
)
def test_atomics(run, dtype, greatest):
    bins, x = torch.randint(19, (900,), dtype=int32), integers(900, dtype=dtype)
    start = torch.full([19], -9, dtype=dtype)
    expected = start.scatter_reduce(0, bins.long(), x, "amax" if greatest else "sum")
    options = {"N": 256, "GREATEST": greatest, "uses": ["atom."]}
    for result in run(kernels.accumulate, (4,), start, bins, x, 900, **options):
        assert torch.equal(result, expected)


@pytest.mark.witness
@pytest.mark.parametrize(
    ("source", "target"),
    [(float32, float16), (float32, bfloat16), (float64, float32), (bfloat16, float32)],
    ids=str,
)
def test_rounding(run, source, target):
    ties = 1 + torch.arange(128) * torch.finfo(target).eps / 2
    special = torch.tensor([0.0, -0.0, 6e-8, 3e-8, 1e-40, 65519, 65520, torch.inf, torch.nan])
    x = torch.cat([ties, special, torch.randn(119) * 1e3]).to(source)
    for result in run(kernels.convert, (1,), blank(256, dtype=target), x, N=256, uses=[]):
        assert_close(result, x.to(target), rtol=0, atol=0, equal_nan=True)
