"""Measures aotc beside eager PyTorch and AOTInductor: latency, and time to compile.

Both compilers start from the same archive, with dynamic sizes, and end with a file on disk.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import aotc
import timing
import zoo

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Result:
    model: str
    size: zoo.Size
    latency_seconds: dict[str, float]
    compile_seconds: dict[str, float]

    @property
    def latency_ratio(self) -> float:
        return self.latency_seconds["aotc"] / self.latency_seconds["aotinductor"]


def seconds_of(action: Callable[[], object]) -> float:
    os.sync()  # So that nobody waits for another's writes.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compile_with_aotc(archive: Path, output: Path) -> float:
    """Times the whole process, with the default targets and an empty cache."""
    command = [os.environ.get("AOTC_COMPILER", "aotc"), "export", "-q", archive, "-o", output]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "AOTC_CACHE_DIR": cache}
        return seconds_of(lambda: subprocess.run(command, check=True, env=environment))


def compile_with_aotinductor(archive: Path, output: Path) -> float:
    """Times only the compiler: torch is imported and the archive is read beforehand."""
    from torch._inductor import aoti_compile_and_package, cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, and would emit scalar code")
    program = torch.export.load(archive)
    settings = {"freezing": True}
    with torch.no_grad():
        return seconds_of(
            lambda: aoti_compile_and_package(
                program, package_path=str(output), inductor_configs=settings
            )
        )


def check(name: str, actual: Any, expected: Any) -> None:
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        error = float((got - wanted).abs().max() / wanted.abs().max())
        if not error <= TOLERANCE:
            raise RuntimeError(f"{name} is off by {error:.1e} of the largest output")


def measure(name: str, directory: Path, threads: int, rounds: int) -> Result:
    model = zoo.load(name)
    archive, ours, theirs = (directory / f"{name}{end}" for end in (".pt2", ".so", ".aoti.pt2"))
    if not archive.exists():
        torch.export.save(model.export(), archive)
    compile_seconds = {"aotc": compile_with_aotc(archive, ours)}
    if not theirs.exists():
        compile_seconds["aotinductor"] = compile_with_aotinductor(archive, theirs)

    inputs = model.make_inputs(model.bench_size)
    runners = {
        "eager": model.module,
        "aotinductor": torch._inductor.aoti_load_package(str(theirs)),
        "aotc": aotc.CompiledArtifact.load(ours, threads=threads),
    }

    def call(runner: Any) -> Callable[[], Any]:
        return lambda: runner(**inputs)

    calls = {peer: call(runner) for peer, runner in runners.items()}
    with torch.inference_mode():
        for peer, run in calls.items():
            check(f"{name} on {peer}", run(), calls["eager"]())
        return Result(name, model.bench_size, timing.interleaved(calls, rounds), compile_seconds)


def row(result: Result) -> str:
    cells = [result.model, "x".join(map(str, result.size))]
    cells += [f"{seconds * 1e3:.3g}" for seconds in result.latency_seconds.values()]
    cells.append(f"{result.latency_ratio:.2f}")
    ours, theirs = result.compile_seconds["aotc"], result.compile_seconds.get("aotinductor")
    cells += [f"{theirs:.1f}" if theirs else "", f"{ours:.2f}"]
    cells.append(f"{theirs / ours:.1f}" if theirs else "")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(zoo.NAMES)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument(
        "--keep", type=Path, help="keep archives and AOTInductor's packages here, and reuse them"
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(zoo.NAMES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    torch.set_num_threads(options.threads)

    results = []
    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{scratch}/inductor"
        # What Inductor does only once on a machine, such as probing it, is not held against it.
        warm_up = Path(scratch, "warm_up.pt2")
        torch.export.save(torch.export.export(torch.nn.GELU(), (torch.ones(64),)), warm_up)
        compile_with_aotinductor(warm_up, Path(scratch, "warm_up.aoti.pt2"))

        print(
            "| Model | Size | Eager, ms | AOTInductor, ms | aotc, ms | aotc / AOTInductor "
            "| AOTInductor compiles in, s | aotc compiles in, s | Times faster |"
        )
        print("|---" * 9 + "|")
        for name in options.models or zoo.NAMES:
            with tempfile.TemporaryDirectory(dir=scratch) as own:
                directory = options.keep or Path(own)
                directory.mkdir(parents=True, exist_ok=True)
                results.append(measure(name, directory, options.threads, options.rounds))
            print(row(results[-1]), flush=True)

    if ratios := [result.latency_ratio for result in results if result.model != "mlp"]:
        mean = statistics.geometric_mean(ratios)
        print(f"\nLatency over AOTInductor's without the MLP: geometric mean {mean:.2f}", end="")
        print(f", worst {max(ratios):.2f}, on {options.threads} threads.")
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=2))


if __name__ == "__main__":
    main()
