"""State that each token passes on to the next, such as a recurrence's or a convolution's.

transformers keeps it in the layers of a `Cache`. A module that does so is right for one token of
one sequence, so here it becomes the body of a loop over a step's tokens, which carries the state of
each request. Between steps, that lies with the request's first block.
"""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
import transformers
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils import _pytree as pytree

from aotc._decoder.cache import Batch, ContiguousCache
from aotc._decoder.calls import replacing
from aotc._error import Error

# A layer of a Cache, one of its attributes, and a key if that is a dictionary.
Path = tuple[int, str, Any]
# From one token's position, its request's states and its inputs, to new states and its results.
Body = Callable[[Tensor, Sequence[Tensor], Sequence[Tensor]], tuple[list[Tensor], list[Tensor]]]


@dataclass(frozen=True)
class State:
    """One tensor for each request."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    initial: int = 0

    @classmethod
    def of(cls, name: str, example: Tensor) -> Self:
        """From `[1, *shape]`, after one token. A history of tokens starts as its own padding."""
        is_history = not example.is_floating_point() and example.numel() > 1
        initial = int(example.flatten()[0]) if is_history else 0
        return cls(name, tuple(example.shape[1:]), example.dtype, initial)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def tensors_in(cache: Any) -> dict[Path, Tensor]:
    return {
        (i, name, key): x
        for i, layer in enumerate(cache.layers)
        for name, held in vars(layer).items()
        for key, x in (held.items() if isinstance(held, dict) else [(None, held)])
        if isinstance(x, Tensor) and x.dim() > 0
    }


def holding(cache: Any, tensors: Mapping[Path, Tensor], length: Tensor) -> Any:
    """A copy of `cache` with these tensors, whose layers have seen `length` tokens."""
    cache = copy.copy(cache)
    cache.layers = list(cache.layers)
    for i in {path[0] for path in tensors}:
        cache.layers[i] = copy.copy(cache.layers[i])
        attributes = vars(cache.layers[i])
        for name, held in attributes.items():
            if isinstance(held, dict):
                attributes[name] = copy.copy(held)
            elif isinstance(held, Tensor) and name.startswith("cumulative_length"):
                attributes[name] = length.clone()
    for (i, name, key), x in tensors.items():
        if key is None:
            setattr(cache.layers[i], name, x)
        else:
            getattr(cache.layers[i], name)[key] = x
    return cache


class Requests:
    """Which request each token of a step belongs to, and where that request's state lies."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.is_single = isinstance(batch.cache, ContiguousCache)
        rows, tokens = torch.arange(batch.seq_lens.shape[0]), torch.arange(batch.positions.shape[0])
        self.begins, ends = (batch.query_start_loc[rows + i].long() for i in (0, 1))
        self.counts = ends - self.begins
        self.firsts = batch.seq_lens - self.counts
        self.owners = (tokens[:, None] >= ends).sum(1).clamp(max=rows.shape[0] - 1)
        self.is_owned = (tokens >= self.begins[self.owners]) & (tokens < ends[self.owners])
        # A request without tokens may have no block. It reads and stores what another one does.
        self._stand_ins = torch.where(self.counts > 0, rows, self.counts.argmax())
        is_active = self.counts[self._stand_ins] > 0
        first_blocks = batch.pages[0].block_table[:, 0].long()
        self._blocks = torch.where(is_active, first_blocks[self._stand_ins], 0)

    def load(self, state: State) -> Tensor:
        """Gives `[requests, *shape]`."""
        held = getattr(self.batch.cache, state.name)
        held = held if self.is_single else held.index_select(0, self._blocks)
        is_new = (self.firsts == 0) & (self.counts > 0)
        return held.masked_fill(is_new.view(-1, *[1] * len(state.shape)), state.initial)

    def store(self, state: State, rows: Tensor) -> None:
        held = getattr(self.batch.cache, state.name)
        if self.is_single:
            held.copy_(rows)
        else:
            held.index_copy_(0, self._blocks, rows.index_select(0, self._stand_ins))

    def scan(
        self, body: Body, module: torch.nn.Module, states: Sequence[State], inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Runs `body`, which may read the weights of `module`, for each token in turn. Gives each
        request's last states, which it also stores, and the results of all tokens, stacked."""
        # torch's own `scan` would find the weights by tracing `body` once more, with Dynamo.
        weights = {}
        if torch.compiler.is_exporting():
            weights = dict(module.named_parameters()) | dict(module.named_buffers())

        def step(*operands: Tensor) -> tuple[Tensor, ...]:
            rest = iter(operands)
            carried, (position, owner, is_owned), own = (
                [next(rest) for _ in range(count)] for count in (len(states), 3, len(inputs))
            )
            rows = carried if self.is_single else [x.index_select(0, owner) for x in carried]
            given = dict(zip(weights, rest, strict=True))
            with _reparametrize_module(module, given, tie_weights=bool(given)):
                new, results = body(position, [x.clone() for x in rows], own)
            if not self.is_single:
                new = [
                    x.index_copy(0, owner, torch.where(is_owned, after, before))
                    for x, before, after in zip(carried, rows, new, strict=True)
                ]
            return *new, *results

        positions = torch.where(self.is_owned, self.batch.positions, 0)
        sequences = [positions, self.owners[:, None], self.is_owned, *inputs]
        made = scan_op(step, [self.load(x) for x in states], sequences, tuple(weights.values()))
        for state, rows in zip(states, made, strict=False):
            self.store(state, rows)
        return list(made[: len(states)]), list(made[len(states) :])


@dataclass
class Mixer:
    """One call of a module that has state. Its tensors are `[1, tokens, ...]`.

    Most of its weights are in children that need no state, so those run outside the loop, on all
    tokens at once: each of `heads` on one of its inputs, or else on what it first makes of them,
    and `tail` to give its result."""

    module: torch.nn.Module
    states: dict[Path, State] = field(default_factory=dict)
    heads: dict[torch.nn.Module, int | None] = field(default_factory=dict)
    tail: torch.nn.Module | None = None

    def run(self, forward: Callable[..., Any], arguments: Any, requests: Requests) -> Any:
        leaves, structure = pytree.tree_flatten(arguments)
        # Each token is now a sequence of its own.
        inputs = {i: x.transpose(0, 1) for i, x in enumerate(leaves) if isinstance(x, Tensor)}

        def call(replaced: Mapping[int, Any]) -> Any:
            given = [replaced.get(i, x) for i, x in enumerate(leaves)]
            args, kwargs = pytree.tree_unflatten(given, structure)
            return forward(*args, **kwargs)

        projected = [
            head(_input_of(head, lambda: call(inputs)) if i is None else inputs[i])
            for head, i in self.heads.items()
        ]
        (place,) = (i for i, x in enumerate(leaves) if isinstance(x, transformers.Cache))
        result: Any = None

        def body(position: Tensor, states: Any, own: Any) -> tuple[list[Tensor], list[Tensor]]:
            nonlocal result
            own = [x[None] for x in own]
            cache = holding(leaves[place], dict(zip(self.states, states, strict=True)), position)
            cache.offsets = position
            with contextlib.ExitStack() as stack:
                for head, x in zip(self.heads, own[len(inputs) :], strict=True):
                    stack.enter_context(replacing(head, lambda _, x=x: x.clone()))
                if self.tail is not None:
                    stack.enter_context(replacing(self.tail, lambda x: x))
                result = call(dict(zip(inputs, own, strict=False)) | {place: cache})
            new = tensors_in(cache)
            return [new[path] for path in self.states], [x[0] for x in _tensors_of(result)]

        _, stacks = requests.scan(
            body, self.module, list(self.states.values()), [*inputs.values(), *projected]
        )
        made = iter(stacks if self.tail is None else [self.tail(stacks[0])])
        return pytree.tree_map_only(Tensor, lambda _: next(made).transpose(0, 1), result)


class _Reached(Exception):
    pass


def _input_of(module: torch.nn.Module, call: Callable[[], Any]) -> Any:
    """Runs `call` until it reaches the module."""

    def stop(_: Any, x: Tensor) -> None:
        raise _Reached(x)

    # Not its `forward`: export would never learn that the call of the module has ended.
    kind = type(module)
    module.__class__ = type(kind.__name__, (kind,), {"__call__": stop})
    try:
        call()
    except _Reached as reached:
        return reached.args[0]
    finally:
        module.__class__ = kind
    raise Error(f"it calls {type(module).__name__} only in some steps")


@contextlib.contextmanager
def looped(mixers: Sequence[Mixer], requests: Requests) -> Iterator[None]:
    """Meanwhile the mixers, which must be called in this order, take the tokens of `requests`."""
    calls = iter(mixers)

    def looping(forward: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: next(calls).run(forward, (args, kwargs), requests)

    with contextlib.ExitStack() as stack:
        for module in {x.module for x in mixers}:
            stack.enter_context(replacing(module, looping(module.forward)))
        yield


@dataclass
class _Call:
    module: torch.nn.Module
    leaves: list[Any]
    is_early: bool = False  # Whether it is its parent's first, and comes before any of its state.
    children: list["_Call"] = field(default_factory=list)
    result: Any = None


@contextlib.contextmanager
def finding_mixers(model: Any, cache: Any) -> Iterator[list[Mixer]]:
    """Notes each call that adds state to `cache`, while the model makes its first pass."""
    mixers: list[Mixer] = []
    known: set[Path] = set()
    calls = [_Call(model, [])]

    def enter(module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        is_early = not calls[-1].children and tensors_in(cache).keys() <= known
        calls.append(_Call(module, pytree.tree_leaves((args, kwargs)), is_early))
        calls[-2].children.append(calls[-1])

    def leave(module: torch.nn.Module, args: Any, result: Any) -> None:
        call = calls.pop()
        call.result = result
        if not any(x is cache for x in call.leaves):
            return
        if added := {path: x for path, x in tensors_in(cache).items() if path not in known}:
            if any(x.module in set(module.modules()) - {module} for x in mixers):
                raise Error(f"both {type(module).__name__} and a part of it have state")
            states = {
                path: State.of(f"state_{i}", x)
                for i, (path, x) in enumerate(added.items(), len(known))
            }
            known.update(added)
            mixers.append(_mixer_of(call, states))
        call.children.clear()

    with contextlib.ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(leave))
        yield mixers


def _mixer_of(call: _Call, states: dict[Path, State]) -> Mixer:
    mixer = Mixer(call.module, states)
    called = [x.module for x in call.children]
    inputs = {id(x): i for i, x in enumerate(call.leaves) if isinstance(x, Tensor)}
    results = _tensors_of(call.result)
    for child in call.children:
        if called.count(child.module) > 1 or len(child.leaves) != 1:
            continue
        if len(results) == 1 and child.result is results[0]:
            mixer.tail = child.module
        elif isinstance(child.result, Tensor) and (child.is_early or id(child.leaves[0]) in inputs):
            mixer.heads[child.module] = inputs.get(id(child.leaves[0]))
    return mixer


def _tensors_of(tree: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, Tensor)]
