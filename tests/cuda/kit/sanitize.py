"""One kernel of each family under compute-sanitizer, called from the command line."""

import functools
import os
import re
import shutil
import subprocess
import unittest

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn, randn

import aotc.ops

from ...helpers import oracle
from . import tensor_files
from .accuracy import error_of

#: What each tool prints if it has watched the program and found nothing.
CLEAN = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}
#: How a host says that it allows no debugger on its GPU.
FORBIDDEN = (
    r"Device not supported|[Dd]ebugging .*(not supported|disabled)|[Ii]nsufficient permissions"
)


def attention(queries, keys, dtype):
    inputs = [randn(1, 2, length, 64, dtype=dtype) for length in (queries, keys, keys)]
    return F.scaled_dot_product_attention, inputs


def paged_attention():
    def ints(*values):
        return torch.tensor(values, dtype=torch.int32)

    caches = randn(2, 6, 16, 2, 64).bfloat16().unbind()
    tables = ints([4, 1, 2], [0, 5, 3]), ints(41, 19), ints(0, 1, 20)
    return aotc.ops.paged_attention, [randn(20, 4, 64).bfloat16(), *caches, *tables]


def quantized(rows, bits):
    return nn.Linear(96, 70), [randn(rows, 96)], {"quantize": f"int{bits}-weights"}


#: By name, a function that gives a program, its inputs, and perhaps options. No size fills a tile.
FAMILIES = {
    "loop": lambda: (lambda x, y: (x + y).tanh(), [randn(37, 132), randn(132)]),
    "transpose": lambda: (lambda x: x.mT.contiguous() + 1, [randn(3, 70, 45)]),
    "short-rows": lambda: (lambda x: x.softmax(-1), [randn(37, 300)]),
    "long-rows": lambda: (lambda x: x.square().sum(-1), [randn(2, 70_001)]),
    "columns": lambda: (lambda x: x.amax(0), [randn(301, 70)]),
    "gather": lambda: (nn.Embedding(50, 36), [torch.randint(50, (3, 41))]),
    "scatter": lambda: (
        lambda x, ids, y: x.index_add(0, ids, y),
        [randn(9, 33), torch.randint(9, (70,)), randn(70, 33)],
    ),
    "scan": lambda: (lambda x: x.cumsum(-1), [randn(3, 1501)]),
    "sort": lambda: (lambda x: x.sort().values, [randn(3, 701)]),
    "sort-merged": lambda: (lambda x: x.sort().values, [randn(1, 5001).double()]),
    "attention-float32": lambda: attention(70, 90, torch.float32),
    "attention-float16": lambda: attention(70, 90, torch.float16),
    "attention-split": lambda: attention(1, 700, torch.float16),
    "attention-paged": paged_attention,
    "matmul-float32": lambda: (torch.matmul, [randn(70, 45), randn(45, 67)]),
    "matmul-float16": lambda: (torch.matmul, [randn(70, 45).half(), randn(45, 67).half()]),
    "convolution": lambda: (nn.Conv2d(5, 70, 3, padding=1), [randn(2, 5, 9, 7)]),
    "int8-inputs": lambda: (nn.Linear(96, 70), [randn(37, 96)], {"quantize": "int8"}),
    "int8-row": lambda: quantized(1, 8),
    "int4-tile": lambda: quantized(70, 4),
}


def find_sanitizer():
    folders = [*os.get_exec_path(), "/usr/local/cuda/bin", "/usr/local/cuda/compute-sanitizer"]
    if found := shutil.which("compute-sanitizer", path=os.pathsep.join(folders)):
        return found
    raise unittest.SkipTest("the host has no compute-sanitizer")


def judge(tool, status, printed):
    """Raises unless the tool has watched the program and found nothing."""
    if forbidden := re.search(FORBIDDEN, printed):
        raise unittest.SkipTest(f"the host does not allow compute-sanitizer: {forbidden[0]}")
    assert status == 0 and CLEAN[tool] in printed, f"{tool}: {printed[:2000]}"


def run_watched(device, command):
    if device.is_emulated:  # The emulator checks every access itself, and fails the call.
        subprocess.run(command, check=True)
        return
    for tool in CLEAN:
        watched = [
            find_sanitizer(),
            f"--tool={tool}",
            "--error-exitcode=1",
            "--target-processes=all",
        ]
        done = subprocess.run([*watched, *command], capture_output=True, text=True)
        judge(tool, done.returncode, done.stdout + done.stderr)


def check(device, plan, name):
    program, inputs, *options = FAMILIES[name]()
    inputs, stem = tuple(x.clone() for x in inputs), f"{plan.scratch}/sanitize-{name}"
    model = device.compile(oracle.export(program, inputs), libraries="off", **dict(*options))
    files = tensor_files.save_call(model, "forward", inputs, stem)
    flags = ["--vendor-libraries=off", "--graphs=0", f"--outputs={stem}.out.safetensors"]
    run_watched(device, [os.environ["AOTC_COMPILER"], "run", *files, *flags])
    (result,) = load_file(f"{stem}.out.safetensors").values()
    # Other parts hold the kernels to their accuracy. This shows that they ran.
    assert error_of(result.float(), program(*inputs).float()) < (0.1 if options else 0.01)


def checks(device, plan):
    for name in FAMILIES:
        yield f"{name}-own", functools.partial(check, device, plan, name)
