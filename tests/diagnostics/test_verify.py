"""`aotc verify` and `--embed-test`. Each comparison starts torch afresh, so there are few."""

import copy
import ctypes
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torchao import quantization as ao

import aotc
from cuda import emulated
from oracle import export

NO_TORCH = {"AOTC_PYTHON": "/no/such/python"}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 24)
        self.down = nn.Linear(24, 8)
        self.register_buffer("shift", torch.full((24,), 2.0), persistent=False)

    def forward(self, x):
        y = self.up(x)
        y = torch.tanh(y)
        y = y * 1.25
        y = y + self.shift
        y = torch.sqrt(y)
        return x + self.down(y)


def line_of(code):
    """As a report quotes the line of this file that is `code`."""
    lines = [line.strip() for line in Path(__file__).read_text().splitlines()]
    return f"test_verify.py:{lines.index(code) + 1}: {code}"


def save(path, program, example, dynamic=None):
    torch.export.save(export(program, example, dynamic), path)
    return path


def save_net(path, net):
    return save(path, net, (torch.linspace(-1, 1, 40).view(5, 8),), ["b."])


def edited(archive, path, change):
    """A copy whose nodes, by name, have been through `change`."""
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                nodes = program["graph_module"]["graph"]["nodes"]
                change({n["outputs"][0].get("as_tensor", {}).get("name"): n for n in nodes})
                content = json.dumps(program)
            new.writestr(name, content)
    return path


def with_sigmoid(nodes):
    nodes["tanh_1"]["target"] = "torch.ops.aten.sigmoid.default"


def with_factor(factor):
    return lambda nodes: nodes["mul_1"]["inputs"][1].update(arg={"as_float": factor})


def with_code_of(artifact, other):
    """Gives an unpacked artifact another's code and sound checksums, as a faulty compiler would."""

    class Hash(ctypes.Structure):
        _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]

    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], Hash
    lines = (artifact / "manifest.txt").read_text().splitlines(keepends=True)[:-1]
    lines[1] = (other / "manifest.txt").read_text().splitlines(keepends=True)[1]
    digest = "".join(lines).encode()
    for _ in range(2):
        made = xxh3(digest, len(digest))
        digest = made.high.to_bytes(8) + made.low.to_bytes(8)
    (artifact / "manifest.txt").write_text("".join([*lines, f"checksum {digest.hex()}\n"]))
    shutil.copy(other / "code.so", artifact)


@pytest.fixture(scope="module")
def verify(aotc_executable):
    """Returns the checks by name, and asserts that the exit status agrees with them."""

    def run(*arguments, env=None):
        result = subprocess.run(
            [aotc_executable, "verify", "--json", "--threads=1", *arguments],
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        fails = any(check["status"] in ("failed", "not_run") for check in report["checks"])
        assert (result.returncode, report["passed"]) == (int(fails), not fails), result.stderr
        return {check["name"]: check for check in report["checks"]}

    return run


@pytest.fixture(scope="module")
def build(cli):
    def run(archive, *options, suffix=".so"):
        cli("export", archive, "--target=native", "-o", archive.with_suffix(suffix), *options)
        return archive.with_suffix(suffix)

    return run


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), Block())


@pytest.fixture(scope="module")
def archive(net, tmp_path_factory):
    return save_net(tmp_path_factory.mktemp("verify é") / "net.pt2", net)


@pytest.fixture(scope="module")
def artifact(archive):
    aotc.compile(archive, target="native", output=archive.with_suffix(".so"), embed_test=True)
    return archive.with_suffix(".so")


def assert_passed(check):
    assert check["status"] == "passed", check


def assert_blames(check, code, module, only=True):
    assert check["status"] == "failed", check
    assert (check["nodes"][0]["source"], check["nodes"][0]["module"]) == (line_of(code), module)
    assert len(check["nodes"]) == 1 or not only


def test_a_sound_artifact_passes_at_several_sizes(verify, artifact, archive):
    checks = verify(artifact, "--against", archive, "--check-finite")
    assert list(checks) == ["integrity", "test", "against", "finite"]
    for check in checks.values():
        assert_passed(check)
    assert checks["against"]["message"].startswith("9 calls agree")


