"""Measures a replica: the time from process start to SmolLM2-135M's first token, from C++.

The bundle is in the page cache, checksums are on, and the process has an empty environment, so no
compiler or Python is within its reach. The token is checked against that of transformers.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import transformers

import aotc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = Path(__file__).resolve().parents[1] / "build/samples/generate"
ROUNDS = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, help="keep the bundle here, and reuse it")
    options = parser.parse_args()
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    expected = int(model(torch.tensor([prompt])).logits[0, -1].argmax())

    with tempfile.TemporaryDirectory(prefix="aotc-bench-") as scratch:
        bundle = options.bundle or Path(scratch, "smollm2.so")
        if not bundle.exists():
            aotc.compile_decoder(MODEL, output=bundle)
        os.sync()
        times = []
        for _ in range(1 + ROUNDS):
            start = time.perf_counter()
            command = [str(PROGRAM), str(bundle), "1", ",".join(map(str, prompt))]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env={}) as replica:
                assert replica.stdout is not None
                token = int(replica.stdout.readline())
                times.append(1e3 * (time.perf_counter() - start))
            if token != expected:
                raise RuntimeError(
                    f"the first token is {token}, and that of transformers {expected}"
                )
        size = bundle.stat().st_size / 1e6
    times = times[1:]
    print(f"A bundle of {size:.0f} MB and a prompt of {len(prompt)} tokens, to the first token:")
    print(f"{statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}")


if __name__ == "__main__":
    main()
