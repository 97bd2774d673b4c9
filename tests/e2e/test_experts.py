"""Mixtures of experts, however they are spelled. tests/cuda runs these for CUDA too."""

import pytest
import torch
import transformers
import transformers.integrations.moe
from torch import nn, randn
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP
from transformers.models.llama4.modeling_llama4 import Llama4TextMoe
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import aotc
from oracle import assert_close, check, compiled, export

from .test_narrow_weights import float4, float8
from .test_quantize import ERRORS, relative_error, weight_bytes

grouped_mm = torch.ops.transformers.grouped_mm_fallback


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def ends_of(rows, experts):
    """Some experts get no rows, and some rows no expert."""
    return torch.randint(rows + 1, (experts,)).sort().values.int()


class Grouped(nn.Module):
    """Matrices that fill whole panels, that share panels, and that share vectors."""

    def __init__(self, experts=20, dtype=torch.float32, sizes=((128, 64), (48, 96), (21, 7))):
        super().__init__()
        self.stacks = nn.ParameterList(
            (torch.rand(experts, *size) - 0.5).to(dtype) for size in sizes
        )

    def forward(self, x, ends):
        return [grouped_mm(x[:, : w.shape[2]], w.mT, ends) for w in self.stacks]


def grouped_calls(experts, rows=(9, 1, 70), dtype=torch.float32):
    return [(randn(n, 96).to(dtype), ends_of(n, experts)) for n in rows]


@pytest.mark.parametrize(
    ("experts", "dtype"),
    [(1, torch.float32), (20, torch.float32), (3, torch.bfloat16), (3, torch.float64)],
)
def test_each_run_of_rows_meets_its_own_matrix(experts, dtype):
    calls = grouped_calls(experts, (9, 1, 0, 70), dtype)
    one_long_run = torch.tensor([0] * (experts - 1) + [250]).int()
    calls.append((randn(251, 96).to(dtype), one_long_run))
    tolerances = {"atol": 1e-4, "rtol": 1e-4} if dtype == torch.float32 else {}
    model = check(Grouped(experts, dtype), *calls, dynamic=["n.", "."], **tolerances)
    x, ends = calls[0]
    with pytest.raises(aotc.Error, match="offsets of groups must ascend"):
        model(x, ends + 10)


@pytest.mark.parametrize("rows", [1, 5])
def test_matrices_that_are_thin_or_empty(rows):
    module = Grouped(4, sizes=[(1, 9), (9, 1), (0, 9), (9, 0), (70, 9)])
    calls = [(randn(rows, 9), torch.tensor([0, 0, end, end]).int()) for end in (1, 0, rows)]
    check(module, *calls)


def test_the_matrices_may_be_inputs_of_any_size():
    def call(rows, experts, depth, columns):
        return randn(rows, depth), randn(experts, depth, columns), ends_of(rows, experts)

    calls = [call(9, 3, 7, 21), call(1, 2, 150, 80), call(70, 5, 16, 2)]
    check(grouped_mm, *calls, dynamic=["nk", "ekc", "e"], atol=1e-4, rtol=1e-4)


