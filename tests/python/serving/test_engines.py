"""Each kind of bundle under `vllm.LLM`, `vllm serve` and `aotc serve`, for `./dev vllm`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from servers import PACKAGES, Server, at_once, environment, save_checkpoint

import aotc
from cuda import emulated
from small_models import greedy

pytestmark = pytest.mark.vllm

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRIVATE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
PROMPTS = [[*range(10, 30), *range(40 + i, 41 + 3 * i)] for i in range(8)]
COUNT = 40
CACHE = {"capacity": 96, "block_size": 4}
TIGHT = {"max_num_batched_tokens": 16, "max_num_seqs": 8, "num_gpu_blocks_override": 40}
KINDS = ["sliding_attention", "full_attention", "sliding_attention"]
FAMILIES = {
    "llama": {},
    "gemma3_text": {"sliding_window": 6, "layer_types": KINDS, "num_hidden_layers": 3},
    "mistral": {"sliding_window": 6},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
}
# Each engine's family, what its bundle is built with, and its arguments.
ENGINES = {
    "unpacked": ("llama", {"format": "unpacked", "all_logits": True}, TIGHT),
    "asynchronous": ("llama", {}, TIGHT | {"async_scheduling": True}),
    "groups": ("gemma3_text", {}, TIGHT | {"num_gpu_blocks_override": 70}),
    "one group": ("gemma3_text", {}, TIGHT | {"disable_hybrid_kv_cache_manager": True}),
    # The windows of more requests could fill the cache, by when each arrives.
    "window": ("mistral", {}, TIGHT | {"num_gpu_blocks_override": 16, "max_num_seqs": 3}),
    "recurrent": ("lfm2", {}, TIGHT),
    "ranks": ("llama", {"tensor_parallel": 2}, TIGHT),
}
REFUSED = {
    "max_model_len": (97, "exceeds the bundle's capacity of 96 tokens"),
    "tensor_parallel_size": (2, "--tensor-parallel-size must be 1"),
    "block_size": (16, "--block-size must be 4"),
    "enable_lora": (True, "--enable-lora does not work with a bundle"),
    "model_loader_extra_config": ({"thread": 1}, "there is no load option 'thread'"),
}


class Shelf:
    """Makes each model and bundle once."""

    def __init__(self, folder):
        self.folder, self._models, self._bundles = folder, {}, {}

    def model(self, family):
        if family not in self._models:
            self._models[family] = save_checkpoint(self.folder / family, family, **FAMILIES[family])
        return self._models[family]

    def bundle(self, family, **options):
        if (key := (family, *options.items())) not in self._bundles:
            self.model(family)
            output = self._bundles[key] = self.folder / f"bundle{len(self._bundles)}"
            options = CACHE | {"target": "native"} | options
            aotc.compile_decoder(self.folder / family, output=output, **options)
        return str(self._bundles[key])

    def expected(self, family, count=COUNT):
        return [greedy(self.model(family), prompt, count) for prompt in PROMPTS]


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return Shelf(tmp_path_factory.mktemp("engines"))


def job(model, params=None, **options):
    params = params or {"max_tokens": COUNT}
    return {"options": {"model": model, **options}, "prompts": PROMPTS, "params": params}


@pytest.fixture(scope="module")
def offline(shelf):
    jobs = {
        name: job(shelf.bundle(family, **built), **arguments)
        for name, (family, built, arguments) in ENGINES.items()
    }
    plain, unpacked = (jobs[name]["options"]["model"] for name in ("asynchronous", "unpacked"))
    jobs["prompt"] = job(unpacked, {"max_tokens": 30, "prompt_logprobs": 2}, **TIGHT)
    jobs["prompt"]["beside"] = {"model": plain, **TIGHT}
    jobs["last logits"] = job(plain, {"prompt_logprobs": 2}, **TIGHT)
    jobs["last logits"]["beside"] = {"model": unpacked, **TIGHT}
    size = json.loads(aotc.CompiledArtifact.load(plain).file("decoder.json"))["block_bytes"]
    jobs["bytes"] = job(plain, kv_cache_memory_bytes=21 * size + 1)
    jobs["default"] = job(plain, max_num_seqs=3)
    jobs["no tokenizer"] = job(str(shelf.folder / "bare.so"))
    aotc.compile_decoder(
        shelf.model("llama"), output=shelf.folder / "bare.so", target="native", **CACHE
    )
    jobs |= {name: job(plain, **{name: value}) for name, (value, _) in REFUSED.items()}
    # It has no weights, so the engine gets no further than choosing a platform.
    (shelf.folder / "other").mkdir()
    jobs["other"] = job(str(shelf.folder / "other"))

    path, script = shelf.folder / "jobs.json", Path(__file__).with_name("offline.py")
    path.write_text(json.dumps(jobs))
    subprocess.run([sys.executable, script, path], env=environment(**PRIVATE), check=True)
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", ENGINES)
def test_greedy_tokens_are_those_of_transformers(shelf, offline, name):
    result = offline[name]
    assert result.get("tokens") == shelf.expected(ENGINES[name][0]), result.get("error")
    # The windows' cache has fewer slots than a sequence has tokens, and even so is never full.
    assert result["length"] == 96 and (result["preemptions"] > 0) == (name != "window")
    if name in ("unpacked", "groups", "recurrent"):
        assert (result["hits"] > 0) == (name != "recurrent")


def test_a_prompt_is_scored_across_its_chunks(shelf, offline):
    for prompt, found in zip(PROMPTS, offline["prompt"]["prompt_logprobs"], strict=True):
        ids = torch.tensor(prompt)
        scores = shelf.model("llama")(ids[None]).logits[0, :-1].log_softmax(1)
        assert found == pytest.approx(scores.gather(1, ids[1:, None])[:, 0].tolist(), abs=1e-4)


def test_a_request_is_checked_against_its_own_engine(offline):
    assert "error" not in offline["prompt"]
    assert "need a bundle that was built with all-logits" in offline["last logits"]["error"]


def test_the_cache_follows_the_settings(shelf, offline):
    assert (offline["bytes"]["pages"], offline["bytes"]["length"]) == (21, 80)
    assert (offline["default"]["pages"], offline["default"]["length"]) == (3 * 24 + 1, 96)
    assert offline["bytes"]["tokens"] == offline["default"]["tokens"] == shelf.expected("llama")


def test_what_a_bundle_cannot_do_is_refused_at_the_start(offline):
    assert "has no tokenizer" in offline["no tokenizer"]["error"]
    for name, (_, message) in REFUSED.items():
        assert message in offline[name]["error"]


def test_the_platform_is_off_for_other_models(offline):
    assert offline["default"]["platform"] == "BundlePlatform" != offline["other"]["platform"]


def test_vllm_serve_takes_an_unpacked_bundle(shelf, tmp_path):
    bundle = shelf.bundle("llama", **ENGINES["unpacked"][1])
    command = [sys.executable, PACKAGES / "bin/vllm", "serve", bundle, "--host=127.0.0.1"]
    with Server(command, tmp_path / "log", **PRIVATE) as server:
        assert server.tokens(PROMPTS[0], COUNT, model=bundle) == shelf.expected("llama")[0]


@pytest.mark.skipif(not emulated.LIBRARY.exists(), reason=emulated.MISSING)
def test_a_cuda_bundle_on_the_emulator(shelf, aotc_executable, tmp_path):
    bundle = shelf.bundle("llama", device="cuda", target="sm_80")
    command = [aotc_executable, "serve", bundle, "--num-gpu-blocks-override=30"]
    # The emulator stands in for the driver only where aotc asks for that.
    with Server(command, tmp_path / "log", **emulated.ENVIRONMENT) as server:
        tokens = at_once(lambda prompt: server.tokens(prompt, 6), PROMPTS[:3])
        assert tokens == shelf.expected("llama", 6)[:3]
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait() == -signal.SIGHUP


def test_a_bundle_with_fixed_blocks_is_served_until_its_engine_dies(
    shelf, cli, aotc_executable, tmp_path
):
    """A released bundle's decoder.json has only these three."""
    shelf.model("llama")
    (tmp_path / "decoder.json").write_text('{"capacity": 96, "blocks": 20, "block_size": 4}')
    (tmp_path / "old.toml").write_text(
        f'target = "native"\nfiles = ["decoder.json"]\n[decoder]\n'
        f'folder = "{shelf.folder / "llama"}"\ncapacity = 96\nblocks = 20\nblock-size = 4'
    )
    cli("bundle", tmp_path / "old.toml", env={"AOTC_PYTHON": sys.executable})
    with Server([aotc_executable, "serve", tmp_path / "old.so"], tmp_path / "log") as server:
        assert at_once(lambda x: server.tokens(x, COUNT), PROMPTS) == shelf.expected("llama")
        # The 19 blocks that vLLM deals out hold less than the capacity.
        assert server.post("/v1/completions", {"prompt": [5] * 80, "max_tokens": 1})[0] == 400
        os.kill(server.processes()[-1], signal.SIGKILL)
        assert server.process.wait() == 1
    assert "error: the server has stopped" in server.log.read_text()


