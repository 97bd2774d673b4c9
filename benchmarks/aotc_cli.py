"""Compiles with the `aotc` program, which needs no torch."""

import os
import subprocess
import tempfile
from pathlib import Path

import timing


def build(source: Path, output: Path, *options: str, compiler: Path | None = None) -> float:
    """Exports an archive or bundles a manifest, from an empty cache. Times the whole process."""
    program = compiler or os.environ.get("AOTC_COMPILER", "aotc")
    action = "bundle" if source.suffix == ".toml" else "export"
    command: list[str | Path] = [program, action, "-q", source, *options, "-o", output]
    output.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"AOTC_CACHE_DIR": cache}
        return timing.seconds_of(
            lambda: subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
        )
