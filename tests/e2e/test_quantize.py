"""`--quantize`, with no calibration. tests/cuda runs these for CUDA too."""

import copy

import pytest
import torch
from torch import nn, randn

import aotc
from oracle import TARGETS, assert_close, export

# The relative error that each leaves in a layer's result, for uniform weights and normal inputs.
ERRORS = {"int8": 0.012, "int8-weights": 0.005, "int4-weights": 0.07}


def relative_error(got, wanted):
    return float((got.float() - wanted).norm() / wanted.norm())


def weight_bytes(model):
    return model.metadata()["weights"]["bytes"]


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def on_eight_bits(module):
    """A copy whose weights have the values that `int8-weights` gives them."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            weight = layer.weight.data.float()
            step = weight.abs().amax(1, keepdim=True) / 127
            layer.weight.data = ((weight / step).nan_to_num().round() * step).to(layer.weight.dtype)
    return module


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(7, 30), (64, 48), (100, 129), (800, 20), (3300, 64)]
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.layers[1].weight.data[5] = 0

    def forward(self, x):
        return [layer(x[..., : layer.in_features]).relu() for layer in self.layers]


def runnable(target):
    lacks = target == "x86-64-v4" and torch.backends.cpu.get_cpu_capability() != "AVX512"
    return "native" if lacks else target


@pytest.mark.parametrize("target", TARGETS[::2])
def test_int8_weights_match_eager_on_the_rounded_weights(target):
    module = Layers()
    reference = on_eight_bits(module)
    for dynamic, counts in (["n.."], (3, 0, 1, 35)), (None, (1,)):
        exported = export(module, (randn(counts[0], 2, 3300),), dynamic)
        model = aotc.compile(exported, quantize="int8-weights", target=runnable(target))
        for x in (randn(n, 2, 3300) for n in counts):
            assert_close(model(x), reference(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("kind", ["int8", "int4-weights"])
def test_each_row_is_close_and_does_not_depend_on_its_batch(kind, target):
    module, x = Layers(), randn(131, 3300) * torch.logspace(-1, 3, 131)[:, None]
    model = aotc.compile(export(module, (x,), ["n."]), quantize=kind, target=runnable(target))
    whole = model(x)
    for got, wanted in zip(whole, module(x), strict=True):
        assert relative_error(got[:20], wanted[:20]) < ERRORS[kind]
        assert relative_error(got, wanted) < ERRORS[kind]
    for rows in slice(0, 0), slice(5, 6), slice(3, 5), slice(7, 12), slice(40, 90):
        assert_close(model(x[rows]), [y[rows] for y in whole], rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["int8", "int4-weights"])
@pytest.mark.parametrize("value", [torch.nan, -torch.nan, torch.inf, -torch.inf])
def test_an_input_that_is_not_finite_spoils_its_own_row(kind, value):
    module, x = nn.Linear(600, 20), randn(3, 600)
    model = aotc.compile(export(module, (x,)), quantize=kind, target="native")
    before = model(x)
    x[1, 300] = value
    after = model(x)
    assert not after[1].isfinite().any()
    assert torch.equal(after[::2], before[::2])


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_magnitudes_do_not_matter(kind, scale):
    module, x = nn.Linear(96, 64, bias=False), randn(9, 96) / scale
    module.weight.data *= scale
    x[0] = 0
    y = aotc.compile(export(module, (x,)), quantize=kind, target="native")(x)
    assert relative_error(y, module(x)) < ERRORS[kind]
    assert not y[0].any()


def test_an_outlier_costs_only_its_own_block_any_precision():
    module, x = nn.Linear(4096, 32, bias=False), randn(8, 4096)
    x[:, 7], module.weight.data[:, 7] = 300, 0
    y = aotc.compile(export(module, (x,)), quantize="int8", target="native")(x)
    # With a scale for each row it would be 0.34.
    assert relative_error(y, module(x)) < 0.1


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("rows", [1, 20])
def test_a_half_precision_model(kind, rows):
    module, x = Layers().bfloat16(), randn(rows, 3300).bfloat16()
    model = aotc.compile(export(module, (x,)), quantize=kind, target="native")
    got = torch.cat(model(x), 1)
    assert got.dtype == torch.bfloat16
    assert relative_error(got, torch.cat(module.float()(x.float()), 1)) < ERRORS[kind] + 0.003


def test_balancing_takes_no_input_beyond_float16():
    module, x = nn.Linear(64, 64).half(), randn(12, 64).half()
    module.weight.data[:, 3] *= 30
    module.weight.data /= 100
    x[:, 3] = 50_000
    y = aotc.compile(export(module, (x,)), quantize="int4-weights", target="native")(x)
    assert relative_error(y, module.float()(x.float())) < 0.15


def test_searched_scales_beat_those_that_span_each_block():
    module, x = nn.Linear(256, 256, bias=False), torch.eye(256)
    blocks = nn.init.normal_(module.weight).view(-1, 32)
    least = blocks.amin(1, keepdim=True)
    step = (blocks.amax(1, keepdim=True) - least) / 15
    spanned = relative_error(((blocks - least) / step).round() * step + least, blocks)
    model = aotc.compile(export(module, (x,)), quantize="int4-weights", target="native")
    assert relative_error(model(x), module(x)) < 0.94 * spanned


@pytest.mark.parametrize(("kind", "bits"), [*zip(ERRORS, [8.2, 8.1, 4.7], strict=True)])
def test_size_and_loading_of_weights(kind, bits):
    first, second, x = nn.Linear(512, 256, False), nn.Linear(512, 256, False), randn(2, 512)
    model, other = (
        aotc.compile(export(module, (x,)), quantize=kind, target="native")
        for module in (first, second)
    )
    assert weight_bytes(model) <= 512 * 256 * bits / 8
    model.load_weights(second.state_dict())
    assert torch.equal(model(x), other(x))


def test_only_parameters_of_modules_that_are_not_kept():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept, self.other = nn.Linear(40, 8), nn.Linear(40, 8)
            self.register_buffer("basis", randn(40, 8))

        def forward(self, x):
            return self.kept(x), x @ self.basis, x @ x.t(), self.other(x)

    module, x = Mixed(), randn(30, 40)
    *exact, rounded = aotc.compile(
        export(module, (x,)), quantize="int4-weights", keep_float32="kept"
    )(x)
    assert_close(exact, module(x)[:3], rtol=1e-5, atol=1e-5)
    assert 0.01 < relative_error(rounded, module(x)[3]) < 0.07


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_weight_that_is_not_finite_is_named(kind, value):
    module = nn.Sequential(nn.Linear(8, 4))
    module[0].weight.data[1, 2] = value
    with pytest.raises(aotc.Error, match="'0.weight' has a value that is not finite"):
        aotc.compile(export(module, (randn(2, 8),)), quantize=kind)


@pytest.mark.parametrize("kind", ERRORS)
def test_covering_nothing_is_an_error(kind):
    with pytest.raises(aotc.Error, match="covers nothing(.|\\n)*--calibration"):
        aotc.compile(export(nn.Conv2d(3, 8, 3), (randn(1, 3, 8, 8),)), quantize=kind)


class LanguageModel(nn.Module):
    """As in GPT-2, the last input has large constant channels, whose weights are all alike."""

    def __init__(self):
        super().__init__()
        self.table, self.body = nn.Embedding(1001, 96), nn.Linear(96, 96)
        self.table.weight.data[:, :2] = 3 + 0.01 * randn(1001, 2)
        self.register_buffer("shift", torch.tensor([100.0, -80] + [0] * 94))

    def forward(self, ids):
        rows = self.table(ids)
        hidden = self.body(rows) + self.shift
        return rows, hidden, nn.functional.linear(hidden, self.table.weight)


@pytest.mark.parametrize("kind", ERRORS)
def test_a_tied_table_is_stored_once_and_keeps_eight_bits(kind):
    module, ids = LanguageModel(), torch.tensor([0, 63, 64, 500, 1000])
    model = aotc.compile(export(module, (ids,)), quantize=kind, target="native")
    assert weight_bytes(model) < 1.35 * module.table.weight.numel()
    rows, hidden, logits = model(ids)
    assert relative_error(rows, module.table(ids)) < 0.012
    if kind != "int8-weights":
        wanted = nn.functional.linear(hidden, module.table.weight)
        assert relative_error(logits.log_softmax(1), wanted.log_softmax(1)) < 0.01
    with pytest.raises(aotc.Error, match="1001"):
        model(ids + 1)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_bags_are_quantized(mode, dtype):
    module = nn.EmbeddingBag(500, 64, mode=mode, dtype=dtype)
    inputs = torch.randint(500, (20,)), torch.tensor([0, 3, 3, 11])
    model = aotc.compile(export(module, inputs), quantize="int8", target="native")
    assert weight_bytes(model) < 1.1 * module.weight.numel()
    assert 0.002 < relative_error(model(*inputs), module.float()(*inputs)) < 0.01
