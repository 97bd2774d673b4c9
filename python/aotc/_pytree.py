"""Takes arguments apart and puts results together, following torch's serialized tree specs.

None of this imports torch. Types that only torch's registry knows are used if the process has
loaded them.
"""

import collections
import contextlib
import importlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aotc._error import Error

Build = Callable[[Sequence[Any]], Any]

_NAMED_TUPLE = "collections.namedtuple"
_MAPPINGS = ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
_CONTAINERS: dict[str, Build] = {"builtins.tuple": tuple, "builtins.list": list}


@dataclass(frozen=True)
class Leaf:
    """A tensor or number at a position among the ports, or else a value that export baked in."""

    name: str
    port: int | None
    constant: Any
    #: "SAME" if the constant is `forward`'s default, "OTHER" if it is not, or "UNKNOWN".
    default: str

    @property
    def is_constant(self) -> bool:
        return self.port is None

    @property
    def may_be_omitted(self) -> bool:
        is_none = self.is_constant and self.constant is None
        return self.default == "SAME" or (self.default == "UNKNOWN" and is_none)

    def flatten(self, value: Any, ports: list[Any]) -> None:
        if self.port is not None:
            ports[self.port] = value
        elif not _same_constant(value, self.constant):
            got = repr(value) if isinstance(value, int | float | str) else type(value).__name__
            raise Error(
                f"input '{self.name}' was fixed at {self.constant!r} by the export, got {got}; "
                "export again with this value"
            )

    def builder(self) -> Build:
        port, constant = self.port, self.constant
        return (lambda _: constant) if port is None else (lambda ports: ports[port])


@dataclass(frozen=True)
class Node:
    """A container. `keys` name its children, if they have names."""

    type: str
    context: Any
    keys: list[Any] | None
    children: list["Tree"]
    #: The fields of a dataclass that were None.
    unset: list[str]
    #: Whether it is a whole argument, and known to be `forward`'s default.
    is_default: bool

    @property
    def may_be_omitted(self) -> bool:
        return self.is_default and self.is_constant

    @property
    def is_constant(self) -> bool:
        return all(child.is_constant for child in self.children)

    def flatten(self, value: Any, ports: list[Any]) -> None:
        """Stores the leaves of `value` at their positions in `ports`."""
        if self.keys is not None and isinstance(value, Mapping):
            self._flatten_mapping(self.keys, value, ports)
            return
        items = self._items(value)
        if items is None or len(items) != len(self.children):
            size = "" if items is None else f" of {len(items)}"
            raise Error(f"expected {self._describe()}, got {type(value).__name__}{size}")
        for child, item in zip(self.children, items, strict=True):
            child.flatten(item, ports)

    def builder(self) -> Build:
        """Returns a function from the ports' values to the whole structure."""
        make = self._constructor()
        parts = [child.builder() for child in self.children]
        return lambda ports: make([part(ports) for part in parts])

    def _describe(self) -> str:
        contents = f"{len(self.children)} items" if self.keys is None else f"keys {self.keys}"
        return f"{self.type.rpartition('.')[2]} with {contents}"

    def _flatten_mapping(self, keys: list[Any], value: Mapping[Any, Any], ports: list[Any]) -> None:
        if len(value) != len(keys) or any(key not in value for key in keys):
            raise Error(f"expected {self._describe()}, got keys {list(value)}")
        for key, child in zip(keys, self.children, strict=True):
            child.flatten(value[key], ports)

    def _items(self, value: Any) -> Sequence[Any] | None:
        if self.type == _NAMED_TUPLE and self.keys and hasattr(value, "_fields"):
            has_same = sorted(value._fields) == sorted(self.keys)
            return [getattr(value, key) for key in self.keys] if has_same else None
        if isinstance(value, tuple | list | collections.deque):
            return value if self.keys is None or self.type == _NAMED_TUPLE else None
        for field in self.unset:
            if getattr(value, field, None) is not None:
                raise Error(f"the field '{field}' was None at export; export again with a value")
        if self.keys and all(isinstance(key, str) and hasattr(value, key) for key in self.keys):
            return [getattr(value, key) for key in self.keys]
        if type(value) is _registered_type(self.type):
            items: list[Any] = _registry().SUPPORTED_NODES[type(value)].flatten_fn(value)[0]
            return items
        return None

    def _constructor(self) -> Build:
        if self.type in _CONTAINERS:
            return _CONTAINERS[self.type]
        keys = self.keys
        if self.type == _NAMED_TUPLE:
            kind = _registered_type(self.context)
            if kind is None and keys is not None:
                make_type: Any = collections.namedtuple  # mypy would want literal fields.
                kind = make_type("Output", keys, rename=True)
            return tuple if kind is None else kind._make
        if self.type != "builtins.dict" and (kind := _registered_type(self.type)) is not None:
            decode = _registry().SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context
            context = (decode or json.loads)(self.context)
            unflatten = _registry().SUPPORTED_NODES[kind].unflatten_fn
            return lambda items: unflatten(items, context)
        return tuple if keys is None else lambda items: dict(zip(keys, items, strict=True))


Tree = Leaf | Node


def parse(
    spec: str, leaves: Sequence[Mapping[str, Any]], named_tuples: Mapping[str, list[str]]
) -> Tree:
    """Reads a tree spec, given its leaves and the named tuples' fields from the metadata."""

    def read(node: Mapping[str, Any], rest: Iterator[Mapping[str, Any]]) -> Tree:
        if node["type"] is None:
            leaf = next(rest)
            constant = json.loads(leaf.get("constant", "null"))
            return Leaf(leaf["name"], leaf.get("port"), constant, leaf["default_value"])
        children = [read(child, rest) for child in node["children_spec"]]
        context = node["context"]
        keys, unset = _keys(node["type"], context)
        if node["type"] == _NAMED_TUPLE:
            keys = named_tuples.get(context)
        if keys is not None and len(keys) != len(children):
            keys = None
        return Node(node["type"], context, keys, children, unset, node.get("is_default", False))

    return read(json.loads(spec)[1], iter(leaves))


def _keys(kind: str, context: Any) -> tuple[list[Any] | None, list[str]]:
    """A mapping's context is its keys, and a dataclass's is its fields, set and unset."""
    if isinstance(context, str):
        with contextlib.suppress(ValueError):
            context = json.loads(context)
    if isinstance(context, dict):
        context = context.get("dict_context")
    if not isinstance(context, list):
        return None, []
    if kind not in _MAPPINGS and len(context) == 2 and all(isinstance(x, list) for x in context):
        return context[0], context[1]
    return [_as_key(key) for key in context], []


def _as_key(key: Any) -> Any:
    return tuple(map(_as_key, key)) if isinstance(key, list) else key


def _same_constant(value: Any, constant: Any) -> bool:
    if isinstance(value, float) and isinstance(constant, str):  # JSON has no infinity or NaN.
        return json.dumps(value) == constant
    if not isinstance(value, int | float | str):
        return value is constant
    return isinstance(value, bool) == isinstance(constant, bool) and bool(value == constant)


def _registry() -> Any:
    return sys.modules.get("torch.utils._pytree")


def _registered_type(name: str) -> Any:
    if _registry() is None:
        return None
    # transformers imports its modules, and so registers their classes, only on demand.
    if name.startswith("transformers.") and sys.modules.get("transformers") is not None:
        with contextlib.suppress(ImportError):
            importlib.import_module(name.rpartition(".")[0])
    return _registry().SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)
