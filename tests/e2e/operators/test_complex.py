"""Complex tensors: their views, writes, arithmetic and functions."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import aotc
from oracle import assert_agrees, assert_close, check, compiled, export


def numbers(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def test_complex_arithmetic_promotes_and_broadcasts():
    def program(z, w, x, n):
        return (
            (z * w + 2j) / (w - x),
            n * 1j - x / z,
            torch.add(z.cdouble(), x[:, :1], alpha=1 - 2j),
            z * torch.tensor(1j, dtype=torch.complex128),
            torch.polar(x.abs(), x) + torch.complex(x, n.float()),
            torch.where(z == w, 0.5j, x),
            torch.cat([x, z, n[None]]).roll(1),
            F.pad(z, (1, 2), value=3.0),
            (z * n).bool(),
            z.abs() * z.angle(),
            torch.view_as_real(z * w).flatten(1),
        )

    def call(rows, columns):
        z = numbers(rows, columns)
        return z, z[0].clone(), torch.randn(rows, columns), torch.arange(columns)

    check(program, call(3, 37), call(1, 1), call(2, 2100), dynamic=["rc", "c", "rc", "c"])


def test_complex_totals_and_lookups():
    def program(z, at):
        totals = z.sum(), z.sum(1), z.cumsum(1), z.var(1), z.norm(dim=0), z.prod(1), z.cumprod(1)
        return *totals, z[:, at], z[z.real > 0], z.index_add(1, at, z[:, :3], alpha=1j)

    at = torch.tensor([2, 0, 2])
    check(program, (numbers(4, 9), at), (numbers(2, 33), at), dynamic=["??", "."])


def test_complex_weights_in_products():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution = nn.Conv1d(4, 6, 3, padding=1, dtype=torch.complex64)
            self.linear = nn.Linear(10, 7, dtype=torch.complex64)
            self.mixing = nn.Parameter(numbers(6, 5, 7))

        def forward(self, z):
            y = torch.einsum("bix,iox->box", self.linear(self.convolution(z)), self.mixing)
            return y @ y.mH, torch.vdot(z[0, 0], z[0, 1])

    module, z = Layers(), numbers(2, 4, 10)
    model = check(module, (z,), (numbers(5, 4, 10),), dynamic=["b.."], rtol=1e-5, atol=1e-4)
    model.load_weights((other := Layers()).state_dict())
    assert_agrees(model, other, [(z,)], rtol=1e-5, atol=1e-4)


def test_a_conjugate_is_a_view():
    def program(z):
        mirror = z.conj()
        imaginary, resolved = mirror.imag, mirror.resolve_conj()
        z.mul_(2j)
        mirror[0].add_(1j)
        imaginary[1] += 3
        z.mH[2].copy_(resolved[:, 0])
        z.real[:, 3] = mirror.conj().imag[:, 0]
        return mirror, imaginary.relu(), resolved, z.conj_physical(), mirror.real * 2

    check(program, (numbers(3, 5),))


def test_conjugates_in_core_aten():
    def program(z):
        return z.mH @ z, z.conj().imag + 1, z.conj()[1:].resolve_conj()

    exported = export(program, (z := numbers(3, 5),)).run_decompositions()
    assert_agrees(aotc.compile(exported), program, [(z,)])


def test_complex_state_is_read_as_pairs():
    class Oscillator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("phase", numbers(3))

        def forward(self, x):
            return self.phase.mul_(torch.exp(1j * x)).real.clone()

    model = compiled(Oscillator(), (x := torch.randn(3),))
    model.write("phase", start := numbers(3))
    assert_close([model(x), model(x)], [(start * torch.exp(k * 1j * x)).real for k in (1, 2)])
    assert_close(model.read("phase"), torch.view_as_real(start * torch.exp(2j * x)))


def test_an_input_may_be_a_conjugate_unless_it_is_written():
    z = numbers(4)
    assert_close(compiled(lambda z: z * 1j, (z,))(z.conj()), z.conj() * 1j)
    with pytest.raises(aotc.Error, match=r"writes to input .* conjugated or negated view"):
        compiled(lambda z: z.add_(1), (z,))(z.conj())


def test_complex_tensors_enter_and_leave_branches():
    def program(z, x):
        return torch.cond(x.sum() > 0, lambda w: w * w, lambda w: w.conj() + 1, (z * 1j,))

    check(program, (numbers(5), torch.ones(2)), (numbers(5), -torch.ones(2)))


FUNCTIONS = """
    sqrt rsqrt reciprocal sgn exp expm1 log log1p log10 sin cos tan sinh cosh tanh
    asin acos atan asinh acosh atanh
""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_functions_are_accurate_at_every_scale_and_on_both_sides_of_their_cuts(dtype):
    def program(z):
        return [getattr(torch, name)(z) for name in FUNCTIONS]

    sizes = torch.tensor([0, 1e-30, 1e-6, 0.3, 0.999, 1, 1.001, 2.5, 30, 1e6, 1e30])
    parts = torch.cat([sizes, -sizes]).to(dtype.to_real())
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij")).flatten()
    limits = torch.finfo(dtype)
    for name, ours in zip(FUNCTIONS, compiled(program, (z,))(z), strict=True):
        # One at a time, since eager's vectors take shortcuts.
        exact = torch.stack([getattr(torch, name)(one) for one in z.cdouble()])
        if name == "acos":  # Eager's cancels near 1.
            exact = torch.from_numpy(np.arccos(z.cdouble().numpy()))
        errors = ((ours - exact).abs() / exact.abs().clamp(min=limits.tiny)).nan_to_num(math.inf)
        errors[~(exact.abs() < limits.max)] = 0
        assert errors.max() < 8 * limits.eps, f"{name} at {z[errors.argmax()]}"


def test_complex_numbers_that_are_not_finite():
    def program(z):
        tests = z.isnan(), z.isinf(), z.isfinite(), z.isreal(), z == z.flip(0), z.bool()
        return *tests, z.abs(), z.angle(), z.nan_to_num(), torch.view_as_real(z.sqrt())

    parts = torch.tensor([0, -2, math.inf, -math.inf, math.nan])
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij")).flatten()
    ours, eager = compiled(program, (z,))(z), program(z)
    # C leaves the sign of the root of -inf + NaN·i open.
    assert_close([*ours[:-1], ours[-1].abs()], [*eager[:-1], eager[-1].abs()])


def test_autocast_widens_the_parts_of_complex_numbers():
    def program(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.polar(x, x), torch.view_as_complex(x), torch.fft.rfft(x, dim=0)

    check(program, (torch.randn(6, 2).bfloat16(),))


def test_complex_noise_has_independent_parts():
    pairs = torch.view_as_real(compiled(torch.randn_like, (z := numbers(20_000),))(z))
    assert_close(pairs.T.cov(), torch.eye(2) / 2, rtol=0, atol=0.03)


@pytest.mark.parametrize(
    ("program", "refusal"),
    [
        (torch.linalg.inv, "linalg_inv.default: it is not compiled for complex"),
        (lambda z: torch.linalg.matrix_norm(z, 2), "singular values of complex"),
        (lambda z: torch.linalg.matrix_power(z, -1), "not compiled for complex"),
        (lambda z: z.view(torch.float64), "view.dtype: it is not compiled for complex"),
    ],
)
def test_what_has_no_complex_rule_is_refused_or_falls_back(program, refusal):
    exported = export(program, (z := numbers(3, 3) + 4 * torch.eye(3),))
    with pytest.raises(aotc.Error, match=refusal):
        aotc.compile(exported)
    assert_close(aotc.compile(exported, allow_fallback=True)(z), program(z))
