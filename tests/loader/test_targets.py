"""Artifacts on other CPUs, under qemu-user. `./dev aarch64` builds the loader for that family."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from integer_layers import IntegerLayers, extreme_inputs

ROOT = Path(__file__).parents[2]
X86_RUNNER = ROOT / "build" / "tests" / "loader" / "targets" / "run_raw"
ARM_RUNNER = ROOT / "build-aarch64" / "tests" / "loader" / "targets" / "run_raw"


class Mixed(nn.Module):
    """Uses each kind of kernel, and has weights that take arithmetic to prepare."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv2d(3, 20, 3, padding=1),
            nn.BatchNorm2d(20),
            nn.SiLU(),
            nn.Conv2d(20, 20, 3, groups=20),
            nn.MaxPool2d(2),
        )
        self.conv[1].running_var.uniform_(0.5, 2)
        self.table = nn.Embedding(11, 20).half()
        self.first, self.second = (nn.Parameter(torch.randn(20, 20) / 4) for _ in range(2))
        self.head = nn.Linear(20, 37)

    def forward(self, image, ids):
        x = self.conv(image).flatten(2).transpose(1, 2) + self.table(ids).float()
        x = nn.functional.gelu(x @ (self.first.tanh() @ self.second.exp() / 20))
        heads = nn.functional.layer_norm(x, [20]).unflatten(2, (2, 10)).transpose(1, 2)
        x = nn.functional.scaled_dot_product_attention(heads, heads.sin(), heads, is_causal=True)
        y = self.head(x.transpose(1, 2).flatten(2))
        return y.log_softmax(2), y.cumsum(1), x.bfloat16().float()


class Case:
    def __init__(self, cli, folder):
        torch.manual_seed(0)
        self.cli, self.folder = cli, folder
        self.module = Mixed().eval().requires_grad_(False)
        self.inputs = (torch.randn(3, 3, 12, 12), torch.randint(11, (3, 25)))
        batch = {0: torch.export.Dim("batch")}
        program = torch.export.export(self.module, self.inputs, dynamic_shapes=(batch, batch))
        torch.export.save(program, folder / "model.pt2")
        safetensors.torch.save_file(self.module.state_dict(), folder / "weights.safetensors")

    def export(self, target):
        path = self.folder / (target or "default")
        if not path.exists():
            options = [
                "-o",
                path,
                "--format",
                "unpacked",
                *(["--target", target] if target else []),
            ]
            self.cli("export", self.folder / "model.pt2", *options)
        return path

    def run(self, command, artifact):
        return subprocess.run(
            [*command, artifact, self.folder / "weights.safetensors", self.folder / "saved"],
            input=b"".join(tensor.numpy().tobytes() for tensor in self.inputs),
            capture_output=True,
        )

    def check(self, command, artifact, target):
        result = self.run(command, artifact)
        assert (result.returncode, result.stderr.decode().splitlines()[-1]) == (
            0,
            f"ran on {target}",
        )
        assert weights_of(self.folder / "saved") == weights_of(artifact)
        expected = self.module(*self.inputs)
        flat = torch.frombuffer(bytearray(result.stdout), dtype=torch.float32)
        outputs = flat.split([tensor.numel() for tensor in expected])
        for got, wanted, tolerance in zip(outputs, expected, (1e-4, 1e-4, 2**-7), strict=True):
            assert (got - wanted.flatten()).abs().max() <= tolerance * wanted.abs().max()


def weights_of(artifact):
    return (artifact / "weights.bin").read_bytes()


def on_x86(cpu):
    return ["qemu-x86_64", "-cpu", cpu, X86_RUNNER]


def on_arm(cpu):
    return ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", ARM_RUNNER]


@pytest.fixture(scope="module")
def case(cli, tmp_path_factory):
    return Case(cli, tmp_path_factory.mktemp("targets"))


def test_the_default_artifact_runs_with_avx2_alone(case):
    case.check(on_x86("Haswell"), case.export(None), "x86-64-v3")


def test_x86_64_v2_runs_without_avx(case):
    case.check(on_x86("Nehalem"), case.export("x86-64-v2"), "x86-64-v2")


@pytest.mark.parametrize(
    ("cpu", "level"),
    [("core2duo", "x86-64"), ("SandyBridge", "x86-64-v2"), ("Haswell,-xsave", "x86-64-v2")],
)
def test_a_cpu_with_none_of_the_variants_gets_a_message(case, cpu, level):
    result = case.run(on_x86(cpu), case.export(None))
    assert result.returncode == 1
    assert f"code for x86-64-v4, x86-64-v3, and this CPU is {level};" in result.stderr.decode()


