import pytest

from . import emulated


@pytest.fixture(scope="session")
def emulator():
    """The emulated driver, which the loader then uses."""
    if not emulated.LIBRARY.exists():
        pytest.skip(emulated.MISSING)
    return emulated.install()


@pytest.fixture
def gpu(emulator):
    """The same, with its settings restored afterwards. The test fails if a rule is broken."""
    emulator["violations"] = 0
    yield emulator
    emulator.library.emulated_cuda_drain()
    emulator.reset()
    assert emulator["violations"] == 0, emulator.last_violation
