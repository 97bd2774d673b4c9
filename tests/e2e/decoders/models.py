"""A small model of any causal type, with random weights and with thresholds that 100 tokens pass."""

import copy
import dataclasses
import re

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

TYPES = list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
WORDS = 131
POSITIONS = 160
MOST_PARAMETERS = 30e6

DEPTH = r"(num|n)_((hidden|decoder|encoder)_)?layers?|(de|en)coder_layers|depth|num_blocks"
# A setting that is a number gets the first value whose pattern matches its name, unless it is less.
SMALL = {
    r".*vocab.*": WORDS,
    r"max_(position_embeddings|seq_len|target_positions)|n_positions|n_ctx": POSITIONS,
    r".*(sliding_window|window_size|window_len)|local_attention|rel_extent": 12,
    r"attention_chunk_size|floor_scale|.*_n_floor|index_topk|indexer_budget": 20,
    r"index_(block_size|topk_blocks|compression|num_.*_tokens)": 4,
    r"index_pool_size": 32,
    r".*chunk_size": 16,
    r".*(_period|_pattern|_interval|every_n_layers)|layer_group_size": 2,
    r".*_offset|first_k_dense_replace|num_dense_layers|.*_groups?|.*shared_experts": 1,
    r".*experts_per_tok(en)?|moe_(top)?k|moe_top_k|zero_expert_num": 2,
    r".*_experts": 4,
    r"index(er)?_(n|num)_heads": 16,
    r"index(er)?_head_dim": 16,
    r".*(key_value|kv|key)_heads|kv_n_heads": 2,
    r"mamba_(n|num)_heads": 8,
    r".*_heads?(?<!_d_head)(?<!^d_head)(?<!dim_head)": 4,
    r"qk_head_dim": 16,
    r".*head_?dim|.*d_head|dim_head|kv_channels|.*head_size|query_pre_attn_scalar": 8,
    r".*(d_state|state_size|_rank)|d_rel|rotary_dim|hidden_size_per_layer_input": 8,
    r"mamba_d_ssm": 64,
    r".*(intermediate|ffn|feed_forward)_(size|dim|hidden_size).*|dff|d_ff|dim_ff|d_inner": 48,
    r".*(hidden_size(_global)?|embed(ding)?_(dim|size)|proj_dim)|d_model|n_embd|emb_dim|lru_width": 32,
    DEPTH: 2,
}
# What is set if a configuration has it at all.
ALWAYS = {"is_decoder": True, "causal": True, "use_sliding_window": True, "max_window_layers": 1}
# What is filled in if a configuration leaves it open.
OPEN = {
    "head_dim": 8,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "attn_layer_indices": [1],
}
HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
SHARING = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
GEMMA4 = SHARING | {"global_head_dim": 16}
ASSISTANT = {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
ASSISTANT |= {"vocab_size": WORDS, "hidden_size": 32, "intermediate_size": 48, "head_dim": 8}
ASSISTANT |= GEMMA4 | {"num_kv_shared_layers": 4}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
# By model type, settings that depend on each other, or features that the defaults leave off.
SPECIAL = {
    "blt": {"encoder_hash_byte_group_size": [3], "num_hidden_layers": 2},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": ROPE | {"mrope_section": [2, 1, 1]}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v4": {
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8}
    },
    "dory": {
        "num_hidden_layers": 3,
        "n_input_layers": 1,
        "n_output_layers": 1,
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
    },
    "dots3_note_text": {"head_dim": 16, "per_layer_config": {}},
    "gemma3n_text": SHARING | {"intermediate_size": 48},
    "gemma3n_vision": {"architecture": "test_resnet"},
    "gemma4_assistant": {"text_config": ASSISTANT},
    "gemma4_text": GEMMA4,
    "gemma4_unified_assistant": {"text_config": ASSISTANT},
    "gemma4_unified_text": GEMMA4,
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": HYBRID,
    "kolibri1_1": {"head_dim": 16, "index_num_heads": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "qwen4_exp_text": {
        "indexer_n_heads": 16,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 20,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [1],
        "eos_token_id": 2,
    },
    "recurrent_gemma": {"num_hidden_layers": 3},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "xlstm": {"hidden_size": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
}


def _small_number(name, number):
    if re.search("_(id|index)$", name):
        return number if number < 3 else WORDS - 1 - number % 5
    sizes = (size for pattern, size in SMALL.items() if re.fullmatch(pattern, name))
    size = next(sizes, number)
    return min(number, size)


def _layers_to_keep(settings, depth):
    """The first of each kind, and at least two."""
    columns = [x for x in settings.values() if isinstance(x, list) and len(x) == depth]
    kinds = [tuple(x[i] for x in columns if isinstance(x[i], str)) for i in range(depth)]
    kept = sorted({kinds.index(kind) for kind in kinds})
    return kept if len(kept) > 1 else [0, depth - 1]


def small_settings(config):
    defaults = {field.name: field.default for field in dataclasses.fields(config)}
    settings = {name: vars(config).get(config.attribute_map.get(name, name)) for name in defaults}
    depth = getattr(config, "num_hidden_layers", None)
    kept = _layers_to_keep(settings, depth) if isinstance(depth, int) and depth > 1 else [0, 0]
    small = {name: x for name, x in ALWAYS.items() if name in defaults}
    for name, x in settings.items():
        if name in small:
            continue
        if isinstance(x, transformers.PreTrainedConfig):
            small[name] = small_settings(x) | {"model_type": x.model_type}
        elif re.fullmatch(DEPTH, name) and isinstance(x, int):
            small[name] = len(kept)
        elif name.endswith("softcapping") and x:
            small[name] = 2.0
        elif name.endswith("token_id") and isinstance(x, list):
            small[name] = [_small_number(name, each) for each in x]
        elif isinstance(x, list) and len(x) == depth and isinstance(x[0], str):
            small[name] = [x[i] for i in kept]
        elif x is None and name in OPEN:
            small[name] = OPEN[name]
        elif defaults[name] is None and not name.endswith(("_id", "sliding_window")):
            continue  # It follows from the others.
        elif type(x) is int:
            small[name] = _small_number(name, x)
    if "kv_lora_rank" in small:
        small["num_key_value_heads"] = small["num_attention_heads"]
    return small | SPECIAL.get(config.model_type, {})


def small_model(name, **options):
    make = getattr(transformers, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[name])
    kind = make.config_class
    default = kind(**copy.deepcopy(SPECIAL[name])) if name.endswith("assistant") else kind()
    config = kind(**copy.deepcopy(small_settings(default) | options))
    with torch.device("meta"):
        count = make._from_config(config, attn_implementation="eager").num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = make._from_config(config, attn_implementation="eager")
    # Many start as zeros, or too small for masks and positions to matter.
    for x in model.float().parameters():
        if x.is_floating_point():
            x.detach().add_(torch.randn_like(x), alpha=x.shape[-1] ** -0.5 if x.dim() > 1 else 0.1)
    return model.eval()
