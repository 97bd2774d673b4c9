"""aotc within vLLM, in two ways: as the compiler of vLLM's own models, and to serve a bundle.

`compiler` and `adaptor` are the first. For the second, `arguments` describes the bundle to vLLM,
`platform` and `requests` say what it can do, and `worker` runs the steps that vLLM schedules.
"""

import functools
from typing import Any

from aotc._vllm import compiler, selection
from aotc._vllm.bundle import is_artifact


def register() -> None:
    """The general plug-in, which each of vLLM's processes calls."""
    from vllm.engine.arg_utils import EngineArgs

    # vLLM settles on a platform while it is imported, and no hook of its own is told the model.
    create = EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(self: Any, *args: Any, **kwargs: Any) -> Any:
        path = str(self.model_weights or self.model)
        is_bundle = is_artifact(path)
        selection.select(is_bundle)
        if is_bundle:
            from aotc._vllm import arguments, requests

            arguments.adapt(self, path)
            requests.register()
        return create(self, *args, **kwargs)

    EngineArgs.create_engine_config = create_engine_config
    if selection.detect():
        selection.select(is_bundle=True)  # VLLM_TARGET_DEVICE=cpu skips platform plug-ins.
    else:
        compiler.register()
