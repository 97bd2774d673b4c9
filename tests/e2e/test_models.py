"""Real architectures against eager, each at three sizes other than the one it was exported at.

MiniLM runs pretrained. `./dev test -m pretrained` runs the others at full size too.
"""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import aotc
import zoo


def assert_matches_eager(model, program=None, sizes=None):
    artifact = aotc.compile(program or model.export())
    for size in sizes or model.other_sizes:
        inputs = model.make_inputs(size)
        with torch.no_grad():
            expected = tree_leaves(model.module(**inputs))
        for got, wanted in zip(tree_leaves(artifact(**inputs)), expected, strict=True):
            torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * float(wanted.abs().max()))


@pytest.mark.parametrize("name", zoo.NAMES)
def test_small_configuration(name):
    assert_matches_eager(zoo.load(name, small=True))


@pytest.mark.parametrize(
    "name",
    [
        name if name == "minilm" else pytest.param(name, marks=pytest.mark.pretrained)
        for name in zoo.NAMES
        if name != "mlp"
    ],
)
def test_full_size(name):
    assert_matches_eager(zoo.load(name))
