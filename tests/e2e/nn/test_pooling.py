import pytest
import torch
import torch.nn.functional as F

import aotc

from .dynamic import check

aten = torch.ops.aten
SIZES = [(2, 12, 11), (1, 9, 37), (3, 20, 10)]


def test_greatest_of_each_window():
    def cases(x, samples):
        pooled, positions = F.max_pool2d(x, 2, return_indices=True)
        return {
            "ceil": F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True),
            "line": F.max_pool1d(x[:, 0], 4, 3, return_indices=True),
            "volume": F.max_pool3d(x, (2, 3, 2), padding=1, return_indices=True),
            "adaptive": F.adaptive_max_pool2d(x, (4, 5), return_indices=True),
            "fractional": F.fractional_max_pool2d(x, 2, (4, 3), None, True, samples),
            "unpool": aten.max_unpool2d(pooled, positions, x.shape[2:]),
        }

    def inputs(n, h, w):
        x = torch.randn(n, 5, h, w).round()  # Many ties.
        x[:, 1, :4] = -torch.inf
        x[:, 2, 3, 2:6] = torch.nan
        return [x, torch.rand(n, 5, 2)]

    check(cases, inputs, SIZES)


def test_averages():
    def cases(x):
        return {
            "padded": F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            "unpadded": F.avg_pool2d(x, (2, 3), 2, 1, count_include_pad=False),
            "divisor": F.avg_pool3d(x, 2, divisor_override=3),
            "adaptive": F.adaptive_avg_pool2d(x, (5, 14)),
            "global": F.adaptive_avg_pool2d(x, 1),
            "power": F.lp_pool1d(x[:, 0], 2, 3),
        }

    check(cases, lambda n, h, w: [torch.randn(n, 5, h, w)], SIZES)


def test_gradients():
    def cases(x):
        window = ([3, 2], [2, 1], [1, 0])
        most, positions = aten.max_pool2d_with_indices(x, *window, [1, 2])
        mean = aten.avg_pool2d(x, *window, False, False)
        return {
            "max": aten.max_pool2d_with_indices_backward(
                most, x, *window, [1, 2], False, positions
            ),
            "average": aten.avg_pool2d_backward(mean, x, *window, False, False, None),
            "adaptive": aten._adaptive_avg_pool2d_backward(F.adaptive_avg_pool2d(x, (4, 15)), x),
        }

    check(cases, lambda n, h, w: [torch.randn(n, 3, h, w)], SIZES)


def test_unpooling_checks_its_positions():
    def cases(x, positions):
        return {"unpool": aten.max_unpool2d(x, positions, [2, 2])}

    def inputs(position):
        return [torch.ones(1, 1, 1, 1), torch.full((1, 1, 1, 1), position)]

    model = check(cases, inputs, [(3,)])
    with pytest.raises(aotc.Error, match="index 4 is out of range"):
        model(inputs(4))
