"""Calls of one archive, which carry its state. Tensors come and go in files."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from aotc import _foreign
from aotc._eager import files
from aotc._eager.inputs import varied
from aotc._eager.perturbations import Perturbation, Rounding
from aotc._eager.program import Observe, Program, Tensors, as_real, summary_of
from aotc._eager.sensitivity import sensitivity_of
from aotc._error import Error


def _has_nan(value: Any) -> bool:
    if not torch.is_tensor(value) or not (value.is_floating_point() or value.is_complex()):
        return False
    with contextlib.suppress(RuntimeError):  # Under vmap it has no single answer.
        return bool(value.isnan().any())
    return False


def _differ(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape != b.shape or not ((a == b) | ((a != a) & (b != b))).all()


def _laid_out(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


class _NanFinder:
    """A node makes a NaN if its result has one, and no operand but a weight has."""

    def __init__(self, weights: Collection[str]) -> None:
        self.makers: list[str] = []
        #: Those whose NaNs are passed on to the graph's results.
        self.reaching: set[str] = set()
        self._weights = weights
        self._origins: dict[torch.fx.Node, set[str]] = {}
        #: What has reached the results of a branch or a loop's body that is still being run.
        self._inner: set[str] = set()

    def observe(self, key: str, node: torch.fx.Node, value: Any) -> None:
        held = [self._origins[x] for x in node.all_input_nodes if x in self._origins]
        self._origins.pop(node, None)
        if self._inner and any(x.op == "get_attr" for x in node.all_input_nodes):
            held.append(self._inner)
            self._inner = set()
        if node.op == "output":
            self.reaching = set().union(*held)
            self._inner |= self.reaching
        elif key.removeprefix("0/") in self._weights:
            return
        # Of several results, each is judged when it is picked out.
        elif held if isinstance(value, tuple | list) else _has_nan(value):
            self._origins[node] = set().union(*held)
            if not held and node.op != "placeholder":
                self._origins[node] = {key}
                self.makers += [] if key in self.makers else [key]


class _Recorder:
    """Keeps the first value of each key, until it has about `room` bytes."""

    def __init__(self, keys: Collection[str], room: float) -> None:
        self.values: Tensors = {}
        self.left: list[str] = []
        self._wanted, self._room = set(keys), room

    def observe(self, key: str, node: torch.fx.Node, value: Any) -> None:
        if key not in self._wanted or not torch.is_tensor(value):
            return
        self._wanted.remove(key)
        if self._room <= 0:
            self.left.append(key)
        elif not torch._C._functorch.is_batchedtensor(value) and files.can_hold(as_real(value)):
            self.values[key] = as_real(value).clone(memory_format=torch.contiguous_format)
            self._room -= value.nbytes


class _Substituter:
    """Overwrites the first value of each key. That is done in place, so that views of it follow."""

    def __init__(self, values: Tensors, weights: Tensors) -> None:
        self.done: list[str] = []
        self._left = dict(values)
        self._kept = {weight.untyped_storage().data_ptr() for weight in weights.values()}

    def observe(self, key: str, node: torch.fx.Node, value: Any) -> None:
        other = self._left.pop(key, None)
        if other is None or not torch.is_tensor(value):
            return
        if torch._C._functorch.is_batchedtensor(value):
            return
        own = as_real(value)
        if own.numel() != other.numel() or own.untyped_storage().data_ptr() in self._kept:
            return
        with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written to.
            own.copy_(other.view(own.shape))
            self.done.append(key)


class Oracle:
    """Keys of results are "output/N", "written/N" and "state/NAME", and of inputs "input/N"."""

    def __init__(
        self,
        archive: str,
        namespaces: Sequence[str],
        libraries: Sequence[str],
        threads: int,
        ports: Sequence[Mapping[str, Any]],
        state: Mapping[str, str],
        zeros: Mapping[str, Sequence[int]],
        precision: str,
        quantize: str,
        is_calibrated: bool,
    ) -> None:
        """`state` has the archive's name for each of the artifact's tensors, and `zeros` the shapes
        of those that start as zeros, which the archive may have left out."""
        if threads:
            torch.set_num_threads(threads)
        _foreign.load_libraries(libraries)
        self._program = Program(archive, namespaces)
        for key in zeros.keys() & state.keys():
            if (stored := self._program.weights[state[key]]).numel() == 0:
                self._program.weights[state[key]] = stored.new_zeros(zeros[key])
        self._ports, self._names = ports, state
        self._rounding = Rounding(precision, quantize, is_calibrated)
        self._inputs: list[torch.Tensor] = []
        self._results: Tensors = {}
        self._is_random = False
        self._substitutes: Tensors = {}
        self.reset()

    def reset(self) -> None:
        weights = self._program.weights
        names = (*self._program.buffers, *self._names.values())
        self._before = self._state = {name: weights[name] for name in names}

    def set_weights(self, source: str) -> None:
        weights = self._program.weights
        for name, tensor in files.read(source).items():
            weights[name] = torch.empty_like(weights[name])
            as_real(weights[name]).copy_(tensor)
        self.reset()

    def set_state(self, source: str) -> None:
        self._state = dict(self._state)
        for key, tensor in files.read(source).items():
            if (name := self._names.get(key.removeprefix("state/"))) is not None:
                self._state[name] = torch.empty_like(self._state[name])
                as_real(self._state[name]).copy_(tensor)

    def vary(
        self, source: str, to: str, shapes: Sequence[Sequence[int] | None], seed: int, zeros: bool
    ) -> None:
        """Writes inputs like those of `source`. Those with no shape are kept as they are."""
        tensors = files.read(source)
        for i, (port, shape) in enumerate(zip(self._ports, shapes, strict=True)):
            if shape is not None:
                own = seed * len(shapes) + i if seed else 0
                key = f"input/{i}"
                tensors[key] = varied(tensors[key], shape, own, port["is_mask"], zeros)
        files.write(to, tensors)

    def call(self, source: str, to: str) -> dict[str, Any]:
        """Says what it raised, and then has changed nothing; or else which state is as it was."""
        tensors = files.read(source)
        ports = enumerate(self._ports)
        self._inputs = [_laid_out(tensors[f"input/{i}"], port["order"]) for i, port in ports]
        self._before = self._state
        unused = torch.manual_seed(0).get_state()
        try:
            self._results, self._state = self._run(Perturbation())
        except Exception as error:
            return {"raised": summary_of(error)}
        self._is_random = not torch.equal(torch.get_rng_state(), unused)
        files.write(to, self._results)
        changed = {name for name, new in self._state.items() if _differ(self._before[name], new)}
        same = [f"state/{key}" for key, name in self._names.items() if name not in changed]
        return {"same": same, "is_random": self._is_random}

    # The rest are about the last call.

    def sensitivity(self, to: str) -> None:
        """Writes what may excuse a difference from its results."""

        def rerun(perturbation: Perturbation, seed: int) -> Tensors:
            return self._run(perturbation, seed)[0]

        files.write(to, sensitivity_of(self._results, rerun, self._is_random, self._rounding))

    def trace(self, to: str, keys: Sequence[str], room: int) -> dict[str, Any]:
        """Writes nodes' values and their sensitivity, and lists those that had no room."""
        first = _Recorder(keys, room)
        self._run(Perturbation(), observe=first.observe)

        def rerun(perturbation: Perturbation, seed: int) -> Tensors:
            recorder = _Recorder(first.values, math.inf)
            self._run(perturbation, seed, recorder.observe)
            return recorder.values

        values = first.values
        files.write(to, values | sensitivity_of(values, rerun, self._is_random, self._rounding))
        return {"left": first.left}

    def find_nans(self) -> dict[str, Any]:
        """Lists the values in which a NaN arose, with those first whose NaN reached a result."""
        finder = _NanFinder(self._program.weight_nodes)
        with contextlib.suppress(Exception):  # A NaN may be why it raised.
            self._run(Perturbation(), observe=finder.observe)
        return {"makers": sorted(finder.makers, key=lambda key: key not in finder.reaching)}

    def set_substitutes(self, source: str) -> dict[str, Any]:
        """Keeps other values for some nodes, and lists those that it can use, as it meets them."""
        values = files.read(source)
        keys, _ = self._run_with(values)
        self._substitutes = {key: values[key] for key in keys}
        return {"keys": keys}

    def substitute(self, to: str, count: int, result: str) -> None:
        """Writes a result, as it is with the first `count` of those values in place of its own."""
        _, results = self._run_with(dict(list(self._substitutes.items())[:count]))
        files.write(to, {result: results[result]})

    def _run_with(self, values: Tensors) -> tuple[list[str], Tensors]:
        substituter = _Substituter(values, self._program.weights)
        try:
            results, _ = self._run(Perturbation(), observe=substituter.observe)
        except Exception as error:
            raise Error(f"given the artifact's values, eager raises {summary_of(error)}") from error
        return substituter.done, results

    def _run(
        self, perturbation: Perturbation, seed: int = 0, observe: Observe | None = None
    ) -> tuple[Tensors, Tensors]:
        torch.manual_seed(seed)
        outputs, inputs, state = self._program.run(
            self._inputs, self._before, perturbation, observe
        )
        results = {f"output/{i}": value for i, value in enumerate(outputs)}
        for i, (port, old, new) in enumerate(zip(self._ports, self._inputs, inputs, strict=True)):
            if port["written"] or _differ(old, new):
                results[f"written/{i}"] = new
        results |= {f"state/{key}": as_real(state[name]) for key, name in self._names.items()}
        known = {id(state[name]) for name in self._names.values()}
        for name, new in state.items():
            if id(new) not in known and _differ(self._before[name], new):
                results[f"state/{name}"] = as_real(new)
        return results, state
