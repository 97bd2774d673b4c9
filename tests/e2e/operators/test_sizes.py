"""Operators at sizes and with data other than those of the export."""

import pytest
import torch

import aotc
from oracle import assert_agrees, check, compiled

SIZES = [37, 1, 2, 16, 17, 65, 3000]


def calls(make, sizes=SIZES):
    torch.manual_seed(0)
    return [make(n) for n in sizes]


def test_sizes_that_depend_on_data():
    def program(x, counts):
        mask = x > 0
        changed = x.clone()
        changed[mask] = x[mask].flip(0) * 2
        changed[~mask[:, 0]] = 7.0
        return (
            *(mask.nonzero(), x.masked_select(mask), x[:, mask[0]], changed),
            *(x.masked_scatter(mask, x.flip(0)), x.repeat_interleave(counts, 0)),
            *torch.unique(x.round(), return_inverse=True, return_counts=True),
            *torch.unique(x.round(), dim=0, return_inverse=True, return_counts=True),
            *torch.unique_consecutive(counts, return_inverse=True, return_counts=True),
            *(counts.bincount(), x[: counts[0].item()], torch.nonzero_static(mask, size=5)),
        )

    some = calls(lambda n: (torch.randn(n, 3), torch.randint(4, (n,))))
    nothing = (-torch.ones(5, 3), torch.zeros(5, dtype=torch.int64))
    check(program, *some, nothing, dynamic=["n.", "n"])


def test_sorting_and_searching():
    def program(x, ties):
        ordered = x.sort().values
        return (
            *(*x.sort(0, descending=True), *ties.sort(stable=True), *x.topk(1), *x.kthvalue(1)),
            *(*ties.median(1), *ties.cummax(1), x.quantile(0.25, 1), ties.mode().values),
            *(torch.searchsorted(ordered, x), torch.isin(ties, ties[0] * 2), x.histc(7, -1, 1)),
        )

    check(
        program, *calls(lambda n: (torch.randn(3, n), torch.randint(9, (3, n)))), dynamic=[".?"] * 2
    )


def test_nan_sorts_last_and_spreads():
    def program(x):
        return (
            *(*x.sort(stable=True), *x.sort(stable=True, descending=True), *x.median(1)),
            *(*x.nanmedian(1), *x.cummin(1), x.nanquantile(0.5, 1), x.quantile(0.5, 1)),
            *(x.nansum(1), x.logsumexp(1), x.logcumsumexp(1), *x.aminmax(dim=1), x.argmax(1)),
        )

    nan, inf = torch.nan, torch.inf
    rows = [[1, nan, -3, nan, 0], [nan] * 5, [-inf] * 5, [2, inf, -0.0, 0.0, -inf]]
    check(program, (torch.tensor(rows),))


def test_scatters_with_repeated_positions():
    def program(source, positions):
        base = torch.ones(5, 2, dtype=source.dtype)
        spread = positions[:, None].expand_as(source)
        return (
            *(base.index_add(0, positions, source), base.index_put((positions,), source, True)),
            base.scatter_reduce(0, spread, source, "amax", include_self=False),
            base.scatter_reduce(0, spread, source, "mean"),
        )

    def make(n):
        return torch.randint(-9, 9, (n, 2)), torch.randint(4, (n,))

    check(program, *calls(make, SIZES + [200_000]), dynamic=["n.", "n"])


def test_factorizations():
    def program(a, b):
        gram = a @ a.mT + torch.eye(a.shape[-1])
        return (
            *(torch.linalg.solve(a, b), *torch.linalg.slogdet(a), *torch.linalg.qr(a)),
            *(torch.linalg.cholesky(gram), torch.linalg.svdvals(b), torch.linalg.pinv(a)),
        )

    def make(n):
        return torch.randn(2, n, n, dtype=torch.float64), torch.randn(2, n, 3, dtype=torch.float64)

    check(program, *calls(make, [9, 4, 17, 40]), dynamic=[".??", ".?."])


def test_written_forms():
    def program(x, out):
        torch.add(x, 1, out=out[0])
        torch.sum(x.int()[None], 0, out=out[1])
        values, positions = torch.empty(0), torch.empty(0, dtype=torch.int64)
        torch.sort(x, out=(values, positions))
        torch.floor_divide(out[0], 0.3, out=out[0])
        x.mul_(3).remainder_(2).polygamma_(2).clamp_(-9, 9)
        return values, positions, x.clone().unsqueeze_(0).t_()

    torch.manual_seed(0)
    check(program, (torch.randn(6) * 4, torch.zeros(2, 6)))


def test_bytes_as_another_dtype():
    def program(x):
        return x.view(torch.int32) >> 23, x.view(torch.uint8).clone(), x.view(torch.float64) + 0

    check(program, (torch.randn(3, 4),), rtol=0, atol=0)

    def writes(x):
        x.view(torch.int32).add_(1)
        return x + 1

    with pytest.raises(aotc.Error, match="shared through aten.view.dtype"):
        compiled(writes, (torch.randn(3),))


def test_bad_data_is_an_error_and_the_next_call_works():
    def program(divisor, position, repeats, matrix):
        x = torch.arange(3)
        return (
            *(x // divisor, x % divisor, x.index_fill(0, position, 5), x.take(position)),
            *(
                x.repeat_interleave(repeats),
                torch.linalg.inv(matrix),
                torch.linalg.cholesky(matrix),
            ),
        )

    good = (torch.tensor([1, 2, -3]), torch.tensor([-1]), torch.tensor([1, 0, 2]), torch.eye(2))
    model = compiled(program, good)
    for place, bad, message in [
        (0, torch.tensor([1, 0, 1]), "integer division by zero"),
        (1, torch.tensor([3]), "index 3 is out of range"),
        (2, torch.tensor([1, -1, 2]), "repeats is negative"),
        (3, torch.ones(2, 2), "singular"),
        (3, -torch.eye(2), "not positive-definite"),
    ]:
        with pytest.raises(aotc.Error, match=message):
            model(*good[:place], bad, *good[place + 1 :])
        assert_agrees(model, program, [good])
