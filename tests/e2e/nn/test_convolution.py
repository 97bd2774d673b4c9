import torch
import torch.nn.functional as F

from .dynamic import check, weight

aten = torch.ops.aten


def test_convolutions():
    full, grouped, depthwise = weight(19, 6, 3, 2), weight(9, 2, 3, 3), weight(12, 1, 4, 3)
    line, volume, bias = weight(5, 6, 4), weight(4, 1, 2, 3, 2), torch.randn(19)

    def cases(x):
        return {
            "strided": F.conv2d(x, full, bias, (2, 1), (1, 2)),
            "grouped": F.conv2d(x, grouped, None, 1, 2, (2, 1), groups=3),
            "same": F.conv2d(x, depthwise, padding="same", groups=6),
            "unbatched": F.conv1d(x[0, :, 0], line, padding=3, dilation=2),
            "volume": F.conv3d(x.unsqueeze(1), volume, stride=(2, 1, 1), padding=1),
        }

    sizes = [(2, 9, 11), (1, 6, 17), (3, 33, 7)]
    check(cases, lambda n, h, w: [torch.randn(n, 6, h, w)], sizes)


def test_transposed_convolutions():
    even, odd, depthwise = weight(6, 17, 4, 4), weight(6, 2, 3, 2), weight(6, 1, 3, 3)
    line, volume, bias = weight(6, 3, 2), weight(1, 3, 2, 3, 1), torch.randn(17)

    def cases(x):
        return {
            "even": F.conv_transpose2d(x, even, bias, 2, 1),
            "dilated": F.conv_transpose2d(x, odd, None, (2, 3), (1, 0), (1, 2), 2, (2, 3)),
            "unit stride": F.conv_transpose2d(x, odd, None, 1, (0, 2), 0, 3, (2, 1)),
            "depthwise": F.conv_transpose2d(x, depthwise, None, 2, 1, 1, groups=6),
            "with gaps": F.conv_transpose1d(x[:, :, 0], line, stride=5),
            "volume": F.conv_transpose3d(x.unsqueeze(1), volume, stride=(1, 2, 2)),
        }

    sizes = [(2, 5, 8), (1, 4, 17), (3, 18, 7)]
    check(cases, lambda n, h, w: [torch.randn(n, 6, h, w)], sizes)


def test_convolution_gradients():
    def cases(x, w):
        found = {}
        for transposed in (False, True):
            geometry = ([2, 1], [1, 0], [1, 2], transposed, [int(transposed), 0], 2)
            given = x[:, :4] if transposed else x
            y = aten.convolution(given, w, None, *geometry).sin() / 8
            masks = [True, True, not transposed]
            gradients = aten.convolution_backward(y, given, w, [y.shape[1]], *geometry, masks)
            found[f"transposed={transposed}"] = gradients[: sum(masks)]
        return found

    sizes = [(2, 7, 8), (1, 6, 19)]
    check(cases, lambda n, h, w: [torch.randn(n, 6, h, w), weight(4, 3, 3, 2)], sizes)


def test_patches_and_shuffles():
    def cases(x):
        window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
        patches = F.unfold(x, **window)
        return {
            "unfold": patches,
            "fold": F.fold(patches, x.shape[2:], **window),
            "pixel_shuffle": F.pixel_shuffle(x, 2),
            "pixel_unshuffle": F.pixel_unshuffle(x.repeat(1, 1, 3, 3), 3),
            "cropped and wrapped": F.pad(x, (-1, 2, 1, -2), "circular"),
            "channel_shuffle": F.channel_shuffle(x, 3),
        } | {
            mode: F.pad(x, (2, 1, 0, 3), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        }

    check(cases, lambda n, h, w: [torch.randn(n, 12, h, w)], [(2, 6, 7), (1, 5, 35), (3, 17, 6)])
