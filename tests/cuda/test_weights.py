"""Weights of 4, 5 and 8 bits on tensor cores, against the same codes in float32."""

import copy

import pytest
import torch
from torch import nn

import aotc
from oracle import export, launches, schedule_of

from .kit.accuracy import error_of

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


class Layers(nn.Module):
    """Their depths take steps of 128, 64 and 32, and the last suits none."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(*sides) for sides in [(384, 37), (192, 200), (96, 16), (72, 9)]
        )

    def forward(self, x):
        return [layer(x[:, : layer.in_features]).tanh() for layer in self.layers]


def assert_agrees(module, x, counts, quantize):
    model, schedule = schedule_of(export(module, (x[:4].clone(),), ["n."]), quantize=quantize)
    wide = copy.deepcopy(module).float()
    exact = aotc.compile(export(wide, (x[:4].float(),), ["n."]), quantize=quantize)
    for count in counts:
        assert error_of(model(x[:count]), exact(x[:count].float())) < torch.finfo(x.dtype).eps
    return model, [kind for kind, _ in launches(schedule)]


@pytest.mark.parametrize(
    ("dtype", "quantize"), [(torch.bfloat16, "int4-weights"), (torch.float16, "int8-weights")]
)
def test_any_number_of_rows(dtype, quantize):
    x = torch.randn(70, 384, dtype=dtype)
    model, _ = assert_agrees(Layers().to(dtype), x, [1, 8, 9, 33, 70], quantize)
    assert model(x[:0])[0].shape == (0, 37)
    x[3, 5] = torch.nan
    for y in model(x[:6]):
        assert y.isnan().any(1).tolist() == y.isnan().all(1).tolist() == [i == 3 for i in range(6)]


def test_many_rows_and_the_epilogue():
    module = nn.Sequential(nn.Linear(32, 1000), nn.SiLU()).half()
    _, kinds = assert_agrees(module, torch.randn(970, 32).half(), [970], "int8-weights")
    assert kinds == ["tiled"]


def test_weights_are_read_once_in_whole_sectors(gpu):
    module, x = nn.Linear(1024, 2048, bias=False).bfloat16(), torch.randn(1, 1024).bfloat16()
    model = aotc.compile(export(module, (x,)), quantize="int4-weights")
    with gpu.metering(sampled_blocks=4) as made:
        model(x)
    launch = made[-1]
    assert launch.blocks >= 100 and launch.sector_use >= 0.9
    assert launch.footprint_read < 0.6 * module.weight.numel()
