"""Random operators have eager's distributions, and follow the seed."""

import math

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch.nn import functional as F

from oracle import compiled

COUNT = 20_000

DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "rand_bfloat16": lambda x: torch.rand_like(x, dtype=torch.bfloat16),
    "randn": torch.randn_like,
    "randn_float64": lambda x: torch.randn(x.shape, dtype=torch.float64),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "random_uint8": lambda x: x.to(torch.uint8).random_(),
    "uniform": lambda x: x.clone().uniform_(-2, 5),
    "normal": lambda x: torch.normal(x, x + 1),
    "normal_": lambda x: x.clone().normal_(3, 0.1),
    "bernoulli": lambda x: torch.bernoulli(x * x),
    "bernoulli_": lambda x: x.clone().bernoulli_(),
    "exponential": lambda x: x.clone().exponential_(3),
    "geometric": lambda x: x.clone().geometric_(0.2),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "log_normal": lambda x: x.clone().log_normal_(),
    "multinomial": lambda x: torch.multinomial(x[:7] * (torch.arange(7) != 2), len(x), True),
    "second_of_multinomial": lambda x: torch.multinomial(x[:5].expand(len(x), 5), 2)[:, 1],
    "dropout": lambda x: F.dropout(x, 0.3),
    "alpha_dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
}


def distance(a, b):
    """Kolmogorov and Smirnov's, with room for values that differ only by rounding."""
    a, b = a.double().sort().values, b.double().sort().values
    marks = torch.cat([a, b])
    marks += marks.abs() * 1e-5
    shares = [torch.searchsorted(x, marks, right=True) / len(x) for x in (a, b)]
    return (shares[0] - shares[1]).abs().max()


def test_distributions():
    torch.manual_seed(0)
    x = torch.rand(COUNT)
    model = compiled(lambda x: {name: draw(x) for name, draw in DRAWS.items()}, (x,))
    model.manual_seed(0)
    for name, ours in model(x).items():
        eager = DRAWS[name](x)
        assert ours.dtype == eager.dtype, name
        # Two samples of one distribution are further apart once in 100,000 times.
        assert distance(ours, eager) < 2.5 * math.sqrt(2 / COUNT), name


def test_the_seed_decides_and_every_draw_is_apart():
    def program(x):
        return torch.stack([torch.rand(COUNT), torch.rand(COUNT), torch.rand_like(x)])

    x = torch.zeros(COUNT)
    model = compiled(program, (x,))
    model.manual_seed(1)
    first, second = model(x), model(x)
    model.manual_seed(1)
    assert torch.equal(model(x), first)
    assert not torch.equal(model(x), first)
    rows = torch.cat([first, second, first.roll(1, 1)])
    assert (torch.corrcoef(rows) - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(COUNT)


def test_each_iteration_of_a_loop_draws_anew():
    x = torch.zeros(4, 100)
    rows = compiled(lambda x: map_rows(lambda row: row + torch.rand_like(row), x), (x,))(x)
    assert len(rows.unique()) > 390


def test_permutations_and_channels():
    x = torch.ones(50, 40, 3, 3)
    order, kept = compiled(lambda x: (torch.randperm(1000), F.dropout2d(x, 0.75)), (x,))(x)
    assert torch.equal(order.sort().values, torch.arange(1000))
    assert (order == torch.arange(1000)).sum() < 15
    assert torch.equal(kept, kept[..., :1, :1].expand_as(x))
    assert kept.unique().tolist() == [0, 4]
    assert kept.mean().item() == pytest.approx(1, abs=0.25)
