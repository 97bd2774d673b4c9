"""Runs engines one after another through `vllm.LLM`, since one import of vLLM takes ten seconds.

Its argument is a JSON file of jobs. It replaces each by its outputs, or by an error's message.
"""

import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams
from vllm.platforms import current_platform


def run(options, prompts, params, beside=None):
    """`beside` has the options of an engine that starts later, and is asked nothing."""
    llm = LLM(**options, disable_log_stats=False)
    try:
        if beside:
            LLM(**beside).llm_engine.engine_core.shutdown()
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        settings = SamplingParams(**{"temperature": 0, "ignore_eos": True} | params)
        outputs = llm.generate(inputs, settings, use_tqdm=False)
        metrics = {x.name: getattr(x, "value", None) for x in llm.get_metrics()}
        return {
            "tokens": [list(output.outputs[0].token_ids) for output in outputs],
            "prompt_logprobs": [
                [x[token].logprob for x, token in zip(output.prompt_logprobs[1:], prompt[1:])]  # noqa: B905
                for output, prompt in zip(outputs, prompts, strict=True)
                if output.prompt_logprobs
            ],
            "pages": llm.llm_engine.vllm_config.cache_config.num_gpu_blocks,
            "length": llm.llm_engine.vllm_config.model_config.max_model_len,
            "preemptions": metrics["vllm:num_preemptions"],
            "hits": metrics["vllm:prefix_cache_hits"],
        }
    finally:
        llm.llm_engine.engine_core.shutdown()


if __name__ == "__main__":
    path, results = Path(sys.argv[1]), {}
    for name, job in json.loads(path.read_text()).items():
        try:
            results[name] = run(**job)
        except Exception as error:
            results[name] = {"error": str(error)}
        results[name]["platform"] = type(current_platform).__name__
    path.write_text(json.dumps(results))
