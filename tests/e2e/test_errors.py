"""Failures while a model runs."""

import pytest
import torch
from torch import nn, randn, tensor

import aotc
from oracle import assert_agrees, assert_close, compiled


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 32)

    def forward(self, ids, divisor):
        rows = self.table(ids)
        return rows, ids // divisor


@pytest.mark.parametrize("position", [0, 25_000, 49_999])
def test_a_failure_on_any_thread_names_its_line(position):
    module = Lookup()
    ids, ones = torch.randint(0, 10, (50_000,)), torch.ones(50_000, dtype=torch.int64)
    model = compiled(module, (ids, ones), threads=4)

    for bad in (10, -1, 2**40):
        with pytest.raises(
            aotc.Error, match=rf"(?s)index {bad} is out of range.* 10.*table\(ids\)"
        ):
            model(ids.index_fill(0, tensor(position), bad), ones)
    with pytest.raises(aotc.Error, match=r"(?s)(?i)zero.*test_errors.py:\d+.*ids // divisor"):
        model(ids, ones.index_fill(0, tensor(position), 0))
    assert_agrees(model, module, [(ids, ones)])


def test_a_failed_assertion_on_a_tensor():
    def f(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    model = compiled(f, (torch.ones(3),))
    with pytest.raises(aotc.Error, match="x must be positive"):
        model(tensor([1.0, -1.0, 1.0]))
    assert_agrees(model, f, [(torch.ones(3),)])


def test_a_failure_before_any_write_leaves_the_session_usable():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x, ids):
            picked = x[ids]
            self.total += picked
            return picked.cumsum(0)

    x = randn(4)
    model = compiled(Model(), (x, tensor([0, 1])))
    model(x, tensor([0, 1]))
    with pytest.raises(aotc.Error, match="out of range"):
        model(x, tensor([0, 4]))
    model(x, tensor([0, 1]))
    assert_close(torch.as_tensor(model.read("total")), 2 * x[:2])


def test_a_session_that_failed_midway_waits_to_be_reset():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x, ids):
            self.total += x
            return self.total[ids]

    x = randn(4)
    model = compiled(Model(), (x, tensor([0, 1])))
    other = model.session()
    with pytest.raises(aotc.Error, match="expected"):
        model(randn(5), tensor([0, 1]))
    model(x, tensor([0, 1]))

    with pytest.raises(aotc.Error, match="out of range"):
        model(x, tensor([0, 4]))
    with pytest.raises(aotc.Error, match="reset"):
        model(x, tensor([0, 1]))
    assert_close(other(x, tensor([0, 1])), x[:2])
    model.write("total", x)
    assert_close(model(x, tensor([0, 1])), 2 * x[:2])
    model.reset()
    assert_close(model(x, tensor([0, 1])), x[:2])
