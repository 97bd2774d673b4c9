"""Runs one of vLLM's models as a worker would: `replica.py MODEL CACHE RESULTS`.

PyPI's vLLM has no CPU kernels, so torch does the attention, which lies between the pieces.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model
from vllm.v1.worker.worker_base import WorkerBase

from aotc import _compile

# The first is traced. 4 has code of its own, and 1 has not.
LENGTHS = (8, 1, 2, 4, 19)


def attend(layer, query, key, value, _cache, _metadata, output, **_scales):
    heads = (x.transpose(0, 1) for x in (query, key, value))
    result = torch.nn.functional.scaled_dot_product_attention(
        *heads, is_causal=True, enable_gqa=True
    )
    output.copy_(result.transpose(0, 1))


def main(folder, cache, results):
    exports, run_compiler = [], _compile.run_compiler

    def record(arguments):
        exports.extend(x for x in arguments[:1] if x == "export")
        return run_compiler(arguments)

    _compile.run_compiler = record
    arguments = EngineArgs(
        model=folder,
        dtype="float32",
        skip_tokenizer_init=True,
        max_model_len=32,
        max_num_seqs=4,
        max_num_batched_tokens=32,
        compilation_config={"compile_sizes": [4], "cache_dir": cache},
        additional_config={"aotc": {"target": "native", "threads": 1}},
    )
    # The CPU platform asks for Triton on behalf of the model runner, which is not used here.
    with mock.patch("vllm.triton_utils.HAS_TRITON", True):
        config = arguments.create_engine_config()
    config.compilation_config.post_init_cudagraph_sizes()
    with set_current_vllm_config(config):
        worker = WorkerBase(config, 0, 0, f"file://{results}.rendezvous")
        init_distributed_environment(1, 0, worker.distributed_init_method, 0, "gloo")
        initialize_model_parallel(1, 1)
        model = get_model(vllm_config=config)
    for layer in config.compilation_config.static_forward_context.values():
        layer.impl.forward = attend

    states = []
    with torch.inference_mode(), set_current_vllm_config(config):
        for length in LENGTHS:
            with set_forward_context(None, config, num_tokens=length):
                states.append(model(torch.arange(length) * 3, torch.arange(length)).tolist())
    Path(results).write_text(json.dumps({"exports": len(exports), "states": states}))


if __name__ == "__main__":
    main(*sys.argv[1:])
