"""A decoder's cache: its size at load, groups, rings, latents and dtypes."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import aotc
from aotc._decoder import spill
from aotc._decoder.cache import ContiguousCache, Layer, PagedCache
from aotc._tracing import Traced
from cuda.conftest import emulator, gpu  # noqa: F401
from small_models import assert_batches_as_alone, assert_decodes_as, causal_model, feed

load = aotc.CompiledArtifact.load

MANY_BLOCKS = 1 << 26
# Every kind at once, with heads that differ.
LAYERS = [
    Layer(2, 8, 8, torch.float32),
    Layer(1, 12, 4, torch.float32, window=3),
    Layer(1, 12, 8, torch.float32, chunk=4, values_in_keys=True),
]


@pytest.fixture(scope="module")
def gemma():
    kinds = ["sliding_attention", "full_attention"]
    return causal_model("gemma3_text", sliding_window=5, layer_types=kinds)


@pytest.fixture(scope="module")
def paged(gemma, tmp_path_factory):
    """Its default cache takes 64 GiB."""
    path = tmp_path_factory.mktemp("paged") / "paged.so"
    sizes = {"capacity": 32, "block_size": 4, "blocks": MANY_BLOCKS}
    aotc.compile_decoder(gemma, **sizes, target="native", output=path)
    return path


def step_inputs(ids, start, table, block_size=4):
    """For one request. A table of two dimensions has a row for each group."""
    table, positions = np.array(table), np.arange(start, start + len(ids))
    slots = table[..., positions // block_size] * block_size + positions % block_size
    return {
        "input_ids": np.array(ids),
        "positions": positions,
        "slot_mapping": slots,
        "block_table": table[..., None, :].astype(np.int32),
        "seq_lens": np.array([start + len(ids)], np.int32),
        "query_start_loc": np.array([0, len(ids)], np.int32),
    }


def run(model, entry, inputs):
    return torch.as_tensor(model.run(entry, *inputs.values())["logits"])


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_one_bundle_serves_any_number_of_blocks(gemma, paged):
    assert load(paged).info().blocks == MANY_BLOCKS
    model = load(paged, blocks=12)
    assert_batches_as_alone(gemma, model, count=12)
    described = json.loads(model.file("decoder.json"))
    assert described["groups"] == [{"window": 0, "chunk": 0}, {"window": 5, "chunk": 0}]
    keys = np.asarray(model.read("kv_cache.key_0"))
    assert keys.shape == (24, 4, 2, 8) and 2 * keys.nbytes == 12 * described["block_bytes"]
    model.write("kv_cache.key_0", keys + 1)
    with pytest.raises(aotc.Error, match=r"float32\[24, 4, 2, 8\]"):
        model.write("kv_cache.key_0", keys[:22])

    first = run(load(paged, blocks=1), "step", step_inputs([3, 4], 0, [0] * 8))
    assert torch.equal(run(model, "step", step_inputs([3, 4], 0, [11] * 8)), first)
    with pytest.raises(aotc.Error, match="out of range for a cache of 96 tokens"):
        run(model, "step", step_inputs([3, 4], 0, [12] * 8))
    model.reset()
    with pytest.raises(aotc.Error, match="24"):
        run(model, "step", step_inputs([3], 4, [12, 0] * 4))


def test_a_window_needs_only_its_own_pages(gemma, paged):
    """Two pages take turns for the window, and the entries that it has left are no pages."""
    model, ids = load(paged, blocks=5), list(range(3, 35))
    expected = gemma(torch.tensor([ids])).logits[0].detach()
    for position, token in enumerate(ids):
        window = [8 + i % 2 if i >= position // 4 - 1 else -1 for i in range(8)]
        logits = run(model, "step_groups", step_inputs([token], position, [range(8), window]))
        torch.testing.assert_close(logits[0], expected[position], rtol=0, atol=1e-4)


def test_a_large_cache_takes_memory_only_where_it_is_written(paged):
    model = load(paged, blocks=1 << 20)
    before = resident_bytes()
    inputs = step_inputs([3, 4], 0, [(1 << 20) - 1] * 8)
    first = run(model, "step", inputs)
    following = step_inputs([5], 2, [(1 << 20) - 1] * 8)
    second = run(model, "step", following)
    model.reset()
    assert not torch.equal(run(model, "step", following), second)
    assert torch.equal(run(model, "step", inputs), first)
    assert resident_bytes() - before < 1 << 26


def test_numbers_of_blocks_that_cannot_be_had(paged):
    for blocks, message in [
        (0, "blocks must be from 1"),
        (1 << 40, "blocks must be from 1"),
        (1 << 30, "can be at most 1073741823"),
        ((1 << 30) - 1, "with so many blocks the state 'kv_cache.key_0' would be"),
    ]:
        with pytest.raises(aotc.Error, match=message):
            load(paged, blocks=blocks)
    with pytest.raises(aotc.Error, match="the artifact has no paged cache"):
        load(Path(__file__).parents[1] / "compatibility/format1/state.so", blocks=2)


def test_a_cache_that_was_exported_at_its_size_keeps_it(tmp_path):
    class Fixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.kv_cache = torch.nn.Module()
            self.kv_cache.register_buffer("key_0", torch.zeros(6, 2), persistent=False)

        def forward(self, x):
            return self.kv_cache.key_0.add_(x).sum()

    torch.export.save(torch.export.export(Fixed(), (torch.ones(2),)), tmp_path / "step.pt2")
    (tmp_path / "fixed.toml").write_text('target = "native"\nentries.step.archive = "step.pt2"')
    aotc._compile.write_artifact("bundle", tmp_path / "fixed.toml", str(tmp_path / "fixed.so"), [])
    assert load(tmp_path / "fixed.so", blocks=6).info().blocks == 6
    with pytest.raises(aotc.Error, match="has a fixed 6; bundle it again"):
        load(tmp_path / "fixed.so", blocks=7)


def test_the_commands_take_blocks(cli, paged, tmp_path):
    assert "kv_cache.key_0: float32[2*blocks, 4, 2, 8]" in cli("inspect", paged).stdout
    np.savez(tmp_path / "in.npz", **step_inputs([3, 4], 0, [2] * 8))
    cli("run", paged, "--inputs", tmp_path / "in.npz", "--blocks=3")
    cli("run", paged, "--inputs", tmp_path / "in.npz", "--blocks=2", fails="a cache of 16 tokens")


@pytest.mark.slow
def test_a_manifest_whose_embedded_tests_need_no_large_cache(cli, gemma, tmp_path):
    gemma.save_pretrained(tmp_path / "checkpoint")
    (tmp_path / "paged.toml").write_text(f"""
        target = "native"
        embed-test = true
        [decoder]
        folder = "checkpoint"
        blocks = {MANY_BLOCKS}
        cache-dtype = "bfloat16"
    """)
    cli("bundle", tmp_path / "paged.toml", env={"AOTC_PYTHON": sys.executable})
    assert "bfloat16[2*blocks, 16, 2, 8]" in cli("inspect", tmp_path / "paged.so").stdout
    for flags in [], ["--blocks=3"]:
        checks = json.loads(cli("verify", tmp_path / "paged.so", "--json", *flags).stdout)["checks"]
        assert [check["status"] for check in checks] == ["passed"] * 3


class Toy(torch.nn.Module):
    """Looks each layer's queries, keys and values up by token."""

    def __init__(self, cache):
        super().__init__()
        self.kv_cache = cache
        self.table = torch.nn.Parameter(torch.randn(40, 3, 2, 12), requires_grad=False)

    def operands(self, ids, layer):
        query, key, value = self.table[ids].unbind(1)
        value = key if layer.values_in_keys else value
        key, value = key[:, : layer.heads], value[:, : layer.heads, : layer.value_depth]
        return query[..., : layer.key_depth], key[..., : layer.key_depth], value

    def attend(self, batch, ids):
        results = []
        for i, layer in enumerate(self.kv_cache.layers):
            query, key, value = self.operands(ids, layer)
            batch.write(i, key, value)
            results.append(batch.attend(i, query, None).flatten(1))
        return {"logits": torch.cat(results, 1)}

    def expected(self, ids):
        results, at = [], torch.arange(len(ids))
        for layer in self.kv_cache.layers:
            mask = (at <= at[:, None]) & (at > at[:, None] - (layer.window or 99))
            mask &= at // (layer.chunk or 99) == at[:, None] // (layer.chunk or 99)
            operands = (x.transpose(0, 1) for x in self.operands(torch.tensor(ids), layer))
            result = torch.nn.functional.scaled_dot_product_attention(
                *operands, mask, enable_gqa=True
            )
            results.append(result.transpose(0, 1).flatten(1))
        return torch.cat(results, 1)

    def compile(self, cli, folder, example, shapes):
        Traced(self.kv_cache.export(self, example, shapes), self).save(folder / "toy.pt2")
        cli("export", folder / "toy.pt2", "--device=cpu,cuda", "--target=native,sm_80")
        return folder / "toy.so"


