import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sample():
    """Takes `features`, float32[1..1024, 16], and gives `probabilities`."""
    return Path(__file__).parents[2] / "samples/mlp.pt2"


@pytest.fixture(scope="session")
def mlp(cli, sample, tmp_path_factory):
    path = tmp_path_factory.mktemp("mlp") / "mlp.so"
    cli("export", sample, "--target=native", "-o", path)
    return path


@pytest.fixture(scope="session")
def misuse(aotc_executable):
    """Returns the message for wrong usage."""

    def run(*words):
        result = subprocess.run([aotc_executable, *words], capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        assert "--help" in result.stderr
        return result.stderr

    return run
