"""Refuses a request that its engine's bundle cannot answer, so that it never reaches a step."""

import functools
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams

from aotc._vllm.bundle import Bundle


@functools.cache
def register() -> None:
    """Adds to vLLM's own checks, which cover lengths and tokens outside the vocabulary.

    A platform has a hook for that, but is not told which of a process's engines is asked."""
    verify = SamplingParams.verify

    @functools.wraps(verify)
    def verify_for_bundle(self: Any, model_config: Any, *args: Any, **kwargs: Any) -> None:
        if fields := getattr(model_config.hf_config, "bundle", None):
            _check(self, Bundle(**fields))
        verify(self, model_config, *args, **kwargs)

    SamplingParams.verify = verify_for_bundle


def _check(params: Any, bundle: Bundle) -> None:
    for name in "prompt_logprob_token_ids", "thinking_token_budget":
        if getattr(params, name) is not None:
            raise VLLMValidationError(f"{name} does not work with a bundle", parameter=name)
    if params.prompt_logprobs is not None and not bundle.all_logits:
        raise VLLMValidationError(
            "the log probabilities of a prompt need a bundle that was built with all-logits",
            parameter="prompt_logprobs",
        )
