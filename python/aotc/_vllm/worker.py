"""vLLM's worker for one rank of a bundle."""

import datetime
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
import torch.distributed as dist
from vllm import envs
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from aotc._artifact import CompiledArtifact
from aotc._error import Code, Error
from aotc._vllm.bundle import Bundle
from aotc._vllm.cache import Pool
from aotc._vllm.runner import Runner


class _Pending(AsyncModelRunnerOutput):
    """The last of some work, any of which may have failed."""

    def __init__(self, futures: list[Future[Any]]) -> None:
        self._futures = futures

    def get_output(self) -> Any:
        return [future.result() for future in self._futures][-1]

    def get_kv_connector_output(self) -> None:
        return None


class Worker(WorkerBase):
    _runner: Runner

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._bundle = Bundle.of(self.vllm_config)
        self._pool = Pool(self.vllm_config)
        self._device = self._bundle.device
        # With asynchronous scheduling, steps run on this thread while vLLM plans the next.
        is_async = self.scheduler_config.async_scheduling
        self._thread = ThreadPoolExecutor(1, "aotc-steps") if is_async else None
        self._submitted: list[Future[Any]] = []

    def init_device(self) -> None:
        if self._device != "cpu":
            first = int(self._device.partition(":")[2] or 0)
            self._device = f"cuda:{first + self.local_rank}"
        if self._bundle.ranks > 1:
            self._join_ranks()

    def _join_ranks(self) -> None:
        if self._device != "cpu":
            if not torch.cuda.is_available():
                message = "ranks on GPUs talk through torch, and this one has no CUDA"
                raise Error(message, Code.INCOMPATIBLE)
            torch.cuda.set_device(self._device)
        # They would listen on the address that the host's name has.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        dist.init_process_group(
            "gloo" if self._device == "cpu" else "nccl",
            self.distributed_init_method,
            datetime.timedelta(seconds=envs.VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS),
            world_size=self._bundle.ranks,
            rank=self.rank,
        )

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        """Loading has to wait for the number of blocks."""

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        return self._pool.layer_configs()

    def determine_available_memory(self) -> int:
        return self._pool.available_bytes(self._device)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        bundle = self._bundle
        options = dict(bundle.options)
        options |= self._pool.load_options(kv_cache_config.num_blocks)
        options |= {"device": self._device, "threads": max(bundle.threads // bundle.ranks, 1)}
        model = CompiledArtifact.load(bundle.path, rank=self.rank, **options)
        self._runner = Runner(model, self.vllm_config, len(self._pool.groups))

    def compile_or_warm_up_model(self) -> Any:
        self._runner.warm_up()
        return CompilationTimes(0, 0)

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._thread is None:
            self._runner.execute(scheduler_output)
        else:
            self._submitted.append(self._thread.submit(self._runner.execute, scheduler_output))
        return None if scheduler_output.total_num_scheduled_tokens else EMPTY_MODEL_RUNNER_OUTPUT

    def sample_tokens(self, grammar_output: Any) -> Any:
        if self._thread is None:
            return self._runner.sample(grammar_output)
        earlier, self._submitted = self._submitted, []
        return _Pending([*earlier, self._thread.submit(self._runner.sample, grammar_output)])

    def reset_encoder_cache(self) -> None:
        """A decoder has none."""

    def synchronize_device(self) -> None:
        if self._thread is not None:
            self._thread.submit(lambda: None).result()

    def shutdown(self) -> None:
        if self._thread is not None:
            self._thread.shutdown(cancel_futures=True)
        if self._bundle.ranks > 1 and dist.is_initialized():
            dist.destroy_process_group()
