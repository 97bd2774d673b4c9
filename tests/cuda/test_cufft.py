"""Who does Fourier transforms, and that our own kernels can stand in for cuFFT."""

import pytest
import torch
from torch import fft, randn

import aotc
from e2e.operators.test_fourier import assert_accurate
from oracle import export

load = aotc.CompiledArtifact.load


def saved(program, args, folder, dynamic=None):
    exported = export(program, args, dynamic)
    aotc.compile(exported, device="cuda", target="sm_80", output=folder / "model.so")
    return folder / "model.so"


def filtered(x):
    return fft.irfft2(fft.rfft2(x) * (1 + 2j))


@pytest.fixture(scope="module")
def artifact(emulator, tmp_path_factory):
    return saved(filtered, (randn(2, 6, 10),), tmp_path_factory.mktemp("fft"), ["b.."])


def test_plans_are_kept_and_calls_are_captured(gpu, artifact):
    model = load(artifact, vendor_libraries="required")
    assert "cuda-fourier" in model.metadata()["required_features"]
    with gpu.counting("transform_plans", "graph_launches") as counts:
        for batch in (2, 2, 3, 2):
            assert_accurate(model, filtered, randn(batch, 6, 10))
    assert counts["transform_plans"] == 4 and counts["graph_launches"] > 0
    runs = [(x.library, x.library_runs, x.own_runs) for x in model.info().products]
    assert runs == [("cuFFT", 4, 0)] * 2
    assert model(randn(0, 6, 10)).shape == (0, 6, 10)


@pytest.mark.parametrize(
    ("declines", "reason"),
    [(0, "AOTC_CUFFT is empty"), (1, "no plan for these sizes"), (2, "cufftResult 7")],
    ids=["absent", "declines", "broken"],
)
def test_our_kernels_stand_in(gpu, artifact, monkeypatch, caplog, declines, reason):
    gpu["cufft_declines"] = declines
    if not declines:
        monkeypatch.setenv("AOTC_CUFFT", "")
    model = load(artifact)
    for _ in range(3):
        assert_accurate(model, filtered, randn(2, 6, 10))
    assert all(x.own_runs == 3 and reason in x.reason for x in model.info().products)
    assert caplog.text.count("aotc's own kernel") == 1
    with pytest.raises(aotc.Error, match="cuFFT is required"):
        load(artifact, vendor_libraries="required")(randn(2, 6, 10))


def test_our_kernels_take_a_length_that_only_a_call_knows(gpu, tmp_path):
    path = saved(fft.rfft, (randn(2, 20),), tmp_path, [".?"])
    for libraries in "required", "off":
        model = load(path, vendor_libraries=libraries)
        for length in (20, 33, 2 * 67):
            assert_accurate(model, fft.rfft, randn(2, length))


def test_a_transform_of_weights_is_prepared_ahead(gpu, tmp_path):
    taps = randn(16)

    def program(x):
        return x * fft.irfft(fft.rfft(taps).abs())

    model = load(saved(program, (randn(16),), tmp_path))
    assert_accurate(model, program, randn(16))
    assert model.metadata()["required_features"] == ["cuda"]


def test_a_transform_under_vmap(gpu, tmp_path):
    program = torch.vmap(lambda x: fft.rfft(x).abs())
    assert_accurate(load(saved(program, (randn(3, 8),), tmp_path)), program, randn(3, 8))
