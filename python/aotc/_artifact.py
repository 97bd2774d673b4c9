"""Loaded models and their sessions."""

import itertools
import json
import operator
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from aotc import _devices, _foreign, _native, _tensors
from aotc._devices import Pending
from aotc._entry import Entry
from aotc._error import Code, Error
from aotc._ranks import Shard

if TYPE_CHECKING:
    import torch

StrPath = str | os.PathLike[str]
Format = Literal["binary", "unpacked"]
VendorLibraries = Literal["preferred", "required", "off"]

# The type at the root of the output tree of a compiled FX graph.
GRAPH_RESULT_TYPE = "aotc.graph"
# The name of the last input of such a graph's part that draws random numbers.
SEED_PORT = "<seed>"


@dataclass(frozen=True)
class Product:
    """A matmul, a convolution or an FFT that a model on a GPU has offered to a vendor library.

    Attributes:
        library: "cuBLASLt", "cuDNN" or "cuFFT".
        library_runs: How often that has done it.
        own_runs: How often the model's own kernel has.
        reason: Why the library last did not.
    """

    __module__ = "aotc"

    entry: str
    node: str
    module: str
    source: str
    library: str
    library_runs: int
    own_runs: int
    reason: str


@dataclass(frozen=True)
class Info:
    """What was chosen for a loaded model, and its counters over all sessions."""

    __module__ = "aotc"

    content_id: str
    target: str
    format: Format
    threads: int
    calls: int
    errors: int
    weight_bytes: int
    scratch_bytes: int
    cached_bytes: int
    weight_loads: int
    device_target: str
    graphs: int
    graph_launches: int
    device: str
    products: tuple[Product, ...] = ()
    blocks: int = 0


