"""Fourier transforms, at lengths that take each way of doing them."""

import pytest
import torch
from torch import fft
from torch.utils._pytree import tree_leaves, tree_map

import aotc
from oracle import assert_close, compiled, export, launches, schedule_of


def assert_accurate(model, program, *args, roundings=8):
    """Within a few roundings of the largest element, as eager has it in double precision."""
    wide = tree_map(lambda x: x.to(torch.promote_types(x.dtype, torch.float64)), args)
    results = zip(*map(tree_leaves, (model(*args), program(*args), program(*wide))), strict=True)
    for ours, eager, exact in results:
        assert ours.dtype == eager.dtype
        bound = roundings * torch.finfo(ours.dtype).eps * exact.abs().max().item()
        assert_close(ours.to(exact.dtype), exact, rtol=0, atol=bound)


def there_and_back(z):
    return fft.fft(z), fft.rfft(z.imag, norm="ortho"), fft.irfft(z, z.shape[-1])


@pytest.mark.parametrize(
    ("rows", "length"),
    [
        (2, 1),
        (19, 2 * 7 * 11),  # Side by side, with a block that is not full.
        (3, 13 * 15),  # Odd, and folded into a matrix that fills no block.
        (9, 2048),  # Folded, with all of a row's passes in one kernel.
        (17, 37),  # A prime.
        (1, 2 * 211),  # A folded convolution.
    ],
)
def test_fixed_lengths(rows, length):
    z = torch.randn(rows, length, dtype=torch.complex64)
    assert_accurate(compiled(there_and_back, (z,)), there_and_back, z)


def test_a_long_transform_in_double_precision():
    def program(z):
        return fft.ifft(z, dim=0)

    z = torch.randn(3 * 2**13, 2, dtype=torch.complex128)
    assert_accurate(compiled(program, (z,)), program, z)


def test_lengths_that_only_a_call_knows():
    def program(x):
        spectrum = fft.rfft(x)
        return spectrum, fft.irfft(spectrum, norm="forward")

    model = compiled(program, (torch.randn(3, 20),), dynamic=["??"])
    for shape in [(3, 20), (2, 4), (5, 5), (2, 33), (17, 64), (2, 1031)]:
        assert_accurate(model, program, torch.randn(shape))


#: Each radix, primes that are summed, one and many of those, and convolutions of each first radix.
LENGTHS = [
    2,
    3,
    8,
    13,
    61,
    67,
    2 * 3 * 4 * 5 * 7,
    11 * 13 * 4,
    17 * 19,
    131,
    2 * 163,
    211,
    2 * 241,
    1024,
]


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [((17, 20), 1, torch.complex64), ((2, 20), 1, torch.complex128), ((20, 9), 0, torch.complex64)],
    ids=["side-by-side", "folded", "columns"],
)
def test_passes_that_a_call_chooses(shape, dim, dtype):
    def program(z):
        return fft.ifft(z, dim=dim) if dim == 0 else fft.irfft(fft.rfft(z.real), z.shape[1])

    def numbers(length):
        return torch.randn(*shape[:dim], length, *shape[dim + 1 :], dtype=dtype)

    model = compiled(program, (numbers(20),), dynamic=[".?" if dim else "?."])
    for length in LENGTHS:
        assert_accurate(model, program, numbers(length))


def test_any_batch_and_any_dimensions():
    def program(x):
        turned = x.transpose(1, 2)
        return fft.fftn(x, dim=(2, 1)), fft.ihfft2(turned, (24, 5)), fft.hfft(turned, 9, dim=1)

    model = compiled(program, (torch.randn(3, 18, 20),), dynamic=["b.."])
    for batch in (1, 3):
        assert_accurate(model, program, torch.randn(batch, 18, 20))
    assert [y.shape[0] for y in model(torch.randn(0, 18, 20))] == [0, 0, 0]


def test_core_aten_integers_and_frequencies():
    def program(x, n):
        spectrum = fft.rfft2(x)
        return fft.irfft2(spectrum * fft.rfftfreq(6, 0.5)), fft.ifft(n) * fft.fftfreq(5)

    args = torch.randn(4, 6), torch.arange(5)
    assert_close(aotc.compile(export(program, args).run_decompositions())(*args), program(*args))


def test_a_nan_stays_in_its_row_and_real_frequencies_are_real():
    x = -torch.rand(20, 64)
    x[3, 5] = torch.nan
    spectra = compiled(fft.rfft, (x,))(x)
    assert torch.equal(spectra.isnan(), fft.rfft(x).isnan())
    assert torch.equal(spectra[4:, [0, -1]].angle(), fft.rfft(x)[4:, [0, -1]].angle())


def test_short_time_transforms():
    def program(x, window):
        z = torch.complex(x[0], x[1])
        return (
            torch.stft(x, 16, window=window, return_complex=True),
            torch.stft(x[0], 16, 3, 10, center=False, normalized=True, return_complex=False),
            torch.stft(x, 16, 5, pad_mode="circular", onesided=False, return_complex=True),
            torch.stft(z, 16, 7, window=window * (1 + 1j), pad_mode="constant"),
            torch.stft(
                x, 16, 4, 12, window[:12], center=False, align_to_window=True, return_complex=True
            ),
        )

    window = torch.hann_window(16)
    model = compiled(program, (torch.randn(2, 90), window), dynamic=[".?", "."])
    for length in (90, 333):
        assert_accurate(model, program, torch.randn(2, length), window)


def test_inverse_short_time_transforms():
    def program(z, window):
        return (
            torch.istft(z[:, :9], 16, window=window),
            torch.istft(z[0, :9], 16, 5, 12, center=True, normalized=True, length=50),
            torch.istft(z, 16, 3, window=window + 1, center=False, length=70),
            torch.istft(z, 16, window=window * (1 + 1j), return_complex=True),
        )

    z, window = torch.randn(2, 16, 11, dtype=torch.complex64), torch.hann_window(16)
    model = compiled(program, (z, window))
    assert_accurate(model, program, z, window)
    with pytest.raises(aotc.Error, match="windows add up to zero"):
        model(z, window * 0)


def test_the_passes_of_a_batch_are_one_kernel_whatever_the_threads():
    x = torch.randn(100, 400)
    exported = export(lambda x: fft.rfft(x).abs(), (x,))
    model, schedule = schedule_of(exported, threads=1)
    assert [kind for kind, _ in launches(schedule)] == ["staged", "loop"]
    assert torch.equal(model(x), aotc.compile(exported, target="native", threads=3)(x))
