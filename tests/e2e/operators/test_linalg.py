"""Factorizations in each of their forms: one matrix, many across lanes, and blocks."""

import pytest
import torch
from torch import linalg

import aotc
from oracle import assert_close, check, compiled, export

#: The example's count and size choose the method, which has to be right at the other sizes too.
FORMS = {
    "across": [(9, 3), (20, 6), (2, 2), (3, 11)],
    "blocks": [(2, 70), (3, 5), (2, 33), (2, 64)],
}


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def assert_near(actual, expected, scale):
    """Within four roundings of `scale` for each column."""
    bound = 4 * max(actual.shape[-1:], default=1) * torch.finfo(actual.dtype).eps
    error = (actual.double() - expected.double()).abs()
    assert (error <= bound * scale).all(), (error / scale).max()


def assert_orthonormal(columns):
    gram = (columns.double().mT @ columns.double()).to(columns.dtype)
    assert_near(gram, torch.eye(gram.shape[-1]), 1)


def assert_signs(columns):
    if columns.numel():
        assert (columns.amax(-2) >= columns.abs().amax(-2) * (1 - 2**-15)).all()


def norms(a):
    return linalg.matrix_norm(a.double(), 2)[..., None, None] if a.numel() else 1


def assert_is_svd(a, u, s, vh):
    scale, count = norms(a), s.shape[-1]
    assert_near(s[..., None, :], linalg.svdvals(a.double())[..., None, :], scale)
    product = (u.double()[..., :count] * s[..., None, :]) @ vh.double()[..., :count, :]
    assert_near(product.to(a.dtype), a, scale)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_signs(u)
    assert (s.diff() <= 0).all()


def assert_is_eigh(a, values, vectors):
    scale = norms(a)
    assert_near(values[..., None, :], linalg.eigvalsh(a.double())[..., None, :], scale)
    product = (vectors.double() * values[..., None, :]) @ vectors.double().mT
    assert_near(product.to(a.dtype), a, scale)
    assert_orthonormal(vectors)
    assert_signs(vectors)
    assert (values.diff() >= 0).all()


