import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import aotc

NATIVE = {"target": "native"}
MODES = ["from_graph", "from_tracing_context", "from_example_inputs"]


def capture(function, *args, inside=lambda graph, inputs: None):
    """Returns Dynamo's graph, its inputs, and what `inside` gave in the backend."""
    found = []

    def backend(graph, inputs):
        found.append((graph, list(inputs), inside(graph, inputs)))
        return graph

    with torch.no_grad():
        torch.compile(function, backend=backend, fullgraph=True)(*args)
    torch.compiler.reset()
    return found[0]


def symbolic(function, *args):
    graph = make_fx(function, tracing_mode="symbolic", record_stack_traces=True)(*args)
    return aotc.standalone_compile(graph, list(args), options=NATIVE)


def piece(x, gain, weight):
    """As a piece of a decoder: its results are slices of one product."""
    query, key = F.linear(F.rms_norm(x, (8,), gain), weight).split([8, 4], dim=-1)
    return query.view(-1, 2, 4), key, F.silu(x)[:2] * x.size(0)


def test_each_mode_and_format_reloads_in_a_new_process(tmp_path):
    gain, weight = torch.randn(8), torch.randn(12, 8)
    cases = []
    for mode in MODES:
        x = torch.randn(5, 8)
        torch._dynamo.mark_dynamic(x, 0)

        def compile(graph, inputs, mode=mode):
            return aotc.standalone_compile(graph, inputs, dynamic_shapes=mode)

        if mode == "from_tracing_context":
            graph, _, artifact = capture(piece, x, gain, weight, inside=compile)
        else:
            graph, inputs, _ = capture(piece, x, gain, weight)
            artifact = compile(graph, inputs)
        calls = []
        # Dynamo's guards are gone in this mode, but the size was traced as at least 2.
        sizes = {"from_graph": [1, 2, 9], "from_tracing_context": [2, 9]}.get(mode, [5])
        for rows in sizes:
            x = torch.randn(rows, 8)
            calls.append(((rows, x, gain, weight), piece(x, gain, weight)))
            result = artifact(*calls[-1][0])
            assert type(result) is tuple
            assert_close(result, calls[-1][1], check_stride=rows > 1)
        for format in ("binary", "unpacked"):
            artifact.save(path=(path := str(tmp_path / f"{mode}.{format}")), format=format)
            cases.append((path, format, calls))
    torch.save(cases, tmp_path / "cases.pt")
    script = """if True:
        import sys, torch, aotc
        for path, format, calls in torch.load(sys.argv[1]):
            loaded = aotc.CompiledArtifact.load(path=path, format=format)
            for args, expected in calls:
                result = loaded(*args)
                assert type(result) is list and result[0]._base is result[1]._base is not None
                assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(result, expected))
                assert [a.shape for a in result] == [b.shape for b in expected]
            print(path)
        assert "torch._dynamo" not in sys.modules
    """
    environment = os.environ | {"AOTC_COMPILER": "/nonexistent"}
    command = [sys.executable, "-c", script, tmp_path / "cases.pt"]
    assert len(subprocess.check_output(command, env=environment).splitlines()) == 6


def test_a_fixed_graph_refuses_other_sizes():
    x = torch.randn(5, 8)
    torch._dynamo.mark_dynamic(x, 0)
    graph, _, _ = capture(lambda x: x * x.size(0), x)
    fixed = aotc.standalone_compile(graph, [5, x], dynamic_shapes="from_example_inputs")
    with pytest.raises(aotc.Error, match="is 6, but the graph was compiled for 5"):
        fixed(6, x)
    with pytest.raises(aotc.Error, match=r"expected float32\[5, 8\], got float32\[6, 8\]"):
        fixed(5, torch.randn(6, 8))
    with pytest.raises(aotc.Error, match="takes 2 arguments, got 1"):
        fixed(x)


