"""Writes what `aotc bundle` needs of a decoder: an archive, extra files and their manifest."""

import collections
import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from aotc._decoder import checkpoints, checks, modules, shards, spill
from aotc._decoder.cache import ContiguousCache, PagedCache
from aotc._decoder.plans import Plan
from aotc._error import Code, Error
from aotc._tracing import Traced

_DEFAULT_CAPACITY = 2048
_DEFAULT_BLOCK_SIZE = 16
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_CACHE_DTYPES = _DTYPES | {"int8": torch.int8}
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json")

_SEQUENTIAL_ENTRIES = """
[entries.prefill]
archive = ARCHIVES

[entries.decode]
archive = ARCHIVES
sizes = { input_ids = [1, 1] }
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
    cache_dtype: str | None = None,
    rewind: int | None = None,
    tensor_parallel: int = 1,
) -> Path:
    """Returns the manifest. The arguments are those of `aotc.compile_decoder`."""
    for name, number, least in (
        ("capacity", capacity, 2),
        ("blocks", blocks, 1),
        ("block size", block_size, 1),
        ("rewind", rewind, 1),
        ("the number of ranks", tensor_parallel, 1),
    ):
        if number is not None and (type(number) is not int or number < least):
            raise Error(f"{name} must be an integer of at least {least}, not {number!r}")
    if cache_dtype is not None and cache_dtype not in _CACHE_DTYPES:
        raise Error(
            f"there is no cache dtype '{cache_dtype}'; expected one of {list(_CACHE_DTYPES)}"
        )
    if rewind is not None and (blocks is not None or block_size is not None):
        raise Error("rewind has no effect on a paged cache, whose caller decides what it keeps")
    files = directory / "files"
    files.mkdir()
    labels = {}
    if isinstance(model, str | os.PathLike):
        source = os.fspath(model)
        if isinstance(model, os.PathLike) and not os.path.isdir(source):
            raise Error(f"there is no folder {source}", Code.IO)
        with spill.copies_in(directory):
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
    held = None if cache_dtype is None else _CACHE_DTYPES[cache_dtype]
    sharding = shards.Sharding(model, tensor_parallel)
    archives: dict[str, list[str]] = collections.defaultdict(list)
    for rank in range(tensor_parallel):
        with sharding.shard(rank):
            with spill.released_after_calls(model):
                programs, cache = _export(
                    model, capacity, all_logits, blocks, block_size, held, rewind
                )
            for name, program in programs.items():
                archives[name].append(f"{name}{rank or ''}.pt2")
                with spill.Archive(directory / archives[name][-1], model) as archive:
                    Traced(program, model).save(archive)
        if rank == 0:  # It has the largest cache, and the others take its blocks.
            (files / "decoder.json").write_text(json.dumps({"capacity": capacity, **cache}) + "\n")
            if "prefill" not in programs:
                blocks, block_size = cache["blocks"], cache["block_size"]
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
    limit = checks.most_positions(model)
    if wanted is None:
        return min(limit or _DEFAULT_CAPACITY, _DEFAULT_CAPACITY)
    if limit and wanted > limit:
        raise Error(f"the capacity is {wanted}, but the model has only {limit} positions")
    return wanted


def decoder_for(
    model: Any,
    capacity: int,
    all_logits: bool,
    blocks: int | None,
    block_size: int | None,
    cache_dtype: torch.dtype | None = None,
    rewind: int | None = None,
) -> modules.Sequential | modules.Paged:
    """The module to export."""
    plan = checks.plan_for(model, capacity)
    if cache_dtype is not None and not plan.layers:
        raise Error("it has no layer of paged attention, to which a cache dtype would apply")
    if blocks is None and block_size is None:
        rewind = None if plan.recomputes else rewind  # That goes back further than a ring.
        cache = ContiguousCache(plan.layers, capacity, cache_dtype, rewind)
        return modules.Sequential(plan, cache, capacity, all_logits)
    block_size = block_size or _block_size_for(plan, capacity, cache_dtype)
    blocks = blocks or -(-capacity // block_size)
    paged = PagedCache(
        plan.layers, blocks, block_size, is_grouped=not plan.states, dtype=cache_dtype
    )
    return modules.Paged(plan, paged, capacity, all_logits)


def _block_size_for(plan: Plan, capacity: int, dtype: torch.dtype | None) -> int:
    """Every block has room for a request's state, which should cost no more than its tokens."""
    if not plan.states:
        return _DEFAULT_BLOCK_SIZE
    if not plan.layers:
        return capacity
    smallest = PagedCache(plan.layers, 1, _DEFAULT_BLOCK_SIZE, is_grouped=False, dtype=dtype)
    multiple: int = -(-sum(x.nbytes for x in plan.states) // smallest.description()["block_bytes"])
    return min(multiple * _DEFAULT_BLOCK_SIZE, capacity)


def _export(
    model: Any,
    capacity: int,
    all_logits: bool,
    blocks: int | None,
    block_size: int | None,
    cache_dtype: torch.dtype | None,
    rewind: int | None,
) -> tuple[dict[str, torch.export.ExportedProgram], dict[str, Any]]:
    """Returns the programs by their names, and the cache's description."""
    try:
        with torch.no_grad():
            module = decoder_for(
                model, capacity, all_logits, blocks, block_size, cache_dtype, rewind
            )
            programs = {"step" if isinstance(module, modules.Paged) else "prefill": module.export()}
            if isinstance(module, modules.Paged) and len(module.kv_cache.groups) > 1:
                programs["step_groups"] = module.export(by_groups=True)
        cache = {"recurrent": bool(module.plan.states), **module.kv_cache.description()}
        if cache["recurrent"] and "groups" in cache:
            # State lies with the first block, which a window would give up.
            cache["groups"] = [{"window": 0, "chunk": 0}]
        return programs, cache
    except Exception as error:
        raise Error(
            f"{type(model).__name__} cannot be made a decoder: {checks.cause_of(error)}\n"
            "  help: export its steps yourself, and list them as the entries of a manifest"
        ) from error
