"""Buffers of zeros that take no memory while a program is traced, and no room in its archive.

The program has to write them. exporter/pt2/annotations.h reads what is noted here.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.utils import _pytree as pytree

from aotc._annotations import BLANKS
from aotc._error import Error


def blank(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    with FakeTensorMode():
        return torch.empty(shape, dtype=dtype)


def allocated(x: Tensor) -> Tensor:
    return torch.zeros(x.shape, dtype=x.dtype) if isinstance(x, FakeTensor) else x


def leave_out(program: torch.export.ExportedProgram, names: Iterable[str]) -> None:
    """Empties these non-persistent buffers."""
    rows = dict.fromkeys(names, 0)
    for name in rows:
        program.constants[name] = torch.empty(0, dtype=program.constants[name].dtype)
    program.graph_module.meta[BLANKS] = {"rows_per_block": rows}


def size_at_load(
    program: torch.export.ExportedProgram, rows: Mapping[str, int], default: int, enough: int
) -> None:
    """Makes the first size of buffers that were left out `rows` times the load option `blocks`.

    torch traces buffers only at fixed sizes, so the shapes that follow from these are inferred
    again. `enough` blocks suit the example.
    """
    if not rows:
        return
    names = program.graph_signature.inputs_to_buffers
    buffers = {
        x: rows[names[x.name]]
        for x in program.graph.find_nodes(op="placeholder")
        if names.get(x.name) in rows
    }
    mode = next(iter(buffers)).meta["val"].fake_mode
    shapes = mode.shape_env
    symbol = shapes.create_symbol(enough, ConstantSource("blocks"), DimDynamic.DYNAMIC)
    blocks = shapes.create_symintnode(symbol, hint=enough)
    resized = set(buffers)
    with mode:
        for node in program.graph.nodes:
            old = node.meta.get("val")
            if node in buffers:
                node.meta["val"] = old.new_empty(blocks * buffers[node], *old.shape[1:])
            elif node.op == "call_function" and resized.intersection(node.all_input_nodes):
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
                if _has_symbol(new := node.target(*args, **kwargs), symbol):
                    node.meta["val"] = new
                    resized.add(node)
    if blocks.node.expr != symbol:
        raise Error("it depends on the number of its cache's blocks")
    program.range_constraints[symbol] = shapes.var_to_range[symbol]
    notes = program.graph_module.meta[BLANKS]
    notes["rows_per_block"] |= rows
    notes |= {"blocks": default, "example_blocks": enough}


def _has_symbol(value: Any, symbol: Any) -> bool:
    tensors = [x for x in pytree.tree_leaves(value) if isinstance(x, Tensor)]
    sizes = [size for x in tensors for size in x.shape if isinstance(size, torch.SymInt)]
    return any(symbol in size.node.expr.free_symbols for size in sizes)
