"""Models and buffers on the emulated GPU. The server itself sees none."""

import pytest
import torch

from cuda import emulated
from oracle import assert_close, export
from triton_models import Served, waiting_for

GPU_BUFFERS = emulated.BUILD / "tests/triton_backend/libgpu_buffers.so"
pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not GPU_BUFFERS.exists(), reason=emulated.MISSING),
]


def varied(x):
    """Its outputs are plain, not row-major, and of a size that no input has."""
    return x * 2, (x + 1).mT, torch.cat([x, -x], 2).mT


def sample(rows):
    return (torch.randn(rows, 4, 3),)


@pytest.fixture(scope="module")
def compile_for(cli, tmp_path_factory):
    def make(device, function):
        folder = tmp_path_factory.mktemp("model")
        torch.export.save(export(function, sample(2), ["b.n"]), folder / "model.pt2")
        target = "sm_80" if device == "cuda" else "native"
        cli(
            "export",
            "model.pt2",
            "--device",
            device,
            "--target",
            target,
            "-o",
            "model.so",
            cwd=folder,
        )
        return folder / "model.so"

    return make


@pytest.fixture(scope="module", params=["host", "gpu"])
def server(request, start):
    """With the requests' and responses' buffers on the host, or on the GPU."""
    preload = {"LD_PRELOAD": str(GPU_BUFFERS)} if request.param == "gpu" else {}
    with start(**emulated.ENVIRONMENT, **preload) as running:
        yield running
    assert running.process.returncode == 0, running.log.read_text()


def counter(result, name):
    return result.get_response().parameters[name].int64_param


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_buffers_reach_a_model_on_either_device(server, compile_for, device):
    model = Served(server, compile_for(device, varied), waiting_for(4))
    for calls in [sample(4)], [sample(1), sample(2), sample(1)], [sample(4)]:
        for call, answer in zip(calls, model.at_once(calls), strict=True):
            assert_close(answer.result(), varied(*call))
    assert model.calls_by_rows() == {4: 3}
    assert counter(model.result(*sample(4)), "violations") == 0


@pytest.mark.parametrize("server", ["gpu"], indirect=True)
def test_a_lone_requests_memory_is_not_copied(server, compile_for):
    model = Served(server, compile_for("cuda", torch.neg))
    copies = []
    for _ in range(4):
        (x,) = sample(2)
        result = model.result(x)
        assert_close(torch.tensor(result.as_numpy("output_0")), -x)
        copies.append(counter(result, "copies"))
    assert "copies" in result.get_response().parameters
    assert len(set(copies)) == 1