def hard_matrices(n):
    """Symmetric ones with repeated, clustered, graded and missing values, and at extreme scales."""
    torch.manual_seed(0)
    q = linalg.qr(randn(n, n)).Q
    steps = torch.arange(n, dtype=torch.float64)
    spectra = [randn(n), steps % 2, steps // 3 - 1, 1 + steps * 1e-15, 0.3**steps, steps == 0]
    dense = [(q * spectrum) @ q.T for spectrum in spectra]
    chain = torch.diag(torch.ones(n - 1, dtype=torch.float64), 1)
    wilkinson = torch.diag((steps - n // 2).abs()) + 2 * chain
    plain = [torch.zeros(n, n), torch.ones(n, n), -torch.eye(n), torch.diag(0.01**steps), chain]
    stack = torch.stack([*dense, *plain, wilkinson, dense[0] * 1e300, dense[0] * 1e-300])
    return stack / 2 + stack.mT / 2


@pytest.mark.parametrize("form", FORMS)
def test_systems(form):
    def program(a, b):
        gram = a @ a.mT + torch.eye(a.shape[-1])
        lower = linalg.cholesky(gram.tril())
        lu, pivots = linalg.lu_factor(a)
        return (
            *(lower, torch.cholesky_solve(b, lower), lu, pivots),
            linalg.lu_solve(lu, pivots, b[..., :1], adjoint=True),
        )

    torch.manual_seed(0)
    calls = [(randn(count, n, n), randn(count, n, 5)) for count, n in FORMS[form]]
    check(program, *calls, dynamic=["???", "??."], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_wide_and_tall(form):
    def program(a):
        return *linalg.lu_factor(a), *linalg.qr(a)

    torch.manual_seed(0)
    calls = [(randn(count, n + more, n + 2),) for count, n in FORMS[form] for more in (0, 5)]
    check(program, *calls, dynamic=["???"], rtol=1e-10, atol=1e-10)


def test_a_large_float32_system_is_as_accurate_as_eagers():
    torch.manual_seed(0)
    a, b = torch.randn(6, 384, 384), torch.randn(6, 384, 4)

    def residual(x):
        return ((a.double() @ x.double() - b).norm(dim=1) / x.norm(dim=1)).mean()

    assert residual(compiled(linalg.solve, (a, b))(a, b)) <= residual(linalg.solve(a, b))


def test_failures_in_a_later_block_are_reported_as_eager_does():
    def program(a):
        return linalg.cholesky_ex(a).info, linalg.lu_factor_ex(a).info

    a = torch.eye(96).repeat(3, 1, 1)
    a[0, 40, 40], a[0, 70, 70], a[1, 95, 95] = -1, 0, 0
    check(program, (a,))


@pytest.mark.parametrize("form", FORMS)
def test_indefinite(form):
    def program(a, b):
        factors, pivots, info = linalg.ldl_factor_ex(a)
        return factors, pivots, info, linalg.ldl_solve(factors, pivots, b)

    torch.manual_seed(0)
    calls = [(randn(count, n, n), randn(count, n, 2)) for count, n in FORMS[form]]
    for a, _ in calls:
        a[0].diagonal().zero_()
    assert all((program(*call)[1] < 0).any() for call in calls)
    model = check(program, *calls, dynamic=["???", "??."], rtol=1e-9, atol=1e-9)

    singular = torch.stack([torch.ones(3, 3), torch.zeros(3, 3), torch.eye(3)]).double()
    singular[2, 1, 1] = torch.nan
    assert_close(model(singular, randn(3, 3, 2))[:3], linalg.ldl_factor_ex(singular)[:])


def test_pivots_that_no_factorization_gives_are_errors():
    a, good = torch.eye(3), torch.tensor([1, 2, 3], dtype=torch.int32)
    model = compiled(lambda a, pivots: linalg.ldl_solve(a, pivots, a), (a, good))
    for bad in ([0, 2, 3], [1, 4, 3], [1, 2, -3], [-2, 2, -2]):
        with pytest.raises(aotc.Error, match="not one that ldl_factor could have given"):
            model(a, torch.tensor(bad, dtype=torch.int32))


@pytest.mark.parametrize("sizes", [(3, 2, 4, 9), (21, 2, 7, 32)], ids=["turned", "divided"])
def test_eigenvectors(sizes):
    model = compiled(linalg.eigh, (hard_matrices(sizes[0]),), [".??"])
    for a in map(hard_matrices, sizes):
        assert_is_eigh(a, *model(a.tril() + torch.full_like(a, torch.nan).triu(1)))
    for bad in (torch.nan, torch.inf):
        a[3, -1, 0] = bad
        with pytest.raises(aotc.Error, match="NaN or an infinity"):
            model(a)


@pytest.mark.parametrize(
    ("dtype", "size", "full"),
    [(torch.float64, 4, True), (torch.float64, 18, False), (torch.float32, 18, True)],
)
def test_singular_vectors(dtype, size, full):
    def matrices(rows, columns):
        return hard_matrices(max(rows, columns))[:-2, :rows, :columns].to(dtype)

    model = compiled(lambda a: linalg.svd(a, full), (matrices(size + 3, size),), [".??"])
    for shape in [(size + 3, size), (size, size + 3), (size, size), (2, 7)]:
        a = matrices(*shape)
        results = model(a)
        assert [x.shape for x in results] == [x.shape for x in linalg.svd(a, full)]
        assert_is_svd(a, *results)


def test_columns_in_other_units_keep_their_small_singular_values():
    torch.manual_seed(0)
    a = torch.randn(1100, 4) * torch.tensor([1e-4, 1e6, 2e-4, 1])
    model = compiled(linalg.svdvals, (a,))
    for x in (a, torch.randn(1100, 4)):
        assert_close(model(x), linalg.svdvals(x.double()).float(), rtol=1e-5, atol=0)


def test_groups_of_matrices_have_the_same_bits_on_any_threads(tmp_path):
    def program(a, b):
        return linalg.solve(a, b), linalg.qr(a).R, linalg.svdvals(a), linalg.matrix_exp(a)

    torch.manual_seed(0)
    args = randn(5, 80, 6, 6).mT, randn(80, 6, 2)
    path = tmp_path / "model.so"
    results = aotc.compile(export(program, args), target="native", output=path, threads=1)(*args)
    assert_close(results, program(*args), rtol=1e-9, atol=1e-9)
    assert_close(aotc.CompiledArtifact.load(path, threads=5)(*args), results, rtol=0, atol=0)


def test_what_follows_from_the_vectors():
    def program(a):
        low = a[:, :7] @ a[:7]
        return (
            *(*linalg.polar(a), linalg.matrix_sqrth(a.mT @ a), linalg.matrix_exp(a[:19])),
            *(linalg.pinv(low), linalg.matrix_rank(low)),
        )

    torch.manual_seed(0)
    check(program, (randn(24, 19),), rtol=1e-10, atol=1e-10)


def test_low_rank_approximations_recover_a_matrix_of_that_rank():
    torch.manual_seed(0)
    a = torch.randn(12, 3) @ torch.randn(3, 9)
    u, s, v = compiled(lambda a: torch.svd_lowrank(a, q=4), (a,))(a)
    assert_close((u * s) @ v.T, a)


def test_sizes_of_zero_and_one():
    def program(a):
        gram = a.mT @ a
        u, s, vh = linalg.svd(a)
        return u @ u.mT, s, vh @ vh.mT, linalg.eigh(gram).eigenvalues, *linalg.ldl_factor_ex(gram)

    for shape in [(0, 3), (3, 0), (1, 1), (0, 2, 2)]:
        check(program, (randn(*shape),))
