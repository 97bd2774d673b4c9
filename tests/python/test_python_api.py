"""The Python package: compiling, loading, saving and calling."""

import collections
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import aotc

Result = collections.namedtuple("Result", ["scores", "extras"])
ROWS = {0: torch.export.Dim("rows", max=1 << 20)}


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x, features, scale=2.0, *, mask=None):
        scores = (self.head(x + features["items"][0]) * scale).masked_fill(mask[:, None], 0)
        return Result(scores, {"best": scores.amax(1), "nothing": None})


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, x):
        self.total.add_(x)
        x.mul_(2)
        return self.total + 0


def arguments(rows):
    features = {"items": [torch.randn(rows, 4)]}
    return (torch.randn(rows, 4), features, 2.0), {"mask": torch.arange(rows) % 3 == 0}


@pytest.fixture(scope="module")
def ranker():
    torch.manual_seed(0)
    return Ranker().requires_grad_(False)


@pytest.fixture(scope="module")
def model(ranker):
    shapes = {"x": ROWS, "features": {"items": [ROWS]}, "scale": None, "mask": ROWS}
    return aotc.compile(ranker, *arguments(3), dynamic_shapes=shapes, threads=2)


@pytest.fixture(scope="module")
def counter():
    return aotc.compile(torch.export.export(Counter(), (torch.ones(2),)))


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_a_call_has_the_modules_convention_and_structure(model, ranker, rows):
    args, kwargs = arguments(rows)
    expected = ranker(*args, **kwargs)
    result = model(*args, **kwargs)
    assert type(result) is Result
    assert_close(result, expected)
    assert_close(model(features=args[1], x=args[0], **kwargs), expected)
    assert_close(model.run("forward", *args, **kwargs), expected)


def test_any_strides_will_do_and_numpy_gives_numpy(model, ranker):
    x = torch.randn(4, 12).t()[1::2]
    item = torch.randn(4).expand(6, 4)
    mask = torch.arange(6) > 3
    expected = ranker(x, {"items": [item]}, mask=mask).scores
    assert_close(model(x, {"items": [item]}, mask=mask).scores, expected)
    scores = model(x.numpy()[::-1], {"items": [item.numpy()]}, mask=mask.numpy()[::-1]).scores
    assert isinstance(scores, np.ndarray)
    assert_close(torch.from_numpy(scores).flip(0), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"x": torch.ones(3, 4).double()},
            r"'x': expected float32\[s\d+, 4\], got float64\[3, 4\]",
        ),
        ({"x": torch.ones(3, 5)}, "dimension 1 must be 4"),
        ({"x": torch.ones(2, 4)}, "'features.items.0'.*dimension 0 of 'x', which is 2"),
        ({"x": torch.ones(3, 4, device="meta")}, "input 'x' is not a dense tensor with data"),
        ({"x": torch.ones(3, 4).to_sparse()}, "input 'x' is not a dense tensor with data"),
        ({"x": torch.ones(3, 4, dtype=torch.complex64)}, "input 'x': expected float32"),
        ({"x": np.ones((3, 4), ">f4")}, "input 'x': expected float32"),
        ({"x": [1.0]}, "input 'x': expected a tensor, got list"),
        ({"features": {"item": []}}, r"'features': expected dict with keys \['items'\]"),
        ({"scale": 3.0}, "'scale' was fixed at 2.0 by the export, got 3.0; export again"),
        ({"bias": 1}, r"no argument 'bias'.*forward\(x, features, scale, \*, mask\)"),
    ],
)
def test_a_wrong_input_is_named(model, change, message):
    (x, features, _), kwargs = arguments(3)
    with pytest.raises(aotc.Error, match=message) as error:
        model(**{"x": x, "features": features, **kwargs, **change})
    assert error.value.code == aotc.Code.BAD_INPUT


def test_scalars_go_in_and_out_and_guards_are_checked():
    class Blocks(nn.Module):
        def forward(self, x, n):
            return x.view(-1, 4) * n, x.shape[0] + n

    auto = torch.export.Dim.AUTO
    model = aotc.compile(Blocks(), (torch.ones(12), 3), dynamic_shapes=({0: auto}, auto))
    assert_close(model(torch.ones(20), 7), (torch.full((5, 4), 7.0), 27))
    with pytest.raises(aotc.Error, match=r"x.size\(0\) % 4(.|\n)*got float32\[21\]"):
        model(torch.ones(21), 7)


