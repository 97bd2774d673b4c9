"""What the CPU's tests of sorts and of loops' forms check, where a GPU shares the lowering."""

import pytest
import torch

import aotc
from e2e import test_loop_forms as forms
from e2e import test_sorts as sorts
from oracle import assert_close, check, export

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


def test_positions_are_those_of_a_stable_sort():
    model = aotc.compile(sorts.exported_ranks())
    for length in (9, 65):
        sorts.assert_ranks(model, sorts.patterns(length))


def test_order_statistics():
    x = sorts.patterns(20).float().clamp(-1e9, 1e9)
    check(sorts.statistics, (x, torch.tensor([1, 0.3])))


def test_a_long_row_is_selected_from_in_pieces():
    calls = [(torch.randperm(length).float(),) for length in (40_000, 8200)]
    model = aotc.compile(export(lambda x: x.topk(3), calls[0], dynamic=["?"]))
    assert_close(model(*calls[1]), calls[1][0].topk(3))


def test_weights_are_sorted_ahead():
    sorts.test_weights_are_sorted_ahead()


def test_positions_of_true_elements():
    sorts.test_positions_of_true_elements()


def test_bags_of_any_lengths():
    exported, calls, expected = forms.prepared(forms.bags)
    model = aotc.compile(exported)
    for args, wanted in zip(calls[:5], expected, strict=False):
        assert_close(model(*args), wanted)
