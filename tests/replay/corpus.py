"""Small models that between them reach every pass and every kind of kernel.

A change to this file has the archives written again.
"""

import json
import warnings

import torch
import torch.nn.functional as F
from torch import nn, randint, randn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import aotc.ops
from oracle import export

OTHER_CPUS = ["x86-64-v2", "aarch64"]
NARROWED = ["cpu-bfloat16", "cuda-bfloat16", "cuda-tf32"]
HALF = ["cpu-float16", "cuda-float16"]
QUANTIZED = ["cpu-int8", "cpu-bytes", "cpu-int4", "cuda-int8", "cuda-int4"]
SCHEMA = "replay::shift_(Tensor(a!) x, Tensor by, float step=0.5) -> ()"
MANIFEST = """
shared-state = ["total"]

[entries.step]
archive = "step.pt2"
variants = [{ args_0 = [1, 32] }]

[entries.peek]
archive = "peek.pt2"
"""

CASES = {}


def case(*variants):
    """Adds a function that gives a program, or that takes a folder to fill and gives a command."""

    def add(make):
        CASES[make.__name__] = make, ["cpu", "cuda", *variants]
        return make

    return add


class Model(nn.Module):
    """Calls `function` with itself and the inputs. The tensors among `parts` are its buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Buffer(part) if torch.is_tensor(part) else part)
        self.eval().requires_grad_(False)

    def forward(self, *args):
        return self.function(self, *args)


def exported(function, example, dynamic, dtype=torch.float32, **parts):
    """`dynamic` has a string for each input, with a letter for each dimension that may vary."""
    model = Model(function, **parts).to(dtype)
    example = tuple(x.to(dtype) if x.is_floating_point() else x for x in example)
    shapes = dynamic and [
        tuple({d: Dim.DYNAMIC for d, letter in enumerate(x) if letter != "."} for x in dynamic)
    ]
    return export(model, example, shapes)


def normed(inputs, outputs, kernel, **options):
    norm = nn.BatchNorm2d(outputs)
    for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(tensor, 0.5, 1.5)
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(conv, norm)


@case(*OTHER_CPUS, *NARROWED, *HALF, *QUANTIZED, "both-devices")
def linear():
    def f(m, x):
        return m.last(m.first(x).relu()) + x

    first, last = nn.Linear(64, 100), nn.Linear(100, 64, bias=False)
    return exported(f, [randn(5, 64)], ["n."], first=first, last=last)


@case("cpu-bfloat16", *QUANTIZED)
def gated_mlp_one_row():
    def f(m, x):
        return m.down(F.silu(m.gate(x)) * m.up(x))

    gate, up = (nn.Linear(64, 160, bias=False) for _ in range(2))
    return exported(f, [randn(1, 64)], None, gate=gate, up=up, down=nn.Linear(160, 64))


@case("cpu-bfloat16", "cuda-bfloat16")
def matmuls():
    def f(a, b, c, v):
        return torch.baddbmm(c, a, b, alpha=0.5), a.mT @ c, a[0] @ v, a[:, :2, :3] @ b[:, :3, :2]

    return export(f, (randn(3, 40, 48), randn(3, 48, 33), randn(3, 40, 33), randn(48)))


@case()
def other_dtypes():
    def f(m, x, i):
        with torch.autocast("cpu", dtype=torch.float16):
            half = m.linear(x)
        return half, x.double() @ x.double().T, i @ i.T, (i // 3).to(torch.uint8)

    example = [randn(32, 32), randint(9, (32, 32))]
    return exported(f, example, None, linear=nn.Linear(32, 32))


@case("cpu-bfloat16", "cpu-int8")
def tied_embedding():
    def f(m, ids):
        return F.linear(m.table(ids).tanh() + m.other(ids), m.table.weight)

    table, other = nn.Embedding(4099, 64), nn.Embedding(4099, 64)
    return exported(f, [randint(4099, (2, 5))], [".n"], table=table, other=other)


def transformer_of(dtype):
    def f(m, x):
        y = m.before(x)
        q, k, v = (layer(y).unflatten(-1, (2, 32)).transpose(1, 2) for layer in m.qkv)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = m.after(x + m.out(y.transpose(1, 2).flatten(2)))
        return x + m.mlp(x)

    parts = {
        "before": nn.RMSNorm(64),
        "qkv": nn.ModuleList(nn.Linear(64, 64) for _ in range(3)),
        "out": nn.Linear(64, 64),
        "after": nn.LayerNorm(64),
        "mlp": nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64)),
    }
    return exported(f, [randn(2, 40, 64)], ["bn."], dtype, **parts)


@case("aarch64", *NARROWED, *HALF)
def transformer():
    return transformer_of(torch.float32)


@case("cpu-int8", "cuda-int4")
def transformer_bfloat16():
    return transformer_of(torch.bfloat16)


@case("x86-64-v2")
def attention_masked():
    def f(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask)

    q, k, v = (randn(2, 2, length, 24) for length in (37, 50, 50))
    return export(f, (q, k, v, randn(2, 1, 37, 50) > 0))


@case("cuda-bfloat16")
def attention_one_query():
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    example = randn(1, 4, 1, 32), randn(1, 2, 300, 32), randn(1, 2, 300, 32)
    return export(f, example, ["", "..n", "..n"])


@case("cuda-bfloat16")
def attention_paged():
    def f(q, k, v, keys, values, slots, table, lengths, starts):
        aotc.ops.write_paged_cache(k, v, keys, values, slots)
        return aotc.ops.paged_attention(q, keys, values, table, lengths, starts)

    new = [randn(5, heads, 32) for heads in (4, 2, 2)]
    caches = [randn(8, 16, 2, 32) for _ in range(2)]
    indices = [torch.zeros(shape, dtype=torch.int32) for shape in (5, (2, 4), 2, 3)]
    return export(f, (*new, *caches, *indices), ["t", "t", "t", "", "", "t", "", "", ""])


def cnn_of(dtype):
    def f(m, x):
        x = F.max_pool2d(m.strided(x).relu(), 3, 2, 1)
        x = (m.pointwise(m.winograd(x).relu()) + x).relu()
        return m.head(x.mean((2, 3)))

    parts = {
        "strided": normed(3, 48, 3, stride=2),
        "winograd": normed(48, 48, 3),
        "pointwise": normed(48, 48, 1),
        "head": nn.Linear(48, 10),
    }
    return exported(f, [randn(2, 3, 96, 96)], ["n"], dtype, **parts)


@case("aarch64", *NARROWED)
def conv_residual():
    return cnn_of(torch.float32)


@case()
def conv_residual_bfloat16():
    return cnn_of(torch.bfloat16)


@case("x86-64-v2", "cuda-bfloat16")
def conv_depthwise():
    def f(m, x):
        return x + m.project(F.hardswish(m.depthwise(F.relu6(m.expand(x)))))

    parts = {
        "expand": normed(16, 64, 1),
        "depthwise": normed(64, 64, 3, groups=64),
        "project": normed(64, 16, 1),
    }
    return exported(f, [randn(1, 16, 14, 14)], None, **parts)


@case("aarch64")
def conv_staged():
    def f(m, x):
        return m.depthwise(F.relu6(m.expand(x)))

    parts = {"expand": normed(16, 96, 1), "depthwise": normed(96, 96, 3, groups=96)}
    return exported(f, [randn(2, 16, 56, 56)], ["n"], **parts)


@case()
def conv_grouped_transposed():
    def f(m, x):
        return m.line(m.transposed(m.grouped(x).relu()).flatten(2))

    parts = {
        "grouped": nn.Conv2d(32, 32, 3, padding=2, dilation=2, groups=2),
        "transposed": nn.ConvTranspose2d(32, 16, 2, stride=2),
        "line": nn.Conv1d(16, 24, 5),
    }
    return exported(f, [randn(2, 32, 8, 8)], ["n"], **parts)


@case()
def conv_unusual():
    """One whose result is too sensitive for Winograd's rounding, and one padded unevenly."""

    def f(m, x):
        return m.sensitive(x).sign(), m.uneven(x[:, :16])

    parts = {"sensitive": nn.Conv2d(48, 48, 3), "uneven": nn.Conv2d(16, 16, 2, padding="same")}
    return exported(f, [randn(1, 48, 26, 26)], None, **parts)


