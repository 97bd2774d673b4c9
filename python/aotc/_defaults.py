"""Which of the example's arguments are `forward`'s defaults, so that a call may omit them."""

import contextlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.utils import _pytree as pytree

from aotc import _trials
from aotc._origins import classes_in

#: By an argument's position or keyword. One that is absent is unknown.
Defaults = Mapping[int | str, bool]


def of_module(module: torch.nn.Module, example: Any) -> Defaults:
    """What `*args` and `**kwargs` take has no default that can be seen, so it must be given."""
    given = _arguments(example)
    defaults = dict.fromkeys(given, False)
    for key, default in _declared(module.forward, example).items():
        if _are_same(given[key], default):
            defaults[key] = True
        elif _are_equal(given[key], default):
            # 1.0 for 1 changes the result only at times, as in a product with integers.
            args, kwargs = example
            other = (
                tuple(default if i == key else x for i, x in enumerate(args)),
                {name: default if name == key else x for name, x in kwargs.items()},
            )
            defaults[key] = _trials.are_alike(
                *(_trials.outcome(module, x) for x in (example, other))
            )
    return defaults


def of_program(program: torch.export.ExportedProgram) -> Defaults:
    """Empty unless its module's class is loaded."""
    example = program.example_inputs
    if example is None:
        return {}
    given, answers = _arguments(example), []
    for kind in classes_in(program).get("", []):
        forward: Any = kind.forward  # type: ignore[attr-defined]
        with contextlib.suppress(TypeError, ValueError):  # The instance had another `forward`.
            declared = _declared(forward.__get__(kind), example)
            answers.append({key: _are_same(given[key], x) for key, x in declared.items()})
    if not answers:
        return {}
    return {key: all(x.get(key, False) for x in answers) for key in set().union(*answers)}


def by_name(defaults: Defaults, program: torch.export.ExportedProgram) -> dict[str, bool]:
    signature = program.module_call_graph[0].signature
    names = dict(enumerate((signature and signature.forward_arg_names) or []))
    return {
        key if isinstance(key, str) else names.get(key, f"arg_{key}"): is_default
        for key, is_default in defaults.items()
    }


@contextlib.contextmanager
def marked_in_tree(defaults: Defaults, program: torch.export.ExportedProgram) -> Iterator[None]:
    """Meanwhile, the saved tree spec has "is_default" on each container that is a default.

    Leaves could not say this, as an empty container has none. Other readers ignore the key.
    """

    def dumps(spec: pytree.TreeSpec, protocol: int | None = None) -> str:
        text = pytree.treespec_dumps(spec, protocol)
        if spec is not program.call_spec.in_spec or not any(defaults.values()):
            return text
        tree = json.loads(text)
        args, kwargs = tree[1]["children_spec"]
        keys = [*range(len(args["children_spec"])), *json.loads(kwargs["context"])]
        for key, node in zip(keys, args["children_spec"] + kwargs["children_spec"], strict=True):
            if node["type"] is not None and defaults.get(key):
                node["is_default"] = True
        return json.dumps(tree)

    with mock.patch.object(serialize, "treespec_dumps", dumps):
        yield


def _arguments(example: Any) -> dict[int | str, Any]:
    args, kwargs = example
    return {**dict(enumerate(args)), **kwargs}


def _declared(forward: Callable[..., Any], example: Any) -> dict[int | str, Any]:
    """The default of each argument that has a parameter of its own, or `Parameter.empty`."""
    args, kwargs = example
    signature = inspect.signature(forward)
    keys = signature.bind_partial(*range(len(args)), **{name: name for name in kwargs}).arguments
    return {
        key: signature.parameters[name].default
        for name, key in keys.items()
        if isinstance(key, int | str)
    }


def _are_same(value: Any, default: Any) -> bool:
    (ours, our_tree), (theirs, their_tree) = map(pytree.tree_flatten, (value, default))
    is_plain = all(isinstance(x, int | float | str | None) for x in ours + theirs)
    return is_plain and our_tree == their_tree and repr(ours) == repr(theirs)


def _are_equal(value: Any, default: Any) -> bool:
    """Lets an int stand for a float, and a list for a tuple."""
    if isinstance(value, tuple | list) and isinstance(default, tuple | list):
        return len(value) == len(default) and all(map(_are_equal, value, default))
    if isinstance(value, dict) and isinstance(default, dict):
        return value.keys() == default.keys() and all(
            _are_equal(value[x], default[x]) for x in value
        )
    is_plain = all(isinstance(x, int | float | str | None) for x in (value, default))
    return is_plain and isinstance(value, bool) == isinstance(default, bool) and value == default
