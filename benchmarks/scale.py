"""Measures how aotc scales: to 50,000 nodes, to 6 GB of weights, and over unchanged rebuilds."""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import large_graphs

COMPILER = os.environ.get("AOTC_COMPILER", "aotc")
LAYERS, WIDTH = 90, 4096

# Takes an artifact and any number of checkpoints, and makes a call on each set of weights.
SERVE = f"""
import sys, aotc, numpy
model = aotc.CompiledArtifact.load(sys.argv[1])
for checkpoint in sys.argv[2:] or [None]:
    if checkpoint:
        model.load_weights(checkpoint)
    assert (model(numpy.ones((1, {WIDTH}), numpy.float32)) == 1).all()
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    private_mb: float


def cost_of(*command: str | Path, cache: Path | None = None) -> Cost:
    """The kernel keeps no peak of private memory, so that is sampled every 2 ms."""
    settings = {"AOTC_CACHE_DIR": str(cache)} if cache else {"AOTC_CACHE_MIB": "0"}
    start, peak = time.perf_counter(), 0
    child = os.posix_spawnp(command[0], command, os.environ | settings)
    while not (end := os.wait4(child, os.WNOHANG))[0]:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{child}/status").read_text()
            peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
        time.sleep(0.002)
    if end[1] != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(end[1]), command)
    return Cost(time.perf_counter() - start, end[2].ru_utime + end[2].ru_stime, peak * 1024 / 1e6)


def measure_nodes(directory: Path) -> Iterator[str]:
    yield "| Graph | 5,000 nodes | 50,000 nodes | Ratio of CPU time | Ratio of memory |"
    yield "|---" * 5 + "|"
    for kind in large_graphs.KINDS:
        costs = []
        for nodes in (5_000, 50_000):
            if not (archive := directory / f"{kind}-{nodes}.pt2").exists():
                large_graphs.write(kind, nodes, archive)
            costs.append(cost_of(COMPILER, "export", "-q", archive))
        small, large = costs
        cells = [f"{cost.cpu_seconds:.1f} CPU-s, {cost.private_mb:.0f} MB" for cost in costs]
        ratios = [large.cpu_seconds / small.cpu_seconds, large.private_mb / small.private_mb]
        yield f"| {kind} | {' | '.join(cells)} | {ratios[0]:.1f} | {ratios[1]:.1f} |"


def write_large_model(archive: Path, checkpoint: Path) -> None:
    """Every layer averages its inputs, so ones give exactly ones."""
    import safetensors.torch
    import torch

    with torch.device("meta"):
        model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH, False) for _ in range(LAYERS)))
    weights = {name: torch.full((WIDTH, WIDTH), 1 / WIDTH) for name in model.state_dict()}
    model.load_state_dict(weights, assign=True)
    torch.export.save(torch.export.export(model, (torch.ones(1, WIDTH),)), archive)
    safetensors.torch.save_file(weights, checkpoint)


def measure_memory(directory: Path) -> Iterator[str]:
    archive, checkpoint = directory / "large.pt2", directory / "large.safetensors"
    if not checkpoint.exists():
        write_large_model(archive, checkpoint)
    embedded, external = directory / "large.so", directory / "external.so"
    cost_of(COMPILER, "export", "-q", archive, "--weights", "external", "-o", external)
    serve = [sys.executable, "-c", SERVE]
    steps: dict[str, list[str | Path]] = {
        "Compile": [COMPILER, "export", "-q", archive, "-o", embedded],
        "Load embedded weights, and call": [*serve, embedded],
        "Load external weights, and call": [*serve, external, checkpoint],
        "The same, and swap them twice": [*serve, external, *[checkpoint] * 3],
    }
    yield f"| With {LAYERS * WIDTH * WIDTH * 4 / 1e6:,.0f} MB of weights | Peak private memory |"
    yield "|---|---|"
    for name, command in steps.items():
        yield f"| {name} | {cost_of(*command).private_mb:,.0f} MB |"


def measure_cache(directory: Path) -> Iterator[str]:
    yield "| Model | First build, s | Again, to a new file, s | Again, over the same file, s |"
    yield "|---" * 4 + "|"
    for name in ("resnet50", "bert"):
        if not (archive := directory / f"{name}.pt2").exists():
            import torch

            import zoo

            torch.export.save(zoo.load(name).export(), archive)
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            seconds = []
            for output in ("first.so", "second.so", "second.so"):
                os.sync()
                command = (COMPILER, "export", "-q", archive, "-o", Path(scratch, output))
                seconds.append(f"{cost_of(*command, cache=Path(scratch, 'cache')).seconds:.2f}")
        yield f"| {name} | {' | '.join(seconds)} |"


MEASURES = {"nodes": measure_nodes, "cache": measure_cache, "memory": measure_memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append", help="memory needs 20 GB")
    parser.add_argument("--keep", type=Path, help="keep the archives here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as scratch:
        directory = options.keep or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        for name in options.only or MEASURES:
            for line in MEASURES[name](directory):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
