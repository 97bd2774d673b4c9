"""Measures a decoder's prefill, decoding and perplexity, beside transformers and llama.cpp."""

import argparse
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import aotc
import llama_cpp_peer
import run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 128
NEW_TOKENS = 64
WINDOW, WINDOWS = 512, 8

# For each precision: our options, and the format of llama.cpp that has as many bits.
PRECISIONS: dict[str, tuple[dict[str, Any], str]] = {
    "float32": ({}, "F32"),
    "bfloat16": ({"precision": "bfloat16"}, "BF16"),
    "int8": ({"quantize": "int8-weights"}, "Q8_0"),
    "int4": ({"quantize": "int4-weights"}, "Q4_1"),
}


@dataclass
class Contestant:
    #: Gives the tokens a second of one prefill, and of one run of decoding from an empty cache.
    turn: Callable[[], tuple[float, float]]
    turns: list[tuple[float, float]] = field(default_factory=list)

    def rates(self) -> list[float]:
        return [statistics.median(rates) for rates in zip(*self.turns, strict=True)]


def timed(prefill: Callable[[], object], decode: Callable[[], object]) -> Contestant:
    def rate(tokens: int, work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return tokens / (time.perf_counter() - start)

    def turn() -> tuple[float, float]:
        prefill()  # It wakes the threads, and brings the weights back into memory.
        return rate(PROMPT_TOKENS, prefill), rate(NEW_TOKENS, decode)

    return Contestant(turn)


def with_aotc(decoder: aotc.CompiledArtifact, ids: torch.Tensor) -> Contestant:
    session, tokens, positions = decoder.session(), ids.numpy(), torch.arange(NEW_TOKENS).numpy()

    def decode() -> None:
        for i in range(NEW_TOKENS):
            session.run("decode", tokens[:, i : i + 1], positions[i : i + 1])

    return timed(lambda: session.run("prefill", tokens, positions[:1]), decode)


def with_transformers(model: Any, ids: torch.Tensor) -> Contestant:
    def decode() -> None:
        cache = transformers.DynamicCache(config=model.config)
        for i in range(NEW_TOKENS):
            model(ids[:, i : i + 1], cache=cache)

    return timed(lambda: model(ids, logits_to_keep=1), decode)


def perplexity(logits_of: Callable[[torch.Tensor], torch.Tensor], windows: torch.Tensor) -> float:
    losses = [
        float(torch.nn.functional.cross_entropy(logits_of(ids[None])[0, :-1], ids[1:]))
        for ids in windows
    ]
    return math.exp(statistics.mean(losses))


def perplexities(model: Any, windows: torch.Tensor, scratch: Path) -> dict[str, float]:
    archive = scratch / "whole.pt2"
    inputs = {"input_ids": windows[:1], "use_cache": False, "return_dict": False}
    torch.export.save(torch.export.export(model, (), inputs), archive)
    found = {"transformers": perplexity(lambda ids: model(ids, use_cache=False).logits, windows)}
    for name, (options, _) in PRECISIONS.items():
        artifact = aotc.compile(archive, target="native", **options)

        def logits_of(ids: torch.Tensor, call: Any = artifact) -> torch.Tensor:
            return call(**inputs | {"input_ids": ids})[0]

        found[name] = perplexity(logits_of, windows)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench decode", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    # Python's language reference is prose that every machine has.
    text = "\n".join(topics[name] for name in sorted(topics))[: 10 * WINDOW * WINDOWS]
    ids = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.encode(text).ids
    )
    prompt = ids[None, :PROMPT_TOKENS]

    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as directory:
        scratch = Path(directory)
        quality = perplexities(model, ids[: WINDOW * WINDOWS].view(WINDOWS, WINDOW), scratch)
        contestants = {("transformers", "float32"): with_transformers(model, prompt)}
        peer = llama_cpp_peer.LlamaCpp(model, scratch, options.threads)
        for name, (ours, theirs) in PRECISIONS.items():
            decoder = aotc.compile_decoder(model, target="native", threads=options.threads, **ours)
            contestants["aotc", name] = with_aotc(decoder, prompt)
            contestants["llama.cpp", name] = Contestant(
                peer.turn(theirs, PROMPT_TOKENS, NEW_TOKENS)
            )
        machines = []
        for _ in range(options.rounds):
            machines.append(run.measure_machine(options.threads, scratch))
            for contestant in contestants.values():
                time.sleep(0.2)  # The last one's threads spin for a while.
                contestant.turns.append(contestant.turn())

    print("| Precision | Runtime | Prefill, tokens/s | Decoding, tokens/s | Perplexity |")
    print("|---|---|---|---|---|")
    for (runtime, name), contestant in contestants.items():
        label = f"{runtime} {PRECISIONS[name][1]}" if runtime == "llama.cpp" else runtime
        score = quality.get(name if runtime == "aotc" else runtime)
        rates = " | ".join(f"{rate:.0f}" for rate in contestant.rates())
        print(f"| {name} | {label} | {rates} | {f'{score:.3f}' if score else ''} |")
    bandwidth = statistics.median(machine.read_bytes_per_second for machine in machines)
    read = run.weight_bytes(model) * contestants["aotc", "float32"].rates()[1]
    machine = machines[0].processor
    print(
        f"\nDecoding in float32 reads {read / 1e9:.1f} GB/s, {read / bandwidth:.0%} of the "
        f"{bandwidth / 1e9:.1f} GB/s measured on {options.threads} threads of {machine}."
    )


if __name__ == "__main__":
    main()
