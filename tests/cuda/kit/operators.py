"""The operator database, with tensors on the host. An entry fails only if it passes on the CPU."""

import functools
import os
import random
import unittest
from pathlib import Path
from unittest import mock

from ...e2e.opinfo import verdicts
from ...e2e.opinfo.cases import Suite

SUITES = ["float32", "bfloat16", "int64"]
PRODUCTS = ["*mm", "*mv", "matmul", "einsum", "tensordot", "*.linear", "*.bilinear", "*.conv*"]
TRANSFORMS = ["fft.*", "*stft"]
NO_LIBRARIES = {"AOTC_CUBLASLT": "", "AOTC_CUDNN": "", "AOTC_CUFFT": ""}


def check(device, suite, entry, libraries):
    with mock.patch.dict(os.environ, {} if libraries else NO_LIBRARIES):
        verdict = verdicts.judge(suite, entry, device.target)
    if verdict.kind == verdicts.PASSED:
        return
    # With another torch, an entry may be exported in a way that aotc does not handle at all.
    if verdicts.judge(suite, entry, "native").kind == verdict.kind:
        raise unittest.SkipTest(f"{verdict.kind} on the CPU too: {verdict.detail[:300]}")
    raise AssertionError(f"{verdict.kind}: {verdict.detail}")


def checks(device, plan):
    for name in SUITES:
        suite = Suite(name, Path(plan.scratch, f"opinfo-{os.getpid()}"))
        cases = [(entry, True) for entry in suite.entries()]
        if suite.dtype.is_floating_point:
            cases += [(entry, False) for entry in suite.entries(PRODUCTS + TRANSFORMS)]
        # If time runs out, every family has had a share.
        random.Random(0).shuffle(cases)
        for entry, libraries in cases[:10] if plan.rehearsal and not plan.patterns else cases:
            suffix = "" if libraries else "-own"
            yield (
                f"{entry}-{name}{suffix}",
                functools.partial(check, device, suite, entry, libraries),
            )
