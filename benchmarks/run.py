"""Measures aotc beside its peers: latency, peak memory and time to compile."""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import aotc_cli
import build
import catalog
import host
import report
import runners
import timing
import zoo

TOLERANCE = 1e-4
# Each from an empty cache. aotc takes so little time that one stall can double it.
COMPILES = 3
# Measured besides each model's own size, from the same artifact.
MORE_SIZES: dict[str, list[zoo.Size]] = {"resnet50": [(16,)], "bert": [(1, 512)]}


def build_all(model: zoo.Model, stem: Path, peers: list[str]) -> dict[str, float]:
    """Makes those of the peers' files that are missing, and returns the times to compile."""
    archive, package, onnx, xml = map(stem.with_suffix, (".pt2", ".aoti.pt2", ".onnx", ".xml"))
    if not archive.exists():
        torch.export.save(model.export(), archive)
    if {"onnxruntime", "openvino"} & set(peers) and not onnx.exists():
        build.export_to_onnx(model, onnx)
    if "openvino" in peers and not xml.exists():
        build.convert_to_openvino(model, onnx, xml)
    seconds = {}
    if "aotinductor" in peers and not package.exists():
        seconds["aotinductor"] = build.compile_with_aotinductor(archive, package)
    turns = [aotc_cli.build(archive, stem.with_suffix(".so")) for _ in range(COMPILES)]
    return seconds | {"aotc": statistics.median(turns)}


def weight_bytes(module: torch.nn.Module) -> int:
    """Leaves out tables, of which a call reads only some rows."""
    tables = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    layers = [layer for layer in module.modules() if not isinstance(layer, tables)]
    return sum(p.nbytes for p in {p for layer in layers for p in layer.parameters(recurse=False)})


def check(name: str, outputs: Path, expected: list[np.ndarray]) -> None:
    for got, wanted in zip(np.load(outputs).values(), expected, strict=True):
        error = float(abs(got - wanted).max() / abs(wanted).max())
        if not error <= TOLERANCE:
            raise RuntimeError(f"{name} is off by {error:.1e} of the largest output")


def measure(name: str, directory: Path, options: argparse.Namespace) -> Iterator[report.Result]:
    model, stem = catalog.load(name), directory / name
    with contextlib.redirect_stdout(sys.stderr):
        compile_seconds = build_all(model, stem, options.peers)
    inputs_file, outputs_file = directory / "inputs.npz", directory / "outputs.npz"
    # Peers may specialize for the batch. Where the length varies too, everyone has to allow for it.
    shapes = "fixed" if len(model.bench_size) == 1 else "dynamic"
    for size in [model.bench_size, *MORE_SIZES.get(name, [])]:
        inputs = model.make_inputs(size)
        np.savez(inputs_file, **{key: tensor.numpy() for key, tensor in inputs.items()})
        # In these forms the counter sees the products inside attention and recurrent layers.
        plain = sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False)
        with torch.no_grad(), plain[0], plain[1], FlopCounterMode(display=False) as counter:
            expected = runners.leaves(model.module(**inputs))
        with contextlib.ExitStack() as stack:
            contestants = {}
            for runner in [*options.peers, "aotc"]:
                arguments = [runner, stem, inputs_file, outputs_file, options.threads, shapes]
                contestants[runner] = timing.Contestant(arguments)
                stack.callback(contestants[runner].close)
                check(f"{name} on {runner}", outputs_file, expected)
            latency = timing.interleaved(contestants, options.rounds)
            peaks = {runner: process.peak_bytes() for runner, process in contestants.items()}
        work = counter.get_total_flops(), weight_bytes(model.module)
        yield report.Result(name, size, *work, latency, peaks, compile_seconds)


def parse_options() -> argparse.Namespace:
    peers = [name for name in runners.RUNNERS if name != "aotc"]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        type=catalog.checked_name,
        help=f"by default all: {', '.join(zoo.NAMES)}",
    )
    parser.add_argument("--zoo", action="store_true", help=f"or these: {', '.join(catalog.NAMES)}")
    parser.add_argument("--peers", nargs="+", choices=peers)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=timing.round_count, default=7)
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="also draw the latencies here, as SVG")
    parser.add_argument("--keep", type=Path, help="keep the peers' files here, and reuse them")
    options = parser.parse_args()
    options.models = options.models or (catalog.NAMES if options.zoo else zoo.NAMES)
    options.peers = options.peers or (["onnxruntime", "openvino"] if options.zoo else peers)
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    results = []
    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as scratch:
        samples = [host.measure(options.threads, Path(scratch))]
        if "aotinductor" in options.peers:
            build.warm_up_aotinductor(Path(scratch))
        for name in options.models:
            with tempfile.TemporaryDirectory(dir=scratch) as own:
                directory = options.keep or Path(own)
                directory.mkdir(parents=True, exist_ok=True)
                for result in measure(name, directory, options):
                    print(f"{result.label}: {result.speedup():.2f}", file=sys.stderr, flush=True)
                    results.append(result)
                    samples.append(host.measure(options.threads, Path(scratch)))

    # A shared machine's speed drifts. Its best is the bar that flatters no model.
    machine = replace(
        samples[0],
        peak_flops=max(sample.peak_flops for sample in samples),
        read_bytes_per_second=max(sample.read_bytes_per_second for sample in samples),
    )
    print(report.as_markdown(results, machine))
    if options.json:
        everything = {"machine": asdict(machine), "results": [asdict(r) for r in results]}
        options.json.write_text(json.dumps(everything, indent=2))
    if options.chart:
        options.chart.write_text(report.as_svg(results))


if __name__ == "__main__":
    main()
