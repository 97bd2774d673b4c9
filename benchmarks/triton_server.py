"""Triton Inference Server on loopback, with aotc's backend. `./dev triton` installs it."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

HOST = "127.0.0.1"
PROGRAM = Path(tritonclient.__path__[0]).parent / "pytriton/tritonserver/bin/tritonserver"
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}

Arrays = Mapping[str, np.ndarray]


def _free_ports(*names: str) -> dict[str, int]:
    with contextlib.ExitStack() as stack:
        probes = {name: stack.enter_context(socket.create_server((HOST, 0))) for name in names}
        return {name: probe.getsockname()[1] for name, probe in probes.items()}


class Client:
    """One connection, for the thread that makes it."""

    def __init__(self, protocol: str, port: int) -> None:
        self.module = PROTOCOLS[protocol]
        # A proxy in the environment must not be asked for loopback.
        direct = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        options = {"channel_args": direct} if protocol == "grpc" else {}
        self.raw = self.module.InferenceServerClient(f"{HOST}:{port}", **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.raw.close()

    def inputs(self, arrays: Arrays) -> list[Any]:
        inputs = []
        for name, array in arrays.items():
            dtype = np_to_triton_dtype(array.dtype)
            inputs.append(self.module.InferInput(name, list(array.shape), dtype))
            inputs[-1].set_data_from_numpy(array)
        return inputs


class Server:
    """Serves the repository `folder/models`, and logs to `folder/log.txt`."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        under: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.repository, self.log = folder / "models", folder / "log.txt"
        self.repository.mkdir(parents=True, exist_ok=True)
        self.ports = _free_ports("http", "grpc", "metrics")
        config = [os.environ.get("AOTC_COMPILER", "aotc"), "config", "--triton-backends"]
        self._command = [
            *under,
            str(PROGRAM),
            f"--model-repository={self.repository}",
            f"--backend-directory={subprocess.check_output(config, text=True).strip()}",
            *(f"--{name}-address={HOST}" for name in self.ports),
            *(f"--{name}-port={port}" for name, port in self.ports.items()),
            "--allow-vertex-ai=false",
            "--allow-gpu-metrics=false",
            *flags,
        ]
        self._environment = {**os.environ, **(variables or {})}

    def __enter__(self) -> Self:
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                self._command, env=self._environment, stdout=output, stderr=output
            )
        with contextlib.ExitStack() as stack:
            stack.push(self)
            while "Started Metrics Service" not in self.log.read_text():
                if self.process.poll() is not None:
                    raise RuntimeError(self.log.read_text())
                time.sleep(0.05)
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def add(self, name: str, artifact: Path, config: str = "", version: int = 1) -> None:
        """The version appears whole, as it must for a server that polls."""
        model, partial = self.repository / name, self.repository.with_name("partial")
        partial.mkdir()
        shutil.copy(artifact, partial / "model.so")
        if not model.exists():
            model.mkdir()
            (model / "config.pbtxt").write_text(f'backend: "aotc"\n{config}')
        partial.rename(model / str(version))

    def client(self, protocol: str = "http") -> Client:
        return Client(protocol, self.ports[protocol])

    def is_ready(self, name: str, version: int) -> bool:
        with self.client() as client, contextlib.suppress(InferenceServerException):
            return client.raw.is_model_ready(name, str(version))
        return False

    def calls_by_rows(self, name: str) -> dict[int, int]:
        """How many calls of the model's latest version have succeeded, for each size of batch."""
        with self.client() as client:
            statistics = client.raw.get_inference_statistics(name)["model_stats"][-1]
        return {x["batch_size"]: x["compute_infer"]["count"] for x in statistics["batch_stats"]}
