"""The operators that quantized models are made of. tests/cuda runs these for CUDA too."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers its operators.
import torchao  # noqa: F401
from torch import randn
from torch._higher_order_ops.out_dtype import out_dtype
from torch.ao import quantization

import aotc
from oracle import assert_agrees, check, compiled, export

aten, decomposed, ao = torch.ops.aten, torch.ops.quantized_decomposed, torch.ops.torchao
INT8, UINT8, INT4 = (-128, 127, torch.int8), (0, 255, torch.uint8), (-8, 7, torch.int8)
# Integers must be equal, and floats within the last bit.
TO_THE_BIT = {"rtol": 2e-7, "atol": 0}


def seeded(*shape):
    return randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def with_ties(rows):
    """With a scale of a half, the first row has ties, and values far beyond either end."""
    x = seeded(rows, 16) * 20
    x[0] = torch.cat([torch.arange(-7, 7) / 4, torch.tensor([-1e4, 1e4])])
    return x


def test_per_tensor():
    def program(x, scale, zero, low, high):
        results = []
        for overload, scheme in [
            ("default", (0.5, 3, *INT8)),
            ("default", (0.37, 100, 0, 127, torch.uint8)),
            ("default", (0.01, 7, -(2**15), 2**15 - 1, torch.int16)),
            ("default", (1e-3, 0, -(2**31), 2**31 - 1, torch.int32)),
            ("default", (0.5, 0, -448, 448, torch.float8_e4m3fn)),
            ("tensor", (scale, zero, *UINT8)),
            ("tensor2", (scale, zero, low, high, torch.int8)),
        ]:
            q = getattr(decomposed.quantize_per_tensor, overload)(x, *scheme)
            results += [q.int(), getattr(decomposed.dequantize_per_tensor, overload)(q, *scheme)]
        q = decomposed.quantize_per_tensor(x.bfloat16(), 0.3, 1, *INT8)
        narrow = decomposed.dequantize_per_tensor(q, 0.3, 1, *INT8, out_dtype=torch.bfloat16)
        return results, narrow, decomposed.convert_element_type.no_fuse(x, torch.float16)

    others = [torch.tensor(n) for n in ([0.3], [5], -20, 90)]
    calls = [(with_ties(n), *others) for n in (3, 1, 9)]
    check(program, *calls, dynamic=["n.", ".", ".", "", ""], **TO_THE_BIT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scales_chosen_in_each_call(dtype):
    def program(x):
        results = []
        for choose, scheme in [
            (decomposed.choose_qparams.tensor, UINT8),
            (decomposed.choose_qparams_symmetric.tensor, UINT8),
            (decomposed.choose_qparams_symmetric.tensor, INT8),
        ]:
            chosen = choose(x, *scheme[:2], 2**-12, scheme[2])
            results += [chosen, decomposed.quantize_per_tensor.tensor(x, *chosen, *scheme)]
        chosen = decomposed.choose_qparams_per_token_asymmetric(x, torch.int8)
        q = decomposed.quantize_per_token(x, *chosen, *INT8)
        results += [chosen, q, decomposed.dequantize_per_token(q, *chosen, *INT8, torch.float32)]
        # Eager gives these in other dtypes than export records.
        return results, [
            y.to(dtype) + 0 for y in decomposed.choose_qparams_per_token(x, torch.int8)
        ]

    inputs = [seeded(3, 2, 16), seeded(1, 2, 16).abs(), -seeded(7, 2, 16).abs() * 50]
    calls = [(x.to(dtype),) for x in [*inputs, torch.zeros(2, 2, 16)]]
    check(program, *calls, dynamic=["n.."], **TO_THE_BIT)


def test_per_channel_and_group():
    def program(x, scales, zeros):
        results = []
        for axis, scale, zero in [
            (0, scales[:, 0], zeros[:, 0]),
            (1, scales.flatten().double(), zeros.flatten().int()),
            (0, scales[:, 1], zeros[:, 1].to(torch.int8)),
        ]:
            q = decomposed.quantize_per_channel(x, scale, zero, axis, *INT8)
            results += [q, decomposed.dequantize_per_channel(q, scale, zero, axis, *INT8)]
        results += [decomposed.dequantize_per_channel(q, scale, None, axis, *INT8)]
        for size, scale, zero in [(4, scales, zeros), (128, scales[:, :1], zeros[:, :1].float())]:
            scheme = scale, zero, *INT4, size
            q = decomposed.quantize_per_channel_group(x, *scheme)
            results += [q, decomposed.dequantize_per_channel_group(q, *scheme, torch.float32)]
        return results

    scales = seeded(4, 4).abs() + 0.1
    scales[0] = 0.5
    check(program, (with_ties(4), scales, torch.arange(16).view(4, 4) % 7 - 3), **TO_THE_BIT)


def test_an_element_outside_a_narrow_range_is_an_error():
    q = torch.tensor([-8, 7], dtype=torch.int8)
    model = check(lambda q: decomposed.dequantize_per_tensor(q, 0.5, 1, *INT4), (q,))
    with pytest.raises(aotc.Error, match="outside its stated range, -8 to 7"):
        model(q + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_blocks_of_torchao(dtype):
    def program(x):
        results = []
        for mapping, block, (low, high, levels), keeps in [
            ("ASYMMETRIC", [1, 1, 16], INT8, False),
            ("ASYMMETRIC", [1, 2, 4], (0, 15, torch.uint8), True),
            ("SYMMETRIC", list(x.shape), (None, None, torch.int8), True),
            ("SYMMETRIC", [1, 4, 1], UINT8, False),
            ("SYMMETRIC_NO_CLIPPING_ERR", [1, 1, 8], INT4, False),
        ]:
            chosen = ao.choose_qparams_affine(x, mapping, block, levels, low, high, keepdim=keeps)
            q = ao.quantize_affine(x, block, *chosen, levels, low, high)
            results += [
                chosen,
                q,
                ao.dequantize_affine(q, block, *chosen, levels, low, high, dtype),
            ]
        scale = ao.choose_scale_float8(x, [1, 2, 8], hp_value_lb=1e-3)
        q = ao.quantize_affine_float8_non_decomposed(x, scale)
        power = ao.choose_scale_float8(x, [1, 1, 16], torch.float8_e5m2, torch.float8_e8m0fnu)
        return results, power, ao.dequantize_affine_float8_non_decomposed(q, scale, dtype)

    inputs = [seeded(3, 4, 16), seeded(5, 4, 16).abs() * 9, torch.zeros(2, 4, 16)]
    check(program, *[(x.to(dtype),) for x in inputs], dynamic=["?.."], **TO_THE_BIT)


def test_fake_quantizing():
    def program(x, scales, zeros, is_on):
        one, learnt = (scales[:1], zeros[:1]), zeros + 0.6
        return (
            aten.fake_quantize_per_tensor_affine(x, 0.5, 3, -128, 127),
            aten.fake_quantize_per_tensor_affine(x.half(), 0.3, 3, 0, 15),
            aten.fake_quantize_per_tensor_affine(x, 0.01, 0, -(2**15), 2**15 - 1),
            aten.fake_quantize_per_tensor_affine(x, *one, 0, 255),
            aten.fake_quantize_per_tensor_affine_cachemask(x, 0.5, 3, -8, 7),
            aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams(x, *one, is_on, 0, 255),
            aten._fake_quantize_learnable_per_tensor_affine(x, scales[:1], learnt[:1], -8, 7),
            aten.fake_quantize_per_channel_affine(x, scales, zeros, 1, -128, 127),
            aten.fake_quantize_per_channel_affine_cachemask(x, scales, learnt, 1, 0, 255),
            aten._fake_quantize_learnable_per_channel_affine(x, scales, learnt, 1, -8, 7),
            decomposed.fake_quant_per_channel(x.nan_to_num(), scales, zeros, 1, -128, 127),
        )

    def call(is_on):
        x = with_ties(3)
        x[1, 0] = torch.nan
        return (
            x,
            torch.tensor([0.5, 0.3] * 8),
            torch.arange(16).int() % 4 + 1,
            torch.tensor([is_on]),
        )

    # torch cannot trace some of these with a dynamic size.
    check(program, call(1), call(0), **TO_THE_BIT)


class Observed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        make = quantization.FusedMovingAvgObsFakeQuantize
        self.rounders = torch.nn.ModuleList(
            [
                make(averaging_constant=0.25),
                make(quant_min=0, quant_max=127),
                quantization.default_fused_wt_fake_quant(),
                quantization.default_fused_per_channel_wt_fake_quant(),
                make(),
                make(),
            ]
        )

    def forward(self, x):
        return [rounder(x) for rounder in self.rounders]


@pytest.mark.parametrize("is_functional", [False, True])
def test_fused_observers_keep_their_state(is_functional):
    def rows(seed):
        x = seeded(5, 3, seed)[..., :4]
        return torch.stack([x[0], x[1].abs(), -x[2].abs(), x[3] * 1e-4, x[4] * 0])

    module = Observed()
    module(rows(4))
    module.rounders[-1].disable_observer()
    module.rounders[-2].disable_fake_quant()
    program = export(module, (rows(4),))
    model = aotc.compile(program.run_decompositions() if is_functional else program)
    assert_agrees(model, module, [(rows(seed) * seed,) for seed in (5, 6, 7)], rtol=1e-6, atol=0)


def test_integer_arithmetic_of_the_reference_representation():
    def program(x, w, bias):
        image, filters = x.view(-1, 2, 4, 4).short() - 3, w.view(-1, 2, 2, 2)
        sums = out_dtype(aten.linear.default, torch.int32, x.short() - 3, w.short(), None)
        return (
            out_dtype(aten.mm.default, torch.int32, x, w.t()),
            out_dtype(aten.convolution.default, torch.int32, image, filters, None, *window),
            out_dtype(aten.mul.Tensor, torch.int32, sums, 0.013),
            out_dtype(aten.div.Tensor, torch.int32, bias, 0.002),
        )

    window = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    weight = torch.arange(-128, 128, dtype=torch.int8).view(8, 32)
    check(program, (weight[::3].flip(1), weight, seeded(8)))


def test_weights_in_eight_bits_with_their_scales():
    weight = torch.arange(-128, 128, dtype=torch.int8).view(8, 32)
    check(aten._weight_int8pack_mm, (seeded(3, 32), weight, seeded(8) / 128), rtol=1e-5, atol=1e-5)


def test_weights_packed_for_one_processor_are_refused():
    packed = aten._convert_weight_to_int4pack_for_cpu(torch.zeros(16, 32).int(), 1)
    with pytest.raises(aotc.Error, match="packed for the processor.*IntxWeightOnlyConfig"):
        compiled(
            lambda x, scales: aten._weight_int4pack_mm_for_cpu(x, packed, 32, scales),
            (randn(2, 32), randn(1, 16, 2)),
        )
