"""Turns OpInfo entries into archives, each with its inputs and what eager makes of them."""

import copy
import fnmatch
import itertools
import logging
import os
import random
import warnings
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

FORMS = {
    "": "the operator itself",
    "inplace": "its in-place variant",
    "out": "its `out=` variant",
    "core": "after `run_decompositions()`",
    "dynamic": "with every size dynamic that can be",
    "extremes": "on OpInfo's reference inputs, which hold NaN, infinities and large numbers",
}
SAMPLES = 12  # Of an entry, all in one exported program.
MOST_SAMPLES_SEEN = 3000
MOST_ELEMENTS = 200_000  # Of a sample.
CACHE_VERSION = 1


def default_cache():
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "aotc" / f"opinfo-{CACHE_VERSION}-torch-{torch.__version__}"


def database():
    """The entries by name. The import takes several seconds, so it waits until it is needed."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def fresh(tensors):
    """Copies with the same strides and offsets, and no storage in common."""
    return [copy.deepcopy(x.detach()) for x in tensors]


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def widened(x):
    """In float64 or complex128, unless it holds integers or bools."""
    return x.to(torch.promote_types(x.dtype, torch.float64)) if is_inexact(x) else x


class Sample:
    """One call, with its tensors taken out so that they can be graph inputs."""

    def __init__(self, function, args, kwargs):
        self.function = function
        self.leaves, self.tree = pytree.tree_flatten(
            (args, kwargs), is_leaf=lambda x: isinstance(x, torch.Size)
        )
        self.tensors = fresh(x for x in self.leaves if isinstance(x, torch.Tensor))

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.tree)
        return pytree.tree_leaves(self.function(*args, **kwargs))

    def __str__(self):
        def brief(x):
            return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else x

        return str(pytree.tree_unflatten([brief(x) for x in self.leaves], self.tree))


class Program(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, inputs):
        return [sample(tensors) for sample, tensors in zip(self.samples, inputs, strict=True)]


class RandomnessProbe(TorchDispatchMode):
    """Notices draws even where OpInfo restores the generator afterwards."""

    drew = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **(kwargs or {}))
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.drew |= not torch.equal(before, torch.get_rng_state())
        return result


def spread(items, count):
    """One item from each of `count` equal runs. A fixed stride would miss whole options."""
    if len(items) <= count:
        return items
    edges = [len(items) * i // count for i in range(count + 1)]
    chooser = random.Random(0)
    return [items[chooser.randrange(*run)] for run in itertools.pairwise(edges)]


def samples_of(op, dtype, form):
    generate = op.reference_inputs if form == "extremes" else op.sample_inputs
    function = op.inplace_variant if form == "inplace" else op.op
    torch.manual_seed(0)
    found = [
        given
        for given in itertools.islice(generate("cpu", dtype), MOST_SAMPLES_SEEN)
        if not (form == "inplace" and given.broadcasts_input)
        and sum(x.numel() for x in pytree.tree_leaves(given.input) if torch.is_tensor(x))
        <= MOST_ELEMENTS
    ]
    counts = {"inplace": 4, "out": 4, "dynamic": 6, "extremes": 4 * SAMPLES}
    for given in spread(found, counts.get(form, SAMPLES)):
        args, kwargs = (given.input, *given.args), given.kwargs
        try:
            if form == "out":
                out = pytree.tree_map(torch.ones_like, function(*args, **kwargs))
                kwargs = kwargs | {"out": out if torch.is_tensor(out) else tuple(out)}
            sample = Sample(function, args, kwargs)
            yield sample, record(sample)
        except Exception:  # Eager rejects it, so there is nothing to compare with.
            continue


def record(sample):
    """What eager makes of a sample: its results, then its inputs afterwards."""

    def run(tensors):
        return [x.clone() if torch.is_tensor(x) else x for x in sample(tensors) + tensors]

    expected = run(fresh(sample.tensors))
    with RandomnessProbe() as probe:
        sample(fresh(sample.tensors))
    try:
        exact = run([widened(x) for x in fresh(sample.tensors)])
    except Exception:
        exact = None
    return {
        "text": str(sample),
        "inputs": sample.tensors,
        "expected": expected,
        "float64": exact,
        "random": probe.drew,
    }


def tolerances_of(op):
    """By dtype, the widest (rtol, atol) that the entry grants a forward test on the CPU."""
    from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride

    widest = {}
    for item in op.decorators:
        test = f"{getattr(item, 'cls_name', '')}.{getattr(item, 'test_name', '')}".lower()
        if (
            getattr(item, "device_type", None) not in (None, "cpu")
            or not getattr(item, "active_if", True)
            or any(word in test for word in ("grad", "backward", "vjp", "jvp", "consistency"))
        ):
            continue
        for decorator in getattr(item, "decorators", [item]):
            if isinstance(decorator, precisionOverride):
                granted = {dtype: (0, atol) for dtype, atol in decorator.d.items()}
            elif isinstance(decorator, toleranceOverride):
                granted = {dtype: (tol.rtol, tol.atol) for dtype, tol in decorator.d.items()}
            else:
                continue
            for dtype, pair in granted.items():
                widest[dtype] = tuple(map(max, pair, widest.get(dtype, pair)))
    return widest


def export(samples, form, path):
    inputs = [fresh(sample.tensors) for sample in samples]
    shapes = None
    if form == "dynamic":
        shapes = ([[[torch.export.Dim.AUTO] * x.dim() for x in group] for group in inputs],)
    program = torch.export.export(Program(samples), (inputs,), dynamic_shapes=shapes)
    if form == "core":
        program = program.run_decompositions()
    if form != "dynamic" and program.range_constraints:
        # Export sometimes bounds a data-dependent size wrongly, and then its own program fails.
        program.module()([fresh(sample.tensors) for sample in samples])
    program.example_inputs = None
    torch.export.save(program, path)


def build(op, dtype, form, archive):
    """Writes the archive, leaving out the samples that torch cannot export, and describes it."""
    pairs = list(samples_of(op, dtype, form))
    problems = [] if pairs else ["eager accepts no sample"]

    def exports(some):
        try:
            export([sample for sample, _ in some], form, archive)
        except Exception as error:
            problems.append(f"{type(error).__name__}: {error}".splitlines()[0][:200])
            return False
        return True

    kept = pairs
    if pairs and not exports(pairs):
        kept = [pair for pair in pairs if exports([pair])]
        if kept and not exports(kept):
            kept = []
    if not kept:
        archive.unlink(missing_ok=True)
        return {"problem": problems[-1]}
    return {
        "samples": [found for _, found in kept],
        "left_out": len(pairs) - len(kept),
        "tolerances": tolerances_of(op),
        # The GPU kit may meet a torch whose entries do not say.
        "undefined": getattr(op, "has_nondeterministic_output", "empty" in op.name),
    }


class Suite:
    """The entries in one dtype and form, such as "int64" or "float32-inplace"."""

    def __init__(self, name, cache):
        dtype, _, self.form = name.partition("-")
        self.dtype = getattr(torch, dtype, None)
        if not isinstance(self.dtype, torch.dtype) or self.form not in FORMS:
            raise ValueError(f"'{name}' is not a dtype, alone or with one of {list(FORMS)[1:]}")
        self.name = name
        self.folder = cache / name
        self.folder.mkdir(parents=True, exist_ok=True)

    def entries(self, patterns=("*",)):
        index = self.folder / "index.txt"
        if not index.exists():
            index.write_text("\n".join(name for name, op in database().items() if self._has(op)))
        names = index.read_text().split()
        return [name for name in names if any(fnmatch.fnmatchcase(name, p) for p in patterns)]

    def archive(self, entry):
        return self.folder / f"{entry}.pt2"

    def fill(self, entry):
        """Exports the entry unless that has been done."""
        path = self.folder / f"{entry}.pt"
        if not path.exists():
            logging.disable(logging.CRITICAL)
            with warnings.catch_warnings(action="ignore"):
                case = build(database()[entry], self.dtype, self.form, self.archive(entry))
            logging.disable(logging.NOTSET)
            partial = path.with_suffix(f".{os.getpid()}")
            torch.save(case, partial)
            partial.rename(path)
        return path

    def case(self, entry):
        return torch.load(self.fill(entry), weights_only=False)

    def _has(self, op):
        has_form = {"inplace": op.inplace_variant, "out": op.supports_out}.get(self.form, True)
        return bool(has_form) and op.supports_dtype(self.dtype, "cpu")