def test_inputs_that_no_kernel_reads_are_checked_too():
    graph = torch.fx.symbolic_trace(lambda x, y, z: (x.add_(y.size(0)), z.float()[: z.size(0) - 1]))
    x, y, z = torch.zeros(2), torch.ones(3), torch.ones(4)
    fixed = aotc.standalone_compile(graph, [x, y, z], options=NATIVE)
    with pytest.raises(aotc.Error, match=r"'y.shape\[0\]' is 4, but .* for 3"):
        fixed(x, z, z)
    with pytest.raises(aotc.Error, match=r"'z.shape\[0\]' is 3, but .* for 4"):
        fixed(x, y, y)
    with pytest.raises(aotc.Error, match="'z.dtype' is torch.float64"):
        fixed(x, y, z.double())
    assert_close(fixed(x, y, z), (torch.full((2,), 3.0), z[:3]))

    # Tracing gave both inputs one size.
    tied = symbolic(lambda x, y: y * x.size(0), torch.ones(3), torch.ones(3))
    assert_close(tied(z, z), z * 4)
    with pytest.raises(aotc.Error, match=r"shape\[0\]' is 3, but .* for 4"):
        tied(z, y)


def test_a_split_into_another_number_of_views_is_refused():
    last = symbolic(lambda x: x.split(4)[-1], torch.ones(7))
    assert last(torch.arange(6.0)).tolist() == [4, 5]
    with pytest.raises(aotc.Error, match="is 3, but the graph was compiled for 2"):
        last(torch.arange(11.0))


@pytest.mark.parametrize(
    "function", [lambda x: x.as_strided((2, 2), (1, 2)) + 1, lambda x: x.contiguous().add_(1)]
)
def test_other_strides_are_refused_where_they_would_change_the_result(function):
    x = torch.randn(4, 4)
    graph, inputs, _ = capture(function, x.clone())
    artifact = aotc.standalone_compile(
        graph, inputs, dynamic_shapes="from_example_inputs", options=NATIVE
    )
    assert_close(artifact(x.clone())[0], function(x.clone()))
    transposed = x.clone().t()
    with pytest.raises(aotc.Error, match=r"stride\(0\)' is 1, but the graph was compiled for 4"):
        artifact(transposed)
    assert_close(transposed, x.t())


def test_results_alias_as_in_eager_whatever_the_strides():
    def function(x, y):
        made = (x * y).t()
        return x, x[1:].t(), made, made[::2], y.new_empty_strided((2, 3), (8, 2)).fill_(1), None, 3

    def slices(rows):
        return torch.randn(rows + 1, 12)[1:, 2:].split([5, 5], dim=1)

    artifact = symbolic(function, *slices(4))
    for x, y in (slices(4), slices(7)):
        result = artifact(x, y)
        assert_close(result, function(x, y), check_stride=True)
        assert result[0] is x and result[1].data_ptr() == x[1].data_ptr()
        assert result[2].data_ptr() == result[3].data_ptr()
    x, y = torch.randn(5, 3).t(), torch.randn(1, 5).expand(3, 5)
    assert_close(artifact(x, y), function(x, y))


def test_writes_reach_interleaved_inputs_and_bump_their_versions():
    def function(query, key, unwritten):
        query.mul_(2)
        key[:, :2].add_(query[:, :2] + unwritten[:, :2])
        return key

    both, other = torch.randn(3, 9), torch.randn(3, 6)
    artifact = symbolic(function, *both.clone().split([4, 5], dim=1), other)
    expected, actual = both.clone(), both.clone()
    function(*expected.split([4, 5], dim=1), other)
    query, key = actual.split([4, 5], dim=1)
    assert artifact(query, key, other) is key
    assert_close(actual, expected)
    assert actual._version > 0 and other._version == 0


def test_a_write_is_seen_through_an_input_that_overlaps():
    def function(a, b):
        before = b * 2
        a.add_(1)
        return before, b + 1

    expected, actual = torch.arange(6.0), torch.arange(6.0)
    graph = make_fx(function)(torch.zeros(4), torch.zeros(4))
    artifact = aotc.standalone_compile(graph, [actual[:4], actual[2:]], options=NATIVE)
    assert_close(artifact(actual[:4], actual[2:]), function(expected[:4], expected[2:]))
    assert_close(actual, expected)
    apart = aotc.standalone_compile(graph, [torch.zeros(4), torch.zeros(4)], options=NATIVE)
    with pytest.raises(aotc.Error, match="overlaps"):
        apart(actual[:4], actual[2:])


