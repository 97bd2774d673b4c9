"""Pointwise functions over their whole range, against eager in float64."""

import math

import pytest
import torch
from torch import special

from oracle import assert_close, check, compiled

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 3.0, math.inf, -math.inf, math.nan]

# These keep their relative accuracy everywhere, and the sign of a zero.
ELEMENTARY = [
    *(torch.expm1, torch.log1p, torch.exp2, torch.log2, torch.log10, torch.tan, torch.asin),
    *(torch.acos, torch.atan, torch.asinh, torch.acosh, torch.atanh, torch.erfc, torch.erfinv),
    *(special.erfcx, special.log_ndtr, special.ndtri, special.i0e, special.i1e),
]
# These have zeros, near which only the absolute error is small.
CROSSING = [torch.lgamma, torch.sinc, special.spherical_bessel_j0]


def numbers(dtype, count=3000):
    """Of every magnitude, subnormal ones too, and more of them near 1."""
    torch.manual_seed(0)
    info = torch.finfo(dtype)
    powers = torch.empty(count, dtype=torch.float64)
    powers.uniform_(math.log2(info.tiny * info.eps), math.log2(info.max) - 0.01)
    near_one = 1 - torch.rand(count // 4, dtype=torch.float64) ** 8
    sizes = torch.cat([powers.exp2(), near_one, torch.rand(count) * 30, torch.rand(count)])
    signed = sizes * (torch.randint(2, sizes.shape) * 2 - 1)
    return torch.cat([signed, torch.tensor(EDGES)]).to(dtype)


def pairs(dtype):
    x = numbers(dtype)
    left, right = torch.cartesian_prod(*[torch.tensor(EDGES, dtype=dtype)] * 2).unbind(1)
    return torch.cat([x, left]), torch.cat([x[torch.randperm(len(x))], right])


def assert_accurate(functions, inputs, rtol, atol):
    dtype = inputs[0].dtype
    results = compiled(lambda *x: [f(*x) for f in functions], inputs)(*inputs)
    for function, ours in zip(functions, results, strict=True):
        exact = function(*[x.double() for x in inputs]).to(dtype)
        wrong = ~torch.isclose(ours, exact, rtol, atol, equal_nan=True)
        cases = [t[wrong][:4].tolist() for t in (*inputs, ours, exact)]
        assert not wrong.any(), f"{function.__name__}: inputs, ours, eager's: {cases}"
    return results


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 6e-7), (torch.float64, 1e-12)])
def test_functions_of_one_number(dtype, rtol):
    x = numbers(dtype)
    tiny = torch.finfo(dtype).tiny
    results = assert_accurate(ELEMENTARY, (x,), rtol, tiny)
    for function, ours in zip(ELEMENTARY, results, strict=True):
        zeros = (x == 0) & (function(x) == 0)
        assert torch.equal(ours[zeros].signbit(), function(x)[zeros].signbit()), function.__name__
    assert_accurate(CROSSING, (x[x.abs() < 1e30],), rtol, 1e-14)
    # Eager rounds half of a subnormal number.
    decaying = [special.scaled_modified_bessel_k0, special.scaled_modified_bessel_k1]
    assert_accurate(decaying, (x[(x.abs() >= tiny) | (x == 0)],), rtol, tiny)
    # Eager's vector code overflows a little early.
    moderate = x[(x.abs() < 700) | ~x.isfinite()]
    assert_accurate([torch.sinh, torch.cosh, torch.i0, special.i1], (moderate,), rtol, tiny)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 6e-7), (torch.float64, 1e-12)])
def test_functions_of_two_numbers(dtype, rtol):
    functions = [torch.atan2, torch.hypot, torch.pow, torch.copysign, torch.fmax, torch.xlogy]
    assert_accurate(functions, pairs(dtype), rtol, torch.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_remainders_are_exact_for_any_quotient(dtype):
    x, y = pairs(dtype)
    ours = compiled(torch.fmod, (x, y))(x, y)
    exact = [
        math.fmod(a, b) if math.isfinite(a) and b != 0 else math.nan
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    exact = torch.tensor(exact, dtype=dtype)
    assert_close(ours, exact, rtol=0, atol=0)
    assert torch.equal(ours[exact == 0].signbit(), exact[exact == 0].signbit())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_representation(dtype):
    def program(x, y):
        return torch.nextafter(x, y), *torch.frexp(x.nan_to_num()), x.nan_to_num(), x.signbit()

    check(program, pairs(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("count", [5, 8, 100])
def test_a_choice_between_merged_bits_and_one_of_their_sources(count):
    def program(mask, x, y, half):
        merged = (x & 0xFF) | (y & ~0xFF)
        wide = (x.long() & 0xF0F) | (y.long() & ~0xF0F)
        return (
            *(torch.where(mask, merged, x), torch.where(~mask, y, merged)),
            *(torch.where(mask, wide, x.long()), half.fmod(half[0])),
        )

    torch.manual_seed(0)
    x, y = (torch.randint(2**31, (count,), dtype=torch.int32) for _ in range(2))
    check(program, (torch.rand(count) < 0.5, x, y, torch.randn(count).bfloat16()), rtol=0, atol=0)


def test_whole_powers_and_logarithms_are_exact():
    def program(n):
        return 2.0**n, torch.pow(n, n % 5), torch.exp2(n), torch.log2(2**n), torch.log10(10**n)

    check(program, (torch.arange(23, dtype=torch.float64),), rtol=0, atol=0)


def test_gamma_functions():
    torch.manual_seed(0)
    a, x = (torch.randn(2, 2000, dtype=torch.float64) * 3).exp().unbind()
    near = a * (1 + torch.randn_like(a) * 0.05)
    # Eager's own are good to about nine digits.
    assert_accurate([torch.igamma, torch.igammac], (a.repeat(2), torch.cat([x, near])), 1e-8, 1e-12)
    huge = torch.tensor([1e8, 1e20, 1e38], dtype=torch.float64)
    assert_accurate([torch.igamma], (huge, huge.clone()), 1e-8, 0)
    assert_accurate([special.zeta], (a.clamp(max=30) + 1, x), 1e-12, 0)
    assert_accurate([torch.digamma], (torch.cat([a, -x.clamp(max=50.5)]),), 1e-10, 1e-13)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_integer_arithmetic_at_the_limits(dtype):
    def program(x, y):
        divisor = torch.where((y == 0) | (y == -1), 7, y)
        return x // divisor, x % divisor, x.fmod(divisor), x << y, x >> y, x.gcd(divisor)

    info = torch.iinfo(dtype)
    values = [info.min + 1, -7, -1, 0, 1, 2, 7, 8, 63, 64, 89, info.max - 1, info.max]
    values = torch.tensor([v for v in values if v >= info.min], dtype=dtype)
    check(program, (values.repeat(len(values)), values.repeat_interleave(len(values))))


def test_gcd_of_the_slowest_pairs():
    pell, fibonacci = [1, 2], [1, 2]
    while pell[-1] * 2 + pell[-2] < 2**63:
        pell.append(pell[-1] * 2 + pell[-2])
    while sum(fibonacci[-2:]) < 2**63:
        fibonacci.append(sum(fibonacci[-2:]))
    x = torch.tensor(pell + fibonacci)
    check(torch.gcd, (x[:-1].clone(), x[1:].clone()))
