"""Writes, aliases and state, with the kinds of fault that compilers are known to have in them."""

import pytest
import torch
from torch import nn, randn, tensor

import aotc
from oracle import assert_agrees, assert_close, check, export, launches, schedule_of


def test_writes_through_chains_of_views():
    def f(x):
        y = x * 2
        row = y.t()[1:].unsqueeze(0)[0, 1]
        before = row + 1
        row.mul_(3)
        y.view(-1)[::5].zero_()
        y.as_strided((2, 2), (5, 1), 3).add_(1)
        y.diagonal().neg_()
        return y, row, before

    check(f, (randn(4, 6),))


def test_as_strided_on_a_tensor_of_derived_size():
    def f(x):
        y = x[:, 1:] + 0
        y.as_strided((3,), (3,), 1).neg_()
        return y

    check(f, (randn(6, 8),), (randn(8, 31),), dynamic=["??"])


def test_overlapping_slices():
    def f(x):
        x[1:] = x[:-1].clone()
        x[:-2] += x[2:] * 2
        return x.sum()

    check(f, (randn(9),), (randn(9000),), dynamic=["?"], rtol=1e-4, atol=1e-3)


def test_a_protective_clone_stays():
    def f(x):
        kept = x.clone()
        x.add_(1)
        return kept * 2, kept

    check(f, (randn(5, 3),))


def test_a_write_back_does_not_meet_reads_at_other_indices():
    def f(x, y, z):
        x.copy_(x.t() + 1)
        y.sub_(y.mean(1, keepdim=True) + y.roll(1, 0))
        z.copy_(z.flip(0))

    check(f, (randn(90, 90), randn(200, 70), randn(9000)))


def test_two_inputs_swap():
    def f(x, y):
        kept = x.clone()
        x.copy_(y)
        y.copy_(kept)

    check(f, (randn(40), randn(40)))


def test_results_have_memory_of_their_own():
    def f(x, written):
        y = x * 2
        written.add_(1)
        return x + 0, x * 1, x, x.view(-1), y, y, y.clone(), x * 2, written, written + 0

    check(f, (randn(4, 3), randn(4, 3)), (randn(4, 3), randn(4, 3)))


def test_a_result_is_not_built_in_an_inputs_memory():
    def f(x, rows):
        y = x.clone()
        y[1] = rows
        return y, x.index_put((tensor([0]),), rows)

    check(f, (randn(4, 3), randn(3)))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))
        self.register_buffer("last", torch.zeros(3, 2).t())

    def forward(self, x):
        y = x * self.calls + self.last
        self.calls += 1
        self.last.copy_(x)
        return y


@pytest.mark.parametrize("functional", [False, True])
def test_state_of_one_element_is_not_a_constant(functional):
    calls = [(randn(2, 3),) for _ in range(3)]
    exported = export(Counter(), calls[0])
    model = aotc.compile(exported.run_decompositions() if functional else exported, target="native")
    assert_agrees(model, Counter(), calls)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(1000, 16))

    def forward(self, row, position, given):
        self.rows.index_copy_(0, position, row)
        given[7] = row[0]
        return self.rows[:4].sum(0)


@pytest.mark.parametrize("functional", [False, True])
def test_writing_a_row_costs_a_row(functional):
    calls = [(randn(1, 16), tensor([position]), randn(1000, 16)) for position in (2, 999, 0)]
    exported = export(Cache(), calls[0])
    model, schedule = schedule_of(exported.run_decompositions() if functional else exported)
    assert_agrees(model, Cache(), calls)
    assert [extents for _, extents in launches(schedule)] == ["[16]"] * 3


@pytest.mark.parametrize(
    "f",
    [
        lambda c, x, ids: c.index_put_((ids,), c[ids] + x).shape[0],
        lambda c, x, ids: c[1].copy_(c[0] * 2).shape[0],
        lambda c, x, ids: (c[3].clone(), c[3].copy_(x))[0] + c[3],
    ],
)
def test_a_row_write_that_also_reads_a_row_copies_nothing_else(f):
    args = (randn(1000, 16), randn(16), tensor([7, 7]))
    model, schedule = schedule_of(export(f, args))
    assert_agrees(model, f, [args])
    assert not [extents for _, extents in launches(schedule) if "000" in extents]


@pytest.mark.parametrize("view", [lambda y: y.expand(3, 6), lambda y: y.unfold(0, 3, 1)])
def test_a_view_that_overlaps_itself_can_only_be_filled(view):
    check(lambda x: view(x).fill_(2) + 1, (randn(6),))
    with pytest.raises(aotc.Error, match="elements overlap"):
        aotc.compile(
            export(lambda x, m: view(x).masked_fill_(m, 0), (randn(6), view(randn(6)) > 0))
        )


def test_a_long_chain_of_reshapes():
    def f(x):
        for _ in range(12):
            x = x.reshape(2, 105).t().reshape(210)
        return x

    check(f, (randn(210),))


def test_the_old_value_is_kept_while_it_is_needed():
    def f(cache, row):
        before = cache.clone()
        cache[2] = row
        return before - cache

    check(f, (randn(5, 3), randn(3)))


def test_a_write_through_an_alias_is_alive_and_an_unused_value_is_dead():
    def f(x):
        x.exp().cumsum(0)
        x[0].fill_(1)

    model, schedule = schedule_of(export(f, (randn(50, 3),)))
    assert_agrees(model, f, [(randn(50, 3),)])
    assert launches(schedule) == [("loop", "[3]")]
    assert schedule.startswith("arena: 0 bytes")


def test_inputs_that_overlap_where_one_is_written():
    def f(x, y):
        x.add_(1)
        return x + y

    model = check(f, (randn(4), randn(4)))
    memory = randn(8)
    before = memory.clone()
    for x, y in [(memory[:4], memory[:4]), (memory[:4], memory[2:6])]:
        with pytest.raises(aotc.Error, match="overlap"):
            model(x, y)
    assert_close(memory, before)
    assert_close(model(memory[:4], memory[4:]), f(before[:4], before[4:]))


def test_weights_that_are_slices_of_one_storage():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            storage = randn(10, 8)
            self.first = nn.Parameter(storage[1:5])
            self.second = nn.Parameter(storage[3:, ::2].t())
            self.bias = nn.Parameter(storage[:7, 5])

        def forward(self, x):
            return x @ self.first.t() @ self.second + self.bias

    check(Model(), (randn(3, 8),))


def test_a_write_to_one_buffer_shows_in_another_that_shares_its_memory():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            storage = torch.zeros(6)
            self.register_buffer("whole", storage)
            self.register_buffer("part", storage[2:4])

        def forward(self, x):
            self.part.add_(x)
            return self.whole * 2

    exported = torch.export.export(Model(), (randn(2),))
    with pytest.raises(aotc.Error, match="'part' is written, and shares memory with 'whole'"):
        aotc.compile(exported)


def test_a_write_to_a_tensor_that_repeats_its_elements():
    def f(x):
        y = x.clone()
        y.expand(3, 4)[1].add_(1)
        return y

    check(f, (randn(4),))
