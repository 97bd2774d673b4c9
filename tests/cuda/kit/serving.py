"""The kernels that serving a large decoder rests on, at its sizes: attention and narrow weights."""

import copy
import itertools
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from ...helpers import oracle
from ..paging import exact_attention, paged_inputs, paged_program
from .accuracy import assert_within_twice, error_of
from .long_rows import microseconds

#: Each request's length, and how many of its tokens are new.
BATCHES = {
    "one-long": [(8000, 1)],
    "many": [(1000, 1)] * 64,
    "mixed": [(2000, 2000), (3000, 500)] + [(700, 1)] * 60,
}
#: Batch, heads, length, depth, and whether it is causal.
ATTENTIONS = [(32, 12, 128, 64, False), (32, 12, 197, 64, False), (4, 32, 2048, 128, True)]


def paged(device, name):
    sizes, requests = (32, 8, 128), BATCHES[name]
    if device.is_emulated:
        sizes, requests = (4, 2, 32), [(n // 10, -(-new // 10)) for n, new in requests[:5]]
    model, inputs = (
        device.compile(oracle.export(*paged_program(*sizes))),
        paged_inputs(requests, *sizes),
    )
    uploaded = [device.upload(x) for x in inputs]
    exact = exact_attention(*[x.to(device.torch) for x in inputs])
    first = device.download(model(*uploaded))
    assert_within_twice(error_of(first, exact), error_of(exact.bfloat16(), exact))
    for _ in range(1 if device.is_emulated else 20):
        assert torch.equal(device.download(model(*uploaded)), first), "a result has changed"
    time = microseconds(device, lambda: model.enqueue("forward", *uploaded))
    return f"it takes {time:.1f} µs, with {2e-6 * inputs[1].nbytes:.0f} MB of cache"


def attention(device, shape, is_causal, libraries):
    """Of heads that lie side by side, as a linear layer leaves them."""

    def program(x):
        heads = x.permute(2, 0, 3, 1, 4)
        return (
            F.scaled_dot_product_attention(*heads, is_causal=is_causal).transpose(1, 2).flatten(2)
        )

    batch, heads, length, depth = (1, 1, shape[2] // 8, shape[3]) if device.is_emulated else shape
    x = torch.randn(batch, length, 3, heads, depth, device=device.torch).half()
    model, ours = device.compile(oracle.export(program, (x.cpu(),)), libraries), device.upload(x)
    model.warm_up(ours)
    exact = program(x.float())
    assert_within_twice(error_of(device.download(model(ours)), exact), error_of(program(x), exact))
    calls = lambda: model.enqueue("forward", ours), lambda: program(x)
    times = [microseconds(device, call) for call in calls]
    return "it takes {:.1f} µs, and eager's {:.1f}".format(*times)


def weights(device, bits):
    """Against the same codes in float32, where other kernels read them. Several layers make the
    weights outgrow the cache."""
    width, inner, layers = (128, 192, 1) if device.is_emulated else (4096, 8192, 2)
    sizes = itertools.pairwise([width, *[inner, width] * layers])
    module = nn.Sequential(
        *[nn.Linear(*sides, bias=False, dtype=torch.bfloat16) for sides in sizes]
    )
    x = torch.randn(70 if device.is_emulated else 2048, width).bfloat16()
    programs = [(module, x), (copy.deepcopy(module).float(), x.float())]
    model, wide = (
        device.compile(
            oracle.export(layers, (rows[:4].clone(),), ["n."]), quantize=f"int{bits}-weights"
        )
        for layers, rows in programs
    )
    module, notes = module.to(device.torch), []
    for count in 1, 8, 32, len(x) // 16, len(x):
        ours, theirs = device.upload(x[:count]), x[:count].to(device.torch)
        # Each layer rounds its input, its weights and its result.
        assert error_of(device.download(model(ours)), wide(x[:count].float())) < 2**-6
        calls = partial(model.enqueue, "forward", ours), partial(module, theirs)
        notes.append(
            "{}: {:.0f} and {:.0f}".format(count, *[microseconds(device, call) for call in calls])
        )
    return f"by rows, its µs and those of eager in bfloat16 are {'; '.join(notes)}"


def checks(device):
    for bits in 4, 8:
        yield f"weights-int{bits}", partial(weights, device, bits)
    for name in BATCHES:
        yield f"paged-{name}", partial(paged, device, name)
    for *shape, is_causal in ATTENTIONS:
        name = f"attention-{shape[2]}-keys"
        yield name, partial(attention, device, shape, is_causal, "preferred")
        yield f"{name}-own", partial(attention, device, shape, is_causal, "off")
