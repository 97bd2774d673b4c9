"""The sample of an encoder and a decoder, and its workflow."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml

import aotc
from small_models import ROOT, sample


def assert_translates_as(t5, model, ids, count):
    expected = t5.generate(
        ids, max_new_tokens=count, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    model.run("encoder", ids)
    tokens = expected.sequences[:, :1]
    for wanted in expected.logits:
        logits = model.run("decoder", tokens)["logits"]
        torch.testing.assert_close(logits, wanted, rtol=0, atol=1e-4 * wanted.abs().max())
        tokens = torch.cat([tokens, logits.argmax(-1, keepdim=True)], 1)
    assert torch.equal(tokens, expected.sequences)


def test_small_configuration(cli, tmp_path):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 97,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 48,
        "num_layers": 1,
        "num_heads": 4,
    }
    config = transformers.T5Config(**sizes, decoder_start_token_id=0)
    t5 = transformers.T5ForConditionalGeneration(config).eval()
    (tmp_path / "exported/tokenizer").mkdir(parents=True)
    sample("t5/export.py").export(t5, tmp_path / "exported")
    cli("bundle", shutil.copy(ROOT / "samples/t5/bundle.toml", tmp_path), "--target=native")
    model = aotc.CompiledArtifact.load(tmp_path / "exported/t5.so")
    for length in 128, 5:
        assert_translates_as(t5, model, torch.randint(2, 97, (1, length)), 6)


@pytest.mark.pretrained
def test_the_workflow_builds_a_bundle_of_t5_small_that_translates(aotc_executable, tmp_path):
    shutil.copytree(ROOT / "samples/t5", tmp_path / "samples/t5")
    workflow = yaml.safe_load((ROOT / "samples/t5/workflow.yml").read_text())
    scripts = {step.get("name"): step.get("run") for step in workflow["jobs"]["bundle"]["steps"]}
    path = f"{aotc_executable.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    for name in "Export", "Build", "Verify":
        env = os.environ | {"PATH": path, "GITHUB_SHA": "abc"}
        subprocess.run(["sh", "-ec", scripts[name]], cwd=tmp_path, env=env, check=True)

    model = aotc.CompiledArtifact.load(tmp_path / "t5.so")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    t5 = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    text = "translate English to German: The weather is nice today, so we will walk to the lake."
    assert_translates_as(t5, model, tokenizer(text, return_tensors="pt").input_ids, 32)
    assert "tokenizer/tokenizer.json" in model.files()
