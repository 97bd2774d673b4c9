"""The examples of ExportDB, torch's own collection of what export supports."""

import copy

import pytest
import torch
from torch._export.db.case import SupportLevel
from torch._export.db.examples import filter_examples_by_support_level
from torch.utils._pytree import tree_leaves, tree_structure

import aotc

EXAMPLES = filter_examples_by_support_level(SupportLevel.SUPPORTED)


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if torch.is_tensor(x)]


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_matches_eager(name):
    example = EXAMPLES[name]
    calls = [(example.example_args, example.example_kwargs)]
    if example.extra_args is not None:
        calls.append((example.extra_args, {}))
    model = aotc.compile(
        example.model, *copy.deepcopy(calls[0]), dynamic_shapes=example.dynamic_shapes
    )
    for call in calls:
        ours, eagers = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            actual = model(*ours[0], **ours[1])
            expected = example.model(*eagers[0], **eagers[1])
        assert tree_structure(actual) == tree_structure(expected)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(tensors_in(ours), tensors_in(eagers))
