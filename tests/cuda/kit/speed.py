"""Builds the timed models for each runner. All get the same float16 module."""

import copy
import dataclasses
from collections.abc import Callable

import torch
from torch.export import Dim

import zoo


@dataclasses.dataclass
class Built:
    """A model that is ready for one batch size."""

    #: Enqueues the work, and returns its outputs.
    call: Callable
    #: What float32 gives.
    exact: object = None
    #: How many times a call runs the model.
    steps: int = 1
    #: For aotc: the artifact, and the entry point and the inputs to profile it with.
    artifact: object = None
    entry: str = "forward"
    inputs: tuple = ()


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


def positional(model):
    """The module of one of the zoo's models."""
    names = list(model.make_inputs(model.bench_size))
    return Positional(model.module, names).eval().requires_grad_(False)


def inputs_of(model, batch):
    torch.manual_seed(batch)
    return list(model.make_inputs((batch, *model.bench_size[1:])).values())


def half_model(name, batches, device):
    """Returns the module, and for each batch size its inputs and the outputs in float32."""
    model = zoo.load(name, small=True) if device.is_emulated else zoo.load_untrained(name)
    module = positional(model).to(device.torch)
    cases = {}
    for batch in batches:
        inputs = [x.to(device.torch) for x in inputs_of(model, batch)]
        cases[batch] = tuple(map(half, inputs)), module(*inputs)
    return module.to(dtype=torch.float16, memory_format=torch.channels_last), cases


def export(module, inputs, is_dynamic):
    """Dynamic sizes are the batch's, and the length of a text."""
    if not is_dynamic:
        return torch.export.export(module, inputs)
    sizes = [dict.fromkeys(range(1 if x.dim() == 4 else 2), Dim.DYNAMIC) for x in inputs]
    example = tuple(torch.cat([x[:1]] * 2) for x in inputs)
    return torch.export.export(module, example, dynamic_shapes=(tuple(sizes),))


def with_aotc(module, inputs, device, scratch, is_dynamic=False):
    # As it would be made where there is no GPU.
    on_host = tuple(x.cpu() for x in inputs)
    program = export(copy.deepcopy(module).cpu(), on_host, is_dynamic)
    model = device.compile(program, libraries="required")
    arguments = [device.upload(x) for x in inputs]
    model.warm_up(*arguments)
    return Built(
        lambda: model.enqueue("forward", *arguments).outputs, artifact=model, inputs=on_host
    )


def with_dynamic_aotc(module, inputs, device, scratch):
    return with_aotc(module, inputs, device, scratch, is_dynamic=True)


def with_eager(module, inputs, device, scratch):
    return Built(lambda: module(*inputs))


def with_aotinductor(module, inputs, device, scratch):
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    program = torch.export.export(module, inputs)
    model = aoti_load_package(aoti_compile_and_package(program, package_path=f"{scratch}.pt2"))
    return Built(lambda: model(*inputs))


def with_compile(module, inputs, device, scratch):
    torch.compiler.reset()
    model = torch.compile(module, mode="reduce-overhead", dynamic=False)
    return Built(lambda: model(*inputs))


BUILDERS = {
    "aotc": with_aotc,
    "aotc-dynamic": with_dynamic_aotc,
    "eager": with_eager,
    "aotinductor": with_aotinductor,
    "compile": with_compile,
}


def builders(name, runner, batches, device, scratch):
    """For each batch size, a function that gives a Built."""
    module, cases = half_model(name, batches, device)
    torch.backends.cudnn.benchmark = True

    def builder(inputs, exact):
        build = BUILDERS[runner]
        return lambda: dataclasses.replace(build(module, inputs, device, scratch), exact=exact)

    return {batch: builder(*case) for batch, case in cases.items()}
