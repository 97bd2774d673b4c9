"""The model set on CUDA: small configurations against eager, and what they compile to."""

import collections
import functools
import re

import pytest

import aotc
import zoo
from e2e.test_models import assert_matches_eager

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


@functools.cache
def exported(name):
    model = zoo.load(name, small=True)
    return model, model.export()


@pytest.mark.parametrize("name", zoo.NAMES)
def test_small_configuration(name, libraries):
    model, program = exported(name)
    assert_matches_eager(model, program, model.other_sizes[:2])


@pytest.mark.parametrize("precision", [None, "bfloat16"])
def test_a_bert_layer_takes_eight_launches(precision):
    metadata = aotc.compile(exported("bert")[1], precision=precision).metadata()
    modules = [launch["module"] for launch in metadata["entries"][0]["launches"]]
    layers = collections.Counter(re.findall(r"^encoder\.layer\.(\d+)", "\n".join(modules), re.M))
    assert layers == {"0": 8, "1": 8}
