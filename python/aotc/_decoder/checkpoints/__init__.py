"""Loads a quantized checkpoint as it was published, without widening it and without its library.

Its tensors become parameters as they are. In place of each weight, the model has a `Weight` that
reads them.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from aotc._decoder.checkpoints.formats import UNUSED_KEYS, Format
from aotc._decoder.checkpoints.layouts import Layout
from aotc._decoder.checkpoints.weights import Part, Weight
from aotc._error import Error

# Gives the path of one of the checkpoint's files, if it has that.
Find = Callable[[str], str | None]

_SETTINGS = "quantization_config", "compression_config"


def is_quantized(config: Any) -> bool:
    """torchao's tensor subclasses are left to transformers, since they compile as they are."""
    return any(x.get("quant_method") != "torchao" for x in _settings_in(config))


def load(config: Any, dtype: torch.dtype, find: Find) -> tuple[Any, dict[str, Any]]:
    """Gives the model, and transformers' report of the weights that are missing or do not fit."""
    form = Format(next(_settings_in(config)))
    for own in _configs_in(config):
        for key in _SETTINGS:
            vars(own).pop(key, None)
    tensors = _read_tensors(find)
    parts = dict(form.take_parts(tensors))
    others = {
        name: tensors.pop(name)
        for name in list(tensors)
        if _leaf_of(name) in UNUSED_KEYS or (form.method, _leaf_of(name)) == ("awq", "scales")
    }
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    transposed = _transposed_among(parts, form, empty)
    weights = {name: Weight([part], dtype, name in transposed) for name, part in parts.items()}
    for name, x in tensors.items():
        if x.is_floating_point() and x.dim() in (2, 3) and x.itemsize < dtype.itemsize:
            part = Part(Layout(tuple(x.shape)), {"weight": x}.__getitem__, {"weight": name})
            weights[name] = Weight([part], dtype, False)

    generation = find(transformers.utils.GENERATION_CONFIG_NAME)
    try:
        model, report = type(empty).from_pretrained(
            None,
            config=empty.config,
            state_dict=tensors | weights,
            generation_config=generation
            and transformers.GenerationConfig.from_pretrained(Path(generation).parent),
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except RuntimeError as error:
        if problems := [problem for part in parts.values() for problem in part.problems]:
            raise Error(problems[0]) from error
        raise
    for name in report["unexpected_keys"]:
        # GPTQ gives every layer a bias, which is zeros if the model has none.
        is_bias = _leaf_of(name) == "bias" and name.removesuffix("bias") + "weight" in parts
        if is_bias and tensors[name].any():
            raise Error(f"it has {name}, but the model's config gives that layer no bias")
        if is_bias:
            others[name] = tensors[name]
    _hold_weights(model, dtype)
    _hold_others(model, others)
    return model, report


def forget_quantization(path: Path) -> None:
    """Removes it from a `config.json`. The artifact has its own kernels, and an engine that read of
    a method there would apply its own, or refuse it."""

    def without(settings: dict[str, Any]) -> dict[str, Any]:
        return {key: x for key, x in settings.items() if key not in _SETTINGS}

    path.write_text(json.dumps(json.loads(path.read_text(), object_hook=without), indent=2) + "\n")


def _configs_in(config: Any) -> tuple[Any, Any]:
    return config, config.get_text_config(decoder=True)


def _settings_in(config: Any) -> Iterator[Mapping[str, Any]]:
    return filter(None, (vars(own).get(key) for own in _configs_in(config) for key in _SETTINGS))


def _leaf_of(name: str) -> str:
    return name.rpartition(".")[2]


def _read_tensors(find: Find) -> dict[str, Tensor]:
    """They are mapped, and not read."""
    for name in transformers.utils.SAFE_WEIGHTS_NAME, transformers.utils.WEIGHTS_NAME:
        if find(name):
            files = {name}
        elif index := find(f"{name}.index.json"):
            files = set(json.loads(Path(index).read_text())["weight_map"].values())
        else:
            continue
        tensors: dict[str, Tensor] = {}
        for file in sorted(files):
            if (path := find(file)) is None:
                raise FileNotFoundError(f"its index lists {file}, which is missing")
            tensors |= transformers.modeling_utils.load_state_dict(path)
        return tensors
    raise FileNotFoundError(f"it has no {transformers.utils.SAFE_WEIGHTS_NAME}, nor an index")


def _transposed_among(parts: Mapping[str, Part], form: Format, model: Any) -> set[str]:
    """The weights that have their outputs last in the model, but first in the checkpoint."""
    if not form.has_outputs_first:
        return {name for name, part in parts.items() if str(part).endswith("_blocks")}
    found = {
        f"{path}.weight"
        for root in (model, model.base_model)
        for path, module in root.named_modules()
        if isinstance(module, transformers.Conv1D)
    }
    return found & parts.keys()


def _hold_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Makes parameters of each `Weight`'s tensors, in the module that has it."""
    shared: dict[int, nn.Parameter] = {}

    def held(module: nn.Module, part: Part, prefix: str) -> Part:
        # The weight itself keeps its name.
        leaves = {key: prefix + ("stored" if key == "weight" else key) for key in part.names}
        for key, leaf in leaves.items():
            x = part.read(key)
            module._parameters[leaf] = shared.setdefault(id(x), _parameter(x, part.names[key]))
        # Export puts tensors of its own in their place.
        return dataclasses.replace(part, read=lambda key: module._parameters[leaves[key]])

    found = [
        (module, name, weight)
        for module in model.modules()
        for name, weight in (module._parameters | module._buffers).items()
        if isinstance(weight, Weight)
    ]
    for module, name, weight in found:
        delattr(module, name)
        is_whole = name == "weight" and len(weight.parts) == 1
        parts = [
            held(module, part, "" if is_whole else f"{name}_{i}_")
            for i, part in enumerate(weight.parts)
        ]
        vars(module)[name] = weight.loaded(parts)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            # A model's `dtype` is that of its first parameter that is a float.
            module.dtype_marker = nn.Parameter(torch.zeros(1, dtype=dtype), requires_grad=False)


def _hold_others(model: nn.Module, others: Mapping[str, Tensor]) -> None:
    """So that `load_weights` knows them. Only AWQ's scales of an activation function are used: it
    has multiplied the next layer's weights by them."""
    modules = dict(model.base_model.named_modules()) | dict(model.named_modules())
    for name, x in others.items():
        path, _, leaf = name.rpartition(".")
        if path in modules:
            modules[path].register_parameter(f"stored_{leaf}", _parameter(x, name))
        if leaf == "scales":
            if path not in modules:
                raise Error(f"it has {name}, but the model has no such module")
            modules[path].register_forward_hook(
                lambda module, _, result: result / module.stored_scales.to(result.dtype)
            )


def _parameter(x: Tensor, saved_as: str | list[str]) -> nn.Parameter:
    parameter = nn.Parameter(x, requires_grad=False)
    vars(parameter)["saved_as"] = saved_as
    return parameter