@pytest.mark.parametrize("format", ["binary", "unpacked"])
def test_a_saved_model_runs_without_torch_and_exits_cleanly(model, ranker, tmp_path, format):
    model.save(tmp_path / "model", format=format)
    script = """if True:
        import sys, threading, aotc, numpy as np
        model = aotc.CompiledArtifact.load(sys.argv[1], threads=2)
        x = np.ones((50_000, 4), np.float32)
        def call():
            return model(x, {"items": [x]}, mask=np.zeros(len(x), bool))
        result = call()
        print(*result.scores[-1])
        assert "torch" not in sys.modules
        threading.Thread(target=lambda: list(iter(call, None)), daemon=True).start()
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    expected = ranker.head(torch.full((4,), 2.0)) * 2
    assert_close(torch.tensor([float(word) for word in output.split()]), expected)


def test_load_takes_a_path_or_bytes_and_reports_what_it_chose(model, tmp_path):
    path = tmp_path / "model.so"
    model.save(path)
    loaded = aotc.CompiledArtifact.load(path.read_bytes(), threads=3)
    args, kwargs = arguments(2)
    assert_close(loaded(*args, **kwargs), model(*args, **kwargs), rtol=0, atol=0)
    info = loaded.info()
    assert (info.content_id, info.threads, info.calls) == (model.info().content_id, 3, 1)
    for source, options, code in [
        (path, {"format": "unpacked"}, aotc.Code.INCOMPATIBLE),
        (path.read_bytes()[:-1], {}, aotc.Code.CORRUPT),
        (tmp_path / "absent.so", {}, aotc.Code.IO),
    ]:
        with pytest.raises(aotc.Error) as error:
            aotc.CompiledArtifact.load(source, **options)
        assert error.value.code == code


def test_compile_passes_on_the_options_of_export(fixtures, tmp_path):
    options = {"target": ["x86-64-v2"], "compress": True, "source_info": False, "cache": False}
    archive, output = fixtures / "2.16.0" / "mlp.pt2", tmp_path / "out"
    model = aotc.compile(archive, output=output, format="unpacked", labels={"a": "b"}, **options)
    assert (model.info().target, model.info().format) == ("x86-64-v2", "unpacked")
    assert model.metadata()["labels"] == [{"key": "a", "value": "b"}]
    assert {"key": "source-info", "value": "no"} in model.metadata()["options"]
    assert (output / "weights.bin.zst").exists()


def test_compile_raises_what_the_compiler_says(fixtures):
    for call, message in [
        (lambda: aotc.compile(fixtures / "2.16.0" / "meta.pt2"), "it has no data"),
        (lambda: aotc.compile(nn.ReLU()), "needs example inputs"),
        (lambda: aotc.compile(nn.ReLU(), torch.ones(1)), "args must be a tuple"),
        (lambda: aotc.compile(42), "expected a path"),
    ]:
        with pytest.raises(aotc.Error, match=message):
            call()


def test_sessions_own_their_state_and_writes_reach_the_inputs(counter):
    first, second = counter.session(), counter.session()
    x = torch.tensor([1.0, 0.0, 2.0])[::2]
    assert first(x).tolist() == [2, 3]
    assert (x.tolist(), x._version) == ([2, 4], 1)
    assert first(x).tolist() == [4, 7]
    second.write("total", first.read("total") * 10)
    first.reset()
    assert [first(x).tolist(), second(x).tolist()] == [[5, 9], [48, 86]]
    with pytest.raises(aotc.Error, match="input 'x', but it is read-only"):
        first(np.broadcast_to(np.ones(2, np.float32), 2))


@pytest.mark.parametrize("convert", [torch.clone, lambda x: x.numpy().copy()])
def test_call_boxed_frees_each_input_before_the_call_ends(model, ranker, convert):
    (x, features, _), kwargs = arguments(5)
    inputs = [convert(value) for value in (x, features["items"][0], kwargs["mask"])]
    before, calls_when_freed = model.info().calls, []
    watched = inputs[0].untyped_storage() if torch.is_tensor(inputs[0]) else inputs[0]
    weakref.finalize(watched, lambda: calls_when_freed.append(model.info().calls))
    del watched
    scores, _ = model.call_boxed(inputs)
    assert (inputs, calls_when_freed) == ([], [before])
    assert_close(torch.as_tensor(scores), ranker(x, features, **kwargs).scores)


def test_an_input_that_only_a_loop_reads_is_donated_after_the_loop():
    class Repeat(nn.Module):
        def forward(self, x):
            start = (torch.tensor(0), torch.zeros(x.shape))
            return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x), start)[1]

    model = aotc.compile(Repeat(), (torch.ones(2),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    # So large that it is unmapped when it is freed.
    (result,) = model.call_boxed([np.ones(10_000_000, np.float32)])
    assert (result == 3).all()


def test_threads_and_forked_children_get_the_same_bits(model):
    args, kwargs = arguments(100_000)
    expected = model(*args, **kwargs).scores.numpy().tobytes()

    def matches(_=None):
        return model(*args, **kwargs).scores.numpy().tobytes() == expected

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(matches, range(8)))
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if matches() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_the_calls_for_a_gpu_are_ordinary_calls_on_the_cpu():
    model = aotc.compile(Counter(), (torch.ones(2),))
    assert model.warm_up(torch.ones(2)).tolist() == [2, 2]
    assert model.enqueue("forward", torch.ones(2)).wait().tolist() == [3, 3]
    assert model.info().device == "cpu"


def test_torch_can_give_a_call_all_its_memory():
    module = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 3)).requires_grad_(False)
    model = aotc.compile(module, (torch.ones(5, 4),), dynamic_shapes=(ROWS,))
    model._torch_memory = True
    for rows in 9, 0:
        x = torch.randn(4, rows).t()
        y = model(x)
        assert_close(y, module(x))
        assert y.resize_(1000).numel() == 1000
    assert model.info().scratch_bytes == 0
