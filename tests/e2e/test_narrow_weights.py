"""Weights that a model keeps in 4, 8 or 16 bits, and that meet floats. tests/cuda runs these too.

The inputs are small integers and the scales powers of two, so most results are exact.
"""

import pytest
import torch
from torch import nn

import aotc
from oracle import TARGETS, assert_close, export

E2M1 = 0b1001_1100
ROWS = 1, 2, 7, 20


class Layer(nn.Module):
    """`decode` gives the numbers that the bytes stand for."""

    def __init__(self, decode, outputs, inputs, block, scale_dtype, has_zeros=False):
        super().__init__()
        self.decode, self.block, groups = decode, block, inputs // block
        codes = torch.randint(256, (outputs, inputs), dtype=torch.uint8)
        self.register_buffer("codes", codes.masked_fill(codes & 0x7F == 0x7F, 1))
        scales = 2.0 ** torch.randint(-2, 1, (outputs, groups, 1))
        self.register_buffer("scales", scales.to(scale_dtype))
        zeros = torch.randint(16, scales.shape, dtype=torch.uint8)
        self.register_buffer("zeros", zeros if has_zeros else None)

    def forward(self, x):
        steps = self.decode(self.codes).unflatten(1, (-1, self.block))
        steps = steps if self.zeros is None else steps - self.zeros.float()
        return nn.functional.linear(x, (steps * self.scales.float()).flatten(1))


def float8(codes):
    return codes.view(torch.float8_e4m3fn).float()


def float4(codes):
    return float8(codes & E2M1)


# Each has its arguments after the sizes, and the bits that a weight takes with its share of terms.
KINDS = {
    "int4": ((lambda x: (x & 15).float(), 32, torch.float16, True), 5),
    "int4-short": ((lambda x: (x & 15).float(), 24, torch.bfloat16, True), 5.34 * 384 / 360),
    "int4-centred": ((lambda x: (x & 15).float() - 8, 40, torch.float32), 4.8 * 480 / 360),
    "int8": ((torch.Tensor.float, 40, torch.float16, True), 8.8 * 480 / 360),
    "int8-centred": ((lambda x: x.view(torch.int8).float(), 32, torch.bfloat16), 8.5),
    "float8-columns": ((float8, None, torch.float32), 8.2),
    "float8": ((float8, 96, torch.float32), 8.34),
    "float4": ((float4, 32, torch.bfloat16), 4.5),
}


class Layers(nn.ModuleDict):
    def forward(self, inputs):
        return {name: self[name](x) for name, x in inputs.items()}


def layer_of(kind, outputs=80):
    (decode, block, *rest), _ = KINDS[kind]
    inputs = 360 if block in (24, 40) else 3168
    return Layer(decode, outputs, inputs, block or inputs, *rest)


def compiled(module, inputs, **options):
    sizes = [{name: {0: torch.export.Dim("rows")} for name in inputs}]
    return aotc.compile(torch.export.export(module, (inputs,), dynamic_shapes=sizes), **options)


def inputs_of(module, rows):
    sizes = {name: layer.codes.shape[1] for name, layer in module.items()}
    return {name: torch.randint(-2, 3, (rows, size)).float() for name, size in sizes.items()}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "target", ["native", *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[:2])]
)
def test_each_kind_agrees_and_stays_narrow(target):
    module = Layers({kind: layer_of(kind) for kind in KINDS})
    model = compiled(module, inputs_of(module, 4), target=target)
    for rows in ROWS:
        inputs = inputs_of(module, rows)
        results, expected = model(inputs), module(inputs)
        for kind in KINDS:
            tolerance = 1e-6 * expected[kind].abs().max() if "float8" in kind else 0
            assert_close(results[kind], expected[kind], rtol=0, atol=tolerance)
    bits = sum(module[kind].codes.numel() * KINDS[kind][1] for kind in KINDS)
    assert model.info().weight_bytes <= 1.01 * bits / 8


def test_every_float_code_has_its_value_and_a_nan_fills_its_column():
    def layer(decode, block):
        layer = Layer(decode, 256, 64, block, torch.float32)
        layer.codes.zero_()[:, 37] = torch.arange(256)
        return layer

    module = Layers({"a": layer(float8, 64), "b": layer(float8, 32), "c": layer(float4, 32)})
    inputs = {name: torch.eye(64)[36:39] for name in module}
    results = compiled(module, inputs, target="native")(inputs)
    assert results["a"][:, 0x7F].isnan().all() and results["a"].isnan().sum() == 6
    assert_close(results, module(inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    "target", ["native", *(pytest.param(x, marks=pytest.mark.slow) for x in TARGETS[:2])]
)
def test_inputs_are_rounded_only_where_a_kernel_takes_bytes(target):
    module = Layers({kind: layer_of(kind, 16) for kind in ("float4", "float8-columns", "int4")})
    inputs = inputs_of(module, 7)
    results = compiled(module, inputs, target=target, quantize="int8")(inputs)
    for kind, expected in module(inputs).items():
        tolerance = 1e-6 if "float8" in kind else 0.01
        assert (results[kind] - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_beside_codes_are_stored_once_and_meet_whole_floats(dtype):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(320, 64).to(dtype))
            self.layer = Layer(float4, 64, 64, 32, torch.bfloat16)

        def forward(self, ids):
            hidden = self.layer(nn.functional.embedding(ids, self.table).float() / 3)
            return nn.functional.linear(hidden, self.table.float())

    module, ids = Tied(), torch.tensor([5, 319, 0])
    model = aotc.compile(export(module, (ids,)), target="native")
    assert_close(model(ids), module(ids).detach(), rtol=0, atol=2e-6)
    assert model.info().weight_bytes < 1.1 * module.table.nbytes
