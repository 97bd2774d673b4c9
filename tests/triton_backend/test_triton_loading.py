"""The backend completes a configuration, and refuses one that does not fit the artifact."""

import re
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from oracle import assert_close, export
from triton_models import Served, parameter

pytestmark = pytest.mark.triton


class Scorer(torch.nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.linear = torch.nn.Linear(width, width).requires_grad_(False)

    def forward(self, x):
        return {"scores": self.linear(x), "best": self.linear(x).argmax(2)}


SCORER, X = Scorer(), torch.randn(2, 3, 4)
SIZES = [{0: torch.export.Dim("batch", max=40), 1: torch.export.Dim("length")}]


@pytest.fixture(scope="module")
def scorer(artifact):
    return artifact(SCORER, (X,), SIZES)


def ports(model):
    found = model.config["input"] + model.config["output"]
    return {port["name"]: (port["data_type"], port["dims"]) for port in found}


def test_the_signature_gives_the_rest(server, scorer):
    model = Served(server, scorer)
    assert model.config["max_batch_size"] == 40
    assert "dynamic_batching" in model.config
    assert ports(model) == {
        "x": ("TYPE_FP32", [-1, 4]),
        "scores": ("TYPE_FP32", [-1, 4]),
        "best": ("TYPE_INT64", [-1]),
    }


def test_fixed_sizes_have_no_batch(server, artifact):
    model = Served(server, artifact(SCORER, (X,)))
    assert (model.config["max_batch_size"], ports(model)["x"][1]) == (0, [2, 3, 4])
    assert_close(model(X), SCORER(X))


def test_what_the_user_wrote_stands(server, scorer):
    model = Served(server, scorer, 'max_batch_size: 5 output { name: "best" }')
    assert model.config["max_batch_size"] == 5
    assert_close(model(X), SCORER(X)["best"])

    model = Served(server, scorer, 'input { name: "x" dims: [-1, 3, 4] }' + parameter("thread", 1))
    assert (model.config["max_batch_size"], ports(model)["best"][1]) == (0, [-1, -1])
    assert_close(model(X), SCORER(X))
    assert "ignores the parameter 'thread'" in server.log.read_text()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max_batch_size: 41", "max_batch_size must be at most 40"),
        ('input { name: "y" }', "no input 'y'; it has 'x'"),
        ('output { name: "y" }', "no output 'y'; it has 'scores', 'best'"),
        ('input { name: "x" data_type: TYPE_FP16 }', "must have the data_type TYPE_FP32"),
        ('input { name: "x" dims: [-1, 5] }', r"must have the dims \[-1,4\]"),
        ("model_transaction_policy { decoupled: true }", "cannot be decoupled"),
        (parameter("threads", "two"), "'threads' must be a whole number, not 'two'"),
        (parameter("independent_rows", "yes"), "must be true or false"),
        (parameter("entry", "embed"), "no entry point 'embed'"),
        ('default_model_filename: "other.so"', "other.so"),
        ('default_model_filename: "../config.pbtxt"', "not an aotc artifact"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(server, scorer, config, message):
    with pytest.raises(Exception, match=message):
        Served(server, scorer, config)


def test_a_batch_size_needs_a_batch_dimension(server, artifact):
    with pytest.raises(Exception, match="must be 0, since output 'output_0' does not share"):
        Served(server, artifact(lambda x: x.sum(0), (X,), ["b.."]), "max_batch_size: 8")


def test_the_servers_flags_are_heeded(start, scorer):
    with start("--backend-config=aotc,default-max-batch-size=6") as server:
        assert Served(server, scorer).config["max_batch_size"] == 6
    with start("--disable-auto-complete-config") as server:
        scores = 'output { name: "scores" data_type: TYPE_FP32 dims: [-1, 4] } max_batch_size: 2'
        with pytest.raises(Exception, match="input 'x' is missing"):
            Served(server, scorer, scores)
        model = Served(
            server, scorer, scores + ' input { name: "x" data_type: TYPE_FP32 dims: [3, 4] }'
        )
        assert_close(model(X), SCORER(X)["scores"])


def test_external_weights_come_from_a_parameter(server, artifact, tmp_path):
    file, other = artifact(SCORER, (X,), SIZES, weights="external"), Scorer()
    with pytest.raises(Exception, match="'weights' must name a checkpoint"):
        Served(server, file)
    safetensors.torch.save_file(other.state_dict(), tmp_path / "other.safetensors")
    model = Served(server, file, parameter("weights", tmp_path / "other.safetensors"))
    assert_close(model(X), other(X))


def test_a_parameter_chooses_among_a_bundles_entries(server, cli, tmp_path):
    torch.export.save(export(torch.sum, (X,)), tmp_path / "sum.pt2")
    torch.export.save(export(torch.neg, (X,), ["b.."]), tmp_path / "neg.pt2")
    manifest = tmp_path / "both.toml"
    manifest.write_text("".join(f'[entries.{x}]\narchive = "{x}.pt2"\n' for x in ("sum", "neg")))
    cli("bundle", manifest, "--target=native", "-o", tmp_path / "both.so")
    model = Served(server, tmp_path / "both.so", parameter("entry", "neg"))
    assert model.config["max_batch_size"] == 256
    assert_close(model(X), -X)


def test_instances_share_weights_until_they_are_unloaded(server, artifact):
    file = artifact(Scorer(1024), (torch.randn(2, 3, 1024),))
    model = Served(server, file, "instance_group { count: 3 }" + parameter("threads", 1))

    def mappings():
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        return len(re.findall(f"/{model.name}/1/model.so$", maps, re.MULTILINE))

    assert mappings() == 1
    with server.client() as client:
        client.raw.unload_model(model.name)
    while f"successfully unloaded '{model.name}'" not in server.log.read_text():
        assert server.process.poll() is None
        time.sleep(0.05)
    assert mappings() == 0
