"""Each family of generated kernels, at sizes around vectors, warps, tiles and blocks."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.utils._pytree import tree_leaves

import aotc
from e2e import test_kernels as families
from oracle import assert_close, check, compiled, export, launches, schedule_of

pytestmark = pytest.mark.usefixtures("compile_for_gpu")
HALVES = [torch.float16, torch.bfloat16]


def ptx_of(exported, folder):
    model = aotc.compile(exported, dump=folder)
    return model, next(folder.glob("*.ptx")).read_text()


def kernel_in(ptx, kind):
    return re.search(rf"(?ms)\.entry forward_{kind}_\d+\(.*?^}}", ptx)[0]


def assert_rounds_like(actual, exact, dtype, roundings=2):
    """Within a few roundings to `dtype` of the largest exact value."""
    for got, wanted in zip(tree_leaves(actual), tree_leaves(exact), strict=True):
        assert got.dtype == dtype
        bound = roundings * torch.finfo(dtype).eps * max(float(wanted.abs().max()), 1e-3)
        assert_close(got.double(), wanted.double(), rtol=0, atol=bound)


def run_family(family, is_wanted):
    exported, calls, expected = families.prepared(family)
    model = aotc.compile(exported)
    for args, wanted in zip(calls, expected, strict=True):
        if is_wanted(*args):
            families.assert_near(model(*args), wanted)


@pytest.mark.parametrize("family", ["loops", "reductions", "ordered"])
def test_loops_with_any_sizes(family):
    run_family(family, lambda x, y: x.numel() < 50_000)


def test_float32_attention_with_any_sizes():
    run_family("attention", lambda q, k, v, mask: q.shape[2] < 200)


@pytest.mark.parametrize("family", ["linear", "matmul", "convolution"])
def test_products_with_any_sizes(family, libraries):
    run_family(family, lambda x, *_: family != "linear" or x.shape[0] in (0, 1, 19, 64, 65))


@pytest.mark.parametrize("dtype", [torch.float32, *HALVES])
def test_rows_of_fixed_sizes(dtype):
    def f(*xs):
        return [
            (x.softmax(1), F.layer_norm(x, x.shape[1:]), x.sum(1), x.mean(0), x.amax(1), x.t() * 2)
            for x in xs
        ]

    shapes = [(5, 16), (3, 24), (70, 200), (600, 72), (2, 768), (2, 4104), (1, 40_000)]
    args = tuple(randn(shape).to(dtype) for shape in shapes)
    actual = aotc.compile(export(f, args))(*args)
    assert_rounds_like(actual, f(*(x.double() for x in args)), dtype, 2 if dtype in HALVES else 30)


def test_a_norm_reads_its_row_once_in_whole_vectors(tmp_path):
    def f(x, y):
        return F.layer_norm(x + y, [1024])

    args = randn(2, 1024).half(), randn(2, 1024).half()
    model, ptx = ptx_of(export(f, args, ["n.", "n."]), tmp_path)
    assert_rounds_like(model(*args), f(*(x.double() for x in args)), torch.float16)
    kernel = kernel_in(ptx, "reduce")
    loads, stores = (re.findall(rf"{kind}\.global\S*", kernel) for kind in ("ld", "st"))
    vectors = [access for access in loads if not access.endswith("16")]
    assert len(loads) - len(vectors) == 2, "the pivot is one element of each operand"
    assert len(vectors) == 2 * len(stores)
    assert all(re.search(r"\.v4\.[bu]32$", access) for access in vectors + stores)
    assert "shfl.sync" in kernel


def test_a_transpose_goes_through_shared_memory(tmp_path):
    def f(x, y):
        return x.transpose(1, 2).contiguous() + y

    args = randn(2, 45, 70), randn(45)
    model, ptx = ptx_of(export(f, args), tmp_path)
    assert_close(model(*args), f(*args))
    assert "st.shared" in kernel_in(ptx, "loop")


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int16, torch.uint8]
)
def test_long_scatters_lose_no_update(dtype):
    def f(base, ids, values):
        return (
            base.index_add(0, ids, values),
            base.scatter_reduce(0, ids[:, None].expand_as(values), values, "amax"),
            base.index_copy(0, torch.arange(40).flip(0) + ids[0] * 0, values[:40]),
        )

    # Small whole numbers, whose sums are exact in any order.
    def operands(count):
        ids = torch.randint(50, (count,))
        return torch.zeros(50, 3, dtype=dtype), ids, torch.randint(4, (count, 3)).to(dtype)

    check(f, operands(700), rtol=0, atol=0)


def test_a_few_writes_to_one_place_keep_their_order():
    def f(base, ids, values):
        return base.index_put((ids,), values)

    calls = [(randn(4, 40), torch.randint(4, (n,)), randn(n, 40)) for n in (9, 32, 1, 0)]
    check(f, *calls, dynamic=["..", "n", "n."], rtol=0, atol=0)


def test_long_scans_and_sorts():
    def f(x, counts):
        return x.cummax(1), counts.cumsum(1), x.sort(stable=True), (x > 1).nonzero()

    calls = [(randn(2, n).mul(4).round(), torch.randint(9, (2, n))) for n in (700, 2, 1025, 2100)]
    calls[0][0][0, 300] = torch.nan
    check(f, *calls, dynamic=[".n", ".n"])


def test_joining_more_tensors_than_a_kernel_takes():
    check(lambda *parts: torch.cat(parts, 1), tuple(randn(2, 1 + n % 2) for n in range(520)))


def test_a_bad_index_writes_nothing_to_an_input():
    def f(table, ids, total):
        total.add_(table[ids].sum())
        table[ids] = 0.0
        return total * 2

    model = aotc.compile(export(f, (randn(1, 8), torch.tensor([0, 0]), randn(()))))
    table, total = torch.ones(1, 8), torch.ones(())
    for bad in (1, -2, 2**40):
        with pytest.raises(aotc.Error, match=f"index {bad} is out of range"):
            model(table, torch.tensor([0, bad]), total)
        assert table.sum() == 8 and total == 1


def attentions(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    return (
        attend(q, k, v, is_causal=True, enable_gqa=True),
        attend(q, k, v[..., :5], attn_mask=mask > 0, enable_gqa=True),
        attend(q[:, :2, :, 1:21], k[..., 1:21], v, attn_mask=mask * 4, scale=0.3),
    )


@pytest.mark.parametrize("dtype", HALVES)
def test_attention_on_tensor_cores(dtype, tmp_path):
    def operands(n, m):
        shapes = [(1, 4, n, 72), (1, 2, m, 72), (1, 2, m, 72), (n, m)]
        return tuple(randn(shape).to(dtype) for shape in shapes)

    calls = [
        operands(*size) for size in [(9, 11), (1, 1), (17, 64), (64, 65), (130, 129), (3, 200)]
    ]
    model, ptx = ptx_of(export(attentions, calls[0], ["..?.", "..?.", "..?.", "??"]), tmp_path)
    assert "mma.sync" in kernel_in(ptx, "attention")
    for args in calls:
        assert_rounds_like(model(*args), attentions(*(x.double() for x in args)), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_deepest_heads(dtype):
    args = tuple(randn(1, 1, n, 256).to(dtype) for n in (20, 70, 70))
    model = aotc.compile(export(F.scaled_dot_product_attention, args))
    exact = F.scaled_dot_product_attention(*(x.double() for x in args))
    assert_rounds_like(model(*args), exact, dtype, 2 if dtype in HALVES else 30)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_splits_the_keys(dtype):
    def f(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    def operands(keys):
        mask = torch.zeros(4, 1, 1, keys)
        mask[1, ..., keys // 5 :] = -torch.inf
        mask[2] = -torch.inf
        mask[3] = torch.finfo(dtype).min
        tensors = [randn(4, 2, 1, 32), randn(4, 1, keys, 32), randn(4, 1, keys, 32), mask]
        return tuple(x.to(dtype) for x in tensors)

    model, schedule = schedule_of(export(f, operands(300), ["....", "..n.", "..n.", "...n"]))
    assert [kind for kind, _ in launches(schedule)] == ["attention"]
    for args in map(operands, (1, 129, 700)):
        exact = f(*(x.double() for x in args))
        assert_rounds_like(model(*args), exact, dtype, 2 if dtype in HALVES else 30)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("keys", [40, 400])
def test_decoding_heads_share_their_keys(gpu, dtype, keys):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    args = tuple(randn(9, *sizes, 16).to(dtype) for sizes in [(6, 1), (2, keys), (2, keys)])
    model = aotc.compile(export(f, args))
    with gpu.metering() as made:
        result = model(*args)
    assert_rounds_like(result, f(*(x.double() for x in args)), dtype, 2 if dtype in HALVES else 30)
    assert made[0].busy_blocks == made[0].blocks == 9 * 2 * (1 if keys == 40 else 7)


class Block(nn.Module):
    """Every epilogue that a library is given, and some that it must not be."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(8, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 16, 2, padding="same", groups=2, bias=False)
        self.norm = nn.BatchNorm2d(16).eval()
        nn.init.uniform_(self.norm.running_mean, -1, 1)
        nn.init.uniform_(self.norm.running_var, 0.5, 2)
        self.along_time = nn.Conv1d(16, 6, 3, stride=2)
        self.in_space = nn.Conv3d(2, 3, (2, 1, 3), padding=(1, 0, 0))
        self.branches = nn.ModuleList(
            [nn.Linear(9, 9), nn.Linear(9, 70, bias=False), nn.Linear(9, 3)]
        )
        self.out = nn.Linear(70, 9)

    def forward(self, x):
        y = self.first(x).relu()
        y = (self.norm(self.second(y)) + y).relu()
        rows = y[:, 0].clone()
        a, b, c = (layer(rows) for layer in self.branches)
        products = self.out(b) + a, c.relu(), a @ a.transpose(1, 2) * 0.1, a.transpose(1, 2) @ b
        return y, self.along_time(y[:, :, 0]), self.in_space(x.unflatten(1, (2, 4))), products


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *HALVES])
def test_epilogues_and_merged_layers(dtype, libraries):
    module, x = Block().to(dtype), randn(3, 8, 7, 9).to(dtype)
    model, schedule = schedule_of(export(module, (x[:2],), ["n..."]))
    kinds = [kind for kind, _ in launches(schedule)]
    # The loop pads unevenly, which cuDNN cannot.
    assert kinds[1:4] == ["convolution", "loop", "convolution"] and kinds.count("matmul") == 4
    actual = model(x)
    with torch.no_grad():
        assert_rounds_like(actual, module.double()(x.double()), dtype, 3 if dtype in HALVES else 30)


