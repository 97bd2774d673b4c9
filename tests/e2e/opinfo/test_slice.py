"""A fixed part of the OpInfo run, with an entry or two for each family of operators."""

import pytest
import torch

from . import exceptions, verdicts
from .cases import Suite

SLICE = {
    "float32": """
        atan2 div.floor_rounding lgamma special.bessel_y1 special.legendre_polynomial_p isclose
        as_strided_scatter diag_embed hstack rot90 linspace resize_
        logsumexp var_mean linalg.vector_norm cummax gradient sort nanmedian nanquantile
        searchsorted nonzero masked_scatter histogram __getitem__ index_put take_along_dim
        index_reduce.amax multinomial linalg.lu_solve linalg.matrix_rank linalg.eigh
        einsum nn.functional.conv_transpose2d nn.functional.max_pool2d nn.functional.pad.circular
        nn.functional.cross_entropy nn.functional.group_norm
    """,
    "int64": "pow remainder triu_indices cumprod mode bincount repeat_interleave addmm",
    "bfloat16": "add nextafter sum index_add topk softmax",
    "complex64": "fft.hfft2 index_put std_mean",
    "float32-inplace": "floor_divide index_fill polygamma.polygamma_n_2",
    "float32-out": "cumsum kthvalue aminmax",
    "float32-dynamic": "unfold",
}


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("opinfo")


@pytest.mark.parametrize(
    ("suite", "entry"), [(suite, entry) for suite in SLICE for entry in SLICE[suite].split()]
)
def test_passes(cache, suite, entry):
    verdict = verdicts.judge(Suite(suite, cache), entry, "native")
    assert verdict.kind == verdicts.PASSED, verdict.detail


def test_vectors_may_differ_from_eagers_only_where_they_are_undefined():
    def judge(*results):
        kind = exceptions.Kind.VECTORS_AS_ROWS
        verdicts.assert_same_factorization(results, (u, s, vh), kind, rtol=1.3e-6, atol=1e-5)

    u, s, vh = torch.linalg.svd(torch.arange(6.0).view(3, 2))
    judge(-u, s, -vh)
    for wrong in [(-u, s, vh), (u * torch.tensor([1, 1, 1.001]), s, vh), (-u, -s, vh)]:
        with pytest.raises(AssertionError):
            judge(*wrong)


def test_what_is_missing_is_refused_by_name(cache):
    verdict = verdicts.judge(Suite("float32", cache), "linalg.eig", "native")
    assert verdict.kind == verdicts.REFUSED
    assert verdicts.refused_operators(verdict.detail) == ["aten.linalg_eig.default"]


@pytest.mark.parametrize("entry", ["linalg.eig", "linalg.eigvals"])
def test_what_is_missing_passes_with_fallback(cache, entry):
    verdict = verdicts.judge(Suite("float32", cache), entry, "native", allow_fallback=True)
    assert verdict.kind == verdicts.PASSED, verdict.detail
