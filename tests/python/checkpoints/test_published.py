"""Quantized checkpoints, against the floats that their own libraries make of them.

`./dev test -m slow` has the other variants, and compiles each for the emulated GPU too.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import aotc
from aotc._decoder import checkpoints, shards
from cuda.conftest import emulator, gpu  # noqa: F401
from small_models import ROOT, assert_decodes_as, feed

CASES = [
    *("gptq", "gptq-desc_act", "gptq-v2", "gptq-8", "gptq-channels", "gptq-conv1d", "gptq-experts"),
    *("awq", "awq-activations", "awq-experts"),
    *("packed", "packed-zeros", "packed-8", "packed-experts", "int8", "int8-zeros"),
    *("float8-tensors", "float8-channels", "float8-blocks", "float4"),
    *("fp8-tensors", "fp8-experts", "mxfp4"),
]
LARGE_CASES = [
    *("gptq", "gptq-32-desc_act", "gptq-8", "awq", "packed", "packed-32-zeros", "packed-experts"),
    *("int8", "float8-channels", "float4", "fp8", "mxfp4"),
]
QUICK = "awq", "fp8-experts"


def publish(folder, *flags):
    libraries = ROOT / "build-checkpoints"
    if not libraries.exists():
        pytest.skip("`./dev test` installs the libraries that make these checkpoints")
    paths = {"PYTHONPATH": f"{libraries}:{ROOT / 'tests/helpers'}"}
    script = Path(__file__).with_name("publish.py")
    subprocess.run([sys.executable, script, folder, *flags], env=os.environ | paths, check=True)
    return folder


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("published"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    yield (folder := publish(tmp_path_factory.mktemp("large"), "--large"))
    shutil.rmtree(folder)


def floats_of(folder):
    path = folder.with_name(f"{folder.name}.floats")
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def loaded(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    return checkpoints.load(
        config, torch.float32, lambda name: str(folder / name) if (folder / name).exists() else None
    )[0]


def compiled(folder, **options):
    with pytest.warns(UserWarning, match="has no tokenizer"):
        return aotc.compile_decoder(folder, capacity=32, **{"target": "native"} | options)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def assert_is_as_published(artifact, folder):
    assert_decodes_as(floats_of(folder), artifact)
    assert artifact.info().weight_bytes <= 1.15 * size_of(folder)


def changed(source, folder, settings=None, change=None):
    """A copy, with further settings and with `change` made to its tensors."""
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings or {}
    (folder / "config.json").write_text(json.dumps(config))
    if change:
        tensors = load_file(source / "model.safetensors")
        change(tensors)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("case", CASES)
def test_each_variant_is_read_as_its_library_reads_it(published, case):
    ids = torch.arange(3, 20)[None]
    with torch.no_grad():
        expected = floats_of(published / case)(ids).logits
        torch.testing.assert_close(
            loaded(published / case)(ids).logits, expected, rtol=0, atol=1e-4
        )


@pytest.mark.parametrize(
    "case", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_it_agrees_and_is_not_widened(published, case):
    assert_is_as_published(compiled(published / case), published / case)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu(published, case, gpu):  # noqa: F811
    artifact = compiled(published / case, device="cuda", target="sm_80")
    assert_is_as_published(artifact, published / case)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("case", LARGE_CASES)
def test_the_whole_artifact_is_about_as_large_as_its_checkpoint(large, case, device, request):
    """With the default targets. `-rP` shows the sizes."""
    if device == "cuda":
        request.getfixturevalue("gpu")
    output = large / "model.so"
    with pytest.warns(UserWarning, match="has no tokenizer"):
        aotc.compile_decoder(large / case, block_size=16, device=device, output=output)
    size, ratio = size_of(large / case), output.stat().st_size / size_of(large / case)
    print(f"{case} on {device}: {ratio:.3f} times {size / 1e6:.1f} MB")
    # Any less, and its layers, which are alike, would have been stored once.
    assert 0.9 < ratio <= 1.15


def test_the_experts_of_gpt_oss_stay_in_four_bits(published):
    block, expected = (x(published / "mxfp4").model.layers[0].mlp for x in (loaded, floats_of))
    x = torch.randn(1, 9, 128, generator=torch.Generator().manual_seed(0))
    artifact = aotc.compile(block, (x,), target="native")
    torch.testing.assert_close(artifact(x)[0], expected(x)[0].detach(), rtol=0, atol=1e-4)
    assert artifact.info().weight_bytes <= 1.15 * sum(x.nbytes for x in block.parameters())


def test_a_bundle_hides_its_method_and_takes_a_checkpoint_of_the_same(published):
    artifact = compiled(published / "gptq")
    assert_is_as_published(artifact, published / "gptq")
    assert b"quant" not in bytes(artifact.file("config.json"))

    artifact.load_weights(published / "gptq-retrained")
    assert_decodes_as(floats_of(published / "gptq-retrained"), artifact)
    with pytest.raises(aotc.Error, match="these weights are not the model's"):
        artifact.load_weights(floats_of(published / "gptq").half().state_dict())
    reordered = load_file(published / "gptq-retrained/model.safetensors")
    reordered[f"{DOWN}.g_idx"] = reordered[f"{DOWN}.g_idx"].flip(0)
    with pytest.raises(aotc.Error, match="g_idx does not put the inputs in groups"):
        artifact.load_weights(reordered)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["gptq-experts", "float8-tensors", "awq-activations"])
def test_external_weights_come_from_the_checkpoint_itself(published, case):
    artifact = compiled(published / case, weights="external")
    artifact.load_weights(published / case)
    assert_decodes_as(floats_of(published / case), artifact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "options", "tolerance"),
    [
        ("gptq", {"quantize": "int8"}, 0.05),
        ("float4", {"quantize": "int8"}, 0.05),
        ("float8-channels", {"quantize": "int8"}, 0.05),
        ("float8-blocks", {"dtype": "bfloat16"}, 0.05),
        ("gptq-desc_act", {"dtype": "float16"}, 0.01),
    ],
)
def test_options_leave_its_codes_as_they_are(published, case, options, tolerance):
    artifact, ids = compiled(published / case, all_logits=True, **options), list(range(3, 20))
    expected = floats_of(published / case)(torch.tensor([ids])).logits
    assert (feed(artifact, "prefill", ids, 0) - expected).norm() < tolerance * expected.norm()
    assert artifact.info().weight_bytes <= 1.15 * size_of(published / case)


@pytest.mark.parametrize(
    ("case", "multiplies_bytes"),
    [
        pytest.param("float8-channels", True, marks=pytest.mark.slow),
        ("fp8-tensors", True),
        pytest.param("float8-blocks", False, marks=pytest.mark.slow),
    ],
)
def test_fp8_rounds_the_inputs_of_its_float8_layers(published, gpu, case, multiplies_bytes):  # noqa: F811
    options = {"device": "cuda", "target": "sm_89", "quantize": "fp8", "all_logits": True}
    artifact, ids = compiled(published / case, **options), list(range(3, 20))
    expected = floats_of(published / case)(torch.tensor([ids])).logits
    assert (feed(artifact, "prefill", ids, 0) - expected).norm() < 0.1 * expected.norm()
    assert artifact.info().weight_bytes <= 1.15 * size_of(published / case)
    modules = {product.module for product in artifact.info().products}
    assert ("model.layers.0.mlp.down_proj" in modules) == multiplies_bytes


DOWN = "model.layers.0.mlp.down_proj"
EXPERT = "model.layers.0.mlp.experts.1.up_proj"


def setting(name, make):
    return lambda tensors: tensors.update({name: make(tensors.get(name))})


def without_scale(tensors):
    del tensors[f"{EXPERT}.weight_scale_inv"]
    tensors[f"{EXPERT}.weight"] = tensors[f"{EXPERT}.weight"].bfloat16()


@pytest.mark.parametrize(
    ("case", "settings", "change", "message"),
    [
        ("awq", {"quant_method": "hqq"}, None, "quant_method 'hqq', which is not supported"),
        ("awq", {"version": "gemv"}, None, "version 'gemv'"),
        ("gptq-v2", {"checkpoint_format": "marlin"}, None, "checkpoint_format 'marlin'"),
        ("gptq-v2", {"rotation": "hadamard"}, None, "sets rotation"),
        ("gptq-v2", {"group_size": 64}, None, "does not say how 16 scales cover 256 weights"),
        ("packed", {"format": "nvfp4-pack-quantized"}, None, "format 'nvfp4-pack-quantized'"),
        ("packed", {"transform_config": {"config_groups": {}}}, None, "sets transform_config"),
        ("packed", {"sparsity_config": {"format": "sparse-24-bitmask"}}, None, "sparsity_config"),
        (
            "gptq-v2",
            {},
            setting(f"{DOWN}.qzeros", lambda x: x[:, :12].contiguous()),
            "down_proj.weight is not supported: it has 3 bits",
        ),
        ("gptq-v2", {}, setting(f"{DOWN}.g_idx", lambda x: x // 2), "groups of uneven sizes"),
        ("gptq-v2", {}, setting(f"{DOWN}.bias", lambda _: torch.ones(128)), "that layer no bias"),
        (
            "awq",
            {},
            setting(f"{DOWN}.pre_quant_scale", lambda _: torch.ones(256)),
            "does not know what its pre_quant_scale does",
        ),
        ("int8", {}, setting(f"{DOWN}.weight", torch.Tensor.half), "its weight is torch.float16"),
        ("int8", {}, lambda x: x.pop(f"{DOWN}.weight_scale"), "it has no weight_scale"),
        ("fp8-experts", {}, without_scale, "must all be quantized alike"),
    ],
)
def test_what_is_not_supported_is_refused(published, tmp_path, case, settings, change, message):
    with pytest.raises(aotc.Error, match=message):
        aotc.compile_decoder(changed(published / case, tmp_path / "changed", settings, change))


def test_codes_that_do_not_fit_the_config_are_named(published, tmp_path):
    path = changed(published / "awq", tmp_path / "changed") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"intermediate_size": 192}))
    with pytest.raises(aotc.Error, match=r"down_proj.weight is \[128, 256\] in .* \[128, 192\]"):
        aotc.compile_decoder(path.parent)


def test_ranks_are_told_that_quantized_layers_stay_whole(published):
    model = loaded(published / "awq")
    model.tp_plan = {"model.layers.*.mlp.up_proj": "colwise_gather_output"}
    with pytest.raises(aotc.Error, match="2 ranks: the layers of a quantized checkpoint stay"):
        shards.Sharding(model, 2)
