"""Mixtures of experts, compiled for CUDA."""

import pytest
import torch

from e2e.test_experts import *  # noqa: F403
from e2e.test_experts import _seeded, block_of, first_of  # noqa: F401 (one is a fixture)
from oracle import assert_close, compiled

# These do not depend on the device.
del test_the_experts_of_transformers, test_the_report_names_what_stays_in_floats  # noqa: F821

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


@pytest.mark.parametrize("tokens", [1, 12])
def test_one_graph_serves_any_routing(gpu, tokens):
    block, inputs = block_of("gpt-oss", "grouped_mm"), torch.randn(6, 1, tokens, 32)
    model = compiled(block, (inputs[0],))
    for x in inputs[:-1]:
        model(x)
    with gpu.counting("kernel_launches", "graph_launches") as counts:
        result = model(inputs[-1])
    assert counts == {"kernel_launches": 0, "graph_launches": 1}
    assert_close(first_of(result), first_of(block(inputs[-1])), atol=1e-5, rtol=1e-4)
