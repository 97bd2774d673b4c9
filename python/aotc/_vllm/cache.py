"""The bundle's cache as vLLM manages it: one pool of pages, and a table of them for each group.

What vLLM calls a block is a page. A block of the load option has a page for each group.
"""

from typing import Any

import torch
from vllm.utils.cpu_resource_utils import get_available_memory
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_planning import DefaultKVCacheConfigBuilder
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheGroup

from aotc._vllm.bundle import Bundle

_DEFAULT_BYTES = 4 << 30
_DEFAULT_SHARE_OF_A_GPU = 0.8


class ConfigBuilder(DefaultKVCacheConfigBuilder):
    def get_kv_cache_groups(self, vllm_config: Any, layer_configs: dict[str, Any]) -> list[Any]:
        """Each of the layers that vLLM is told of is a whole group already."""
        return [KVCacheGroup.from_layers({name: layer}) for name, layer in layer_configs.items()]


class Pool:
    def __init__(self, vllm_config: Any) -> None:
        self._config = vllm_config
        self._bundle = bundle = Bundle.of(vllm_config)
        is_whole = vllm_config.scheduler_config.disable_hybrid_kv_cache_manager
        self.groups = [{"window": 0, "chunk": 0}] if is_whole else bundle.groups
        self._page_bytes = max(-(-bundle.block_bytes // len(self.groups)), 1)
        self._spec = AttentionSpec(
            block_size=bundle.block_size,
            num_kv_heads=1,
            head_size=1,
            dtype=torch.uint8,
            state_content_bytes=-(-self._page_bytes // bundle.block_size),
        )

    def layer_configs(self) -> dict[str, Any]:
        return {f"groups.{i}": self._layer_config(**group) for i, group in enumerate(self.groups)}

    def _layer_config(self, window: int, chunk: int) -> Any:
        if window:
            return managers.SlidingWindowManager.layer_config(self._spec, sliding_window=window)
        if chunk:
            manager = managers.ChunkedLocalAttentionManager
            return manager.layer_config(self._spec, attention_chunk_size=chunk)
        return managers.FullAttentionManager.layer_config(self._spec)

    def available_bytes(self, device: str) -> int:
        """In vLLM's reckoning, which rounds a page up to whole bytes for each token."""
        pages = self._bundle.fixed_blocks or self._pages(device)
        size: int = self._spec.page_size_bytes
        return pages * size

    def load_options(self, pages: int) -> dict[str, int]:
        return {} if self._bundle.fixed_blocks else {"blocks": -(-pages // len(self.groups))}

    def _pages(self, device: str) -> int:
        settings = self._config.cache_config
        if settings.kv_cache_memory_bytes:
            return int(settings.kv_cache_memory_bytes // self._page_bytes)
        sequence = self._bundle.table_width * len(self.groups)
        free, share = self._free_bytes(device), settings.gpu_memory_utilization
        if free is not None and (share or device != "cpu"):
            budget = free * (share or _DEFAULT_SHARE_OF_A_GPU)
        else:
            budget = max(_DEFAULT_BYTES, (sequence + 1) * self._page_bytes)
            budget = budget if free is None else min(budget, free / 2)
        # vLLM keeps one page back. More than every sequence at its longest would serve little.
        most = self._config.scheduler_config.max_num_seqs * sequence + 1
        return int(min(budget // self._page_bytes, most))

    def _free_bytes(self, device: str) -> int | None:
        """What a rank will have beside its weights, if that is known."""
        if device == "cpu":
            free = get_available_memory() // self._bundle.ranks
        elif torch.cuda.is_available():
            free = torch.cuda.mem_get_info(device)[0]
        else:
            return None
        return max(int(free) - self._bundle.weight_bytes, 0)
