"""Measures the loader: its size, the time from process start to a first result, and a bare call.

Files are in the page cache, checksums are on, and every result is checked against eager's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

import aotc_cli
import build
import run
import zoo

PROGRAMS = Path(__file__).resolve().parent / "programs"
BUILD = PROGRAMS.parents[1] / "build"
ROUNDS = 7

Command = list[str | Path]

# Its wheel has no C++ headers. So it is charged neither for starting Python nor for loading its
# libraries: this prints when it started, after the two numbers that the other programs print.
ONNX_RUNTIME = """
import sys, time, numpy, onnxruntime
onnxruntime.disable_telemetry_events()
start = time.monotonic_ns()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
ones = numpy.ones([int(size) for size in sys.argv[2:]], numpy.int64)
first = session.run(None, {port.name: ones for port in session.get_inputs()})[0].flat[0]
print(time.monotonic_ns(), first, start)
"""


def made(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        make(path)
    return path


def our_program(name: str) -> Path:
    target = f"benchmarks/programs/{name}"
    subprocess.run(["ninja", "--quiet", "-C", BUILD, target], check=True, stdout=subprocess.DEVNULL)
    return BUILD / target


def build_against_torch(output: Path) -> None:
    root = Path(torch.__file__).parent
    # A package needs libtorch.so, which in a CUDA build of torch loads all of CUDA. An empty one
    # stands in for that of a CPU build.
    empty = output.with_name("libtorch.so")
    subprocess.run(["g++", "-shared", "-xc", os.devnull, "-o", empty], check=True)
    flags = [f"-I{root}/include", "-Wl,--no-as-needed"]
    for folder in (output.parent.resolve(), root / "lib"):
        flags += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
    flags += ["-ltorch", "-ltorch_cpu", "-lc10"]
    source = PROGRAMS / "first_result_aotinductor.cpp"
    subprocess.run(["g++", "-std=c++20", "-O1", source, *flags, "-o", output], check=True)


def compiled(archive: Path) -> Path:
    aotc_cli.build(archive, archive.with_suffix(".so"))
    return archive.with_suffix(".so")


def first_results(commands: Mapping[str, Command], expected: float) -> dict[str, float]:
    """Returns each command's median milliseconds. They take turns, after a round to warm up."""
    os.sync()
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(1 + ROUNDS):
        for name, command in commands.items():
            start = time.monotonic_ns()
            end, first, *own_start = subprocess.check_output(command).split()
            if not abs(float(first) - expected) <= run.TOLERANCE:
                raise RuntimeError(f"{name} gave {float(first)}, and eager {expected}")
            times[name].append((int(end) - int(own_start[0] if own_start else start)) / 1e6)
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def measure_size(directory: Path) -> dict[str, str]:
    stripped = directory / "libaotc.stripped"
    subprocess.run(["strip", BUILD / "loader" / "libaotc.so", "-o", stripped], check=True)
    return {"libaotc, stripped": f"{stripped.stat().st_size / 1e6:.2f} MB"}


def measure_call(directory: Path) -> dict[str, str]:
    archive = directory / "relu.pt2"
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(16),)), archive)
    fresh, reused = subprocess.check_output([our_program("call_time"), compiled(archive)]).split()
    return {
        "A call to a one-operator model from C++": f"{int(fresh)} ns",
        "The same, into the caller's memory": f"{int(reused)} ns",
    }


def measure_mlp(directory: Path) -> dict[str, str]:
    model = zoo.load("mlp")
    archive = made(directory / "mlp.pt2", lambda path: torch.export.save(model.export(), path))
    command: Command = [our_program("first_result"), compiled(archive), "1", "16"]
    times = first_results({"aotc": command}, model.module(torch.ones(1, 16))[0, 0].item())
    return {"Tiny MLP, process start to first result": f"{times['aotc']:.1f} ms"}


def measure_bert(directory: Path) -> dict[str, str]:
    model = zoo.load("bert")
    ones = {name: torch.ones_like(x) for name, x in model.make_inputs(model.bench_size).items()}
    archive = made(directory / "bert.pt2", lambda path: torch.export.save(model.export(), path))
    package = made(
        directory / "bert.aoti.pt2", lambda path: build.compile_with_aotinductor(archive, path)
    )
    onnx = made(
        directory / "bert.onnx",
        lambda path: torch.onnx.export(torch.export.load(archive), f=path, verbose=False),
    )
    size = [str(extent) for extent in model.bench_size]
    commands: dict[str, Command] = {
        "aotc": [our_program("first_result"), compiled(archive), *size],
        "AOTInductor": [made(directory / "aoti_loader", build_against_torch), package, *size],
        "ONNX Runtime": [sys.executable, "-c", ONNX_RUNTIME, onnx, *size],
    }
    times = first_results(commands, model.module(**ones)[0][0, 0, 0].item())
    return {
        f"BERT-base, to first result: {name}": f"{ms:.0f} ms, {ms / times['aotc']:.1f} times aotc's"
        for name, ms in times.items()
    }


MEASURES = {"size": measure_size, "call": measure_call, "mlp": measure_mlp, "bert": measure_bert}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append")
    parser.add_argument("--keep", type=Path, help="keep the peers' files here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as scratch:
        directory = options.keep or Path(scratch)
        directory.mkdir(parents=True, exist_ok=True)
        print("| Figure | Measured |\n|---|---|")
        for name in options.only or MEASURES:
            for figure, value in MEASURES[name](directory).items():
                print(f"| {figure} | {value} |", flush=True)


if __name__ == "__main__":
    main()
