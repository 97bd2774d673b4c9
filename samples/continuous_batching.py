"""Serves many requests from one paged KV cache, each joining the batch as soon as there is room.

aotc bundle samples/smollm2-paged.toml -o paged.so
python samples/continuous_batching.py paged.so "The capital of France is" "Once upon a time"
"""

import argparse
import collections
import json
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

import aotc


@dataclass(eq=False)
class Request:
    prompt: list[int]
    # The most tokens to generate.
    limit: int
    output: list[int] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    # How many of its tokens the blocks hold.
    cached: int = 0

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.output


class Engine:
    """Each step runs up to `budget` tokens: one for each request that is decoding, and pieces of
    prompts. When blocks run out, the newest request gives up its own and starts over later."""

    def __init__(
        self, model: aotc.CompiledArtifact, budget: int = 256, ends: Collection[int] = ()
    ) -> None:
        cache = json.loads(model.file("decoder.json"))
        blocks, self.block_size = model.info().blocks, cache["block_size"]
        self.table_width = -(-cache["capacity"] // self.block_size)
        self.capacity = min(cache["capacity"], blocks * self.block_size)
        self.session = model.session()
        self.budget = budget
        self.ends = ends
        self.free = list(range(blocks))
        self.waiting: collections.deque[Request] = collections.deque()
        self.running: list[Request] = []
        self.preemptions = 0

    def submit(self, prompt: list[int], limit: int) -> Request:
        if not prompt or limit < 1 or len(prompt) + limit - 1 > self.capacity:
            raise ValueError(
                f"a request needs a prompt and an answer of up to {self.capacity} tokens"
            )
        self.waiting.append(Request(prompt, limit))
        return self.waiting[-1]

    @property
    def is_idle(self) -> bool:
        return not (self.waiting or self.running)

    def step(self) -> list[Request]:
        """Returns the requests that it finishes."""
        batch = self._schedule()
        if not batch:
            return []
        finished = []
        for (request, count), logits in zip(batch, self._run(batch), strict=True):
            request.cached += count
            if request.cached < len(request.tokens):
                continue  # More of its prompt is to come.
            request.output.append(int(logits.argmax()))
            if len(request.output) == request.limit or request.output[-1] in self.ends:
                self._release(request)
                finished.append(request)
        return finished

    def _schedule(self) -> list[tuple[Request, int]]:
        """Pairs requests, oldest first, with how many of their tokens to run."""
        batch: list[tuple[Request, int]] = []
        left = self.budget
        while left > 0:
            if len(batch) == len(self.running):
                if not self.waiting or self._lacks(
                    self.waiting[0], len(self.waiting[0].tokens)
                ) > len(self.free):
                    break
                self.running.append(self.waiting.popleft())
            request = self.running[len(batch)]
            count = min(len(request.tokens) - request.cached, left)
            wanted = self._lacks(request, request.cached + count)
            if wanted > len(self.free):
                self.waiting.appendleft(self.running[-1])
                self._release(self.running[-1])
                self.preemptions += 1
                continue
            request.blocks += [self.free.pop() for _ in range(wanted)]
            batch.append((request, count))
            left -= count
        return batch

    def _lacks(self, request: Request, length: int) -> int:
        """How many more blocks it needs for so many tokens."""
        return int(-(-length // self.block_size) - len(request.blocks))

    def _release(self, request: Request) -> None:
        self.running.remove(request)
        self.free += request.blocks
        request.blocks, request.cached = [], 0

    def _run(self, batch: list[tuple[Request, int]]) -> np.ndarray:
        """Returns the logits of each request's last token in the batch."""
        ids: list[int] = []
        positions, slots = [], []
        table = np.zeros((len(batch), self.table_width), np.int32)
        for row, (request, count) in zip(table, batch, strict=True):
            row[: len(request.blocks)] = request.blocks
            new = np.arange(request.cached, request.cached + count)
            ids += request.tokens[request.cached : request.cached + count]
            positions.append(new)
            slots.append(row[new // self.block_size] * self.block_size + new % self.block_size)
        outputs = self.session.run(
            "step",
            input_ids=np.array(ids),
            positions=np.concatenate(positions),
            slot_mapping=np.concatenate(slots),
            block_table=table,
            seq_lens=np.array([request.cached + count for request, count in batch], np.int32),
            query_start_loc=np.cumsum([0] + [count for _, count in batch], dtype=np.int32),
        )
        return np.asarray(outputs["logits"])


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues prompts by continuous batching.")
    parser.add_argument("bundle")
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate for each")
    options = parser.parse_args()

    model = aotc.CompiledArtifact.load(options.bundle)
    tokenizer = Tokenizer.from_buffer(model.file("tokenizer.json"))
    ends = json.loads(model.file("generation_config.json")).get("eos_token_id", [])
    engine = Engine(model, ends=np.ravel(ends).tolist())
    for prompt in options.prompts:
        engine.submit(tokenizer.encode(prompt).ids, options.tokens)
    while not engine.is_idle:
        for request in engine.step():
            print(repr(tokenizer.decode(request.tokens)))


if __name__ == "__main__":
    main()