def test_a_quantized_model_passes_and_its_changed_weight_is_found(verify, build, tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 32), nn.Linear(32, 8))
    ao.quantize_(net[3], ao.Float8WeightOnlyConfig())
    ao.quantize_(net[:3], ao.Int8DynamicActivationInt8WeightConfig())
    archive = save(tmp_path / "net.pt2", net, (torch.randn(5, 8),), ["?."])
    artifact = build(archive)
    assert_passed(verify(artifact, "--against", archive)["against"])

    net[2].weight.qdata.neg_()
    other = save(tmp_path / "other.pt2", net, (torch.randn(5, 8),), ["?."])
    check = verify(artifact, "--against", other)["against"]
    assert check["status"] == "failed" and "'2.weight.qdata'" in check["reason"], check


def test_a_changed_operator_is_found(cli, artifact, archive, tmp_path):
    faulty = edited(archive, tmp_path / "faulty.pt2", with_sigmoid)
    result = cli("verify", artifact, "--against", faulty, fails="output 'output_0' is")
    assert line_of("y = torch.tanh(y)") in result.stderr
    for row in "node      tanh_1 (aten.sigmoid.default)", "module    1", "has aten.tanh.default":
        assert row in result.stdout
    assert "\n  or" not in result.stdout


def test_a_changed_number_is_found(verify, artifact, archive, tmp_path):
    faulty = edited(archive, tmp_path / "faulty.pt2", with_factor(1.26))
    assert_blames(verify(artifact, "--against", faulty)["against"], "y = y * 1.25", "1")


def test_a_changed_constant_is_found(verify, artifact, net, tmp_path):
    other = copy.deepcopy(net)
    other[2].shift[3] += 1
    check = verify(artifact, "--against", save_net(tmp_path / "other.pt2", other))["against"]
    assert_blames(check, "y = y + self.shift", "2", only=False)
    assert "'2.shift'" in check["reason"]


def test_a_swapped_weight_is_found_and_its_test_is_not_replayed(
    verify, artifact, archive, net, tmp_path
):
    weights = copy.deepcopy(net.state_dict())
    weights["1.down.weight"][2, 5] += 0.5
    model = aotc.CompiledArtifact.load(artifact)
    model.load_weights(weights)
    model.save(tmp_path / "swapped.so")
    checks = verify(tmp_path / "swapped.so", "--against", archive)
    assert checks["test"]["status"] == "skipped"
    assert_blames(checks["against"], "return x + self.down(y)", "1.down")
    assert checks["against"]["reason"].endswith("other values for '1.down.weight'")


def test_wrong_code_fails_its_test_and_is_traced_to_its_launch(
    verify, build, artifact, archive, tmp_path
):
    aotc.CompiledArtifact.load(artifact).save(tmp_path / "net.aotc", format="unpacked")
    assert_passed(verify(tmp_path / "net.aotc", env=NO_TORCH)["test"])
    faulty = edited(archive, tmp_path / "faulty.pt2", with_factor(1.5))
    with_code_of(tmp_path / "net.aotc", build(faulty, "--format=unpacked", suffix=".aotc"))
    checks = verify(tmp_path / "net.aotc", "--against", archive)
    assert checks["test"]["status"] == checks["against"]["status"] == "failed"
    nodes = checks["against"]["nodes"]
    assert line_of("y = y * 1.25") in [node["source"] for node in nodes]
    assert {node["module"] for node in nodes} == {"1", "1.up"}


def test_a_nan_is_found_without_torch_and_exactly_with_it(verify, build, archive, tmp_path):
    faulty = edited(archive, tmp_path / "faulty.pt2", with_factor(100.0))
    check = verify(build(faulty), "--check-finite", env=NO_TORCH)["finite"]
    assert_blames(check, "y = torch.sqrt(y)", "1", only=False)

    checks = verify(faulty.with_suffix(".so"), "--against", faulty, "--check-finite")
    assert_blames(checks["finite"], "y = torch.sqrt(y)", "1")
    # Eager has the same NaNs, so the artifact is right.
    assert_passed(checks["against"])
    assert checks["against"]["nodes"] == checks["finite"]["nodes"]


def test_a_nan_is_traced_into_a_branch(verify, build, tmp_path):
    class Branch(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: (x - 2).sqrt(), lambda x: x.cos(), (x,)) + 1

    archive = save(tmp_path / "branch.pt2", Branch(), (torch.rand(4),))
    check = verify(build(archive), "--against", archive)["against"]
    assert_passed(check)
    assert [node["op"] for node in check["nodes"]] == ["aten.sqrt.default"]


