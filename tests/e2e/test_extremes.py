"""Values on which careless arithmetic goes wrong, and eager's does not."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from oracle import Function, assert_close, check, compiled, export, schedule_of


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_scattered_total_in_half_precision_keeps_growing(dtype):
    def totals(rows, owner):
        base, spread = rows.new_zeros(2, 16), owner[:, None].expand_as(rows)
        return (
            base.scatter_add(0, spread, rows),
            base.index_add(0, owner, rows),
            base.scatter_reduce(0, spread, rows, "mean", include_self=False),
        )

    args = torch.ones(4096, 16, dtype=dtype), torch.zeros(4096).long()
    sums, added, means = compiled(totals, args)(*args)
    assert sums[0].eq(4096).all() and added[0].eq(4096).all() and means[0].eq(1).all()


@pytest.mark.parametrize("norm", [nn.LayerNorm([6, 50]), nn.GroupNorm(2, 6), nn.InstanceNorm1d(6)])
def test_a_norm_of_equal_values_is_zero(norm):
    x = torch.tensor([0.1, 1234.567, 7.7e8, -3e37]).view(4, 1, 1).repeat(1, 6, 50)
    assert not compiled(norm, (x,))(x).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_spread_overflows_only_if_its_result_does(dtype):
    x = torch.randn(3, 1000)
    args = (x * 1e25).to(dtype), (x * 3e18).to(dtype)
    got = compiled(lambda a, b: (a.std(1), b.var(1)), args)(*args)
    assert_close(got, (args[0].double().std(1).to(dtype), args[1].double().var(1).to(dtype)))


class Convolved(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.after = after
        self.register_buffer("kernel", torch.rand(48, 48, 3, 3))

    def forward(self, x):
        return self.after(F.conv2d(x, self.kernel, padding=1))


def mask():
    image = torch.ones(1, 48, 24, 24)
    image[..., 5:18, 7:21] = 0
    return image


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y > 0,
        lambda y: y.relu().sum(1) == 0,
        lambda y: y.bool(),
        lambda y: y.sign(),
        lambda y: (y * 1e-6).ceil(),
        lambda y: y.sqrt(),
        lambda y: y / y,
        lambda y: y.log().isinf(),
        lambda y: 1 / (y + 1e-5),
        lambda y: y.clamp(min=1e-4).log(),
        lambda y: F.conv2d(y, torch.ones(2, 48, 3, 3)) > 0,
        lambda y: F.conv2d(y.clamp(0, 1), torch.ones(2, 48, 3, 3)) == 0,
        lambda y: 1 / (F.conv2d(y, torch.ones(2, 48, 1, 1)) @ torch.ones(24, 24).tril() + 1e-5),
    ],
)
def test_a_convolution_gives_exact_zeros_to_what_would_magnify_an_error(after):
    check(Convolved(after), (mask(),), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "after",
    [F.relu, F.leaky_relu, F.silu, F.gelu, F.hardswish, lambda y: F.group_norm(y, 4, eps=1e-6)],
)
def test_activations_and_norms_leave_winograd_in_use(after):
    _, schedule = schedule_of(export(Convolved(after), (mask(),)))
    assert "[6, 6, " in schedule


@pytest.mark.parametrize(
    ("layers", "end"),
    [
        ([nn.ReLU(), nn.Conv2d(48, 4, 1)], lambda y: y > 0),
        ([nn.ReLU(), nn.Flatten(), nn.Linear(48 * 24 * 24, 4)], lambda y: y.topk(2)[1]),
        ([nn.BatchNorm2d(48), nn.ReLU(), nn.Conv2d(48, 4, 1, bias=False)], lambda y: y > 0),
        ([nn.InstanceNorm2d(48), nn.ReLU(), nn.Conv2d(48, 4, 1, bias=False)], lambda y: y > 0),
        ([nn.ReLU(), nn.Conv2d(48, 4, 1, bias=False)], lambda y: y.argmax(1)),
        ([nn.ReLU(), nn.Conv2d(48, 4, 1, bias=False)], lambda y: y.log_softmax(1)),
        ([nn.ReLU(), nn.Conv2d(48, 4, 1, bias=False)], lambda y: y.sigmoid() > 0.5),
    ],
)
def test_a_decision_at_the_end_of_a_network_leaves_winograd_in_use(layers, end):
    network = nn.Sequential(Convolved(nn.Sequential(*layers)), Function(end)).eval()
    _, schedule = schedule_of(export(network, (mask(),)))
    assert "[6, 6, " in schedule


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_a_pixel_that_is_not_finite_spoils_only_its_window(value):
    module, image = Convolved(torch.relu), torch.randn(1, 48, 24, 24)
    image[0, 5, 13, 18] = value
    got, wanted = compiled(module, (image,))(image), module(image)
    assert_close([got.isnan(), got.isinf()], [wanted.isnan(), wanted.isinf()])
    if value != 3e38:
        assert_close(got, wanted, rtol=0, atol=1e-2)


def test_a_sigmoid_reaches_the_subnormals():
    x = torch.tensor([-88.0, -88.5, -88.7, -89, -1e30, 90, torch.inf, -torch.inf, torch.nan])
    check(lambda x: x.sigmoid().log(), (x,), rtol=1e-6, atol=0)
