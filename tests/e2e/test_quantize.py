"""`--quantize`. tests/cuda runs these for CUDA too."""

import copy

import pytest
import torch
from torch import nn, randn

import aotc
from oracle import TARGETS, assert_close, export

KINDS = ["int8-weights", "int4-weights"]


def on_eight_bits(weight):
    step = weight.abs().amax(1, keepdim=True) / 127
    return (weight / step).nan_to_num().round() * step


def on_four_bits(weight):
    def group(w):
        least = w.amin(1, keepdim=True).bfloat16().float()
        step = ((w.amax(1, keepdim=True) - least) / 15).bfloat16().float()
        return torch.where(step > 0, (w - least) / step, 0).round().clamp(0, 15) * step + least

    return torch.cat([group(w) for w in weight.split(32, 1)], 1)


def rounded(module, kind):
    """A copy whose weights have the values that the documented scheme gives them."""
    module, to_grid = copy.deepcopy(module), on_eight_bits if kind == KINDS[0] else on_four_bits
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = to_grid(layer.weight.data.float()).to(layer.weight.dtype)
    return module


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(7, 3), (64, 48), (100, 129), (800, 20), (1600, 64)]
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.layers[1].weight.data[5] = 0

    def forward(self, x):
        return [layer(x[..., : layer.in_features]).relu() for layer in self.layers]


@pytest.mark.parametrize("target", TARGETS[::2])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_eager_on_the_rounded_weights(kind, target):
    module = Layers()
    if target == "x86-64-v4" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        target = "native"
    reference = rounded(module, kind)
    for dynamic, counts in (["n.."], (3, 0, 1, 35)), (None, (1,)):
        exported = export(module, (randn(counts[0], 2, 1600),), dynamic)
        model = aotc.compile(exported, quantize=kind, target=target)
        for x in (randn(n, 2, 1600) for n in counts):
            assert_close(model(x), reference(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [1, 20])
def test_a_half_precision_model(kind, rows):
    module, x = Layers().bfloat16(), randn(rows, 1600).bfloat16()
    model = aotc.compile(export(module, (x,)), quantize=kind, target="native")
    expected = rounded(module.float(), kind)(x.float())
    assert_close(model(x), [y.bfloat16() for y in expected], rtol=0, atol=2e-2)


@pytest.mark.parametrize(("kind", "bits"), [*zip(KINDS, [8, 5], strict=True)])
def test_size_and_loading_of_weights(kind, bits):
    first, second, x = nn.Linear(512, 256, False), nn.Linear(512, 256, False), randn(2, 512)
    model = aotc.compile(export(first, (x,)), quantize=kind, target="native")
    assert model.metadata()["weights"]["bytes"] <= 1.01 * 512 * 256 * bits / 8
    model.load_weights(second.state_dict())
    assert_close(model(x), rounded(second, kind)(x), rtol=1e-5, atol=1e-5)


def test_only_parameters_of_modules_that_are_not_kept():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept, self.other = nn.Linear(40, 8), nn.Linear(40, 8)
            self.register_buffer("basis", randn(40, 8))

        def forward(self, x):
            return self.kept(x), x @ self.basis, x @ x.t(), self.other(x)

    module, x = Mixed(), randn(3, 40)
    model = aotc.compile(export(module, (x,)), quantize=KINDS[1], keep_float32="kept")
    expected = *module(x)[:3], rounded(module, KINDS[1])(x)[3]
    assert_close(model(x), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_weight_that_is_not_finite_is_named(kind, value):
    module = nn.Sequential(nn.Linear(8, 4))
    module[0].weight.data[1, 2] = value
    with pytest.raises(aotc.Error, match="'0.weight' has a value that is not finite"):
        aotc.compile(export(module, (randn(2, 8),)), quantize=kind)
