"""Tests of what models mean, on any device, compiled for CUDA instead."""

import pytest

from e2e.test_control_flow import *  # noqa: F403
from e2e.test_errors import *  # noqa: F403
from e2e.test_float8 import *  # noqa: F403
from e2e.test_mutation import *  # noqa: F403
from e2e.test_narrow_weights import *  # noqa: F403
from e2e.test_numerics import *  # noqa: F403
from e2e.test_paged import *  # noqa: F403
from e2e.test_precision import *  # noqa: F403
from e2e.test_quantize import *  # noqa: F403
from e2e.test_quantized_models import *  # noqa: F403
from e2e.test_quantizing_operators import *  # noqa: F403
from e2e.test_sizes import *  # noqa: F403

# Calls may already be enqueued behind the one that fails, so on CUDA any failure needs a reset.
del test_a_failure_before_any_write_leaves_the_session_usable  # noqa: F821

pytestmark = pytest.mark.usefixtures("compile_for_gpu")
