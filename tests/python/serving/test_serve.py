"""One `aotc serve` with a tiny model, and the command's errors. `./dev vllm` has more."""

import json
import os
import signal
import sys

import pytest
import torch
import transformers
from servers import EOS, VOCABULARY, Server, at_once, needs_vllm, save_checkpoint

import aotc
from small_models import ROOT, causal_model, greedy

CAPACITY = 96
PROMPT = [5, 6, 7, 8, 9]


def logits_after(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0, -1]


def assert_is_greedy_through_preemption_and_prefix_hits(server, model):
    prompts = [[*range(10, 30), *range(40 + i, 41 + 3 * i)] for i in range(12)]
    assert at_once(lambda x: server.tokens(x, 40), prompts) == [
        greedy(model, x, 40) for x in prompts
    ]
    assert server.metric("num_preemptions_total") > 0
    assert server.metric("prefix_cache_hits_total") > 0


def assert_samples_by_its_seed_alone(server):
    options = {"temperature": 1.5, "top_p": 0.9, "top_k": 50}
    alone = [server.tokens(PROMPT, 50, seed=seed, **options) for seed in (1, 2)]
    assert alone[0] != alone[1]
    seeds = [1, 2, None] * 4
    together = at_once(lambda seed: server.tokens(PROMPT, 50, seed=seed, **options), seeds)
    assert together[0::3] == [alone[0]] * 4 and together[1::3] == [alone[1]] * 4
    assert len(set(map(tuple, together[2::3]))) == 4
    several = server.choices(PROMPT, 20, n=3, seed=1, **options)
    assert len({tuple(choice["token_ids"]) for choice in several}) == 3


def assert_applies_penalties_and_biases(server, model):
    tokens = list(PROMPT)
    for _ in range(20):
        logits = logits_after(model, tokens)
        logits[30] += 4
        processor = transformers.RepetitionPenaltyLogitsProcessor(1.3)
        logits = processor(torch.tensor([tokens]), logits[None])[0]
        counts = torch.bincount(torch.tensor(tokens[len(PROMPT) :]).long(), minlength=VOCABULARY)
        tokens.append(int((logits - 0.4 * counts + 1.0 * (counts > 0)).argmax()))
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": -1.0}
    assert server.tokens(PROMPT, 20, logit_bias={30: 4}, **penalties) == tokens[len(PROMPT) :]
    ended = server.tokens(PROMPT, 20, logit_bias={EOS: 100}, min_tokens=6, ignore_eos=False)
    assert ended.index(EOS) == 6
    assert set(server.tokens(PROMPT, 20, allowed_token_ids=[11, 12], temperature=2)) <= {11, 12}


def assert_gives_log_probabilities(server, model):
    def ask(count):
        return server.choices(PROMPT, 8, logprobs=count, return_tokens_as_token_ids=True)[0]

    counts = [3, None, 1, 0]
    for count, choice in zip(counts, at_once(ask, counts), strict=True):
        for i, top in enumerate(choice["logprobs"]["top_logprobs"] if count is not None else []):
            logits = logits_after(model, PROMPT + choice["token_ids"][:i])
            values, ids = logits.log_softmax(0).topk(max(count, 1))
            expected = {f"token_id:{x}": float(y) for x, y in zip(ids, values, strict=True)}
            assert top == pytest.approx(expected, abs=1e-4)


def assert_streams_a_chat_in_a_schema(server, model):
    fields = {"size": {"enum": [1, 22]}, "ok": {"type": "boolean"}}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    form = {
        "type": "json_schema",
        "json_schema": {"name": "x", "schema": schema | {"type": "object"}},
    }
    # A random model would fill the capacity with the spaces that JSON allows.
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    spaces = dict.fromkeys(tokenizer.encode(" \t\n\r"), -100)
    body = {"messages": [{"role": "user", "content": "Hi"}], "response_format": form}
    status, text = server.post(
        "/v1/chat/completions", body | {"stream": True, "logit_bias": spaces}
    )
    assert status == 200, text
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
    answer = json.loads("".join(x["choices"][0]["delta"].get("content") or "" for x in events))
    assert answer["size"] in (1, 22) and answer["ok"] in (True, False)


