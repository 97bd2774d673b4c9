import gc
import re
from pathlib import Path

import numpy
import pytest
import torch
from torch.testing import assert_close

import aotc


def compiled(function, **keywords):
    return torch.compile(function, backend="aotc", fullgraph=True, **keywords)


def loaded_artifacts():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if "aotc-model" in line})


def test_dynamic_sizes_share_one_artifact_and_results_are_as_eagers(exports):
    def function(x, weight):
        y = (x @ weight).relu()
        return y.t(), y[:, ::2], x.unsqueeze(0), y.sum(1, keepdim=True).t(), x.size(0) * 2

    fast, weight = compiled(function, dynamic=True), torch.randn(4, 6)
    for rows in (3, 5, 17):
        x = torch.randn(rows, 4)
        result = fast(x, weight)
        assert_close(result, function(x, weight), check_stride=True)
        assert result[0].data_ptr() == result[1].data_ptr()
        assert result[2].data_ptr() == x.data_ptr()
    assert len(exports) == 1


def test_graphs_are_cached_on_structure_dtypes_sizes_and_strides(exports):
    def first(a):
        return a.sin() + 1

    def second(other):
        renamed = other.sin()
        return renamed + 1

    x = torch.randn(3, 3)
    compiled(first, dynamic=False)(x)
    assert_close(compiled(second, dynamic=False)(x + 1), first(x + 1))
    assert len(exports) == 1
    for count, other in enumerate([x.double(), x[:2], x.t()], start=2):
        assert_close(compiled(second, dynamic=False)(other), first(other), check_stride=True)
        assert len(exports) == count
    for scale in (2.0, 3.0):  # These differ only in a constant's contents.
        function = eval(f"lambda x: x * torch.tensor([1.0, 1.0, {scale}])")
        assert_close(compiled(function)(x), function(x))


def test_operators_that_are_not_native_fall_back():
    @torch.library.custom_op("aotc_test::add_into", mutates_args=["total"])
    def add_into(total: torch.Tensor, x: torch.Tensor) -> None:
        total.add_(x)

    def function(x, total):
        add_into(total[1:], torch.linalg.eigvals(x[:4].diag() * 2).abs())
        return x.to(torch.float8_e5m2).float() + total.sum()

    x, expected, actual = torch.randn(6), torch.ones(5), torch.ones(5)
    assert_close(compiled(function)(x, actual), function(x, expected))
    assert_close(actual, expected)
    with pytest.raises(Exception, match="eig"):
        compiled(lambda x: torch.linalg.eigvals(x.diag()), options={"allow_fallback": False})(x)


def test_as_strided_sees_the_storage_around_an_input():
    def function(x):
        return x.as_strided((3, 3), (4, 1)) + 1

    x = torch.arange(20.0).view(4, 5)[1:, 1:3]
    assert_close(compiled(function)(x), function(x))


def test_inputs_that_overlap_and_are_written():
    def function(a, b):
        a.add_(1)
        return a[:3] * b[:3]

    expected, actual = torch.arange(6.0), torch.arange(6.0)
    assert_close(compiled(function)(actual, actual[2:]), function(expected, expected[2:]))
    assert_close(actual, expected)


def test_values_from_data_and_control_flow():
    def function(x):
        kept = x[x > 0]
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return kept * 2, y + x.max().item()

    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        fast = compiled(function)
        for x in (torch.arange(-1.0, 4), -torch.ones(5)):
            y = x.sin() if x.sum() > 0 else x.cos()
            assert_close(fast(x), (x[x > 0] * 2, y + x.max()))


def test_random_numbers_follow_torchs_seed():
    fast, x = compiled(lambda x: torch.nn.functional.dropout(x)), torch.ones(256)
    draws = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append((fast(x).tolist(), fast(x).tolist()))
    assert draws[0] == draws[1] != draws[2] and draws[0][0] != draws[0][1]


def test_a_failed_check_names_its_line():
    def function(table, ids):
        return table[ids] * 3

    with pytest.raises(aotc.Error, match=r"test_backend.py:\d+: return table\[ids\] \* 3"):
        compiled(function)(torch.ones(3), torch.tensor([7]))


class Layers(torch.nn.Module):
    def __init__(self, breaks):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
        self.head, self.breaks = torch.nn.Linear(8, 3), breaks

    def forward(self, x):
        x = self.body(x)
        if self.breaks:
            torch._dynamo.graph_break()
        return self.head(x)


@pytest.mark.parametrize(
    ("breaks", "globs", "kept"),
    [
        (False, ["head"], [["head"]]),
        (False, ["body.0", "haed"], [["body.0"]]),
        (True, ["head"], [[], ["head"]]),
        (True, ["head", "body"], [["body"], ["head"]]),
    ],
)
@torch.no_grad()
def test_keep_float32_takes_the_paths_of_named_modules(exports, breaks, globs, kept):
    module, x = Layers(breaks), torch.randn(4, 8)
    options = {"precision": "float16", "keep_float32": globs}
    with pytest.warns(UserWarning, match="precision has no effect on a CPU") as warned:
        assert_close(torch.compile(module, backend="aotc", options=options)(x), module(x))
    flag = "--keep-float32="
    assert [[x.removeprefix(flag) for x in run if x.startswith(flag)] for run in exports] == kept
    idle = re.findall(r"'(\S+)' matches no module", " ".join(str(x.message) for x in warned))
    assert idle == [glob for glob in globs if glob == "haed"]


def test_pytensor_compiles_nested_graphs_as_one(exports, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTENSOR_FLAGS", f"base_compiledir={tmp_path},cxx=")
    import pytensor
    import pytensor.tensor as pt
    from pytensor.compile.builders import OpFromGraph

    x, y, z = pt.matrices("xyz")
    inner = OpFromGraph([x, y], [x * y, x - y])
    product, difference = inner(x, y)
    outer = OpFromGraph([x, y, z], [pt.exp(product) @ z + difference])
    values = list(numpy.random.default_rng(0).random((3, 4, 4)))
    torch._dynamo.utils.counters.clear()
    # PyTensor changes this setting for good.
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=False),
        torch.compiler.set_stance(force_backend="aotc"),
    ):
        actual = pytensor.function([x, y, z], outer(x, y, z) / inner(y, z)[0], mode="PYTORCH")(
            *values
        )
    a, b, c = values
    numpy.testing.assert_allclose(actual, (numpy.exp(a * b) @ c + a - b) / (b * c))
    assert len(exports) == 1 and not torch._dynamo.utils.counters["graph_break"]


@pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.slow)])
def test_dropped_functions_leave_no_artifact_loaded(count):
    before = loaded_artifacts()
    for n in range(count):
        function = compiled(eval(f"lambda x: x.sin() * {n + 2}", {}))
        x = torch.ones(2, requires_grad=n % 3 == 0)
        y = function(x)
        assert_close(y, x.sin() * (n + 2))
        if x.requires_grad:
            y.sum().backward()
    assert loaded_artifacts() > before
    del function, y
    gc.collect()
    assert loaded_artifacts() == before
