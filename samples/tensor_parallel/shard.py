"""Exports a Llama as one shard for each rank of bundle.toml. It needs no second process.

python samples/tensor_parallel/shard.py && aotc bundle samples/tensor_parallel/bundle.toml
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import transformers
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

RANKS = 2
CAPACITY = 128


def share_of(whole: nn.Linear, dim: int) -> nn.Linear:
    """This rank's share of the outputs if `dim` is 0, and otherwise of the inputs."""
    ranks, rank = dist.get_world_size(), dist.get_rank()
    if whole.weight.shape[dim] % ranks or whole.bias is not None:
        raise SystemExit(f"cannot split {whole} among {ranks} ranks")
    weight = whole.weight.detach().chunk(ranks, dim)[rank].clone()
    share = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    share.weight = nn.Parameter(weight)
    return share


class Layer(nn.Module):
    """Some of the heads, with their cache, and some of the hidden units."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        attention, mlp = whole.self_attn, whole.mlp
        self.norms = nn.ModuleList([whole.input_layernorm, whole.post_attention_layernorm])
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self.qkv = nn.ModuleList(share_of(x, 0) for x in projections)
        self.out = share_of(attention.o_proj, 1)
        self.gate, self.up = share_of(mlp.gate_proj, 0), share_of(mlp.up_proj, 0)
        self.activation, self.down = mlp.act_fn, share_of(mlp.down_proj, 1)
        self.head_size = attention.head_dim
        shape = 1, self.qkv[1].out_features // self.head_size, CAPACITY, self.head_size
        self.register_buffer("keys", torch.zeros(shape), persistent=False)
        self.register_buffer("values", torch.zeros(shape), persistent=False)

    def forward(self, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.norms[0](x)
        q, k, v = (f(normed).unflatten(2, (-1, self.head_size)).transpose(1, 2) for f in self.qkv)
        q, k = apply_rotary_pos_emb(q, k, cos, sin)
        self.keys.index_copy_(2, positions, k)
        self.values.index_copy_(2, positions, v)
        visible = torch.arange(CAPACITY) <= positions[:, None]
        heads = nn.functional.scaled_dot_product_attention(
            q, self.keys, self.values, visible, enable_gqa=True
        )
        x = x + summed(self.out(heads.transpose(1, 2).flatten(2)))
        normed = self.norms[1](x)
        return x + summed(self.down(self.activation(self.gate(normed)) * self.up(normed)))


def summed(partial: Tensor) -> Tensor:
    return collectives.all_reduce(partial, "sum", dist.group.WORLD)


class Shard(nn.Module):
    def __init__(self, llama: Any) -> None:
        super().__init__()
        if llama.config.num_key_value_heads % dist.get_world_size():
            raise SystemExit("the ranks cannot share the model's key heads equally")
        body = llama.model
        self.embed, self.rotary, self.norm = body.embed_tokens, body.rotary_emb, body.norm
        self.layers = nn.ModuleList(map(Layer, body.layers))
        self.head = share_of(llama.lm_head, 0)

    def forward(self, input_ids: Tensor, positions: Tensor) -> Tensor:
        """Gives every rank the logits of the last token."""
        x = self.embed(input_ids[None])
        cos, sin = self.rotary(x, positions[None])
        for layer in self.layers:
            x = layer(x, positions, cos, sin)
        return collectives.all_gather_single(self.head(self.norm(x[0, -1])), 0, dist.group.WORLD)


def export(llama: Any, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    example = torch.zeros(8, dtype=torch.int64), torch.arange(8)
    tokens = {0: torch.export.Dim("tokens", min=1, max=CAPACITY)}
    for rank in range(RANKS):
        # A fake group has a size and a rank, and sends nothing.
        dist.init_process_group("fake", store=dist.HashStore(), rank=rank, world_size=RANKS)
        with torch.no_grad():
            program = torch.export.export(Shard(llama), example, dynamic_shapes=(tokens, tokens))
        torch.export.save(program, directory / f"rank{rank}.pt2")
        dist.destroy_process_group()


def tiny_llama() -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    return transformers.LlamaForCausalLM(config).eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports a Llama as one shard for each rank.")
    parser.add_argument("--model", help="a name or a folder; by default tiny, with random weights")
    parser.add_argument("--to", type=Path, default=Path(__file__).parent / "exported")
    options = parser.parse_args()
    load = transformers.LlamaForCausalLM.from_pretrained
    export(load(options.model, dtype=torch.float32) if options.model else tiny_llama(), options.to)


if __name__ == "__main__":
    main()
