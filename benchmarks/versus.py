"""Measures builds of aotc against each other, in one interleaved run: to run, and to compile.

    ./dev bench versus main                 builds that commit, and compares this checkout with it
    ./dev bench versus v1 old=/opt/aotc --models bert resnet50
    ./dev bench versus --prepare            only exports the models, which are then cached

A build is a commit, an install prefix, a Meson build folder or a built checkout. Each compiles
with its own `aotc` and runs with its own Python package. Ratios are to the first; less is faster.
Run as `python benchmarks/versus.py`, it takes only folders, and does not add this checkout.
"""

import argparse
import contextlib
import hashlib
import json
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import aotc_cli
import run
import runners
import timing
import zoo

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotc-dev" / "versus"
# Where the compiler and the Python package are: in a checkout, a build folder and a prefix.
LAYOUTS = [
    ("build/cli/aotc", "build/python/aotc"),
    ("cli/aotc", "python/aotc"),
    ("bin/aotc", "lib/python*/*-packages/aotc"),
]

# Seconds, by row and then by build.
Times = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Build:
    name: str
    compiler: Path
    package: Path


@dataclass(frozen=True)
class Compilation:
    compiler: Path
    archive: Path
    output: Path

    def turn(self) -> float:
        return aotc_cli.build(self.archive, self.output, compiler=self.compiler)


def find_build(text: str) -> Build:
    name, _, path = text.rpartition("=")
    folder = Path(path).absolute()
    for compiler, package in LAYOUTS:
        extension = next(folder.glob(f"{package}/_native.*.so"), None)
        if (
            extension
            and (folder / compiler).is_file()
            and extension.with_name("__init__.py").exists()
        ):
            return Build(name or path, folder / compiler, extension.parent)
    raise argparse.ArgumentTypeError(f"{path} does not have both `aotc` and its Python package")


def prepare(name: str, cache: Path) -> Path:
    """A folder with the model's archive, and for each size the inputs and eager's outputs."""
    recipe = f"{Path(zoo.__file__).read_text()} {run.MORE_SIZES} {torch.__version__}"
    folder = cache / hashlib.sha256(recipe.encode()).hexdigest()[:16] / name
    if (folder / "sizes.json").exists():
        return folder
    print(f"exporting {name} to {folder}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    model, labels = zoo.load(name), []
    torch.export.save(model.export(), folder / "model.pt2")
    for size in [model.bench_size, *run.MORE_SIZES.get(name, [])]:
        inputs, label = model.make_inputs(size), "x".join(map(str, size))
        np.savez(folder / f"{label}.inputs.npz", **{key: x.numpy() for key, x in inputs.items()})
        with torch.no_grad():
            np.savez(folder / f"{label}.expected.npz", *runners.leaves(model.module(**inputs)))
        labels.append(label)
    # Last, since it marks the folder as complete.
    (folder / "sizes.json").write_text(json.dumps(labels))
    return folder


def time_calls(
    model: Path, size: str, homes: dict[Build, Path], options: argparse.Namespace
) -> dict[str, float]:
    expected = list(np.load(model / f"{size}.expected.npz").values())
    with contextlib.ExitStack() as stack:
        contestants = {}
        for side, home in homes.items():
            inputs, outputs = model / f"{size}.inputs.npz", home / "outputs.npz"
            arguments = ["aotc", home / "model", inputs, outputs, options.threads, "dynamic"]
            contestants[side.name] = timing.Contestant(arguments, {"PYTHONPATH": str(home)})
            stack.callback(contestants[side.name].close)
            run.check(f"{model.name} on {side.name}", outputs, expected)
        return timing.interleaved(contestants, options.rounds)


def measure(models: list[Path], scratch: Path, options: argparse.Namespace) -> dict[str, Times]:
    homes = {side: scratch / str(i) for i, side in enumerate(options.builds)}
    for side, home in homes.items():
        home.mkdir()
        # The package alone, so that a prefix does not bring its own NumPy too.
        (home / "aotc").symlink_to(side.package)
    running: Times = {}
    compiling: Times = {}
    for model in models:
        print(f"measuring {model.name}", file=sys.stderr)
        compilations = {
            side.name: Compilation(side.compiler, model / "model.pt2", home / "model.so")
            for side, home in homes.items()
        }
        compiling[model.name] = timing.interleaved(compilations, options.compile_rounds)
        for size in json.loads((model / "sizes.json").read_text()):
            running[f"{model.name} {size}"] = time_calls(model, size, homes, options)
    return {"running": running, "compiling": compiling}


def as_markdown(title: str, times: Times, units_per_second: float) -> str:
    base, *others = names = list(next(iter(times.values())))
    rows = [[title, *names, *(f"{name} / {base}" for name in others)]]
    rows.append(["---", *["--:"] * (len(names) + len(others))])
    for label, row in times.items():
        medians = [f"{row[name] * units_per_second:.5g}" for name in names]
        rows.append([label, *medians, *(f"{row[name] / row[base]:.3f}" for name in others)])
    means = [
        statistics.geometric_mean(r[name] / r[base] for r in times.values()) for name in others
    ]
    rows.append(["Geometric mean", *[""] * len(names), *(f"{mean:.3f}" for mean in means)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench versus",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("builds", nargs="*", type=find_build, metavar="[NAME=]BUILD", help="before any option")
    add("--models", nargs="+", choices=zoo.NAMES, default=zoo.NAMES, metavar="NAME")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=timing.round_count, default=9, help="turns of calls for each build")
    add("--compile-rounds", type=timing.round_count, default=3)
    add("--cache", type=Path, default=CACHE, metavar="DIR", help="where the exports are kept")
    add("--prepare", action="store_true", help="fill the cache, and measure nothing")
    add("--json", type=Path, help="also write the times here, in seconds")
    options = parser.parse_args()
    if not options.prepare and len(options.builds) < 2:
        parser.error("name a build to compare with")
    if len({side.name for side in options.builds}) < len(options.builds):
        parser.error("two builds have one name; give them others, as NAME=BUILD")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    models = [prepare(name, options.cache.absolute()) for name in options.models]
    if options.prepare:
        return
    with tempfile.TemporaryDirectory(prefix="aotc-versus-") as scratch:
        times = measure(models, Path(scratch), options)
    print(as_markdown("Running, ms", times["running"], 1000), end="\n\n")
    print(as_markdown("Compiling, s", times["compiling"], 1))
    if options.json:
        options.json.write_text(json.dumps(times, indent=2))


if __name__ == "__main__":
    main()
