"""Runs commands as a reader of the manual would, in a scratch folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

# These would change the machine, or the checkout, under the other tests.
INSTALLS = re.compile(r"\b(pip|uv|sudo|apt|apt-get|git|meson)\b|\./dev\b")


def environment(folder):
    """Debian's tools come before any others, and no proxy or setting of the user's applies."""
    ours = [Path(os.environ["AOTC_COMPILER"]).parent, Path(sys.executable).parent]
    path = os.pathsep.join([*map(str, ours), "/usr/bin", os.environ["PATH"]])
    kept = {name: value for name, value in os.environ.items() if name.startswith(("AOTC", "CUDA"))}
    return kept | {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8"}


def output_of(*command, **options):
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def run_script(script, folder):
    """Returns what it prints. Every command must succeed."""
    assert not INSTALLS.search(script), f"this needs a `not run` mark:\n{script}"
    return output_of("bash", "-ec", script, cwd=folder, env=environment(folder))
