"""Has vLLM compile with aotc, if AOTC_VLLM says so.

It is a general plug-in that extends whichever platform vLLM detects. A platform plug-in would have
to repeat that detection, would exclude every other, and is skipped for VLLM_TARGET_DEVICE=cpu.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

from aotc._error import Error

_log = logging.getLogger("aotc")

_ADAPTOR = "aotc._vllm.adaptor.Adaptor"


def _setting() -> str:
    value = os.environ.get("AOTC_VLLM") or "0"
    if value not in ("0", "1", "strict"):
        raise Error(f"AOTC_VLLM is {value!r}; expected 0, 1 or strict")
    return value


def is_strict() -> bool:
    return _setting() == "strict"


def options_in(vllm_config: Any) -> dict[str, Any]:
    """Returns the options for `standalone_compile`."""
    additional = vllm_config.additional_config
    options = additional.get("aotc", {}) if isinstance(additional, Mapping) else {}
    if not isinstance(options, Mapping):
        raise Error(f"additional_config['aotc'] is {options!r}; expected a mapping of options")
    return dict(options)


def register() -> None:
    if _setting() == "0":
        return
    # vLLM would load the pieces of such an artifact as Inductor's.
    if os.environ.setdefault("VLLM_USE_MEGA_AOT_ARTIFACT", "0") == "1":
        raise Error("VLLM_USE_MEGA_AOT_ARTIFACT=1 is only for Inductor; unset it or AOTC_VLLM")
    # That mode makes the cache's folder Inductor's too, which then has to be writable.
    os.environ.setdefault("VLLM_USE_AOT_COMPILE", "0")

    from vllm.platforms import current_platform

    if current_platform.get_compile_backend() != _ADAPTOR:
        current_platform.__class__ = _extended(type(current_platform))


def _extended(detected: Any) -> type:
    class AotcPlatform(detected):
        @classmethod
        def get_compile_backend(cls) -> str:
            return _ADAPTOR

        @classmethod
        def apply_config_platform_defaults(cls, vllm_config: Any) -> None:
            # Under Inductor's name, vLLM settles on ATen operators in place of its own kernels.
            config = vllm_config.compilation_config
            if config.backend == _ADAPTOR:
                config.backend = super().get_compile_backend()
            super().apply_config_platform_defaults(vllm_config)
            if config.backend == "inductor":
                _do_without_inductor(config)

        @classmethod
        def check_and_update_config(cls, vllm_config: Any) -> None:
            from vllm.config import CompilationMode

            config = vllm_config.compilation_config
            is_ours = config.mode == CompilationMode.VLLM_COMPILE and config.backend == "inductor"
            super().check_and_update_config(vllm_config)
            if is_ours and config.mode != CompilationMode.NONE:
                # The CPU platform has just chosen a mode without pieces.
                config.mode, config.backend = CompilationMode.VLLM_COMPILE, _ADAPTOR
            else:
                _log.warning("AOTC_VLLM is set, but vLLM's compilation settings leave aotc out")

    return AotcPlatform


def _do_without_inductor(config: Any) -> None:
    """Turns off what leaves work to Inductor's passes."""
    for name in ("ir_enable_torch_wrap", "use_inductor_graph_partition"):
        if getattr(config, name):
            raise Error(f"vLLM's {name} is only for Inductor; turn it off or unset AOTC_VLLM")
        setattr(config, name, False)
