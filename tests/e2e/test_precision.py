"""`--precision` and `--keep-float32`. tests/cuda runs these for CUDA too."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.utils._pytree import tree_leaves

import aotc
import zoo
from oracle import TARGETS, assert_close, export

HALVES = {"bfloat16": torch.bfloat16, "float16": torch.float16}


def errors(outputs, exact):
    pairs = zip(tree_leaves(outputs), tree_leaves(exact), strict=True)
    return [float((got.float() - wanted).abs().max()) for got, wanted in pairs]


def assert_as_accurate_as_autocast(model, precision):
    artifact = aotc.compile(model.export(), target="native", precision=precision)
    inputs = model.make_inputs(model.other_sizes[1])
    with torch.no_grad():
        exact = model.module(**inputs)
        with torch.autocast("cpu", HALVES[precision]):
            autocast = model.module(**inputs)
    outputs = artifact(**inputs)
    assert all(output.dtype == torch.float32 for output in tree_leaves(outputs))
    for ours, theirs in zip(errors(outputs, exact), errors(autocast, exact), strict=True):
        assert theirs / 100 < ours <= 2 * theirs


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("name", ["bert", "resnet50"])
def test_error_is_at_most_twice_that_of_autocast(name, precision):
    assert_as_accurate_as_autocast(zoo.load(name, small=True), precision)


@pytest.mark.pretrained
@pytest.mark.parametrize("precision", HALVES)
def test_error_of_pretrained_bert(precision):
    assert_as_accurate_as_autocast(zoo.load("bert"), precision)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 64))
        self.head = nn.Linear(64, 64)

    def forward(self, x):
        return self.body(x), self.head(x)


def weight_bytes(model):
    return model.metadata()["weights"]["bytes"]


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("precision", HALVES)
def test_weights_take_half_the_memory(precision, target):
    module, x = Stack(), randn(9, 64)
    exported = export(module, (x,))
    narrow = aotc.compile(exported, precision=precision, target=target)
    assert weight_bytes(narrow) < 0.52 * weight_bytes(aotc.compile(exported, target=target))
    assert max(errors(narrow(x), module(x))) < 4 * torch.finfo(HALVES[precision]).eps
    own = aotc.compile(
        export(module.to(HALVES[precision]), (x.to(HALVES[precision]),)), target=target
    )
    assert weight_bytes(own) <= weight_bytes(narrow)


@pytest.mark.parametrize("glob", ["body", "body.*", "b?dy.[02]"])
def test_kept_modules_stay_exact(glob):
    module, x = Stack(), randn(9, 64)
    model = aotc.compile(export(module, (x,)), precision="bfloat16", keep_float32=glob)
    kept, narrowed = errors(model(x), module(x))
    assert kept < 1e-5 < narrowed


def test_options_that_would_do_nothing_are_refused():
    exported = export(Stack(), (randn(9, 64),))
    with pytest.raises(aotc.Error, match="'haed' matches no module"):
        aotc.compile(exported, precision="float16", keep_float32=["body", "haed"])
    with pytest.raises(aotc.Error, match="no effect without --precision"):
        aotc.compile(exported, keep_float32="head")


def test_mask_constants_stay_finite():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(16, 16)
            self.register_buffer("hidden", torch.tensor([0.0] * 12 + [-1e9] * 4))

        def forward(self, x, keep):
            y = self.project(x)
            mask = (1 - keep) * torch.finfo(torch.float32).min
            scores = y @ y.transpose(-1, -2) + mask
            fused = F.scaled_dot_product_attention(y, y, y, mask)
            return scores.softmax(-1) @ y, fused, (self.project(x * 2) + self.hidden).softmax(-1)

    module, args = Masked(), (randn(2, 1, 6, 16), torch.ones(2, 1, 1, 6))
    args[1][0, ..., 4:] = args[1][1] = 0
    model = aotc.compile(export(module, args), precision="float16")
    assert_close(model(*args), module(*args), rtol=0, atol=5e-3)


@pytest.mark.parametrize("option", [{"precision": "bfloat16"}, {"quantize": "int4-weights"}])
def test_distances_stay_exact(option):
    class Codebook(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes, self.other = nn.Parameter(randn(40, 16) + 5), nn.Linear(16, 16)

        def forward(self, x):
            return torch.cdist(x, self.codes), torch.cdist(x, x + 1), self.other(x)

    module, x = Codebook(), randn(30, 16) + 5
    assert max(errors(aotc.compile(export(module, (x,)), **option)(x), module(x))[:2]) < 1e-3


def test_a_weight_that_overflows_is_named():
    module, x = Stack(), randn(9, 64)
    model = aotc.compile(export(module, (x,)), precision="float16")
    before = model(x)
    with torch.no_grad():
        module.head.weight[3, 5] = 7e4
    for attempt in (
        lambda: aotc.compile(export(module, (x,)), precision="float16"),
        lambda: model.load_weights(module.state_dict()),
    ):
        with pytest.raises(aotc.Error, match=r"'head.weight' has a value that overflows float16"):
            attempt()
    assert_close(model(x), before, rtol=0, atol=0)
    kept = aotc.compile(export(module, (x,)), precision="float16", keep_float32="head")
    assert_close(kept(x)[1], module(x)[1], rtol=1e-5, atol=1e-2)


def test_load_weights_takes_the_float32_checkpoint():
    first, second, x = Stack(), Stack(), randn(9, 64)
    model = aotc.compile(export(first, (x,)), precision="bfloat16", weights="external")
    model.load_weights(second.state_dict())
    embedded = aotc.compile(export(second, (x,)), precision="bfloat16")
    assert_close(model(x), embedded(x), rtol=0, atol=0)
