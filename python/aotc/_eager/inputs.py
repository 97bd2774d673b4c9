"""Inputs of other sizes and values, made from a sample so that they stay valid."""

from collections.abc import Sequence

import torch


def _stretched(sample: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Keeps the order of the elements, and so the pattern of a mask."""
    for d, size in enumerate(shape):
        sample = sample[(slice(None),) * d + (torch.arange(size) * sample.shape[d] // size,)]
    return sample


def _tiled(sample: torch.Tensor, shape: Sequence[int], shift: int) -> torch.Tensor:
    for d, size in enumerate(shape):
        start = shift if d == len(shape) - 1 else 0
        sample = sample[(slice(None),) * d + ((torch.arange(size) + start) % sample.shape[d],)]
    return sample


def _floats(sample: torch.Tensor, shape: Sequence[int], seed: int) -> torch.Tensor:
    chance = torch.rand(tuple(shape), generator=torch.Generator().manual_seed(seed))
    if not sample.any():  # An example of zeros stood for any values.
        return chance.to(sample.dtype)
    if sample.numel() > 1 and (sample == sample.round()).all() and sample.unique().numel() > 1:
        return _stretched(sample, shape)
    # Shrinking keeps signs and probabilities, and leaves no two rows alike to hide a wrong index.
    return (_tiled(sample, shape, 0) * (1 - chance / 4)).to(sample.dtype)


def _integers(sample: torch.Tensor, shape: Sequence[int], seed: int) -> torch.Tensor:
    steps = sample.long().diff() if sample.dim() else sample.new_empty(0).long()
    if steps.numel() and (steps == 1).all():  # Positions.
        return (_stretched(sample[..., :1], shape).long() + torch.arange(shape[-1])).to(
            sample.dtype
        )
    # Offsets have to stay sorted.
    return _stretched(sample, shape) if (steps >= 0).all() else _tiled(sample, shape, seed)


def varied(
    sample: torch.Tensor, shape: Sequence[int], seed: int, is_mask: bool, zeros: bool
) -> torch.Tensor:
    """Seed 0 gives the sample itself, if it has that shape. `zeros` suit any index."""
    is_mask = is_mask or sample.dtype == torch.bool
    if zeros and not is_mask and not sample.is_floating_point():
        return sample.new_zeros(tuple(shape))
    if seed == 0 and list(sample.shape) == list(shape):
        return sample
    if sample.numel() == 0 or 0 in shape:
        return sample.new_ones(tuple(shape))
    if is_mask:
        return _stretched(sample, shape)
    return (_floats if sample.is_floating_point() else _integers)(sample, shape, seed)
