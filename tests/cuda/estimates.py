"""Estimates of kernels' times on an H100, from the emulator's counts and ptxas's report.

A kernel is taken to need the longest of the times that its work occupies each part of the GPU, or
the time that its slowest warp spends waiting, if that is more. It is no measurement: the counts are
of PTX, which ptxas goes on to change, and every byte is taken to come from the GPU's main memory.
"""

import dataclasses
import math
import re
import tempfile
from pathlib import Path

import aotc

from .emulated import Launch

SAMPLED_BLOCKS = 144
TARGET = "sm_90"
MULTIPROCESSORS = 132
CYCLES_PER_MICROSECOND = 1755
#: In bytes a microsecond, that a copy reaches.
MEMORY_RATE, CACHE_RATE = 2.9e6, 5.5e6
#: The time of a kernel that does nothing, in microseconds.
LEAST_TIME = 1.0
#: A warp's cycles for an access to global memory, and from each instruction to its next.
ROUND_TRIP, ISSUE_INTERVAL = 600, 4
#: For each of a multiprocessor's units, the cycles that a warp's instruction of a kind holds it.
UNITS = {
    "integers": {"integer": 1 / 2, "conversion": 1 / 2},
    "doubles": {"double": 1 / 2},
    "functions": {"function": 2, "division": 2},
    "tensor cores": {"matrix": 1.6},
}
#: How many machine instructions a statement becomes, if not one. Four are issued in a cycle.
EXPANSION = {"move": 0, "division": 12}

# What no kernel may do.
LEAST_SECTOR_USE = 0.9
LARGE_READ, FEWEST_BLOCKS = 4e6, 100
#: A kernel that moves fewer bytes is bound by latency, whatever it does with them.
LEAST_TRAFFIC = 64 * 1024


@dataclasses.dataclass(frozen=True)
class Resources:
    registers: int
    spilled_bytes: int


def read_resources(report):
    """By kernel, from what `ptxas -v` printed for one target."""
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(pattern, report, re.DOTALL)
    return {name: Resources(int(registers), int(spills)) for name, spills, registers in found}


@dataclasses.dataclass(frozen=True)
class Estimate:
    launch: Launch
    resources: Resources

    @property
    def resident_blocks(self):
        """How many a multiprocessor holds at once."""
        warps = math.ceil(self.launch.threads / 32)
        registers = 32 * 8 * math.ceil(self.resources.registers / 8) * warps
        shared = 228 * 1024 // (self.launch.shared_bytes + 1024)
        return min(32, 64 // warps, 65536 // registers, shared)

    @property
    def roofline(self):
        """The microseconds that main memory takes to move the kernel's bytes once."""
        return (self.launch.footprint_read + self.launch.footprint_written) / MEMORY_RATE

    @property
    def bounds(self):
        """The microseconds that each thing would take, if nothing else held it up."""
        launch, counts = self.launch, self.launch.instructions
        cycles = {
            unit: sum(counts[kind] * cost for kind, cost in costs.items())
            for unit, costs in UNITS.items()
        }
        cycles["issue"] = sum(n * EXPANSION.get(kind, 1) for kind, n in counts.items()) / 4
        lines = launch.sectors_requested / 4 + launch.local_bytes / 128
        cycles["first cache"] = lines + launch.wavefronts + counts["shuffle"]
        # The busiest multiprocessor decides.
        share = math.ceil(launch.blocks / MULTIPROCESSORS) / launch.blocks
        cycles = {unit: total * share for unit, total in cycles.items()}
        waves = max(launch.busy_blocks / (MULTIPROCESSORS * self.resident_blocks), 1)
        cycles["latency"] = waves * (
            launch.round_trips * ROUND_TRIP + launch.longest_warp * ISSUE_INTERVAL
        )
        return {
            "memory": self.roofline,
            "second cache": 32 * (launch.sectors_read + launch.sectors_written) / CACHE_RATE,
            **{unit: total / CYCLES_PER_MICROSECOND for unit, total in cycles.items()},
        }

    @property
    def bound(self):
        return max(self.bounds, key=self.bounds.get)

    @property
    def microseconds(self):
        return LEAST_TIME + max(self.bounds.values())

    @property
    def is_memory_bound(self):
        """Whether it should be: any kernel but those that tensor cores hold up, and the tiniest."""
        traffic = 32 * (self.launch.sectors_read + self.launch.sectors_written)
        return traffic >= LEAST_TRAFFIC and self.roofline >= self.bounds["tensor cores"]

    @property
    def faults(self):
        launch, found = self.launch, []
        if self.is_memory_bound and launch.sector_use < LEAST_SECTOR_USE:
            found.append(f"uses {launch.sector_use:.0%} of the bytes in its sectors")
        if launch.footprint_read > LARGE_READ and launch.busy_blocks < FEWEST_BLOCKS:
            megabytes = launch.footprint_read / 1e6
            found.append(f"reads {megabytes:.1f} MB with {launch.busy_blocks} blocks")
        if self.resources.spilled_bytes:
            found.append(f"spills {self.resources.spilled_bytes} bytes")
        return [f"{launch.name} {fault}" for fault in found]


def estimate_call(gpu, program, inputs, libraries="preferred", **options):
    """An `Estimate` for each launch of one call, leaving out the libraries' and the loader's."""
    with tempfile.TemporaryDirectory() as folder:
        path, dump = Path(folder, "model.so"), Path(folder, "dump")
        aotc.compile(program, output=path, device="cuda", target=TARGET, dump=dump, **options)
        model = aotc.CompiledArtifact.load(path, vendor_libraries=libraries)
        resources = read_resources(next(dump.glob("*-ptxas.txt")).read_text())
    arguments = [gpu.tensor(x) for x in inputs]
    with gpu.metering(SAMPLED_BLOCKS) as launches:
        pending = model.enqueue("forward", *arguments)
    del pending
    return [Estimate(x, resources[x.name]) for x in launches if x.name in resources]
