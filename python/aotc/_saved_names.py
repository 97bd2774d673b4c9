"""How `save_pretrained` names and splits the parameters of a transformers model."""

import collections
import importlib
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from aotc._origins import classes_in


def saved_parts(
    program: torch.export.ExportedProgram, module: torch.nn.Module | None
) -> dict[str, list[dict[str, Any]]]:
    """By a parameter's name, the tensors that a checkpoint has in its place."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None:
        return {}
    state = program.state_dict if module is None else module.state_dict()
    root = _skeleton(program, library.PreTrainedModel) if module is None else module
    parts: dict[str, list[dict[str, Any]]] = {}
    found: list[str] = []
    for path, model in root.named_modules():
        prefix = f"{path}." if path else ""
        if isinstance(model, library.PreTrainedModel) and not prefix.startswith(tuple(found)):
            found.append(prefix)
            own = {x.removeprefix(prefix): state[x] for x in state if x.startswith(prefix)}
            for name, views in _parts_of(model, own).items():
                parts[prefix + name] = [x | {"name": prefix + x["name"]} for x in views]
    for name, parameter in root.named_parameters(remove_duplicate=False):
        if saved_as := getattr(parameter, "saved_as", None):
            parts[name] = _stated_parts(parameter.shape, saved_as)
    return parts


def _stated_parts(shape: torch.Size, names: str | list[str]) -> list[dict[str, Any]]:
    """Of a parameter that has a name of its own in a checkpoint, or is a stack of such."""
    whole = torch.empty(shape, device="meta")
    views = {names: whole} if isinstance(names, str) else dict(zip(names, whole, strict=True))
    return [_described(name, x) for name, x in views.items()]


def _described(name: str, x: torch.Tensor) -> dict[str, Any]:
    return {"name": name, "shape": x.shape, "strides": x.stride(), "offset": x.storage_offset()}


def _skeleton(program: torch.export.ExportedProgram, pretrained: Any) -> torch.nn.Module:
    """Has an empty instance of each transformers model that the program was traced through."""
    top = torch.nn.Module()
    for path, kinds in sorted(classes_in(program).items()):
        kind: Any = kinds[0]
        if not issubclass(kind, pretrained):
            continue
        model = kind.__new__(kind)
        torch.nn.Module.__init__(model)
        vars(model)["config"] = _OnlyType(getattr(kind.config_class, "model_type", ""))
        *parents, name = f"root.{path}".rstrip(".").split(".")
        owner: Any = top
        for parent in parents:
            owner = owner._modules.setdefault(parent, torch.nn.Module())
        owner._modules[name] = model
    return getattr(top, "root", top)


class _OnlyType:
    """A configuration, for the conversions that need none of its values. Others must not guess."""

    def __init__(self, model_type: str) -> None:
        self.model_type = model_type

    def __getattr__(self, name: str) -> Any:
        raise LookupError(name)


def _parts_of(model: Any, state: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Converts tensors that have no data, and sees which views of them come out."""
    try:
        revert = importlib.import_module("transformers.core_model_loading").revert_weight_conversion
    except (ImportError, AttributeError):
        return {}  # A release that saves the state dict as it is.
    blank = {name: torch.empty(x.shape, device="meta") for name, x in state.items()}
    owners = {x.untyped_storage()._cdata: name for name, x in blank.items()}
    try:
        with _NoCopies():
            saved = revert(model, dict(blank))
    except Exception:
        return {}  # It needs values, or cannot be undone. The model's own names still load.
    parts = collections.defaultdict(list)
    for name, x in saved.items():
        if (owner := owners.get(x.untyped_storage()._cdata)) is not None:
            parts[owner].append((name, x))
    return {
        owner: [_described(name, x) for name, x in own]
        for owner, own in parts.items()
        if sum(x.numel() for _, x in own) == blank[owner].numel() and own[0][0] != owner
    }


class _NoCopies(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.clone.default:
            return torch.ops.aten.alias.default(args[0])
        return func(*args, **(kwargs or {}))
