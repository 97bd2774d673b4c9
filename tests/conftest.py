import os
import sys
from pathlib import Path

import pytest

# The Python package reads this too, so that both fronts test the same compiler.
os.environ.setdefault("AOTC_COMPILER", str(Path(sys.executable).parent / "aotc"))


@pytest.fixture(scope="session")
def aotc_executable() -> Path:
    """The `aotc` program under test."""
    return Path(os.environ["AOTC_COMPILER"])


@pytest.fixture(scope="session")
def fixtures() -> Path:
    """The folder of archives from each torch release, with their inputs and expected outputs."""
    return Path(__file__).parent / "fixtures"
