"""A process that builds one model for one runner, and then times or profiles it when asked to."""

import collections
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
import warnings

import torch

from . import decoding, devices, narrow, speed, tensor_files
from .accuracy import error_of
from .plan import DECODER, PEERS, QUANTIZED_MODELS, Plan

SECONDS_OF_A_TURN = 0.1


def warmed_up(build, runner):
    """Inductor folds the weights if it can, as aotc does."""
    from torch._inductor import config

    def attempt(freezing):
        with config.patch(freezing=freezing):
            built = build()
            for _ in range(4):
                built.call()
        return built

    if runner in PEERS[1:]:
        try:
            return attempt(freezing=True)
        except Exception:
            traceback.print_exc()
    return attempt(freezing=False)


def turn(built, device):
    """The median time of a step. The first call, which finds the GPU idle, is left out."""
    times = []
    end = time.perf_counter() + SECONDS_OF_A_TURN
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        built.call()
        device.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / built.steps


def profile(built, device, scratch):
    """The profiler sees every runner alike. Only aotc's own knows its operations and bytes."""
    device.kernel_times(built.call)  # The profiler's own start.
    traced = collections.defaultdict(lambda: [0, 0])
    for name, microseconds in device.kernel_times(built.call):
        traced[name][0] += 1 / built.steps
        traced[name][1] += microseconds / built.steps
    if built.artifact is None:
        return {"traced": traced}
    files = tensor_files.save_call(built.artifact, built.entry, built.inputs, scratch)
    command = [os.environ["AOTC_COMPILER"], "profile", *files, "--calls=5", "--json"]
    kernels = json.loads(subprocess.check_output(command))["kernels"]
    return {"traced": {} if device.is_emulated else traced, "kernels": kernels}


def describe(error):
    traceback.print_exc()
    return f"{type(error).__name__}: {error}"


@torch.no_grad()
def main(plan, name, runner, batches):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    device, scratch = devices.open_device(plan), f"{plan.scratch}/{os.getpid()}"
    about, built = {"model": name, "runner": runner}, {}
    try:
        maker = decoding if name == DECODER else narrow if name in QUANTIZED_MODELS else speed
        for batch, build in maker.builders(name, runner, batches, device, scratch).items():
            start = time.monotonic()
            built[batch] = warmed_up(build, runner)
            took = round(time.monotonic() - start, 1)
            error = error_of([device.download(x) for x in built[batch].call()], built[batch].exact)
            plan.record(**about, batch=batch, took=took, error=error)
    except Exception as error:
        problem = describe(error)
        for batch in batches:
            plan.record(**about, batch=batch, problem=problem)
        return
    print("ready", file=replies)
    for request, size in map(str.split, sys.stdin):
        batch = int(size)
        if request == "turn":
            print(turn(built[batch], device), file=replies)
            continue
        try:
            found = profile(built[batch], device, scratch)
        except Exception as error:
            found = {"problem": describe(error)}
        plan.record(profiled=[name, batch, runner], **found)
        print(0, file=replies)


if __name__ == "__main__":
    main(Plan.parse(sys.argv[1]), *sys.argv[2:4], [int(batch) for batch in sys.argv[4:]])
