"""Models that PT2E or torchao has quantized. tests/cuda runs these for CUDA too."""

import copy
import functools

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torchao import quantization as ao
from torchao.float8.inference import Float8MMConfig
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
from torchao.quantization.pt2e import move_exported_model_to_eval, quantize_pt2e
from torchao.quantization.pt2e.quantizer import arm_inductor_quantizer as arm
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.quantization.pt2e.quantizer import xpu_inductor_quantizer as xpu
from torchao.quantization.quantize_.common import KernelPreference
from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

import aotc
from oracle import assert_close, export


class Perceptron(nn.Module):
    shape = (64,)

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 96), nn.Linear(96, 35, bias=False)
        # A row's greatest magnitude is negative, and so becomes -128.
        self.first.weight.data[:, 0] = -0.25

    def forward(self, x):
        return self.second(self.first(x).relu())


class ResidualNet(nn.Module):
    shape = (3, 9, 10)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.pointwise = nn.Conv2d(16, 16, 1, bias=False)
        self.grouped = nn.Conv2d(16, 24, (3, 2), stride=2, padding=(2, 1), groups=4)
        self.head = nn.Linear(24, 10)

    def forward(self, x):
        x = self.stem(x)
        x = (self.pointwise(functional.hardtanh(self.depthwise(x), 0, 6)) + x).relu()
        x = self.grouped(functional.max_pool2d(x, 2))
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class TransformerBlock(nn.Module):
    shape = (3, 32)

    def __init__(self):
        super().__init__()
        self.norm, self.mix, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.feed = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        query, key, value = self.mix(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attended = (query @ key.transpose(-1, -2) / 4).softmax(-1) @ value
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


def batch_of(kind, size):
    return torch.randn(size, *kind.shape, generator=torch.Generator().manual_seed(size))


def fresh(kind, seed=0):
    torch.manual_seed(seed)
    return kind().eval()


def traced(module, kind):
    return export(module, (batch_of(kind, 4),), ["?" + "." * len(kind.shape)])


def assert_within_rounding(model, module, kind, rounds_activations=True):
    """A sum that differs in its last bits may move one activation by a step, and with it whatever
    follows in that sample. So a few samples may be off, by at most a step of the result's 255."""
    errors = []
    for size in (4, 2, 33):
        x = batch_of(kind, size)
        with torch.no_grad():
            expected = module(x)
        errors += ((model(x) - expected).flatten(1).abs().amax(1) / expected.abs().max()).tolist()
    moved = [error for error in errors if not error < 1e-5]
    assert len(moved) <= (3 if rounds_activations else 0), moved
    assert all(error < 2 / 255 for error in moved), moved


# PT2E.

QUANTIZERS = {
    "x86": (x86.X86InductorQuantizer, x86.get_default_x86_inductor_quantization_config),
    "arm": (arm.ArmInductorQuantizer, arm.get_default_arm_inductor_quantization_config),
    "xpu": (xpu.XPUInductorQuantizer, xpu.get_default_xpu_inductor_quantization_config),
}


def prepared(kind, vendor="x86", **options):
    make, configure = QUANTIZERS[vendor]
    quantizer = make()
    quantizer.set_global(configure(**options))
    trains = options.get("is_qat", False)
    prepare = quantize_pt2e.prepare_qat_pt2e if trains else quantize_pt2e.prepare_pt2e
    module = prepare(traced(fresh(kind).train(trains), kind).module(), quantizer)
    module(batch_of(kind, 16))
    return module


@functools.cache
def converted(kind, vendor="x86", **options):
    module = quantize_pt2e.convert_pt2e(prepared(kind, vendor, **options))
    move_exported_model_to_eval(module)
    return module, traced(module, kind)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Perceptron, {}),
        (Perceptron, {"is_dynamic": True}),
        (Perceptron, {"reduce_range": True}),
        (Perceptron, {"vendor": "arm"}),
        pytest.param(Perceptron, {"vendor": "xpu"}, marks=pytest.mark.slow),
        (Perceptron, {"is_qat": True}),
        (ResidualNet, {}),
        # torchao takes that long to find the batch norm.
        pytest.param(ResidualNet, {"is_qat": True}, marks=pytest.mark.slow),
        (TransformerBlock, {}),
    ],
    ids=lambda x: getattr(x, "__name__", None) or "-".join(map(str, [*x, *x.values()])),
)
def test_pt2e(kind, options):
    module, program = converted(kind, **options)
    assert any("quantized_decomposed" in str(node.target) for node in program.graph.nodes)
    assert_within_rounding(aotc.compile(program), module, kind)


def test_pt2e_decomposed_and_without_its_float_weights():
    module, program = converted(Perceptron)
    state = module.state_dict()
    levels = {name: x for name, x in state.items() if x.dtype == torch.int8}
    assert min(x.min() for x in levels.values()) == -128
    model = aotc.compile(program.run_decompositions())
    assert_within_rounding(model, module, Perceptron)

    # What is not needed to make the artifact's weights is not among them.
    other = copy.deepcopy(module)
    for name in levels:
        other.get_buffer(name).bitwise_not_()
    needed = {n: x for n, x in other.state_dict().items() if not n.endswith(".weight")}
    model.load_weights(needed)
    assert_within_rounding(model, other, Perceptron)