def test_masks_are_finite_enough_and_bad_numbers_are_not(verify, build, tmp_path):
    def masked(x):
        y = x.masked_fill(x < 0.5, -torch.inf)
        return torch.cat([y, x], 1).softmax(1) @ y.exp().repeat(1, 2).T, 1 / x

    artifact = build(save(tmp_path / "masked.pt2", masked, (torch.rand(4, 6),)))
    assert_passed(verify(artifact, "--check-finite")["finite"])
    for value, message in (0, "output 'output_1' has an infinity"), (np.nan, "before the call"):
        np.save(tmp_path / "x.npy", np.full((4, 6), value, np.float32))
        check = verify(artifact, "--check-finite", "--inputs", tmp_path / "x.npy")["finite"]
        assert check["status"] == "failed"
        assert message in check["message"]


def test_a_mask_excuses_no_fault_beside_it(verify, build, tmp_path):
    def archive(name, function):
        def forward(x, mask):
            y = function(x) + mask * -1e9 + mask.roll(1) * -1e4
            return y, y.argmax(1)

        return save(tmp_path / name, forward, (torch.randn(4, 16), torch.arange(16) % 3 == 0))

    check = verify(build(archive("a.pt2", torch.sin)), "--against", archive("b.pt2", torch.tanh))
    assert "output 'output_0' is" in check["against"]["message"]
    assert_blames(check["against"], "y = function(x) + mask * -1e9 + mask.roll(1) * -1e4", "")


