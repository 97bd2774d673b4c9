"""The processor that runs the benchmark: its name, its features and its limits."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Machine:
    processor: str
    threads: int
    peak_flops: float
    read_bytes_per_second: float


def _cpuinfo(field: str) -> str:
    found = re.search(rf"^{field}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def processor() -> str:
    return _cpuinfo("model name") or platform.machine()


def features(*wanted: str) -> list[str]:
    """Those of these x86 features that the processor has, by the names that Linux gives them."""
    present = _cpuinfo("flags").split()
    return [name for name in wanted if name in present]


def measure(threads: int, scratch: Path) -> Machine:
    source, program = Path(__file__).with_name("roofline.c"), scratch / "roofline"
    if not program.exists():
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
    flops, bandwidth = map(float, subprocess.check_output([program, str(threads)]).split())
    return Machine(processor(), threads, flops, bandwidth)
