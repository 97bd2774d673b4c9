"""aotc as one of vLLM's compilers. vLLM imports this by name."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.fx import GraphModule
from vllm.compilation.compiler_interface import CompilerInterface
from vllm.config import VllmConfig
from vllm.config.utils import Range

from aotc._fx.store import Store, factors_of
from aotc._vllm import compiler


class Adaptor(CompilerInterface):
    name = "aotc"

    def __init__(self) -> None:
        self._options: dict[str, Any] = {}
        self.initialize_cache("", disable_cache=True)

    def compile_factors(self, vllm_config: VllmConfig) -> dict[str, str]:
        # No other method is given the configuration, and this one is called first.
        self._options = compiler.options_in(vllm_config)
        return factors_of(self._options)

    def initialize_cache(
        self, cache_dir: str, disable_cache: bool = False, prefix: str = ""
    ) -> None:
        folder = None if disable_cache else Path(cache_dir)
        self._store = Store(folder, self._options, may_compile=not compiler.is_strict())
        self._is_writable = folder is not None and os.access(folder, os.W_OK)

    def compile(
        self,
        graph: GraphModule,
        example_inputs: list[Any],
        compiler_config: dict[str, Any],
        compile_range: Range,
        key: str | None = None,
    ) -> tuple[Callable[..., Any], tuple[str, str] | None]:
        """`compiler_config` is Inductor's. The handle has the key, and names within the folder."""
        key = key or f"a graph for the sizes {compile_range}"
        stored = self._store.get(graph, example_inputs, compile_range.is_single_size(), key)
        # vLLM rewrites its index if it is given a handle.
        return stored.function, (key, " ".join(stored.files)) if self._is_writable else None

    def load(
        self,
        handle: tuple[str, str],
        graph: GraphModule,
        example_inputs: list[Any],
        graph_index: int,
        compile_range: Range,
    ) -> Callable[..., Any]:
        """Works the files' names out again, since a handle may be another graph's.

        vLLM's index goes by position alone, and nothing checks a `cache_dir` that the user set.
        """
        is_static = compile_range.is_single_size()
        return self._store.get(graph, example_inputs, is_static, handle[0]).function
