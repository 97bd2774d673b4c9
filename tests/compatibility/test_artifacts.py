"""Artifacts that released versions wrote. They are never written again; see make.py."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest
import torch

import aotc
from cuda.conftest import emulator, gpu, libraries  # noqa: F401

FOLDER = Path(__file__).with_name("format1")
VALUES = dict(np.load(FOLDER / "values.npz"))
ARTIFACTS = sorted(path.name for path in FOLDER.iterdir() if path.suffix in {".so", ".aotc"})

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold x86-64 code")


def load(name, **options):
    return aotc.CompiledArtifact.load(FOLDER / name, **options)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * abs(wanted).max(), strict=True)


def take_two_steps(session):
    count = np.zeros(1, np.int64)
    assert_close(session(VALUES["step.x"], count)["y"], VALUES["step.first"])
    assert_close(session(VALUES["step.x"][:2], count=count)["y"], VALUES["step.second"])
    assert_close(np.asarray(session.read("total")), VALUES["step.total"])
    assert count == 2


@pytest.mark.parametrize("name", ARTIFACTS)
def test_each_is_inspected_and_converted_whole(name, cli, tmp_path):
    model = load(name, defer_device=True)
    described = json.loads(cli("inspect", FOLDER / name, "--json").stdout)
    assert (described["format_version"], described["content_id"]) == (1, model.info().content_id)
    cli("inspect", FOLDER / name, "--compatible-with", FOLDER / name)
    for form in ["binary", "unpacked"]:
        model.save(path=tmp_path / form, format=form)
        again = aotc.CompiledArtifact.load(tmp_path / form, defer_device=True)
        assert again.info().content_id == model.info().content_id


def test_state():
    model = load("state.so")
    take_two_steps(model)
    take_two_steps(model.session())
    model.reset()
    take_two_steps(model)


def test_embedded_test_vectors(cli):
    checks = json.loads(cli("verify", FOLDER / "state.so", "--json").stdout)["checks"]
    assert {c["name"]: c["status"] for c in checks} == {"integrity": "passed", "test": "passed"}


@pytest.mark.parametrize("rank", [0, 1])
def test_bundle(rank):
    model = load("bundle.aotc", rank=rank)
    take_two_steps(model)
    assert_close(model.run("peek", VALUES["x"]), VALUES["x"] * VALUES["step.total"] * (rank + 1))
    assert model.file("notes.txt") == b"An extra file.\n"
    assert model.metadata()["labels"] == [{"key": "team", "value": "ranking"}]


def test_compressed_weights_and_a_swap():
    model = load("compressed.so")
    assert_close(model(VALUES["encoder.ids"]), VALUES["encoder.y"])
    with pytest.raises(aotc.Error, match=r"(?s)(?=.*\b11\b)(?=.*make\.py)"):
        model(np.full((2, 7), 11))
    model.load_weights(FOLDER / "other.safetensors")
    assert_close(model(VALUES["encoder.ids"][:2]), VALUES["encoder.other"][:2])


def test_external_weights():
    model = load("external.so", weights=FOLDER / "other.safetensors")
    assert_close(model(VALUES["encoder.ids"]), VALUES["encoder.other"])


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_quantized_weights(scheme):
    assert_close(load(f"{scheme}.so")(VALUES["linear.x"]), VALUES[f"linear.{scheme}"])


def test_cuda_on_the_emulated_driver(libraries):  # noqa: F811
    model = load("cuda.so")
    for _ in range(3):  # The last replays a graph.
        assert_close(model(VALUES["encoder.ids"]), VALUES["encoder.y"])


@pytest.mark.parametrize("sign", [1, -1])
def test_control_flow_and_sizes_from_data(sign):
    x = VALUES["x"] * sign
    chosen, noise = load("control.so")(x, 5)
    assert_close(chosen, (np.sin(x) if x.sum() > 0 else np.cos(x))[x > 0] * 5)
    assert len(np.unique(noise)) == x.size and noise.min() >= 0 and noise.max() < 1


def test_foreign_operators():
    x = torch.from_numpy(VALUES["x"])
    wanted = torch.fft.rfft(x * 2, n=6, norm="ortho").abs() + 1
    torch.testing.assert_close(load("foreign.so")(x), wanted)


def test_a_saved_fx_graph():
    b = torch.from_numpy(VALUES["x"])
    a = b.cos()
    turned, scores = load("graph.so")(a, b)
    torch.testing.assert_close(a, b.cos() + b)
    torch.testing.assert_close(scores, (a @ b.t()).softmax(-1))
    assert turned.data_ptr() == a.data_ptr() and turned.shape == (4, 5)
