"""Starts `aotc serve` on loopback, with the vLLM that ./dev installs, and makes models for it."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
import transformers

from small_models import ROOT, causal_model

PACKAGES = ROOT / "build-vllm"
EOS = 2
# Bytes, so that any text can be spelled and grammars apply.
VOCABULARY = 3 + 256
# A proxy in the environment must not be asked for loopback.
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

needs_vllm = pytest.mark.skipif(
    not (PACKAGES / "vllm").exists(), reason="`./dev test` and `./dev vllm` install vLLM"
)


def environment(**further):
    return os.environ | {"AOTC_PYTHON": sys.executable, "PYTHONPATH": str(PACKAGES)} | further


def save_checkpoint(folder, family="llama", **options):
    """Returns the model."""
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": 128, "eos_token_id": EOS}
    model = causal_model(family, **sizes | options)
    model.save_pretrained(folder)
    words = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(words)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = "<s>{% for m in messages %}[{{ m.content }}]{% endfor %}"
    tokenizer.save_pretrained(folder)
    return model


class Server:
    def __init__(self, command, log, **variables):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, command), "--port", str(self.port)],
                env=environment(**variables),
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            while "Application startup complete" not in self.log.read_text():
                assert self.process.poll() is None, self.log.read_text()
                time.sleep(0.1)
            while not self._is_healthy():
                assert self.process.poll() is None, self.log.read_text()
                time.sleep(0.1)
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def _is_healthy(self):
        with contextlib.suppress(OSError):
            return _OPENER.open(f"{self.url}/health").status == 200

    def post(self, path, body):
        """Returns the status and the text."""
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        try:
            with _OPENER.open(request) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def choices(self, prompt, count, **options):
        """Greedy and past the end of the text, unless the options say otherwise."""
        body = {"prompt": prompt, "max_tokens": count, "return_token_ids": True}
        body |= {"temperature": 0, "ignore_eos": True} | options
        status, text = self.post("/v1/completions", body)
        assert status == 200, text + self.log.read_text()[-6000:]
        return json.loads(text)["choices"]

    def tokens(self, prompt, count, **options):
        return self.choices(prompt, count, **options)[0]["token_ids"]

    def metric(self, name):
        text = _OPENER.open(f"{self.url}/metrics").read().decode()
        return sum(map(float, re.findall(rf"^vllm:{name}(?:{{.*}})? (\S+)$", text, re.M)))

    def processes(self):
        """The ids of this one, and of all that it has started."""
        found = [self.process.pid]
        for parent in found:
            for thread in os.listdir(f"/proc/{parent}/task"):
                with open(f"/proc/{parent}/task/{thread}/children") as children:
                    found += map(int, children.read().split())
        return found

    def addresses(self):
        """Those to which its processes have bound an internet socket."""
        held = set()
        for process in self.processes():
            for name in os.listdir(f"/proc/{process}/fd"):
                with contextlib.suppress(OSError):
                    held.add(os.readlink(f"/proc/{process}/fd/{name}"))
        found = set()
        for kind in "tcp", "tcp6", "udp", "udp6":
            with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{kind}") as table:
                rows = [line.split() for line in table]
                found |= {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in held}
        return {".".join(map(str, bytes.fromhex(address)[::-1])) for address in found}


def at_once(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))