def test_a_graph_of_views_alone():
    artifact = symbolic(lambda x: x.view(x.size(0), 2, -1), torch.ones(3, 4))
    x = torch.randn(5, 4)
    assert artifact(x).shape == (5, 2, 2) and artifact(x).data_ptr() == x.data_ptr()
    with pytest.raises(aotc.Error, match="do not fit"):
        artifact(None)


def test_a_preserved_version_counter_stays():
    def function(x, y):
        with torch.autograd._unsafe_preserve_version_counter(x):
            x.add_(1)
        return y.add_(x)

    graph, inputs, _ = capture(function, torch.zeros(3), torch.zeros(3))
    x, y = torch.zeros(3), torch.zeros(3)
    aotc.standalone_compile(graph, inputs, options=NATIVE)(x, y)
    assert (x.tolist(), y.tolist(), x._version, y._version) == ([1] * 3, [1] * 3, 0, 1)


def test_a_graph_from_make_fx_keeps_its_stack_traces():
    class Lookup(torch.nn.Module):
        def forward(self, table, ids):
            return table[ids] + 1

    table = torch.randn(4, 2)
    artifact = symbolic(Lookup(), table, torch.tensor([0, 3, 1]))
    with pytest.raises(aotc.Error, match=r"test_standalone.py:\d+: return table\[ids\] \+ 1"):
        artifact(table, torch.tensor([0, 9]))


def test_sizes_from_data_branches_and_numbers():
    def function(x, n):
        kept = x[x > 0]
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.size(0), (x,))
        return kept.unsqueeze(0), kept, chosen + torch.tensor(2.0), kept.size(0) + n

    artifact = symbolic(function, torch.randn(6), 3)
    for x in (torch.arange(-1.0, 4), -torch.ones(3)):
        kept = x[x > 0]
        chosen = x.sin() if x.sum() > 0 else x * len(x)
        assert_close(artifact(x, 7), (kept[None], kept, chosen + 2, len(kept) + 7))


def test_a_module_of_submodules_and_nested_arguments():
    module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU()))
    x = torch.randn(2, 4)
    artifact = aotc.standalone_compile(module, [x], options=NATIVE | {"config_patches": {}})
    assert_close(artifact(x), module(x))
    assert_close(type(artifact).deserialize(artifact.serialize())(x), [module(x)])

    nested = make_fx(lambda given: {"sum": given["a"] + given["b"][0]})({"a": x, "b": [x + 1]})
    artifact = aotc.standalone_compile(nested, [{"a": x, "b": [x]}], options=NATIVE)
    assert_close(artifact({"a": x, "b": [x * 3]}), {"sum": x * 4})


def test_what_no_archive_holds_runs_between_parts_and_is_saved():
    def function(x):
        return ((x + 1).to(torch.float8_e4m3fn).float() * 2,)

    x = torch.randn(6)
    artifact = symbolic(function, x)
    assert_close(aotc.CompiledArtifact.load(artifact.serialize())(x[:4]), function(x[:4]))
    with pytest.raises(aotc.Error, match="_to_copy.*allow_fallback is off"):
        aotc.standalone_compile(make_fx(function)(x), [x], options={"allow_fallback": False})


def test_a_backward_pass_is_refused_and_not_cut_short():
    x = torch.randn(3, requires_grad=True)
    artifact = aotc.standalone_compile(torch.fx.symbolic_trace(lambda x: x * 2), [x])
    with pytest.raises(aotc.Error, match="no backward pass"):
        (artifact(x) + x).sum().backward()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dynamic_shapes": "auto"}, "expected one of"),
        ({"dynamic_shapes": "from_tracing_context"}, "is for a backend"),
        ({"fake_mode": object()}, "only for"),
        ({"options": {"speed": 11}}, "no option 'speed'"),
        ({"example_inputs": []}, "takes 1 inputs, got 0"),
        ({"gm": torch.nn.ReLU()}, "got ReLU"),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    good = {"gm": torch.fx.symbolic_trace(torch.nn.ReLU()), "example_inputs": [torch.ones(1)]}
    with pytest.raises(aotc.Error, match=message):
        aotc.standalone_compile(**good | keywords)
