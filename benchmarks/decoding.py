"""Measures a decoder's prefill, decoding and perplexity, beside transformers and llama.cpp."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import Protocol

import numpy as np

import aotc
import aotc_cli
import host
import kept
import llama_cpp_peer
import perplexity
import report
import timing

PROMPT_TOKENS = 128
NEW_TOKENS = 64

# Each row's runtime, and aotc's flags for its own.
ROWS: dict[str, tuple[str, list[str]]] = {
    "eager": ("transformers", []),
    "float32": ("aotc", []),
    "F32": ("llama.cpp", []),
    "bfloat16": ("aotc", ["--precision=bfloat16"]),
    "BF16": ("llama.cpp", []),
    "int8": ("aotc", ["--quantize=int8"]),
    "int8-weights": ("aotc", ["--quantize=int8-weights"]),
    "Q8_0": ("llama.cpp", []),
    "int4-weights": ("aotc", ["--quantize=int4-weights"]),
    "Q4_K_M": ("llama.cpp", []),
}


class Decoder(Protocol):
    def prefill(self, tokens: np.ndarray) -> None:
        """Takes the tokens all at once, from an empty cache."""

    def decode(self, tokens: np.ndarray) -> None:
        """Takes the tokens one by one, from an empty cache."""


@dataclass(frozen=True)
class Row:
    decoder: Decoder
    score: perplexity.Score
    weight_bytes: int | None = None


class AotcDecoder:
    def __init__(self, bundle: Path, threads: int) -> None:
        self._session = aotc.CompiledArtifact.load(bundle, threads=threads).session()

    def prefill(self, tokens: np.ndarray) -> None:
        self._session.run("prefill", tokens[None], np.zeros(1, np.int64))

    def decode(self, tokens: np.ndarray) -> None:
        positions = np.arange(len(tokens))
        for i in range(len(tokens)):
            self._session.run("decode", tokens[None, i : i + 1], positions[i : i + 1])


def smollm2() -> ModuleType:
    """Imports torch, which a run that finds all its files can do without."""
    import smollm2

    return smollm2


class Rows:
    """Makes rows from the files in `keep`, adding those that are missing."""

    def __init__(self, keep: Path, scratch: Path, threads: int) -> None:
        self._keep, self._scratch, self._threads = keep, scratch, threads
        folder = kept.once(keep / "reference", lambda new: smollm2().write_reference(new, threads))
        self.reference = perplexity.Reference(folder)

    def make(self, name: str) -> Row:
        runtime, flags = ROWS[name]
        if runtime == "aotc":
            return self._with_aotc(name, ["--target=native", *flags])
        if runtime == "llama.cpp":
            return self._with_llama_cpp(name)
        return Row(smollm2().Eager(self._threads), self.reference.own_score())

    def _with_aotc(self, name: str, flags: list[str]) -> Row:
        archives = kept.once(self._keep / "archives", lambda new: smollm2().write_archives(new))
        bundle, scorer = self._scratch / f"{name}.so", self._scratch / "window.so"
        aotc_cli.build(archives / "decoder.toml", bundle, *flags)
        aotc_cli.build(archives / "window.pt2", scorer, *flags)
        model = aotc.CompiledArtifact.load(scorer, threads=self._threads)
        score = self.reference.score(lambda tokens: model(tokens[None])[0])
        return Row(AotcDecoder(bundle, self._threads), score, bundle.stat().st_size)

    def _gguf(self, kind: str) -> Path:
        def write(folder: Path) -> None:
            output = folder / "model.gguf"
            if kind == "F32":
                smollm2().write_gguf(output)
            else:
                llama_cpp_peer.quantize(self._gguf("F32"), output, kind, self._threads)

        return kept.once(self._keep / kind, write) / "model.gguf"

    def _with_llama_cpp(self, kind: str) -> Row:
        path = self._gguf(kind)

        def write_score(folder: Path) -> None:
            scorer = llama_cpp_peer.Decoder(path, perplexity.WINDOW, self._threads)
            score = self.reference.score(scorer.predict)
            (folder / "score.json").write_text(json.dumps(asdict(score)))

        saved = kept.once(path.with_name("score"), write_score) / "score.json"
        decoder = llama_cpp_peer.Decoder(path, PROMPT_TOKENS, self._threads)
        score = perplexity.Score(**json.loads(saved.read_text()))
        return Row(decoder, score, decoder.weight_bytes())


@dataclass(frozen=True)
class Phase:
    run: Callable[[np.ndarray], None]
    tokens: np.ndarray
    warm_up_tokens: int

    def turn(self) -> float:
        time.sleep(0.2)  # The last one's threads spin for a while.
        # This wakes the threads, and brings the weights back into memory.
        self.run(self.tokens[: self.warm_up_tokens])
        start = time.perf_counter()
        self.run(self.tokens)
        return time.perf_counter() - start


def rates(phases: dict[str, Phase], rounds: int) -> dict[str, float]:
    """In tokens a second."""
    seconds = timing.interleaved(phases, rounds)
    return {name: len(phase.tokens) / seconds[name] for name, phase in phases.items()}


def as_markdown(
    rows: dict[str, Row], prefill: dict[str, float], decode: dict[str, float], baseline: float
) -> str:
    heading = ["Runtime", "Prefill, tokens/s", "Decoding, tokens/s", "Weights, MB"]
    heading += ["Perplexity", f"Over float32's {baseline:.3f}", "KL divergence"]
    lines = [
        [
            f"{ROWS[name][0]} {name}",
            f"{prefill[name]:.0f}",
            f"{decode[name]:.0f}",
            f"{row.weight_bytes / 1e6:.1f}" if row.weight_bytes else "",
            f"{row.score.perplexity:.3f}",
            f"{row.score.perplexity / baseline - 1:+z.2%}",
            f"{row.score.divergence:z.4f}",
        ]
        for name, row in rows.items()
    ]
    return report.table(heading, lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench decode", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=timing.round_count, default=5)
    parser.add_argument("--keep", type=Path, help="keep all but aotc's results here, and reuse it")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    with kept.directory(options.keep) as keep, tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        maker = Rows(keep, scratch, options.threads)
        rows = {name: maker.make(name) for name in options.rows or ROWS}
        prompt, new = (maker.reference.windows[0, :count] for count in (PROMPT_TOKENS, NEW_TOKENS))
        prefills = {name: Phase(r.decoder.prefill, prompt, len(prompt)) for name, r in rows.items()}
        decodes = {name: Phase(r.decoder.decode, new, 1) for name, r in rows.items()}
        prefill = rates(prefills, options.rounds)
        before = host.measure(options.threads, scratch)
        decode = rates(decodes, options.rounds)
        after = host.measure(options.threads, scratch)
        print(as_markdown(rows, prefill, decode, maker.reference.own_score().perplexity))

    bandwidth = statistics.mean(machine.read_bytes_per_second for machine in (before, after))
    print(f"{after.processor}, {options.threads} threads, reading {bandwidth / 1e9:.1f} GB/s.")
    if "float32" in rows and (size := rows["float32"].weight_bytes):
        print(f"aotc decodes float32 at {size * decode['float32'] / bandwidth:.0%} of that.")


if __name__ == "__main__":
    main()
