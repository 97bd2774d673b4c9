"""Generates greedily, with each process running its own shard of one bundle.

torchrun --nproc-per-node 2 decode.py exported/decoder.so 1 2 3
"""

import argparse
import datetime

import torch
import torch.distributed as dist

import aotc


def main() -> None:
    parser = argparse.ArgumentParser(description="Generates tokens. Start it with torchrun.")
    parser.add_argument("bundle")
    parser.add_argument("prompt", type=int, nargs="+", help="token numbers")
    parser.add_argument("--count", type=int, default=32)
    options = parser.parse_args()

    # A call fails if a peer keeps it waiting for this long.
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=2))
    shard = aotc.CompiledArtifact.load(options.bundle, rank=dist.get_rank(), threads=1)
    tokens, cached = list(options.prompt), 0
    for _ in range(options.count):
        logits = shard(torch.tensor(tokens[cached:]), torch.arange(cached, len(tokens)))
        cached = len(tokens)
        tokens.append(int(logits.argmax()))
    if dist.get_rank() == 0:
        print(*tokens[len(options.prompt) :])
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
