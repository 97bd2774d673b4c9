"""Products of 8 bits, activations as epilogues, and matrices whose sides are not aligned."""

import copy
import math
import re

import pytest
import torch
import torch.nn.functional as F
import torchao.quantization as ao
import transformers
from tests.cuda.kit.accuracy import error_of
from tests.cuda.kit.narrow import Gated, Quantized, quantized
from torch import nn, randn
from torchao.float8.inference import Float8MMConfig
from torchao.quantization.quantize_.common import KernelPreference
from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

import aotc
from oracle import assert_close, export, launches

KINDS = ["fp8", "int8"]
FEATURE = "cuda-extended-matmul"


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def build(gpu, tmp_path_factory):
    """Gives the model, and the kind and the extents of each launch."""

    def build(program, *example, dynamic=None, **options):
        dump = tmp_path_factory.mktemp("dump")
        options |= {"device": "cuda", "target": "sm_89", "dump": dump}
        model = aotc.compile(export(program, example, dynamic), **options)
        return model, launches(next(dump.glob("*-run.schedule")).read_text())

    return build


def kinds_of(steps):
    return [kind for kind, _ in steps]


def is_extended(model):
    return FEATURE in model.metadata()["required_features"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_has_the_arithmetic_of_torchs_operators(build, libraries, kind):
    """The inputs span all exponents of the codes, and there are columns left over."""
    module = nn.Linear(48, 37)
    x = randn(35, 48) * torch.logspace(-6, 0, 48) * torch.logspace(-20, 20, 35)[:, None]
    module.weight.data *= torch.logspace(3, 0, 48)
    module.weight.data[5] = module.bias.data[:] = x[7] = 0
    model, _ = build(module, x, dynamic=["n."], quantize=kind)
    wanted = Quantized(module, kind)(x)
    sizes = wanted.abs().amax(1, keepdim=True).clamp(min=1e-35)
    for rows in 0, 1, 35:
        assert_close(model(x[:rows]) / sizes[:rows], (wanted / sizes)[:rows], rtol=0, atol=1e-5)
    x[1, 0], x[2, 9], x[3, 47], x[4, 4] = torch.nan, torch.inf, -torch.inf, -torch.nan
    assert [int(row.isfinite().sum()) for row in model(x[:6])] == [37, 0, 0, 0, 0, 37]


def test_rows_round_to_even_at_each_float8_number(build):
    numbers = torch.arange(0x7F, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    ties = (numbers[1:] + numbers[:-1]) / 2
    x = torch.cat([numbers, ties, ties * 1.0001, ties * 0.9999, torch.zeros(7)])
    x = torch.cat([x, -x]).view(32, 32)
    x = torch.cat([x, torch.full([32, 16], 448.0)], 1)
    module = nn.Linear(48, 48, bias=False)
    module.weight.copy_(448 * torch.eye(48))
    model, _ = build(module, x, quantize="fp8")
    assert torch.equal(model(x), 448 * x.to(torch.float8_e4m3fn).float())


@pytest.mark.parametrize(
    ("kind", "dtype", "precision"),
    [
        ("fp8", torch.bfloat16, None),
        ("int8", torch.float16, None),
        ("fp8", torch.float, "bfloat16"),
    ],
)
def test_one_loop_lies_between_two_products(build, kind, dtype, precision):
    """It scales the sums, and does the residual, the norm or the gate, and the next codes."""
    module, x = Gated(32, 80, layers=2), randn(2, 11, 32)
    exact, theirs = module(x), quantized(module, kind)(x)
    model, steps = build(module.to(dtype), x.to(dtype), quantize=kind, precision=precision)
    assert [kind == "matmul" for kind in kinds_of(steps)] == [False, True] * 4 + [False]
    assert error_of(model(x.to(dtype)), exact) < 1.3 * error_of(theirs, exact)
    assert not any(product.own_runs for product in model.info().products)


def test_a_gpu_without_float8_gives_the_same_from_the_ptx(build, gpu):
    module, x = nn.Linear(32, 16), randn(20, 32)
    gpu["capability"] = 80
    model, _ = build(module, x, quantize="fp8")
    assert_close(model(x), Quantized(module, "fp8")(x))
    assert [product.own_runs for product in model.info().products] == [1]


@pytest.mark.parametrize(("rows", "depth"), [(16, 32), (40, 24)])
def test_inputs_stay_floats_if_they_are_few_or_unaligned(build, rows, depth):
    module, x = nn.Linear(depth, 16), randn(rows, depth)
    model, _ = build(module, x, quantize="fp8")
    rounded = Quantized(module, "fp8")
    wanted = F.linear(x, rounded.codes.float() * rounded.scales, module.bias)
    assert_close(model(x), wanted)
    assert not is_extended(model)
    # So they do on a CPU, however many they are.
    assert_close(aotc.compile(module, (x,), quantize="fp8", target="native")(x), wanted)


def test_the_targets_of_float8(gpu):
    module, x = nn.Linear(16, 16), randn(1, 16)
    model = aotc.compile(module, (x,), device="cuda", quantize="fp8")
    assert model.metadata()["cuda_targets"] == ["sm_89", "sm_90"]
    with pytest.raises(aotc.Error, match="sm_86 cannot multiply float8"):
        aotc.compile(module, (x,), device="cuda", target="sm_86,sm_90", quantize="fp8")
    module.weight[3, 3] = torch.inf
    with pytest.raises(aotc.Error, match="'weight' has a value that is not finite"):
        aotc.compile(module, (x,), device="cuda", target="sm_90", quantize="fp8")


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoder_stores_its_weights_once(gpu, kind):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=130, num_hidden_layers=1, tie_word_embeddings=True, **sizes
    )
    module, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(130, (1, 21))
    exact = module(ids).logits
    model = aotc.compile_decoder(module, capacity=32, device="cuda", target="sm_89", quantize=kind)
    assert model.metadata()["weights"]["bytes"] < 1.1 * module.num_parameters()
    first = model.run("prefill", ids[:, :20], torch.tensor([0]))["logits"]
    second = model.run("decode", ids[:, 20:], torch.tensor([20]))["logits"]
    assert error_of([first[:, -1], second[:, -1]], [exact[:, 19], exact[:, 20]]) < 0.1
    assert is_extended(model)


def test_calibration_evens_out_the_channels_and_keeps_nan(build):
    module, sizes = nn.Sequential(nn.Linear(64, 32)), torch.ones(64)
    sizes[7] = 60
    module[0].weight.data /= sizes
    x, samples = randn(40, 64) * sizes, [randn(40, 64) * sizes for _ in range(8)]
    plain, _ = build(module, x, quantize="int8")
    model, _ = build(module, x, quantize="int8", calibration=samples)
    assert error_of(model(x), module(x)) < 0.5 * error_of(plain(x), module(x))
    assert error_of(model(100 * x), module(100 * x)) < 0.5 * error_of(plain(x), module(x))
    x[3, 3] = torch.nan
    assert model(x)[3].isnan().all()


def test_a_bound_on_the_error_counts_the_rounding_of_inputs(build):
    """The weights alone would lose 0.026, and with the inputs a layer loses 0.036."""
    module, x = nn.Sequential(nn.Linear(64, 64, bias=False)), randn(200, 64)
    with pytest.raises(aotc.Error, match="--max-error|no layer"):
        build(module, x, quantize="fp8", calibration=[x], max_error=0.03)
    model, _ = build(module, x, quantize="fp8", calibration=[x], max_error=0.04)
    assert 0.03 < error_of(model(x), module(x)) < 0.04
    with pytest.raises(aotc.Error, match="no effect on fp8 without --max-error"):
        build(module, x, quantize="fp8", calibration=[x])


def test_verify_allows_for_float8(gpu, cli, tmp_path):
    archive, artifact = tmp_path / "model.pt2", tmp_path / "model.so"
    torch.export.save(export(Gated(32, 48, layers=1), (randn(20, 32),)), archive)
    cli("export", archive, "--device=cuda", "--target=sm_89", "--quantize=fp8", "-o", artifact)
    assert re.search("float8 +float8-dynamic", cli("inspect", artifact).stdout)
    assert cli("verify", artifact, "--against", archive).returncode == 0


@pytest.mark.parametrize("granularity", [ao.PerRow(), ao.PerTensor()], ids=["row", "tensor"])
def test_torchaos_float8_activations(build, libraries, granularity):
    module, x = nn.Linear(32, 48), randn(2, 13, 32)
    weight = ao.Float8Tensor.from_hp(
        module.weight,
        granularity=granularity,
        mm_config=Float8MMConfig(),
        kernel_preference=KernelPreference.TORCH,
        act_quant_kwargs=QuantizeTensorToFloat8Kwargs(granularity=granularity),
    )
    module.weight = nn.Parameter(weight, requires_grad=False)
    model, steps = build(module, x)
    assert_close(model(x), module(x))
    assert is_extended(model)
    assert len(steps) == 3 or isinstance(granularity, ao.PerTensor)


@pytest.mark.parametrize(
    ("kind", "config"), [("fp8", ao.Float8WeightOnlyConfig()), ("int8", ao.Int8WeightOnlyConfig())]
)
def test_a_model_keeps_its_own_codes_and_the_option_rounds_its_inputs(build, kind, config):
    module, x = nn.Sequential(nn.Linear(32, 48)), randn(20, 32)
    ao.quantize_(module, config)
    model, _ = build(module, x)
    assert not is_extended(model)
    model, _ = build(module, x, quantize=kind)
    assert is_extended(model)
    assert error_of(model(x), module(x)) < {"fp8": 0.035, "int8": 0.007}[kind]


def test_operands_that_are_both_arguments(build, libraries):
    def program(a, b, scale):
        floats = [x.view(torch.float8_e4m3fn) for x in (a, b)]
        scaled = torch._scaled_mm(floats[0], floats[1].T, scale, scale, out_dtype=torch.float32)
        return scaled, torch._int_mm(a, b.T.contiguous())

    a, b = (torch.randint(-128, 127, (rows, 32), dtype=torch.int8) for rows in (19, 16))
    a[a == -1] = b[b == -1] = -128
    a[4, 4] = b[5, 5] = 0x7F
    inputs = a, b, torch.tensor(2.0**-8)
    model, _ = build(program, *inputs)
    assert_close(model(*inputs), program(*inputs), rtol=0, atol=1e-5)
    assert [product.library for product in model.info().products] == ["cuBLASLt"] * 2


SLOPE = math.sqrt(2 / math.pi)
GELUS = {
    "operator": lambda x: F.gelu(x, approximate="tanh"),
    "power": lambda x: 0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.044715 * x.pow(3.0)))),
    "factored": lambda x: x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
}
OTHERS = {
    "erf": F.gelu,
    "another cube": lambda x: 0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.045 * x.pow(3.0)))),
    "relu": F.relu,
}


