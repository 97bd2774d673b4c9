import numpy as np
import pytest
import torch
from torch import randn, tensor
from torch.export import Dim

import aotc
from oracle import Function, assert_agrees, assert_close, check


def test_derived_dimensions():
    def f(x, y, z):
        return x + y[1:] + z.view(-1, 2).sum(1)

    n = Dim("n")
    calls = [(randn(size), randn(size + 1), randn(2 * size)) for size in (4, 9, 70)]
    model = check(f, *calls, dynamic=[{0: n}, {0: n + 1}, {0: 2 * n}])
    with pytest.raises(aotc.Error, match="args_2"):
        model(randn(4), randn(5), randn(9))


def test_sizes_of_zero_and_one():
    def f(x, w):
        return (
            x + 1,
            x.sum(0),
            x.mean(1),
            x @ w,
            x.t() @ x,
            torch.cat([x, x]),
            x.softmax(1),
            x.cumsum(0),
        )

    calls = [
        (randn(n, m), randn(m, 3)) for n, m in [(4, 5), (0, 5), (4, 0), (1, 1), (1, 5), (0, 0)]
    ]
    check(f, *calls, dynamic=["nm", "m."])


def test_sizes_with_equal_examples_stay_apart():
    def f(x, y):
        return x[:, None] * y, x.sum() / y.shape[0]

    check(f, (randn(4), randn(4)), (randn(3), randn(9)), dynamic=["n", "m"])


def test_integer_inputs_and_outputs():
    def f(x, n):
        return x * n, x.new_ones(n), n // 3, x.shape[0] + n

    check(f, (randn(4), 5), (randn(7), 100), dynamic=["n", Dim.DYNAMIC])


def test_sizes_are_divided_exactly():
    def f(x, n):
        return (
            n // 49,
            x.shape[0] * n % 1000003,
            torch.sym_int(x.shape[0] * 0.7),
            x.reshape(-1, 49).shape[0],
        )

    calls = [(randn(49 * k), n) for k, n in [(2, 98), (10, 2**53 + 1), (107, 49 * 2**40 - 1)]]
    check(f, *calls, dynamic=["?", Dim.DYNAMIC])


def test_sizes_that_depend_on_data():
    def f(x):
        picked = x[x > 0]
        count = (x < 0).sum().item()
        torch._check(count >= 0)
        return picked * 2, picked.sum(), x.nonzero(), x.new_ones(count), x.round().unique(), count

    check(
        f,
        (randn(9),),
        (-torch.ones(5),),
        (torch.zeros(3),),
        (randn(5000),),
        dynamic=["n"],
        rtol=1e-5,
        atol=1e-5,
    )


def test_a_failed_assertion_names_its_line():
    class Model(torch.nn.Module):
        def forward(self, x, length):
            n = length.item()
            torch._check(n >= 0)
            torch._check(n <= x.shape[0])
            return x.narrow(0, 0, n) + 1

    model = check(Model(), (randn(6), tensor(2)), (randn(6), tensor(0)))
    with pytest.raises(aotc.Error, match=r"(?s)<= 6.*test_sizes.py:\d+"):
        model(randn(6), tensor(7))
    assert_agrees(model, Model(), [(randn(6), tensor(6))])


def test_more_than_two_to_the_31_elements():
    def f(x):
        x[-1, -1] = 7
        return x[-2:] + 1, x[:, -1].sum(), x.view(-1)[2**31 :: 5000].clone(), x.amax()

    # Pages that are never written take no memory.
    x = torch.from_numpy(np.zeros((2**15 + 1, 2**16), "uint8"))
    x[-1, :9] = 3
    exported = torch.export.export(Function(f), (x,))
    exported.example_inputs = None
    assert_close(aotc.compile(exported, target="native")(x), f(x))


def test_numbers_read_from_tensors_may_be_extreme():
    def f(x, divisor, length, limit):
        torch._check(length.item() >= 0)
        i = torch.arange(4)
        total = torch.ones(length.item()).cumsum(0).sum()
        return x.shape[0] // divisor.item(), total, i[:, None] - i <= limit.item()

    x, two = randn(5), tensor(2)
    model = check(
        f,
        (x, two, tensor(3), tensor(1)),
        (x, two, tensor(3), tensor(2**63 - 1)),
        dynamic=["n", "", "", ""],
    )
    with pytest.raises(aotc.Error, match="division by zero"):
        model(x, tensor(0), two, two)
    with pytest.raises(aotc.Error, match="allocate"):
        model(x, two, tensor(2**62), two)


def test_an_empty_sum_checks_no_index():
    def f(x):
        return x[torch.zeros(x.shape[0], dtype=torch.int64)].sum()

    check(f, (randn(5),), (randn(0),), dynamic=["n"])
