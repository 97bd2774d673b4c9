"""A process that builds one model for one runner, and then times it whenever it is asked to.

Every runner gets the same float16 module and fixed shapes. A call ends when the GPU has finished.
"""

import copy
import os
import statistics
import sys
import time
import traceback
import warnings

import torch
from torch.utils._pytree import tree_leaves

import zoo

from . import devices
from .plan import Plan

SECONDS_OF_A_TURN = 0.1


class Positional(torch.nn.Module):
    """Takes and returns plain tuples, so that no runner spends time on structures."""

    def __init__(self, module, names):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs):
        outputs = self.module(**dict(zip(self.names, inputs, strict=True)))
        return (outputs,) if torch.is_tensor(outputs) else outputs.to_tuple()


def half(x):
    x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
    return x.half() if x.is_floating_point() else x


def half_model(name, batches, device):
    """Returns the module, and for each batch size its inputs and the outputs in float32."""
    model = zoo.load(name, small=True) if device.is_emulated else zoo.load_untrained(name)
    module = Positional(model.module, list(model.make_inputs(model.bench_size)))
    module = module.eval().requires_grad_(False).to(device.torch)
    cases = {}
    for batch in batches:
        torch.manual_seed(batch)
        inputs = model.make_inputs((batch, *model.bench_size[1:])).values()
        inputs = [x.to(device.torch) for x in inputs]
        cases[batch] = tuple(map(half, inputs)), module(*inputs)
    return module.to(dtype=torch.float16, memory_format=torch.channels_last), cases


def error_of(outputs, exact):
    """The length of the difference, as a share of that of the exact result."""
    pairs = zip(tree_leaves(outputs), tree_leaves(exact), strict=True)
    errors = [(x.to(wanted) - wanted).norm() / wanted.norm() for x, wanted in pairs]
    return torch.stack(errors).max().item()


def with_aotc(module, inputs, device, scratch):
    # As it would be made where there is no GPU.
    program = torch.export.export(copy.deepcopy(module).cpu(), tuple(x.cpu() for x in inputs))
    model = device.compile(program)
    arguments = [device.upload(x) for x in inputs]
    return lambda: model.enqueue("forward", *arguments).outputs


def with_eager(module, inputs, device, scratch):
    return lambda: module(*inputs)


def with_aotinductor(module, inputs, device, scratch):
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    program = torch.export.export(module, inputs)
    model = aoti_load_package(aoti_compile_and_package(program, package_path=f"{scratch}.pt2"))
    return lambda: model(*inputs)


def with_compile(module, inputs, device, scratch):
    torch.compiler.reset()
    model = torch.compile(module, mode="reduce-overhead", dynamic=False)
    return lambda: model(*inputs)


def build(runner, module, inputs, device, scratch):
    """Inductor folds the weights if it can, as aotc does. Returns the call, warmed up."""
    from torch._inductor import config

    def attempt(freezing):
        with config.patch(freezing=freezing):
            call = globals()[f"with_{runner}"](module, inputs, device, scratch)
            for _ in range(4):
                call()
        return call

    if runner in ("aotinductor", "compile"):
        try:
            return attempt(freezing=True)
        except Exception:
            traceback.print_exc()
    return attempt(freezing=False)


def turn(call, device):
    """The median time. The first call, which finds the GPU idle, is left out."""
    times = []
    end = time.perf_counter() + SECONDS_OF_A_TURN
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        device.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


@torch.no_grad()
def main(plan, name, runner, batches):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    device = devices.open_device(plan)
    calls = {}
    try:
        module, cases = half_model(name, batches, device)
        torch.backends.cudnn.benchmark = True
        for batch, (inputs, exact) in cases.items():
            start = time.monotonic()
            calls[batch] = build(runner, module, inputs, device, f"{plan.scratch}/{os.getpid()}")
            took = round(time.monotonic() - start, 1)
            error = error_of([device.download(x) for x in calls[batch]()], exact)
            plan.record(model=name, batch=batch, runner=runner, took=took, error=error)
    except Exception as error:
        for batch in batches:
            problem = f"{type(error).__name__}: {error}"
            plan.record(model=name, batch=batch, runner=runner, problem=problem)
        raise
    print("ready", file=replies)
    for line in sys.stdin:
        print(turn(calls[int(line)], device), file=replies)


if __name__ == "__main__":
    main(Plan.parse(sys.argv[1]), *sys.argv[2:4], [int(batch) for batch in sys.argv[4:]])
