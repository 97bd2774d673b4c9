import pytest
import torch
import torch.nn.functional as F
from torch import vmap

import aotc
from oracle import check, compiled, export, launches, schedule_of


def check_batches(program, *shapes):
    """Most of torch's batching rules fix the number of samples."""
    torch.manual_seed(0)
    for count in (3, 1):
        check(program, tuple(torch.randn(count, *shape) for shape in shapes), rtol=1e-4, atol=1e-4)


def test_dimensions_and_nesting():
    def program(x, y):
        def row(a, b):
            return (a * b).softmax(0).cumsum(-1), {"sorted": a.sort(0)[0], "shared": y[0] + 1}

        outer = vmap(vmap(lambda a, b: (a * b).sum() * y.sum(), (None, 0)), (0, None))
        return vmap(row, (0, 1))(x, y.transpose(0, 1)), outer(x[:, 0], y[0])

    check_batches(program, (4, 5), (4, 5))


def test_products():
    def program(m, v):
        square = m[0].T @ m[0]
        return (
            vmap(lambda m, v: (m @ v).tanh() + v.dot(v))(m, v),
            vmap(lambda m: square @ m.T)(m),
            vmap(lambda v: F.linear(v, square, square[0]))(v),
            vmap(lambda m: m.view(2, 3, 4) @ square.view(2, 4, 2))(m),
            vmap(lambda m: square.view(2, 4, 2) @ m.view(2, 2, 6))(m),
            vmap(lambda m: F.scaled_dot_product_attention(*[m[None, None].repeat(2, 2, 1, 4)] * 3))(
                m
            ),
        )

    check_batches(program, (6, 4), (4,))


def test_convolutions():
    def program(x, w, b):
        def layer(x, w, b):
            return F.conv2d(x, w, b, padding=1, groups=2)

        return (
            vmap(layer, (0, None, None))(x, w[0], b[0]),
            vmap(layer, (None, 0, None))(x[0], w, b[0]),
            vmap(layer, (None, None, 0))(x[0, 0], w[0], b),
            vmap(layer)(x, w, b),
        )

    check_batches(program, (2, 4, 5, 5), (6, 2, 3, 3), (6,))


def test_writes():
    def program(x, y, calls):
        def sample(a, b):
            calls.add_(1)
            a[1:].mul_(b[0])
            counts = torch.zeros(4).index_add(0, b.argsort()[:3], a[:3])
            return counts, torch.linalg.det(torch.diag(b.exp()) + a[0].abs())

        return vmap(sample)(x, y)

    check_batches(program, (4,), (4,), ())


def test_a_mask_of_transformers_is_one_kernel():
    from transformers import masking_utils

    def program(padding):
        rule = masking_utils.and_masks(
            masking_utils.sliding_window_causal_mask_function(3),
            masking_utils.padding_mask_function(padding),
        )
        batch, length = padding.shape
        ranges = [torch.arange(n) for n in (batch, 1, length, length)]
        return masking_utils._vmap_expansion_sdpa(rule)(*ranges)

    calls = [(torch.rand(shape) > 0.3,) for shape in ((2, 9), (3, 5))]
    check(program, *calls, dynamic=["bn"])
    assert len(launches(schedule_of(export(program, calls[0]))[1])) == 1


def test_randomness():
    def program(x):
        def draw(mode):
            return vmap(vmap(lambda a: a + torch.rand(2), randomness=mode), randomness=mode)(x)

        return draw("same"), draw("different")

    x = torch.zeros(3, 4, 2)
    same, different = compiled(program, (x,))(x)
    assert (len(same.unique()), len(different.unique())) == (2, 24)


def test_what_cannot_be_batched_is_refused():
    def program(x):
        return vmap(lambda a: a.as_strided((2, 2), (1, 1)))(x)

    x = torch.randn(3, 4)
    with pytest.raises(aotc.Error, match="under vmap addresses the storage(.|\n)*run_decomp"):
        compiled(program, (x,))
    assert torch.equal(aotc.compile(export(program, (x,)).run_decompositions())(x), program(x))


def test_selections():
    def program(x):
        return torch.vmap(lambda row: (*row.topk(3), *row.kthvalue(4), row.median()))(x)

    check(program, (torch.randn(5, 40),))