@case()
def recurrent_and_bags():
    def f(m, ids):
        return m.lstm(m.bags(ids)[None])[0]

    parts = {"bags": nn.EmbeddingBag(50, 16), "lstm": nn.LSTM(16, 16, batch_first=True)}
    return exported(f, [randint(50, (3, 4))], None, **parts)


@case()
def strided_views():
    def f(x):
        y = x.cos()
        y.as_strided((3, 4), (8, 2), 1).mul_(2)
        return y, y.unfold(1, 3, 2).sum(-1), F.interpolate(y[None], scale_factor=2, mode="linear")

    return export(f, (randn(6, 8),))


@case(*OTHER_CPUS)
def norms():
    def f(x):
        return F.layer_norm(x, [96]).softmax(-1), F.group_norm(x, 2), x.log_softmax(1)

    return export(f, (randn(3, 8, 96),), ["n"])


@case()
def pointwise_and_copies():
    def f(x, y):
        waves = x.sin() * y.erf() + x.abs().pow(y).log1p() + torch.rand_like(x)
        return waves, waves.bfloat16(), x.T.contiguous(), torch.cat([F.pad(x, (1, 2)), y], 1)

    return export(f, (randn(70, 130), randn(70, 130)))


@case()
def reductions():
    def f(x, y):
        return x.sum(), x.argmax(), x.amax(0), y.var(), (y > 0).any(-1)

    return export(f, (randn(600, 512), randn(3, 500)), ["", ".n"])


