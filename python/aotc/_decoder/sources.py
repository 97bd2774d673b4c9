"""Writes what `aotc bundle` needs of a decoder: an archive, extra files and their manifest."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from aotc._decoder import checkpoints, checks, modules
from aotc._error import Code, Error
from aotc._tracing import Traced

_DEFAULT_CAPACITY = 2048
_DEFAULT_BLOCK_SIZE = 16
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")

_SEQUENTIAL_ENTRIES = """
shared-state = ["kv_cache.*"]

[entries.prefill]
archive = "decoder.pt2"

[entries.decode]
archive = "decoder.pt2"
sizes = { input_ids = [1, 1] }
"""
_PAGED_ENTRIES = """
[entries.step]
archive = "decoder.pt2"
"""


def write_sources(
    directory: Path,
    model: Any,
    *,
    revision: str | None = None,
    dtype: str | None = None,
    capacity: int | None = None,
    all_logits: bool = False,
    blocks: int | None = None,
    block_size: int | None = None,
) -> Path:
    """Returns the manifest. The arguments are those of `aotc.compile_decoder`."""
    for name, number, least in (
        ("capacity", capacity, 2),
        ("blocks", blocks, 1),
        ("block size", block_size, 1),
    ):
        if number is not None and (type(number) is not int or number < least):
            raise Error(f"{name} must be an integer of at least {least}, not {number!r}")
    if block_size is not None and blocks is None:
        raise Error("a block size has no effect without a number of blocks")
    files = directory / "files"
    files.mkdir()
    labels = {}
    if isinstance(model, str | os.PathLike):
        source = os.fspath(model)
        if isinstance(model, os.PathLike) and not os.path.isdir(source):
            raise Error(f"there is no folder {source}", Code.IO)
        model = _load(source, revision, dtype or "float32", files)
        if not os.path.isdir(source):
            labels = {"decoder.model": source, "decoder.revision": _commit_of(source, revision)}
    elif not isinstance(model, transformers.PreTrainedModel):
        raise Error(
            f"expected a name, a folder or a transformers model, got {type(model).__name__}"
        )
    elif revision is not None or dtype is not None:
        raise Error("revision and dtype are only for a model that has yet to be loaded")
    elif model.training or model.device.type != "cpu":
        raise Error("the model must be on the CPU, and in evaluation mode: pass model.cpu().eval()")

    capacity = _capacity_for(model, capacity)
    block_size = block_size or (_DEFAULT_BLOCK_SIZE if blocks else capacity)
    traced = _export(model, capacity, all_logits, blocks, block_size)
    cache = {"capacity": capacity, "blocks": blocks or 1, "block_size": block_size}
    (files / "decoder.json").write_text(json.dumps(cache) + "\n")
    traced.save(directory / "decoder.pt2")
    model.config.to_json_file(files / "config.json")
    checkpoints.forget_quantization(files / "config.json")
    model.generation_config.to_json_file(files / "generation_config.json")

    lines = [f"files = {json.dumps([f'files/{path.name}' for path in sorted(files.iterdir())])}"]
    lines += [f'labels."{key}" = {json.dumps(value)}' for key, value in labels.items()]
    manifest = directory / "decoder.toml"
    manifest.write_text("\n".join([*lines, _PAGED_ENTRIES if blocks else _SEQUENTIAL_ENTRIES]))
    return manifest


def _load(source: str, revision: str | None, dtype: str, files: Path) -> Any:
    """Also saves its tokenizer in `files`. No code from the model's repository is run."""
    if dtype not in _DTYPES:
        raise Error(f"there is no dtype '{dtype}'; expected one of {list(_DTYPES)}")
    if revision is not None and os.path.isdir(source):
        raise Error(f"{source} is a folder, which has no revisions")
    where = {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **where)
        # For some, the class below would load the decoder alone.
        if config.is_encoder_decoder:
            raise Error("it has an encoder")
        if checkpoints.is_quantized(config):
            model, report = checkpoints.load(
                config, _DTYPES[dtype], lambda name: _find_file(source, name, revision)
            )
        else:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=_DTYPES[dtype], output_loading_info=True, **where
            )
        if any(_find_file(source, name, revision) for name in _TOKENIZER_FILES):
            transformers.AutoTokenizer.from_pretrained(source, **where).save_pretrained(files)
        else:
            warnings.warn(f"{source} has no tokenizer, so the bundle has none", stacklevel=1)
    except Exception as error:
        code = Code.IO if isinstance(error, OSError) else Code.BAD_INPUT
        cause = str(error).partition("\nModel type should be")[0]
        raise Error(f"cannot load {source} as a causal language model: {cause}", code) from error
    if missing := sorted(report["missing_keys"]):
        raise Error(f"{source} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return model.eval()


def _find_file(source: str, name: str, revision: str | None) -> str | None:
    found: str | None = transformers.utils.cached_file(
        source, name, revision=revision, _raise_exceptions_for_missing_entries=False
    )
    return found


def _commit_of(source: str, revision: str | None) -> str:
    # The hub's cache names each snapshot's folder by its commit.
    return Path(_find_file(source, "config.json", revision) or "").parent.name


def _capacity_for(model: Any, wanted: int | None) -> int:
    limit: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if wanted is None:
        return min(limit or _DEFAULT_CAPACITY, _DEFAULT_CAPACITY)
    if limit and wanted > limit:
        raise Error(f"the capacity is {wanted}, but the model has only {limit} positions")
    return wanted


def _export(
    model: Any, capacity: int, all_logits: bool, blocks: int | None, block_size: int
) -> Traced:
    try:
        with torch.no_grad(), checks.fixed_frequencies(model, capacity):
            common = model, checks.survey(model, capacity), capacity, all_logits
            module = (
                modules.Sequential(*common)
                if blocks is None
                else modules.Paged(*common, blocks, block_size)
            )
            return Traced(module.export(), model)
    except Exception as error:
        cause = error if isinstance(error, Error) else f"it raised {type(error).__name__}: {error}"
        raise Error(
            f"{type(model).__name__} cannot be made a decoder: {cause}\n"
            "  help: export its steps yourself, and list them as the entries of a manifest"
        ) from error
