"""From a Hugging Face causal model to a bundle. Only the other modules here import torch."""

import importlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from aotc._artifact import CompiledArtifact, StrPath
from aotc._compile import compiler_options, run_compiler
from aotc._error import Code, Error

if TYPE_CHECKING:
    import transformers

_OLDEST_TRANSFORMERS = 5


def compile_decoder(
    model: "StrPath | transformers.PreTrainedModel",
    *,
    revision: str | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    capacity: int | None = None,
    all_logits: bool = False,
    blocks: int | None = None,
    block_size: int | None = None,
    device: str | Sequence[str] = "cpu",
    output: StrPath | None = None,
    threads: int = 0,
    **options: Any,
) -> CompiledArtifact:
    """Compiles a causal language model to a bundle whose sessions each have a KV cache.

    Its entry points are `prefill(input_ids, position)` and `decode(input_ids, position)`, and its
    extra files are the tokenizer's and the configurations.

    Args:
        model: A name on the Hugging Face hub, a folder, or a loaded model, which has no tokenizer.
        revision: A commit, branch or tag of that name.
        dtype: What to load the model as; by default float32.
        capacity: The most tokens in a sequence; by default 2048, or the model's limit if lower.
        all_logits: Returns those of every token, and not only of the last.
        blocks: Makes a paged cache of so many blocks, and one entry point, `step`, for batches.
        block_size: The tokens in each of them; by default 16.
        device: "cpu", "cuda" or both. The first is loaded.
        options: `target`, `format`, `weights`, `precision`, `keep_float32`, `quantize`, `compress`,
            `source_info`, `cache`, `labels` and `dump`. They, `output` and `threads` are as for
            `compile`.
    """
    devices = device if isinstance(device, str) else ",".join(device)
    flags = [f"--device={devices}", *compiler_options(**options)]
    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        manifest = import_sources().write_sources(
            Path(directory),
            model,
            revision=revision,
            dtype=dtype,
            capacity=capacity,
            all_logits=all_logits,
            blocks=blocks,
            block_size=block_size,
        )
        artifact = os.path.join(directory, "model.so") if output is None else os.fspath(output)
        flags += ["--no-sync"] if output is None else []
        run_compiler(["bundle", "--quiet", *flags, "-o", artifact, "--", os.fspath(manifest)])
        return CompiledArtifact.load(
            artifact, threads=threads, map_weights=output is None, defer_device=True
        )


def import_sources() -> ModuleType:
    try:
        release = importlib.import_module("transformers").__version__
        if int(release.partition(".")[0]) < _OLDEST_TRANSFORMERS:
            raise Error(
                f"a decoder needs transformers {_OLDEST_TRANSFORMERS}.0 or newer, not {release}",
                Code.INCOMPATIBLE,
            )
        return importlib.import_module("aotc._decoder.sources")
    except ModuleNotFoundError as error:
        message = f"a decoder needs torch and transformers, and {error.name} is not installed"
        raise Error(message, Code.INCOMPATIBLE) from error
