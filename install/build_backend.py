"""What pip builds with: meson-python, given the tested compiler and a word on missing packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import mesonpy
from mesonpy import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[1]


def build_wheel(*arguments: Any, **keywords: Any) -> str:
    _prefer_clang()
    try:
        return mesonpy.build_wheel(*arguments, **keywords)
    except SystemExit:
        if missing := _missing_packages():
            print(
                "\nerror: building aotc needs these Debian packages, or their equivalents:\n"
                f"  apt install {' '.join(missing)}",
                file=sys.stderr,
            )
        raise


def _prefer_clang() -> None:
    if "CC" in os.environ or "CXX" in os.environ or not shutil.which("clang++-19"):
        return
    cache = "ccache " if shutil.which("ccache") else ""
    defaults = {"CC": f"{cache}clang-19", "CXX": f"{cache}clang++-19"}
    # pip clones into a new folder each time.
    defaults |= {"CCACHE_BASEDIR": str(ROOT), "CCACHE_NOHASHDIR": "1"}
    if shutil.which("ld.lld-19"):
        defaults |= {"CC_LD": "lld-19", "CXX_LD": "lld-19"}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def _missing_packages() -> list[str]:
    """All of them, on a system that is not Debian."""
    lines = (ROOT / "requirements/debian.txt").read_text().splitlines()
    needed = [line for line in lines if not line.startswith("#")]
    if not shutil.which("dpkg-query"):
        return needed
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *needed]
    states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    return [package for package in needed if f"{package} installed" not in states]
