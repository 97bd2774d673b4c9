"""Measures pretrained models under Triton Inference Server, beside `aotc bench`.

Each client sends one sample at a time, and compares every answer with eager's. `aotc bench` runs on
the server's cores, at the mean size of the batches that the server formed. Then a new version
replaces the old while the clients go on.
"""

import argparse
import functools
import json
import os
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from tritonclient.utils import InferenceServerException

import aotc_cli
import host
import kept
import subjects
from triton_server import PROTOCOLS, Server


def prepare(name: str, folder: Path) -> None:
    import pretrained

    pretrained.write_original(subjects.ALL[name], folder)
    aotc_cli.build(folder / "model.pt2", folder / "model.so", "--target=native")


@dataclass
class Tally:
    start: float = 0
    end: float = 0
    answers: int = 0
    failures: int = 0
    # As a share of eager's largest output.
    error: float = 0
    versions: set[str] = field(default_factory=set)


class Clients:
    """They keep the server busy for as long as they are entered."""

    def __init__(self, server: Server, protocol: str, folder: Path, count: int) -> None:
        self._server, self._protocol, self._name = server, protocol, folder.name
        self._samples = [dict(np.load(file)) for file in sorted(folder.glob("evaluation/*.npz"))]
        self._expected = np.load(folder / "expected.npy")
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(count)
        self.tallies = [Tally() for _ in range(count)]

    def __enter__(self) -> Self:
        self._running = self._pool.map(self._run, range(len(self.tallies)))
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        list(self._running)
        self._pool.shutdown()

    def answers(self) -> int:
        return sum(tally.answers for tally in self.tallies)

    def rate(self) -> float:
        """From the first request to the last answer, since answers come in bursts."""
        start, end = min(x.start for x in self.tallies), max(x.end for x in self.tallies)
        return self.answers() / (end - start)

    def _run(self, number: int) -> None:
        tally, sample = self.tallies[number], number % len(self._samples)
        expected = self._expected[sample : sample + 1]
        largest = np.abs(expected).max()
        with self._server.client(self._protocol) as client:
            inputs = client.inputs(self._samples[sample])
            with self._server.client() as http:
                output = http.raw.get_model_metadata(self._name)["outputs"][0]["name"]
            tally.start = time.perf_counter()
            while not self._stop.is_set():
                try:
                    result = client.raw.infer(self._name, inputs)
                except InferenceServerException:
                    tally.failures += 1
                    continue
                error = np.abs(result.as_numpy(output) - expected).max() / largest
                tally.error = np.maximum(tally.error, error)
                reply = result.get_response()
                version = reply["model_version"] if isinstance(reply, dict) else reply.model_version
                tally.versions.add(version)
                tally.answers += 1
            tally.end = time.perf_counter()


def bench_rate(folder: Path, rows: int, seconds: float, under: Sequence[str]) -> float:
    """In rows a second."""
    sample = np.load(folder / "evaluation/00.npz")
    inputs = folder / "batch.npz"
    batch: dict[str, Any] = {name: np.repeat(array, rows, 0) for name, array in sample.items()}
    np.savez(inputs, **batch)
    command = [*under, os.environ.get("AOTC_COMPILER", "aotc"), "bench", str(folder / "model.so")]
    command += ["--json", f"--inputs={inputs}", f"--seconds={seconds}"]
    return rows * json.loads(subprocess.check_output(command))["calls_per_second"]


def throughput_row(
    server: Server, protocol: str, folder: Path, options: argparse.Namespace, under: Sequence[str]
) -> str:
    before = Counter(server.calls_by_rows(folder.name))
    with Clients(server, protocol, folder, options.clients) as clients:
        time.sleep(options.seconds)
    rate = clients.rate()
    calls = Counter(server.calls_by_rows(folder.name)) - before
    rows = round(sum(size * count for size, count in calls.items()) / calls.total())
    alone = bench_rate(folder, rows, options.seconds, under)
    error = np.max([tally.error for tally in clients.tallies])
    failures = sum(tally.failures for tally in clients.tallies)
    cells = [folder.name, protocol, rows, f"{rate:.0f}", f"{alone:.0f}", f"{rate / alone:.0%}"]
    return f"| {' | '.join(map(str, [*cells, f'{error:.1e}', failures]))} |"


def replace_under_load(server: Server, folder: Path, count: int) -> str:
    http, grpc = (Clients(server, protocol, folder, count // 2) for protocol in PROTOCOLS)
    tallies = http.tallies + grpc.tallies
    with http, grpc:
        while not all(tally.answers or tally.failures for tally in tallies):
            time.sleep(0.1)
        server.add(folder.name, folder / "model.so", version=2)
        while server.is_ready(folder.name, 1) or not all("2" in x.versions for x in tallies):
            time.sleep(0.1)
    failures = sum(tally.failures for tally in tallies)
    return (
        f"- {folder.name}, while version 2 replaced 1: {http.answers() + grpc.answers()} answers, "
        f"{failures} failures, and an error of {np.max([tally.error for tally in tallies]):.1e}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=subjects.ALL, default=["minilm", "resnet18"])
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument(
        "--client-cores", type=int, default=1, help="kept from the server; with 0, all are shared"
    )
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the compiled models")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    servers = cores[options.client_cores :]
    if not servers:
        parser.error("--client-cores leaves none for the server")
    under = ["taskset", "--cpu-list", ",".join(map(str, servers))]

    with kept.directory(options.keep) as root:
        folders = [kept.once(root / x, functools.partial(prepare, x)) for x in options.models]
        os.sched_setaffinity(0, cores[: options.client_cores] or cores)
        print(f"{host.processor()}: the server has {len(servers)} of {len(cores)} cores.\n")
        print("| Model | Protocol | Batch | Served/s | aotc bench/s | Share | Error | Failures |")
        print("| --- | --- |" + " --: |" * 6)
        replacements = []
        for folder in folders:
            with tempfile.TemporaryDirectory() as scratch:
                polling = ["--model-control-mode=poll", "--repository-poll-secs=1"]
                server = Server(Path(scratch), *polling, under=under)
                server.add(folder.name, folder / "model.so")
                with server:
                    for protocol in PROTOCOLS:
                        print(throughput_row(server, protocol, folder, options, under), flush=True)
                    replacements.append(replace_under_load(server, folder, options.clients))
        print("", *replacements, sep="\n")


if __name__ == "__main__":
    main()
