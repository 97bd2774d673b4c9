"""Products of 8 bits, GELU as an epilogue, and matrices whose sides are not aligned."""

import copy
import dataclasses
import itertools
import unittest
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from ...helpers import oracle
from . import speed
from .accuracy import assert_within_twice, error_of

FLOAT8 = torch.float8_e4m3fn


def rounded_rows(x, kind):
    """The codes of a matrix, and the scale of each row."""
    x = x.float()
    scales = x.abs().amax(-1, keepdim=True).clamp(min=1e-30) / (448 if kind == "fp8" else 127)
    steps = x / scales
    return steps.to(FLOAT8) if kind == "fp8" else steps.round().to(torch.int8), scales


class Quantized(nn.Module):
    """A linear layer as `--quantize` makes it for a GPU, in torch's own operators."""

    def __init__(self, layer, kind):
        super().__init__()
        codes, scales = rounded_rows(layer.weight.detach(), kind)
        self.kind, self.bias, self.dtype = kind, layer.bias, layer.weight.dtype
        self.codes, self.scales = nn.Buffer(codes), nn.Buffer(scales)

    def forward(self, x):
        codes, scales = rounded_rows(x.flatten(0, -2), self.kind)
        if self.kind == "int8":
            y = torch._int_mm(codes, self.codes.T) * scales * self.scales.T
        elif x.is_cuda:
            y = torch._scaled_mm(
                codes, self.codes.T, scales, self.scales.T, out_dtype=torch.bfloat16
            )
        else:
            # Older releases have no scales by row on a CPU.
            one = scales.new_ones(())
            y = torch._scaled_mm(codes, self.codes.T, one, one, out_dtype=torch.float32)
            y = y * scales * self.scales.T
        return (y if self.bias is None else y + self.bias).to(self.dtype).view(*x.shape[:-1], -1)


def quantized(module, kind):
    module = copy.deepcopy(module)
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, Quantized(layer, kind))
    return module


class Gated(nn.Module):
    """The blocks of a Llama that have no attention."""

    def __init__(self, width, inner, layers):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.RMSNorm(width, eps=1e-6),
                    nn.Linear(width, inner, bias=False),
                    nn.Linear(width, inner, bias=False),
                    nn.Linear(inner, width, bias=False),
                ]
            )
            for _ in range(layers)
        )

    def forward(self, x):
        for norm, gate, up, down in self.blocks:
            y = norm(x)
            x = x + down(F.silu(gate(y)) * up(y))
        return (x,)


def require(device, kind):
    if kind == "fp8" and device.capability < 89:
        raise unittest.SkipTest("this GPU has no float8")
    return {"target": "sm_89"} if kind == "fp8" and device.target == "sm_80" else {}


def layer(device, kind, dtype, libraries):
    """Any number of rows, of any size, and columns that leave some over."""
    depth, columns = (48, 37) if device.is_emulated else (1040, 1029)
    module = nn.Linear(depth, columns).to(dtype)
    x = (torch.randn(67, depth) * torch.logspace(-1, 3, 67)[:, None]).to(dtype)
    program = oracle.export(module, (x,), ["n."])
    model = device.compile(program, libraries, quantize=kind, **require(device, kind))
    exact = copy.deepcopy(module).float()(x.float())
    theirs = Quantized(module, kind)(x)
    for rows in 1, 2, 17, 67:
        ours = error_of(model(x[:rows]), exact[:rows])
        note = assert_within_twice(ours, error_of(theirs[:rows], exact[:rows]))
    clean, spoiled = model(x), [3, 20, 66]
    x[3, 0], x[20, 7], x[66, -1] = torch.nan, torch.inf, -torch.inf
    y = model(x)
    assert not y[spoiled].isfinite().any(), "a NaN or an infinity was lost"
    y[spoiled] = clean[spoiled]
    assert torch.equal(y, clean), "one row changed another"
    return note


def gated(device, kind, is_own):
    """The option quantizes the model, or else the model does so itself."""
    width = 32 if device.is_emulated else 512
    module, x = Gated(width, 3 * width, 2), torch.randn(2, 35, width)
    exact, theirs = module(x), quantized(module, kind)
    options = require(device, kind) | ({} if is_own else {"quantize": kind})
    model = device.compile(oracle.export(theirs if is_own else module, (x,)), "required", **options)
    assert "cuda-extended-matmul" in model.metadata()["required_features"]
    return assert_within_twice(error_of(model(x), exact), error_of(theirs(x), exact))


def gelu(device, dtype, libraries):
    width = 16 if device.is_emulated else 256
    module = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh")).to(dtype)
    x = 3 * torch.randn(130, width, dtype=dtype)
    model = device.compile(oracle.export(module, (x,)), libraries)
    assert "cuda-extended-matmul" in model.metadata()["required_features"]
    exact = copy.deepcopy(module).double()(x.double())
    note = assert_within_twice(error_of(model(x), exact), error_of(module(x), exact))
    x[5, 1], x[77, 2] = torch.nan, torch.inf
    y = model(x)
    assert y[5].isnan().all() and not y[77].isfinite().any(), "a NaN or an infinity was lost"
    return note


def unaligned(device):
    module, x = nn.Linear(1027, 1029).half(), torch.randn(131, 1027).half()
    exact = copy.deepcopy(module).float()(x.float())
    model = device.compile(oracle.export(module, (x,)), "required")
    return assert_within_twice(error_of(model(x), exact), error_of(exact.half(), exact))


def checks(device):
    dtypes = "float32", "bfloat16", "float16"
    for (libraries, suffix), name in itertools.product([("required", ""), ("off", "-own")], dtypes):
        dtype = getattr(torch, name)
        for kind in "fp8", "int8":
            yield f"{kind}-{name}{suffix}", partial(layer, device, kind, dtype, libraries)
        if name != "float32":
            yield f"gelu-{name}{suffix}", partial(gelu, device, dtype, libraries)
    for kind in "fp8", "int8":
        yield f"{kind}-gated", partial(gated, device, kind, is_own=False)
        yield f"{kind}-gated-by-the-model", partial(gated, device, kind, is_own=True)
    yield "unaligned-product", partial(unaligned, device)


def builders(name, runner, batches, device, scratch):
    """As in speed.py. The peers quantize too, and only "aotc-half" does not."""
    kind = name.removeprefix("mlp-")
    torch.manual_seed(0)
    with torch.device(device.torch):
        width, inner, tokens = (32, 64, 16) if device.is_emulated else (2048, 8192, 128)
        module = Gated(width, inner, layers=2).requires_grad_(False)

    def build(batch):
        torch.manual_seed(batch)
        x = torch.randn(batch, tokens, width, device=device.torch)
        exact, narrow, x = module(x), copy.deepcopy(module).half(), x.half()
        if not runner.startswith("aotc"):
            built = speed.BUILDERS[runner](quantized(narrow, kind), (x,), device, scratch)
            return dataclasses.replace(built, exact=exact)
        options = {"quantize": kind} | require(device, kind) if runner == "aotc" else {}
        model = device.compile(torch.export.export(narrow.cpu(), (x.cpu(),)), "required", **options)
        argument = device.upload(x)
        return speed.Built(
            lambda: model.enqueue("forward", argument).outputs,
            exact=exact,
            artifact=model,
            inputs=(x.cpu(),),
        )

    return {batch: partial(build, batch) for batch in batches}
