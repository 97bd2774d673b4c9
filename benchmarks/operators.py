"""Times single operators and small blocks against eager PyTorch, and lists the worst ratios.

    ./dev bench operators                          every case
    ./dev bench operators 'sort.*' '*topk*'        those whose names match
    ./dev bench operators --keep DIR --prepare     exports what DIR lacks, and compiles
    ./dev bench operators --keep DIR --time-only   times what that compiled

A ratio is aotc's time over eager's, so less is faster. Outputs are checked before they are timed.
The exit status is 1 if any is wrong. For AVX2, set ATEN_CPU_CAPABILITY=avx2 and
ONEDNN_MAX_CPU_ISA=AVX2, and pass --target x86-64-v3.
"""

import argparse
import ctypes
import fnmatch
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import aotc
import kept
import timing
from operator_cases import CASES
from operator_inputs import Case

# A case is a cliff if it takes eager this long, and aotc so many times longer.
SHORTEST_SECONDS = 100e-6
WORST_RATIO = 1.1
TURN_SECONDS = 0.02
HEAP_BYTES = 1 << 30
# The error that is allowed, as a share of an output's largest magnitude.
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float64: 1e-9}
DEFAULT_TOLERANCE = 2e-4


@dataclass
class Result:
    name: str
    eager: float = 0
    aotc: float = 0
    refused: str = ""
    wrong: str = ""

    @property
    def ratio(self) -> float:
        return self.aotc / self.eager

    def row(self) -> str:
        if self.refused or self.wrong:
            return f"{self.name:44} {'refused' if self.refused else 'WRONG'}"
        return f"{self.name:44} {self.eager * 1e6:10.0f} {self.aotc * 1e6:10.0f} {self.ratio:7.2f}"


@dataclass(frozen=True)
class Runtime:
    call: Callable[[], object]

    def turn(self) -> float:
        """The median of calls made back to back, but for the first, which wakes the threads."""
        await_idle_threads()
        times: list[float] = []
        deadline = time.perf_counter() + TURN_SECONDS
        while len(times) < 2 or time.perf_counter() < deadline:
            start = time.perf_counter()
            self.call()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])


def await_idle_threads() -> None:
    """Each runtime's workers spin for a while after a call, on cores that the other needs."""
    nap = 0.002
    for _ in range(200):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 4:
            return


def keep_freed_memory() -> None:
    """Otherwise glibc maps each large result afresh, and eager's time goes to page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)
    # And so that the first few calls do not grow the heap either.
    torch.ones(HEAP_BYTES, dtype=torch.uint8)


def export(case: Case, folder: Path) -> None:
    module, inputs = case.make()
    sizes = tuple(dict.fromkeys(given.dynamic, torch.export.Dim.DYNAMIC) for given in case.inputs)
    dynamic = (sizes,) if any(sizes) else None
    program = torch.export.export(module, inputs, dynamic_shapes=dynamic)
    program.example_inputs = None
    torch.export.save(program, folder / "model.pt2")


def prepare(case: Case, home: Path, target: str) -> None:
    """Leaves the library in the case's folder, or else the reason why there is none."""
    folder = kept.once(home / case.name, lambda partial: export(case, partial))
    library = folder / f"{target}.so"
    library.unlink(missing_ok=True)
    try:
        aotc.compile(folder / "model.pt2", target=target, output=library, cache=False)
    except aotc.Error as error:
        library.with_suffix(".refused").write_text(str(error))


def difference(actual: Any, expected: Any, is_random: bool) -> str:
    """What is wrong with an output, if anything."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {list(actual.shape)} for {expected.dtype} {list(expected.shape)}"
    if is_random or torch.equal(actual, expected):
        return ""
    if not (expected.is_floating_point() or expected.is_complex()):
        return f"{(actual != expected).sum()} of {expected.numel()} elements differ"
    largest = expected.abs().nan_to_num(0, 0).max().item()
    allowed = largest * TOLERANCES.get(expected.dtype, DEFAULT_TOLERANCE)
    close = torch.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    return "" if close.all() else f"{(~close).sum()} elements are off by more than {allowed:.3g}"


def measure(case: Case, home: Path, options: argparse.Namespace) -> Result:
    library = home / case.name / f"{options.target}.so"
    if not library.exists():
        reason = library.with_suffix(".refused")
        return Result(case.name, refused=reason.read_text() if reason.exists() else "not compiled")
    model = aotc.CompiledArtifact.load(library, threads=options.threads)
    module, inputs = case.make()
    with torch.inference_mode():
        # A case may write to its inputs.
        actual = tree_leaves(model(*(x.clone() for x in inputs)))
        expected = tree_leaves(module(*(x.clone() for x in inputs)))
        for ours, theirs in zip(actual, expected, strict=True):
            if wrong := difference(ours, theirs, case.is_random):
                return Result(case.name, wrong=wrong)
        del actual, expected
        runtimes = {
            "eager": Runtime(lambda: module.forward(*inputs)),
            "aotc": Runtime(lambda: model(*inputs)),
        }
        times = timing.interleaved(runtimes, options.rounds)
    return Result(case.name, eager=times["eager"], aotc=times["aotc"])


def summarize(results: list[Result]) -> None:
    timed = [result for result in results if result.aotc]
    long = [result for result in timed if result.eager > SHORTEST_SECONDS]
    cliffs = sorted((r for r in long if r.ratio > WORST_RATIO), key=lambda r: -r.ratio)
    print(
        f"\n{len(long)} of {len(results)} cases take eager over {SHORTEST_SECONDS * 1e6:.0f} µs. "
        f"{len(cliffs)} of those take aotc over {WORST_RATIO} times as long."
    )
    for result in cliffs:
        print(result.row())
    if timed:
        print(
            f"Geometric mean of all ratios: {statistics.geometric_mean(r.ratio for r in timed):.2f}"
        )
    for result in results:
        if reason := result.refused or result.wrong:
            print(f"{result.row()}: {' '.join(reason.split())[:160]}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench operators",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="PATTERN", help="globs over the cases' names")
    add("--list", action="store_true", help="only print the names")
    add("--keep", type=Path, metavar="DIR", help="where archives are kept, by name, and reused")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--prepare", action="store_true", help="compile, and time nothing")
    step.add_argument("--time-only", action="store_true", help="use the libraries that DIR has")
    add("--target", default="native")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=timing.round_count, default=3, help="turns of calls for each runtime")
    add("--json", type=Path, help="also write the results here, in seconds")
    options = parser.parse_args()
    if (options.prepare or options.time_only) and not options.keep:
        parser.error("--prepare and --time-only need --keep")
    for pattern in options.patterns:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"no case matches {pattern}; --list prints their names")
    return options


def main() -> int:
    options = parse_options()
    names = [n for n in CASES if any(fnmatch.fnmatch(n, glob) for glob in options.patterns)]
    if options.list:
        print("\n".join(names))
        return 0
    results = []
    with kept.directory(options.keep) as home:
        if not options.time_only:
            torch.set_num_threads(1)
            for name in names:
                prepare(CASES[name], home, options.target)
        if options.prepare:
            return 0
        torch.set_num_threads(options.threads)
        keep_freed_memory()
        print(f"{'Case':44} {'eager, µs':>10} {'aotc, µs':>10} {'ratio':>7}")
        for name in names:
            results.append(measure(CASES[name], home, options))
            print(results[-1].row(), flush=True)
    summarize(results)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=2))
    return int(any(result.wrong for result in results))


if __name__ == "__main__":
    sys.exit(main())
