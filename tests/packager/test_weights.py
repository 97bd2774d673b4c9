"""External weights, and swapping weights in a compiled model."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import aotc

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor found")


class Net(nn.Module):
    """Has weights that are folded, packed, tied, strided, unused, constant and written."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding = nn.Embedding(20, 8)
        self.conv = nn.Conv1d(8, 8, 3, padding=1)
        self.norm = nn.BatchNorm1d(8)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)
        self.mix = nn.Parameter(torch.randn(8, 10).t()[1:9])
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.embedding.weight
        self.unused = nn.Parameter(torch.randn(3))
        self.register_buffer("offset", torch.randn(20))
        self.register_buffer("positions", torch.arange(8.0).expand(5, 8), persistent=False)
        self.window = torch.linspace(1, 2, 8)
        self.eval().requires_grad_(False)

    def forward(self, ids):
        x = self.embedding(ids) + self.positions.sin()
        x = self.norm(self.conv(x.transpose(1, 2))).transpose(1, 2)
        self.offset.add_(1)
        return self.head(x @ (self.mix * self.window.sqrt())) + self.offset


IDS = torch.arange(10).view(2, 5) * 2


def assert_matches(model, seed):
    expected = Net(seed)(IDS)
    assert_close(model.session()(IDS), expected, rtol=0, atol=1e-5 * expected.abs().max())


def checkpoint(seed):
    """As transformers saves one: tied weights under one name."""
    state = Net(seed).state_dict()
    return {name: value.contiguous() for name, value in state.items() if name != "head.weight"}


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for seed in (0, 1):
        torch.export.save(torch.export.export(Net(seed), (IDS,)), folder / f"{seed}.pt2")
        cli("export", folder / f"{seed}.pt2", "--format", "unpacked")
    cli("export", folder / "0.pt2", "--weights", "external", "-o", folder / "external.so")
    return folder


@pytest.fixture
def model(folder):
    return aotc.CompiledArtifact.load(folder / "0.aotc")


def test_a_swap_gives_the_bytes_that_compiling_would(model, folder, tmp_path):
    assert_matches(model, 0)
    model.load_weights(Net(1).state_dict(keep_vars=True))
    assert_matches(model, 1)
    model.save(tmp_path / "swapped", format="unpacked")
    swapped = (tmp_path / "swapped" / "weights.bin").read_bytes()
    assert swapped == (folder / "1.aotc" / "weights.bin").read_bytes()


def test_sessions_keep_their_state_through_a_swap(model):
    model(IDS)
    model.load_weights({name: value.numpy() for name, value in checkpoint(1).items()})
    assert_close(model.read("offset"), Net(0).offset + 1)
    model.reset()
    assert_close(model.read("offset"), Net(1).offset)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"conv.bias": None}, "missing: 'conv.bias'"),
        ({"positions": torch.ones(5, 8)}, "not in the model: 'positions'"),
        ({"mix": torch.ones(8, 9)}, r"'mix': expected float32\[8, 8\], got float32\[8, 9\]"),
        ({"mix": torch.ones(8, 8).double()}, r"'mix': expected float32\[8, 8\], got float64"),
        ({"mix": "text"}, "weight 'mix': expected a tensor, got str"),
        ({"head.weight": torch.ones(20, 8)}, "'embedding.weight' and 'head.weight' are one weight"),
    ],
)
def test_a_wrong_set_is_named_and_changes_nothing(model, change, message):
    weights = {k: v for k, v in (checkpoint(1) | change).items() if v is not None}
    with pytest.raises(aotc.Error, match=message):
        model.load_weights(weights)
    assert_matches(model, 0)


def test_external_weights_leave_only_constants_embedded(folder):
    image = (folder / "external.so").read_bytes()
    assert Net(0).embedding.weight[0].numpy().tobytes() not in image
    model = aotc.CompiledArtifact.load(image)
    assert model.metadata()["required_features"] == ["external-weights"]
    with pytest.raises(aotc.Error, match="--weights external"):
        model(IDS)
    unread = ("unused", "norm.num_batches_tracked")
    model.load_weights({k: v for k, v in checkpoint(1).items() if k not in unread})
    assert_matches(model, 1)


def test_external_weights_come_from_a_sharded_checkpoint(cli, folder, tmp_path):
    weights = checkpoint(1)
    shards = {name: f"model-{i % 3}.safetensors" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        part = {name: value for name, value in weights.items() if shards[name] == shard}
        safetensors.torch.save_file(part, tmp_path / shard, metadata={"format": "pt"})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_matches(aotc.CompiledArtifact.load(folder / "external.so", weights=tmp_path), 1)

    np.save(tmp_path / "ids.npy", IDS.numpy())
    run = ["run", folder / "external.so", "--inputs", tmp_path / "ids.npy"]
    cli(*run, "--weights-file", tmp_path, "--outputs", tmp_path / "out.npy")
    assert_close(torch.from_numpy(np.load(tmp_path / "out.npy")), Net(1)(IDS), rtol=0, atol=1e-3)
    cli(*run, "--weights-file", tmp_path / "model-0.safetensors", fails=r"missing: .* and \d more")


def test_tied_weights_of_one_layout_and_packed_constants_are_stored_once():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(96, 96, bias=False), nn.Linear(96, 96, bias=False)
            self.second.weight = self.first.weight
            self.constant = torch.randn(96, 96)

        def forward(self, x):
            return self.second(self.first(x).relu()) @ self.constant

    module, x = Twice(), torch.randn(4, 96)
    model = aotc.compile(module, (x,), target="native")
    assert_close(model(x), module(x), rtol=0, atol=1e-4)
    assert model.info().weight_bytes < 2.5 * module.constant.nbytes
