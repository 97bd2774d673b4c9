"""Runs one model with one runtime, in a process of its own, which imports only what that needs.

Each line of standard input asks for a turn of calls, whose median is printed in seconds.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Call = Callable[[], Any]

_TURN_SECONDS = 0.15
_OPENVINO_PRECISIONS: dict[str, dict[str, object]] = {
    "float32": {
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    },
    "bfloat16": {"INFERENCE_PRECISION_HINT": "bf16"},
    # What is not quantized runs in its default, which is bfloat16 if the processor has that.
    "int8": {},
}


@dataclass(frozen=True)
class Settings:
    threads: int
    # Whether a runtime may specialize for the inputs' sizes.
    fixed: bool
    # For a runtime that chooses it when loading, and not when compiling.
    precision: str


def _aotc(stem: Path, inputs: Arrays, settings: Settings) -> Call:
    import aotc

    model = aotc.CompiledArtifact.load(f"{stem}.so", threads=settings.threads)
    return lambda: model(**inputs)


def _with_torch(make: Callable[[], Any], inputs: Arrays, threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model, tensors = make(), {name: torch.from_numpy(array) for name, array in inputs.items()}
    return lambda: model(**tensors)


def _eager(stem: Path, inputs: Arrays, settings: Settings) -> Call:
    import catalog

    return _with_torch(lambda: catalog.load(stem.name).module, inputs, settings.threads)


def _aotinductor(stem: Path, inputs: Arrays, settings: Settings) -> Call:
    import torch

    loader = torch._C._aoti.AOTIModelPackageLoader(f"{stem}.aoti.pt2", "model", False, 1, -1)
    return _with_torch(
        lambda: lambda **named: loader.run(list(named.values())), inputs, settings.threads
    )


def import_onnxruntime() -> Any:
    """With its reports of use turned off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _onnxruntime(stem: Path, inputs: Arrays, settings: Settings) -> Call:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    if settings.fixed:
        options.add_free_dimension_override_by_name("d0", len(next(iter(inputs.values()))))
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def import_openvino() -> Any:
    """Without the package through which it would report its use."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def _openvino(stem: Path, inputs: Arrays, settings: Settings) -> Call:
    core = import_openvino().Core()
    model = core.read_model(f"{stem}.xml")
    if settings.fixed:
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": settings.threads,
        **_OPENVINO_PRECISIONS[settings.precision],
    }
    request = core.compile_model(model, "CPU", properties).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


RUNNERS = {
    "eager": _eager,
    "aotinductor": _aotinductor,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "aotc": _aotc,
}


def leaves(result: Any) -> list[Any]:
    if hasattr(result, "shape"):
        return [np.asarray(result)]
    items = result.values() if hasattr(result, "items") else result
    return [leaf for item in items for leaf in leaves(item)]


def read_samples(path: Path) -> list[Arrays]:
    """From a .npz file, or a folder of them."""
    return [dict(np.load(file)) for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def _outputs_for(samples: list[Arrays], call: Call, inputs: Arrays) -> list[Any]:
    """Each output, joined over the samples, which pass through the arrays that `call` reads."""
    results = []
    for sample in samples:
        for name, array in sample.items():
            np.copyto(inputs[name], array)
        # A runtime may write its next result in the same place.
        results.append([leaf.copy() for leaf in leaves(call())])
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _turn(call: Call) -> float:
    """The median of calls made back to back. The first, which wakes the threads, is left out."""
    times: list[float] = []
    deadline = time.perf_counter() + _TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main(
    runner: str,
    stem: str,
    inputs: str,
    outputs: str,
    threads: str,
    shapes: str,
    precision: str = "float32",
) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    samples = read_samples(Path(inputs))
    arrays = {name: array.copy() for name, array in samples[0].items()}
    call = RUNNERS[runner](Path(stem), arrays, Settings(int(threads), shapes == "fixed", precision))
    np.savez(outputs, *_outputs_for(samples, call, arrays))
    print("ready", file=replies)
    for _ in sys.stdin:
        print(_turn(call), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
