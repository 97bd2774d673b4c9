"""The vLLM adaptor's cache, on graphs from Dynamo, with no vLLM."""

import pytest
import torch
from torch._custom_class_base import CustomClassBase
from torch._library.opaque_object import register_custom_class

import aotc
from aotc import _compile
from aotc._fx.key import key_of
from aotc._fx.store import Store


def capture(function, *args):
    """The graph, with dynamic rows, and its fake inputs."""
    graphs = []

    def backend(module, _inputs):
        graphs.append(module)
        return module.forward

    torch.compiler.reset()
    torch._dynamo.mark_dynamic(args[0], 0)
    torch.compile(function, backend=backend, fullgraph=True)(*args)
    placeholders = graphs[0].graph.find_nodes(op="placeholder")
    return graphs[0], [node.meta["example_value"] for node in placeholders]


def key(function, x):
    return key_of(*capture(function, x), "from_graph", ())


@pytest.fixture
def exports(monkeypatch):
    runs, run_compiler = [], _compile.run_compiler
    monkeypatch.setattr(_compile, "run_compiler", lambda x: runs.append(x) or run_compiler(x))
    return runs


def test_a_key_ignores_names_and_dynamic_sizes_and_nothing_else():
    first = key(lambda x: x[:, 1:] * 2, torch.ones(4, 3))
    assert first == key(lambda other: other[:, 1:] * 2, torch.ones(9, 3))
    others = [
        key(lambda x: x[:, 1:] * 2.0, torch.ones(4, 3)),
        key(lambda x: x[:, 2:] * 2, torch.ones(4, 3)),
        key(lambda x: x[:, 1:] + 2, torch.ones(4, 3)),
        key(lambda x: x[:, 1:] * 2, torch.ones(4, 5)),
        key(lambda x: x[:, 1:] * 2, torch.ones(4, 6)[:, :3]),
        key(lambda x: x[:, 1:] * 2, torch.ones(4, 3).half()),
    ]
    assert len({first, *others}) == 1 + len(others)


def test_a_key_sees_into_a_function_that_dynamo_did_not():
    def scaled_by(factor):
        scale = torch.compiler.allow_in_graph(lambda x: x * factor)
        return key(lambda x: scale(x), torch.ones(4, 3))

    assert scaled_by(2) == scaled_by(2) != scaled_by(3)


def test_a_graph_is_compiled_once_and_loaded_from_a_moved_folder(tmp_path, exports):
    def function(x):
        return x[:2].sum(0), x.softmax(0)

    (first := tmp_path / "first").mkdir()
    store = Store(first, {"target": "native"}, may_compile=True)
    stored = [store.get(*capture(function, torch.ones(n, 3)), False, "a") for n in (4, 8)]
    assert stored[0] == stored[1]
    assert [path.name for path in first.iterdir()] == stored[0].files

    moved = first.rename(tmp_path / "moved")
    graph = capture(function, torch.ones(6, 3))
    loaded = Store(moved, {"target": "native"}, may_compile=False).get(*graph, False, "a").function
    for rows in (1, 2, 7):
        x = torch.randn(rows, 3)
        results = loaded(*(x if isinstance(y, torch.Tensor) else rows for y in graph[1]))
        assert type(results) is tuple
        torch.testing.assert_close(results, function(x))

    for options, folder in ({}, moved), ({"target": "native"}, None):
        with pytest.raises(aotc.Error, match=r"cache miss for piece 3 \(aotc-\w{32}\.so\)"):
            Store(folder, options, may_compile=False).get(*graph, False, "piece 3")
    assert len(exports) == 1


def test_a_damaged_file_is_compiled_again_only_if_that_is_allowed(tmp_path, exports):
    graph = capture(lambda x: x.sum(), torch.ones(4))
    (file,) = Store(tmp_path, {"target": "native"}, True).get(*graph, False, "a").files
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:1000])
    with pytest.raises(aotc.Error, match=file):
        Store(tmp_path, {"target": "native"}, False).get(*graph, False, "a")
    for may_compile in (True, False):
        Store(tmp_path, {"target": "native"}, may_compile).get(*graph, False, "a")
    assert len(exports) == 2


def test_a_folder_that_cannot_be_written_only_warns(tmp_path, caplog):
    graph = capture(lambda x: x.sum(), torch.ones(4))
    stored = Store(tmp_path / "missing", {"target": "native"}, True).get(*graph, False, "a")
    x = torch.ones(3)
    assert stored.function(*(x if isinstance(y, torch.Tensor) else 3 for y in graph[1])) == (3,)
    assert "cannot be cached" in caplog.text


class Layer(CustomClassBase):
    """As vLLM passes a layer to its operator for experts."""

    def __init__(self, factor):
        self.factor = factor


register_custom_class(Layer, typ="symbolic")


@torch.library.custom_op("serving::experts", mutates_args=())
def experts(x: torch.Tensor, layer: Layer) -> tuple[torch.Tensor, torch.Tensor]:
    return x * layer.factor, x + layer.factor


experts.register_fake(lambda x, _layer: (torch.empty_like(x), torch.empty_like(x)))


def test_an_operator_that_takes_an_object_is_left_to_torch(tmp_path):
    def function(x, layer):
        scaled, shifted = torch.ops.serving.experts(x.sin(), layer)
        return (scaled - shifted + x).view(x.size(0) * 3)

    module, fakes = capture(function, torch.ones(4, 3), Layer(2))
    stored = Store(tmp_path, {"target": "native"}, True).get(module, fakes, False, "a")
    assert len(stored.files) == 2
    for rows in (1, 5):
        x, layer = torch.randn(rows, 3), Layer(rows + 2)
        kinds = {torch.SymInt: rows, torch._subclasses.FakeTensor: x}
        results = stored.function(*(kinds.get(type(fake), layer) for fake in fakes))
        torch.testing.assert_close(results, (function(x, layer),))


def test_a_key_covers_the_body_of_a_composite_operator():
    keys = []
    for body in (torch.sin, torch.cos):
        with torch.library._scoped_library("store_test", "FRAGMENT") as library:
            library.define("wave(Tensor x) -> Tensor")
            library.impl("wave", lambda x, body=body: body(x), "CompositeImplicitAutograd")
            keys.append(key(lambda x: torch.ops.store_test.wave(x), torch.ones(4, 3)))
    assert keys[0] != keys[1]


def test_another_build_of_the_compiler_compiles_again(tmp_path, exports, monkeypatch):
    graph = capture(lambda x: x + 1, torch.ones(4, 3))
    Store(tmp_path, {}, may_compile=True).get(*graph, False, "piece")
    monkeypatch.setattr("aotc._fx.store.compiler_build", lambda: "another")
    Store(tmp_path, {}, may_compile=False).get(*graph, False, "piece")
    assert len(exports) == 1
    for _ in range(2):
        Store(tmp_path, {}, may_compile=True).get(*graph, False, "piece")
    assert len(exports) == 2


class Pair(torch.nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order, self.a, self.b = order, torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

    def forward(self, x):
        return getattr(self, self.order[1])(getattr(self, self.order[0])(x))


@pytest.mark.filterwarnings("ignore:precision has no effect")
def test_a_file_is_named_by_the_calls_that_keep_float32_covers():
    store = Store(None, {"precision": "bfloat16", "keep_float32": "a"}, may_compile=True)
    graphs = [capture(Pair(order), torch.ones(4, 3)) for order in ("ab", "ba")]
    assert len({store.get(*graph, False, "piece").files[0] for graph in graphs}) == 2
