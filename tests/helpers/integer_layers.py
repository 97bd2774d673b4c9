"""Layers for each of the CPU's integer and bfloat16 kernels, and the worst inputs for them."""

import torch
from torch import nn

DEPTH = 1030


class IntegerLayers(nn.Module):
    """The first two have codes of their own. Options decide the precision of the others."""

    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randint(-128, 128, (DEPTH, 37), dtype=torch.int8))
        self.register_buffer("taps", torch.randint(-128, 128, (18, 5, 3, 3), dtype=torch.int8))
        self.codes[:, 0], self.codes[:, 1], self.taps[0] = -128, 127, -128
        self.wide, self.narrow = nn.Linear(DEPTH, 1100, False), nn.Linear(DEPTH, 50, False)
        for layer in self.wide, self.narrow:
            layer.requires_grad_(False)
            layer.weight[0], layer.weight[1] = 0.1, -0.1

    def forward(self, signed, image, x):
        sums = torch._int_mm(signed, self.codes).float()
        windows = nn.functional.conv2d(image.float() - 3, self.taps.float(), padding=1)
        return sums, windows, self.wide(x), self.narrow(x)


def extreme_inputs():
    signed = torch.randint(-128, 128, (21, DEPTH), dtype=torch.int8)
    image = torch.randint(256, (21, 5, 4, 4), dtype=torch.uint8)
    x = torch.randn(21, DEPTH)
    signed[0], signed[1], image[0], x[0], x[1] = 127, -128, 255, 1, -1
    return signed, image, x
