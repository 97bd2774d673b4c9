"""Quantizes and runs a GGUF file with libllama, as llama-quantize and llama-bench do by default."""

import ctypes
import logging
from pathlib import Path

import llama_cpp
import numpy as np

logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
llama_cpp.llama_backend_init()


def quantize(source: Path, output: Path, kind: str, threads: int) -> None:
    """A kind such as Q4_K_M is a recipe, which chooses a type for each tensor."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    settings.nthread = threads
    if llama_cpp.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source} to {kind}")


class Decoder:
    """It holds its model until the process ends."""

    def __init__(self, path: Path, capacity: int, threads: int) -> None:
        defaults = llama_cpp.llama_model_default_params()
        self._model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = capacity
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot make a context for {path}")

    def weight_bytes(self) -> int:
        return llama_cpp.llama_model_size(self._model)

    def prefill(self, tokens: np.ndarray) -> None:
        self._forget()
        self._append(tokens)

    def decode(self, tokens: np.ndarray) -> None:
        self._forget()
        for token in tokens[:, None]:
            self._append(token)

    def predict(self, tokens: np.ndarray) -> np.ndarray:
        self._forget()
        self._append(tokens, all_logits=True)
        width = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))
        logits = llama_cpp.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (len(tokens), width)).copy()

    def _forget(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)

    def _append(self, tokens: np.ndarray, all_logits: bool = False) -> None:
        count = len(tokens)
        ids = (llama_cpp.llama_token * count)(*tokens.tolist())
        batch = llama_cpp.llama_batch_get_one(ids, count)
        if all_logits:
            batch.logits = (ctypes.c_int8 * count)(*[1] * count)
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        llama_cpp.llama_synchronize(self._context)