def test_a_float32_sum_is_not_stored_in_a_half_models_precision(libraries):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.half_part = nn.Sequential(nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8)).half()
            self.wide_part = nn.Conv2d(1, 8, 1, bias=False)

        def forward(self, x, z):
            wide = self.wide_part(z)
            return self.half_part(x) + wide

    module = Mixed().eval().requires_grad_(False)
    args = randn(2, 4, 5, 5).half(), torch.full((2, 1, 5, 5), 1e7)
    model = compiled(module, args, precision="bfloat16")
    assert_close(model(*args), module(*args), rtol=3 * 2**-8, atol=0)  # Three roundings.


def test_a_mask_is_not_taken_for_a_bias_that_beta_turns_off(libraries):
    weight, mask = randn(8, 16).half().float(), torch.tensor([0, -1e9] * 8)

    def program(x):
        return torch.addmm(mask, x, weight, beta=0) + mask

    x = randn(4, 8).half().float()
    actual = compiled(program, (x,), precision="float16")(x)
    assert_close(actual, program(x), rtol=2**-10, atol=1e-6)


def test_nan_passes_through_a_fused_relu(libraries):
    module = nn.Sequential(nn.Conv2d(4, 8, 1), nn.ReLU(), nn.Linear(5, 5), nn.ReLU())
    x = randn(1, 4, 3, 5)
    x[0, 0, 1, 1] = torch.nan
    check(module, (x,))


def test_products_of_integers():
    def f(a, b, image, weight):
        return a @ b, a.to(torch.int8) @ b.to(torch.int8), F.conv2d(image, weight, padding=1)

    shapes = [(2, 70, 33), (33, 65), (1, 3, 9, 9), (4, 3, 3, 3)]
    check(f, tuple(torch.randint(-99, 99, shape) for shape in shapes))


def test_products_of_weights_are_prepared_on_the_cpu():
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Parameter(randn(8, 2)), nn.Parameter(randn(2, 6))

        def forward(self, x):
            return x @ (self.down @ self.up)

    module, x = Adapted(), randn(5, 8)
    model, schedule = schedule_of(export(module, (x,)))
    assert [kind for kind, _ in launches(schedule)] == ["matmul"]
    assert_close(model(x), module(x).detach())
