import pytest

import aotc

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


@pytest.fixture
def compile_for_gpu(gpu, monkeypatch):
    """Makes `aotc.compile` compile for CUDA, whatever target it is given."""
    original = aotc.compile

    def compile(*args, **options):
        return original(*args, **options | {"device": "cuda", "target": "sm_80"})

    monkeypatch.setattr(aotc, "compile", compile)


@pytest.fixture(params=["libraries", "own-kernels"])
def libraries(request, gpu):
    """Whether cuBLASLt and cuDNN take the work. Checks that it went where it should."""
    are_used = request.param == "libraries"
    gpu["cublaslt_declines"] = gpu["cudnn_declines"] = int(not are_used)
    with gpu.counting("matmuls", "convolutions") as calls:
        yield are_used
    assert (sum(calls.values()) > 0) == are_used
