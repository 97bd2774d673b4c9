"""SmolLM2-135M in transformers, and the files that the other runtimes start from."""

import functools
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

import perplexity
import samples
from aotc._decoder.options import Options
from aotc._decoder.sources import write_sources

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def _model() -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return model.eval().requires_grad_(False)


class Eager:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._model = _model()

    def prefill(self, tokens: np.ndarray) -> None:
        self._model(torch.from_numpy(tokens)[None], logits_to_keep=1)

    def decode(self, tokens: np.ndarray) -> None:
        cache = transformers.DynamicCache(config=self._model.config)
        for token in torch.from_numpy(tokens).view(-1, 1, 1):
            self._model(token, cache=cache)

    def predict(self, tokens: np.ndarray) -> np.ndarray:
        return self._model(torch.from_numpy(tokens)[None], use_cache=False).logits[0].numpy()


def write_reference(folder: Path, threads: int) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME).backend_tokenizer
    tokens = tokenizer.encode(samples.language_reference()).ids
    perplexity.Reference.write(folder, tokens, Eager(threads).predict)


class _AllLogits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False).logits


def write_archives(folder: Path) -> None:
    """decoder.toml is what `compile_decoder` bundles, and window.pt2 predicts a whole window."""
    write_sources(folder, _model(), Options())
    window = torch.zeros(1, perplexity.WINDOW, dtype=torch.int64)
    torch.export.save(torch.export.export(_AllLogits(_model()), (window,)), folder / "window.pt2")


def write_checkpoint(folder: Path) -> None:
    """With the tokenizer, for a bundle that is to be served."""
    _model().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(folder)


def _add_tokenizer(writer: Any) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    words = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special, kinds = tokenizer.added_tokens_decoder, gguf.TokenType
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(words)
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(words))]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def write_gguf(path: Path) -> None:
    """In float32."""
    config = _model().config
    writer = gguf.GGUFWriter(path, "llama")
    _add_tokenizer(writer)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in _model().named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring features, where transformers pairs the halves of a head.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, (".weight",)), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
