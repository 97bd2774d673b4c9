"""vLLM's platform for a bundle. To vLLM it is a CPU, whatever device the bundle has."""

from typing import Any

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class BundlePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "aotc"
    device_type = "cpu"
    dist_backend = "gloo"
    simple_compile_backend = "eager"

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return cls.device_name

    @classmethod
    def import_kernels(cls) -> None:
        """A bundle has its own."""

    @classmethod
    def import_ir_kernels(cls) -> None:
        """Likewise."""

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def set_device(cls, device: torch.device) -> None:
        """The worker names the device when it loads the bundle."""

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def get_kv_cache_config_builder_cls(cls, vllm_config: Any) -> str:
        return "aotc._vllm.cache.ConfigBuilder"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        """It is the bundle's."""

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: Any) -> None:
        from vllm.config import CompilationMode

        vllm_config.compilation_config.mode = CompilationMode.NONE

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        if not hasattr(getattr(vllm_config.model_config, "hf_config", None), "bundle"):
            return  # vLLM also makes configurations for their defaults.
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "aotc._vllm.worker.Worker"
