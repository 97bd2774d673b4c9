"""Kernels in Triton. Each writes its first argument."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    out, a, b, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, FLIP: tl.constexpr
):
    """With FLIP, `b` lies as [n, k]."""
    rows = (tl.program_id(0) * M + tl.arange(0, M))[:, None]
    columns = (tl.program_id(1) * N + tl.arange(0, N))[None, :]
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        depth = start + tl.arange(0, K)
        across, down = depth[None, :], depth[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), 0.0)
        places = columns * k + down if FLIP else down * n + columns
        sums = tl.dot(left, tl.load(b + places, (down < k) & (columns < n), 0.0), sums)
    tl.store(out + rows * n + columns, sums, (rows < m) & (columns < n))


@triton.jit
def nibble_matmul(out, a, packed, scales, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Each byte of `packed` has two steps of depth, the first in its low half."""
    rows, columns = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :]
    sums = tl.zeros((M, N), tl.float32)
    for start in range(0, k, K):
        depth = start + tl.arange(0, K)
        pairs = tl.load(packed + depth[:, None] // 2 * N + columns).to(tl.int32)
        steps = (pairs >> (depth[:, None] % 2 * 4) & 15) - 8
        left = tl.load(a + rows * k + depth[None, :])
        sums = tl.dot(left, steps.to(left.dtype), sums)
    tl.store(out + rows * N + columns, sums * tl.load(scales + columns))


@triton.jit
def attention(out, q, k, v, length, scale, D: tl.constexpr, T: tl.constexpr, CAUSAL: tl.constexpr):
    head = tl.program_id(1) * length * D
    rows, depth = (tl.program_id(0) * T + tl.arange(0, T))[:, None], tl.arange(0, D)[None, :]
    queries = tl.load(q + head + rows * D + depth, rows < length, 0.0)
    greatest = tl.full((T,), -1e30, tl.float32)
    total, sums = tl.zeros((T,), tl.float32), tl.zeros((T, D), tl.float32)
    for start in range(0, length, T):
        at = start + tl.arange(0, T)
        places, exists = head + at[:, None] * D + depth, at[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + places, exists, 0.0))) * scale
        is_seen = at[None, :] <= rows if CAUSAL else at[None, :] < length
        scores = tl.where(is_seen, scores, float("-inf"))
        raised = tl.maximum(greatest, tl.max(scores, 1))
        shares, fading = tl.exp(scores - raised[:, None]), tl.exp(greatest - raised)
        values = tl.load(v + places, exists, 0.0)
        sums = tl.dot(shares.to(values.dtype), values, sums * fading[:, None])
        total, greatest = total * fading + tl.sum(shares, 1), raised
    tl.store(out + head + rows * D + depth, sums / total[:, None], rows < length)


@triton.jit
def along_rows(out, x, n, N: tl.constexpr, WHAT: tl.constexpr):
    columns = tl.arange(0, N)
    places, exists = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + places, exists, 0)
    if WHAT == "softmax":
        wide = tl.where(exists, row.to(tl.float32), float("-inf"))
        shares = tl.exp(wide - tl.max(wide, 0))
        result = shares / tl.sum(shares, 0)
    elif WHAT == "norm":
        centred = tl.where(exists, row.to(tl.float32) - tl.sum(row.to(tl.float32), 0) / n, 0.0)
        result = centred * tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    elif WHAT == "cumsum":
        result = tl.cumsum(row, 0)
    elif WHAT == "argmax":
        result = tl.argmax(row, 0) + tl.zeros((N,), tl.int32)
    else:
        result = tl.sort(row)
    tl.store(out + places, result, exists)


@triton.jit
def transpose(out, x, m, n, T: tl.constexpr):
    rows = (tl.program_id(0) * T + tl.arange(0, T))[:, None]
    columns = (tl.program_id(1) * T + tl.arange(0, T))[None, :]
    exists = (rows < m) & (columns < n)
    tl.store(out + columns * m + rows, tl.load(x + rows * n + columns, exists), exists)


@triton.jit
def accumulate(out, bins, x, n, N: tl.constexpr, GREATEST: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    places, values = out + tl.load(bins + at, at < n, 0), tl.load(x + at, at < n)
    if GREATEST:
        tl.atomic_max(places, values, at < n)
    else:
        tl.atomic_add(places, values, at < n)


@triton.jit
def convert(out, x, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))
