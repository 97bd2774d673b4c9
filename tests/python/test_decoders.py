"""Decoders against transformers. `./dev test -m pretrained` runs SmolLM2, and more families."""

import json
import subprocess
import sys

import pytest
import tokenizers
import torch
import transformers

import aotc
from small_models import (
    ROOT,
    assert_batches_as_alone,
    assert_decodes_as,
    causal_model,
    feed,
    greedy,
)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = {"sliding_window": 5}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.5] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "gpt2": {},
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 32},
}
MORE_FAMILIES = {
    "cohere": {},
    "deepseek_v3": {
        "without": ["head_dim"],
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    },
    "falcon": {"without": ["head_dim"]},
    "gemma": {},
    "gpt_bigcode": {"without": ["num_key_value_heads"]},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 4},
    "granite": {},
    "mistral": WINDOW,
    "mixtral": {"num_local_experts": 4},
    "olmo2": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "phi": {},
    "qwen2": {},
    "qwen3": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": {},
    "stablelm": {},
    "starcoder2": WINDOW,
}


def run_sample(*command):
    return subprocess.check_output(command, text=True, env={"PATH": ""}).splitlines()


def generate_in_cpp(artifact, prompts, count):
    words = [",".join(map(str, prompt)) for prompt in prompts]
    lines = run_sample(ROOT / "build/samples/generate", artifact, str(count), *words)
    return [json.loads(f"[{line}]") for line in lines]


@pytest.fixture(scope="module")
def llama():
    return causal_model("llama", tie_word_embeddings=True)


@pytest.fixture(scope="module")
def bundled(cli, llama, tmp_path_factory):
    """By `aotc bundle`, from a folder."""
    folder = tmp_path_factory.mktemp("llama")
    llama.save_pretrained(folder / "checkpoint")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(97)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.chat_template = "w9 {{ messages[0].content }}"
    tokenizer.save_pretrained(folder / "checkpoint")
    manifest = folder / "llama.toml"
    manifest.write_text('target = "native"\n[decoder]\nfolder = "checkpoint"\ncapacity = 40')
    cli("bundle", manifest, env={"AOTC_PYTHON": sys.executable})
    return folder / "llama.so"


def test_logits_match_and_both_entries_share_the_weights(llama, bundled):
    model = aotc.CompiledArtifact.load(bundled)
    assert_decodes_as(llama, model)
    # A tied embedding has two layouts, and panels are padded.
    assert model.info().weight_bytes < 1.3 * 4 * sum(x.numel() for x in llama.state_dict().values())
    assert not any(entry["reads_data"] for entry in model.metadata()["entries"])
    assert json.loads(model.file("decoder.json"))["capacity"] == 40


def test_concurrent_sessions_in_cpp_generate_what_transformers_does(llama, bundled):
    prompts = [[5], [7, 8, 9, 10], list(range(20, 31)), [7, 8, 9, 10]]
    assert generate_in_cpp(bundled, prompts, 30) == [greedy(llama, p, 30) for p in prompts]


def test_the_python_sample_streams_text_until_the_cache_is_full(llama, bundled):
    (text,) = run_sample(sys.executable, ROOT / "samples/stream_text.py", bundled, "w5 w6")
    assert text.split() == [f"w{token}" for token in greedy(llama, [9, 5, 6], 38)]


def test_positions_are_checked_and_may_go_back(bundled):
    chat = aotc.CompiledArtifact.load(bundled)
    feed(chat, "prefill", [3] * 39, 0)
    last = feed(chat, "decode", [4], 39)
    feed(chat, "decode", [5], 39)
    assert torch.equal(feed(chat, "decode", [4], 39), last)
    with pytest.raises(aotc.Error, match="41 tokens does not fit the capacity of 40"):
        feed(chat, "decode", [4], 40)
    with pytest.raises(aotc.Error, match="42 tokens does not fit the capacity of 40"):
        feed(chat, "prefill", [6] * 4, 38)
    with pytest.raises(aotc.Error, match="dimension 1 must be between 1 and 40"):
        feed(chat, "prefill", [3] * 41, 0)
    # None of those has touched the cache.
    assert torch.equal(feed(chat, "decode", [4], 39), last)
    chat.reset()
    for position in 1, -1:
        with pytest.raises(aotc.Error, match=f"position is {position}, but must be from 0 to 0"):
            feed(chat, "decode", [4], position)


def test_it_loads_checkpoints_of_transformers(bundled, tmp_path):
    retrained = causal_model("llama", tie_word_embeddings=True, initializer_range=0.2)
    retrained.save_pretrained(tmp_path)
    assert_decodes_as(retrained, aotc.CompiledArtifact.load(bundled, weights=tmp_path))