class Counter(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("totals", torch.zeros(2, 4))

    def forward(self, x):
        y = x * self.totals[0]
        x[:, 0] += 1
        self.totals[1].add_(self.step)
        return y


def test_a_fault_that_only_state_shows_is_found(verify, build, tmp_path):
    example = (torch.rand(3, 4),)
    artifact = build(save(tmp_path / "a.pt2", Counter(1.0), example))
    check = verify(artifact, "--against", save(tmp_path / "b.pt2", Counter(2.0), example))[
        "against"
    ]
    assert "state 'totals'" in check["message"]
    assert_blames(check, "self.totals[1].add_(self.step)", "")


class Awkward(nn.Module):
    """Has each thing that a plain comparison of outputs would get wrong."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.register_buffer("noise", torch.zeros(8))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, ids, x, twin, scale: int):
        torch._check(x.shape[0] % 4 == 0)
        y = self.table(ids).mean(1) * scale + x
        self.calls += 1
        self.noise += torch.randn(8)
        x.mul_(2)
        branch = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        return {
            "branch": branch * self.calls,
            "dropped": F.dropout(y.repeat(1, 64), 0.5, training=True),
            "noisy": y + self.noise,
            "picked": y[torch.rand_like(y) > 0.5],
            "cancelled": twin * twin - twin.flip(0) * twin.flip(0),
            "ties": (ids % 2).topk(2).indices,
            "half": (y.bfloat16() @ self.table.weight.bfloat16().T).softmax(1),
        }


def test_an_awkward_model_passes(verify, build, tmp_path):
    example = (torch.randint(11, (8, 5)), torch.randn(8, 8), torch.full((2,), 1.1), 3)
    archive = save(tmp_path / "a.pt2", Awkward(), example, ["??", "?.", ".", None])
    checks = verify(build(archive, "--embed-test", "--compress"), "--against", archive)
    assert_passed(checks["test"])
    assert_passed(checks["against"])
    compared, _, rough = checks["against"]["message"].partition("roughly")
    assert compared.count("ids=") == 3
    assert "'dropped'" in rough
    assert "'branch'" not in rough
    assert "'dropped'" in checks["test"]["message"].partition("roughly")[2]


def test_a_wrong_distribution_is_found(verify, build, tmp_path):
    def dropout(rate):
        def forward(x):
            return F.dropout(x.exp(), rate, training=True)

        return save(tmp_path / f"{rate}.pt2", forward, (torch.rand(64, 64),))

    check = verify(build(dropout(0.1)), "--against", dropout(0.5))["against"]
    assert "is random" in check["message"]
    assert_blames(check, "return F.dropout(x.exp(), rate, training=True)", "")


def test_a_bundle_with_external_quantized_weights(cli, verify, archive, net, tmp_path):
    save(tmp_path / "counter.pt2", Counter(1.0), (torch.rand(3, 4),))
    shutil.copy(archive, tmp_path)
    (tmp_path / "b.toml").write_text(
        'embed-test = true\nweights = "external"\nquantize = "int8-weights"\ntarget = ["native"]\n'
        '[entries.counter]\narchive = "counter.pt2"\n'
        '[entries.net]\narchive = "net.pt2"\nvariants = [{ input = [32, 8] }]\n'
    )
    cli("bundle", tmp_path / "b.toml")
    bundle, file = tmp_path / "b.so", tmp_path / "weights.safetensors"
    cli("verify", bundle, fails="exported with --weights external")

    weights = net.state_dict() | Counter(1.0).state_dict()
    safetensors.torch.save_file(weights, file)
    printed = cli("verify", bundle, "--weights-file", file, env=NO_TORCH).stdout
    assert "passed for counter" in printed
    assert "passed for net" in printed

    # Both sides get the file's weights, and the archive picks the entry point.
    safetensors.torch.save_file(weights | {"0.up.bias": torch.ones(24)}, file)
    checks = verify(bundle, "--weights-file", file, "--against", archive)
    assert (checks["test"]["entry"], checks["test"]["status"]) == ("net", "skipped")
    assert_passed(checks["against"])
    assert "input=32x8" in checks["against"]["message"]
    assert checks["against"]["message"].endswith("roughly: output 'output_0'")
    assert "is not the one" not in checks["against"]["message"]
    faulty = edited(archive, tmp_path / "faulty.pt2", with_factor(1.251))
    checks = verify(bundle, "--weights-file", file, "--against", faulty)
    assert "graph is not the one" in checks["against"]["message"]


def test_damage_fails(verify, artifact, tmp_path):
    content = bytearray(artifact.read_bytes())
    content[content.index(b'"input/0"')] ^= 1
    (tmp_path / "damaged.so").write_bytes(content)
    check = verify(tmp_path / "damaged.so")["integrity"]
    assert check["status"] == "failed"
    assert "checksum of test0.safetensors" in check["message"]


def test_what_cannot_be_compared_fails(cli, verify, artifact, archive, tmp_path):
    check = verify(artifact, "--against", archive, env=NO_TORCH)["against"]
    assert check["status"] == "not_run"
    assert "AOTC_PYTHON" in check["message"]

    (tmp_path / "torch.py").write_text("raise ImportError('it is not installed')")
    hidden = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    cli("verify", artifact, "--against", archive, env=hidden, fails="cannot import torch")
    cli("verify", artifact, "--against", tmp_path / "none.pt2", fails="none.pt2")
    other = save(tmp_path / "other.pt2", torch.neg, (torch.ones(5, 9),))
    cli("verify", artifact, "--against", other, fails=r"float32\[5, 9\]")

    (tmp_path / "old.so").write_text("kept")
    options = ("--embed-test", "-o", tmp_path / "old.so")
    cli("export", other, *options, env=NO_TORCH, fails="cannot embed a test")
    assert (tmp_path / "old.so").read_text() == "kept"


def test_inputs_with_nothing_to_check_are_wrong_usage(aotc_executable, artifact):
    words = [aotc_executable, "verify", artifact, "--sizes=input=2x8"]
    assert subprocess.run(words, capture_output=True).returncode == 2


@pytest.mark.skipif(not emulated.LIBRARY.exists(), reason=emulated.MISSING)
def test_cuda_needs_a_gpu_and_is_watched_on_the_emulator(cli, verify, archive, tmp_path):
    faulty = edited(archive, tmp_path / "faulty.pt2", with_factor(100.0))
    artifact = tmp_path / "gpu.so"
    cli("export", faulty, "--device=cuda", "--target=sm_80", "-o", artifact)
    no_gpu = {"AOTC_CUDA_DRIVER": str(tmp_path / "none.so")}
    assert_passed(verify(artifact, env=no_gpu)["integrity"])
    assert verify(artifact, "--against", faulty, env=no_gpu)["against"]["status"] == "not_run"

    checks = verify(artifact, "--against", archive, "--check-finite", env=emulated.ENVIRONMENT)
    assert_blames(checks["against"], "y = y * 1.25", "1")
    assert_blames(checks["finite"], "y = torch.sqrt(y)", "1", only=False)