class PagedToy(Toy):
    def forward(self, input_ids, positions, slot_mapping, block_table, seq_lens, query_start_loc):
        requests = block_table, seq_lens, query_start_loc
        return self.attend(self.kv_cache.batch(positions, slot_mapping, *requests), input_ids)

    def compile(self, cli, folder):
        example = tuple(map(torch.as_tensor, step_inputs([1, 2, 3], 0, range(4)).values()))
        tokens = {0: torch.export.Dim("tokens", min=1)}
        return super().compile(cli, folder, example, [tokens] * 3 + [None] * 3)


class ContiguousToy(Toy):
    def forward(self, input_ids, position):
        with self.kv_cache.batch(position, input_ids.shape[1]) as batch:
            return self.attend(batch, input_ids[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), (torch.int8, 0.04)])
def test_unlike_layers_share_a_pool(gpu, cli, tmp_path, dtype, tolerance):  # noqa: F811
    torch.manual_seed(0)
    toy, ids = PagedToy(PagedCache(LAYERS, 2, 4, dtype=dtype)), list(range(16))
    toy.table[7] = 0
    path = toy.compile(cli, tmp_path)
    for device in "cpu", "cuda":
        model = load(path, device=device, blocks=9)
        pieces = [step_inputs(ids[a:b], a, [8, 2, 5, 0]) for a, b in [(0, 9), (9, 10), (10, 16)]]
        results = torch.cat([run(model, "forward", piece) for piece in pieces])
        torch.testing.assert_close(results, toy.expected(ids), rtol=0, atol=tolerance)
        keys = model.metadata()["state"][0]
        assert keys["dtype"].lower() == str(dtype or torch.float32).removeprefix("torch.")
    if dtype is None:
        cli("verify", path, "--against", tmp_path / "toy.pt2", "--blocks=5")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_offsets_past_31_bits(gpu, cli, tmp_path, device):  # noqa: F811
    """The two blocks would be one, if offsets wrapped around."""
    torch.manual_seed(0)
    layer = Layer(1, 8, 8, torch.float32, values_in_keys=True)
    toy, far = PagedToy(PagedCache([layer], 2, 4, dtype=torch.float16)), 1 << 26
    model = load(toy.compile(cli, tmp_path), device=device, blocks=far + 2)
    results = run(model, "forward", step_inputs(range(16), 0, [far + 1, 1, far, 0]))
    torch.testing.assert_close(results, toy.expected(range(16)), rtol=0, atol=4e-3)


