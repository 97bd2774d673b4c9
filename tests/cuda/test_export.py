"""`aotc export --device cuda`: targets, the toolkit, and archives that were made for a GPU."""

import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch._subclasses import FakeTensorMode

import aotc
from oracle import Function, assert_close, export

SAMPLE = Path(__file__).parents[2] / "samples/mlp.pt2"
aten = torch.ops.aten


def described(cli, path):
    return json.loads(cli("inspect", path, "--json").stdout)


def test_default_targets_and_launches(emulator, cli, tmp_path):
    for name in "ab":
        cli("export", SAMPLE, "--device=cuda", "-o", tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    summary = cli("inspect", tmp_path / "a").stdout
    assert all(text in summary for text in ["sm_80, sm_90", "cublasLt", "4 launches per call"])


def test_inspect_compares_gpus_and_devices(emulator, cli, tmp_path):
    for name, target in ("ampere", "sm_80"), ("later", "sm_86,sm_90"):
        cli("export", SAMPLE, "--device=cuda", "--target", target, "-o", tmp_path / name)
    cli("export", SAMPLE, "-o", tmp_path / "cpu")

    def compare(new, old, fails):
        return cli("inspect", tmp_path / new, "--compatible-with", tmp_path / old, fails=fails)

    compare("later", "ampere", "no longer has a cubin for sm_80")
    assert "sm_86" not in compare("ampere", "later", "no longer has a cubin for sm_90").stderr
    compare("cpu", "ampere", "no longer a build for cuda")
    assert re.search(r"matmul_\d+ .* linear", cli("inspect", tmp_path / "ampere").stdout)


def test_every_kind_of_kernel_assembles_for_every_target(emulator, cli, tmp_path):
    def f(x, image, weight, ids):
        half = x.bfloat16()
        return (
            [F.scaled_dot_product_attention(y, y, y) @ y[0, 0].t() for y in (x, half)],
            F.conv2d(image, weight).softmax(1),
            (x.cumsum(-1), x.argsort(), half.index_add(2, ids, half)),
        )

    args = randn(1, 2, 40, 64), randn(1, 3, 8, 8), randn(32, 3, 3, 3), torch.arange(40)
    torch.export.save(export(f, args), tmp_path / "model.pt2")
    targets = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
    cli("export", tmp_path / "model.pt2", "--device=cuda", "--target", ",".join(targets[::-1]))
    assert described(cli, tmp_path / "model.so")["cuda_targets"] == targets


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device=cuda", "--target=sm_75"], "no target 'sm_75'; expected one of sm_80"),
        (["--target=sm_80"], "add --device cuda"),
        (["--precision=tf32"], "only a GPU has tf32"),
        (["--device=gpu"], "expected cpu or cuda"),
    ],
)
def test_options_for_another_device_are_refused(cli, tmp_path, options, message):
    cli("export", SAMPLE, *options, "-o", tmp_path / "model.so", fails=message)


def test_a_missing_or_failing_toolkit_says_how_to_install_one(cli, tmp_path):
    command = "export", SAMPLE, "--device=cuda", "-o", tmp_path / "model.so"
    for program in tmp_path / "absent", "/bin/false":
        cli(*command, env={"AOTC_PTXAS": str(program)}, fails="pip install nvidia-cuda-nvcc")
    assert not list(tmp_path.iterdir())


def test_tf32_is_only_by_choice(gpu):
    module, x = nn.Sequential(nn.Conv1d(32, 32, 1), nn.Linear(64, 64)), randn(2, 32, 64)
    for precision, (least, most) in {None: (0, 2e-6), "tf32": (2e-5, 2e-3)}.items():
        model = aotc.compile(export(module, (x,)), device="cuda", precision=precision)
        assert least <= (model(x) - module(x)).abs().max() < most


def exported_on_cuda(function, args):
    """As it would be on a machine with a GPU."""
    with FakeTensorMode():
        fakes = tuple(torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in args)
    program = torch.export.export(Function(function), fakes)
    program.example_inputs = None
    assert "cuda" in str(program.graph_module.print_readable(False, include_device=True))
    return program


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_device_arguments(gpu, device):
    def f(x):
        steps = torch.arange(x.shape[1], device=x.device)
        return (x + steps).cpu() + torch.ones(3), torch.eye(3).to(x.device) * 2

    x = randn(2, 3)
    assert_close(aotc.compile(exported_on_cuda(f, (x,)), device=device)(x), f(x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_cuda_attention_operators(gpu, device):
    def fused(q, k, v, bias):
        flash = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)
        efficient = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, scale=0.5)
        cudnn = aten._scaled_dot_product_cudnn_attention(q, k, v, bias, False)
        return flash[0], efficient[0], cudnn[0], flash[1], efficient[1].narrow(2, 0, 8)

    args = *(randn(2, 3, 8, 16).half() for _ in range(3)), randn(2, 3, 8, 8).half()
    q, k, v, bias = (x.float() for x in args)
    attend, scores = F.scaled_dot_product_attention, q @ k.transpose(2, 3)
    outputs = (
        attend(q, k, v, is_causal=True),
        attend(q, k, v, bias, scale=0.5),
        attend(q, k, v, bias),
    )
    causal = torch.full((8, 8), -torch.inf).triu(1)
    sums = (scores / 4 + causal).logsumexp(3), (scores / 2 + bias).logsumexp(3)
    model = aotc.compile(exported_on_cuda(fused, args), device=device)
    assert_close(model(*args), [*(x.half() for x in outputs), *sums], rtol=0, atol=4e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cuda_autocast_region(gpu, device, monkeypatch):
    def f(x, weight):
        with torch.autocast("cuda", torch.float16):
            y = F.linear(x, weight)
            return y, y.softmax(1)

    args = randn(5, 16), randn(8, 16)
    with monkeypatch.context() as patch:
        # Without a GPU, autocast would turn itself off.
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        program = exported_on_cuda(f, args)
    y = F.linear(*(x.half() for x in args))
    actual = aotc.compile(program, device=device)(*args)
    assert_close(actual, (y, y.float().softmax(1)), rtol=2e-3, atol=2e-3)
