"""Times compiling for CUDA, beside AOTInductor compiling for the CPU. It needs no GPU."""

import argparse
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

import aotc
import aotc_cli
import build
import zoo

MODELS = ["mlp", "resnet50", "mobilenet_v3", "vit", "minilm", "bert", "distilgpt2", "llama"]


def launches_and_spills(archive: Path, precision: Any, dump: Path) -> str:
    """The bytes of spills are summed over the kernels and the targets."""
    model = aotc.compile(archive, device="cuda", precision=precision, dump=dump)
    report = next(dump.glob("*-ptxas.txt")).read_text()
    spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
    return f"{len(model.metadata()['entries'][0]['launches'])} | {spills}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench compile_cuda", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(zoo.NAMES)}")
    names = parser.parse_args().models
    print("| Model | AOTInductor, s | aotc, s | Ratio | Launches | Spills | In float16 | Spills |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as directory:
        scratch = Path(directory)
        build.warm_up_aotinductor(scratch)
        archive = scratch / "model.pt2"
        for name in names:
            torch.export.save(zoo.load(name).export(), archive)
            theirs = build.compile_with_aotinductor(archive, scratch / "model.aoti.pt2")
            ours = aotc_cli.build(archive, scratch / "model.so", "--device=cuda")
            counts = [launches_and_spills(archive, p, scratch / "dump") for p in (None, "float16")]
            cells = name, f"{theirs:.1f}", f"{ours:.2f}", f"{theirs / ours:.1f}", *counts
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
