"""The slice of the OpInfo run, on CUDA. `./dev opinfo --target sm_80` runs all of it."""

import pytest

from e2e.opinfo import verdicts
from e2e.opinfo.cases import Suite
from e2e.opinfo.test_slice import SLICE


@pytest.mark.parametrize(
    ("suite", "entry"), [(suite, entry) for suite in SLICE for entry in SLICE[suite].split()[::2]]
)
def test_passes(gpu, tmp_path_factory, suite, entry):
    verdict = verdicts.judge(
        Suite(suite, tmp_path_factory.getbasetemp() / "opinfo"), entry, "sm_80"
    )
    assert verdict.kind == verdicts.PASSED, verdict.detail
