"""Traces a module, and keeps what `torch.export` would lose of it."""

import contextlib
import copy
import importlib
import inspect
import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import torch
from torch.utils import _pytree as pytree

from aotc import _annotations, _comparisons, _defaults, _small_sizes
from aotc._error import Error

_TABLES = ("_parameters", "_buffers", "_modules")


@dataclass(frozen=True)
class Traced:
    """`module`, if it is known, has the program's parameters under the same names."""

    program: torch.export.ExportedProgram
    module: torch.nn.Module | None = None
    conditions: tuple[_small_sizes.Condition, ...] = ()
    defaults: _defaults.Defaults = field(default_factory=dict)

    def device(self) -> str:
        values = (node.meta.get("val") for node in self.program.graph.nodes)
        return "cuda" if any(getattr(value, "is_cuda", False) for value in values) else "cpu"

    def save(self, path: Path | IO[bytes]) -> None:
        notes = _annotations.annotations_of(
            self.program,
            self.module,
            self.conditions,
            _defaults.by_name(self.defaults, self.program),
        )
        try:
            for spec in self.program.call_spec:
                _register_named_tuples(spec)
            program = _with_plain_weights(self.program)
            with _defaults.marked_in_tree(self.defaults, program):
                torch.export.save(program, path, extra_files={"aotc.json": json.dumps(notes)})
        except Exception as error:
            raise Error(f"torch.export could not save the program: {error}") from error


def adopt(program: torch.export.ExportedProgram) -> Traced:
    """For a program that the user has traced."""
    return Traced(program, defaults=_defaults.of_program(program))


def trace(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    draft: bool,
) -> Traced:
    _warn_of_training(module)
    with _comparisons.watching() as comparisons:
        program, example = export(module, args, kwargs, dynamic_shapes, draft)
    conditions = _small_sizes.conditions_for(
        comparisons, program, module, example, _exporter(draft)
    )
    return Traced(program, module, tuple(conditions), _defaults.of_module(module, example))


def _exporter(draft: bool) -> Any:
    return importlib.import_module("aotc._draft").export if draft else torch.export.export


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    draft: bool,
) -> tuple[torch.export.ExportedProgram, Any]:
    """Returns the program as torch makes it, and the (args, kwargs) that it was made with."""
    try:
        # Such a collection knows tensors by identity, which some are about to lose.
        if isinstance(dynamic_shapes, torch.export.ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        args, kwargs = _made_distinct((args, dict(kwargs)), module)
        with _attributes_restored(module):
            program = _exporter(draft)(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        needs_values = type(error).__name__ == "GuardOnDataDependentSymNode" and not draft
        advice = "\n  help: pass draft=True to assume the example's values" if needs_values else ""
        cause = str(error) or f"it raised {type(error).__name__}"
        raise Error(f"torch.export could not trace the module: {cause}{advice}") from error
    return program, (args, kwargs)


def _warn_of_training(module: torch.nn.Module) -> None:
    for path, part in module.named_modules():
        if part.training and _asks_its_mode(type(part)):
            name = f"'{path}'" if path else "the module"
            warnings.warn(
                f"{name} ({type(part).__name__}) is in training mode, and is compiled so; "
                "call eval() first for inference",
                stacklevel=5,
            )
            return


def _asks_its_mode(kind: type) -> bool:
    bases = (base for base in kind.__mro__ if base is not torch.nn.Module)
    methods = (
        inspect.unwrap(x) for base in bases for x in vars(base).values() if inspect.isfunction(x)
    )
    return any("training" in x.__code__.co_names for x in methods if inspect.isfunction(x))


@contextlib.contextmanager
def _attributes_restored(module: torch.nn.Module) -> Iterator[None]:
    """Tracing really makes the writes to a tensor that is neither a parameter nor a buffer."""
    held = (x for part in module.modules() for name, x in vars(part).items() if name not in _TABLES)
    tensors = [x for x in pytree.tree_leaves(list(held)) if type(x) is torch.Tensor]
    saved = [(x, x._version, x.detach().clone()) for x in tensors if not x.is_inference()]
    try:
        yield
    finally:
        for tensor, version, before in saved:
            if tensor._version != version:
                tensor.detach().copy_(before)


def _made_distinct(example: Any, module: torch.nn.Module) -> Any:
    """Tracing takes a tensor that it meets twice for one input."""
    seen = {id(x) for x in (*module.parameters(), *module.buffers())}
    seen |= {id(x) for part in module.modules() for x in vars(part).values()}
    leaves, structure = pytree.tree_flatten(example)
    has_changed = False
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and id(leaf) in seen:
            leaves[i], has_changed = leaf.detach().clone(), True
        seen.add(id(leaf))
    return pytree.tree_unflatten(leaves, structure) if has_changed else example


def _with_plain_weights(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """An archive has a weight's memory, but not the bits that conjugate or negate it."""

    def plain(x: Any) -> Any:
        if not isinstance(x, torch.Tensor) or not (x.is_conj() or x.is_neg()):
            return x
        resolved = x.detach().resolve_conj().resolve_neg()
        is_parameter = isinstance(x, torch.nn.Parameter)
        return torch.nn.Parameter(resolved, x.requires_grad) if is_parameter else resolved

    program = copy.copy(program)
    program._state_dict = {name: plain(x) for name, x in program.state_dict.items()}
    program._constants = {name: plain(x) for name, x in program.constants.items()}
    return program


def _register_named_tuples(spec: Any) -> None:
    """torch traces any named tuple, but saves only those that have been given a name."""
    if spec.is_leaf():
        return
    kind = spec.context
    is_named_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    if is_named_tuple and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{kind.__module__}.{kind.__qualname__}"
        pytree._register_namedtuple(kind, serialized_type_name=name)
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        _register_named_tuples(child)
