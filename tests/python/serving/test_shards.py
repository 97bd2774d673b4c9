"""A decoder's shards, by its model's plan. test_engines.py has vLLM run them."""

import json
import subprocess
import sys

import pytest
import torch

import aotc
from aotc._decoder import shards
from small_models import causal_model

UNEVEN = {"num_attention_heads": 6, "num_key_value_heads": 3}
RANK = """
import json, os, sys, numpy, torch.distributed as dist, aotc
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
shard = aotc.CompiledArtifact.load(f"{folder}/model.so", rank=rank, threads=1)
def logits(entry, ids, position):
    return shard.run(entry, numpy.array([ids]), numpy.array([position]))["logits"][0, 0].tolist()
found = [logits("prefill", [3, 96, 48, 49], 0), logits("decode", [7], 4)]
try:
    logits("decode", [97], 5)
except aotc.Error as error:
    print(json.dumps([found, str(error)]))
dist.destroy_process_group()
"""


def test_two_ranks_share_three_key_heads(tmp_path):
    model = causal_model("llama", **UNEVEN, hidden_size=48, attention_bias=True, mlp_bias=True)
    for name, bias in model.named_parameters():
        if name.endswith("bias"):
            bias.data.normal_(0, 0.3)
    before = {name: x.clone() for name, x in model.state_dict().items()}
    aotc.compile_decoder(model, tensor_parallel=2, target="native", output=tmp_path / "model.so")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    expected = model(torch.tensor([[3, 96, 48, 49, 7]])).logits[0, -2:]

    commands = [[sys.executable, "-c", RANK, tmp_path, str(rank)] for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    first, second = (json.loads(rank.communicate()[0]) for rank in ranks)
    assert first[0] == second[0]
    torch.testing.assert_close(torch.tensor(first[0]), expected, rtol=1e-4, atol=1e-4)
    assert "out of" in first[1] and "out of" in second[1]


@pytest.mark.parametrize(
    ("family", "options", "heads"),
    [
        ("llama", UNEVEN | {"hidden_size": 48, "tie_word_embeddings": True}, [2, 1]),
        ("qwen3", UNEVEN, [1, 1, 1]),
        ("gemma3_text", {}, [1, 1]),
        ("mistral", {"num_key_value_heads": 1}, [1, 1]),  # Each has the whole attention.
        ("olmo2", {}, [1, 1]),  # Gathered again, for its norm.
    ],
)
def test_heads_are_dealt_out_whole(family, options, heads):
    model = causal_model(family, **options)
    sharding = shards.Sharding(model, len(heads))
    for rank, count in enumerate(heads):
        with sharding.shard(rank):
            assert model.model.layers[1].self_attn.k_proj.weight.shape[0] == 8 * count
            assert model.model.layers[1].mlp.up_proj.weight.shape[0] == 48 // len(heads)
            is_tied = model.lm_head.weight is model.model.embed_tokens.weight
            assert is_tied == model.config.tie_word_embeddings


def test_a_plan_that_is_missing_or_wrong_is_refused():
    with pytest.raises(aotc.Error, match="among 2 ranks: its tp_plan .* names no layer"):
        shards.Sharding(causal_model("gpt2"), 2)
    # Its gate and its values are halves of one layer.
    fused = causal_model("phi3")
    fused.tp_plan |= {"model.layers.*.mlp.gate_up_proj": "colwise"}
    fused.tp_plan |= {"model.layers.*.mlp.down_proj": "rowwise"}
    with pytest.raises(aotc.Error, match="do not add up to the whole model's"):
        shards.Sharding(fused, 2)


def test_a_plan_that_leaves_most_weights_whole_is_a_warning():
    with pytest.warns(UserWarning, match="splits only \\d+% of its weights"):
        shards.Sharding(causal_model("mixtral", num_local_experts=8), 2)