def test_a_flag_that_vllm_lacks_is_wrong_usage(shelf, aotc_executable):
    command = [aotc_executable, "serve", shelf.bundle("llama"), "--no-such-flag", "3"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 2 and "unrecognized arguments: --no-such-flag 3" in result.stderr


@pytest.fixture(scope="module")
def conversations():
    """Each one's messages, and the tokens with which transformers answers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    topics = "rain tides bread chess glass bees iron maps sleep salt wind tea ice owls ink silk"
    chats = [[{"role": "user", "content": f"Write an essay on {x}."}] for x in topics.split()]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    made = model.generate(**batch, max_new_tokens=32, do_sample=False, eos_token_id=[])
    return chats, made[:, -32:].tolist()


@pytest.mark.parametrize("ranks", [1, 2])
def test_smollm2_answers_sixteen_clients_as_transformers_does(
    conversations, ranks, cli, aotc_executable, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(PACKAGES)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    import openai

    (tmp_path / "chat.toml").write_text(
        f'target = "native"\n[decoder]\nmodel = "{SMOLLM2}"\ncapacity = 128\nblock-size = 16\n'
        f"tensor-parallel = {ranks}"
    )
    cli("bundle", tmp_path / "chat.toml", env={"AOTC_PYTHON": sys.executable})
    flags = ["--served-model-name=chat", "--num-gpu-blocks-override=40"]
    command = [aotc_executable, "serve", tmp_path / "chat.so", *flags]
    with Server([*command, "--max-num-batched-tokens=256"], tmp_path / "log") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

        def ask(messages):
            if messages is None:
                with pytest.raises(openai.BadRequestError, match="out of vocabulary"):
                    client.completions.create(model="chat", prompt=[49152])
                return None
            chunks = client.chat.completions.create(
                model="chat",
                messages=messages,
                max_tokens=32,
                temperature=0,
                stream=True,
                extra_body={"return_token_ids": True, "ignore_eos": True},
            )
            return [x for c in chunks for x in getattr(c.choices[0], "token_ids", None) or []]

        chats, expected = conversations
        assert at_once(ask, [*chats, None]) == [*expected, None]
        assert server.metric("num_preemptions_total") > 0
        assert server.metric("prefix_cache_hits_total") > 0
        assert server.addresses() == {"127.0.0.1"}
