import contextlib
import re
import subprocess
from ctypes import addressof, c_double, c_int64, c_void_p
from pathlib import Path

import pytest
import torch

from ...emulated import CudaError, DeviceTensor
from ...find_toolkit import find


@pytest.fixture(scope="session")
def toolkit(emulator):
    """The folder of nvcc and ptxas."""
    return find()[0]


@pytest.fixture(scope="session")
def ptx(toolkit):
    source = Path(__file__).with_name("kernels.cu")
    command = [toolkit / "nvcc", "-ptx", "-arch=sm_80", "-std=c++17", source, "-o", "/dev/stdout"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture(scope="session")
def module(emulator, ptx):
    with emulator.context():
        loaded = emulator.make("cuModuleLoadData", ptx)
    yield loaded
    emulator.cuModuleUnload(loaded)


@pytest.fixture(autouse=True)
def context(gpu):
    torch.manual_seed(0)
    with gpu.context():
        yield


@pytest.fixture
def launch(gpu, module):
    """Enqueues a kernel, all of whose parameters take 8 bytes."""

    def run(name, blocks, threads, *arguments, stream=None, shared=0, module=module):
        function = gpu.make("cuModuleGetFunction", module, name.encode())
        kinds = {int: c_int64, float: c_double, DeviceTensor: lambda x: c_void_p(x.address)}
        values = [kinds.get(type(x), lambda x: x)(x) for x in arguments]
        pointers = (c_void_p * len(values))(*map(addressof, values))
        grid, block = (x if isinstance(x, tuple) else (x, 1, 1) for x in (blocks, threads))
        gpu.cuLaunchKernel(function, *grid, *block, shared, stream, pointers, None)

    return run


@pytest.fixture
def refused(gpu):
    """Expects an error, and with a pattern, one violation that matches it."""

    @contextlib.contextmanager
    def expect(code, pattern=None):
        with pytest.raises(CudaError) as error:
            yield
        assert error.value.code == code
        if pattern:
            assert gpu["violations"] == 1
            assert re.search(pattern, gpu.last_violation), gpu.last_violation
            gpu["violations"] = 0

    return expect
