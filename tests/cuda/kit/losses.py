"""Where aotc loses time to its best peer.

The two fuse differently, so kernels cannot be paired. They are compared by family instead.
"""

import re
from dataclasses import dataclass

from .plan import FAILED, PASSED, PEERS
from .tables import table

#: The first pattern that a kernel's name has. Triton's loops are named after all that they fuse.
FAMILIES = {
    "loops and reductions": r"^triton_(poi|red|per)|_(loop|reduce|scatter|scan|argsort)_\d+$",
    "attention": r"attention|flash|fmha|sdpa",
    "convolution": r"conv(?!ert)|cudnn|fprop|implicit|nhwc|nchw",
    "matmul": r"matmul|tiled_\d|gemm|gemv|nvjet|cutlass|cublas|splitk|^triton_tem|::(add|b)?mm$",
}
MOST_KERNELS = 12


def family_of(name):
    found = (family for family, pattern in FAMILIES.items() if re.search(pattern, name.lower()))
    return next(found, "loops and reductions")


@dataclass
class Loss:
    """One family in one case. Times are in microseconds."""

    case: str
    family: str
    peer: str
    ours: float
    theirs: float
    #: From `aotc profile`, and the peer's as (name, runs, time). The slowest come first.
    our_kernels: list
    their_kernels: list


def profiles_of(records):
    """For each timed case: aotc's profile, and its best peer's name and profile."""
    found = {tuple(r["profiled"]): r for r in records if "profiled" in r}
    for case in ((r["model"], r["batch"]) for r in records if "seconds" in r):
        peer = next((peer for peer in PEERS if (*case, peer) in found), "")
        name = "{} at batch {}".format(*case)
        yield name, found.get((*case, "aotc"), {}), peer, found.get((*case, peer), {})


def losses_of(records):
    """The greatest first."""
    losses = []
    for case, ours, peer, theirs in profiles_of(records):
        if "kernels" not in ours:
            continue
        by_events = {k["kernel"]: (k["runs"], 1e3 * k["ms"]) for k in ours["kernels"]}
        for family in FAMILIES:
            mine, others = (
                [(name, *tally) for name, tally in traced.items() if family_of(name) == family]
                for traced in (ours["traced"] or by_events, theirs.get("traced", {}))
            )
            kernels = [k for k in ours["kernels"] if family_of(k["kernel"]) == family]
            times = [sum(kernel[2] for kernel in side) for side in (mine, others)]
            if mine or others:
                others.sort(key=lambda kernel: -kernel[2])
                losses.append(Loss(case, family, peer or "no peer", *times, kernels, others))
    return sorted(losses, key=lambda loss: loss.theirs - loss.ours)


def verdicts(records):
    for case, ours, _, theirs in profiles_of(records):
        problem = ours.get("problem") or theirs.get("problem")
        if not problem and not (ours.get("kernels") and theirs.get("traced")):
            problem = "aotc or its peer was not profiled"
        verdict = FAILED if problem else PASSED
        yield {"part": "profile", "name": case, "verdict": verdict, "detail": problem or ""}


def overview(losses):
    rows = [
        [x.case, x.family, f"{x.ours:.0f}", f"{x.theirs:.0f}", x.peer, f"{x.ours - x.theirs:+.0f}"]
        for x in losses
    ]
    return table(["Case", "Kernels", "aotc, µs", "peer, µs", "peer", "loss"], *rows)


def rate_of(kernel):
    if family_of(kernel["kernel"]) == "loops and reductions":
        return f"{kernel['gb_per_second']:.0f} GB/s"
    return f"{kernel['gflop_per_second'] / 1e3:.1f} TFLOP/s, {kernel['gb_per_second']:.0f} GB/s"


def details(records):
    losses = losses_of(records)
    text = "Totals are from torch's profiler. aotc's kernels are timed by events, which add a few "
    text += f"microseconds to each run.\n\n{overview(losses)}"
    for loss in losses:
        rows = [
            [
                k["run_by"],
                f"{k['kernel']}, {k['extents']}",
                f"{k['runs']:g}",
                f"{1e3 * k['ms']:.1f}",
            ]
            + [rate_of(k), k["module"]]
            for k in loss.our_kernels[:MOST_KERNELS]
        ]
        rows += [
            [loss.peer, name[:90], f"{runs:g}", f"{time:.1f}", "", ""]
            for name, runs, time in loss.their_kernels[:MOST_KERNELS]
        ]
        text += f"\n## {loss.case}, {loss.family}: {loss.ours - loss.theirs:+.0f} µs\n\n"
        text += table(["Run by", "Kernel", "runs", "µs", "rate", "module"], *rows)
    return text
