"""The cases of operators.py: each family of PyTorch's operators, at sizes that programs use."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import bfloat16, float16, float64, int32, int64, linalg, nn, special, uint8
from torch.nn import functional as F

from operator_inputs import (
    Case,
    Input,
    Layer,
    boxes,
    distinct,
    flags,
    integers,
    normal,
    offsets,
    positive_definite,
    uniform,
)

CASES: dict[str, Case] = {}

MATRIX = normal(1024, 1024)
POSITIVE = uniform(1024, 1024, low=0.05, high=0.95)
SMALL = uniform(256, 1024, low=0.05, high=8)
VECTOR = normal(1_000_000)
INTEGERS = integers(1_000_000, 1024, 1024)
MASK = flags(1024, 1024)
TOKENS = normal(8, 256, 768)
LOGITS = distinct(16, 128_000)
MAPS = normal(8, 64, 56, 56)
VOLUMES = normal(2, 16, 32, 48, 48)
IMAGE = uniform(1, 3, 720, 1280)
PHOTO = integers(256, 1, 3, 3000, 4000, dtype=uint8)


def add(
    name: str,
    function: Callable[..., Any] | Layer,
    *inputs: Input,
    weights: tuple[Input, ...] = (),
    is_random: bool = False,
) -> None:
    """With weights there are two cases: they are constants in one, and inputs in the other."""
    assert name not in CASES, name
    CASES[name] = Case(name, function, inputs, weights, is_random)
    if weights:
        add(f"{name}.given", function, *inputs, *weights)


def add_layouts(name: str, function: Callable[..., Any] | Layer, maps: Input, *rest: Input) -> None:
    add(name, function, maps, *rest)
    add(f"{name}.nhwc", function, maps.channels_last, *rest)


def add_pointwise() -> None:
    for name in [
        "exp",
        "log",
        "sqrt",
        "rsqrt",
        "sin",
        "tan",
        "tanh",
        "sigmoid",
        "asin",
        "atan",
        "sinh",
        "asinh",
        "log1p",
        "expm1",
    ]:
        add(f"pointwise.{name}", getattr(torch, name), POSITIVE)
    for name in ["gelu", "silu", "mish", "softplus", "elu", "hardswish", "logsigmoid", "glu"]:
        add(f"pointwise.{name}", getattr(F, name), MATRIX)
    for name in [
        "add",
        "div",
        "pow",
        "atan2",
        "hypot",
        "logaddexp",
        "fmod",
        "floor_divide",
        "xlogy",
    ]:
        add(f"pointwise.{name}", getattr(torch, name), POSITIVE, POSITIVE)
    for name in ["exp", "log", "sin", "tanh", "erf"]:
        add(f"pointwise.{name}.f64", getattr(torch, name), POSITIVE.to(float64))
    add("pointwise.pow.f64", torch.pow, POSITIVE.to(float64), POSITIVE.to(float64))
    add("pointwise.pow_scalar", lambda x: x**2.2, POSITIVE)
    add("pointwise.mod_1", lambda x: x % 1, MATRIX)
    add("pointwise.mod_2pi.f64", lambda x: x % 6.283, MATRIX.to(float64))
    add("pointwise.mod.i64", lambda x, y: x % (y + 1), INTEGERS, INTEGERS)
    add("pointwise.floor_divide.i32", lambda x: x // 7, INTEGERS.to(int32))
    add("pointwise.gcd", torch.gcd, integers(10_000, 256, 1024), integers(10_000, 256, 1024))
    add("pointwise.add.transposed", torch.add, MATRIX, MATRIX.column_major)
    add("pointwise.add.broadcast", torch.add, MAPS, normal(64, 1, 1))
    add("pointwise.add.narrow", torch.add, normal(500_000, 3), normal(3))
    add("pointwise.add.bf16", torch.add, TOKENS.to(bfloat16), TOKENS.to(bfloat16))
    add("pointwise.add.u8", torch.add, PHOTO, PHOTO)
    add("pointwise.gelu.f16", F.gelu, TOKENS.to(float16))
    add("pointwise.where", torch.where, MASK, MATRIX, MATRIX)
    add("pointwise.compare", lambda x, y: (x < y) & (x > 0), MATRIX, MATRIX)
    add("pointwise.in_place", lambda x, y: x.mul_(0.5).add_(y).sum(), MATRIX, MATRIX)
    add("pointwise.normalize_photo", lambda x: (x / 255 - 0.45) / 0.22, PHOTO.channels_last)


def add_special() -> None:
    for name in ["erf", "erfc", "erfinv", "ndtri", "logit"]:
        add(f"special.{name}", getattr(special, name), uniform(256, 1024, low=0.01, high=0.99))
    for name in [
        "gammaln",
        "digamma",
        "i0",
        "i1e",
        "erfcx",
        "log_ndtr",
        "sinc",
        "bessel_j0",
        "bessel_y1",
    ]:
        add(f"special.{name}", getattr(special, name), SMALL)
    few = uniform(64, 1024, low=1.5, high=8)
    add("special.polygamma", partial(special.polygamma, 2), few)
    add("special.zeta", special.zeta, few, few)
    add("special.gammainc", special.gammainc, few, few)
    add("special.chebyshev", lambda x: special.chebyshev_polynomial_t(x, 5), POSITIVE)


def add_reductions() -> None:
    for name in ["sum", "amax", "argmax", "var", "logsumexp"]:
        function = getattr(torch, name)
        add(f"reduce.{name}.rows", partial(function, dim=1), MATRIX)
        add(f"reduce.{name}.columns", partial(function, dim=0), MATRIX)
        add(f"reduce.{name}.all", partial(function, dim=0), normal(4_000_000))
    add("reduce.sum.narrow_rows", lambda x: x.sum(1), normal(500_000, 3))
    add("reduce.sum.narrow_columns", lambda x: x.sum(0), normal(500_000, 3))
    add("reduce.sum.tall", lambda x: x.sum(0), normal(32_768, 128))
    add("reduce.sum.bf16", lambda x: x.sum(-1), TOKENS.to(bfloat16))
    add("reduce.sum.i64", torch.sum, INTEGERS)
    add("reduce.sum.bool", torch.sum, MASK)
    add("reduce.max.u8", torch.max, PHOTO)
    add("reduce.max.logits", lambda x: x.max(-1), LOGITS)
    add("reduce.argmax.channels", lambda x: x.argmax(1), normal(1, 21, 512, 512))
    add("reduce.any", lambda x: x.any(1), flags(4096, 4096, share=1e-4))
    add("reduce.prod", lambda x: x.prod(1), uniform(4096, 1024, low=0.99, high=1.01))
    add("reduce.aminmax", torch.aminmax, TOKENS)
    add("reduce.nanmean", lambda x: x.nanmean(1), MATRIX)
    add("reduce.count_nonzero", torch.count_nonzero, MATRIX)
    add("reduce.norm", lambda x: linalg.vector_norm(x, dim=-1), TOKENS)
    add("reduce.norm_3", lambda x: linalg.vector_norm(x, 3, dim=-1), TOKENS)
    add_layouts("reduce.mean.channels", lambda x: x.mean((0, 2, 3)), MAPS)


def add_norms() -> None:
    gain, channel = normal(768), uniform(64, low=0.5)
    add("norm.layer", lambda x, w, b: F.layer_norm(x, [768], w, b), TOKENS, weights=(gain, gain))
    add("norm.layer.bf16", lambda x: F.layer_norm(x, [768]), TOKENS.to(bfloat16))
    add("norm.layer.narrow", lambda x: F.layer_norm(x, [24]), normal(50_000, 24))
    add("norm.rms", lambda x, w: F.rms_norm(x, [768], w), TOKENS, gain)
    add("norm.normalize", F.normalize, MAPS)
    add_layouts("norm.batch", F.batch_norm, MAPS, channel, channel)
    add_layouts("norm.batch_training", lambda x: F.batch_norm(x, None, None, training=True), MAPS)
    add_layouts("norm.group", lambda x: F.group_norm(x, 8), MAPS)
    add("norm.instance", F.instance_norm, MAPS)
    add("norm.local_response", lambda x: F.local_response_norm(x, 5), MAPS)
    add("softmax.rows", lambda x: x.softmax(-1), normal(8, 12, 128, 128))
    add("softmax.rows.bf16", lambda x: x.softmax(-1), TOKENS.to(bfloat16))
    add("softmax.narrow", lambda x: x.softmax(-1), normal(100_000, 10))
    add("softmax.columns", lambda x: x.softmax(0), MATRIX)
    add("softmax.channels", lambda x: x.softmax(1), normal(1, 21, 256, 256))
    add("softmax.logits", lambda x: x.softmax(-1), LOGITS)
    add("softmax.log.logits", lambda x: x.log_softmax(-1), LOGITS)


def add_scans() -> None:
    add("scan.cumsum.rows", lambda x: x.cumsum(1), MATRIX)
    add("scan.cumsum.columns", lambda x: x.cumsum(0), MATRIX)
    add("scan.cumsum.long", lambda x: x.cumsum(0), VECTOR)
    add("scan.cumsum.i64", lambda x: x.cumsum(1), INTEGERS)
    add("scan.cumprod", lambda x: x.cumprod(1), uniform(1024, 1024, low=0.99, high=1.01))
    add("scan.cummax", lambda x: x.cummax(1), MATRIX)
    add("scan.logcumsumexp", lambda x: x.logcumsumexp(1), SMALL)
    add("scan.diff", torch.diff, MATRIX)
    add("scan.trapezoid", torch.trapezoid, MATRIX)


def top_p(logits: Any) -> Any:
    ranked, order = logits.sort(descending=True)
    dropped = ranked.softmax(-1).cumsum(-1) > 0.9
    # Where the total passes the limit is a matter of rounding, so the logits there are kept out.
    return logits.softmax(-1).masked_fill(dropped.scatter(1, order, dropped), 0).sum(-1)


def add_sorts() -> None:
    add("sort.topk.50_of_128k", lambda x: x.topk(50), LOGITS)
    add("sort.topk.50_of_128k.dynamic", lambda x: x.topk(50), LOGITS.sized(0, 1))
    add("sort.topk.50_of_128k.bf16", lambda x: x.topk(50).values, LOGITS.to(bfloat16))
    add("sort.topk.1000_of_1m", lambda x: x.topk(1000), distinct(1_000_000))
    add("sort.topk.ascending", lambda x: x.topk(50), LOGITS.then(lambda x: x.sort().values))
    add("sort.topk.2_of_8", lambda x: x.topk(2), distinct(16_384, 8))
    add("sort.topk.8_of_256", lambda x: x.topk(8), distinct(2048, 256))
    add("sort.topk.half", lambda x: x.topk(2048), distinct(64, 4096))
    add("sort.topk.columns", lambda x: x.topk(5, 0, largest=False), distinct(1000, 512))
    add("sort.median.all", torch.median, VECTOR)
    add("sort.median.rows", lambda x: x.median(1), distinct(512, 1001))
    add("sort.median.of_9", lambda x: x.median(1), distinct(65_536, 9))
    add("sort.kthvalue", lambda x: x.kthvalue(1000), LOGITS)
    add("sort.quantile", lambda x: x.quantile(0.99, dim=1), normal(64, 4096))
    add("sort.mode", lambda x: x.mode().values, integers(50, 256, 1024))
    stable = partial(torch.sort, stable=True)
    add("sort.long", torch.sort, distinct(1_000_000))
    add("sort.long.i64", stable, integers(1_000_000, 1_000_000))
    add("sort.long.f64", stable, normal(200_000).to(float64))
    add("sort.rows", torch.sort, distinct(256, 1024))
    add("sort.rows_of_16", stable, normal(16_384, 16))
    add("sort.columns", lambda x: x.sort(0), distinct(512, 512))
    add("sort.top_p", top_p, distinct(4, 128_000))
    add("sort.unique", torch.unique, integers(100_000, 500_000))
    add("sort.unique.few", torch.unique, integers(100, 500_000))
    add("sort.unique.f32", torch.unique, normal(500_000))
    add(
        "sort.unique.inverse",
        partial(torch.unique, return_inverse=True, return_counts=True),
        integers(100_000, 500_000),
    )
    add("sort.unique_consecutive", torch.unique_consecutive, integers(2, 500_000))
    ordered = normal(10_000).then(lambda x: x.sort().values)
    add("sort.searchsorted", torch.searchsorted, ordered, normal(200_000))
    add("sort.isin", torch.isin, integers(100_000, 200_000), integers(100_000, 1000))


def add_indexing() -> None:
    rows, places = integers(1024, 2048), integers(1024, 1024, 1024)
    add("index.rows", lambda x, i: x[i], MATRIX, rows)
    add("index.columns", lambda x, i: x.index_select(1, i), MATRIX, rows)
    add("index.pairs", lambda x, i, j: x[i, j], MATRIX, places, places)
    add("index.gather", lambda x, i: x.gather(1, i), MATRIX, places)
    add("index.gather.columns", lambda x, i: x.gather(0, i), MATRIX, places)
    add("index.take", torch.take, VECTOR, INTEGERS)
    add("index.mask", lambda x, mask: x[mask], MATRIX, MASK)
    add("index.mask.rows", lambda x, mask: x[mask], normal(20_000, 84), flags(20_000))
    add("index.masked_select", torch.masked_select, MATRIX, MASK)
    add("index.nonzero", torch.nonzero, MASK)
    add("index.nonzero.sparse", torch.nonzero, flags(2048, 2048, share=0.001))
    add("index.repeat_interleave", torch.repeat_interleave, normal(50_000), integers(16, 50_000))
    add("index.one_hot", lambda x: F.one_hot(x, 100), integers(100, 10_000))
    edges, nodes, messages = integers(10_000, 100_000), normal(10_000, 64), normal(100_000, 64)
    add("scatter.index_add", lambda x, i, y: x.index_add(0, i, y), nodes, edges, messages)
    add(
        "scatter.amax.rows",
        lambda x, i, y: x.scatter_reduce(0, i[:, None].expand(-1, 64), y, "amax"),
        nodes,
        edges,
        messages,
    )
    add("scatter.add", lambda x, i, y: x.scatter_add(1, i, y), MATRIX, places, MATRIX)
    add("scatter.add.columns", lambda x, i, y: x.scatter_add(0, i, y), MATRIX, places, MATRIX)
    add("scatter.mean", lambda x, i, y: x.scatter_reduce(1, i, y, "mean"), MATRIX, places, MATRIX)
    order = MATRIX.then(torch.argsort)
    add("scatter.permute", lambda x, i: x.scatter(1, i, x), MATRIX, order)
    add("scatter.index_copy", lambda x, i: x.index_copy(0, i[0], x), MATRIX, order)
    add("scatter.index_fill", lambda x, i: x.index_fill(1, i, 0), MATRIX, integers(1024, 256))
    add(
        "scatter.put.accumulate",
        lambda x, i, y: x.index_put((i,), y, accumulate=True),
        VECTOR,
        INTEGERS,
        MATRIX,
    )
    add("scatter.masked", torch.masked_scatter, MATRIX, MASK, MATRIX)


def add_copies() -> None:
    add("copy.clone", torch.clone, TOKENS)
    add("copy.to_bf16", lambda x: x.to(bfloat16), TOKENS)
    add("copy.to_i64", lambda x: x.to(int64), TOKENS)
    for label, dtype in {"": torch.float32, ".bf16": bfloat16, ".f64": float64}.items():
        add(f"copy.transpose{label}", lambda x: x.T.contiguous(), MATRIX.to(dtype))
    add("copy.heads", lambda x: x.view(8, 256, 12, 64).transpose(1, 2).contiguous(), TOKENS)
    add("copy.to_nhwc", lambda x: x.contiguous(memory_format=torch.channels_last), MAPS)
    add("copy.to_planes.u8", lambda x: x.contiguous(), PHOTO.channels_last)
    add("copy.cat", lambda x, y: torch.cat([x, y, x], 1), MAPS, MAPS)
    add("copy.cat.last", lambda x, y: torch.cat([x, y], -1), TOKENS, normal(8, 256, 100))
    add("copy.stack.last", lambda x, y: torch.stack([x, y], -1), MATRIX, MATRIX)
    add("copy.strided", lambda x: x[..., ::2, ::2].contiguous(), MAPS)
    add("copy.flip", lambda x: x.flip(-1), MAPS)
    add("copy.flip.u8", lambda x: x.flip(-1), PHOTO)
    add("copy.roll", lambda x: x.roll((3, 3), (2, 3)), MAPS)
    add("copy.repeat", lambda x: x.repeat(2, 2), MATRIX)
    add("copy.tril", torch.tril, MATRIX)
    add("copy.pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), MAPS)
    add("copy.pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), MAPS)
    add("copy.unfold", lambda x: F.unfold(x, 3, padding=1), normal(1, 64, 56, 56))
    add("copy.fold", lambda x: F.fold(x, (56, 56), 3, padding=1), normal(1, 576, 3136))
    for mode in ["constant", "reflect", "replicate", "circular"]:
        add_layouts(f"pad.{mode}", partial(F.pad, pad=(3, 3, 3, 3), mode=mode), MAPS)
    add("pad.reflect.image", partial(F.pad, pad=(16,) * 4, mode="reflect"), IMAGE.sized(2, 3))
    add("pad.reflect.audio", partial(F.pad, pad=(200, 200), mode="reflect"), normal(4, 480_000))


def add_pooling() -> None:
    add_layouts("pool.max", lambda x: F.max_pool2d(x, 3, 2, 1), MAPS)
    add_layouts("pool.max.indices", lambda x: F.max_pool2d(x, 2, return_indices=True), MAPS)
    add_layouts("pool.avg", lambda x: F.avg_pool2d(x, 3, 1, 1), MAPS)
    add_layouts("pool.adaptive_avg.1", lambda x: F.adaptive_avg_pool2d(x, 1), MAPS)
    add_layouts("pool.adaptive_avg.7", lambda x: F.adaptive_avg_pool2d(x, 7), MAPS)
    add_layouts("pool.adaptive_avg.uneven", lambda x: F.adaptive_avg_pool2d(x, 6), MAPS)
    add_layouts("pool.adaptive_max.uneven", lambda x: F.adaptive_max_pool2d(x, 24), MAPS)
    add("pool.adaptive_avg.dynamic", lambda x: F.adaptive_avg_pool2d(x, 7), MAPS.sized(2, 3))
    add("pool.adaptive_avg.image", lambda x: F.adaptive_avg_pool2d(x, 224), IMAGE)
    add("pool.max_1d", lambda x: F.max_pool1d(x, 4), normal(8, 64, 4000))
    add("pool.max_3d", lambda x: F.max_pool3d(x, 2), VOLUMES)
    add("pool.avg_3d", lambda x: F.avg_pool3d(x, 2), VOLUMES)


def add_resizing() -> None:
    maps = normal(2, 64, 56, 56)
    for mode in ["nearest", "bilinear", "bicubic"]:
        add_layouts(
            f"resize.{mode}.double", partial(F.interpolate, scale_factor=2, mode=mode), maps
        )
        add(f"resize.{mode}.image", partial(F.interpolate, size=(512, 910), mode=mode), IMAGE)
    add("resize.trilinear", partial(F.interpolate, scale_factor=1.5, mode="trilinear"), VOLUMES)
    add("resize.linear", partial(F.interpolate, size=22_050, mode="linear"), normal(8, 2, 48_000))
    shrink = partial(F.interpolate, size=(224, 224), mode="bilinear", antialias=True)
    add_layouts("resize.antialias.photo.u8", shrink, PHOTO)
    add("resize.antialias.photo.u8.dynamic", shrink, PHOTO.channels_last.sized(2, 3))
    add("resize.antialias.photo.dynamic", shrink, PHOTO.to(torch.float32).sized(2, 3))
    add_layouts("resize.antialias.image", shrink, IMAGE)
    add("resize.antialias.image.dynamic", shrink, IMAGE.sized(2, 3))
    frame = integers(256, 1, 3, 720, 1280, dtype=uint8)
    add_layouts("resize.antialias.bicubic.u8", partial(shrink, mode="bicubic"), frame)
    add_layouts("resize.bilinear.u8", partial(shrink, size=(360, 640), antialias=False), frame)
    grid = uniform(2, 56, 56, 2, low=-1.1, high=1.1)
    for mode in ["nearest", "bilinear", "bicubic"]:
        add(f"grid.{mode}", partial(F.grid_sample, mode=mode, align_corners=False), maps, grid)
    warp = partial(F.grid_sample, padding_mode="border", align_corners=True)
    add("grid.image", warp, IMAGE, uniform(1, 512, 512, 2, low=-1))
    add("grid.volume", warp, VOLUMES, uniform(2, 16, 32, 32, 3, low=-1))
    add("grid.affine", lambda x: F.affine_grid(x, [4, 3, 256, 256], False), normal(4, 2, 3))


def add_embeddings() -> None:
    table, ids, starts = normal(50_000, 128), integers(50_000, 40_000), offsets(2048, 40_000)
    add("embedding.lookup", F.embedding, integers(50_000, 32, 512), weights=(table,))
    for mode in ["sum", "mean", "max"]:
        add(f"embedding.bag.{mode}", partial(F.embedding_bag, mode=mode), ids, table, starts)
    add(
        "embedding.bag.weighted",
        lambda i, o, s, w: F.embedding_bag(i, w, o, mode="sum", per_sample_weights=s),
        ids.sized(0),
        starts.sized(0),
        normal(40_000).sized(0),
        weights=(normal(50_000, 32),),
    )
    add("embedding.bag.regular", F.embedding_bag, integers(50_000, 2048, 20), table)


def add_losses() -> None:
    add("loss.cross_entropy", F.cross_entropy, normal(128, 32_000), integers(32_000, 128))
    add(
        "loss.cross_entropy.maps",
        F.cross_entropy,
        normal(2, 21, 128, 128),
        integers(21, 2, 128, 128),
    )
    for name in ["mse_loss", "smooth_l1_loss", "binary_cross_entropy"]:
        add(f"loss.{name}", getattr(F, name), POSITIVE, POSITIVE)
    add("loss.with_logits", F.binary_cross_entropy_with_logits, MATRIX, POSITIVE)
    add("loss.kl_div", partial(F.kl_div, reduction="batchmean"), MATRIX, POSITIVE)
    add("loss.triplet", F.triplet_margin_loss, MATRIX, MATRIX, MATRIX)
    add("loss.multi_margin", F.multi_margin_loss, MATRIX, integers(1024, 1024))
    points = normal(512, 128)
    add("distance.cdist", torch.cdist, points, points)
    add("distance.cdist.l1", partial(torch.cdist, p=1), points, points)
    add("distance.cdist.3d", torch.cdist, normal(1024, 3), normal(1024, 3))
    add("distance.pdist", F.pdist, points)
    add("distance.cosine", F.cosine_similarity, MATRIX, MATRIX)
    add("histogram.histc", lambda x: x.histc(256, -4, 4), VECTOR)
    add("histogram.edges", lambda x: torch.histogram(x, 64, range=(-4.0, 4.0)), VECTOR)
    add("histogram.bincount", torch.bincount, integers(1000, 1_000_000))
    add("histogram.bucketize", torch.bucketize, VECTOR, Input(lambda: torch.linspace(-3, 3, 32)))


def add_random() -> None:
    draw = partial(add, is_random=True)
    draw("random.uniform", torch.rand_like, MATRIX)
    draw("random.normal", torch.randn_like, MATRIX)
    draw("random.integers", lambda x: torch.randint_like(x, 1000), INTEGERS)
    draw("random.bernoulli", torch.bernoulli, POSITIVE)
    draw("random.dropout", lambda x: F.dropout(x, 0.1), MATRIX)
    draw("random.multinomial", lambda x: x.multinomial(1), uniform(4, 128_000))
    draw("random.multinomial.many", lambda x: x.multinomial(1000, True), uniform(16, 10_000))
    draw("random.multinomial.distinct", lambda x: x.multinomial(100), uniform(16, 10_000))
    draw("random.permutation", lambda x: x[torch.randperm(len(x))], normal(200_000))


def add_products() -> None:
    for rows, depth, columns in [(1, 2048, 2048), (8, 2048, 2048), (512, 768, 768)]:
        size = f"{rows}x{depth}x{columns}"
        x, weight = normal(rows, depth), normal(columns, depth)
        add(f"product.linear.{size}", F.linear, x, weights=(weight,))
        add(f"product.matmul.{size}", torch.matmul, x, weights=(normal(depth, columns),))
        if rows != 8:
            add(
                f"product.linear.{size}.bf16",
                F.linear,
                x.to(bfloat16),
                weights=(weight.to(bfloat16),),
            )
    square = normal(512, 512)
    add("product.matmul.f64", torch.matmul, square.to(float64), weights=(square.to(float64),))
    add("product.matmul.transposed", torch.matmul, square.column_major, square)
    add("product.matmul.deep", torch.matmul, normal(32, 65_536), normal(65_536, 32))
    add("product.matmul.narrow", torch.matmul, normal(100_000, 3), normal(3, 3))
    add("product.bmm", torch.bmm, normal(48, 128, 64), normal(48, 64, 128))
    add("product.bmm.tiny", torch.bmm, normal(20_000, 4, 4), normal(20_000, 4, 4))
    add("product.mv", torch.mv, normal(2048, 2048), normal(2048))
    add("product.dot", torch.dot, VECTOR, VECTOR)
    add("product.outer", torch.outer, normal(1024), normal(1024))
    add("product.einsum", partial(torch.einsum, "bchw,bkc->bkhw"), MAPS, normal(8, 100, 64))


def add_convolutions() -> None:
    maps, signal = normal(1, 64, 56, 56), normal(1, 128, 2000)
    same = partial(F.conv2d, padding=1)
    halving = partial(F.conv2d, stride=2, padding=3)
    doubling = partial(F.conv_transpose2d, stride=2, padding=1)
    for name, function, x, weight in [
        ("3x3", same, maps, (64, 64, 3, 3)),
        ("3x3.nhwc", same, maps.channels_last, (64, 64, 3, 3)),
        ("1x1", F.conv2d, maps, (256, 64, 1, 1)),
        ("stem", halving, normal(1, 3, 224, 224), (64, 3, 7, 7)),
        ("dilated", partial(F.conv2d, padding=2, dilation=2), maps, (64, 64, 3, 3)),
        ("depthwise", partial(same, groups=64), MAPS, (64, 1, 3, 3)),
        ("depthwise.nhwc", partial(same, groups=64), MAPS.channels_last, (64, 1, 3, 3)),
        ("grouped", partial(same, groups=32), normal(1, 128, 56, 56), (128, 4, 3, 3)),
        ("grouped.wide", partial(same, groups=4), normal(1, 256, 28, 28), (256, 64, 3, 3)),
        ("transposed", doubling, maps, (64, 32, 4, 4)),
        ("transposed.2x2", partial(F.conv_transpose2d, stride=2), maps, (64, 32, 2, 2)),
        (
            "transposed.1d",
            partial(F.conv_transpose1d, stride=8),
            normal(1, 128, 200),
            (128, 64, 16),
        ),
        ("1d", partial(F.conv1d, padding=3), signal, (128, 128, 7)),
        ("3d", partial(F.conv3d, padding=1), normal(1, 16, 16, 32, 32), (32, 16, 3, 3, 3)),
    ]:
        add(f"conv.{name}", function, x, weights=(normal(*weight),))


def add_sequences() -> None:
    attend = F.scaled_dot_product_attention
    heads, cache = normal(1, 12, 512, 64), normal(1, 8, 2048, 128)
    add("attention.full", attend, heads, heads, heads)
    add("attention.causal", partial(attend, is_causal=True), heads, heads, heads)
    add("attention.masked", attend, heads, heads, heads, flags(512, 512))
    add("attention.bf16", attend, *[heads.to(bfloat16)] * 3)
    add("attention.windows", attend, *[normal(64, 4, 49, 32)] * 3)
    add("attention.decode", partial(attend, enable_gqa=True), normal(1, 32, 1, 128), cache, cache)
    add("recurrent.lstm", Layer(lambda: nn.LSTM(128, 256)), normal(32, 16, 128))
    add("recurrent.lstm.single", Layer(lambda: nn.LSTM(128, 256)), normal(32, 1, 128))
    add("recurrent.gru", Layer(lambda: nn.GRU(128, 256, bidirectional=True)), normal(32, 16, 128))


def add_linear_algebra() -> None:
    large, batch = positive_definite(512), positive_definite(4096, 4)
    add("linalg.cholesky", linalg.cholesky, large)
    add("linalg.cholesky.f64", linalg.cholesky, large.to(float64))
    add("linalg.cholesky.batch", linalg.cholesky, positive_definite(512, 16))
    add("linalg.solve", linalg.solve, large, normal(512, 16))
    add("linalg.solve.batch", linalg.solve, batch, normal(4096, 4, 1))
    add("linalg.solve.batch_16", linalg.solve, positive_definite(512, 16), normal(512, 16, 1))
    upper = partial(linalg.solve_triangular, upper=True)
    add("linalg.solve_triangular", upper, large.then(torch.triu), normal(512, 512))
    add("linalg.inv", linalg.inv, positive_definite(256))
    add("linalg.inv.512", linalg.inv, large)
    add("linalg.inv.batch", linalg.inv, batch)
    add("linalg.det.batch", linalg.det, batch)
    add("linalg.slogdet", linalg.slogdet, large)
    add("linalg.qr", linalg.qr, normal(256, 128))
    add("linalg.eigvalsh", linalg.eigvalsh, positive_definite(128))
    add("linalg.svdvals", linalg.svdvals, normal(128, 128))
    add("linalg.matrix_exp", linalg.matrix_exp, normal(256, 8, 8))
    add("linalg.cross", linalg.cross, normal(200_000, 3), normal(200_000, 3))


def spectrogram(x: Any, window: Any) -> Any:
    return torch.stft(x, 400, 160, window=window, return_complex=True).abs() ** 2


def add_transforms() -> None:
    fft = torch.fft
    for length in (1024, 1000, 1009):
        add(f"fft.rfft.{length}", lambda x: torch.view_as_real(fft.rfft(x)), normal(256, length))
    dynamic = {"": (16, 5000), ".short": (1024, 400), ".odd": (32, 3003), ".prime": (32, 4006)}
    for name, shape in (dynamic | {".long": (1, 240_000)}).items():
        signals = normal(*shape).sized(1)
        add(f"fft.rfft.dynamic{name}", lambda x: torch.view_as_real(fft.rfft(x)), signals)
    add("fft.irfft.dynamic", lambda x: fft.irfft(fft.rfft(x)), normal(64, 4096).sized(1))
    add("fft.long", lambda x: fft.fft(torch.view_as_complex(x)).abs(), normal(262_144, 2))
    add(
        "fft.filter_2d",
        lambda x, y: fft.irfft2(fft.rfft2(x) * y),
        normal(8, 256, 256),
        normal(256, 129),
    )
    add("fft.stft", spectrogram, normal(480_000), Input(lambda: torch.hann_window(400)))


def add_vision() -> None:
    ops = torchvision.ops
    found, scores = boxes(2000, 800), distinct(2000)
    add("vision.nms", partial(ops.nms, iou_threshold=0.5), found, scores)
    add(
        "vision.batched_nms",
        partial(ops.batched_nms, iou_threshold=0.5),
        boxes(900, 800),
        distinct(900),
        integers(20, 900),
    )
    add("vision.box_iou", ops.box_iou, found, boxes(200, 800))
    regions = boxes(100, 50).then(lambda x: F.pad(x, (1, 0)))
    align = partial(ops.roi_align, output_size=7, sampling_ratio=2)
    add_layouts("vision.roi_align", align, normal(1, 256, 50, 50), regions)
    add(
        "vision.deform_conv2d",
        partial(ops.deform_conv2d, padding=(1, 1)),
        normal(1, 64, 28, 28),
        normal(1, 18, 28, 28),
        weights=(normal(64, 64, 3, 3),),
    )


add_pointwise()
add_special()
add_reductions()
add_norms()
add_scans()
add_sorts()
add_indexing()
add_copies()
add_pooling()
add_resizing()
add_embeddings()
add_losses()
add_random()
add_products()
add_convolutions()
add_sequences()
add_linear_algebra()
add_transforms()
add_vision()
