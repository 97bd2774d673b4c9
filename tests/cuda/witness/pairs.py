"""The same work as a program for aotc and as a kernel in Triton, whose estimates should agree."""

import dataclasses
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from .. import estimates
from ..find_toolkit import find
from . import kernels
from .launching import compile_for_sm_80, launch


class Function(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def forward(self, *inputs):
        return self.program(*inputs)


@dataclasses.dataclass
class Pair:
    program: Callable
    #: The kernel takes the result, these, and `numbers`. The result is as large as the first.
    inputs: tuple
    kernel: object
    grid: tuple
    numbers: tuple
    constants: dict

    @property
    def arguments(self):
        return torch.empty_like(self.inputs[0]), *self.inputs, *self.numbers

    def ours(self, gpu):
        exported = torch.export.export(Function(self.program), self.inputs)
        # A further launch may only give the result eager's layout.
        return estimates.estimate_call(gpu, exported, self.inputs, libraries="off")[0]

    def tritons(self, gpu):
        compiled = compile_for_sm_80(self.kernel, self.arguments, self.constants, {})
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(compiled.asm["ptx"])
            command = [find()[0] / "ptxas", "-v", f"-arch={estimates.TARGET}", "kernel.ptx"]
            report = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        with gpu.metering(estimates.SAMPLED_BLOCKS) as launches:
            launch(gpu, compiled, self.grid, self.arguments)
        (only,) = launches
        return estimates.Estimate(only, estimates.read_resources(report.stderr)[only.name])


def along_rows(what, program, dtype=torch.float16):
    rows, columns = 4096, 1024
    x = torch.randn(rows, columns).to(dtype)
    return Pair(
        program, (x,), kernels.along_rows, (rows,), (columns,), {"N": columns, "WHAT": what}
    )


def transpose(size=2048, tile=32):
    grid, x = (size // tile,) * 2, torch.randn(size, size)
    return Pair(
        lambda x: x.T.contiguous(), (x,), kernels.transpose, grid, (size, size), {"T": tile}
    )


def attention(heads=96, length=512, depth=64, tile=64):
    inputs = tuple(torch.randn(1, heads, length, depth).half() for _ in "qkv")
    grid, numbers = (length // tile, heads), (length, depth**-0.5)
    constants = {"D": depth, "T": tile, "CAUSAL": False}
    return Pair(F.scaled_dot_product_attention, inputs, kernels.attention, grid, numbers, constants)


PAIRS = {
    "softmax": lambda: along_rows("softmax", lambda x: x.softmax(-1)),
    "norm": lambda: along_rows("norm", lambda x: F.layer_norm(x, x.shape[-1:])),
    "cumsum": lambda: along_rows("cumsum", lambda x: x.cumsum(-1), torch.float32),
    "transpose": transpose,
    "attention": attention,
}
