"""Writes what `aotc bundle` needs of a decoder: an archive, extra files and their manifest."""

import collections
import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from aotc._decoder import checkpoints, checks, modules, shards, spill
from aotc._decoder.cache import ContiguousCache, PagedCache
from aotc._decoder.options import Options
from aotc._decoder.plans import Plan
from aotc._error import Code, Error
from aotc._tracing import Traced

_DEFAULT_CAPACITY = 2048
_DEFAULT_BLOCK_SIZE = 16
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")

_SEQUENTIAL_ENTRIES = """
[entries.prefill]
archive = ARCHIVES

[entries.decode]
archive = ARCHIVES
sizes = { input_ids = [1, 1] }
"""


def write_sources(directory: Path, model: Any, options: Options) -> Path:
    """Returns the manifest. `model` is as for `aotc.compile_decoder`."""
    revision = options.revision
    files = directory / "files"
    files.mkdir()
    labels = {}
    if isinstance(model, str | os.PathLike):
        source = os.fspath(model)
        if isinstance(model, os.PathLike) and not os.path.isdir(source):
            raise Error(f"there is no folder {source}", Code.IO)
        with spill.copies_in(directory):
            model = _load(source, revision, getattr(torch, options.dtype or "float32"), files)
        if not os.path.isdir(source):
            labels = {"decoder.model": source, "decoder.revision": _commit_of(source, revision)}
    elif not isinstance(model, transformers.PreTrainedModel):
        raise Error(
            f"expected a name, a folder or a transformers model, got {type(model).__name__}"
        )
    elif revision is not None or options.dtype is not None:
        raise Error("revision and dtype are only for a model that has yet to be loaded")
    elif model.training or model.device.type != "cpu":
        raise Error("the model must be on the CPU, and in evaluation mode: pass model.cpu().eval()")

    options = dataclasses.replace(options, capacity=_capacity_for(model, options.capacity))
    sharding = shards.Sharding(model, options.tensor_parallel)
    archives: dict[str, list[str]] = collections.defaultdict(list)
    for rank in range(options.tensor_parallel):
        with sharding.shard(rank):
            with spill.released_after_calls(model):
                programs, cache = _export(model, options)
            for name, program in programs.items():
                archives[name].append(f"{name}{rank or ''}.pt2")
                with spill.Archive(directory / archives[name][-1], model) as archive:
                    Traced(program, model).save(archive)
        if rank == 0:  # It has the largest cache, and the others take its blocks.
            (files / "decoder.json").write_text(json.dumps(cache) + "\n")
            if options.is_paged:
                sizes = {name: cache[name] for name in ("blocks", "block_size")}
                options = dataclasses.replace(options, **sizes)
        programs.clear()  # They hold this rank's shard.
    model.config.to_json_file(files / "config.json")
    checkpoints.forget_quantization(files / "config.json")
    model.generation_config.to_json_file(files / "generation_config.json")

    lines = [f"files = {json.dumps([f'files/{path.name}' for path in sorted(files.iterdir())])}"]
    lines += [f'labels."{key}" = {json.dumps(value)}' for key, value in labels.items()]
    lines += ["spill-weights = true"]
    if "prefill" in archives or len(archives) > 1:
        lines += ['shared-state = ["kv_cache.*"]']
    if "prefill" in archives:
        lines += [_SEQUENTIAL_ENTRIES.replace("ARCHIVES", json.dumps(archives["prefill"]))]
    else:
        lines += [f"entries.{name}.archive = {json.dumps(x)}" for name, x in archives.items()]
    manifest = directory / "decoder.toml"
    manifest.write_text("\n".join(lines))
    return manifest


def _load(source: str, revision: str | None, dtype: torch.dtype, files: Path) -> Any:
    """Also saves its tokenizer in `files`. No code from the model's repository is run."""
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
                config, dtype, lambda name: _find_file(source, name, revision)
            )
        else:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **where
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
    if report["mismatched_keys"]:
        name, found, wanted = min(report["mismatched_keys"])
        raise Error(f"{name} is {list(found)} in {source}, but {list(wanted)} by its config.json")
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
    limit = checks.most_positions(model)
    if wanted is None:
        return min(limit or _DEFAULT_CAPACITY, _DEFAULT_CAPACITY)
    if limit and wanted > limit:
        raise Error(f"the capacity is {wanted}, but the model has only {limit} positions")
    return wanted


def decoder_for(model: Any, options: Options) -> modules.Sequential | modules.Paged:
    """The module to export."""
    capacity = _capacity_for(model, options.capacity)
    plan = checks.plan_for(model, capacity)
    dtype = None if options.cache_dtype is None else getattr(torch, options.cache_dtype)
    if dtype is not None and not plan.layers:
        raise Error("it has no layer of paged attention, to which a cache dtype would apply")
    if not options.is_paged:
        rewind = None if plan.recomputes else options.rewind  # That goes back further than a ring.
        cache = ContiguousCache(plan.layers, capacity, dtype, rewind)
        return modules.Sequential(plan, cache, capacity, options.all_logits)
    block_size = options.block_size or _block_size_for(plan, capacity, dtype)
    blocks = options.blocks or -(-capacity // block_size)
    paged = PagedCache(plan.layers, blocks, block_size, bool(plan.states), dtype)
    return modules.Paged(plan, paged, capacity, options.all_logits)


def _block_size_for(plan: Plan, capacity: int, dtype: torch.dtype | None) -> int:
    """Every block has room for a request's state, which should cost no more than its tokens."""
    if not plan.states:
        return _DEFAULT_BLOCK_SIZE
    if not plan.layers:
        return capacity
    smallest = PagedCache(plan.layers, 1, _DEFAULT_BLOCK_SIZE, is_recurrent=True, dtype=dtype)
    multiple: int = -(-sum(x.nbytes for x in plan.states) // smallest.description()["block_bytes"])
    return min(multiple * _DEFAULT_BLOCK_SIZE, capacity)


def _export(
    model: Any, options: Options
) -> tuple[dict[str, torch.export.ExportedProgram], dict[str, Any]]:
    """Returns the programs by their names, and what decoder.json says."""
    try:
        with torch.no_grad():
            module = decoder_for(model, options)
            programs = {"step" if isinstance(module, modules.Paged) else "prefill": module.export()}
            if isinstance(module, modules.Paged) and len(module.kv_cache.groups) > 1:
                programs["step_groups"] = module.export(by_groups=True)
        return programs, module.description()
    except Exception as error:
        raise Error(
            f"{type(model).__name__} cannot be made a decoder: {checks.cause_of(error)}\n"
            "  help: export its steps yourself, and list them as the entries of a manifest"
        ) from error
