import itertools

import pytest
import torch
import torch.nn.functional as F

from oracle import assert_close, compiled

from .dynamic import check

SIZES = [(2, 9, 11), (1, 7, 41), (3, 26, 6)]


def images(n, h, w):
    return [torch.randn(n, 3, h, w)]


def test_nearest():
    def cases(x):
        height, width = x.shape[2:]
        return {
            "doubled": F.interpolate(x, scale_factor=2),
            "scaled": F.interpolate(x, scale_factor=(1.7, 0.6)),
            "barely scaled": F.interpolate(x, scale_factor=(2.05, 1.05)),
            "barely scaled line": F.interpolate(x[:, 0], scale_factor=2.05),
            "by 41": F.interpolate(x[:, 0], scale_factor=41),
            "exact": F.interpolate(x, (width, height + 3), mode="nearest-exact"),
            "volume": F.interpolate(x.unsqueeze(1), (4, 5, 13)),
        }

    check(cases, images, SIZES + [(1, 70, 12)], atol=0)


def test_filters():
    def cases(x):
        height, width = x.shape[2:]
        return {
            "bilinear": F.interpolate(x, scale_factor=(2.3, 0.5), mode="bilinear"),
            "corners": F.interpolate(x, (width, height), mode="bilinear", align_corners=True),
            "linear": F.interpolate(x[:, 0], 5, mode="linear"),
            "trilinear": F.interpolate(x.unsqueeze(1), scale_factor=2, mode="trilinear"),
            "bicubic": F.interpolate(x, (13, 8), mode="bicubic"),
            "smooth bilinear": F.interpolate(x, (4, 9), mode="bilinear", antialias=True),
            "smooth bicubic": F.interpolate(x, scale_factor=0.45, mode="bicubic", antialias=True),
        }

    # A coordinate near 40 is rounded by 2e-6, and neighbours differ by up to 6.
    check(cases, images, SIZES, atol=3e-5)


def test_areas():
    def cases(x):
        return {
            "either way": F.interpolate(x, (7, 9), mode="inter-area"),
            "shrunk": F.interpolate(x, scale_factor=(0.7, 0.4), mode="inter-area"),
        }

    check(cases, images, SIZES)


def test_bytes_are_rounded_as_in_eager():
    def cases(x):
        return {
            f"{mode} {antialias}": F.interpolate(x, (13, 8), mode=mode, antialias=antialias)
            for mode in ("bilinear", "bicubic")
            for antialias in (False, True)
        }

    sizes = SIZES + [(1, h, 64 - h) for h in range(2, 63)]
    check(
        cases, lambda n, h, w: [torch.randint(256, (n, 3, h, w), dtype=torch.uint8)], sizes, atol=0
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_large_images_are_resized_in_bands(layout):
    def f(x):
        smooth = {"mode": "bilinear", "antialias": True}
        return F.interpolate(x, (30, 50), **smooth), F.interpolate(x.half(), (900, 50), **smooth)

    def photo(*sides):
        return (torch.randint(256, (1, 3, *sides), dtype=torch.uint8).to(memory_format=layout),)

    model = compiled(f, photo(800, 4000), dynamic=["..??"])
    for sides in [(800, 4000), (129, 50), (3, 77)]:
        (x,) = photo(*sides)
        small, tall = model(x)
        assert_close(small, F.interpolate(x, (30, 50), mode="bilinear", antialias=True))
        wanted = F.interpolate(x.float(), (900, 50), mode="bilinear", antialias=True)
        assert_close(tall, wanted.half(), rtol=1e-3, atol=1e-2)


def test_grids():
    def cases(x, grid, theta):
        modes = itertools.product(
            ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
        )
        volume = F.affine_grid(theta, [x.shape[0], 1, 2, 5, 19], align_corners=False)
        return {
            f"{mode} {padding}": F.grid_sample(x, grid, mode, padding, align_corners=n % 2 == 0)
            for n, (mode, padding) in enumerate(modes)
        } | {
            "affine": volume,
            "volume": F.grid_sample(x.unsqueeze(1), volume, align_corners=True),
        }

    def inputs(n, h, w):
        return [*images(n, h, w), torch.randn(n, w + 1, h + 5, 2), torch.randn(n, 3, 4) / 2]

    # As above, for coordinates of up to 100.
    check(cases, inputs, SIZES, atol=1e-4)
