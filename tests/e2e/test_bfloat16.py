"""On a CPU, `--precision bfloat16` rounds both operands, and sums in float32."""

import pytest
import torch.nn.functional as F
from torch import nn, randn

from oracle import assert_close, compiled

TARGETS = ["x86-64-v3", "native"]


def rounded(x):
    return x.bfloat16().float()


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(randn(37, 1601))
        self.stem, self.grouped = nn.Parameter(randn(20, 3, 3, 3)), nn.Parameter(randn(6, 1, 2, 3))

    def forward(self, x, image, narrow=lambda x: x):
        x, image = narrow(x), narrow(image)
        return (
            F.linear(x, narrow(self.weight)),
            x[:, :75].view(-1, 15, 5) @ x[:, :95].view(-1, 5, 19),
            F.conv2d(image, narrow(self.stem), padding=1, stride=2),
            F.conv2d(image.repeat(1, 2, 1, 1), narrow(self.grouped.repeat(1, 3, 1, 1)), groups=2),
        )


@pytest.mark.parametrize("target", TARGETS)
def test_products(target):
    module = Products().requires_grad_(False)
    calls = [(randn(n, 1601), randn(n, 3, 7, 19)) for n in (3, 1, 20)]
    model = compiled(module, calls[0], ["n.", "n..."], target, precision="bfloat16")
    for call in calls:
        assert_close(model(*call), module(*call, narrow=rounded), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("depth", "causal"), [(64, False), (21, True), (144, True)])
def test_attention(depth, causal, target):
    def attend(query, key, value):
        return F.scaled_dot_product_attention(query, key, value[..., 2:], is_causal=causal)

    calls = [tuple(randn(1, 2, n, depth) for _ in range(3)) for n in (5, 1, 64, 301)]
    model = compiled(attend, calls[0], ["..n."] * 3, target, precision="bfloat16")
    for call in calls:
        got, wanted = model(*call), attend(*map(rounded, call))
        # The weights of the values are rounded too.
        assert (got - wanted).norm() <= 2**-9 * wanted.norm()
        assert (got - attend(*call)).norm() > 2**-11 * wanted.norm()
