"""Runs a Llama of transformers on llama.cpp, through its own programs, which are on the path."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf


def write_gguf(model: Any, path: Path) -> None:
    """With no tokenizer, which timing does not need."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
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
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring features, where transformers pairs the halves of a head.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, (".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, model: Any, scratch: Path, threads: int) -> None:
        self._scratch, self._threads = scratch, threads
        write_gguf(model, scratch / "F32.gguf")

    def turn(self, kind: str, prompt: int, new: int) -> Callable[[], tuple[float, float]]:
        """The result measures the tokens a second of prefill and of decoding, after a warm-up."""
        path = self._scratch / f"{kind}.gguf"
        if not path.exists():
            self._run("llama-quantize", "--pure", self._scratch / "F32.gguf", path, kind)

        def measure() -> tuple[float, float]:
            sizes = "-p", prompt, "-n", new, "-t", self._threads
            prefill, decode = json.loads(
                self._run("llama-bench", "-m", path, *sizes, "-r", 1, "-o", "json")
            )
            return prefill["avg_ts"], decode["avg_ts"]

        return measure

    def _run(self, program: str, *arguments: object) -> str:
        command = [program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{command} failed:\n{result.stderr}")
        return result.stdout