def test_a_matrix_reaches_only_its_own_rows():
    module = Grouped(3)
    for stack in module.stacks:
        stack[1] = torch.nan
    calls = [(randn(2, 96), torch.tensor(ends).int()) for ends in ([1, 1, 2], [0, 1, 1])]
    check(module, *calls, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scheme", ERRORS)
def test_experts_are_quantized(scheme, capfd):
    module, calls = Grouped(), grouped_calls(20, (70, 9))
    model = compiled(module, calls[0], ["n.", "."], quantize=scheme)
    assert "quantized 3 expert layers" in capfd.readouterr().err
    count = sum(stack.numel() for stack in module.stacks)
    columns = sum(stack[:, :, 0].numel() for stack in module.stacks)
    # A column has a scale, and the sum of its codes.
    assert weight_bytes(model) < count * (0.7 if scheme == "int4-weights" else 1.05) + 8 * columns
    for x, ends in calls:
        for got, wanted in zip(model(x, ends), module(x, ends), strict=True):
            assert relative_error(got, wanted) < ERRORS[scheme]
            assert not got[ends[-1] :].any()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_experts_take_a_lower_precision(precision):
    module, (call,) = Grouped(), grouped_calls(20, (30,))
    model = compiled(module, call, precision=precision)
    assert weight_bytes(model) < 2.1 * sum(stack.numel() for stack in module.stacks)
    for got, wanted in zip(model(*call), module(*call), strict=True):
        assert relative_error(got, wanted) < (4e-3 if precision == "bfloat16" else 5e-4)


class Coded(nn.Module):
    """Experts that the model makes from codes: bytes by the column, and 4 bits by the block."""

    def __init__(self):
        super().__init__()
        self.bytes = nn.Buffer(torch.randint(-128, 128, (6, 96, 64), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(6, 96, 1) / 128)
        self.nibbles = nn.Buffer(torch.randint(16, (6, 96, 2, 64), dtype=torch.uint8))
        self.zeros = nn.Buffer(torch.randint(16, (6, 96, 2, 1)).float())
        self.steps = nn.Buffer(torch.rand(6, 96, 2, 1) / 16)

    def forward(self, x, ends, ids):
        by_column = self.bytes * self.scales
        by_block = ((self.nibbles.clamp(0, 15) - self.zeros) * self.steps).flatten(2)
        gathered = torch.bmm(by_block[ids], x[:, :, None])
        return grouped_mm(x[:, :64], by_column.mT, ends), gathered


@pytest.mark.parametrize("rows", [2, 40])
def test_codes_stay_codes(rows):
    module = Coded()
    call = randn(rows, 128), ends_of(rows, 6), torch.randint(6, (rows,))
    model = check(module, call, atol=1e-4, rtol=1e-4)
    assert weight_bytes(model) < 1.15 * (module.bytes.numel() + module.nibbles.numel() * 5 / 8)


class NarrowFloats(nn.Module):
    """MXFP4 in a grouped product, and float8 in one that gives every expert its own rows."""

    def __init__(self):
        super().__init__()
        self.nibbles = nn.Buffer(torch.randint(256, (6, 96, 2, 32), dtype=torch.uint8))
        self.powers = nn.Buffer(2.0 ** torch.randint(-2, 1, (6, 96, 2, 1)).bfloat16())
        self.bytes = nn.Buffer(torch.randint(0x50, (6, 64, 48), dtype=torch.uint8))
        self.scales = nn.Buffer(torch.rand(6, 1, 1))

    def forward(self, x, ends):
        by_block = (float4(self.nibbles) * self.powers.float()).flatten(2)
        by_expert = float8(self.bytes) * self.scales
        return grouped_mm(x, by_block.mT, ends), x.view(6, -1, 64) @ by_expert


def test_narrow_floats_stay_codes():
    module = NarrowFloats()
    model = check(module, (randn(12, 64), ends_of(12, 6)), atol=1e-4, rtol=1e-4)
    assert weight_bytes(model) < 1.15 * (module.bytes.numel() + module.nibbles.numel() * 4.5 / 8)


def test_matrices_are_not_gathered():
    class Gathering(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.Parameter(randn(5, 16, 24))

        def forward(self, x, ids):
            return x @ self.stack[ids]

    calls = [(randn(n, 2, 3, 16), torch.randint(-5, 5, (n, 2))) for n in (4, 1, 30)]
    model = check(Gathering(), *calls, dynamic=["n...", "n."], atol=1e-4, rtol=1e-4)
    with pytest.raises(aotc.Error, match="index 5 is out of range"):
        model(calls[1][0], torch.tensor([[0, 5]]))


def block_of(family, implementation=None):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_experts_per_tok": 2}
    if family == "qwen3":
        config = transformers.Qwen3MoeConfig(num_experts=18, moe_intermediate_size=48, **sizes)
    else:
        kind = transformers.GptOssConfig if family == "gpt-oss" else transformers.Llama4TextConfig
        config = kind(num_local_experts=18, **sizes)
    config._experts_implementation = implementation
    blocks = {"qwen3": Qwen3MoeSparseMoeBlock, "gpt-oss": GptOssMLP, "llama4": Llama4TextMoe}
    block = blocks[family](config).eval()
    for parameter in block.parameters():
        parameter.uniform_(-0.3, 0.3)
    return block


def first_of(results):
    return results[0] if isinstance(results, tuple) else results


def assert_follows(module, calls, dynamic, capfd, **options):
    """As it is, and quantized."""
    exported = export(module, calls[0], dynamic)
    exact = aotc.compile(exported, target="native")
    rounded = aotc.compile(exported, target="native", quantize="int8", **options)
    assert "quantized 2 expert layers (int8)" in capfd.readouterr().err
    for call in calls:
        wanted = first_of(module(*call)).float()
        error = 1e-5 if call[0].dtype == torch.float32 else 0.01
        assert relative_error(first_of(exact(*call)), wanted) < error
        assert relative_error(first_of(rounded(*call)), wanted) < 0.03


@pytest.mark.parametrize(
    ("family", "implementation", "dtype"),
    [
        ("qwen3", "grouped_mm", torch.bfloat16),
        ("qwen3", "batched_mm", torch.float32),
        ("gpt-oss", "grouped_mm", torch.float32),
        ("gpt-oss", "batched_mm", torch.bfloat16),
    ],
)
def test_the_experts_of_transformers(family, implementation, dtype, capfd):
    # The routing is given, since a router in half precision has ties.
    calls = [
        (randn(n, 32).to(dtype), torch.randint(18, (n, 2)), torch.rand(n, 2).to(dtype))
        for n in (5, 1, 40)
    ]
    experts = block_of(family, implementation).experts.to(dtype)
    assert_follows(experts, calls, ["?."] * 3, capfd)


def test_experts_that_are_given_every_row(capfd):
    calls = [(randn(1, n, 32),) for n in (5, 1, 12)]
    assert_follows(block_of("llama4"), calls, [".?."], capfd, keep_float32=["router"])


def test_rows_that_are_gated_off_still_meet_weights_that_are_not_finite():
    block = block_of("llama4")
    block.experts.down_proj[3, 0, 5] = torch.inf
    x = randn(1, 4, 32)
    wanted = block(x)[0]
    assert not wanted[:, 5].isfinite().any()
    assert_close(compiled(block, (x,))(x)[0], wanted, atol=1e-5, rtol=1e-4)


def test_the_report_names_what_stays_in_floats(capfd):
    class Partly(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.kept = nn.Linear(128, 128), nn.Linear(128, 128)
            self.grids = nn.ParameterList(randn(128, 128) for _ in range(2))

        def forward(self, x):
            return self.kept(self.first(x)) * self.grids[0] + self.grids[1]

    compiled(Partly(), (randn(1, 128),), quantize="int8", keep_float32=["kept"])
    assert capfd.readouterr().err.splitlines()[-3:] == [
        "left 1 linear layer (float32) and 2 other weights (float32)",
        "  kept.weight",
        "  grids.{0-1}",
    ]