def test_rings_take_any_prompt_and_go_back_as_far_as_promised(gpu, cli, tmp_path):  # noqa: F811
    torch.manual_seed(0)
    toy = ContiguousToy(ContiguousCache(LAYERS, 40, rewind=5))
    example = torch.zeros(1, 6, dtype=torch.int64), torch.tensor([0])
    path = toy.compile(cli, tmp_path, example, [{1: torch.export.Dim("tokens", max=40)}, None])
    random = np.random.default_rng(0)
    for device, steps in ("cpu", 300), ("cuda", 8):
        model, ids, furthest = load(path, device=device), [], 0
        assert [x["shape"][1] for x in model.metadata()["state"][:5]] == [40, 40, 8, 8, 9]
        for _ in range(steps):
            start = int(random.integers(max(furthest - 5, 0), len(ids) + 1)) % 40
            count = min(int(random.choice([1, 1, 2, 4, 5, 9, 23])), 40 - start)
            ids = ids[:start] + random.integers(40, size=count).tolist()
            furthest = max(furthest if start else 0, len(ids))
            results = feed(model, "forward", ids[start:], start)
            torch.testing.assert_close(results, toy.expected(ids)[start:], rtol=0, atol=1e-5)

    model = load(path)
    feed(model, "forward", range(30), 0)
    last = feed(model, "forward", [7], 25)
    with pytest.raises(aotc.Error, match="6 tokens before the furthest so far, but rewind is 5"):
        feed(model, "forward", [7], 24)
    assert torch.equal(feed(model, "forward", [7], 25), last)


