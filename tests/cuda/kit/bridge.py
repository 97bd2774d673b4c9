"""aotc within PyTorch, on its tensors, streams, allocator and captured graphs."""

import copy
import functools
import unittest

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import aotc

from ...helpers import oracle
from . import libraries

WIDTH = 64


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.mix(x.mT).mT.tanh()
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + F.gelu(self.out(attended.transpose(1, 2).flatten(2)))


def compiled(function, **options):
    from aotc._backend import backend  # The kit has no entry point.

    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def rows(device, length=24):
    return torch.randn(3, length, WIDTH, device=device.torch)


def assert_near(ours, eager):
    oracle.assert_close(ours, eager, rtol=0, atol=1e-4 * eager.abs().max().item())


def inference(device):
    """Each input is still being made on its stream when the call is enqueued."""
    module = Block().to(device.torch).eval()
    model = compiled(module, dynamic=True)
    device.synchronize()
    for length in 24, 7, 24, 70, 24:
        with device.new_stream():
            x = rows(device, length)
            for _ in range(200):
                x = x.roll(1, 1)
            assert_near(model(x), module(x))


def training(device):
    eager = Block().to(device.torch)
    ours = copy.deepcopy(eager)
    model = compiled(ours)
    for _ in range(3):
        x = rows(device)
        with torch.enable_grad():
            losses = [forward(x).square().mean() for forward in (model, eager)]
            torch.autograd.backward(losses)
        assert_near(*losses)
        for mine, theirs in zip(ours.parameters(), eager.parameters(), strict=True):
            assert_near(mine.grad, theirs.grad)
            for parameter in mine, theirs:
                parameter -= 0.1 * parameter.grad
                parameter.grad = None


def standalone(device):
    def function(x, weight, total):
        total.add_(x.sum(0))
        return (x @ weight).softmax(-1), total[0]

    x, weight = rows(device), torch.randn(WIDTH, WIDTH, device=device.torch) / 8
    ours, eager = torch.zeros(2, *x.shape[1:], device=device.torch).unbind()
    graph = make_fx(function, tracing_mode="symbolic")(x, weight, ours.clone())
    made = aotc.standalone_compile(graph, [x, weight, ours.clone()])
    for model in made, type(made).deserialize(made.serialize()):
        device.synchronize()
        with device.new_stream():
            results = model(x, weight, ours)
            for mine, theirs in zip(results, function(x, weight, eager), strict=True):
                assert_near(mine, theirs)


def captured(device):
    """Every replay sees its input, and draws a mask of its own."""
    layer = nn.Linear(WIDTH, WIDTH).to(device.torch)
    model, x = compiled(lambda x: F.dropout(layer(x), 0.5)), rows(device)
    model(x)
    device.synchronize()
    replay, masks = device.capture(lambda: model(x)), set()
    for _ in range(4):
        x.copy_(rows(device))
        result = replay()
        assert_near(result, 2 * layer(x) * (result != 0))
        assert 0.4 < (result != 0).float().mean() < 0.6
        masks.add(tuple((result != 0).flatten().tolist()))
    assert len(masks) == 4, "replays drew the same mask"


def foreign(device):
    """An operator that torch runs, between aotc's kernels and on their stream."""
    if device.is_emulated:
        raise unittest.SkipTest("torch cannot read the emulator's memory")

    def function(x):
        return torch.linalg.matrix_exp(x[:, :8, :8].sin() / 4).cos()

    with device.new_stream():
        x = rows(device)
        assert_near(compiled(function)(x), function(x))


def on_the_gpu(device, check):
    with device.torch_compiles_here(), libraries.expecting(are_used=True) as models:
        check(device)
    called = [model for model in models if model.info().calls]
    assert called and all(model.info().device_target for model in called), "it ran elsewhere"
    assert check is foreign or any(map(libraries.libraries_that_ran, called))


def checks(device, plan):
    for check in inference, training, standalone, captured, foreign:
        yield check.__name__, functools.partial(on_the_gpu, device, check)
