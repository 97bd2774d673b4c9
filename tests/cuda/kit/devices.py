"""All that differs between a GPU and a rehearsal. Only the few lines of `Hardware` need a GPU."""

import contextlib
import math
import platform
import tempfile
from unittest import mock

import torch

import aotc

from .. import emulated


class Device:
    def compile(self, program, libraries="preferred", graphs=64, **options):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/model.so"
            aotc.compile(
                program, output=path, **{"device": "cuda", "target": self.target} | options
            )
            return aotc.CompiledArtifact.load(path, vendor_libraries=libraries, graphs=graphs)

    def is_usable(self):
        """A fault on the device spoils its context for good."""
        try:
            self.synchronize()
        except Exception:
            return False
        return True


class Hardware(Device):
    is_emulated = False
    torch = "cuda"

    def __init__(self):
        self.name = torch.cuda.get_device_name()
        self.capability = int("{}{}".format(*torch.cuda.get_device_capability()))
        known = self.capability in (80, 86, 89, 90, 100, 120)
        self.target = f"sm_{self.capability if known else 80}"
        torch.backends.cudnn.allow_tf32 = False

    def upload(self, x, offset=0):
        """Keeps the strides, and starts `offset` elements after an aligned address."""
        if x.is_cuda:
            return x
        size = offset + emulated.span(x.shape, x.stride())
        return x.new_empty(size, device="cuda").as_strided(x.shape, x.stride(), offset).copy_(x)

    def download(self, x):
        assert x.is_cuda
        return x.cpu()

    def overwrite(self, x, values):
        x.copy_(values)

    def moved(self, tensors, places):
        """The tensors' values in `places`, in the stream's order, if that can be done."""
        torch._foreach_copy_(places, tensors)
        return places

    def synchronize(self):
        torch.cuda.synchronize()

    def new_stream(self):
        """Makes a new stream this thread's, for a `with`."""
        return torch.cuda.stream(torch.cuda.Stream())

    def capture(self, call):
        """Returns a function that replays what `call` enqueues, and gives what it returned."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            pending = call()

        def replay():
            graph.replay()
            return pending

        return replay

    def torch_compiles_here(self):
        """For a `with`, in which FX graphs of tensors on `self.torch` are compiled for the GPU."""
        return contextlib.nullcontext()

    def kernel_times(self, call):
        """The name and the microseconds of each kernel that a call runs. One that a library
        launches early is charged from the end of the one before."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            call()
            self.synchronize()
        kernels = [x for x in trace.events() if x.device_type == torch.autograd.DeviceType.CUDA]
        times, last = [], -math.inf
        for kernel in sorted(kernels, key=lambda x: x.time_range.end):
            span = kernel.time_range
            times.append((kernel.name, span.end - max(span.start, last)))
            last = span.end
        return times


class Emulated(Device):
    """Torch runs on the CPU. Streams and captures are torch's, so they are only acted out."""

    is_emulated = True
    torch = "cpu"
    name = "A rehearsal on the emulated driver, whose times mean nothing"
    target = "sm_80"

    def __init__(self):
        self.gpu = emulated.install()
        self.capability = self.gpu["capability"]

    def upload(self, x, offset=0):
        return self.gpu.tensor(x, offset=offset)

    def download(self, x):
        self.gpu.drain()
        return x if torch.is_tensor(x) else self.gpu.cpu(x)

    def overwrite(self, x, values):
        self.gpu.drain()
        x.write(values)

    def moved(self, tensors, places):
        return tensors

    def synchronize(self):
        self.gpu.drain()
        assert not self.gpu["violations"], self.gpu.last_violation

    def new_stream(self):
        return contextlib.nullcontext()

    def capture(self, call):
        return call

    def torch_compiles_here(self):
        original = aotc._compile.compile

        def for_cuda(*arguments, **options):
            return original(*arguments, **options | {"device": "cuda", "target": self.target})

        return mock.patch.object(aotc._compile, "compile", for_cuda)

    def kernel_times(self, call):
        """Torch's operators stand in for kernels."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
            call()
            self.synchronize()
        return [(event.name, event.self_cpu_time_total) for event in trace.events()]


def open_device(plan):
    device = Emulated() if plan.rehearsal else Hardware()
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    plan.record(machine=f"{device.name} (sm_{device.capability}), {versions}.")
    return device
