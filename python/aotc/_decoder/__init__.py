"""From a Hugging Face causal model to a bundle. Only the other modules here import torch."""

import gc
import importlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from aotc import _calibration
from aotc._artifact import CompiledArtifact, StrPath
from aotc._compile import compiler_options, write_artifact
from aotc._decoder.options import Options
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
    cache_dtype: Literal["float32", "bfloat16", "float16", "int8"] | None = None,
    rewind: int | None = None,
    tensor_parallel: int = 1,
    device: str | Sequence[str] = "cpu",
    calibration: _calibration.Calibration | None = None,
    max_error: float | None = None,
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
        blocks: Makes a paged cache, and the entry point `step`, for batches. It is the default of
            the load option `blocks`.
        block_size: The tokens in each of them; by default 16, or more for a model with recurrent
            state, for which each block has room. It too makes a paged cache.
        cache_dtype: Of the cached keys and values; by default the model's.
        rewind: A promise that `position` goes back by at most so many tokens, or else to 0. Layers
            with a window then cache little more than that.
        tensor_parallel: Makes a shard for each of so many ranks. That of rank 0 is loaded.
        device: "cpu", "cuda" or both. The first is loaded.
        calibration: As for `compile`. A sample needs only `input_ids`, of [tokens] or
            [sequences, tokens]. Padding is left out if it also has an `attention_mask`.
        options: `target`, `format`, `weights`, `precision`, `keep_float32`, `quantize`, `compress`,
            `source_info`, `cache`, `labels` and `dump`. They, `max_error`, `output` and `threads`
            are as for `compile`.
    """
    wanted = Options(
        revision=revision,
        dtype=dtype,
        capacity=capacity,
        all_logits=all_logits,
        blocks=blocks,
        block_size=block_size,
        cache_dtype=cache_dtype,
        rewind=rewind,
        tensor_parallel=tensor_parallel,
    )
    devices = device if isinstance(device, str) else ",".join(device)
    flags = [f"--device={devices}", *compiler_options(**options)]
    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        manifest = import_sources().write_sources(Path(directory), model, wanted)
        gc.collect()  # The traced programs, whose cycles hold on to the weights.
        artifact = os.path.join(directory, "model.so") if output is None else os.fspath(output)
        flags += ["--no-sync"] if output is None else []
        namer = _calibration.name_for_decoder
        with _calibration.options_for(calibration, max_error, Path(directory), namer) as further:
            write_artifact("bundle", manifest, artifact, flags + further)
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
