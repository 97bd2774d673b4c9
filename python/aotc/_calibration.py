"""Turns the `calibration` keyword into files for the compiler. It needs either torch or NumPy."""

import contextlib
import importlib
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aotc._artifact import StrPath
from aotc._entry import Entry
from aotc._error import Error
from aotc._tensors import as_pairs

Calibration = StrPath | Iterable[Any]
#: From a call's arguments and keywords to its tensors and numbers, by the names of the inputs.
Namer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]


def namer_for(describe: Callable[[], Mapping[str, Any]]) -> Namer:
    """Takes arguments as an entry point does. It asks for that one's metadata only if need be."""
    entry: Entry | None = None

    def name(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        nonlocal entry
        entry = entry or Entry(0, describe(), {})
        values = entry.flatten(args, kwargs)
        for i in entry.complex_inputs:
            values[i] = as_pairs(values[i], entry.input_names[i])
        return dict(zip(entry.input_names, values, strict=True))

    return name


def name_for_decoder(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) > 1 or (args and "input_ids" in kwargs):
        raise Error("expected input_ids alone, as a tensor or an array, or else a dict of inputs")
    return {"input_ids": args[0], **kwargs} if args else kwargs


@contextlib.contextmanager
def options_for(
    calibration: Calibration | None, max_error: float | None, scratch: Path, namer: Namer
) -> Iterator[list[str]]:
    """Gives the compiler's flags. Its errors then name a sample, and not that one's file."""
    options = [] if max_error is None else [f"--max-error={max_error}"]
    folder = scratch / "calibration"
    if calibration is not None:
        options += [f"--calibration={path}" for path in _paths_for(calibration, folder, namer)]
    try:
        yield options
    except Error as error:
        file = re.escape(f"{folder}{os.sep}") + r"0*(\d+)\.\w+"
        error.args = (re.sub(file, r"calibration sample \1", str(error)),)
        raise


def _paths_for(calibration: Any, folder: Path, namer: Namer) -> list[str]:
    # Iterating over one of these would take it apart.
    if isinstance(calibration, str | os.PathLike | Mapping) or _is_tensor(calibration):
        calibration = [calibration]
    try:
        samples = iter(calibration)
    except TypeError:
        got = type(calibration).__name__
        raise Error(f"calibration must be a path or an iterable of inputs, not {got}") from None
    paths = []
    for number, sample in enumerate(samples):
        if isinstance(sample, str | os.PathLike):
            paths.append(os.fspath(sample))
            continue
        folder.mkdir(exist_ok=True)
        try:
            _save(namer(*_arguments_of(sample)), folder / f"{number:09}")
        except Error as error:
            if error._failure:  # The archive is at fault.
                raise
            raise Error(f"calibration sample {number}: {error}") from None
    if folder.exists():
        paths.append(os.fspath(folder))
    if not paths:
        raise Error("calibration has no samples; a generator can be used only once")
    return paths


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__")


def _arguments_of(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(sample, Mapping):
        return (), dict(sample)
    # A DataLoader makes a list of each tuple.
    return tuple(sample) if isinstance(sample, tuple | list) else (sample,), {}


def _save(values: dict[str, Any], stem: Path) -> None:
    for name, value in values.items():
        if not (_is_tensor(value) or isinstance(value, int | float) or hasattr(value, "__array__")):
            raise Error(
                f"input '{name}': expected a tensor or an array, got {type(value).__name__}"
            )
    torch = sys.modules.get("torch")
    if torch is not None and any(map(torch.is_tensor, values.values())):
        _save_tensors(values, stem.with_suffix(".safetensors"), torch)
    else:
        _save_arrays(values, stem.with_suffix(".npz"))


def _save_tensors(values: dict[str, Any], path: Path, torch: Any) -> None:
    files = importlib.import_module("aotc._eager.files")  # It imports torch.
    tensors = {}
    for name, value in values.items():
        try:
            dtype = torch.float64 if isinstance(value, float) else None
            own = value if torch.is_tensor(value) else torch.tensor(value, dtype=dtype)
            tensors[name] = own.detach().cpu().to_dense()
        except (RuntimeError, TypeError, ValueError) as error:
            raise Error(f"input '{name}' is not a dense tensor with data: {error}") from None
        if not files.can_hold(own):
            raise Error(f"input '{name}' is {own.dtype}, which the model does not take")
    files.write(os.fspath(path), tensors)


def _save_arrays(values: dict[str, Any], path: Path) -> None:
    import numpy

    # Not savez, whose own keywords may be the names of inputs.
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                numpy.save(file, numpy.asarray(value))
