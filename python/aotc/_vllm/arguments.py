"""Turns the arguments of an engine for a bundle into those for a model that vLLM understands.

vLLM gets a temporary folder with the bundle's extra files, and a configuration that only describes
the bundle. The model's own would have it look for its kernels, for that family and quantization.
"""

import atexit
import dataclasses
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from vllm import ModelRegistry
from vllm.transformers_utils.config import register_config_parser
from vllm.transformers_utils.config_parser_base import ConfigParserBase
from vllm.transformers_utils.model_arch_config_convertor import MODEL_ARCH_CONFIG_CONVERTORS

from aotc._error import Code, Error
from aotc._vllm import bundle as bundles
from aotc._vllm.bundle import Bundle

_FORMAT = "aotc"
_CONFIG = "aotc_config.json"
# What needs a model of vLLM's own, or its sampler, by the names of the arguments.
_UNSUPPORTED = (
    "enable_lora",
    "enable_prompt_embeds",
    "enable_return_routed_experts",
    "enable_trace_replay",
    "kv_offloading_size",
    "kv_transfer_config",
    "logits_processors",
    "prefix_match_unit",
    "quantization",
    "return_sampling_mask",
    "speculative_config",
    "watermark_config",
)
_ONLY_VALUES = {
    "data_parallel_size": (1,),
    "decode_context_parallel_size": (1,),
    "distributed_executor_backend": (None, "mp", "uni"),
    "dtype": ("auto", "float32"),
    "kv_cache_dtype": ("auto",),
    "logprobs_mode": ("raw_logprobs", "raw_logits"),
    "nnodes": (1,),
    "pipeline_parallel_size": (1,),
    "prefill_context_parallel_size": (1,),
}


class BundledDecoder(torch.nn.Module):
    """Is never made. From its methods, vLLM's registry concludes that a bundle generates text."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None: ...
    def embed_input_ids(self, input_ids: torch.Tensor) -> None: ...
    def forward(self, input_ids: torch.Tensor, positions: torch.Tensor) -> None: ...
    def compute_logits(self, hidden_states: torch.Tensor) -> None: ...


@register_config_parser(_FORMAT)
class _ConfigParser(ConfigParserBase):
    def parse(self, model: str | Path, *_: Any, **__: Any) -> tuple[dict[str, Any], Any]:
        fields = json.loads(Path(model, _CONFIG).read_text())
        return fields, transformers.PreTrainedConfig(**fields)


ModelRegistry.register_model(BundledDecoder.__name__, BundledDecoder)


def adapt(args: Any, path: str) -> None:
    """Changes `args`, an EngineArgs. Raises Error for what the bundle cannot do."""
    bundle, files = bundles.read(path, args.model_loader_extra_config or {})
    _check(args, bundle)
    folder = Path(tempfile.mkdtemp(prefix="aotc-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    bundles.extract(files, folder)
    (folder / _CONFIG).write_text(json.dumps(_config_of(bundle, files)))

    args.served_model_name = args.served_model_name or path
    if args.tokenizer == path:
        args.tokenizer = None
    args.model, args.model_weights, args.config_format = str(folder), path, _FORMAT
    args.tensor_parallel_size, args.block_size = bundle.ranks, bundle.block_size
    args.dtype = "float32"  # That of the logits.
    if args.max_model_len is None:
        args.max_model_len = -1  # The capacity, or as much of it as the cache holds.
    if bundle.recurrent:
        args.enable_prefix_caching = False
    if args.async_scheduling is None:
        # On a CPU, the scheduler would take its time from one of the model's threads.
        args.async_scheduling = bundle.device != "cpu"
    # All processes are on this host. vLLM would otherwise look for a route to the internet.
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")


def _check(args: Any, bundle: Bundle) -> None:
    def refuse(name: str, reason: str) -> None:
        raise Error(f"--{name.replace('_', '-')} {reason}", Code.INCOMPATIBLE)

    if not (bundle.has_tokenizer or args.tokenizer or args.skip_tokenizer_init):
        raise Error(
            f"{bundle.path} has no tokenizer\n"
            "  help: build it from a name or a folder that has one, or pass --tokenizer",
            Code.INCOMPATIBLE,
        )
    for name in _UNSUPPORTED:
        if getattr(args, name):
            refuse(name, "does not work with a bundle")
    for name, values in _ONLY_VALUES.items():
        if getattr(args, name) not in values:
            refuse(name, f"cannot be {getattr(args, name)} with a bundle")
    if args.tensor_parallel_size not in (1, bundle.ranks):
        refuse("tensor_parallel_size", f"must be {bundle.ranks}, as the bundle was built")
    if args.block_size not in (None, bundle.block_size):
        refuse("block_size", f"must be {bundle.block_size}, as the bundle was built")
    if (args.max_model_len or 0) > bundle.capacity:
        refuse("max_model_len", f"exceeds the bundle's capacity of {bundle.capacity} tokens")
    if bundle.fixed_blocks and args.kv_cache_memory_bytes:
        refuse("kv_cache_memory_bytes", f"cannot change this bundle's {bundle.fixed_blocks} blocks")
    if bundle.fixed_blocks and (args.num_gpu_blocks_override or 0) > bundle.fixed_blocks:
        refuse("num_gpu_blocks_override", f"exceeds the bundle's {bundle.fixed_blocks} blocks")
    if bundle.recurrent and args.enable_prefix_caching:
        refuse("enable_prefix_caching", "does not work with recurrent state")


def _config_of(bundle: Bundle, files: dict[str, bytes]) -> dict[str, Any]:
    # The family chooses how chats are parsed. For some, vLLM would want its other fields too.
    family = json.loads(files.get("config.json", "{}")).get("model_type", _FORMAT)
    # The heads are nominal: vLLM only asks that the ranks can share them.
    heads = dict.fromkeys(["hidden_size", "num_attention_heads"], bundle.ranks)
    return heads | {
        "architectures": [BundledDecoder.__name__],
        "bundle": dataclasses.asdict(bundle),
        "max_position_embeddings": bundle.capacity,
        "model_type": _FORMAT if family in MODEL_ARCH_CONFIG_CONVERTORS else family,
        "num_hidden_layers": 1,
        "vocab_size": bundle.vocabulary,
    }
