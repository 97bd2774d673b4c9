"""Checks torchvision's detectors, from an image to the final boxes.

`torch.export` stops at three places in them, where Python needs a count that depends on data:
`batched_nms` and `BoxCoder.decode` ask whether there are any boxes, and the pooler of Faster R-CNN
takes their `len`. `traceable` replaces those, so that one artifact serves any count.
"""

import contextlib
from unittest import mock

import torch
import torchvision
from torch._library.fake_impl import FakeImplCtx
from torchvision.models import detection

import aotc

from .check import TOLERANCE
from .models import randomize


def batched_nms(boxes, scores, classes, threshold):
    extent = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max() + 1
    return torchvision.ops.nms(boxes + (classes * extent)[:, None], scores, threshold)


def decode(coder, codes, boxes):
    return coder.decode_single(codes, torch.cat(boxes)).unflatten(1, (-1, 4))


def any_count():
    """Keeps export from assuming that `nms` keeps two boxes or more."""
    return mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)


@contextlib.contextmanager
def traceable():
    def length(x):
        return x.shape[0] if torch.is_tensor(x) else len(x)

    with (
        any_count(),
        mock.patch.object(detection._utils.BoxCoder, "decode", decode),
        mock.patch("torchvision.ops.boxes.batched_nms", batched_nms),
        mock.patch("torchvision.ops.poolers.len", length, create=True),
    ):
        yield


class Pyramid(torch.nn.Module):
    """A backbone of three small levels."""

    out_channels = 8

    def __init__(self):
        super().__init__()
        self.levels = torch.nn.ModuleList(torch.nn.Conv2d(n, 8, 3, 2, 1) for n in (3, 8, 8))

    def forward(self, x):
        return {str(n): (x := level(x)) for n, level in enumerate(self.levels)}


def small(kind):
    sizes = [(8,), (16,), (32,)]
    anchors = detection.anchor_utils.AnchorGenerator(sizes, [(0.5, 1, 2)] * len(sizes))
    options = {"num_classes": 5, "min_size": 32, "max_size": 64}
    if kind == "retinanet":
        return detection.RetinaNet(Pyramid(), anchor_generator=anchors, **options)
    options["box_roi_pool"] = torchvision.ops.MultiScaleRoIAlign(
        ["0", "1", "2"], 3, 2, canonical_scale=32
    )
    return detection.FasterRCNN(Pyramid(), rpn_anchor_generator=anchors, **options)


def images(count):
    """They resize to a size that needs no padding, whose equal scores eager orders at random."""
    return list(torch.rand(count, 3, 40, 80))


@torch.no_grad()
def build(name, side=128):
    """One of torchvision's by its name, or else a small "faster_rcnn" or "retinanet"."""
    torch.manual_seed(0)
    if name in ("faster_rcnn", "retinanet"):
        module = small(name)
    else:
        options = {"num_classes": 5, "min_size": side, "max_size": 2 * side}
        module = torchvision.models.get_model(name, weights_backbone=None, **options)
    randomize(module.eval(), lambda _: images(2))
    if isinstance(module, detection.RetinaNet):  # So that some boxes score, and not all.
        module.head.classification_head.cls_logits.bias.fill_(-3.5)
    return module


def distance(actual, expected):
    """How far a detection of either can be from all of the other's, as a share of the greatest box.

    Scores that rounding could exchange may come in either order, so the last two may be others.
    """
    assert actual["boxes"].shape == expected["boxes"].shape
    if len(expected["boxes"]) == 0:
        return 0.0
    scale = expected["boxes"].max()
    rows = [
        torch.column_stack([x["boxes"] / scale, x["scores"], x["labels"]]).double()
        for x in (actual, expected)
    ]
    apart = torch.cdist(*rows, p=torch.inf)
    in_order = (actual["scores"] - expected["scores"]).abs()
    return float(torch.cat([apart.amin(0)[:-2], apart.amin(1)[:-2], in_order]).max())


@torch.no_grad()
def check(name):
    """As for other architectures, an error may instead be within four times eager's own."""
    module, (example, other) = build(name), images(2)
    with traceable():
        model = aotc.compile(module, ([example],))
    for image, has_boxes in [(example, True), (other, True), (other * torch.nan, False)]:
        (expected,) = module([image])
        assert (len(expected["boxes"]) > 10) == has_boxes
        (actual,) = model([image])
        if distance(actual, expected) > TOLERANCE:
            (exact,) = build(name).double()([image.double()])
            assert distance(actual, exact) <= 4 * distance(expected, exact) < 0.05
