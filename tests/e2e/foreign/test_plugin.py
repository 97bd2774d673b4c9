"""The command line with the libtorch plug-in: fallback, operator libraries and TorchScript."""

import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision

import aotc
from oracle import assert_close, export

OPERATORS = Path(__file__).parents[3] / "build/tests/e2e/foreign/libtest_operators.so"

pytestmark = pytest.mark.skipif(not OPERATORS.exists(), reason="`./dev test` builds the plug-in")


@pytest.fixture
def run(cli, tmp_path):
    """Runs model.so through `aotc run`, and returns its outputs."""

    def call(x, *options, **expectations):
        np.save(tmp_path / "x.npy", x.numpy())
        files = ["--inputs", tmp_path / "x.npy", "--outputs", tmp_path / "y.npz"]
        cli("run", tmp_path / "model.so", *files, *options, **expectations)
        if "fails" not in expectations:
            return [torch.from_numpy(y) for y in np.load(tmp_path / "y.npz").values()]

    return call


def saved(program, x, folder):
    torch.export.save(export(program, (x,)), folder / "model.pt2")
    return folder / "model.pt2"


def test_aten_operators_fall_back(cli, run, tmp_path):
    def program(x):
        roots = torch.linalg.eigvals(x[:3].t())
        powers = torch.logspace(0, 2j, 3, dtype=torch.complex128)
        return torch.logcumsumexp(roots * powers, 0).real, roots.abs()

    x = torch.randn(4, 3)
    log = cli("export", saved(program, x, tmp_path), "--allow-fallback").stderr
    assert "aten.linalg_eigvals.default\n    at " in log
    assert_close(run(x), program(x))

    run(
        x,
        env={"AOTC_TORCH_PLUGIN": "/absent.so"},
        fails=r"aten\.linalg_eigvals\.default: .*absent\.so",
    )
    source, library = tmp_path / "other.c", tmp_path / "other.so"
    source.write_text("unsigned long aoti_torch_abi_version(void) { return 0x0363UL << 48; }")
    subprocess.run(["clang-19", "-shared", "-fPIC", source, "-o", library], check=True)
    mismatch = r"built for torch 2\.\d+\.\d+, but .* is 3\.99\.0\n  help: .*\n.*-Dtorch="
    run(x, env={"LD_PRELOAD": os.fspath(library)}, fails=mismatch)


def test_custom_operators_come_from_a_library(cli, run, tmp_path):
    torch.ops.load_library(OPERATORS)
    sample = torch.ops.sample

    def program(x):
        y = x + 1
        sample.scale_(y[:, 1])
        return sample.exact(y.t()[1:]), sample.contiguous(y.t()[1:]), y

    x = torch.randn(4, 3)
    archive = saved(program, x, tmp_path)
    cli("export", archive, "--allow-fallback", fails=r"sample\.exact\.default: .*--op-library")
    cli("export", archive, "--op-library", "absent.so", fails="cannot load the operator library")
    cli("export", archive, "--op-library", OPERATORS)
    run(x, fails=r"sample\.scale_\.default: .*--op-library")

    y = program(x)[2]
    expected = [y.t()[1:] + 103, y.t()[1:] + 401, y]
    assert_close(run(x, "--op-library", OPERATORS), expected)
    assert_close(
        aotc.CompiledArtifact.load(tmp_path / "model.so", op_library=OPERATORS)(x), expected
    )


def scripted(module, folder, **inputs):
    # TorchScript knows operators by address, and an attribute may have that of one that is gone.
    for value in (x for layer in module.modules() for x in vars(layer).values() if not callable(x)):
        torch.jit._builtins._get_builtin_table().pop(id(value), None)
    with warnings.catch_warnings(action="ignore"):
        torch.jit._script.script(module).save(folder / "legacy.pt")
    np.savez(folder / "inputs.npz", **{name: x.numpy() for name, x in inputs.items()})
    return [folder / "legacy.pt", "--inputs", folder / "inputs.npz", "--target", "native"]


def test_a_torchscript_resnet_matches(cli, tmp_path):
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18()
    resnet(torch.randn(4, 3, 64, 64))  # Gives its batch norms statistics.
    resnet.eval()
    cli("export", *scripted(resnet, tmp_path, x=torch.randn(2, 3, 64, 64)))

    model = aotc.CompiledArtifact.load(tmp_path / "legacy.so")
    assert not model.metadata()["foreign_operators"]
    assert "layer1.0.conv1.weight" in model.metadata()["weights"]["parameters"][5]["names"]
    x = torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        expected = resnet(x)
    assert_close(model(x), expected, rtol=0, atol=1e-4 * expected.abs().max().item())


class Branching(torch.nn.Module):
    def forward(self, x, bias, scale: float = 2.0):
        if x.sum() > 0:
            x = x * scale + torch.tensor([1.0, 2.0])
        return {"sum": x + bias, "most": x.max()}


class Listing(torch.nn.Module):
    def forward(self, x):
        values: list[float] = x.tolist()
        return x * values[0]


def test_torchscript_reads_values_only_as_checks(cli, tmp_path):
    x = torch.ones(2)
    cli("export", *scripted(Branching(), tmp_path, bias=x, x=x))
    model = aotc.CompiledArtifact.load(tmp_path / "legacy.so")
    assert_close(model(3 * x, bias=-x), Branching()(3 * x, -x))
    with pytest.raises(aotc.Error, match=r"(?s)assumed during export.*test_plugin\.py:\d+"):
        model(-x, x)

    cli("export", *scripted(Branching(), tmp_path, x=x), fails="legacy.pt: --inputs lacks 'bias'")
    cli("export", *scripted(Listing(), tmp_path, x=x), fails="through the data pointer")
    cli("export", tmp_path / "legacy.pt", fails="TorchScript.*\n.*--inputs FILE")
