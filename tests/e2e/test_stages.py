"""Kernels of several stages, and loops with several results."""

import threading

import pytest
import torch
from torch import nn, randn

import aotc
from oracle import Function, assert_agrees, compiled, export, launches, schedule_of

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def expand_then(second, channels=96, inputs=16, first=None):
    first = first or nn.Conv2d(inputs, channels, 1)
    return nn.Sequential(
        first, nn.ReLU6(), second, nn.Hardswish(), nn.Conv2d(channels, 16, 1)
    ).eval()


def depthwise(channels=96, size=3, **options):
    return nn.Conv2d(channels, channels, size, groups=channels, **options)


def kinds(program, calls, dynamic=None):
    """Compares the calls with eager, and gives the kinds of kernels that they run."""
    model, schedule = schedule_of(export(program, calls[0], dynamic))
    assert_agrees(model, program, calls, **CLOSE)
    found = [kind for kind, _ in launches(schedule)]
    assert ("thread-scratch" in model.metadata()["required_features"]) == ("staged" in found)
    return found


@pytest.mark.parametrize(
    ("second", "shape"),
    [
        (depthwise(padding=1), (1, 16, 56, 56)),
        (depthwise(padding=1, stride=2), (1, 16, 112, 112)),
        (depthwise(padding=1, stride=2), (2, 16, 55, 63)),
        (depthwise(), (2, 16, 50, 41)),
        (depthwise(size=5, padding=2, stride=2), (3, 16, 64, 40)),
        (depthwise(padding=2, dilation=2), (4, 16, 48, 40)),
        (depthwise(size=(1, 7), padding=(0, 3)), (1, 16, 96, 96)),
        (depthwise(padding=1), (64, 16, 14, 14)),
        (nn.MaxPool2d(3, 2, 1), (1, 16, 112, 112)),
        (nn.AvgPool2d(2), (1, 16, 112, 112)),
    ],
    ids=str,
)
def test_windows_after_a_shallow_product(second, shape):
    assert "staged" in kinds(expand_then(second), [(randn(shape),)])


def test_the_first_stage_may_have_windows_too():
    program = expand_then(depthwise(32, padding=1), 32, first=nn.Conv2d(3, 32, 3, 2, 1))
    assert "staged" in kinds(program, [(randn(2, 3, 192, 192),)])


def test_one_dimension():
    program = nn.Sequential(nn.Conv1d(8, 64, 1), nn.Conv1d(64, 64, 5, padding=2, groups=64))
    assert "staged" in kinds(program.eval(), [(randn(2, 8, 4000),)])


def test_any_batch():
    calls = [(randn(n, 16, 56, 56),) for n in (2, 1, 5, 0)]
    assert "staged" in kinds(expand_then(depthwise(padding=1)), calls, ["n..."])


def test_a_stage_with_nothing_to_do():
    layer = nn.Linear(16, 64).requires_grad_(False)

    def program(x, z):
        y = layer(x)
        return torch.addcmul(y[1:, None], y[:-1, None], z)

    calls = [(randn(8193, 16), randn(m, 64)) for m in (2, 1, 0)]
    assert "staged" in kinds(program, calls, ["..", "m."])


def test_a_nan_stays_in_its_window():
    x = randn(1, 16, 56, 56)
    x[0, 3, 13, 0], x[0, 0, 55, 55] = torch.nan, torch.inf
    assert "staged" in kinds(expand_then(depthwise(padding=1)), [(x,)])


def test_a_result_that_is_also_returned_is_stored():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(16, 96, 1), depthwise(padding=1)

        def forward(self, x):
            y = self.first(x)
            return y, self.second(y)

    assert "gemm" in kinds(Both().eval(), [(randn(1, 16, 56, 56),)])


def test_images_of_any_size():
    calls = [(randn(1, 16, h, w),) for h, w in [(224, 200), (9, 5), (3, 4), (57, 131)]]
    assert "staged" in kinds(expand_then(depthwise(padding=1, stride=2)), calls, ["..??"])


def test_a_norm_and_both_products_of_an_mlp():
    program = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 24))
    calls = [(randn(n, 32),) for n in (20_000, 1, 0, 97, 1025)]
    assert kinds(program.eval(), calls, ["n."]) == ["staged"]


def test_two_producers_of_one_stage():
    class Joined(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(8, 48), nn.Linear(8, 80)

        def forward(self, x):
            return torch.cat([self.left(x)[1:], self.right(x)[:-1]], 1)

    assert kinds(Joined().eval(), [(randn(10_007, 8),)]) == ["staged"]


def test_a_reader_that_goes_backward_or_far_needs_all_rows():
    layer = nn.Linear(16, 64).requires_grad_(False)

    def program(x):
        y = layer(x)
        return y.flip(0) + y.roll(5000, 0)

    assert "staged" not in kinds(program, [(randn(10_000, 16),)])


def test_threads_change_no_bit(tmp_path):
    x = randn(2, 16, 56, 56)
    aotc.compile(expand_then(depthwise(padding=1)), (x,), target="native").save(
        path=tmp_path / "m.so"
    )
    expected = aotc.CompiledArtifact.load(tmp_path / "m.so", threads=1)(x)
    model = aotc.CompiledArtifact.load(tmp_path / "m.so", threads=3)
    results = []
    callers = [
        threading.Thread(target=lambda: results.extend(model(x) for _ in range(5)))
        for _ in range(4)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(results) == 20 and all(torch.equal(y, expected) for y in results)


@torch.library.custom_op("stages::widen", mutates_args=())
def widen(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.float32, copy=True)


widen.register_fake(lambda x: x.to(torch.float32, copy=True))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_a_loop_stores_its_result_in_two_precisions(half):
    def program(x):
        y = x.abs().sqrt().T
        return y.cumsum(0), widen(y.to(half))

    model, schedule = schedule_of(export(program, (randn(9, 37),), ["n."]), allow_fallback=True)
    assert "others" in schedule
    assert_agrees(model, program, [(randn(n, 37),) for n in (1, 5, 40)])


def test_precision_leaves_a_foreign_call_alone():
    program = nn.Sequential(nn.Linear(8, 8), Function(lambda x: widen(x))).eval()
    x = randn(3, 8).bfloat16().float()
    program[0].weight.data = program[0].weight.data.bfloat16().float()
    assert_agrees(
        compiled(program, (x,), precision="bfloat16", allow_fallback=True), program, [(x,)]
    )
