"""Loaded models and their sessions."""

import itertools
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from aotc import _native
from aotc._entry import Entry
from aotc._error import Code, Error

StrPath = str | os.PathLike[str]
Format = Literal["binary", "unpacked"]


@dataclass(frozen=True)
class Info:
    """What was chosen for a loaded model, and its counters over all sessions."""

    content_id: str
    target: str
    format: Format
    threads: int
    calls: int
    errors: int
    weight_bytes: int
    scratch_bytes: int
    cached_bytes: int


class Session:
    """A model with a state of its own. Call it as you would the module.

    Any thread may call it, and other Python threads run meanwhile. If the model has state, the
    calls of one session take turns.
    """

    def __init__(self, model: _native.Model, entries: list[Entry], state: list[str]) -> None:
        self._session = _native.Session(model)
        self._entries = entries
        self._state = state
        self._seeds: Iterator[int] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the first entry point. Torch in gives torch out, and NumPy in gives NumPy out."""
        return self._call(self._entries[0], args, kwargs)

    def run(self, entry: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the entry point of that name."""
        names = [candidate.name for candidate in self._entries]
        return self._call(self._entries[_find("entry point", entry, names)], args, kwargs)

    def reset(self) -> None:
        """Gives the state the values that it had at export."""
        self._session.reset()

    def read(self, name: str) -> Any:
        """Returns a copy of a state tensor: from torch if that is imported, or else from NumPy."""
        torch = sys.modules.get("torch")
        value = self._session.read(_find("state", name, self._state), torch is not None)
        return value if torch is None else torch._C._from_dlpack(value)

    def write(self, name: str, value: Any) -> None:
        """Copies a tensor into the state."""
        values = [value]
        _expose(values)
        self._session.write(_find("state", name, self._state), values[0])

    def manual_seed(self, seed: int) -> None:
        """Makes the random numbers of the calls from now on repeatable."""
        self._seeds = itertools.count(seed, 0x9E3779B97F4A7C15)

    def _call(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = entry.flatten(args, kwargs)
        values = inputs.copy()
        torch = _expose(values)
        seed = None if self._seeds is None else next(self._seeds) % 2**64
        outputs = self._session.run(entry.index, values, torch is not None, seed)
        if torch is not None:
            for i in entry.tensor_outputs:
                outputs[i] = torch._C._from_dlpack(outputs[i])
            for i in entry.written:
                if isinstance(inputs[i], torch.Tensor) and not inputs[i].is_inference():
                    torch.autograd.graph.increment_version(inputs[i])
        return entry.build_result(outputs)


class CompiledArtifact(Session):
    """A loaded model, which is also its own default session. Get one from `load` or `compile`."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        metadata = self.metadata()
        fields = {kind["type"]: kind["fields"] for kind in metadata["named_tuples"]}
        entries = [Entry(i, entry, fields) for i, entry in enumerate(metadata["entries"])]
        super().__init__(model, entries, [state["name"] for state in metadata["state"]])

    @staticmethod
    def load(
        path: StrPath | bytes,
        format: Format | None = None,
        *,
        threads: int = 0,
        verify_weights: bool = True,
        copy_weights: bool = False,
        cache_mib: int = 256,
    ) -> "CompiledArtifact":
        """Loads an artifact from a path, or from `bytes` that hold one.

        An artifact is code: load only what you would trust as a library.

        Args:
            format: The form that it must have. By default either will do.
            threads: For each call. 0 means AOTC_NUM_THREADS, or the usable cores.
            verify_weights: False skips the checksum of the weights, and no other.
            copy_weights: Reads the file instead of mapping it, so that it may be overwritten.
            cache_mib: How much freed memory to keep for later outputs.
        """
        is_image = isinstance(path, bytes)
        source = path if isinstance(path, bytes) else _encode(path)
        artifact = CompiledArtifact(
            _native.Model(source, is_image, threads, verify_weights, copy_weights, cache_mib)
        )
        if format is not None and (found := artifact.info().format) != format:
            raise Error(f"the artifact is {found}, not {format}", Code.INCOMPATIBLE)
        return artifact

    def save(self, path: StrPath, format: Format = "binary") -> None:
        """Writes the artifact as it was loaded, atomically."""
        _find("format", format, ["binary", "unpacked"])
        self._model.save(_encode(path), format == "unpacked")

    def session(self) -> Session:
        """Returns a session that shares the weights, and starts from the state at export."""
        return Session(self._model, self._entries, self._state)

    def info(self) -> Info:
        return Info(*self._model.info())

    def metadata(self) -> dict[str, Any]:
        """Returns the signature, the labels and the rest of what the artifact records."""
        metadata: dict[str, Any] = json.loads(self._model.metadata())
        return metadata


def _expose(values: list[Any]) -> Any:
    """Replaces tensors with views that the native half reads.

    Returns the torch module if the results should be torch's, or else None.
    """
    torch = sys.modules.get("torch")
    has_torch = has_array = False
    for i, value in enumerate(values):
        if torch is not None and isinstance(value, torch.Tensor):
            has_torch = True
            try:
                values[i] = torch._C._to_dlpack(value.resolve_neg() if value.is_neg() else value)
            except (RuntimeError, BufferError) as error:
                raise Error(f"input {i} is not a dense tensor with data: {error}") from None
        elif hasattr(value, "__dlpack__"):
            has_array = True
            if not hasattr(value, "__array_struct__"):
                import numpy

                values[i] = numpy.from_dlpack(value)
    return None if has_array and not has_torch else torch


def _find(kind: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise Error(f"there is no {kind} '{name}'; expected one of {names}")
    return names.index(name)


def _encode(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("a path cannot hold a null character")
    return encoded
