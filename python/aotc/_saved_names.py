"""How `save_pretrained` names and splits the parameters of a transformers model."""

import collections
import importlib
import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def saved_parts(module: torch.nn.Module) -> dict[str, list[dict[str, Any]]]:
    """By a parameter's name in `module`, the tensors that a checkpoint has in its place."""
    library = sys.modules.get("transformers.modeling_utils")
    if library is None:
        return {}
    parts: dict[str, list[dict[str, Any]]] = {}
    found: list[str] = []
    for path, model in module.named_modules():
        prefix = f"{path}." if path else ""
        if isinstance(model, library.PreTrainedModel) and not prefix.startswith(tuple(found)):
            found.append(prefix)
            parts |= {prefix + name: own for name, own in _parts_of(model).items()}
    return parts


def _parts_of(model: Any) -> dict[str, list[dict[str, Any]]]:
    """Converts tensors that have no data, and sees which views of them come out."""
    try:
        revert = importlib.import_module("transformers.core_model_loading").revert_weight_conversion
    except (ImportError, AttributeError):
        return {}  # A release that saves the state dict as it is.
    blank = {name: torch.empty(x.shape, device="meta") for name, x in model.state_dict().items()}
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
        owner: [
            {"name": name, "shape": x.shape, "strides": x.stride(), "offset": x.storage_offset()}
            for name, x in own
        ]
        for owner, own in parts.items()
        if sum(x.numel() for _, x in own) == blank[owner].numel() and own[0][0] != owner
    }


class _NoCopies(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.clone.default:
            return torch.ops.aten.alias.default(args[0])
        return func(*args, **(kwargs or {}))
