"""The tests of complex tensors and Fourier transforms, compiled for CUDA instead."""

import pytest

from e2e.operators.test_complex import *  # noqa: F403
from e2e.operators.test_fourier import *  # noqa: F403

# Stages are the CPU's, and torch has no operators on the emulated GPU.
del test_the_passes_of_a_batch_are_one_kernel_whatever_the_threads  # noqa: F821
del test_what_has_no_complex_rule_is_refused_or_falls_back  # noqa: F821

# It is about our own kernels, which test_cufft.py tries at such lengths.
del test_passes_that_a_call_chooses  # noqa: F821

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


@pytest.mark.parametrize(("rows", "length"), [(19, 2 * 7 * 11), (3, 13 * 15), (1, 2 * 211)])
def test_fixed_lengths_without_cufft(gpu, rows, length):
    gpu["cufft_declines"] = 1
    test_fixed_lengths(rows, length)  # noqa: F405
