"""What the vLLM plug-in does before it imports vLLM, which is not installed here."""

import os

import pytest

import aotc
from aotc._vllm import compiler


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    return compiler.register


@pytest.mark.parametrize("environment", [{}, {"AOTC_VLLM": "0"}, {"AOTC_VLLM": ""}])
def test_it_does_nothing_unless_asked(register, environment):
    os.environ.update(environment)
    register()
    assert os.environ.keys() - {"PYTEST_CURRENT_TEST"} == environment.keys()


def test_a_mistyped_setting_is_an_error(register):
    os.environ["AOTC_VLLM"] = "strcit"
    with pytest.raises(aotc.Error, match="'strcit'; expected 0, 1 or strict"):
        register()


def test_inductors_own_artifact_is_refused(register):
    os.environ.update(AOTC_VLLM="1", VLLM_USE_MEGA_AOT_ARTIFACT="1")
    with pytest.raises(aotc.Error, match="VLLM_USE_MEGA_AOT_ARTIFACT=1 is only for Inductor"):
        register()
