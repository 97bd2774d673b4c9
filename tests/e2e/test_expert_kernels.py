"""What the CPU's grouped products promise beyond their values."""

import pytest
import torch
from torch import nn, randn

import aotc
from oracle import TARGETS, compiled, export, launches, schedule_of

from .test_experts import _seeded, block_of, grouped_mm  # noqa: F401 (one is a fixture)


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.Parameter(randn(3, 96, 800))

    def forward(self, x, ends):
        return grouped_mm(x, self.stack.mT, ends)


@pytest.mark.parametrize(
    "options",
    [
        {"target": TARGETS[1]},
        {"precision": "bfloat16"},
        {"quantize": "int8"},
        {"quantize": "int4-weights"},
    ],
    ids=str,
)
def test_a_row_has_the_same_bits_among_any_others(options):
    x, ends = randn(300, 800), torch.tensor([20, 290, 300]).int()
    model = compiled(Deep(), (x, ends), ["n.", "."], **options)
    whole = model(x, ends)
    for start, end in [(0, 1), (19, 22), (5, 12), (15, 60), (238, 300)]:
        part = model(x[start:end], (ends - start).clamp(0, end - start))
        assert torch.equal(part, whole[start:end])


@pytest.mark.parametrize(
    ("family", "implementation"),
    [("gpt-oss", "grouped_mm"), ("qwen3", "batched_mm"), ("llama4", None)],
)
def test_a_row_meets_the_columns_of_one_expert(family, implementation):
    exported = export(block_of(family, implementation), (randn(1, 5, 32),))
    _, schedule = schedule_of(exported)
    rows = 90 if family == "llama4" else 10
    products = [extents for kind, extents in launches(schedule) if kind == "gemm"]
    assert {f"[1, {rows}, 96, 32]", f"[1, {rows}, 32, 48]"} <= set(products)


def test_experts_are_calibrated(capfd):
    block, samples = block_of("qwen3", "grouped_mm"), [(randn(1, 50, 32),) for _ in range(4)]
    options = {"quantize": "int8", "keep_float32": ["gate"], "max_error": 0.1}
    model = aotc.compile(block, samples[0], target="native", calibration=samples, **options)
    assert "quantized 2 expert layers (int8)" in capfd.readouterr().err
    wanted = block(*samples[0])
    assert (model(*samples[0]) - wanted).norm() < 0.05 * wanted.norm()
