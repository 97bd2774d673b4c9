"""Estimates each kernel's time on an H100, for the models that the GPU kit times. It needs no GPU.

The emulator runs a sample of each launch's blocks, and counts what hardware would charge for them.
The libraries' kernels are left out. The exit status is 1 if a kernel wastes its sectors, leaves
most of the GPU idle while it reads much, or spills.
"""

import argparse
import collections
import json
import logging
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from tests.cuda import emulated, estimates
from tests.cuda.kit import plan, speed

import zoo

HEADINGS = [
    *("Kernel", "Launches", "Blocks", "Idle", "Threads", "Registers", "MB", "Sectors used"),
    *("Bank conflicts", "Instructions a thread", "Bound by", "Roofline, µs", "Estimate, µs"),
]
RULES = (
    f"memory-bound kernels use {estimates.LEAST_SECTOR_USE:.0%} of the bytes in their sectors, "
    f"none that reads over {estimates.LARGE_READ / 1e6:.0f} MB has fewer than "
    f"{estimates.FEWEST_BLOCKS} blocks, and none spills"
)


def cells_of(estimate: Any, count: int) -> list[object]:
    launch = estimate.launch
    executed = sum(launch.instructions.values()) - launch.instructions["move"]
    return [
        *(launch.name.removeprefix("forward_"), count, launch.blocks, launch.idle_blocks),
        *(launch.threads, estimate.resources.registers),
        f"{(launch.footprint_read + launch.footprint_written) / 1e6:.2f}",
        f"{launch.sector_use:.0%}",
        f"{launch.bank_conflicts / max(launch.wavefronts, 1):.0%}",
        round(32 * executed / (launch.blocks * launch.threads)),
        *(estimate.bound, f"{estimate.roofline:.1f}", f"{estimate.microseconds:.1f}"),
    ]


def print_row(cells: list[Any]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_headings(headings: list[str]) -> None:
    print_row(headings)
    print(f"|---{'|--:' * (len(headings) - 1)}|")


def print_table(found: list[Any], measured: dict[str, float]) -> None:
    """A row for each distinct kernel and grid, the costliest first."""
    alike = collections.defaultdict(list)
    for estimate in found:
        alike[estimate.launch.name, estimate.launch.blocks].append(estimate)
    print_headings(HEADINGS + ["Measured, µs"] * bool(measured))
    for first, *others in sorted(alike.values(), key=lambda x: -len(x) * x[0].microseconds):
        cells = cells_of(first, 1 + len(others))
        if measured:
            cells.append(f"{measured[first.launch.name]:.1f}")
        print_row(cells)
    roofline, total = (sum(x.roofline for x in found), sum(x.microseconds for x in found))
    print(
        f"\nAn estimated {total:.0f} µs in all, where the roofline is {roofline:.0f}.", flush=True
    )


def print_pairs(gpu: Any) -> None:
    """Triton's kernels share no code with ours, so a fault in the counting would set them apart."""
    from tests.cuda.witness import pairs

    print("\n## The same work from aotc and from Triton: an estimate for an H100\n")
    print_headings(HEADINGS)
    for name, make in pairs.PAIRS.items():
        pair = make()
        for author, estimate in ("aotc", pair.ours(gpu)), ("Triton", pair.tritons(gpu)):
            print_row([f"{name}, {author}", *cells_of(estimate, 1)[1:]])


def read_profiles(path: Path, runner: str) -> dict[tuple[str, int], dict[str, float]]:
    """The mean microseconds of aotc's kernels, for each model and batch size."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    return {
        (record["profiled"][0], record["profiled"][1]): {
            name: total / runs for name, (runs, total) in record["traced"].items()
        }
        for record in records
        if "traced" in record and record["profiled"][2] == runner
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench cuda_model", description=__doc__)
    names = f"of {', '.join(zoo.NAMES)}"
    parser.add_argument("models", nargs="*", default=plan.TIMED_MODELS, help=names)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--dynamic", action="store_true", help="export with dynamic sizes")
    parser.add_argument(
        "--triton", action="store_true", help="compare with Triton's kernels instead"
    )
    parser.add_argument(
        "--against",
        type=Path,
        metavar="RESULTS.jsonl",
        help="show what the kit measured with this compiler; models then have all their layers",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(zoo.NAMES):
        parser.error(f"there is no model named {min(unknown)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    runner = "aotc-dynamic" if arguments.dynamic else "aotc"
    profiles = read_profiles(arguments.against, runner) if arguments.against else {}
    # The first layer and the last are fused with their neighbours, and the rest repeat kernels.
    layers = None if profiles else 2
    gpu = emulated.install()
    # It would warn of each model that the emulator has no cubin.
    logging.getLogger("aotc").setLevel(logging.ERROR)
    if arguments.triton:
        return print_pairs(gpu)
    faults: list[str] = []
    ratios: list[float] = []
    for name in arguments.models:
        is_timed = name in plan.TIMED_MODELS
        model = zoo.load_untrained(name, layers) if is_timed else zoo.load(name)
        module = speed.positional(model).to(dtype=torch.float16, memory_format=torch.channels_last)
        for batch in arguments.batches:
            inputs = tuple(map(speed.half, speed.inputs_of(model, batch)))
            program = speed.export(module, inputs, arguments.dynamic)
            found = estimates.estimate_call(gpu, program, inputs)
            measured = profiles.get((name, batch), {})
            if measured and any(x.launch.name not in measured for x in found):
                sys.exit(f"{arguments.against} has other kernels: another compiler made them")
            case = f"{name} at batch {batch}"
            depth = f", with {layers} layers" if layers and is_timed and name != "resnet50" else ""
            print(f"\n## {case}{depth}: an estimate for an H100\n")
            print_table(found, measured)
            faults += dict.fromkeys(f"{case}: {fault}" for x in found for fault in x.faults)
            distinct = {x.launch.name: x for x in found if measured}
            ratios += [x.microseconds / measured[kernel] for kernel, x in distinct.items()]
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        low, *_, high = statistics.quantiles(ratios, n=10)
        print(
            f"\nOver {len(ratios)} kernels, the estimate is {mean:.2f} "
            f"of the measured time in geometric mean, and from {low:.2f} to {high:.2f} for 80%."
        )
    print(f"\nIt {'does not hold' if faults else 'holds'} that {RULES}.")
    print("".join(f"- {fault}\n" for fault in faults), end="")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
