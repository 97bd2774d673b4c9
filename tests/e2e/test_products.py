"""Products whose weights are inputs, and work that is not one plain product."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from oracle import TARGETS, assert_agrees, check, compiled, export, launches, schedule_of

CLOSE = {"rtol": 1e-4, "atol": 2e-4}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_a_matrix_that_is_an_input(target, dtype):
    def program(x, by_rows, by_columns):
        return F.linear(x, by_rows).relu(), x @ by_columns, x[:, ::2] @ by_columns[::2].flip(1)

    def call(m, k, n):  # Small integers, whose sums are exact in any order.
        shapes = [(m, k), (n, k), (k, n)]
        return tuple(torch.randint(-2, 3, shape).to(dtype) for shape in shapes)

    sizes = [(5, 40, 70), (1, 3, 2), (2, 257, 64), (7, 128, 17), (300, 515, 129), (0, 9, 9)]
    calls = list(itertools.starmap(call, sizes))
    model = compiled(program, calls[0], ["??", "??", "??"], target=target)
    assert_agrees(model, program, calls, rtol=0, atol=0)


@pytest.mark.parametrize(("rows", "expected"), [(1, ["reduce"]), (3, ["gemm"])])
def test_such_a_matrix_is_not_copied(rows, expected):
    def program(x, weight):
        return F.linear(x, weight)

    call = randn(rows, 300), randn(100, 300)
    model, schedule = schedule_of(export(program, call))
    assert [kind for kind, _ in launches(schedule)] == expected
    assert_agrees(model, program, [call], **CLOSE)


def test_one_row_times_a_matrix_that_lies_along_its_columns():
    def program(x, matrix):
        return x @ matrix, x[0] @ matrix[1]

    calls = [(randn(2, 1, k), randn(2, k, n)) for k, n in [(100, 70), (3, 130), (16, 2), (49, 64)]]
    check(program, *calls, dynamic=["..k", ".kn"], **CLOSE)


def test_a_right_operand_that_is_only_a_formula():
    def program(x):
        return x @ torch.ones(40, 20), x @ x[0, 0].expand(40, 33), x @ x[0, :, None].expand(40, 5)

    check(program, (randn(9, 40),), **CLOSE)


@pytest.mark.parametrize(
    ("inputs", "outputs", "groups", "options"),
    [
        (4, 4, 32, {"padding": 1}),
        (8, 8, 17, {"padding": 1, "stride": 2}),
        (1, 2, 24, {"padding": (0, 2), "dilation": 2}),
        (3, 1, 8, {}),
    ],
)
def test_narrow_groups(inputs, outputs, groups, options):
    weight, bias = randn(groups * outputs, inputs, 3, 3), randn(groups * outputs)

    def program(x):
        return F.conv2d(x, weight, bias, groups=groups, **options).relu()

    calls = [(randn(2, groups * inputs, h, w),) for h, w in [(15, 22), (7, 7), (8, 41)]]
    calls[0][0][0, 1, 3, 3] = torch.inf  # It must stay in its group.
    check(program, *calls, dynamic=["..??"], **CLOSE)


def test_transposed_convolutions_by_phase():
    geometries = [
        (kernel, stride, padding, extra)
        for kernel, stride in [(2, 2), (3, 2), (4, 2), (5, 3), (7, 4), (8, 4)]
        for padding, extra in [(0, 0), (1, 1), (kernel - 1, stride - 1)]
    ]
    weights = [randn(4, 3, kernel) for kernel, *_ in geometries]

    def program(x):
        return [
            F.conv_transpose1d(x, weight, None, *geometry[1:], groups=2)
            for weight, geometry in zip(weights, geometries, strict=True)
        ]

    calls = [(randn(2, 4, length),) for length in (20, 3, 4, 37)]
    calls[0][0][0, 0, 7] = torch.inf  # No tap of zeros may meet it.
    check(program, *calls, dynamic=["..?"], **CLOSE)


def test_transposed_convolutions_with_unlike_phases_in_two_dimensions():
    weight, bias = randn(6, 5, 3, 5), randn(5)

    def program(x):
        return F.conv_transpose2d(x, weight, bias, (2, 3), (1, 2), (1, 0))

    check(
        program, *[(randn(2, 6, h, w),) for h, w in [(12, 13), (2, 2)]], dynamic=["..??"], **CLOSE
    )


@pytest.mark.parametrize("shared", [1, 3])
def test_one_query_for_each_of_the_heads_that_share_keys(shared):
    def program(query, key, value, bias):
        attend = F.scaled_dot_product_attention
        repeated = [x.repeat_interleave(21 // shared, 1) for x in (key, value)]
        return (
            attend(query, key, value, bias, enable_gqa=True),
            attend(query, key, value, is_causal=True, enable_gqa=True),
            attend(query, *repeated),
            attend(query, repeated[0], repeated[1].flip(1) * bias.transpose(2, 3)),
        )

    def call(n, k):
        return (
            randn(n, 21, 1, 24),
            randn(n, shared, k, 24),
            randn(n, shared, k, 8),
            randn(n, 21, 1, k),
        )

    dynamic = ["n...", "n.k.", "n.k.", "n..k"]
    check(program, call(2, 40), call(1, 300), call(3, 1), dynamic=dynamic, **CLOSE)


@pytest.mark.parametrize("depth", [37, 1103])
def test_small_and_large_weights_are_packed_alike(depth):
    """A plain loop packs the first, and a transposing one with masked tails the second."""
    layer = torch.nn.Linear(depth, 1003)
    for weight in layer.parameters():
        weight.data = torch.randint(-2, 3, weight.shape).float()
    check(layer, (torch.randint(-2, 3, (5, depth)).float(),), rtol=0, atol=0)
