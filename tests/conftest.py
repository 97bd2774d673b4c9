import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

# The Python package reads this too, so that both fronts test the same compiler.
os.environ.setdefault("AOTC_COMPILER", str(Path(sys.executable).parent / "aotc"))
# Tests compile afresh, and leave the user's cache alone.
os.environ["AOTC_CACHE_MIB"] = "0"


@pytest.fixture(scope="session")
def aotc_executable() -> Path:
    """The `aotc` program under test."""
    return Path(os.environ["AOTC_COMPILER"])


@pytest.fixture(scope="session")
def cli(aotc_executable):
    """Runs `aotc`, which must succeed, or else fail with a message that `fails` matches."""

    def run(*arguments, fails=None, env=None, under=(), **options):
        result = subprocess.run(
            [*under, aotc_executable, *arguments],
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            **options,
        )
        assert result.returncode == (0 if fails is None else 1), result.stderr
        assert fails is None or re.search(fails, result.stderr), result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def fixtures() -> Path:
    """The folder of archives from each torch release, with their inputs and expected outputs."""
    return Path(__file__).parent / "fixtures"
