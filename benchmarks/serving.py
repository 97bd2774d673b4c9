"""Runs `vllm bench serve` against `aotc serve` and llama.cpp's server, on SmolLM2 at 8 bits."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import itertools
import json
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aotc_cli
import host
import kept
import report
import timing

NEW_TOKENS = 128
CAPACITY = 2304
MOST_CLIENTS = 8
NAME = "smollm2"
# A proxy in the environment must not be asked for loopback.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Load:
    clients: int
    prompt_tokens: int
    requests: int


LOADS = {
    "1": Load(1, 128, 4),
    "8": Load(MOST_CLIENTS, 128, 16),
    "long": Load(1, 2000, 2),
    "8-long": Load(MOST_CLIENTS, 2000, 8),
}
DEFAULT_LOADS = ["1", "8", "long"]
# Under each load, aotc is compared with the faster.
LLAMA_SETTINGS = {
    "llama.cpp": ["--flash-attn", "off"],
    "llama.cpp, flash attention": ["--flash-attn", "on"],
}


@dataclass(frozen=True)
class Server:
    port: int
    #: From its start to the end of its first answer.
    startup_seconds: float


@contextlib.contextmanager
def started(command: Sequence[object]) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    body = json.dumps({"model": NAME, "prompt": "Hello", "max_tokens": 1}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/completions", body, headers)
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=log, stderr=log)
        try:
            while not answers(request):
                if process.poll() is not None or time.perf_counter() > start + 300:
                    log.seek(0)
                    raise RuntimeError(f"{shlex.join(words)} failed:\n{log.read()}")
                time.sleep(0.05)
            yield Server(port, time.perf_counter() - start)
        finally:
            process.terminate()
            process.wait()


def answers(request: urllib.request.Request) -> bool:
    try:
        return bool(OPENER.open(request).read())
    except OSError:
        return False


class Client:
    """The code of `vllm bench serve`, in this process, since importing it takes ten seconds."""

    def __init__(self, tokenizer: Path, flags: Sequence[str]) -> None:
        self._module = importlib.import_module("vllm.benchmarks.serve")
        self._parser = importlib.import_module("vllm.utils.argparse_utils").FlexibleArgumentParser()
        self._module.add_cli_args(self._parser)
        self._flags = [f"--model={NAME}", f"--tokenizer={tokenizer}", "--host=127.0.0.1"]
        self._flags += ["--dataset-name=random", f"--random-output-len={NEW_TOKENS}"]
        self._flags += ["--ignore-eos", "--disable-tqdm", "--temperature=0", *flags]
        gc.freeze()  # No collection is to stall the clients.
        atexit.register(gc.unfreeze)

    def run(self, server: Server, load: Load, seed: int) -> dict[str, Any]:
        """The seed chooses the prompts. With a new one, no cache has any of them."""
        flags = [f"--port={server.port}", f"--seed={seed}", f"--num-prompts={load.requests}"]
        flags += [f"--max-concurrency={load.clients}", f"--random-input-len={load.prompt_tokens}"]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result: dict[str, Any] = self._module.main(self._parser.parse_args(self._flags + flags))
        # The client misses llama.cpp's own count, and estimates one by tokenizing the text again.
        wanted = load.requests * NEW_TOKENS
        if result["completed"] != load.requests or result["total_output_tokens"] < wanted / 2:
            raise RuntimeError(f"some tokens did not come:\n{printed.getvalue()}")
        result["output_throughput"] = wanted / result["duration"]
        return result


def make_checkpoint(folder: Path) -> None:
    importlib.import_module("smollm2").write_checkpoint(folder)


def make_gguf(folder: Path) -> None:
    wide = folder / "wide.gguf"
    importlib.import_module("smollm2").write_gguf(wide)
    importlib.import_module("llama_cpp_peer").quantize(wide, folder / "model.gguf", "Q8_0", 0)
    wide.unlink()


def build_bundle(checkpoint: Path, quantize: str, scratch: Path) -> Path:
    manifest = scratch / "smollm2.toml"
    manifest.write_text(
        f'target = "native"\nquantize = "{quantize}"\n'
        f"[decoder]\nfolder = {json.dumps(str(checkpoint.absolute()))}\n"
        f'capacity = {CAPACITY}\nblock-size = 16\ncache-dtype = "float16"\n'
    )
    aotc_cli.build(manifest, scratch / "smollm2.so")
    return scratch / "smollm2.so"


def as_markdown(results: dict[tuple[str, str], list[dict[str, Any]]]) -> str:
    def median(load: str, server: str, key: str) -> float:
        return float(statistics.median(result[key] for result in results[load, server]))

    def best(load: str) -> float:
        return max(median(load, server, "output_throughput") for server in LLAMA_SETTINGS)

    heading = ["Clients", "Prompt", "Server", "Output tokens/s", "Over llama.cpp's best"]
    heading += ["First token, ms", "Each further one, ms"]
    lines = [
        [
            str(LOADS[load].clients),
            str(LOADS[load].prompt_tokens),
            server,
            f"{(rate := median(load, server, 'output_throughput')):.0f}",
            f"{rate / best(load):.2f}",
            f"{median(load, server, 'median_ttft_ms'):.0f}",
            f"{median(load, server, 'median_tpot_ms'):.2f}",
        ]
        for load, server in results
    ]
    return report.table(heading, lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench serve", description=__doc__)
    parser.add_argument("loads", nargs="*", help=f"of {list(LOADS)}; by default {DEFAULT_LOADS}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=timing.round_count, default=3)
    parser.add_argument("--keep", type=Path, help="keep all but aotc's bundle here, and reuse it")
    parser.add_argument("--quantize", choices=["int8", "int8-weights"], default="int8")
    parser.add_argument("--bundle", type=Path, help="serve this one, and build none")
    parser.add_argument("--llama-server", default="llama-server", metavar="PROGRAM")
    for name in "aotc", "llama", "client":
        parser.add_argument(f"--{name}-flags", type=shlex.split, default=[], help="further ones")
    options = parser.parse_args()
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"there is no load {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_options()
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", no_proxy="127.0.0.1")
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context(kept.directory(options.keep))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        checkpoint = kept.once(keep / "checkpoint", make_checkpoint)
        gguf = kept.once(keep / "served-Q8_0", make_gguf) / "model.gguf"
        bundle = options.bundle or build_bundle(checkpoint, options.quantize, scratch)
        client = Client(checkpoint, options.client_flags)

        aotc = [os.environ.get("AOTC_COMPILER", "aotc"), "serve", bundle]
        aotc += [f"--served-model-name={NAME}", "--threads", options.threads]
        llama = [options.llama_server, "--model", gguf, "--threads", options.threads]
        llama += ["--parallel", MOST_CLIENTS, "--ctx-size", MOST_CLIENTS * CAPACITY]
        llama += ["--cache-ram", 0]  # It would save each finished prompt, and none comes again.
        commands = {"aotc": aotc + options.aotc_flags}
        commands |= {name: llama + x + options.llama_flags for name, x in LLAMA_SETTINGS.items()}
        servers = {name: stack.enter_context(started(x)) for name, x in commands.items()}
        loads = options.loads or DEFAULT_LOADS
        results: dict[tuple[str, str], list[dict[str, Any]]] = {
            key: [] for key in itertools.product(loads, servers)
        }
        for server in servers.values():
            client.run(server, Load(2, 128, 2), seed=0)
        for seed, (turn, load) in enumerate(itertools.product(range(options.rounds), loads), 1):
            print(f"round {turn + 1}: {load}", file=sys.stderr)
            for name in sorted(servers, reverse=turn % 2 == 1):
                results[load, name].append(client.run(servers[name], LOADS[load], seed))
    print(as_markdown(results))
    print(f"{host.processor()}, {options.threads} threads, {NEW_TOKENS} new tokens a request.")
    for name, server in servers.items():
        print(f"{name} first answered {server.startup_seconds:.1f} s after its start.")


if __name__ == "__main__":
    main()
