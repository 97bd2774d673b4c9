"""Which module of the model a node comes from, and whether `keep_float32` names it."""

import fnmatch
import operator
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch.fx import GraphModule, Node

# Dynamo writes a path as the Python that reaches it: L['self']._modules['layers'][0].
_ROOT = re.compile(r"^[LG]\['\w+'\]")
_ITEM = re.compile(r"(?:\._modules)?\['?([^\]']*)'?\]")


def path_of(node: Node) -> str:
    """As `named_modules` gives it, from the module whose code was being traced."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not modules:
        return ""
    path, _ = list(modules.values())[-1]
    return _ITEM.sub(r".\1", _ROOT.sub("", path)).removeprefix(".")


def globs_in(options: Mapping[str, Any]) -> list[str]:
    given = options.get("keep_float32", ())
    return [os.fspath(glob) for glob in ([given] if isinstance(given, str) else given)]


def _covers(glob: str, node: Node) -> bool:
    """Whether it matches the node's module, or one that contains it."""
    parts = path_of(node).split(".")
    return any(fnmatch.fnmatchcase(".".join(parts[: n + 1]), glob) for n in range(len(parts)))


def kept_among(nodes: Iterable[Node], globs: list[str]) -> list[int]:
    """The positions of the calls that a glob covers, with those of subgraphs counted."""
    every = _with_nested(nodes) if globs else []
    return [i for i, node in enumerate(every) if any(_covers(glob, node) for glob in globs)]


def _with_nested(nodes: Iterable[Node]) -> list[Node]:
    found = []
    for node in nodes:
        if node.op.startswith("call_") and node.target is not operator.getitem:
            found.append(node)
        if node.op == "get_attr":
            held = getattr(node.graph.owning_module, str(node.target), None)
            found += _with_nested(held.graph.nodes) if isinstance(held, GraphModule) else []
    return found
