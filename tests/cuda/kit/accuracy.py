"""Narrow arithmetic is held to twice the error that eager makes in it."""

import torch
from torch.utils._pytree import tree_leaves


def error_of(outputs, exact):
    """The length of the difference as a share of that of the exact result, for the worst output."""
    pairs = zip(tree_leaves(outputs), tree_leaves(exact), strict=True)
    errors = [(x.to(wanted) - wanted).norm() / wanted.norm() for x, wanted in pairs]
    return torch.stack(errors).max().item()


def assert_within_twice(ours, eager):
    note = f"the error is {ours:.1e}, and eager's {eager:.1e}"
    assert ours <= 2 * eager, note
    return note
