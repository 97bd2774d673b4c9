"""Measures latency and error in int8 or bfloat16, on pretrained models with real inputs."""

import argparse
import contextlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import aotc_cli
import host
import kept
import report
import subjects
import timing
from subject_files import SubjectFiles

FLAGS = {"int8": "--quantize=int8", "bfloat16": "--precision=bfloat16"}
PEERS = {"int8": ["onnxruntime", "openvino"], "bfloat16": ["openvino"]}
# The instructions that decide the speed of each.
FEATURES = {
    "int8": ["avx2", "avx512bw", "avx_vnni", "avx512_vnni", "amx_int8"],
    "bfloat16": ["avx512_bf16", "amx_bf16"],
}


@dataclass(frozen=True)
class Entry:
    """One runtime's result on one model."""

    seconds: float
    error: float
    file_bytes: int


@dataclass(frozen=True)
class Result:
    model: str
    entries: dict[str, Entry]
    # aotc's time to compile in this precision with no calibration, over that in float32.
    compile_ratio: float

    def speedup(self) -> float | None:
        """Over the fastest peer, if there is one."""
        peers = [entry.seconds for name, entry in self.entries.items() if name != "aotc"]
        return min(peers) / self.entries["aotc"].seconds if peers else None


def relative_error(outputs: Path, expected: Path) -> float:
    """In the L2 norm, of the first output over all samples."""
    got, wanted = np.load(outputs)["arr_0"], np.load(expected).astype(np.float64)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def compile_with_aotc(files: SubjectFiles, output: Path, flag: str, calibrate: bool) -> float:
    """Returns the time that the flag takes alone, as a multiple of float32's."""
    plain = aotc_cli.build(files.archive, output)
    seconds = aotc_cli.build(files.archive, output, flag)
    if calibrate:
        aotc_cli.build(files.archive, output, flag, f"--calibration={files.calibration}")
    return seconds / plain


def measure(name: str, keep: Path, scratch: Path, options: argparse.Namespace) -> Result:
    subject, precision = subjects.ALL[name], options.precision
    files = SubjectFiles(subject, keep / name)
    folders = {peer: files.for_peer(peer, precision) for peer in options.peers}
    folders["aotc"] = scratch / "aotc"
    folders["aotc"].mkdir()
    calibrate = precision == "int8" and (subject.kind == "cnn" or options.calibrate_all)
    ratio = compile_with_aotc(files, folders["aotc"] / "model.so", FLAGS[precision], calibrate)

    # As in float32, peers may specialize for the size of images, and not for that of text.
    settings = [options.threads, "dynamic" if subject.kind == "encoder" else "fixed", precision]
    outputs, contestants, errors = scratch / "outputs.npz", {}, {}
    with contextlib.ExitStack() as stack:
        for runner, folder in folders.items():
            arguments = [runner, folder / "model", files.evaluation, outputs, *settings]
            contestants[runner] = timing.Contestant(arguments)
            stack.callback(contestants[runner].close)
            errors[runner] = relative_error(outputs, files.expected)
        seconds = timing.interleaved(contestants, options.rounds)
    entries = {
        runner: Entry(seconds[runner], errors[runner], size_of(folder))
        for runner, folder in folders.items()
    }
    return Result(name, entries, ratio)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def as_markdown(precision: str, results: list[Result]) -> str:
    runtimes = [report.NAMES[name] for name in results[0].entries]
    heading = [
        precision,
        *(f"{name}, {unit}" for unit in ("ms", "error", "MB") for name in runtimes),
    ]
    rows = [
        [
            result.model,
            *(report.figure(entry.seconds, 1e3) for entry in result.entries.values()),
            *(f"{entry.error:.4f}" for entry in result.entries.values()),
            *(report.figure(entry.file_bytes, 1e-6) for entry in result.entries.values()),
            report.figure(result.speedup(), 1),
            f"{result.compile_ratio:.2f}",
        ]
        for result in results
    ]
    speedups = [speedup for result in results if (speedup := result.speedup())]
    return "\n".join(
        [
            report.table([*heading, "Fastest peer / aotc", "Compiling / float32's"], rows),
            report.summary("Speed-up over each model's fastest peer", speedups),
        ]
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    commands = parser.add_subparsers(dest="precision", required=True)
    for precision, peers in PEERS.items():
        add = commands.add_parser(precision, description=__doc__).add_argument
        add("models", nargs="*", help=f"by default all: {', '.join(subjects.ALL)}")
        add("--peers", nargs="*", choices=peers, default=peers, help="by default all; may be none")
        add("--threads", type=int, default=len(os.sched_getaffinity(0)))
        add("--rounds", type=timing.round_count, default=7)
        add("--keep", type=Path, help="keep all but aotc's results here, and reuse it")
        if precision == "int8":
            add("--calibrate-all", action="store_true", help="calibrate aotc's transformers too")
    options = parser.parse_args()
    if unknown := set(options.models) - set(subjects.ALL):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    features = host.features(*FEATURES[options.precision])
    if options.precision == "bfloat16" and not features:
        print(f"Skipping bfloat16: this processor has no {' or '.join(FEATURES['bfloat16'])}.")
        return
    results = []
    for name in options.models or subjects.ALL:
        print(f"measuring {name}", file=sys.stderr)
        with kept.directory(options.keep) as keep, tempfile.TemporaryDirectory() as scratch:
            results.append(measure(name, keep, Path(scratch), options))
    print(f"{', '.join([host.processor(), *features])}, {options.threads} threads.\n")
    print(as_markdown(options.precision, results))


if __name__ == "__main__":
    main()