@pytest.mark.parametrize(
    "family",
    [*FAMILIES, *(pytest.param(name, marks=pytest.mark.pretrained) for name in MORE_FAMILIES)],
)
def test_family(family):
    model = causal_model(family, **(FAMILIES | MORE_FAMILIES)[family])
    assert_decodes_as(model, aotc.compile_decoder(model, capacity=32, target="native"))


def test_all_logits_of_a_bfloat16_model():
    model = causal_model("llama", initializer_range=0.05).bfloat16()
    ids = list(range(3, 20))
    artifact = aotc.compile_decoder(model, all_logits=True, target="native")
    expected = model(torch.tensor([ids])).logits.float()
    torch.testing.assert_close(feed(artifact, "prefill", ids, 0), expected, rtol=0, atol=0.02)
    assert artifact.read("kv_cache.key_0").dtype == torch.bfloat16


def test_continuous_batching_gives_each_request_the_tokens_that_it_gets_alone(llama):
    artifact = aotc.compile_decoder(llama, capacity=30, blocks=12, block_size=4, target="native")
    token = torch.tensor([3]), torch.tensor([30]), torch.tensor([0])
    too_long = (torch.tensor(x, dtype=torch.int32) for x in ([[0] * 8], [31], [0, 1]))
    with pytest.raises(aotc.Error, match="31 tokens does not fit the capacity of 30"):
        artifact.run("step", *token, *too_long)
    assert not artifact.read("kv_cache.key_0").any()
    assert_batches_as_alone(llama, artifact, count=12)


@pytest.mark.parametrize(
    ("family", "sizes", "options", "message"),
    [
        ("openai-gpt", {}, {}, "does not use the attention interface.* does not take a Cache"),
        ("bert", {}, {}, "its mask is neither causal nor a window"),
        ("roberta", {"is_decoder": True}, {"capacity": 64}, "the model has only 63 positions"),
        ("mamba", {}, {"cache_dtype": "int8"}, "no layer of paged attention"),
        ("llama", {}, {"capacity": 65}, "the model has only 64 positions"),
        ("llama", {}, {"blocks": 2**70}, "blocks must be at most 2147483647"),
    ],
)
def test_what_cannot_work_is_refused(family, sizes, options, message):
    with pytest.raises(aotc.Error, match=message):
        aotc.compile_decoder(causal_model(family, **sizes), **options)


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    causal_model("llama").model.save_pretrained(tmp_path)
    with pytest.raises(aotc.Error, match="lacks 1 of the model's weights, such as lm_head.weight"):
        aotc.compile_decoder(tmp_path)


def test_a_weight_that_does_not_fit_the_config_is_named(tmp_path):
    causal_model("llama").save_pretrained(tmp_path)
    causal_model("llama", intermediate_size=40).config.save_pretrained(tmp_path)
    with pytest.raises(aotc.Error, match=r"down_proj.weight is \[32, 48\] in .* but \[32, 40\] by"):
        aotc.compile_decoder(tmp_path)


def test_an_encoder_decoder_is_refused(cli, tmp_path):
    """transformers would load Whisper's decoder alone, as a causal model."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    halves = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(vocab_size=16, d_model=8, **halves, **tokens)
    whisper = transformers.WhisperForConditionalGeneration(config).eval()
    with pytest.raises(aotc.Error, match="it has an encoder"):
        aotc.compile_decoder(whisper)
    whisper.save_pretrained(tmp_path / "whisper")
    (tmp_path / "bundle.toml").write_text("[decoder]\nfolder = 'whisper'")
    python = {"AOTC_PYTHON": sys.executable}
    cli("bundle", tmp_path / "bundle.toml", env=python, fails="it has an encoder")


@pytest.mark.pretrained
def test_smollm2_generates_the_same_64_tokens_from_cpp(cli, tmp_path):
    artifact = tmp_path / "smollm2.so"
    cli(
        "bundle", ROOT / "samples/smollm2.toml", "-o", artifact, env={"AOTC_PYTHON": sys.executable}
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    chat = [{"role": "user", "content": "Why is the sky blue?"}]
    prompts = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"],
        tokenizer("Once upon a time").input_ids,
    ]
    expected = [greedy(model, prompt, 64) for prompt in prompts]
    assert generate_in_cpp(artifact, prompts, 64) == expected
    script = ROOT / "samples/stream_text.py"
    lines = run_sample(sys.executable, script, artifact, chat[0]["content"], "--tokens=16")
    assert "\n".join(lines) == tokenizer.decode(expected[0][:16])