@case()
def scans():
    def f(x, i):
        return x.cumsum(1), x.cumprod(0), x.cummax(1).indices, i.cumsum(0)

    return export(f, (randn(6, 300), randint(9, (50,))), ["n", "m"])


@case()
def sorts():
    def f(x, y):
        return *x.sort(descending=True), *y.topk(3)

    return export(f, (randn(4, 50), randn(2, 5000)), ["n", ""])


@case()
def long_rows():
    def f(x):
        return x.softmax(1), x.cumsum(1), x.argsort(), x.topk(5).indices

    return export(f, (randn(2, 140_000),), ["n"])


@case()
def scatters():
    def f(x, rows, i):
        added = x.index_add(0, i, rows)
        return added, x.index_put((i,), rows), x.scatter_reduce(1, i[None], rows.T[:1], "amax")

    return export(f, (randn(20, 16), randn(7, 16), randint(16, (7,))), ["", "n", "n"])


def writes_of():
    def f(m, x, counts, place):
        m.cache.index_copy_(0, place, x[:1])
        m.cache[2] = m.cache[5] + x[1]
        oldest = m.ring[0].clone()
        m.ring.mul_(0.5)
        counts[1:3].add_(1)
        return m.cache.sum(0) + oldest + m.ring[1]

    example = [randn(4, 32), randint(9, (6,)), torch.tensor([3])]
    return exported(f, example, None, cache=torch.zeros(64, 32), ring=randn(64, 32))


@case()
def writes():
    return writes_of()


@case()
def writes_functional():
    return writes_of().run_decompositions()


@case()
def control_cond():
    def f(m, x):
        return torch.cond(x.sum() > 0, lambda x: m.linear(x).relu(), torch.cos, (x,))

    return exported(f, [randn(4, 32)], ["n"], linear=nn.Linear(32, 32))


@case()
def control_loops():
    def f(m, n, h, xs):
        def step(h, x):
            h = (m.mix(h) + x).tanh()
            return h, h * 2

        h, ys = scan(step, h, xs)
        start = torch.zeros_like(n), h
        return ys, while_loop(lambda i, h: i < n, lambda i, h: (i + 1, h + h.flip(0)), start)[1]

    example = [torch.tensor(3), randn(2, 32), randn(5, 2, 32)]
    return exported(f, example, None, mix=nn.Linear(32, 32))


@case()
def data_dependent():
    def f(x):
        count = (x > 1).sum().item()
        torch._check(count >= 0)
        return x[x[:, 0] > 0] * 2, x.nonzero(), torch.arange(count)

    return export(f, (randn(9, 4),), ["n"])


def foreign_of(archive, v2):
    """`v2` chooses between torch's two ways to make a write by an operator functional."""

    def f(m, x):
        y = x.sin()
        torch.ops.replay.shift_(m.cache[2:6], y.T)
        torch.ops.replay.shift_(y, m.cache[0], 2.0)
        torch.ops.replay.shift_(*x.split(4, -1))
        return y + m.cache[3]

    with (
        torch.library._scoped_library("replay", "DEF") as library,
        torch._export.config.patch(enable_auto_functionalized_v2_for_export=v2),
    ):
        library.define(SCHEMA.removeprefix("replay::"))
        library.impl("shift_", lambda x, by, step=0.5: None, "CompositeExplicitAutograd")
        program = exported(f, [randn(4, 8)], None, cache=torch.zeros(16, 8))
        torch.export.save(program.run_decompositions(), archive)
    archive.with_name("foreign.txt").write_text(SCHEMA + "\n")
    return ["export", archive.name, "--op-schema", "foreign.txt"]


@case()
def foreign(folder):
    return foreign_of(folder / "foreign.pt2", v2=True)


@case()
def foreign_windows(folder):
    return foreign_of(folder / "foreign_windows.pt2", v2=False)


@case("cpu-int8")
def bundle(folder):
    def step(m, x):
        m.total.add_(m.linear(x).sum(0))
        return x + m.total

    def peek(m, x):
        return m.linear(x) * m.total

    parts = {"linear": nn.Linear(32, 32), "total": randn(32)}
    for f in step, peek:
        program = exported(f, [randn(5, 32)], ["n"], **parts)
        torch.export.save(program, folder / f"{f.__name__}.pt2")
    (folder / "bundle.toml").write_text(MANIFEST)
    return ["bundle", "bundle.toml"]


def write(folder):
    """Writes the archives, and `cases.json`, which has each case's command and variants."""
    warnings.simplefilter("ignore", UserWarning)
    cases = {}
    for name, (make, variants) in CASES.items():
        torch.manual_seed(0)
        if make.__code__.co_argcount:
            command = make(folder)
        else:
            torch.export.save(make(), folder / f"{name}.pt2")
            command = ["export", f"{name}.pt2"]
        cases[name] = {"command": command, "variants": variants}
    (folder / "cases.json").write_text(json.dumps(cases, indent=2))
