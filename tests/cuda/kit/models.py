"""Heavy operators and whole models. Names that end in -own do without NVIDIA's libraries."""

import copy
import itertools
import unittest
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import aotc
import zoo

from ...helpers import oracle
from . import long_rows, narrow
from .accuracy import assert_within_twice, error_of
from .libraries import libraries_that_ran
from .plan import TIMED_MODELS
from .speed import half, half_model

#: As a share of the largest result: two roundings of the narrow types, and the models' own bound.
TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6, "float32": 1e-4, "float64": 1e-12}


def assert_accurate(device, program, inputs, dtype, libraries="preferred"):
    """Compares with what float64 gives from the same operands. Returns the model."""
    tolerance, dtype = TOLERANCES[dtype], getattr(torch, dtype)
    module = oracle.as_module(program).to(dtype)
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    model = device.compile(oracle.export(module, inputs), libraries=libraries)
    exact = module.double()(*[x.double() if x.is_floating_point() else x for x in inputs])
    for ours, wanted in zip(tree_leaves(model(*inputs)), tree_leaves(exact), strict=True):
        oracle.assert_close(
            ours.double(), wanted, rtol=0, atol=tolerance * wanted.abs().max().item()
        )
    return model


def attention(device, form, dtype):
    scale = 1 if device.is_emulated else 5
    queries, keys = (1, 400 * scale) if form == "decoding" else (67 * scale,) * 2
    heads, width = (2, 128) if form in ("grouped", "decoding") else (4, 64)
    inputs = [torch.randn(2, 4, queries, width), *torch.randn(2, 2, heads, keys, width)]
    inputs += [torch.rand(2, 1, queries, keys) < 0.7] if form == "masked" else []
    options = {"is_causal": form in ("causal", "grouped"), "enable_gqa": heads != 4}
    program = partial(F.scaled_dot_product_attention, **options)
    assert_accurate(device, program, [x.clone() for x in inputs], dtype)


class Products(nn.Module):
    """Each epilogue that a library may be given."""

    def __init__(self, width):
        super().__init__()
        self.linear, self.odd = nn.Linear(width, 2 * width), nn.Linear(width, 7, bias=False)
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.grouped = nn.Conv2d(width, width, (3, 2), stride=2, dilation=(1, 2), groups=4)
        self.uneven = nn.Conv2d(width, width, 2, padding="same")

    def forward(self, rows, image):
        linears = self.linear(rows).relu(), self.odd(rows), rows @ rows.mT
        return *linears, (self.conv(image) + image).relu(), self.grouped(image), self.uneven(image)


def products(device, dtype, libraries):
    width = 16 if device.is_emulated else 192
    module, rows, image = Products(width), torch.randn(3, 37, width), torch.randn(2, width, 9, 11)
    model = assert_accurate(device, module, (rows, image), dtype, libraries)
    assert libraries_that_ran(model) == (set() if libraries == "off" else {"cuBLASLt", "cuDNN"})
    # Winograd's method may spread a NaN further, but nothing may lose one.
    rows[1, 2, 3] = image[1, 2, 3, 4] = torch.nan
    outputs = model(*[x.to(getattr(torch, dtype)) for x in (rows, image)])
    for ours, wanted in zip(outputs, module.float()(rows, image), strict=True):
        assert ours[wanted.isnan()].isnan().all(), "a NaN was lost"


def transforms(device, dtype, libraries):
    """Each type of plan. The filtered spectrum is no real image's, and a row is misaligned."""

    def program(x):
        spectra = torch.fft.rfft2(x) * (1 + 2j), torch.fft.ifft(x.flatten()[1:])
        image = torch.fft.irfft2(spectra[0])
        return image, torch.view_as_real(torch.fft.fft(spectra[1]))

    x = torch.randn(3, 10, 12 if device.is_emulated else 1000, dtype=getattr(torch, dtype))
    model = device.compile(oracle.export(program, (x,)), libraries=libraries)
    # The second call is captured, and the third replays it.
    for _ in range(3):
        x = torch.randn_like(x)
        for ours, exact in zip(model(x), program(x.double()), strict=True):
            bound = 32 * torch.finfo(x.dtype).eps * exact.abs().max().item()
            oracle.assert_close(ours.double(), exact, rtol=0, atol=bound)
    assert libraries_that_ran(model) == (set() if libraries == "off" else {"cuFFT"})


