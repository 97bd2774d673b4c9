"""Convolutions by Winograd's method: each scheme, tiles that overhang, and what is not finite."""

import re

import pytest
import torch
from torch import nn, randn

from oracle import assert_close, export, launches, schedule_of


def points_of(schedule):
    """The batch of the largest product, which is the number of points times the groups."""
    return max(map(int, re.findall(r"\bgemm\w*\W+extents ?= ?\[(\d+),", schedule)))


def compare(layer, shapes, dynamic=None):
    layer = layer.eval().requires_grad_(False)
    model, schedule = schedule_of(export(layer, (randn(shapes[0]),), dynamic))
    for shape in shapes:
        x = randn(shape)
        expected = layer.double()(x.double())
        assert_close(model(x).double(), expected, rtol=0, atol=1e-5 * expected.abs().max().item())
    return schedule


@pytest.mark.parametrize(
    ("layer", "shape", "points"),
    [
        (nn.Conv2d(64, 64, 3, padding=1), (1, 64, 35, 33), 36),
        (nn.Conv2d(50, 70, 3), (2, 50, 32, 23), 36),
        (nn.Conv2d(128, 128, 3, padding=1), (1, 128, 14, 14), 24),
        (nn.Conv2d(256, 256, 3, padding=1), (1, 256, 7, 7), 4),
        (nn.Conv2d(48, 64, 5, padding=2), (1, 48, 35, 35), 8),
        (nn.Conv2d(96, 96, (1, 7), padding=(0, 3)), (1, 96, 17, 17), 8),
        (nn.Conv2d(96, 96, (4, 2), padding=3), (1, 96, 30, 30), 36),
        (nn.Conv2d(64, 64, 3, (2, 1), (1, 4), (2, 1)), (1, 64, 41, 40), 8),
        (nn.Conv2d(128, 64, 3, padding=1, groups=2), (1, 128, 30, 31), 72),
        (nn.Conv1d(128, 128, 3, padding=1), (2, 128, 1001), 8),
        (nn.Conv3d(32, 32, 3, padding=1), (1, 32, 9, 18, 11), 36),
    ],
    ids=str,
)
def test_schemes(layer, shape, points):
    assert points_of(compare(layer, [shape])) == points


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x):
        x = x.sin().contiguous(memory_format=torch.channels_last)
        return (self.second(self.first(x).relu()) + x).relu()


def test_images_of_any_size():
    sizes = [(2, 70, 90), (1, 2, 2), (3, 5, 4), (1, 13, 131), (1, 67, 3)]
    schedule = compare(Residual(32), [(n, 32, h, w) for n, h, w in sizes], ["n.??"])
    assert points_of(schedule) == 36


def test_the_transforms_finish_what_follows_and_stay_in_the_cache():
    schedule = compare(Residual(48), [(1, 48, 90, 62)])
    assert [kind for kind, _ in launches(schedule)] == ["loop", "staged", "staged"]


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_pixel_that_is_not_finite_in_a_tile_that_overhangs(value):
    layer, x = Residual(40).eval().requires_grad_(False), randn(1, 40, 30, 41)
    x[0, 5, 29, 40] = x[0, 39, 0, 17] = value
    model, schedule = schedule_of(export(layer, (x,)))
    assert points_of(schedule) == 36
    assert_close(model(x), layer(x), rtol=0, atol=1e-4)