def assert_refuses_bad_requests_and_serves_the_others(server, model):
    bad = [
        {"prompt": [VOCABULARY]},
        {"prompt": [-1]},
        {"prompt": []},
        {"prompt": [5] * CAPACITY},
        {"prompt_logprobs": 1},
        {"echo": True, "logprobs": 1},
        {"logprobs": VOCABULARY},
        {"logit_bias": {VOCABULARY: 1}},
        {"allowed_token_ids": [VOCABULARY]},
        {"stop_token_ids": [-5], "min_tokens": 1},
        {"top_p": 0},
        {"seed": 2**70},
        {"structured_outputs": {"regex": "("}},
    ]
    odd = [
        {"max_tokens": CAPACITY, "ignore_eos": True},
        {"top_k": 2**62, "top_p": 1e-300, "min_p": 1},
        {"repetition_penalty": 1e300, "temperature": 1e-4},
        {"allowed_token_ids": [EOS], "min_tokens": 2},
    ]

    def ask(change):
        if change is None:
            return server.tokens(PROMPT, 60)
        return server.post("/v1/completions", {"prompt": PROMPT, "max_tokens": 4} | change)[0]

    tokens, *statuses = at_once(ask, [None, *bad, *odd])
    assert statuses == [400] * len(bad) + [200] * len(odd)
    assert tokens == greedy(model, PROMPT, 60)


@needs_vllm
def test_a_server(aotc_executable, tmp_path, subtests):
    """It is one test, since each of pytest's workers would otherwise start a server."""
    model = save_checkpoint(tmp_path / "checkpoint")
    model.name_or_path = tmp_path / "checkpoint"
    bundle, scratch = tmp_path / "tiny.so", tmp_path / "tmp"
    options = {"capacity": CAPACITY, "blocks": 40, "block_size": 4, "target": "native"}
    aotc.compile_decoder(tmp_path / "checkpoint", output=bundle, **options)
    scratch.mkdir()
    flags = ["--num-gpu-blocks-override=40", "--max-num-batched-tokens", 16, "--max-num-seqs", 8]
    command = [aotc_executable, "serve", bundle, "--threads=1", *flags]
    unusable = {"AOTC_COMPILER": "/missing", "HF_HOME": str(tmp_path / "no-hub")}
    with Server(command, tmp_path / "log", TMPDIR=str(scratch), **unusable) as server:
        for check in (
            assert_is_greedy_through_preemption_and_prefix_hits,
            assert_applies_penalties_and_biases,
            assert_gives_log_probabilities,
            assert_streams_a_chat_in_a_schema,
            assert_refuses_bad_requests_and_serves_the_others,
        ):
            with subtests.test(check.__name__):
                check(server, model)
        assert_samples_by_its_seed_alone(server)
        assert server.addresses() == {"127.0.0.1"}
        _, front, *_ = server.processes()
    assert server.process.returncode == -signal.SIGTERM
    assert not os.path.exists(f"/proc/{front}")
    assert not list(scratch.glob("aotc*"))


def test_what_cannot_be_served_is_explained(cli, tmp_path):
    python = {"AOTC_PYTHON": sys.executable, "PYTHONPATH": ""}
    cli("serve", tmp_path / "absent.so", env=python, fails="absent.so.*No such file")
    cli("export", ROOT / "samples/mlp.pt2", "--target=native", "-o", tmp_path / "mlp.so")
    cli("serve", tmp_path / "mlp.so", env=python, fails="is not a language model's bundle")
    model = causal_model("llama", num_hidden_layers=1)
    aotc.compile_decoder(model, output=tmp_path / "one.so", target="native")
    cli("serve", tmp_path / "one.so", env=python, fails="has a contiguous cache")
    aotc.compile_decoder(model, output=tmp_path / "paged.so", target="native", blocks=4)
    cli("serve", tmp_path / "paged.so", env=python, fails="has none\n.*aotc\\[vllm\\]")
    cli("serve", tmp_path / "paged.so", "--device=cuda", env=python, fails="for the device 'cpu'")
    cli("serve", tmp_path / "paged.so", env={"AOTC_PYTHON": "/missing"}, fails="set AOTC_PYTHON")
