"""Checkpoints load as they are published, but never with a weight too few or too many."""

import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import aotc
from oracle import assert_close, compiled

X = torch.linspace(-1, 1, 8)


def network():
    """Its weights are exact in either half precision."""
    module = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))
    module.load_state_dict({k: (x * 64).round() / 64 for k, x in module.state_dict().items()})
    return nn.Sequential().append(module)


@pytest.fixture(scope="module")
def model():
    return compiled(network(), (X,))


def renamed(rename):
    return lambda state: {rename(name): x for name, x in state.items()}


@pytest.mark.parametrize(
    "publish",
    [
        renamed(lambda name: f"_orig_mod.{name}"),
        renamed(lambda name: name.replace(".", "._orig_mod.", 1)),
        renamed(lambda name: f"module.{name}"),
        renamed(lambda name: name.removeprefix("0.")),
        lambda state: {name: x.bfloat16() for name, x in state.items()},
        lambda state: {name: x.half() for name, x in state.items()},
        lambda state: state | {"embeddings.position_ids": torch.arange(4)},
    ],
)
def test_it_loads(publish, model, tmp_path):
    new = network()
    save_file(publish(dict(new.state_dict())), tmp_path / "model.safetensors")
    model.load_weights(tmp_path)
    assert_close(model(X), new(X))


@pytest.mark.parametrize(
    ("publish", "cause"),
    [
        (lambda state: state | {"0.4.weight": torch.ones(2)}, "0.4.weight"),
        (lambda state: {f"module.{k}": x for k, x in state.items() if k != "0.2.bias"}, "0.2.bias"),
        (lambda state: {name: x.double() for name, x in state.items()}, "float64"),
    ],
)
def test_it_is_refused(publish, cause, model):
    before = model(X)
    with pytest.raises(aotc.Error, match=cause):
        model.load_weights(publish(dict(network().state_dict())))
    assert_close(model(X), before)


def test_an_index_beside_a_whole_checkpoint(model, tmp_path):
    old, new = network(), network()
    index = {"weight_map": dict.fromkeys(old.state_dict(), "shard.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    save_file(new.state_dict(), tmp_path / "model.safetensors")
    model.load_weights(tmp_path)
    assert_close(model(X), new(X))
    save_file(old.state_dict(), tmp_path / "shard.safetensors")
    with pytest.raises(aotc.Error, match=r"model\.safetensors"):
        model.load_weights(tmp_path)


@pytest.mark.parametrize("family", ["gpt_neox", "mixtral"])
def test_what_save_pretrained_writes(family, tmp_path):
    import transformers

    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 3}
    config = transformers.AutoConfig.for_model(family, **sizes, **heads)
    first, new = (transformers.AutoModelForCausalLM.from_config(config).eval() for _ in range(2))
    decoder, ids = aotc.compile_decoder(first, capacity=8, target="native"), torch.tensor([[3, 9]])
    new.save_pretrained(tmp_path)
    decoder.load_weights(tmp_path)
    assert_close(decoder.run("prefill", ids, torch.tensor([0]))["logits"], new(ids).logits[:, -1:])


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


@pytest.mark.parametrize(
    ("family", "is_wrapped", "is_program"),
    [("vit", True, False), ("vit", True, True), ("vit", False, True), ("gpt_neox", False, True)],
)
def test_what_save_pretrained_writes_for_a_wrapper_or_a_program(
    family, is_wrapped, is_program, tmp_path
):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    sizes |= {"vocab_size": 32, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    config = transformers.AutoConfig.for_model(family, **sizes, use_cache=False)
    kind = transformers.AutoModel if family == "vit" else transformers.AutoModelForCausalLM
    first, new = (kind.from_config(config).eval() for _ in range(2))
    x = torch.randn(1, 3, 16, 16) if family == "vit" else torch.tensor([[3, 9]])
    module = Wrapper(first) if is_wrapped else first
    source = (torch.export.export(module, (x,)),) if is_program else (module, (x,))
    model = aotc.compile(*source, target="native")
    new.save_pretrained(tmp_path)
    model.load_weights(tmp_path)
    assert_close(model(x) if is_wrapped else model(x)[0], new(x)[0].detach())
