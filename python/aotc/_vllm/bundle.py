"""What an engine needs to know of a decoder's bundle. Nothing here imports vLLM."""

import inspect
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc._artifact import CompiledArtifact
from aotc._error import Code, Error

_TITLE, _TRAILER = b"aotc artifact ", b"AOTCINDX"
_TOKENIZER_FILES = {"tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json"}
_OPTIONS_OF_THE_ENGINE = {"path", "rank", "blocks"}


def is_artifact(path: str) -> bool:
    """Only looks at how either form starts or ends."""
    try:
        if os.path.isfile(manifest := os.path.join(path, "manifest.txt")):
            with open(manifest, "rb") as file:
                return file.read(len(_TITLE)) == _TITLE
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            file.seek(-len(_TRAILER), os.SEEK_END)
            return file.read() == _TRAILER
    except OSError:
        return False


@dataclass(frozen=True)
class Bundle:
    """Plain data, which reaches the workers within vLLM's configuration."""

    path: str
    #: For `CompiledArtifact.load`, from the user.
    options: dict[str, Any]
    device: str
    ranks: int
    #: Of all ranks together.
    threads: int
    weight_bytes: int
    vocabulary: int
    all_logits: bool
    has_tokenizer: bool
    capacity: int
    block_size: int
    block_bytes: int
    #: The number of blocks, in a bundle from before that was a load option.
    fixed_blocks: int | None
    recurrent: bool
    #: Each has a "window" and a "chunk", or 0 for none.
    groups: list[dict[str, int]]

    @property
    def table_width(self) -> int:
        return -(-self.capacity // self.block_size)

    @staticmethod
    def of(vllm_config: Any) -> "Bundle":
        return Bundle(**vllm_config.model_config.hf_config.bundle)


def read(path: str, options: Mapping[str, Any]) -> tuple[Bundle, dict[str, bytes]]:
    """Also returns its extra files. Raises Error unless it is a paged decoder."""
    known = inspect.signature(CompiledArtifact.load).parameters.keys() - _OPTIONS_OF_THE_ENGINE
    if unknown := options.keys() - known:
        raise Error(f"there is no load option {min(unknown)!r}; expected some of {sorted(known)}")
    # The workers verify the weights, and only they may start a GPU.
    chosen = {name: options[name] for name in options.keys() & {"device", "threads", "op_library"}}
    model = CompiledArtifact.load(
        path, verify_weights=False, map_weights=True, defer_device=True, **chosen
    )
    files = {name: model.file(name) for name in model.files()}
    if "decoder.json" not in files:
        raise Error(
            f"{path} is not a language model's bundle\n"
            "  help: build one from a manifest with a [decoder] table",
            Code.INCOMPATIBLE,
        )
    metadata, info = model.metadata(), model.info()
    step = next((entry for entry in metadata["entries"] if entry["name"] == "step"), None)
    if step is None:
        raise Error(
            f"{path} has a contiguous cache, and serving needs a paged one\n"
            "  help: add `block-size = 16` to its [decoder] table, and build it again",
            Code.INCOMPATIBLE,
        )
    cache = json.loads(files["decoder.json"])
    rows, columns = step["outputs"][0]["shape"]
    bundle = Bundle(
        path=os.path.abspath(path),
        options=dict(options),
        device=info.device,
        ranks=max(metadata["rank_count"], 1),
        threads=info.threads,
        weight_bytes=metadata["weights"]["bytes"],
        vocabulary=columns["max"],
        all_logits=rows["expression"] == step["inputs"][0]["shape"][0]["expression"],
        has_tokenizer=not _TOKENIZER_FILES.isdisjoint(files),
        capacity=cache["capacity"],
        block_size=cache["block_size"],
        block_bytes=cache.get("block_bytes", 0),
        fixed_blocks=None if "block_bytes" in cache else cache["blocks"],
        recurrent=cache.get("recurrent", False),
        groups=cache.get("groups", [{"window": 0, "chunk": 0}]),
    )
    return bundle, files


def extract(files: Mapping[str, bytes], folder: Path) -> None:
    for name, contents in files.items():
        path = Path(os.path.normpath(folder / name))
        if folder in path.parents:  # A manifest may give a file any name.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