def fused_relu(device):
    """The loader does not rely on this. If cuDNN does keep NaN, it could save a pass."""
    if device.is_emulated:
        raise unittest.SkipTest("only the real cuDNN can tell")
    layer, image = half(nn.Conv2d(64, 64, 3).cuda().weight), half(torch.ones(8, 64, 32, 32).cuda())
    bias = image.new_full([64], torch.nan)
    result = torch.cudnn_convolution_relu(image, layer, bias, (1, 1), (1, 1), (1, 1), 1)
    return f"cuDNN's fused ReLU kept {result.isnan().float().mean():.0%} of the NaNs"


def export_fixed(model, size):
    return torch.export.export(model.module, (), model.make_inputs(size))


def small(device, name, libraries):
    model, note = zoo.load(name, small=True), None
    sizes = model.other_sizes[: 1 if device.is_emulated else None]
    try:
        program = model.export()
        aotc.compile(program, target="native")
    except Exception as error:
        # Older releases of torch export some of the models wrongly, or not at all.
        note = f"with fixed sizes, since dynamic ones fail on the CPU too: {error}"[:300]
        program, sizes = export_fixed(model, sizes[-1]), sizes[-1:]
    artifact = device.compile(program, libraries=libraries)
    for size in sizes:
        inputs = model.make_inputs(size)
        expected = tree_leaves(model.module(**inputs))
        for ours, wanted in zip(tree_leaves(artifact(**inputs)), expected, strict=True):
            oracle.assert_close(ours, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())
    assert libraries == "off" or "cuBLASLt" in libraries_that_ran(artifact)
    return note


def precision(device, name, precision):
    """TF32 has the mantissa of float16, so it is held to that."""
    model = zoo.load(name, small=True)
    inputs = model.make_inputs(model.other_sizes[1])
    exact = model.module(**inputs)
    ours = device.compile(export_fixed(model, model.other_sizes[1]), precision=precision)(**inputs)
    with torch.autocast(device.torch, torch.bfloat16 if precision == "bfloat16" else torch.float16):
        module = copy.deepcopy(model.module).to(device.torch)
        eager = module(**{key: x.to(device.torch) for key, x in inputs.items()})
    return assert_within_twice(error_of(ours, exact), error_of(eager, exact))


def full_size(device, name):
    """From archives made on the GPU. With the libraries, these are checked as they are timed."""
    module, cases = half_model(name, [2], device)
    inputs, exact = cases[2]
    model = device.compile(torch.export.export(module, inputs), libraries="off")
    ours = [device.download(x) for x in model(*map(device.upload, inputs))]
    return assert_within_twice(error_of(ours, exact), error_of(module(*inputs), exact))


def checks(device, plan):
    for dtype in TOLERANCES:
        yield f"products-{dtype}", partial(products, device, dtype, "required")
        yield f"products-{dtype}-own", partial(products, device, dtype, "off")
    for dtype in "float32", "float64":
        yield f"transforms-{dtype}", partial(transforms, device, dtype, "required")
        yield f"transforms-{dtype}-own", partial(transforms, device, dtype, "off")
    yield "fused-relu", partial(fused_relu, device)
    yield from narrow.checks(device)
    forms = ["plain", "masked", "causal", "grouped", "decoding"]
    for form, dtype in itertools.product(forms, ["float16", "bfloat16", "float32"]):
        yield f"attention-{form}-{dtype}", partial(attention, device, form, dtype)
    yield from long_rows.checks(device)
    for name in zoo.NAMES:
        yield name, partial(small, device, name, "preferred")
        yield f"{name}-own", partial(small, device, name, "off")
    for name in TIMED_MODELS:
        for rounding in "tf32", "bfloat16", "float16":
            yield f"{name}-{rounding}", partial(precision, device, name, rounding)
        yield f"{name}-full-own", partial(full_size, device, name)
