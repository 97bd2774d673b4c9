"""The benchmark's results, as tables and as a chart."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from host import Machine

NAMES = {
    "eager": "Eager",
    "aotinductor": "AOTInductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "aotc": "aotc",
}


@dataclass(frozen=True)
class Result:
    model: str
    size: tuple[int, ...]
    # Of the products and convolutions as the model writes them, and of the weights that they read.
    flops: int
    weight_bytes: int
    latency_seconds: dict[str, float]
    peak_bytes: dict[str, int]
    compile_seconds: dict[str, float]

    @property
    def label(self) -> str:
        return f"{self.model} {'x'.join(map(str, self.size))}"

    def speedup(self, peer: str | None = None) -> float:
        """Over that peer, or by default over the fastest."""
        peers = [s for name, s in self.latency_seconds.items() if name != "aotc"]
        return (self.latency_seconds[peer] if peer else min(peers)) / self.latency_seconds["aotc"]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] + ["--:"] * (len(heading) - 1), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def figure(value: float | None, scale: float) -> str:
    if value is None:
        return ""
    return f"{value * scale:.0f}" if value * scale >= 100 else f"{value * scale:#.3g}"


def _latency_row(result: Result, machine: Machine) -> list[str]:
    computing = result.flops / machine.peak_flops
    roofline = max(computing, result.weight_bytes / machine.read_bytes_per_second)
    ours = result.latency_seconds["aotc"]
    times = [figure(result.latency_seconds.get(name), 1e3) for name in NAMES]
    shares = [f"{computing / ours:.0%}", f"{roofline / ours:.0%}"]
    return [result.label, *times, f"{result.speedup():.2f}", *shares]


def summary(what: str, ratios: Sequence[float]) -> str:
    if not ratios:
        return ""
    mean = statistics.geometric_mean(ratios)
    return f"- {what}: {mean:.2f} in geometric mean, and {min(ratios):.2f} at worst.\n"


def as_markdown(results: Sequence[Result], machine: Machine) -> str:
    real = [result for result in results if result.model != "mlp"]
    compiled = {r.model: r.compile_seconds for r in results if "aotinductor" in r.compile_seconds}
    compiling = {name: s["aotinductor"] / s["aotc"] for name, s in compiled.items()}
    over_inductor = [r.speedup("aotinductor") for r in real if "aotinductor" in r.latency_seconds]
    return "\n".join(
        [
            f"{machine.processor}, {machine.threads} threads: {machine.peak_flops / 1e9:.0f} "
            f"GFLOP/s at peak, reading {machine.read_bytes_per_second / 1e9:.0f} GB/s.\n",
            table(
                ["Latency, ms", *NAMES.values(), "Fastest peer / aotc", "Of peak", "Of roofline"],
                (_latency_row(result, machine) for result in results),
            ),
            table(
                ["Peak memory, MB", *NAMES.values()],
                ([r.label, *(figure(r.peak_bytes.get(n), 1e-6) for n in NAMES)] for r in results),
            ),
            table(
                ["Compiling, s", "AOTInductor", "aotc", "Ratio"],
                (
                    [name, f"{s['aotinductor']:.1f}", f"{s['aotc']:.2f}", f"{compiling[name]:.1f}"]
                    for name, s in compiled.items()
                ),
            ),
            "Speed-ups, leaving out the MLP:\n",
            summary("Over each model's fastest peer", [result.speedup() for result in real])
            + summary("Over AOTInductor", over_inductor)
            + summary("Compiling", [ratio for name, ratio in compiling.items() if name != "mlp"]),
        ]
    )


def as_svg(results: Sequence[Result]) -> str:
    """A bar for each runtime's speed on each model, as a share of the fastest's."""
    colours = dict(zip(NAMES, ["#999999", "#e69f00", "#009e73", "#cc79a7", "#0072b2"], strict=True))
    left, width, bar, top = 150, 480, 7, 52
    pitch = bar * len(NAMES) + 10
    parts = [f'<text x="{left}" y="16">Speed, as a share of the fastest (longer is better)</text>']
    for i, (name, colour) in enumerate(colours.items()):
        parts.append(f'<rect x="{left + 108 * i}" y="27" width="10" height="10" fill="{colour}"/>')
        parts.append(f'<text x="{left + 108 * i + 14}" y="36">{NAMES[name]}</text>')
    for row, result in enumerate(results):
        y = top + row * pitch
        parts.append(f'<text x="{left - 8}" y="{y + 22}" text-anchor="end">{result.label}</text>')
        best = min(result.latency_seconds.values())
        for i, (name, colour) in enumerate(colours.items()):
            if seconds := result.latency_seconds.get(name):
                size = f'width="{width * best / seconds:.0f}" height="{bar - 1}"'
                parts.append(f'<rect x="{left}" y="{y + i * bar}" {size} fill="{colour}"/>')
        parts.append(f'<text x="{left + width + 8}" y="{y + 35}">{result.speedup():.2f}x</text>')
    size = f'width="{left + width + 60}" height="{top + pitch * len(results)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
            'font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
