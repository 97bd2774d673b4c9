"""The loader, against the real driver and beside torch."""

import functools
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

import aotc

from ...helpers import oracle
from . import vendors
from .libraries import libraries_that_ran

WORDS, WIDTH = 50, 32


class Lookup(nn.Module):
    """Has a check of its indices, a library's matmul, a fused kernel and weights."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(WORDS, WIDTH)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))

    def forward(self, ids):
        return self.head(self.table(ids))


def ids(count=9, bad=False):
    found = torch.randint(WORDS, (count,))
    found[-1] += 1000 * bad
    return found


def lookup(device, **options):
    module = Lookup()
    return module, device.compile(oracle.export(module, (ids(),), ["n"]), **options)


def assert_right(device, result, expected):
    oracle.assert_close(device.download(result), expected, rtol=1e-4, atol=1e-4)


def assert_bad_index(action):
    try:
        action()
    except aotc.Error as error:
        assert error.code != aotc.Code.DEVICE and "index" in str(error), error
    else:
        raise AssertionError("a bad index was not reported")


def host_tensors(device):
    (module, model), x = lookup(device), ids()
    oracle.assert_close(model(x), module(x), rtol=1e-4, atol=1e-4)
    assert libraries_that_ran(model) == {"cuBLASLt"}
    return f"ran {model.info().device_target}"


def views(device):
    """Misaligned and transposed inputs, one of which is written."""

    def program(x, y):
        return x.add_(y).softmax(-1)

    x, y = torch.randn(2, 64, 64).unbind()
    model = device.compile(oracle.export(program, (x.clone(), y.clone())))
    written = device.upload(x, offset=1)
    result = model(written, device.upload(y.T, offset=3))
    assert_right(device, result, program(x, y.T))
    assert_right(device, written, x)


def ptx(device):
    if device.capability // 10 == 8:
        raise unittest.SkipTest("the cubin for sm_80 suits this GPU")
    (module, model), x = lookup(device, target="sm_80"), ids()
    assert_right(device, model(device.upload(x)), module(x))


def error_word(device):
    (module, model), x = lookup(device), ids()
    for _ in range(4):
        assert_bad_index(lambda: model(device.upload(ids(bad=True))))
        assert_bad_index(model.enqueue("forward", device.upload(ids(bad=True))).wait)
        assert_right(device, model(device.upload(x)), module(x))


def streams(device):
    """Of 16 threads, each on a stream of its own, only the one with a bad index fails."""
    module, model = lookup(device)

    @torch.no_grad()
    def work(thread):
        inputs = [ids(9 + thread % 3, bad=(thread, call) == (5, 3)) for call in range(8)]
        with device.new_stream():
            uploaded = [device.upload(x) for x in inputs]
            calls = [model.enqueue("forward", x) for x in uploaded]
            for x, call in zip(inputs, calls, strict=True):
                if x.max() >= WORDS:
                    assert_bad_index(call.wait)
                else:
                    assert_right(device, call.wait(), module(x))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def callers_graph(device):
    module, model = lookup(device)
    x = device.upload(ids())
    model(x)
    replay = device.capture(lambda: model.enqueue("forward", x))
    for bad in False, True, False:
        device.overwrite(x, values := ids(bad=bad))
        call = replay()
        device.synchronize()
        if bad:
            assert_bad_index(call.wait)
        else:
            assert_right(device, call.wait(), module(values))


def own_graphs(device, graphs):
    """Replays follow the addresses, the shapes and the weights."""
    module, model = lookup(device, graphs=graphs)
    kept = []
    for call in range(24):
        if call == 12:
            module = Lookup()
            model.load_weights(module.state_dict())
        x = ids(9 + call % 2)
        kept.append((uploaded := device.upload(x), model(uploaded), module(x)))
    for _, result, expected in kept:
        assert_right(device, result, expected)
    assert (model.info().graph_launches > 0) == (graphs > 0), model.info()


def warm_up(device):
    """A capture would make the other thread's waits for the whole device fail."""
    module, model = lookup(device)
    for count in 9, 40:
        model.warm_up(device.upload(ids(count)))
    calls, is_done = [], threading.Event()

    def keep_waiting():
        while not is_done.wait(1e-4):
            device.synchronize()

    with ThreadPoolExecutor(1) as pool:
        waits = pool.submit(keep_waiting)
        try:
            for x in [ids(count) for count in (9, 40) * 20]:
                calls.append((uploaded := device.upload(x), model(uploaded), module(x)))
        finally:
            is_done.set()
        waits.result()
    for _, result, expected in calls:
        assert_right(device, result, expected)


BEFORE_TORCH = """
import sys, numpy, aotc
image = numpy.ones((2, 8, 8, 8), "float32")
ours = aotc.CompiledArtifact.load(sys.argv[1], vendor_libraries="required")(image)
import torch
layers = torch.load(sys.argv[2], weights_only=False).to(sys.argv[3])
eager = layers(torch.from_numpy(image).to(sys.argv[3])).detach().cpu()
torch.testing.assert_close(torch.from_numpy(ours), eager, rtol=0, atol=5e-3)
"""


def before_torch(device):
    """The loader finds the libraries by itself, and torch can then use them too."""
    layers = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, 8))
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/model.so", f"{folder}/layers.pt"]
        device.compile(oracle.export(layers, (torch.ones(2, 8, 8, 8),))).save(files[0])
        torch.save(layers, files[1])
        command = [sys.executable, "-c", BEFORE_TORCH, *files, device.torch]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(40))

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


def branching(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), x[x > 0]


def agrees(device, program):
    calls = [(torch.randn(40) + shift,) for shift in (1, -1, 1, -1)]
    oracle.assert_agrees(device.compile(oracle.export(program, calls[0])), program, calls)


def checks(device, plan):
    for check in (
        host_tensors,
        views,
        ptx,
        error_word,
        streams,
        callers_graph,
        warm_up,
        before_torch,
    ):
        yield check.__name__, functools.partial(check, device)
    yield "own_graphs", functools.partial(own_graphs, device, 64)
    yield "no_graphs", functools.partial(own_graphs, device, 0)
    yield "state", functools.partial(agrees, device, Stateful())
    yield "control_flow", functools.partial(agrees, device, branching)
    yield from vendors.checks(device)
