import pytest
import torch
from torch import nn, randn, tensor
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import aotc
from oracle import assert_agrees, check, compiled, export, launches, loop_extents, schedule_of

POSITIVE = torch.rand(4, 3) + 0.1


def test_cond_runs_either_branch_with_its_own_weights():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Linear(3, 20), nn.Linear(3, 20)

        def forward(self, x):
            shared = x.sin()
            y = torch.cond(
                x.sum() > 0,
                lambda x: self.left(x.sin()).relu(),
                lambda x: self.right(x.cos()),
                (x,),
            )
            return y, shared + x.cos()

    check(Model(), (POSITIVE,), (-POSITIVE,), (POSITIVE[:1],), dynamic=["n."])


def test_cond_on_a_size_with_results_of_different_sizes():
    def f(x):
        y = torch.cond(x.shape[0] > 5, lambda x: x[5:].sin(), lambda x: x.repeat(2, 1), (x,))
        return y * 2, y.shape[0]

    model = compiled(f, (randn(9, 3),), ["?."])
    assert_agrees(model, f, [(randn(9, 3),), (randn(12, 3),)])


def test_the_branch_not_taken_makes_no_checks():
    def f(x, ids):
        return torch.cond(ids.max() < 4, lambda x, i: x[i], lambda x, i: x[:2] * 0, (x, ids))

    check(f, (POSITIVE, tensor([3, 0])), (POSITIVE, tensor([400, 0])))


def test_the_branch_not_taken_needs_no_memory():
    def f(x):
        pairs = lambda x: (x[:, None] * x).cumsum(0).sum()  # noqa: E731
        return torch.cond(x.shape[0] < 100, pairs, lambda x: x.sum(), (x,))

    check(f, (torch.ones(5),), (torch.ones(2**21),), dynamic=["n"])


def test_a_branch_may_write_to_its_operands():
    def f(x, cache):
        def write(cache):
            cache[1].add_(1)
            return cache * 2

        with torch.no_grad():
            y = torch.cond(x.sum() > 0, write, lambda cache: cache * 3, (cache,))
        return y + cache

    check(f, (POSITIVE, randn(4, 3)), (-POSITIVE, randn(4, 3)))


def test_while_loop_swaps_what_it_carries():
    def f(n, a, b):
        step = lambda i, a, b: (i + 1, b.clone(), a + b.flip(0))  # noqa: E731
        return while_loop(lambda i, a, b: i < n, step, (torch.zeros_like(n), a, b))

    calls = [(tensor(n), randn(size), randn(size)) for n, size in [(3, 5), (0, 2), (8, 70)]]
    check(f, *calls, dynamic=["", "n", "n"])


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_loop_starts_without_a_copy_unless_the_first_value_is_read_again(is_read_again):
    def f(n, x):
        start = x.exp()
        step = lambda i, y: (i + 1, y * 2)  # noqa: E731
        total = while_loop(lambda i, y: i < n, step, (torch.zeros_like(n), start))[1]
        return total + (start if is_read_again else x)

    calls = [(tensor(n), randn(7)) for n in (3, 0)]
    model, schedule = schedule_of(export(f, calls[0]))
    assert_agrees(model, f, calls)
    assert loop_extents(schedule).count("[7]") == 3 + is_read_again


def test_loops_that_follow_and_hold_each_other_carry_a_value_in_one_place():
    def f(n, x):
        def times(y, step):
            body = lambda i, y: (i + 1, step(y))  # noqa: E731
            return while_loop(lambda i, y: i < n, body, (torch.zeros_like(n), y))[1]

        return times(x.exp(), lambda y: times(times(y, torch.sin), torch.cos)) + x

    calls = [(tensor(n), randn(7)) for n in (3, 0)]
    model, schedule = schedule_of(export(f, calls[0]))
    assert_agrees(model, f, calls)
    assert loop_extents(schedule).count("[7]") == 4


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_branch_passes_an_older_tensor_on(is_read_again):
    def f(x):
        older = x.cumsum(0)
        y = torch.cond(x.sum() > 0, lambda x, y: y.clone(), lambda x, y: x.cos(), (x, older))
        return y + older if is_read_again else y

    check(f, (POSITIVE,), (-POSITIVE,), dynamic=["n."])


def test_loops_and_branches_nest():
    def collatz(start):
        def step(x, count):
            x = torch.cond(x % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, (x,))
            return x, count + 1

        return while_loop(lambda x, count: x != 1, step, (start, torch.zeros_like(start)))[1]

    def f(limit):
        step = lambda i, total: (i + 1, total + collatz(i))  # noqa: E731
        return while_loop(lambda i, _: i < limit, step, (tensor(1), tensor(0)))[1]

    check(f, (tensor(3),), (tensor(30),))


def test_a_loop_body_may_have_sizes_that_depend_on_data():
    def f(x):
        def step(i, total):
            return i + 1, total + x[x > i].sum()

        return while_loop(lambda i, _: i < 3, step, (tensor(0), tensor(0.0)))[1]

    check(f, (randn(50) * 2,), (randn(7),), dynamic=["n"])


def test_scan_writes_each_step_in_place():
    class Recurrence(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(8, 8)

        def forward(self, h, xs):
            def step(h, x):
                h = (self.mix(h) + x).tanh()
                return h, h * 2

            return scan(step, h, xs)

    module = Recurrence().requires_grad_(False)
    calls = [(randn(2, 8), randn(length, 2, 8)) for length in (5, 2, 40)]
    model, schedule = schedule_of(export(module, calls[0], ["", "n"]))
    assert_agrees(model, module, calls)
    head, _, rest = schedule.partition(": while ")
    body = head[: head.index("step 0")] + rest[: rest.index("end loop")]
    assert all("s" not in extents for _, extents in launches(body)), "a step touches every row"


def test_map_sees_the_other_operands_whole():
    def f(xs, y):
        return map_rows(lambda x, y: (x + y.sum(0), x.max()), xs, y * 2)

    check(f, (randn(4, 3), randn(5, 3)), (randn(9, 3), randn(2, 3)), dynamic=["n.", "m."])


def test_an_error_in_a_loop_stops_it():
    def f(x, n):
        step = lambda i, total: (i + 1, total + x.index_select(0, i[None])[0])  # noqa: E731
        return while_loop(lambda i, _: i < n, step, (tensor(0), tensor(0.0)))[1]

    model = check(f, (randn(4), tensor(4)))
    with pytest.raises(aotc.Error, match="index 4 is out of range"):
        model(randn(4), tensor(2**60))


def test_nested_and_repeated_subgraphs():
    @torch.compiler.nested_compile_region
    def inner(x):
        return x.sin() + 1

    @torch.compiler.nested_compile_region
    def outer(x, y):
        return inner(x) * inner(y)

    def f(x):
        return outer(outer(x, x * 2), x)

    exported = torch.export.export(export(f, (POSITIVE,)).module(), (POSITIVE,))
    assert_agrees(aotc.compile(exported, target="native"), f, [(POSITIVE,)])


def test_a_grad_mode_region_gives_scalars_too():
    def f(x):
        with torch.no_grad():
            count = (x > 0).sum().item()
            y = x * x.shape[0] + count
        return y + count

    check(f, (randn(4, 3),), (randn(7, 3),), dynamic=["n."])


def test_autocast_narrows_products_and_nothing_else():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            with torch.autocast("cpu", dtype=torch.bfloat16):
                y = self.second(self.first(x))
                loss = nn.functional.mse_loss(y, y.flip(0))
                with torch.autocast("cpu", enabled=False):
                    exact = self.first(x)
                return y, y + x, loss, exact

    check(Model(), (randn(4, 8),))
