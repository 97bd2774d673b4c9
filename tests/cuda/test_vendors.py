"""Which copies of cuBLASLt and cuDNN are opened, what they are given, and who runs each product."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import aotc
from oracle import assert_close, export

from . import emulated

load = aotc.CompiledArtifact.load
IMAGE = randn(2, 8, 6, 6)


def layers():
    torch.manual_seed(0)
    convolutions = nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8)
    return nn.Sequential(*convolutions, nn.Linear(4, 5)).requires_grad_(False)


@pytest.fixture(scope="module")
def network(emulator, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "network.so"
    aotc.compile(layers(), (IMAGE,), device="cuda", target="sm_80", output=path)
    return path


def without_variables(**others):
    unset = "AOTC_CUBLASLT", "AOTC_CUDNN", "VIRTUAL_ENV", "CONDA_PREFIX"
    return {name: value for name, value in os.environ.items() if name not in unset} | others


def test_the_environments_wheels_come_first_and_torch_still_imports(gpu, network):
    if importlib.util.find_spec("nvidia.cudnn") is None:
        pytest.skip("this torch came without NVIDIA's wheels")
    script = """
import sys, aotc
model = aotc.CompiledArtifact.load(sys.argv[1], vendor_libraries="required")
assert "torch" not in sys.modules
print(open("/proc/self/maps").read())
import torch
assert torch.backends.cudnn.version() >= 90000
"""
    command = [sys.executable, "-c", script, network]
    maps = subprocess.check_output(command, env=without_variables(), text=True)
    opened = {Path(path) for path in re.findall(r"/\S+/lib(?:cudnn|cublasLt)\.so\S*", maps)}
    assert len(opened) == 2 and all("nvidia" in path.parts for path in opened), opened


@pytest.mark.parametrize("how", ["installed", "active"])
def test_a_cpp_program_finds_the_wheels_too(gpu, network, tmp_path, how):
    packages = tmp_path / "lib/python3.13/site-packages"
    for wheel, name in ("cu13", "libcublasLt.so.13"), ("cudnn", "libcudnn.so.9"):
        (packages / "nvidia" / wheel / "lib").mkdir(parents=True)
        (packages / "nvidia" / wheel / "lib" / name).symlink_to(emulated.LIBRARY)
    program = shutil.copy(emulated.BUILD / "samples/run_model", tmp_path)
    folder = packages / "aotc/lib" if how == "installed" else tmp_path / "elsewhere/lib"
    folder.mkdir(parents=True)
    shutil.copy(emulated.BUILD / "loader/libaotc.so.1", folder)
    variables = {"VIRTUAL_ENV": str(tmp_path)} if how == "active" else {}
    environment = without_variables(LD_LIBRARY_PATH=str(folder), **variables)
    done = subprocess.run([program, network], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "own kernel" not in done.stderr, done.stderr


def test_info_says_who_ran_each_product(gpu, network, caplog):
    gpu["cudnn_declines"] = 1
    model = load(network)
    assert model.info().products == ()
    for _ in range(3):
        assert_close(model(IMAGE), layers()(IMAGE))
    convolution, linear = model.info().products
    assert (convolution.library, convolution.module) == ("cuDNN", "0")
    assert (convolution.library_runs, convolution.own_runs) == (0, 3)
    assert convolution.reason == "the library has no exact algorithm for it"
    assert (linear.library, linear.module, linear.reason) == ("cuBLASLt", "3", "")
    assert (linear.library_runs, linear.own_runs) == (3, 0)
    assert caplog.text.count("runs on aotc's own kernel") == 1
    with pytest.raises(aotc.Error, match=r"cuDNN is required, but cannot run conv2d \("):
        load(network, vendor_libraries="required")(IMAGE)


def test_inspect_says_who_is_asked_and_profile_who_did(gpu, cli, network):
    summary = cli("inspect", network).stdout
    for kernel, runner in ("convolution", "cuDNN"), ("matmul", "cuBLASLt"), (r"\w+", "aotc"):
        assert re.search(rf"{kernel}_\d+ +{runner} ", summary), summary
    for setting, runners in ("seed=1", {"cuDNN"}), ("cudnn_declines=1", set()):
        arguments, env = ("profile", network, "--calls=1"), {"EMULATED_CUDA": setting}
        launches = json.loads(cli(*arguments, "--json", env=env).stdout)["launches"]
        assert {launch["run_by"] for launch in launches} == {"aotc", "cuBLASLt"} | runners
        assert "run by" in cli(*arguments, env=env).stdout


def test_relu_after_cudnn_keeps_nan(gpu, network):
    image = IMAGE.clone()
    image[1, 2, 0, 0] = torch.nan
    assert_close(load(network, vendor_libraries="required")(image), layers()(image))


WEIGHT = randn(3, 3, 2, 2)


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x: F.conv2d(x, WEIGHT, padding="same"),
        lambda x: F.conv2d(x, WEIGHT, padding="same", dilation=(3, 2)),
        lambda x: F.conv_transpose2d(x, WEIGHT, padding=2),
        lambda x: F.conv2d(x.contiguous(memory_format=torch.channels_last).sin()[1:], WEIGHT),
    ],
    ids=["uneven", "dilated", "negative", "misaligned"],
)
@pytest.mark.parametrize("dynamic", [None, ["..??"]])
def test_awkward_convolutions_reach_cudnn(gpu, tmp_path, convolve, dynamic):
    x = randn(3, 3, 5, 7)
    aotc.compile(
        export(convolve, (x,), dynamic), device="cuda", target="sm_80", output=tmp_path / "m"
    )
    model = load(tmp_path / "m", vendor_libraries="required")
    assert_close(model(x), convolve(x))
    assert [product.library_runs for product in model.info().products] == [1]


class Absorbing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.Linear(6, 6)
        self.register_buffer("mask", torch.tensor([0, 0, 0, 0, 0, -1e9]))

    def forward(self, x):
        scores = self.head(self.norm(self.conv(x)).relu())
        return scores + self.mask, x @ self.head.weight + self.mask


@pytest.mark.parametrize(("dtype", "precision"), [(torch.half, None), (torch.float, "float16")])
def test_stack_traces_change_no_code(gpu, tmp_path, dtype, precision):
    module, x = Absorbing().eval().to(dtype), IMAGE.to(dtype)
    program, code = export(module, (x,)), []
    for name in "traced", "bare":
        options = {"precision": precision, "dump": tmp_path / name}
        model = aotc.compile(program, device="cuda", target="sm_80", **options)
        code.append([path.read_text() for path in sorted((tmp_path / name).glob("*.ptx"))])
        assert_close(model(x), module(x), rtol=1e-2, atol=1e-2)
        for node in program.graph.nodes:
            for key in "stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn":
                node.meta.pop(key, None)
    assert code[0] == code[1] != []
