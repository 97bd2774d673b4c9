import pytest
import torch
import torch.nn.functional as F

from .dynamic import check

aten = torch.ops.aten
SIZES = [(3, 7), (1, 37), (5, 130)]


def inputs(n, length):
    x = torch.randn(n, 6, length) + 3
    return [x, torch.randn(6), torch.randn(6), torch.randn(2, 6), torch.rand(2, 6) + 0.5]


@pytest.mark.parametrize("decompose", [False, True])
def test_running_statistics(decompose):
    def cases(x, w, b, means, variances):
        return {
            "before": F.batch_norm(x, means[0], variances[0], w, b),
            "training": F.batch_norm(x, means[0], variances[0], w, b, training=True, momentum=0.3),
            "after": F.batch_norm(x, means[0], variances[0]),
            "instance": F.instance_norm(x, means[1], variances[1], w, None),
        }

    check(cases, inputs, SIZES, decompose=decompose)


def test_norms_within_samples():
    def cases(x, w, b, *_):
        rows = x.mT.contiguous()
        n, _, length = x.shape
        y, *layer = aten.native_layer_norm(rows, [6], w, b, 1e-5)
        z, *group = aten.native_group_norm(x, w, b, n, 6, length, 2, 1e-5)
        dy, dz, everything = y.sin() / 8, z.sin() / 8, [True] * 3
        return {
            "layer": (y, layer),
            "group": (z, group),
            "layer gradients": aten.native_layer_norm_backward(
                dy, rows, [6], *layer, w, b, everything
            ),
            "group gradients": aten.native_group_norm_backward(
                dz, x, *group, w, n, 6, length, 2, everything
            ),
            "rms": F.rms_norm(rows, [6], w),
            "weight": torch._weight_norm(w.outer(b), b.view(1, 6), 1),
            "local": F.local_response_norm(x, 3),
            "softmax": (x.softmax(2), x.log_softmax(1)),
        }

    check(cases, inputs, SIZES)


def test_activations():
    slopes = torch.randn(4)
    names = "celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish "
    names += "relu6 rrelu selu silu softplus softshrink softsign tanhshrink"

    def cases(x):
        others = {"glu": F.glu(x, 0), "prelu": F.prelu(x.T, slopes), "at": F.threshold(x, 1, -2)}
        return {name: getattr(F, name)(x) for name in names.split()} | others

    def numbers(n):
        extremes = torch.tensor([torch.nan, -200, 200, 0, -1e-6, 1e-6, 3, -3])
        return [torch.cat([extremes, torch.randn(4 * n - 8) * 4]).view(4, n)]

    check(cases, numbers, [(5,), (16,), (67,)], atol=1e-6)
