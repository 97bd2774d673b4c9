"""Integer sums never saturate, and every processor gives the same. tests/loader tries Arm's."""

import re
import subprocess

import pytest
import safetensors.torch
import torch

from integer_layers import IntegerLayers, extreme_inputs
from oracle import export

EXTENSIONS = "avxvnni,avx512vnni,avx512bf16"
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
TARGETS = ["x86-64-v2", "x86-64-v3", *["x86-64-v4"] * HAS_AVX512]
OPTIONS = {
    "int8": (["--quantize", "int8"], 0.02),
    "int4": (["--quantize", "int4-weights"], 0.08),
    "bfloat16": (["--precision", "bfloat16"], 0.004),
}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    folder, module, inputs = tmp_path_factory.mktemp("sets"), IntegerLayers(), extreme_inputs()
    torch.export.save(export(module, inputs, ["n.", "n...", "n."]), folder / "model.pt2")
    named = dict(zip(("signed", "image", "x"), inputs, strict=True))
    safetensors.torch.save_file(named, folder / "inputs.safetensors")
    return folder, module(*inputs)


@pytest.mark.parametrize("kind", OPTIONS)
def test_every_instruction_set_gives_the_same(cli, case, kind):
    (folder, expected), (options, tolerance) = case, OPTIONS[kind]
    first = None
    for target in reversed(TARGETS):
        cli("export", "model.pt2", "--target", target, *options, cwd=folder)
        for disabled in "", EXTENSIONS:
            files = "--inputs", "inputs.safetensors", "--outputs", "outputs.safetensors"
            cli("run", "model.so", *files, cwd=folder, env={"AOTC_DISABLE_CPU_FEATURES": disabled})
            got = safetensors.torch.load_file(folder / "outputs.safetensors")
            got = [got[f"output_{i}"] for i in range(4)]
            first = first or got
            assert torch.equal(got[0], expected[0])
            assert torch.equal(got[1], expected[1])
            for own, other, wanted in zip(got[2:], first[2:], expected[2:], strict=True):
                assert (own - wanted).norm() < tolerance * wanted.norm()
                assert (own - wanted)[:2, :2].abs().max() < 0.08 * wanted.abs().max()
                # The floats that follow the integers round differently without fused multiply-adds.
                is_exact = kind != "bfloat16" and target != "x86-64-v2"
                assert (own - other).abs().max() <= (0 if is_exact else 1e-5 * wanted.abs().max())


def test_an_artifact_has_code_for_each_extension_and_needs_none(cli, case):
    folder, _ = case
    cli("export", "model.pt2", "--quantize", "int8", "-o", "all.so", cwd=folder)
    code = subprocess.check_output(["objdump", "-d", folder / "all.so"], text=True)
    for pattern in r"vpdpbusd.*zmm", r"{vex} vpdpbusd.*ymm", r"vpmaddubsw.*ymm", r"vpmaddwd.*zmm":
        assert re.search(pattern, code), pattern
    files = "--inputs", "inputs.safetensors"
    cli("run", "all.so", *files, cwd=folder, under=["qemu-x86_64", "-cpu", "Haswell"])


def test_an_unknown_feature_is_named(cli, case):
    setting = {"AOTC_DISABLE_CPU_FEATURES": "avxvnni, vnni"}
    cli("export", "model.pt2", cwd=case[0], env=setting, fails="FEATURES has 'vnni'; expected")
