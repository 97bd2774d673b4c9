"""Follows the requests that vLLM schedules, and runs each step of theirs on a loaded bundle."""

import itertools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput

from aotc._artifact import Session
from aotc._vllm import sampling
from aotc._vllm.bundle import Bundle

Scores = tuple[np.ndarray, np.ndarray, int]


class _Request:
    def __init__(self, data: Any, bundle: Bundle, seed: int) -> None:
        self.params = data.sampling_params
        self.prompt_length = len(data.prompt_token_ids)
        self.sampler = sampling.Sampler(self.params, self.prompt_length, seed)
        #: The prompt and the output, of which the first `computed` are in the cache.
        self.tokens: list[int] = list(data.prefill_token_ids)
        self.computed: int = data.num_computed_tokens
        #: For each group, and the same padded as `step` takes it.
        self.pages: list[list[int]] = [[] for _ in data.block_ids]
        self.table = np.zeros((len(self.pages), bundle.table_width), np.int32)
        self.add_pages(data.block_ids)
        # One that resumes after a preemption has had them, if it has any output.
        is_due = self.params.prompt_logprobs is not None and len(self.tokens) == self.prompt_length
        self.prompt_scores: list[Scores] | None = [] if is_due and bundle.all_logits else None

    def add_pages(self, groups: Sequence[list[int]]) -> None:
        for pages, row, added in zip(self.pages, self.table, groups, strict=True):
            row[len(pages) : len(pages) + len(added)] = added
            pages += added


class Runner:
    """Every rank has one. They get the same logits, and so choose the same tokens."""

    def __init__(self, model: Session, vllm_config: Any, groups: int) -> None:
        self._model = model
        self._bundle = Bundle.of(vllm_config)
        self._groups = groups
        self._is_normalized = vllm_config.model_config.logprobs_mode == "raw_logprobs"
        self._seeds = random.Random(vllm_config.model_config.seed)
        self._requests: dict[str, _Request] = {}
        #: The last step's number of tokens for each request, and its logits.
        self._counts: dict[str, int] = {}
        self._logits = np.empty(0)

    def warm_up(self) -> None:
        """Has the cache made and the weights read. Page 0 is never a request's."""
        table = np.zeros((self._groups, self._bundle.table_width), np.int32)
        self._run([0], [0], [[0]] * self._groups, [table], [1], [0, 1])

    def execute(self, schedule: Any) -> None:
        """Takes a SchedulerOutput. If that has any tokens, `sample` has to follow."""
        self._follow(schedule)
        self._counts = schedule.num_scheduled_tokens
        if not self._counts:
            return
        # In lists: a step leaves the processor's caches cold, and each call of NumPy then costs as
        # much as a hundred tokens here.
        ids, positions, tables, lengths, starts = [], [], [], [], [0]
        slots: list[list[int]] = [[] for _ in range(self._groups)]
        size = self._bundle.block_size
        for name, count in self._counts.items():
            request = self._requests[name]
            span = range(request.computed, request.computed + count)
            ids += request.tokens[span.start : span.stop]
            positions += list(span)
            for row, pages in zip(slots, request.pages, strict=True):
                row.extend([pages[i // size] * size + i % size for i in span])
            tables.append(request.table)
            lengths.append(span.stop)
            starts.append(len(ids))
        self._logits = self._run(ids, positions, slots, tables, lengths, starts)

    def _follow(self, schedule: Any) -> None:
        for name in itertools.chain(schedule.finished_req_ids, schedule.preempted_req_ids or ()):
            self._requests.pop(name, None)
        for data in schedule.scheduled_new_reqs:
            seed = data.sampling_params.seed
            seed = self._seeds.getrandbits(64) if seed is None else seed
            self._requests[data.req_id] = _Request(data, self._bundle, seed)
        known = schedule.scheduled_cached_reqs
        for name, computed, pages in zip(
            known.req_ids, known.num_computed_tokens, known.new_block_ids, strict=True
        ):
            request = self._requests[name]
            request.computed = computed
            if pages is not None:
                request.add_pages(pages)

    def _run(
        self,
        ids: list[int],
        positions: list[int],
        slots: list[list[int]],
        tables: list[np.ndarray],
        lengths: list[int],
        starts: list[int],
    ) -> np.ndarray:
        wide, table = np.array([ids, positions, *slots], np.int64), np.array(tables)
        if self._groups == 1:
            entry, pages = "step", (wide[2], table[:, 0])
        else:
            entry, pages = "step_groups", (wide[2:], table.swapaxes(0, 1))
        bounds = np.array(lengths, np.int32), np.array(starts, np.int32)
        logits: np.ndarray = self._model.run(entry, wide[0], wide[1], *pages, *bounds)["logits"]
        return logits

    def sample(self, grammar: Any) -> Any:
        """Takes a GrammarOutput or None, and returns a ModelRunnerOutput."""
        masks = {}
        if grammar is not None:
            names = grammar.structured_output_request_ids
            masks = dict(zip(names, grammar.grammar_bitmask, strict=True))
        output = ModelRunnerOutput(list(self._counts))
        scores: dict[int, Scores] = {}
        end = 0
        for i, (name, count) in enumerate(self._counts.items()):
            request = self._requests[name]
            end += count if self._bundle.all_logits else 1
            if request.prompt_scores is not None:
                request.prompt_scores += self._score_prompt(
                    request, self._logits[end - count : end]
                )
            if request.computed + count < len(request.tokens):
                output.sampled_token_ids.append([])  # The rest of its prompt is yet to come.
                continue
            logits, params = self._logits[end - 1], request.params
            token = request.sampler.sample(logits, request.tokens, masks.get(name))
            request.tokens.append(token)
            output.sampled_token_ids.append([token])
            if params.num_logprobs is not None:
                others = params.logprob_token_ids or params.logprobs
                scores[i] = sampling.score(logits, token, others, self._is_normalized)
            if prompt := request.prompt_scores:
                arrays = _stacked(dict(enumerate(prompt)), len(prompt))
                output.prompt_logprobs_dict[name] = LogprobsTensors(*map(torch.from_numpy, arrays))
            request.prompt_scores = None
        if scores:
            output.logprobs = LogprobsLists(*_stacked(scores, len(self._counts)))
        self._logits = np.empty(0)  # The next step may then have its memory.
        return output

    def _score_prompt(self, request: _Request, logits: np.ndarray) -> list[Scores]:
        """Each row scores the token after its own."""
        params, first = request.params, request.computed
        return [
            sampling.score(row, request.tokens[i + 1], params.prompt_logprobs, self._is_normalized)
            for i, row in enumerate(logits[: request.prompt_length - 1 - first], first)
            if i >= (params.prompt_logprob_start or 0)
        ]


def _stacked(rows: dict[int, Scores], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pads them to one width. vLLM reads only the rows and columns that a request asked for."""
    shape = count, max(len(row[0]) for row in rows.values())
    ids, scores = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
    ranks = np.zeros(count, np.int32)
    for i, (row_ids, row_scores, rank) in rows.items():
        ids[i, : len(row_ids)], scores[i, : len(row_ids)], ranks[i] = row_ids, row_scores, rank
    return ids, scores, ranks
