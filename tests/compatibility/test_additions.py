"""Artifacts with the fields that format 1 has gained. They are never written again either."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest
import torch

import aotc
from compatibility.test_artifacts import assert_close
from cuda.conftest import emulator, gpu, libraries  # noqa: F401

FOLDER = Path(__file__).with_name("format1-additions")
VALUES = dict(np.load(FOLDER / "values.npz"))

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86-64 code")


def load(name, **options):
    return aotc.CompiledArtifact.load(FOLDER / name, **options)


def test_a_checkpoint_in_parts():
    model = load("experts.so")
    model.load_weights(FOLDER / "experts.safetensors")
    assert_close(model(VALUES["experts.ids"])["last_hidden_state"], VALUES["experts.other"])


def test_a_power_of_a_size_and_defaults():
    model, x = load("powers.so"), VALUES["x"][:4]
    assert_close(model(x, gain=3), x.sum() * 3 + 1 + np.arange(8, dtype=np.float32))
    with pytest.raises(aotc.Error, match="gain"):
        model(x)


def test_an_embedded_test_that_starts_from_noise(cli):
    checks = json.loads(cli("verify", FOLDER / "blank.so", "--json").stdout)["checks"]
    assert {c["name"]: c["status"] for c in checks} == {"integrity": "passed", "test": "passed"}


def test_a_graph_that_takes_its_seed_as_a_tensor():
    model, x = load("seeded.so"), torch.from_numpy(VALUES["x"])

    def noise(seed):
        torch.manual_seed(seed)
        return model(x)[0] - x

    assert torch.equal(noise(1), noise(1)) and not torch.equal(noise(1), noise(2))


def test_kernels_that_name_their_library(libraries):  # noqa: F811
    model = load("libraries.so")
    assert_close(model(VALUES["encoder.ids"]), VALUES["encoder.y"])
    kernels = model.metadata()["entries"][0]["kernels"]
    assert len({kernel.get("library") for kernel in kernels} - {"", None}) == 2


def test_a_kernel_that_asks_for_scratch_memory():
    folder = FOLDER.with_name("format1-thread-scratch")
    model, values = aotc.CompiledArtifact.load(folder / "staged.so"), np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["thread-scratch"]
    assert_close(model(values["x"]), values["y"])


def test_a_kernel_that_asks_for_the_processors_features():
    folder = FOLDER.with_name("format1-cpu-features")
    model, values = aotc.CompiledArtifact.load(folder / "narrow.so"), np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["cpu-features"]
    assert_close(model(values["x"]), values["y"])
    model.load_weights(folder / "narrow.safetensors")
    assert_close(model(values["x"]), values["y"])


def test_state_that_is_sized_at_load():
    folder = FOLDER.with_name("format1-blocks")
    model = aotc.CompiledArtifact.load(folder / "paged.so", blocks=5)
    values = np.load(folder / "values.npz")
    assert "blocks" in model.metadata()["required_features"]
    assert aotc.CompiledArtifact.load(folder / "paged.so").info().blocks == 2
    slots = np.array([16, 17, 18, 19, 4, 5])
    requests = (np.array(x, np.int32) for x in ([[4, 1]], [6], [0, 6]))
    assert_close(model(values["ids"], np.arange(6), slots, *requests)["logits"], values["logits"])
    assert model.read("kv_cache.key_0").shape == (5, 4, 1, 8)


@pytest.mark.parametrize("declines", [0, 1])
def test_attention_that_is_offered_to_cudnn_and_saved_choices(gpu, declines):  # noqa: F811
    folder, gpu["cudnn_declines"] = FOLDER.with_name("format1-cuda-attention"), declines
    gpu["library_microseconds"] = 1
    model, values = aotc.CompiledArtifact.load(folder / "tuned.so"), np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["cuda", "cuda-attention"]
    np.testing.assert_allclose(model.warm_up(values["x"]), values["y"], atol=4e-3)
    assert len(model.info().products) == 1 - declines


@pytest.mark.parametrize("declines", [0, 1])
def test_transforms_that_are_offered_to_cufft(gpu, declines):  # noqa: F811
    folder, gpu["cufft_declines"] = FOLDER.with_name("format1-cuda-fourier"), declines
    model, values = aotc.CompiledArtifact.load(folder / "filter.so"), np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["cuda", "cuda-fourier"]
    assert_close(model(values["x"]), values["y"])
    assert [product.own_runs for product in model.info().products] == [declines] * 2


def test_matmuls_with_bytes_or_an_activation(libraries):  # noqa: F811
    folder = FOLDER.with_name("format1-cuda-extended-matmul")
    model = aotc.CompiledArtifact.load(folder / "products.so")
    values = np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["cuda", "cuda-extended-matmul"]
    float8, int8, gelu = model(values["x"])
    assert_close(float8, values["float8"])
    np.testing.assert_array_equal(int8, values["int8"])
    np.testing.assert_allclose(gelu, values["gelu"], rtol=2e-3, atol=2e-3)
    assert [product.library_runs for product in model.info().products] == [libraries] * 3


def test_attention_whose_blocks_share_a_workspace(gpu):  # noqa: F811
    folder = FOLDER.with_name("format1-cuda-workspace")
    model, values = aotc.CompiledArtifact.load(folder / "split.so"), np.load(folder / "values.npz")
    assert model.metadata()["required_features"] == ["cuda", "cuda-workspace"]
    for _ in range(2):
        assert_close(model(values["q"], values["k"]), values["y"])
