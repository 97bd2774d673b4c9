import pytest
import torch

from .launching import compile_for_sm_80, launch


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@pytest.fixture
def run(gpu):
    """Launches a kernel under several orders of warps, and gives its first tensor after each.

    `uses` names instructions that the PTX must have, so that a trial shows what it is meant to.
    """
    torch.manual_seed(0)

    def launches(kernel, grid, *arguments, uses, warps=4, stages=3, **constants):
        options = {"num_warps": warps, "num_stages": stages}
        compiled = compile_for_sm_80(kernel, arguments, constants, options)
        assert [name for name in uses if name not in compiled.asm["ptx"]] == []
        results = []
        for gpu["seed"] in 0, 1, 2:
            results.append(launch(gpu, compiled, grid, arguments).cpu())
        return results

    return launches
