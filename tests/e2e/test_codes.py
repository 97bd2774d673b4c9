"""Products of tensors that a model makes from codes, in each way that scales and zeros can vary.

All are powers of two or small integers, so every result is exact.
"""

import re

import pytest
import torch
from torch import nn

from oracle import check, export, schedule_of


def codes(dtype, *shape):
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, shape, dtype=dtype)


def scales(*shape):
    return 2.0 ** torch.randint(-2, 1, shape)


class Coded(nn.Module):
    """`function` gets the floats that the input's codes and the weights' stand for."""

    def __init__(self, function, weights, scale, zero, limits=None):
        super().__init__()
        self.function, self.limits = function, limits
        for name, tensor in {"weights": weights, "scale": scale, "zero": zero}.items():
            self.register_buffer(name, tensor)

    def forward(self, x, scale, zero):
        weights = self.weights.clamp(*self.limits) if self.limits else self.weights
        weights = (weights.float() - self.zero.float()) * self.scale
        weights = weights.flatten(1) if weights.dim() == 3 else weights
        return self.function((x.float() - zero.float()) * scale, weights)


def assert_exact(module, inputs, form):
    """`form` has the dtypes of its kernel's operands."""
    model, schedule = schedule_of(export(module, inputs))
    assert re.findall(r"[lr]hs = .*?dtype=(\w+)", schedule) == form, schedule
    assert torch.equal(model(*inputs), module(*inputs))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize(
    ("left", "right", "is_symmetric"),
    [(torch.uint8, torch.int8, True), (torch.int8, torch.uint8, False)],
)
def test_scales_and_zeros_of_rows_and_of_columns(left, right, is_symmetric, rows):
    zeros = codes(right, 70, 1) * (not is_symmetric)
    module = Coded(nn.functional.linear, codes(right, 70, 45), scales(70, 1), zeros)
    inputs = codes(left, rows, 45), scales(rows, 1), codes(left, rows, 1)
    assert_exact(module, inputs, ["u8", "i8"])


@pytest.mark.parametrize(
    ("channels", "groups", "form"), [(3, 1, ["u8", "i8"]), (18, 3, ["u8", "i8"]), (18, 18, [])]
)
def test_a_convolution_is_padded_with_its_zero(channels, groups, form):
    def convolve(x, weights):
        return nn.functional.conv2d(x, weights, None, (2, 1), (1, 2), (1, groups % 2 + 1), groups)

    weights = codes(torch.int8, 18, channels // groups, 3, 3)
    module = Coded(convolve, weights, scales(18, 1, 1, 1), codes(torch.int8, 18, 1, 1, 1))
    inputs = (
        codes(torch.uint8, 2, channels, 9, 21),
        scales(2, 1, 1, 1),
        codes(torch.uint8, 2, 1, 1, 1),
    )
    assert_exact(module, inputs, form)


@pytest.mark.parametrize(
    ("limits", "form"),
    [((-8, 7), ["i8", "u8"]), ((0, 31), ["i8", "u8"]), ((-32, 31), ["i8", "u8"]), (None, ["u8"])],
)
@pytest.mark.parametrize("block", [32, 96])
def test_scales_and_zeros_of_blocks(limits, form, block):
    blocks = 40, 192 // block
    zeros = torch.randint(4, (*blocks, 1))
    weights = codes(torch.int8, *blocks, block) // (1 if limits is None else 4)
    module = Coded(nn.functional.linear, weights, scales(*blocks, 1), zeros, limits)
    inputs = codes(torch.int8, 7, 192), scales(7, 1), codes(torch.int8, 7, 1) // 8
    assert_exact(module, inputs, form)


def test_a_sum_that_an_int32_could_not_hold_is_of_floats():
    weights = torch.full((2, 140_000), -128, dtype=torch.int8)
    module = Coded(nn.functional.linear, weights, torch.ones(1), torch.zeros(1, dtype=torch.int8))
    x = torch.full((2, 140_000), 128, dtype=torch.uint8)
    assert_exact(module, (x, torch.ones(1), torch.zeros(1, dtype=torch.uint8)), ["i8"])


def test_a_zero_that_may_be_no_code_leaves_its_tensor_a_float():
    module = Coded(
        nn.functional.linear, codes(torch.int8, 20, 7), scales(20, 1), codes(torch.int8, 1)
    )
    assert_exact(module, (codes(torch.uint8, 3, 7), scales(1), torch.tensor([-900])), ["i8"])


@pytest.mark.parametrize("size", [256, 300])
@pytest.mark.parametrize("kind", ["linear", "convolution", "nibbles", "counts"])
def test_small_numbers_in_unsigned_bytes_lose_no_bits(kind, size):
    functions = {
        "linear": lambda x, w: x @ w.float(),
        "convolution": lambda x, w: nn.functional.conv1d(x.t(), w[..., None].float()),
        "nibbles": lambda x, w: x @ (((w + 8) & 15).float() - 8),
        "counts": lambda x, w: x.float() @ (w.clamp(0, 15).float() * 0.3),
    }

    class Mixer(nn.Module):
        def __init__(self, weights):
            super().__init__()
            self.register_buffer("weights", weights)

        def forward(self, x):
            return functions[kind](x, self.weights)

    weights, x = torch.eye(size, dtype=torch.uint8), torch.randn(5, size) + 3
    if kind == "counts":
        weights, x = codes(torch.uint8, size, size) // 16, weights
    check(Mixer(weights), (x,), rtol=1e-6, atol=0)


def test_floats_meet_weights_with_any_zero():
    class Shifted(Coded):
        def forward(self, x):
            return x @ (self.weights.float() - self.zero)

    module = Shifted(None, codes(torch.int8, 33, 20), None, torch.tensor(200))
    check(module, (codes(torch.int8, 5, 33).float(),), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_weights_that_pass_through_half_precision_stay_rounded(dtype):
    class Rounded(Coded):
        def forward(self, x):
            rounded = (self.weights.float() * self.scale).to(dtype)
            return x @ rounded.float(), x @ (self.weights.to(dtype) * self.scale.to(dtype)).float()

    module = Rounded(None, codes(torch.int8, 33, 20), torch.rand(20), None)
    check(module, (torch.eye(33),), rtol=0, atol=0)
