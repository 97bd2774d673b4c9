"""Measures the memory of training under torch.compile, and of draft tracing, beside eager's.

Bytes are those that torch's allocator hands out. Resident memory is how far the peak rises above
what the process held before, with malloc set to return what is freed.
"""

import copy
import ctypes
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from aotc import _draft
from torch_memory import peak_bytes
from trainees import TRAINEES

MIB = 1 << 20
M_MMAP_THRESHOLD = -3


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) << 10


def peak_resident(work: Callable[[], Any]) -> int:
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 64 << 10)
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmRSS")
    work()
    return status_bytes("VmHWM") - before


def training_steps(name: str, scale: int) -> list[Callable[[], None]]:
    """A forward and a backward pass, in eager and compiled."""
    eager, batch = TRAINEES[name](scale)
    given = batch()

    def step_of(model: Any) -> Callable[[], None]:
        def step() -> None:
            model(*given).backward()
            model.zero_grad()

        step()
        return step

    return [step_of(eager), step_of(torch.compile(copy.deepcopy(eager), backend="aotc"))]


class Deep(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(512, 512) for _ in range(50))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = x + layer(x).tanh()
        return x if x.sum() > 0 else -x


def draft_runs() -> list[Callable[[], Any]]:
    module, x = Deep(), torch.randn(8192, 512)
    warnings.filterwarnings("ignore", "draft tracing")
    _draft.export(module, (x[:2],), {}, dynamic_shapes=None)  # Imports what tracing needs.
    return [
        torch.no_grad()(lambda: module(x)),
        lambda: _draft.export(module, (x,), {}, dynamic_shapes=None),
    ]


def main() -> None:
    cases = {f"train {name}": training_steps(name, 4) for name in TRAINEES}
    cases["draft trace"] = draft_runs()
    print("| Case | Eager's peak | Bytes | Resident |\n|---|---|---|---|")
    for name, runs in cases.items():
        eager, ours = map(peak_bytes, runs)
        eager_resident, resident = map(peak_resident, runs)
        ratios = f"{ours / eager:.2f} | {resident / eager_resident:.2f}"
        print(f"| {name} | {eager / MIB:.0f} MiB | {ratios} |")


if __name__ == "__main__":
    main()
