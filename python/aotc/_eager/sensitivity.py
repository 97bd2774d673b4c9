"""How far eager's own results can be trusted. docs/format.md lists what this finds."""

import contextlib
import math
from collections.abc import Callable

import torch

from aotc._eager.perturbations import Float64, Noisy, Perturbation, Rounding, largest
from aotc._eager.program import Tensors

#: Makes the same call again, with a perturbation and a seed.
Rerun = Callable[[Perturbation, int], Tensors]

_NOISY_RUNS = 12
_SEEDS = 16


def _tolerance(tensor: torch.Tensor) -> float:
    """As in diagnostics/verify/compare.cpp."""
    if not tensor.is_floating_point():
        return 0.0
    return max(1e-4, 2 * float(torch.finfo(tensor.dtype).eps)) * largest(tensor)


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    a, b = a.double(), b.double()
    same = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0)


def _exact(results: Tensors, rerun: Rerun) -> Tensors:
    """The float64 results, where eager is far enough from them to matter."""
    wide, found = {}, {}
    with contextlib.suppress(Exception):  # Not every operator has float64.
        wide = rerun(Float64(), 0)
    for key, result in results.items():
        if key not in wide or not result.is_floating_point() or wide[key].shape != result.shape:
            continue
        if (5 * _distance(result, wide[key]) > _tolerance(result)).any():
            found[f"exact/{key}"] = wide[key].double()
    return found


def _slack(results: Tensors, rerun: Rerun, rounding: Rounding) -> Tensors:
    """How far rounding may move the elements that hang on a tie, a close call or cancellation."""
    moved = {key: torch.zeros(()).double() for key in results}
    loose, is_coarse = set(), False
    for turn in range(_NOISY_RUNS):
        perturbation, others = Noisy(rounding, turn), {}
        with contextlib.suppress(Exception):  # The model's own checks may fail.
            others = rerun(perturbation, 0)
        is_coarse |= perturbation.is_coarse or perturbation.quantizes
        for key in results.keys() & others.keys():
            if others[key].shape != results[key].shape:
                loose.add(key)
            elif not torch.equal(others[key], results[key]):
                moved[key] = moved[key].maximum(_distance(results[key], others[key]))

    found = {}
    for key, distance in moved.items():
        result = results[key]
        unstable = distance > _tolerance(result) / 4
        if key in loose:
            found[f"loose/{key}"] = torch.tensor(True)
        elif unstable.any():
            reach = 4 * distance.max() if result.is_floating_point() else torch.tensor(math.inf)
            # With coarse rounding, so many elements are close calls that some have not shown it.
            found[f"slack/{key}"] = (reach if is_coarse else reach.where(unstable, 0)).float()
    return found


def _spread(results: Tensors, rerun: Rerun) -> Tensors:
    """For the results that depend on the seed, the limits of their mean and root mean square."""
    moments: dict[str, list[list[float]]] = {key: [] for key in results}
    random, loose = set(), set()
    for seed in range(1, _SEEDS + 1):
        others = {}
        with contextlib.suppress(Exception):
            others = rerun(Perturbation(), seed)
        for key in results.keys() & others.keys():
            values = others[key].double()
            if values.shape != results[key].shape:
                loose.add(key)
            elif _distance(values, results[key]).any():
                random.add(key)
            moments[key].append([float(values.mean()), float(values.square().mean().sqrt())])

    found = {f"loose/{key}": torch.tensor(True) for key in sorted(loose)}
    for key in sorted(random - loose):
        deviation, mean = torch.std_mean(torch.tensor(moments[key], dtype=torch.float64), 0)
        # Wide enough for a rare event that no seed has met, and for rounding.
        reach = 12 * deviation + mean[1] * max(1e-2, 8 / results[key].numel())
        if not reach.isfinite().all():
            mean, reach = torch.zeros_like(mean), torch.full_like(mean, math.inf)
        found[f"spread/{key}"] = torch.stack([mean - reach, mean + reach], 1)
    return found


def sensitivity_of(results: Tensors, rerun: Rerun, is_random: bool, rounding: Rounding) -> Tensors:
    found = _spread(results, rerun) if is_random else {}
    random = {key.partition("/")[2] for key in found}
    fixed = {key: value for key, value in results.items() if key not in random}
    return found | _exact(fixed, rerun) | _slack(fixed, rerun, rounding) if fixed else found
