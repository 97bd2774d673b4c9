"""One of two processes that run what test_distributed.py compiled: `rank.py FOLDER RANK`.

Not under torchrun, which would stop the survivor before it could see its peer die.
"""

import datetime
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import aotc

functional = torch.ops._c10d_functional


def join(folder, rank, name):
    store = dist.FileStore(str(folder / name), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    return store


def error_of(call):
    try:
        call()
    except aotc.Error as error:
        return str(error)
    return "no error"


def main(folder, rank):
    store = join(folder, rank, "first")
    results = {}
    given = torch.load(folder / "given.pt")
    collectives = aotc.CompiledArtifact.load(folder / "collectives.so")
    results["collectives"] = [collectives(x[rank]) for x in given]

    if rank == 1:  # Too late for rank 0 to get the sum without waiting.
        store.get("started")
    pending = functional.all_reduce(given[0][rank], "sum", "0")
    waiter = aotc.CompiledArtifact.load(folder / "waiter.so")
    store.set("started", "yes")
    results["awaited"] = waiter(pending)[0]

    shard = aotc.CompiledArtifact.load(folder / "exported/decoder.so", rank=rank)
    steps = torch.arange(12).split([5, 1, 1, 5])
    results["logits"] = [shard(positions * 7, positions) for positions in steps]
    results["weight_bytes"] = shard.info().weight_bytes

    dist.barrier()
    if rank == 0:
        dist.group.WORLD.set_timeout(datetime.timedelta(seconds=1))
        results["silent peer"] = error_of(lambda: shard(steps[0], steps[0]))
        store.set("gave up", "yes")
    store.get("gave up")
    dist.destroy_process_group()

    store = join(folder, rank, "second")
    shard.reset()
    results["in a new group"] = shard(steps[0] * 7, steps[0])
    store.set(f"ready {rank}", "yes")
    store.get(f"ready {1 - rank}")
    if rank == 0:
        results["dead peer"] = error_of(lambda: shard(steps[0], steps[0]))
    torch.save(results, folder / f"results{rank}.pt")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()  # Its threads must not outlive the interpreter.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