class Session:
    """A model with a state of its own. Call it as you would the module.

    Any thread may call it, and other Python threads run meanwhile. If the model has state, the
    calls of one session take turns.
    """

    __module__ = "aotc"

    #: Whether calls with torch tensors take all their memory from torch, and keep none.
    _torch_memory = False

    def __init__(
        self, model: _native.Model, entries: list[Entry], state: list[str], shard: Shard | None
    ) -> None:
        self._model = model
        self._shard = shard
        self._is_for_gpu = _devices.name_of(*model.device()) != "cpu"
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

    def enqueue(self, entry: str, /, *args: Any, **kwargs: Any) -> Pending:
        """As `run`, but on a GPU it does not wait to see whether the model's checks pass."""
        completions: list[_native.Completion] = []
        mode = _devices.CallMode(enqueued=completions)
        return Pending(mode.apply(lambda: self.run(entry, *args, **kwargs)), completions)

    def warm_up(self, /, *args: Any, **kwargs: Any) -> Any:
        """An ordinary call, which on a GPU also readies the model for others of these shapes.

        It times the libraries' algorithms, unless `save` has kept a choice, and captures CUDA
        graphs, so that no later call does.
        """
        return _devices.CallMode(warm=True).apply(lambda: self(*args, **kwargs))

    def warm_up_entry(self, entry: str, /, *args: Any, **kwargs: Any) -> Any:
        """As `warm_up`, for the entry point of that name."""
        return _devices.CallMode(warm=True).apply(lambda: self.run(entry, *args, **kwargs))

    def call_boxed(self, inputs: list[Any]) -> list[Any]:
        """Runs the first entry point on its flattened inputs, and returns its flattened outputs.

        The inputs are donated: the list is emptied, and each is dropped after its last use.
        """
        entry = self._entries[0]
        if len(inputs) != len(entry.input_names):
            raise Error(
                f"expected a list of the inputs {entry.input_names}, got {len(inputs)} items"
            )
        values = inputs.copy()
        inputs.clear()
        return self._call_flat(entry, values, donate=True)

    def reset(self) -> None:
        """Gives the state its first values: those of the export, or of the last weights loaded."""
        self._session.reset()

    def read(self, name: str) -> Any:
        """Returns a copy of a state tensor: from torch if that is imported, or else from NumPy."""
        torch = sys.modules.get("torch")
        value = self._session.read(_find("state", name, self._state), torch is not None)
        return value if torch is None else torch._C._from_dlpack(value)

    def write(self, name: str, value: Any) -> None:
        """Copies a tensor into the state."""
        values = [_tensors.as_real(_devices.settled(value))]
        _tensors.expose(values, "state", [name])
        self._session.write(_find("state", name, self._state), values[0])

    def manual_seed(self, seed: int) -> None:
        """Makes the random numbers of the calls from now on repeatable."""
        self._seeds = itertools.count(seed, 0x9E3779B97F4A7C15)

    def _call(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return entry.build_result(self._call_flat(entry, entry.flatten(args, kwargs), donate=False))

    def _call_flat(self, entry: Entry, values: list[Any], donate: bool) -> list[Any]:
        written = [values[i] for i in entry.written]
        for i in entry.written:
            _tensors.require_writable(values[i], entry.input_names[i])
        outputs = self._run(entry, values, donate)
        torch = sys.modules.get("torch") if written else None
        for value in written:
            if torch is not None and isinstance(value, torch.Tensor) and not value.is_inference():
                torch.autograd.graph.increment_version(value)
        return outputs

    def _run(
        self, entry: Entry, values: list[Any], donate: bool, seed: int | None = None
    ) -> list[Any]:
        """`seed` holds unless `manual_seed` has been called."""
        if self._shard is not None:
            self._shard.check_group()
        for i in entry.complex_inputs:
            values[i] = _tensors.as_pairs(values[i], entry.input_names[i])
        seed = seed if self._seeds is None else next(self._seeds) % 2**64
        if self._is_for_gpu:
            torch, outputs = self._run_on_gpu(entry, values, donate, seed)
        else:
            torch = _tensors.expose(values, "input", entry.input_names)
            make = _devices.make_tensor if self._torch_memory and torch is not None else None
            outputs, _ = self._session.run(
                entry.index, values, torch is not None, donate, seed, 0, make, False, False
            )
            for i in entry.tensor_outputs if torch is not None and make is None else ():
                outputs[i] = torch._C._from_dlpack(outputs[i])
        for i in entry.complex_outputs:
            outputs[i] = _tensors.as_complex(outputs[i], torch)
        return outputs

    def _run_on_gpu(
        self, entry: Entry, values: list[Any], donate: bool, seed: int | None
    ) -> tuple[Any, list[Any]]:
        """Returns what `expose` does, and the outputs."""
        mode = _devices.call_mode.get()
        if entry.takes_tensors:
            torch_stream = _devices.stream_of(values)
        else:
            torch_stream = _devices.stream_without_tensors(self._model.device()[1])
        if seed is not None and entry.uses_seed and torch_stream:
            _devices.refuse_capture_of_seed()
        stream = torch_stream or (0 if mode.enqueued is None else _devices.DEFAULT_STREAM)
        torch = _tensors.expose(
            values, "input", entry.input_names, torch_stream or _devices.DEFAULT_STREAM
        )
        make = None
        if torch_stream or (self._torch_memory and torch is not None):
            make = _devices.make_tensor
        outputs_only = not (torch_stream and self._torch_memory)
        outputs, completion = self._session.run(
            entry.index,
            values,
            torch is not None,
            donate,
            seed,
            stream,
            make,
            outputs_only,
            mode.warm,
        )
        if completion is not None and mode.enqueued is not None:
            mode.enqueued.append(completion)
        elif completion is not None and entry.checks_data:
            completion.wait()
        for i in entry.tensor_outputs if make is None else ():
            if isinstance(outputs[i], _native.DeviceBuffer):
                outputs[i] = _devices.DeviceArray(outputs[i], completion)
            elif torch is not None:
                outputs[i] = torch._C._from_dlpack(outputs[i])
        return torch, outputs


class CompiledArtifact(Session):
    """A loaded model, which is also its own default session. Get one from `load` or `compile`."""

    __module__ = "aotc"

    def __init__(self, model: _native.Model, metadata: Mapping[str, Any]) -> None:
        fields = {kind["type"]: kind["fields"] for kind in metadata["named_tuples"]}
        entries = [Entry(i, entry, fields) for i, entry in enumerate(metadata["entries"])]
        names = [state["name"] for state in metadata["state"]]
        super().__init__(model, entries, names, Shard.of(metadata))

    @staticmethod
    def load(
        path: StrPath | bytes,
        format: Format | None = None,
        *,
        weights: StrPath | Mapping[str, Any] | None = None,
        threads: int = 0,
        verify_weights: bool = True,
        copy_weights: bool = False,
        map_weights: bool = False,
        cache_mib: int = 256,
        op_library: StrPath | Sequence[StrPath] = (),
        device: "str | torch.device | None" = None,
        defer_device: bool = False,
        vendor_libraries: VendorLibraries = "preferred",
        graphs: int = 64,
        rank: int = 0,
        blocks: int | None = None,
    ) -> "CompiledArtifact":
        """Loads an artifact from a path, or from `bytes` that hold one.

        An artifact is code: load only what you would trust as a library.

        Args:
            format: The form that it must have. By default either will do.
            weights: Loaded at once, as by `load_weights`.
            threads: For each call. 0 means AOTC_NUM_THREADS, or the usable cores.
            verify_weights: False skips the checksum of the weights, and no other.
            copy_weights: Reads the file. Otherwise it is mapped, wherever that is safe.
            map_weights: Maps it wherever it lies. Nobody may then write to it in place.
            cache_mib: How much freed memory to keep for later outputs.
            op_library: Libraries to load into torch, where foreign operators are then found.
            device: Such as "cuda:1". By default the artifact's first, and the thread's current GPU.
            defer_device: Leaves the GPU alone until the first call, whose tensors then choose it.
            vendor_libraries: Whether doing without NVIDIA's libraries is logged, raised, or wanted.
            graphs: For how many shapes to keep CUDA graphs.
            rank: Which shard to load, of a bundle that has one for each rank.
            blocks: How many each session's paged cache has. By default as the bundle was built.
        """
        if blocks is not None and (type(blocks) is bool or not 0 < operator.index(blocks) < 2**31):
            raise Error(f"blocks must be from 1 to {2**31 - 1}, not {blocks!r}")
        _foreign.load_libraries(op_library)
        is_image = isinstance(path, bytes)
        source = path if isinstance(path, bytes) else _encode(path)
        vendors = _find("vendor_libraries", vendor_libraries, list(get_args(VendorLibraries)))
        on_host = threads, verify_weights, copy_weights, map_weights, cache_mib
        on_gpu = _devices.parse(device), defer_device, vendors, graphs
        folders = _devices.vendor_folders()
        others = rank, blocks or 0, folders
        artifact = _artifact_of(_native.Model(source, is_image, *on_host, *on_gpu, *others))
        if format is not None and (found := artifact.info().format) != format:
            raise Error(f"the artifact is {found}, not {format}", Code.INCOMPATIBLE)
        if weights is not None:
            artifact.load_weights(weights)
        return artifact

    def save(self, path: StrPath, format: Format = "binary") -> None:
        """Writes the artifact atomically, with its current weights unless they are external.

        It keeps the algorithms that warm-ups have chosen.
        """
        _find("format", format, ["binary", "unpacked"])
        self._model.save(_encode(path), format == "unpacked")

    def load_weights(self, weights: StrPath | Mapping[str, Any]) -> None:
        """Swaps in a complete set of weights, and keeps no reference to it.

        Running calls finish on the old weights, sessions keep their state, and a failure changes
        nothing.

        Args:
            weights: A state dict; or the path of a safetensors file, of a sharded checkpoint's
                index.json, or of their directory.
        """
        if isinstance(weights, str | os.PathLike):
            self._model.load_weights(_encode(weights))
            return
        if not isinstance(weights, Mapping):
            raise Error(f"expected a path or a state dict, got {type(weights).__name__}")
        plain = [x for name, value in weights.items() for x in _tensors.unwrapped(str(name), value)]
        names = [name for name, _ in plain]
        # Weights are folded and packed on the host.
        values = [_tensors.as_real(x.cpu() if _devices.stream_of([x]) else x) for _, x in plain]
        _tensors.expose(values, "weight", names)
        self._model.set_weights(names, values)

    def session(self) -> Session:
        """Returns a session that shares the weights, and starts from the state's first values."""
        return Session(self._model, self._entries, self._state, self._shard)

    def files(self) -> list[str]:
        """Returns the names of a bundle's extra files."""
        return self._model.files()

    def file(self, name: str) -> bytes:
        """Returns the contents of one."""
        return self._model.file(_find("file", name, self.files()))

    def info(self) -> Info:
        products = tuple(Product(*fields) for fields in self._model.products())
        fields = self._model.info()
        return Info(*fields[:-1], _devices.name_of(*self._model.device()), products, fields[-1])

    def metadata(self) -> dict[str, Any]:
        """Returns the signature, the labels and the rest of what the artifact records."""
        metadata: dict[str, Any] = json.loads(self._model.metadata())
        return metadata


class GraphArtifact(CompiledArtifact):
    """What `standalone_compile` returns, and what `CompiledArtifact.load` gives for it."""

    _torch_memory = True

    def __init__(self, model: _native.Model, metadata: Mapping[str, Any], recipe: str) -> None:
        try:
            from aotc._fx.runtime import Graph
        except ImportError as error:
            raise Error(f"a compiled FX graph needs torch: {error}", Code.INCOMPATIBLE) from error
        super().__init__(model, metadata)
        self._graph = Graph(recipe, lambda image: GraphArtifact.deserialize(image)._run_part)

    def is_saveable(self) -> bool:
        return True

    def serialize(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
            self.save(path := Path(directory, "graph.so"))
            return path.read_bytes()

    @staticmethod
    def deserialize(result_bytes: bytes) -> "GraphArtifact":
        artifact = CompiledArtifact.load(result_bytes, defer_device=True)
        if not isinstance(artifact, GraphArtifact):
            raise Error("the artifact is not from standalone_compile", Code.INCOMPATIBLE)
        return artifact

    def session(self) -> Session:
        return self  # A graph has no state.

    def call_boxed(self, inputs: list[Any]) -> list[Any]:
        results = self._graph.call(inputs, self._run_part)
        return super().call_boxed(inputs) if results is None else results

    def _run_part(self, inputs: list[Any], seed: int | None = None) -> list[Any]:
        """Takes the inputs as `call_boxed` does, but leaves their version counters alone.

        Only a recipe of version 1 gives a `seed`.
        """
        entry = self._entries[0]
        if entry.input_names[-1:] == [SEED_PORT]:
            inputs.append(self._graph.draw_seed(inputs, self._is_for_gpu, self._seeds))
        outputs = self._run(entry, inputs, donate=True, seed=seed)
        inputs.clear()
        return outputs

    def _call(self, entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            raise Error("a graph takes its arguments by position, in its placeholders' order")
        return self._graph.unflatten(self.call_boxed(self._graph.flatten(args)))


def _artifact_of(model: _native.Model) -> CompiledArtifact:
    metadata = json.loads(model.metadata())
    result = json.loads(metadata["entries"][0]["output_tree"])[1]
    if result["type"] != GRAPH_RESULT_TYPE:
        return CompiledArtifact(model, metadata)
    return GraphArtifact(model, metadata, result["context"])


def _find(kind: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise Error(f"there is no {kind} '{name}'; expected one of {names}")
    return names.index(name)


def _encode(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise Error("a path cannot hold a null character")
    return encoded