class Activated(nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = list(functions)
        self.layers = nn.ModuleList(nn.Linear(8, 24, bias=n != 0) for n in range(len(functions)))

    def forward(self, inputs):
        parts = zip(self.functions, self.layers, inputs, strict=True)
        return [
            f(layer(x).view(2, 5, 24) if n else layer(x)) for n, (f, layer, x) in enumerate(parts)
        ]


@pytest.mark.parametrize("precision", [None, "float16"])
def test_gelu_with_tanh_is_an_epilogue(build, libraries, precision):
    module, inputs = Activated(GELUS.values()), [4 * randn(10, 8) for _ in GELUS]
    inputs[0][3, 3] = inputs[1][4, 4] = torch.nan
    if not precision:
        module, inputs = module.half(), [x.half() for x in inputs]
    model, steps = build(module, inputs, precision=precision)
    wanted = copy.deepcopy(module).float()([x.float() for x in inputs])
    assert_close([y.float() for y in model(inputs)], wanted, rtol=2e-3, atol=4e-3)
    assert is_extended(model)
    if not precision:
        # Two of the results are copied for their shape.
        assert len(steps) <= 5


@pytest.mark.parametrize(("functions", "dtype"), [(OTHERS, torch.half), (GELUS, torch.float)])
def test_nothing_else_is(build, functions, dtype):
    module = Activated(functions.values()).to(dtype)
    inputs = [randn(10, 8, dtype=dtype) for _ in functions]
    model, _ = build(module, inputs)
    assert not is_extended(model)


def test_a_large_product_is_aligned(build):
    class Residual(nn.Linear):
        def forward(self, x, y):
            return super().forward(x) + y

    module, x, y = Residual(1027, 1029).half(), randn(128, 1027).half(), randn(128, 1029).half()
    model, steps = build(module, x, y, dynamic=["n.", "n."])
    sides = [re.findall(r"\d+", extents)[-2:] for kind, extents in steps if kind == "matmul"]
    assert sides == [["1024", "1032"], ["8", "1032"]]
    x, y = x[:3].clone(), y[:3].clone()
    x[1, -1] = torch.inf
    assert_close(model(x, y).float(), module.float()(x.float(), y.float()), rtol=2e-3, atol=2e-3)
