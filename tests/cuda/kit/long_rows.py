"""Reductions, scans and sorts of rows so few and so long that blocks have to share them."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from ...helpers import oracle

VOCABULARY = 128_256


def halves(*shape):
    return torch.randn(shape).half()


def image(*shape):
    return halves(*shape).contiguous(memory_format=torch.channels_last)


def distinct(*shape):
    """Eager's choice among equal keys is its own."""
    return torch.randperm(torch.Size(shape).numel()).view(shape).float()


def group_norm(x):
    return F.group_norm(x, 32)


#: Each program, what makes its input, the input's shape, and which dimension may be dynamic.
CASES = {
    "softmax": (lambda x: x.softmax(-1), torch.randn, (1, VOCABULARY), 1),
    "log-softmax": (lambda x: x.log_softmax(-1), halves, (32, VOCABULARY), 0),
    "argmax": (lambda x: x.argmax(-1), halves, (1, VOCABULARY), 1),
    "topk": (lambda x: tuple(x.topk(50)), distinct, (1, VOCABULARY), 1),
    "topk-batch": (lambda x: tuple(x.topk(50)), distinct, (32, VOCABULARY), 0),
    "sort": (lambda x: tuple(x.sort(stable=True, descending=True)), halves, (1, VOCABULARY), 1),
    "sort-wide": (
        lambda x: tuple(x.sort(stable=True)),
        lambda *n: distinct(*n).long(),
        (200_000,),
        0,
    ),
    "sort-short": (lambda x: tuple(x.sort(stable=True)), torch.randn, (512, 1000), 0),
    "cumsum": (lambda x: x.cumsum(-1), torch.rand, (1, VOCABULARY), 1),
    "cumsum-columns": (lambda x: x.cumsum(0), torch.rand, (16_384, 256), 0),
    "sum": (lambda x: x.sum(), torch.rand, (4096, 4096), 0),
    "sum-columns": (lambda x: x.sum(0), lambda *n: halves(*n).abs(), (16_384, 768), 0),
    "group-norm": (group_norm, halves, (1, 128, 128, 128), 2),
    "group-norm-channels-last": (group_norm, image, (2, 320, 64, 64), 2),
    "pool": (lambda x: x.mean((2, 3)), image, (32, 2048, 7, 7), 0),
}


def assert_agrees(outputs, program, x):
    """Within two roundings of the largest result, or 1e-5 of it, of what float64 gives."""
    exact = program(x.double() if x.is_floating_point() else x)
    for ours, wanted in zip(tree_leaves(outputs), tree_leaves(exact), strict=True):
        if not ours.is_floating_point():
            assert torch.equal(ours, wanted)
            continue
        share = max(torch.finfo(ours.dtype).eps, 1e-5)
        oracle.assert_close(ours.double(), wanted, rtol=0, atol=share * wanted.abs().max().item())


def microseconds(device, call):
    """Those of a call's kernels, in the quickest of a few calls."""
    return min(sum(time for _, time in device.kernel_times(call)) for _ in range(3))


def check(device, name, is_dynamic):
    program, make, shape, free = CASES[name]
    if device.is_emulated:
        shape = (max(shape[0] // 8, min(shape[0], 2)), *shape[1:])
    x = make(*shape)
    letters = "".join("?" if is_dynamic and d == free else "." for d in range(len(shape)))
    model = device.compile(oracle.export(program, (x,), [letters]))
    if is_dynamic:
        other = make(*[size + 3 * (d == free) for d, size in enumerate(shape)])
        assert_agrees(model(other), program, other)
    first, second = model(x), model(x)
    assert_agrees(first, program, x)
    oracle.assert_close(first, second, rtol=0, atol=0)
    ours, theirs = device.upload(x), x.to(device.torch)
    calls = lambda: model.enqueue("forward", ours), lambda: program(theirs)
    return "its kernels take {:.1f} µs, and eager's {:.1f}".format(
        *[microseconds(device, call) for call in calls]
    )


def checks(device):
    for name in CASES:
        yield f"rows-{name}", partial(check, device, name, False)
        yield f"rows-{name}-dynamic", partial(check, device, name, True)
