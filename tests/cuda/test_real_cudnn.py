"""The real cuDNN takes the loader's graphs. It can plan with no device, though not run."""

import functools
import re

import pytest
import torch

import aotc
from oracle import export

from . import emulated
from .find_toolkit import find
from .kit.cudnn_cases import attend, convolutions


@pytest.fixture
def planned(gpu, cli, tmp_path):
    """Tunes a program. Returns how many engines each graph had, and the algorithms chosen."""
    folder = find()[0].parent / "lib"
    if not all((folder / name).exists() for name in ("libcudnn.so.9", "stubs/libcuda.so")):
        pytest.skip(f"{folder} lacks cuDNN, or the stub of a driver")
    # Engines that are compiled at run time are listed only if there seems to be a driver.
    (tmp_path / "libcuda.so.1").symlink_to(folder / "stubs/libcuda.so")
    env = {
        "AOTC_CUDNN": str(emulated.LIBRARY.with_name("libdeviceless_cudnn.so")),
        "AOTC_CUBLASLT": "",
        "REAL_CUDNN": str(folder / "libcudnn.so.9"),
        "LD_LIBRARY_PATH": f"{tmp_path}:{folder}",
    }

    def run(program, inputs):
        model, tuned = tmp_path / "model.so", tmp_path / "tuned.so"
        aotc.compile(export(program, inputs), device="cuda", target="sm_80", output=model)
        log = cli("tune", model, "-o", tuned, env=env).stderr
        counts = [int(count) for count in re.findall(r"engines: (\d+)", log)]
        return counts, re.findall(rb"\t(plain|sums|relu) \d", tuned.read_bytes())

    return run


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
def test_every_convolution_has_a_precompiled_engine_for_its_epilogue(planned, dtype):
    module, inputs, results = convolutions(dtype)
    counts, forms = planned(module, inputs)
    assert min(counts) > 0 and len(forms) == len(results) and b"plain" not in forms


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_is_the_pattern_that_cudnn_knows(planned, is_causal):
    program = functools.partial(attend, heads=2, is_causal=is_causal)
    counts, _ = planned(program, (torch.randn(1, 512, 4, 16).half(),))
    assert min(counts) > 0