def test_a_large_capacity_costs_a_window_nothing():
    capacity = 1 << 28
    model = causal_model("mistral", sliding_window=5, max_position_embeddings=capacity)
    artifact = aotc.compile_decoder(model, capacity=capacity, rewind=2, target="native")
    assert artifact.read("kv_cache.key_0").shape == (1, 10, 2, 8)
    assert_decodes_as(model, artifact)


def test_latent_attention_caches_its_latent_and_takes_other_weights():
    sizes = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8}
    sizes |= {"without": ["head_dim"], "num_key_value_heads": 4, "v_head_dim": 6}
    model = causal_model("deepseek_v3", **sizes)
    artifact = aotc.compile_decoder(model, capacity=32, target="native")
    state = {x["name"]: x["shape"] for x in artifact.metadata()["state"]}
    assert state.pop("kv_cache.length") and list(state.values()) == [[1, 32, 1, 20]] * 2
    assert_decodes_as(model, artifact)
    retrained = causal_model("deepseek_v3", initializer_range=0.2, **sizes)
    artifact.load_weights(retrained.state_dict())
    assert_decodes_as(retrained, artifact)


def test_a_widened_checkpoint_lies_in_files_and_gives_the_same_model(tmp_path):
    sizes = {
        "num_local_experts": 2,
        "vocab_size": 1024,
        "intermediate_size": 1024,
        "num_hidden_layers": 1,
    }
    causal_model("mixtral", **sizes).bfloat16().save_pretrained(tmp_path)

    def widened():
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)

    model = widened()
    with spill.copies_in(tmp_path):
        spilled = widened()
    large = [x for x in spilled.parameters() if x.nbytes >= 1 << 17]
    assert len(large) == 4 and all(x.untyped_storage().filename for x in large)
    with pytest.warns(UserWarning, match="no tokenizer"):
        artifact = aotc.compile_decoder(tmp_path, cache_dtype="float16", target="native")
    assert artifact.read("kv_cache.key_0").dtype in (np.float16, torch.float16)
    assert_decodes_as(model, artifact, tolerance=5e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_dtype": "int4"}, "there is no cache dtype 'int4'"),
        ({"rewind": 8, "block_size": 4}, "rewind has no effect on a paged cache"),
    ],
)
def test_options_that_make_no_sense(gemma, options, message):
    with pytest.raises(aotc.Error, match=message):
        aotc.compile_decoder(gemma, **options)
