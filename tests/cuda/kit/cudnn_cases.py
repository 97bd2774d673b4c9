"""Programs for cuDNN, which the kit shares with the tests on the emulator."""

import torch
import torch.nn.functional as F
from torch import nn

TOLERANCES = {torch.half: 2**-8, torch.bfloat16: 2**-5, torch.float: 1e-4, torch.double: 1e-12}


def assert_near(actual, exact):
    """NaN and infinity must be in the same places."""
    for ours, wanted in zip(actual, exact, strict=True):
        slack = TOLERANCES[ours.dtype] * wanted.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(ours.double(), wanted, rtol=0, atol=slack, equal_nan=True)


class Convolutions(nn.Module):
    """Each epilogue, and each way in which few channels are unfolded."""

    def __init__(self, width):
        super().__init__()
        self.biased = nn.Conv2d(width, width, 3, padding=1)
        self.bare = nn.Conv2d(width, width, 1, bias=False)
        self.pointwise = nn.Conv2d(width, width, 1)
        self.stem = nn.Conv2d(3, width, 7, stride=2, padding=3)
        self.patches = nn.Conv2d(3, width, (2, 3), stride=(2, 3))
        self.line = nn.Conv1d(width, width, 3, dilation=2, groups=2)

    def forward(self, x, z, image):
        return (
            (self.biased(x) + z).relu(),
            self.biased(z).relu(),
            (self.bare(x) + z).relu(),
            (self.pointwise(x) + z).relu(),
            self.stem(image).relu(),
            self.patches(image),
            self.line(x[:, :, 0]),
        )


def convolutions(dtype, width=8, side=6):
    """The module, inputs that have NaN and infinity, and what float64 gives."""
    module = Convolutions(width).requires_grad_(False).to(dtype)
    shapes = [(2, width, side, side)] * 2 + [(2, 3, 2 * side + 1, 3 * side)]
    inputs = tuple(torch.randn(shape).to(dtype) for shape in shapes)
    for x in inputs:
        x[0, 1, 0, 4], x[1, 2, -1, 0] = torch.nan, torch.inf
    exact = module.double()(*[x.double() for x in inputs])
    return module.to(dtype), inputs, exact


def attend(packed, heads, is_causal):
    """Queries, keys and values lie side by side, as one product leaves them."""
    shared = (packed.size(2) - heads) // 2
    parts = packed.transpose(1, 2).split([heads, shared, shared], 1)
    return F.scaled_dot_product_attention(*parts, is_causal=is_causal, enable_gqa=True)
