"""Exports an architecture with a dynamic batch, compiles it, and compares it with eager."""

import hashlib
import io
import logging
import os
import warnings
from contextlib import redirect_stderr, suppress
from importlib.metadata import version
from pathlib import Path

import torch
from torch.export import Dim

import aotc

from . import models
from .catalog import CATALOG

EXAMPLE_BATCH = 3
BATCHES = (1, 2, 5)
FORMS = {
    "batch": "with a dynamic batch",
    "core": "the same, after `run_decompositions()`",
    "sizes": "with lengths and image sizes dynamic too, where export allows it",
}
TOLERANCE = 1e-4  # Of an output's largest magnitude.


class CannotExport(Exception):
    """torch could not build, run, export or save the model."""


def archive_of(name, form):
    """A path that changes whenever the model would."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    recipe = [version(package) for package in ("torch", "timm", "torchvision", "transformers")]
    recipe += [CATALOG.get(name, {}), Path(models.__file__).read_text()]
    if name.startswith("own:"):
        recipe.append(Path(models.own.__file__).read_text())
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    return home / "aotc" / "architectures" / f"{name.replace(':', '-')}-{form}-{digest}.pt2"


def sized_dims(x):
    """The height and width of images, or the length of sequences."""
    return {4: [2, 3], 2: [1]}.get(x.dim(), [])


def cropped(given, quarters):
    """Takes a share off each sized dimension: another for the height than for the width."""
    smaller = {}
    for key, x in given.items():
        for n, d in enumerate(sized_dims(x)):
            x = x.narrow(d, 0, x.shape[d] - x.shape[d] * ((quarters + n) % 3) // 4)
        smaller[key] = x.contiguous()
    return smaller


@torch.no_grad()
def export(name, form, archive):
    module, inputs = models.build(name, CATALOG.get(name, {}))
    runs = [(given, module(given)) for given in map(inputs, BATCHES)]
    example = inputs(EXAMPLE_BATCH)
    shapes = {
        key: {0: Dim.DYNAMIC} | dict.fromkeys(sized_dims(x) if form == "sizes" else [], Dim.AUTO)
        for key, x in example.items()
    }
    program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
    torch.export.save(program.run_decompositions() if form == "core" else program, archive)
    if form == "sizes":
        traced = program.module()
        for batch in BATCHES:
            given = cropped(inputs(batch), batch)
            with suppress(AssertionError, RuntimeError, ValueError):  # Export ruled the size out.
                traced(given)
                runs.append((given, module(given)))
    return runs


def prepare(name, form):
    """Returns the archive, and pairs of inputs and eager's outputs."""
    archive = archive_of(name, form)
    runs = archive.with_suffix(".pt")
    if not runs.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = runs.with_suffix(f".{os.getpid()}")
        logging.disable(logging.CRITICAL)
        try:
            # A failed export prints its whole graph.
            with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
                torch.save(export(name, form, archive), partial)
        except Exception as error:
            raise CannotExport(f"{type(error).__name__}: {error}") from error
        finally:
            logging.disable(logging.NOTSET)
        partial.rename(runs)
    return archive, torch.load(runs)


def error_of(actual, reference):
    """As a share of the reference's largest finite magnitude."""
    actual, reference = actual.double(), reference.double()
    same = (actual == reference) | (actual.isnan() & reference.isnan())
    if same.all():
        return 0.0
    worst = (actual - reference)[~same].abs().nan_to_num(torch.inf).max()
    return float(worst / reference.nan_to_num(0, 0, 0).abs().max())


@torch.no_grad()
def in_float64(name, given):
    module, _ = models.build(name, CATALOG.get(name, {}))
    return module.double()(
        {k: x.double() if x.is_floating_point() else x for k, x in given.items()}
    )


def check(name, form="batch", target=None):
    """Returns the largest error and the number of calls, or fails an assertion.

    An output beyond the tolerance may instead be within four times eager's error against float64.
    """
    archive, runs = prepare(name, form)
    model = aotc.compile(archive, target=target)
    largest = 0.0
    for given, expected in runs:
        for n, (ours, eager) in enumerate(zip(model(given), expected, strict=True)):
            where = f"output {n} for {[list(x.shape) for x in given.values()]}"
            assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape), where
            error = error_of(ours, eager)
            largest = max(largest, error)
            if error > TOLERANCE:
                exact = in_float64(name, given)[n]
                assert error_of(ours, exact) <= 4 * error_of(eager, exact), (
                    f"{where} is off by {error:.2g} of its magnitude"
                )
    return largest, len(runs)