def test_a_model_that_is_still_being_trained_for_quantization():
    module = prepared(Perceptron, is_qat=True)
    for part in module.modules():
        if hasattr(part, "disable_observer"):
            part.disable_observer()
    assert_within_rounding(aotc.compile(traced(module, Perceptron)), module, Perceptron)


# torchao's tensor subclasses.

GROUPS = ao.PerGroup(16)
WEIGHTS_ONLY = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int8-groups": ao.Int8WeightOnlyConfig(granularity=GROUPS),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, GROUPS),
    "int3-asymmetric": ao.IntxWeightOnlyConfig(torch.int3, GROUPS, ao.MappingType.ASYMMETRIC),
    "float8": ao.Float8WeightOnlyConfig(),
}
CONFIGS = WEIGHTS_ONLY | {
    "int8-dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    "int8-asymmetric": ao.Int8DynamicActivationInt8WeightConfig(
        act_mapping_type=ao.MappingType.ASYMMETRIC
    ),
    "int8-int4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
}


def quantized(kind, form, seed=0):
    module = fresh(kind, seed)
    ao.quantize_(module, CONFIGS[form])
    return module


@pytest.mark.parametrize("form", CONFIGS)
def test_torchao_from_an_archive_and_with_other_weights(form, tmp_path):
    module, rounds = quantized(Perceptron, form), form not in WEIGHTS_ONLY
    torch.export.save(traced(module, Perceptron), tmp_path / "model.pt2")
    model = aotc.compile(tmp_path / "model.pt2")
    assert_within_rounding(model, module, Perceptron, rounds)
    other = quantized(Perceptron, form, seed=1)
    model.load_weights(other.state_dict())
    assert_within_rounding(model, other, Perceptron, rounds)
    save_file(flatten_tensor_state_dict(module.state_dict())[0], tmp_path / "first.safetensors")
    model.load_weights(tmp_path / "first.safetensors")
    assert_within_rounding(model, module, Perceptron, rounds)
    with pytest.raises(aotc.Error, match="missing: 'first.weight.qdata'"):
        model.load_weights(fresh(Perceptron).state_dict())


@pytest.mark.parametrize("form", ["int8-int4", "float8"])
def test_torchao_decomposed(form):
    module = quantized(Perceptron, form)
    model = aotc.compile(traced(module, Perceptron).run_decompositions())
    assert_within_rounding(model, module, Perceptron, form not in WEIGHTS_ONLY)


def test_torchao_from_a_module():
    # Symmetric scales put a row's extreme at ±127.5, where the last bit decides each time.
    module = quantized(TransformerBlock, "int8-asymmetric")
    example, shapes = (batch_of(TransformerBlock, 4),), [{0: torch.export.Dim.AUTO}]
    model = aotc.compile(module, example, dynamic_shapes=shapes)
    assert_within_rounding(model, module, TransformerBlock)


def test_float8_activations():
    """`quantize_` makes these only where there is a GPU."""
    module, rows = fresh(Perceptron), ao.PerRow()
    weight = ao.Float8Tensor.from_hp(
        module.first.weight,
        granularity=rows,
        mm_config=Float8MMConfig(),
        kernel_preference=KernelPreference.TORCH,
        act_quant_kwargs=QuantizeTensorToFloat8Kwargs(granularity=rows),
    )
    module.first.weight = nn.Parameter(weight, requires_grad=False)
    assert_within_rounding(aotc.compile(traced(module, Perceptron)), module, Perceptron, False)


def test_a_quantized_table_within_a_subgraph():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(20, 32), nn.Linear(32, 20, bias=False)
            ao.quantize_(self.table, CONFIGS["int4"], lambda *_: True)
            self.head.weight = self.table.weight

        def forward(self, ids):
            with torch.no_grad():
                return self.head(self.table(ids))

    module, ids = Tied(), torch.tensor([[3, 19, 0]])
    assert_close(aotc.compile(module, (ids,))(ids), module(ids), rtol=1e-5, atol=1e-4)


class Wrapped(nn.Module):
    def __init__(self, use):
        super().__init__()
        pairs = [TwoTensor(torch.randn(3), torch.randn(3)) for _ in range(2)]
        self.pairs, self.use = nn.Parameter(TwoTensor(*pairs)), use

    def forward(self, x):
        return x * self.use(self.pairs)


def test_nested_subclasses_are_read_and_whole_ones_refused():
    x = torch.randn(3)
    module = Wrapped(lambda pairs: pairs.a.b - pairs.b.a)
    assert_close(aotc.compile(module, (x,))(x), module(x))
    with pytest.raises(aotc.Error, match=r"aten.mul.Tensor: it takes .*TwoTensor whole"):
        aotc.compile(Wrapped(lambda pairs: pairs), (x,))
