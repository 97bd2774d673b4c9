"""cuDNN's graphs, and the algorithms that a warm-up chooses."""

import functools
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import aotc

from ...helpers import oracle
from .cudnn_cases import TOLERANCES, assert_near, attend, convolutions
from .libraries import libraries_that_ran


def specials(device, dtype):
    """Neither the heuristic's algorithm nor the fastest loses NaN or infinity, or spreads them."""
    module, inputs, exact = convolutions(dtype, *(8, 6) if device.is_emulated else (64, 14))
    model = device.compile(oracle.export(module, inputs), libraries="required")
    for call in model, model.warm_up, model:
        assert_near(call(*inputs), exact)


def replica(device):
    """A saved model starts with the same algorithms, and so gives the same bits."""
    width = 8 if device.is_emulated else 256
    module = nn.Sequential(nn.Conv2d(width, width, 3), nn.ReLU(), nn.Flatten())
    module = module.append(nn.Linear(width * 25, width)).half()
    x = torch.randn(4, width, 7, 7).half()
    model = device.compile(oracle.export(module, (x,)), libraries="required")
    start = time.perf_counter()
    expected = model.warm_up(x)
    took = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "first"), Path(folder, "second")
        model.save(first, "unpacked")
        copy = aotc.CompiledArtifact.load(first)
        start = time.perf_counter()
        assert torch.equal(copy.warm_up(x), expected)
        again = time.perf_counter() - start
        copy.save(second, "unpacked")
        choices = (first / "choices.txt").read_text()
        assert choices.count("\n") == 2 and choices == (second / "choices.txt").read_text()
    return f"warmed up in {took:.2f} s, and with its choices in {again:.2f} s"


def fresh_outputs(device):
    """A warmed call is one graph and the step that writes the output, wherever that lies."""
    layers = [nn.Linear(32, 32), nn.Tanh()] * 3

    def program(x):
        y = x
        for layer in layers:
            y = layer(y) + x
        return y.sin()

    x = torch.randn(8, 32)
    model, uploaded = device.compile(oracle.export(program, (x,))), device.upload(x)
    kept = [model.warm_up(uploaded)]
    before = model.info().graph_launches
    kept += [model(uploaded) for _ in range(5)]
    assert model.info().graph_launches == before + 5
    for y in kept:
        oracle.assert_close(device.download(y), program(x), rtol=1e-4, atol=1e-4)


def attention(device, is_causal):
    """So long that cuDNN has it from the start. A warm-up may then prefer aotc's own kernel."""
    batch, heads, depth = (1, 2, 8) if device.is_emulated else (2, 4, 64)
    program = functools.partial(attend, heads=heads, is_causal=is_causal)
    x = torch.randn(batch, 1100, heads * (2 if is_causal else 3), depth)
    x = x.to(torch.bfloat16 if is_causal else torch.half)
    x[0, 7, 0, 0] = torch.nan
    model = device.compile(oracle.export(program, (x,)), libraries="required")
    exact = program(x.double())
    assert_near([model(x)], [exact])
    assert libraries_that_ran(model) == {"cuDNN"}
    assert_near([model.warm_up(x)], [exact])


def checks(device):
    for dtype in TOLERANCES:
        name = str(dtype).removeprefix("torch.")
        yield f"specials-{name}", functools.partial(specials, device, dtype)
    for check in replica, fresh_outputs:
        yield check.__name__, functools.partial(check, device)
    yield "fused_attention", functools.partial(attention, device, False)
    yield "fused_attention-causal", functools.partial(attention, device, True)
