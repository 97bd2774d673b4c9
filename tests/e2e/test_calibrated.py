"""Tensors with several uses, of which the steps that calibration finds suit only some."""

import pytest
import torch
from torch import nn, randn

from oracle import compiled


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(("kind", "error"), [("int8", 0.02), ("int4-weights", 0.08)])
def test_weights_that_meet_a_large_input_and_a_small_one(kind, error):
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(32, 32, bias=False)

        def forward(self, x):
            return self.layer(x * 100), self.layer(x / 100)

    module, x = Twice(), randn(400, 32)
    model = compiled(module, (x,), quantize=kind, calibration=[x])
    for got, wanted in zip(model(x), module(x), strict=True):
        assert (got - wanted).norm() < error * wanted.norm()


@pytest.mark.parametrize(
    "use", [lambda mask: mask.long(), lambda mask: mask.flatten() == 1, lambda mask: mask[0]]
)
def test_a_convolution_leaves_its_input_whole_for_comparisons_and_outputs(use):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3)

        def forward(self, x):
            mask = (self.first(x).tanh() + x.sign() * 3).clamp(0, 1)
            return use(mask), self.second(mask)

    module, x = Masked(), randn(2, 4, 9, 9)
    model = compiled(module, (x,), quantize="int8", calibration=[x])
    assert torch.equal(model(x)[0], module(x)[0])