def test_an_older_build_host_makes_the_same_bytes(cli, fixtures, tmp_path):
    export = ["export", fixtures / "2.16.0" / "mlp.pt2", "--target", "x86-64-v4", "-o"]
    cli(*export, tmp_path / "here.so")
    cli(*export, tmp_path / "there.so", under=["qemu-x86_64", "-cpu", "Nehalem"])
    assert (tmp_path / "there.so").read_bytes() == (tmp_path / "here.so").read_bytes()


def test_aarch64_is_cross_compiled_over_the_same_weights(case):
    artifact = case.export("aarch64")
    assert b"AArch64" in subprocess.check_output(["readelf", "-h", artifact / "code.so"])
    assert weights_of(artifact) == weights_of(case.export(None))
    assert b"has code for aarch64" in case.run([X86_RUNNER], artifact).stderr


@pytest.mark.skipif(not ARM_RUNNER.exists(), reason="needs the loader that ./dev aarch64 builds")
def test_aarch64_runs(case):
    case.check(on_arm("cortex-a53"), case.export("aarch64"), "aarch64")


@pytest.mark.skipif(not ARM_RUNNER.exists(), reason="needs the loader that ./dev aarch64 builds")
@pytest.mark.parametrize(
    "option", ["--quantize=int8", "--quantize=int4-weights", "--precision=bfloat16"]
)
def test_each_of_arms_dot_products_gives_what_x86_does(cli, tmp_path, option):
    module, inputs = IntegerLayers(), extreme_inputs()
    torch.export.save(torch.export.export(module, inputs), tmp_path / "model.pt2")
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.safetensors")

    def results(command, target, disabled=""):
        cli("export", "model.pt2", option, "--target", target, "-o", target, cwd=tmp_path)
        printed = subprocess.run(
            [*command, target, "weights.safetensors", "saved"],
            input=b"".join(tensor.numpy().tobytes() for tensor in inputs),
            env=os.environ | {"AOTC_DISABLE_CPU_FEATURES": disabled},
            capture_output=True,
            check=True,
            cwd=tmp_path,
        ).stdout
        flat = torch.frombuffer(bytearray(printed), dtype=torch.float32)
        return flat.split([tensor.numel() for tensor in module(*inputs)])

    expected = results([X86_RUNNER], "x86-64-v3")
    for cpu, disabled in ("max", ""), ("max", "i8mm"), ("neoverse-n1", ""), ("cortex-a53", ""):
        got = results(on_arm(cpu), "aarch64", disabled)
        torch.testing.assert_close(got[:2], expected[:2], rtol=0, atol=0)
        # Arm's bfdot rounds its sums to odd.
        tolerance = 1e-3 if "bfloat16" in option else 0
        torch.testing.assert_close(got[2:], expected[2:], rtol=0, atol=tolerance)


def innermost_loops(function):
    code = [(int(at, 16), text) for at, text in re.findall(r"^ *(\w+):\t(.*)", function, re.M)]
    jumps = [(int(to[1], 16), at) for at, text in code if (to := re.match(r"j\w+ +(\w+) ", text))]
    loops = [(start, end) for start, end in jumps if start < end]
    for start, end in loops:
        if not any(start <= other < end for _, other in loops):
            yield "\n".join(text for at, text in code if start <= at < end)


@pytest.mark.parametrize(
    ("option", "each", "instruction"),
    [
        ([], 1, "vfmadd"),
        (["--quantize=int8"], 2, "vpdpbusd|vpmaddubsw"),
        (["--precision=bfloat16"], 1.5, "vdpbf16ps|vfmadd"),
    ],
)
def test_tiles_keep_their_sums_in_registers(cli, tmp_path, option, each, instruction):
    widths = [8, 16, 32, 48, 64, 80]
    model = nn.Sequential(*map(nn.Linear, widths, widths[1:]))
    torch.export.save(torch.export.export(model, (torch.ones(9, 8),)), tmp_path / "model.pt2")
    cli("export", tmp_path / "model.pt2", "--target", "x86-64-v3,x86-64-v4", *option)
    objdump = ["objdump", "--disassemble", "--no-show-raw-insn", tmp_path / "model.so"]
    functions = subprocess.check_output(objdump, text=True).split("\n\n")
    tiles = [function for function in functions if re.match(r"\w+ <tile_", function)]
    assert len(tiles) == 2 * each * len(widths[1:])
    for tile in tiles:
        # That leaves out the loops over what is left of a run.
        least = 24 if option else 16
        loops = [x for x in innermost_loops(tile) if len(re.findall(instruction, x)) >= least]
        assert loops
        assert not any(re.search(r"%[yz]mm\d+,\S*\(%r[sb]p\)", loop) for loop in loops), tile[:60]
