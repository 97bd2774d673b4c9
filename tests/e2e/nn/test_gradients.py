"""Backward operators, in the graphs that autograd itself makes of them."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import aotc
import oracle

from .dynamic import check

aten = torch.ops.aten


def check_gradients(cases, *inputs, **tolerances):
    """`cases` gives a dict of results. Each is differentiated by all the floats among `inputs`."""

    def gradients(*inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        found = {}
        for name, y in cases(*inputs).items():
            arriving = torch.arange(y.numel(), dtype=y.dtype).add(1).sin().view(y.shape)
            leaves = [x for x in inputs if x.requires_grad]
            all_ = torch.autograd.grad(y, leaves, arriving, retain_graph=True, allow_unused=True)
            found[name] = [x for x in all_ if x is not None]
        return found

    graph = make_fx(gradients)(*inputs)
    actual = oracle.compiled(graph, inputs)(*inputs)
    problems = []
    for name, expected in gradients(*inputs).items():
        try:
            oracle.assert_close(actual[name], expected, **tolerances)
        except AssertionError as error:
            problems.append(f"{name}: {error}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_activations(dtype):
    names = "relu relu6 hardtanh leaky_relu hardshrink softshrink hardsigmoid hardswish sigmoid "
    names += "tanh silu mish softplus logsigmoid elu selu celu gelu glu rrelu"

    def cases(x, slopes):
        return {name: getattr(F, name)(x) for name in names.split()} | {
            "threshold": F.threshold(x, 0.5, 2),
            "softplus with options": F.softplus(x, 2, 5),
            "elu in place": F.elu_(x.clone(), 0.7),
            "elu with options": aten.elu(x, 0.5, 2, 3),
            "gelu by tanh": F.gelu(x, approximate="tanh"),
            "logit": torch.logit(x),
            "clamped logit": torch.logit(x, 0.1),
            "prelu": F.prelu(x, slopes),
        }

    corners = torch.tensor([0, 0.5, 1, 3, 6, 30, 100])
    x = torch.cat([corners, -corners, torch.randn(46) * 2]).view(5, 3, 4)
    check_gradients(cases, x.to(dtype), torch.randn(3, dtype=dtype))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses(reduction):
    labels, planes = torch.tensor([1, 4, 0, 2]), torch.randint(5, (2, 2, 3))
    lists = torch.tensor([[3, 0, -1, 1, 1], [-1] * 5, [0, 1, 2, 3, 4], [2, 2, 4, -1, 0]])
    target, weight = torch.rand(4, 5), torch.rand(5)
    options = {"reduction": reduction}

    def cases(x, image):
        return {
            "squared": F.mse_loss(x, target, **options),
            "smooth": F.smooth_l1_loss(x, target, beta=0.6, **options),
            "huber": F.huber_loss(x, target, delta=0.6, **options),
            "binary": F.binary_cross_entropy(x.clamp(0, 1), target, weight, **options),
            "soft margin": F.soft_margin_loss(x, target, **options),
            "entropy": F.cross_entropy(x, labels, weight, ignore_index=4, **options),
            "one sample": F.nll_loss(x[0], labels[0], **options),
            "all ignored": F.nll_loss(x, labels * 0, ignore_index=0, **options),
            "planes": F.nll_loss(image, planes, weight, ignore_index=2, **options),
            "margin": F.multi_margin_loss(x, labels, **options),
            "squared margin": F.multi_margin_loss(x, labels, 2, 0.5, weight, **options),
            "many labels": F.multilabel_margin_loss(x, lists, **options),
        }

    check_gradients(cases, torch.randn(4, 5), torch.randn(2, 5, 2, 3))


def test_norms():
    def cases(x, weight, bias):
        statistics = torch.linspace(-1, 1, 4), torch.linspace(1, 2, 4)
        return {
            "training": F.batch_norm(x, None, None, weight, bias, training=True),
            "plain": F.batch_norm(x[..., 0], None, None, training=True),
            "frozen": F.batch_norm(x, *statistics, weight, bias),
            "no update": aten._batch_norm_no_update(x, weight, bias, *statistics, 0.1, 0.1)[0],
            "instance": F.instance_norm(x, weight=weight, bias=bias),
            "root mean square": F.rms_norm(x, [4], weight),
            "first": torch._weight_norm(x[0], weight.view(4, 1), 0),
            "last": torch._weight_norm(x, weight.view(1, 1, 4), 2),
        }

    check_gradients(cases, torch.randn(5, 4, 4), torch.randn(4), torch.randn(4))


def test_padding_and_resizing():
    def cases(x):
        line, volume = x[0], x[None]
        found = {}
        for mode in ("reflect", "replicate"):
            found[f"{mode} line"] = F.pad(line, (6, -2), mode)
            found[f"{mode} image"] = F.pad(x, (1, 3, -1, 4), mode)
            found[f"{mode} volume"] = F.pad(volume, (0, 1, 2, 2, 1, 0), mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
            found[f"{mode} doubled"] = F.interpolate(x, scale_factor=2, mode=mode)
            found[f"{mode} scaled"] = F.interpolate(x, scale_factor=(1.7, 0.6), mode=mode)
            found[f"{mode} barely"] = F.interpolate(x, scale_factor=(2.15, 1.1), mode=mode)
        for mode in ("bilinear", "bicubic"):
            found[f"{mode} smoothed"] = F.interpolate(x, (8, 3), mode=mode, antialias=True)
        return found | {
            "corners": F.interpolate(x, (1, 11), mode="bilinear", align_corners=True),
            "line": F.interpolate(line, 12, mode="linear"),
            "volume": F.interpolate(volume, (4, 3, 9), mode="trilinear"),
            "nearest volume": F.interpolate(volume, (4, 3, 9)),
            "nearest line": F.interpolate(line, scale_factor=2.1),
            "exact line": F.interpolate(line, 5, mode="nearest-exact"),
            "lanczos": F.interpolate(x, (3, 9), mode="lanczos", antialias=True),
            "same size": F.interpolate(x, scale_factor=1.1, mode="bilinear", antialias=True),
        }

    check_gradients(cases, torch.randn(2, 3, 5, 7))


def test_picking():
    ids, offsets = torch.tensor([3, 1, 1, 0, 4, 2, 2]), torch.tensor([0, 3, 3, 6])
    samples = torch.rand(2, 3, 2)

    def cases(x, table, weights):
        bags = {
            mode: F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=2)
            for mode in ("sum", "mean", "max")
        }
        return bags | {
            "weighted": F.embedding_bag(
                ids, table, offsets, mode="sum", per_sample_weights=weights
            ),
            "slices": x[-1, :, 1:-1:2],
            "diagonal": x.diagonal(1, 3, 1),
            "windows": x.unfold(-2, 3, 2),
            "one window": x[0, 0, 0, 0].unfold(0, 1, 1),
            "adaptive": F.adaptive_max_pool2d(x, (3, 4)),
            "adaptive volume": F.adaptive_max_pool3d(x, 2),
            "fractional": F.fractional_max_pool2d(x, 2, (3, 4), _random_samples=samples),
        }

    check_gradients(cases, torch.randn(2, 3, 5, 7), torch.randn(5, 4), torch.randn(7))


def test_dynamic_sizes():
    def cases(g, x):
        n, c, h, w = x.shape
        total, labels = g.new_ones(()), g.argmax(1)
        mean, scale = x.mean((0, 2, 3)), x.var((0, 2, 3)).rsqrt()
        return {
            "noise": aten.rrelu_with_noise_backward(g, x, x.abs(), 0.1, 0.3, True, False),
            "loss": aten.mse_loss_backward(total, x, g, 1),
            "likelihood": aten.nll_loss2d_backward(total, x, labels, None, 1, 1, total * 3),
            "norm": aten.native_batch_norm_backward(
                g, x, scale, None, None, mean, scale, True, 0.1, [True] * 3
            ),
            "reflected": aten.reflection_pad2d_backward(g, x[..., 1:, 2:], [1, 1, 1, 0]),
            "replicated": aten.replication_pad2d_backward(g, x[..., 1:, 2:], [1, 1, 1, 0]),
            "resized": aten.upsample_nearest2d_backward(g, [h, w], [n, c, 3, h]),
            "slice": aten.slice_backward(g, [n, c, h, 2 * w], 3, 0, 2 * w, 2),
        }

    check(cases, lambda n, h, w: torch.randn(2, n, 3, h, w).unbind(), [(2, 5, 6), (1, 4, 19)])


def test_half_precision_is_rounded_once():
    def program(g, x):
        return aten.gelu_backward(g, x), aten.mse_loss_backward(g[0], x, g, 1)

    g, x = torch.randn(2, 50).bfloat16().unbind()
    expected = [y.bfloat16() for y in program(g.float(), x.float())]
    oracle.assert_close(oracle.compiled(program, (g, x))(g, x), expected)


def test_a_label_out_of_range_fails_the_call():
    def program(x, labels):
        return aten.nll_loss_backward(x[0, 0], x, labels, None, 2, -100, x[0, 0])

    example = torch.randn(2, 3), torch.tensor([0, 3])
    with pytest.raises(aotc.Error, match="index 3 is out of range"):
        oracle.compiled(program, example)(*example)
