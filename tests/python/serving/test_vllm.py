"""The adaptor under the real classes of the vLLM that `./dev vllm` installs."""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch

import aotc

pytestmark = pytest.mark.vllm

LAYERS = 4
PIECES = "rank_0_0/backbone"
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}
# Root ignores permissions unless it gives that up.
AS_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


# vLLM implements the first itself. It runs the second through transformers, and keeps no index.
NATIVE, WRAPPED = "qwen3", "llama"


@dataclass
class Filled:
    """A model, and what its first replica gave. That one's cache has been moved to `cache`."""

    reference: Any
    work: Path
    cache: Path
    results: Any = None


def start_replica(filled, cache, **environment):
    results = filled.work / f"{cache.name}.json"
    script = Path(__file__).with_name("replica.py")
    environment["VLLM_CACHE_ROOT"] = str(filled.work / "root")
    finished = subprocess.run(
        [*AS_USER, sys.executable, script, filled.work / "model", cache, results],
        env=os.environ | ENVIRONMENT | environment,
        capture_output=True,
        text=True,
    )
    output = finished.stdout + finished.stderr
    return json.loads(results.read_text()) if finished.returncode == 0 else None, output


def fill(kind, work):
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
    counts = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": LAYERS}
    config = AutoConfig.for_model(kind, **sizes, **counts, initializer_range=0.1)
    model = AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(work / "model")

    filled = Filled(model.model, work, work / "moved")
    filled.results, output = start_replica(filled, work / "first", AOTC_VLLM="1")
    assert filled.results, output
    (work / "first").rename(filled.cache)
    return filled


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return fill(NATIVE, tmp_path_factory.mktemp(NATIVE))


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    return fill(WRAPPED, tmp_path_factory.mktemp(WRAPPED))


@pytest.fixture(params=["native", "wrapped"])
def filled(request):
    return request.getfixturevalue(request.param)


def handles_in(cache):
    index = ast.literal_eval((cache / PIECES / "vllm_compile_cache.py").read_text())
    return {key: entry["graph_handle"] for key, entry in index.items()}


def test_the_model_matches_transformers_at_every_size(filled):
    assert [len(states) for states in filled.results["states"]] == [8, 1, 2, 4, 19]
    for states in filled.results["states"]:
        expected = filled.reference(torch.arange(len(states))[None] * 3).last_hidden_state[0]
        torch.testing.assert_close(torch.tensor(states), expected)


def test_identical_pieces_are_compiled_once_and_wholly(filled, cli):
    # The first piece, the middle ones and the last, for any size and for 4.
    files = list((filled.cache / PIECES).glob("*.so"))
    assert filled.results["exports"] == len(files) == 3 * 2
    for file in files:
        assert not json.loads(cli("inspect", "--json", file).stdout).get("foreign_operators")


def test_handles_are_relative(native):
    handles = handles_in(native.cache).values()
    assert len(handles) == (LAYERS + 1) * 2
    assert {file for _, file in handles} == {x.name for x in (native.cache / PIECES).glob("*.so")}


def test_a_moved_read_only_cache_needs_no_compiler(filled):
    cache = shutil.copytree(filled.cache, filled.work / "read-only")
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    assert subprocess.run([*AS_USER, "touch", cache / "x"], capture_output=True).returncode != 0
    results, output = start_replica(filled, cache, AOTC_VLLM="strict", AOTC_COMPILER="/missing")
    assert results == filled.results | {"exports": 0}, output


def test_a_strict_miss_names_the_key_even_if_a_stale_handle_names_a_file(native):
    cache = shutil.copytree(native.cache, native.work / "stale")
    handles = handles_in(cache)
    (key, file), (_, other) = (handles[(4, 4), piece, "aotc"] for piece in (LAYERS, 0))
    (cache / PIECES / file).unlink()
    index = cache / PIECES / "vllm_compile_cache.py"
    index.write_text(index.read_text().replace(file, other))
    results, output = start_replica(native, cache, AOTC_VLLM="strict")
    assert results is None
    assert f"cache miss for {key} ({file})" in output


def test_the_plug_in_follows_the_settings(monkeypatch, caplog):
    monkeypatch.setattr(os, "environ", os.environ | ENVIRONMENT | {"AOTC_VLLM": "1"})
    from vllm.config import CompilationConfig, CompilationMode, VllmConfig
    from vllm.plugins import load_general_plugins

    def settled(**settings):
        return VllmConfig(compilation_config=CompilationConfig(**settings)).compilation_config

    monkeypatch.setattr("vllm.triton_utils.HAS_TRITON", True)  # As in replica.py.
    load_general_plugins()
    for config in settled(), settled(backend="inductor"), settled(mode=3):
        assert (config.mode, config.backend[:4]) == (CompilationMode.VLLM_COMPILE, "aotc")
        assert "none" in config.custom_ops
    assert "leave aotc out" not in caplog.text
    assert settled(mode=CompilationMode.DYNAMO_TRACE_ONCE).backend == "inductor"
    assert "leave aotc out" in caplog.text
    with pytest.raises(aotc.Error, match="ir_enable_torch_wrap is only for Inductor"):
        settled(ir_enable_torch_wrap=True)
