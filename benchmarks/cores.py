"""Estimates what each model's partitioning allows on many cores, from a profile on one.

A launch that takes t on one thread, and is cut into n items, takes t * ceil(n / p) / n on p
threads, and then a barrier. Memory bandwidth, and what passes between cores, are left out: this
is a bound, and not a measurement.
"""

import argparse
import json
import math
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import aotc_cli
import catalog
import kept
import report
import zoo

THREADS = (2, 16, 64)

Launch = dict[str, Any]


def export(name: str, folder: Path) -> None:
    model = catalog.load(name)
    torch.export.save(model.export(), folder / "model.pt2")
    inputs = model.make_inputs(model.bench_size)
    np.savez(folder / "inputs.npz", **{key: tensor.numpy() for key, tensor in inputs.items()})


def profile(folder: Path) -> list[Launch]:
    library = folder / "model.so"
    aotc_cli.build(folder / "model.pt2", library)
    command: list[str | Path] = ["aotc", "profile", library, "--inputs", folder / "inputs.npz"]
    command += ["--threads", "1", "--seconds", "1", "--json"]
    launches = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return [launch for launch in launches["launches"] if launch["runs"]]


def milliseconds(launch: Launch, threads: int, barrier_ms: float) -> float:
    if not launch["barriers"]:
        return float(launch["ms"])
    items = launch["items"] / launch["barriers"]
    return float(
        launch["ms"] * math.ceil(items / threads) / items + launch["barriers"] * barrier_ms
    )


def row(name: str, launches: list[Launch], barrier_ms: float) -> list[str]:
    alone = sum(launch["ms"] for launch in launches)

    def speedup(threads: int, barrier: float) -> float:
        return float(alone / sum(milliseconds(launch, threads, barrier) for launch in launches))

    barriers = sum(launch["barriers"] for launch in launches)
    cells = [f"{speedup(p, 0):.1f}, {speedup(p, barrier_ms):.1f}" for p in THREADS]
    lost: dict[str, float] = {}
    for launch in launches:
        idle = milliseconds(launch, THREADS[-1], 0) - launch["ms"] / THREADS[-1]
        lost[launch["kernel"]] = lost.get(launch["kernel"], 0) + idle
    return [name, f"{barriers:.0f}", *cells, max(lost, key=lost.__getitem__)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cores", description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=catalog.checked_name, help="by default those of ./dev bench"
    )
    parser.add_argument(
        "--barrier-us", type=float, default=2, help="what a barrier is taken to cost"
    )
    parser.add_argument("--keep", type=Path, help="keep the archives here, and reuse them")
    options = parser.parse_args()
    with kept.directory(options.keep) as home:
        rows = [
            row(
                name,
                profile(kept.once(home / name, partial(export, name))),
                options.barrier_us / 1e3,
            )
            for name in options.models or zoo.NAMES[1:]
        ]
    print(
        f"Speed-ups over one thread, with barriers that are free and of {options.barrier_us} µs.\n"
    )
    print(
        report.table(
            ["Model", "Barriers", *(f"{p} threads" for p in THREADS), "Most idle in"], rows
        )
    )


if __name__ == "__main__":
    main()
