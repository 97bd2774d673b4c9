"""Writes archives of very many nodes, which torch.export would take minutes to trace.

Each kind of graph repeats a block, and strains the compiler in its own way.
"""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WIDTH = 16
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
_DTYPES = {"float32": 7, "int64": 5}

Tensor = dict[str, Any]


def _meta(shape: tuple[int, ...], dtype: str = "float32") -> dict[str, Any]:
    return {
        "dtype": _DTYPES[dtype],
        "sizes": [{"as_int": size} for size in shape],
        "strides": [{"as_int": size} for size in [*shape[1:], 1]],
        "storage_offset": {"as_int": 0},
        "layout": 7,
    }


def _argument(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return {{int: "as_int", float: "as_float", list: "as_ints"}[type(value)]: value}


class Graph:
    """Takes `x`, a square matrix, and `ids`, a row number for each of its rows."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.weights: dict[str, np.ndarray] = {}
        self._values: dict[str, Any] = {}
        self._random = np.random.default_rng(0)
        self.x = self._define("x", _meta((WIDTH, WIDTH)))
        self.ids = self._define("ids", _meta((WIDTH,), "int64"))

    def parameter(self, *shape: int) -> Tensor:
        name = f"weight_{len(self.weights)}"
        self.weights[name] = self._random.standard_normal(shape, np.float32) / WIDTH
        return self._define(name, _meta(shape))

    def call(self, op: str, /, shape: tuple[int, ...] = (WIDTH, WIDTH), **args: Any) -> Tensor:
        line = len(self.nodes)
        result = self._define(f"node_{line}", _meta(shape))
        self.nodes.append(
            {
                "target": f"torch.ops.aten.{op if '.' in op else op + '.default'}",
                "inputs": [{"name": name, "arg": _argument(arg)} for name, arg in args.items()],
                "outputs": [result],
                "metadata": {"stack_trace": f'File "model.py", line {line}, in forward\n  {op}()'},
            }
        )
        return result

    def save(self, result: Tensor, path: Path) -> None:
        def tuple_of(*children: Any) -> dict[str, Any]:
            return {"type": "builtins.tuple", "context": "null", "children_spec": children}

        no_keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
        call = {
            "in_spec": json.dumps([1, tuple_of(tuple_of(_LEAF, _LEAF), no_keywords)]),
            "out_spec": json.dumps([1, _LEAF]),
            "forward_arg_names": ["x", "ids"],
        }
        specs = [{"parameter": {"arg": {"name": n}, "parameter_name": n}} for n in self.weights]
        module = {
            "graph": {
                "inputs": [{"as_tensor": {"name": name}} for name in [*self.weights, "x", "ids"]],
                "outputs": [result],
                "nodes": self.nodes,
                "tensor_values": self._values,
            },
            "signature": {
                "input_specs": [*specs, *({"user_input": {"arg": x}} for x in (self.x, self.ids))],
                "output_specs": [{"user_output": {"arg": result}}],
            },
            "module_call_graph": [{"fqn": "", "signature": call}],
        }
        version = {"major": 8, "minor": 20}
        program = {"graph_module": module, "range_constraints": {}, "schema_version": version}
        config = {
            name: {"path_name": name, "use_pickle": False, "tensor_meta": self._values[name]}
            for name in self.weights
        }
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("m/archive_format", "pt2")
            archive.writestr("m/models/m.json", json.dumps(program))
            archive.writestr("m/data/weights/m_weights_config.json", json.dumps({"config": config}))
            for name, weight in self.weights.items():
                archive.writestr(f"m/data/weights/{name}", weight.tobytes())

    def _define(self, name: str, meta: dict[str, Any]) -> Tensor:
        self._values[name] = meta
        return {"as_tensor": {"name": name}}


def _layers(g: Graph, nodes: int) -> Tensor:
    """Many parameters, and the same few kernels."""
    x = g.x
    while len(g.nodes) < nodes:
        y = g.call("layer_norm", input=x, normalized_shape=[WIDTH], weight=g.parameter(WIDTH))
        y = g.call("linear", input=y, weight=g.parameter(WIDTH, WIDTH), bias=g.parameter(WIDTH))
        y = g.call("softmax.int", self=g.call("gelu", self=y), dim=1)
        x = g.call("add.Tensor", self=x, other=y)
    return x


def _chain(g: Graph, nodes: int) -> Tensor:
    """One unbroken elementwise formula, in which no two kernels are alike."""
    x = g.x
    while len(g.nodes) < nodes:
        x = g.call("abs", self=g.call("sub.Tensor", self=x, other=1 / (len(g.nodes) + 1)))
    return x


def _skips(g: Graph, nodes: int) -> Tensor:
    """Half of the tensors are alive at once, as in a backward pass."""
    weight, saved = g.parameter(WIDTH, WIDTH), [g.x]
    while len(g.nodes) < nodes // 2:
        saved.append(g.call("mm", self=saved[-1], mat2=weight))
    x = saved.pop()
    while saved:
        x = g.call("mm", self=x, mat2=saved.pop())
    return x


def _writes(g: Graph, nodes: int) -> Tensor:
    """Checked lookups, and writes through views of one tensor."""
    x = g.call("clone", self=g.x)
    while len(g.nodes) < nodes:
        rows = g.call("index_select", self=x, dim=0, index=g.ids)
        for index in range(8):
            mean = g.call("mean.dim", shape=(WIDTH,), self=rows, dim=[0])
            row = g.call("select.int", shape=(WIDTH,), self=x, dim=0, index=index)
            g.call("copy_", shape=(WIDTH,), self=row, src=mean)
    return x


KINDS: dict[str, Callable[[Graph, int], Tensor]] = {
    "layers": _layers,
    "chain": _chain,
    "skips": _skips,
    "writes": _writes,
}


def write(kind: str, nodes: int, path: Path) -> None:
    graph = Graph()
    graph.save(KINDS[kind](graph, nodes), path)
