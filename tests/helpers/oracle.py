"""Compares compiled programs with eager PyTorch: outputs, writes to inputs, state and aliasing."""

import copy
import functools
import re
import tempfile
from pathlib import Path

import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import aotc

TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def as_module(program):
    return program if isinstance(program, torch.nn.Module) else Function(program)


def export(program, example, dynamic=None):
    """`dynamic` has a string for each argument, with a letter or a dot for each dimension.

    Dimensions with one letter are equal. A `?` leaves it to export whether a dimension is fixed.
    """
    module = as_module(program)
    shapes = None
    if dynamic is not None:
        dims = functools.cache(lambda letter: Dim.AUTO if letter == "?" else Dim(letter))
        shapes = tuple(
            {d: dims(letter) for d, letter in enumerate(letters) if letter != "."}
            if isinstance(letters, str)
            else letters
            for letters in dynamic
        )
        shapes = (shapes,) if isinstance(module, Function) else shapes
    return torch.export.export(copy.deepcopy(module), copy.deepcopy(example), dynamic_shapes=shapes)


def compiled(program, example, dynamic=None, target="native", **options):
    return aotc.compile(export(program, example, dynamic), target=target, **options)


def schedule_of(exported, **options):
    """Returns the model, and the text of the schedule that each call runs."""
    with tempfile.TemporaryDirectory() as dump:
        model = aotc.compile(exported, target="native", dump=dump, **options)
        return model, next(Path(dump).glob("*-run.schedule")).read_text()


def launches(schedule):
    """The kind and the extents of each kernel that the schedule launches, in order."""
    extents = dict(re.findall(r"^(\w+)\n  extents = (.*)$", schedule, re.MULTILINE))
    return [(name.rpartition("_")[0], extents[name]) for name in _launched(schedule)]


def loop_extents(schedule):
    """Those of each loop that the schedule runs, whether or not it shares its launch."""
    kernels = dict(re.findall(r"^(\w+)\n(  extents = .*?)\n\n", schedule, re.MULTILINE | re.DOTALL))
    return [
        x
        for name in _launched(schedule)
        for x in re.findall(r"extents ?= ?(\[.*?\])", kernels[name])
    ]


def _launched(schedule):
    return re.findall(r"^step \d+: (\w+)\(b", schedule, re.MULTILINE)


def assert_close(actual, expected, **tolerances):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def assert_unshared(outputs, inputs):
    """Outputs belong to the caller: none shares memory with an input, or with another."""
    tensors = [x for x in tree_leaves((outputs, inputs)) if torch.is_tensor(x) and x.numel()]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    assert len(set(storages)) == len(storages)


def assert_agrees(model, program, calls, **tolerances):
    """Makes each call in turn, of the model and of one copy of the program."""
    module = copy.deepcopy(as_module(program))
    for args in calls:
        ours, eagers = copy.deepcopy(args), copy.deepcopy(args)
        outputs = model(*ours)
        with torch.no_grad():
            assert_close(outputs, module(*eagers), **tolerances)
        assert_close(ours, eagers, **tolerances)
        assert_unshared(outputs, ours)
    for state in model.metadata()["state"]:
        assert_close(model.read(state["name"]), module.get_buffer(state["name"]), **tolerances)


def check(program, *calls, dynamic=None, **tolerances):
    """Exports with the first call's arguments, and compares all the calls. Returns the model."""
    model = compiled(program, calls[0], dynamic)
    assert_agrees(model, program, calls, **tolerances)
    return model
