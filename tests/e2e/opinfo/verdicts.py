"""Compiles and runs an entry, and compares what comes out with eager's results."""

import contextlib
import importlib
import re
from typing import NamedTuple

import torch
from torch.testing._comparison import default_tolerances

import aotc

from . import exceptions
from .cases import fresh, is_inexact, widened

PASSED = "passed"
REFUSED = "refused"
CANNOT_EXPORT = "cannot export"
WRONG = "WRONG"
FAILED = "FAILED"  # A crash, a fault that the compiler noticed, or an error where eager has none.
KINDS = [PASSED, REFUSED, CANNOT_EXPORT, WRONG, FAILED]


class Verdict(NamedTuple):
    kind: str
    detail: str = ""


def refused_operators(message):
    return sorted(set(re.findall(r"^  (\w+\.[\w.]+)(?::|$)", message, re.MULTILINE)))


def device_of(target):
    return "cuda" if target and target.startswith("sm_") else "cpu"


def judge(suite, entry, target=None, allow_fallback=False):
    case = suite.case(entry)
    if "problem" in case:
        return Verdict(CANNOT_EXPORT, case["problem"])
    excuse = exceptions.find(suite, entry)
    device = device_of(target)
    if allow_fallback:
        # torch defines these operators at their first use, which a cached archive does not repeat.
        with contextlib.suppress(ImportError):
            importlib.import_module("torch.nn.modules.linear_cross_entropy")
    try:
        model = aotc.compile(
            suite.archive(entry),
            device=device,
            target=target,
            cache=False,
            threads=1,
            allow_fallback=allow_fallback,
        )
    except aotc.Error as error:
        return Verdict(FAILED if error.code == aotc.Code.INTERNAL else REFUSED, str(error))
    inputs = [fresh(sample["inputs"]) for sample in case["samples"]]
    try:
        outputs = model(inputs)
    except aotc.Error as error:
        return Verdict(FAILED, str(error))
    for number, sample in enumerate(case["samples"]):
        try:
            compare(outputs[number] + inputs[number], sample, case, excuse)
        except AssertionError as error:
            return Verdict(WRONG, f"sample {number}: {sample['text']}\n{error}")
    return Verdict(PASSED, "in dtype and shape only" if is_unpredictable(case) else "")


def is_unpredictable(case):
    return case["undefined"] or all(sample["random"] for sample in case["samples"])


def compare(actual, sample, case, excuse):
    expected = sample["expected"]
    assert len(actual) == len(expected), f"{len(actual)} results, not {len(expected)}"
    kind = excuse.kind if excuse else None
    count = len(expected) - len(sample["inputs"])
    for i, (ours, eager) in enumerate(zip(actual, expected, strict=True)):
        if not torch.is_tensor(eager):
            assert type(ours) is type(eager), f"{ours!r} is not {eager!r}"
            assert ours == eager or (ours != ours and eager != eager), f"{ours!r} is not {eager!r}"
            continue
        assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape), (
            f"{ours.dtype}{list(ours.shape)} is not {eager.dtype}{list(eager.shape)}"
        )
        if sample["random"] or case["undefined"]:
            continue
        granted = case["tolerances"].get(eager.dtype, (0, 0))
        rtol, atol = map(max, default_tolerances(eager.dtype), granted)
        try:
            torch.testing.assert_close(ours, eager, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError:
            if kind == exceptions.Kind.ROUNDING and sample["float64"] and is_inexact(eager):
                assert_as_accurate(ours, eager, sample["float64"][i], rtol, atol)
            elif kind in exceptions.VECTOR_KINDS and i < count:
                assert_same_factorization(
                    actual[:count], expected[:count], kind, rtol=rtol, atol=atol
                )
            elif kind in exceptions.VECTOR_KINDS:
                # An `out=` tensor holds what was returned.
                results = zip(actual[:count], expected[:count], strict=True)
                assert any(torch.equal(ours, a) and torch.equal(eager, e) for a, e in results)
            elif not (kind == exceptions.Kind.TIES and i and holds_values(ours, sample)):
                raise


def holds_values(positions, sample):
    """Whether, along some dimension, they are distinct and the input has eager's values there."""
    x, values = sample["inputs"][0], sample["expected"][0]
    if positions.dtype != torch.int64 or positions.shape != values.shape:
        return False
    for dim in range(x.dim()):
        spread = positions if positions.dim() == x.dim() else positions.unsqueeze(dim)
        with contextlib.suppress(RuntimeError):
            found = x.gather(dim, spread).reshape(values.shape)
            is_same = torch.allclose(found, values, rtol=0, atol=0, equal_nan=True)
            if is_same and spread.sort(dim).values.diff(dim=dim).all():
                return True
    return False


def assert_same_factorization(actual, expected, kind, **tolerances):
    """The values are eager's, the vectors are orthonormal, and their product is eager's too."""

    def parts(results):
        if len(results) == 2:
            results = [results[1], *results]
        left, values, right = (x.double() for x in results)
        return left, values, right.mT if kind == exceptions.Kind.VECTORS_AS_ROWS else right

    def product(left, values, right):
        count = values.shape[-1]
        return (left[..., :count] * values.unsqueeze(-2)) @ right[..., :count].mT

    left, values, right = parts(actual)
    torch.testing.assert_close(values, parts(expected)[1], **tolerances)
    torch.testing.assert_close(
        product(left, values, right), product(*parts(expected)), **tolerances
    )
    for vectors in (left, right):
        gram = vectors.mT @ vectors
        identity = torch.eye(gram.shape[-1], dtype=gram.dtype).expand_as(gram)
        torch.testing.assert_close(gram, identity, **tolerances)


def assert_as_accurate(ours, eager, exact, rtol, atol):
    """Each element is close to eager's, or no further from float64 than eager's worst is."""
    ours, eager, exact = widened(ours), widened(eager), widened(exact)
    worst = (eager - exact).abs().nan_to_num(0, 0, 0).max().item()
    fine = torch.isclose(ours, eager, rtol, atol, equal_nan=True)
    fine |= torch.isclose(ours, exact, rtol, max(atol, worst), equal_nan=True)
    error = (ours - exact)[~fine].abs()
    assert fine.all(), f"up to {error.max():.3g} from float64, where eager is within {worst:.3g}"
