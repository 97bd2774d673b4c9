"""The tests of factorizations, compiled for CUDA instead."""

import pytest

from e2e.operators.test_linalg import *  # noqa: F403

# These differ from the others only in what the CPU does, or in sizes that no kernel sees.
del test_groups_of_matrices_have_the_same_bits_on_any_threads, test_sizes_of_zero_and_one  # noqa: F821

pytestmark = pytest.mark.usefixtures("compile_for_gpu")
