"""The GPU kit takes all of the Python package along."""

import shutil
import subprocess
import sys
from pathlib import Path

import aotc._native

from .kit import pack


def test_the_kits_package_can_be_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "KIT", tmp_path)
    pack.copy_sources()
    shutil.copy(aotc._native.__file__, tmp_path / "python/aotc")
    command = [sys.executable, "-c", "import aotc._fx; print(aotc.__file__)"]
    printed = subprocess.check_output(command, cwd=tmp_path / "python", text=True)
    assert Path(printed.strip()).is_relative_to(tmp_path)
