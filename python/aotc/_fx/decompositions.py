"""Torch's decompositions, for the operators that the compiler lacks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from aotc import _compile

aten = torch.ops.aten


@functools.cache
def decompositions() -> dict[OpOverload, Callable[..., Any]]:
    native = {line.partition("(")[0] for line in _compile.run_compiler(["ops"]).splitlines()}
    table = {**core_aten_decompositions(), **_for_each()}
    # The in-place and out= forms of a native operator are native too.
    return {
        op: decompose
        for op, decompose in table.items()
        if isinstance(op, OpOverload) and str(op) not in native and not op._schema.is_mutable
    }


@functools.cache
def training_decompositions() -> dict[OpOverload, Callable[..., Any]]:
    """The partitioner chooses what a forward pass saves, and sees only into simple operators.

    With norms in pieces it can save their statistics in place of their results. With gradients in
    pieces it can save the mask of a `relu`, or compute an activation again.
    """
    norms = [
        aten._native_batch_norm_legit_functional,
        aten.native_group_norm,
        aten.native_layer_norm,
    ]
    names = (
        "batch_norm binary_cross_entropy diagonal elu gelu glu hardsigmoid hardswish hardtanh "
        "huber_loss leaky_relu log_sigmoid logit mish mse_loss native_batch_norm nll_loss "
        "nll_loss2d select sigmoid silu slice smooth_l1_loss soft_margin_loss softplus tanh "
        "softshrink threshold upsample_nearest2d _prelu_kernel"
    )
    gradients = [getattr(aten, f"{name}_backward").default for name in names.split()]
    return decompositions() | get_decompositions(norms + gradients)


def _for_each() -> dict[OpOverload, Callable[..., Any]]:
    """The operators of optimizers, a tensor at a time, so that each tensor's update is fused."""
    names = "abs add clamp_max clamp_min div exp lerp mul neg pow reciprocal rsqrt sign sqrt sub"
    functions = {name: getattr(torch, name) for name in names.split()}
    functions["addcdiv"] = lambda x, a, b, value=1: x.addcdiv(a, b, value=value)
    functions["addcmul"] = lambda x, a, b, value=1: x.addcmul(a, b, value=value)
    functions["copy"] = aten.copy.default
    table: dict[OpOverload, Callable[..., Any]] = {}
    for name, function in functions.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            # These have one tensor for a list of numbers.
            if not (name.startswith("addc") and overload == "Tensor"):
                table[getattr(packet, overload)] = functools.partial(_map_lists, function)
    return table


def _map_lists(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]
