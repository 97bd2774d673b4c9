import pytest
import torch
from torchvision import ops

import aotc
import oracle

from ..architectures.detectors import any_count
from .dynamic import check


def boxes_of(count, extent=100, side=30):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + torch.rand(count, 2) * side], 1)


@any_count()
def test_suppression():
    def cases(boxes, scores, classes):
        # Whole coordinates give ratios that equal a threshold, and rounded scores give ties.
        whole, tied = (boxes / 8).round(), scores.round(decimals=1)
        return {f"above {t}": ops.nms(whole, tied, t) for t in (0, 0.2, 1 / 3, 0.5, -1)} | {
            "fractions": ops.nms(boxes, scores, 0.3),
            "doubles": ops.nms(whole.double(), scores.double(), 0.2),
            "by class": ops.batched_nms(boxes, scores, classes, 0.1),
        }

    def inputs(count):
        return boxes_of(count), torch.rand(count), torch.randint(3, (count,))

    check(cases, inputs, [(70,), (2,), (64,), (129,), (600,)])


@any_count()
def test_suppression_of_a_count_that_depends_on_data():
    def program(boxes, scores):
        return ops.nms(boxes[~(scores < 0.5)], scores[~(scores < 0.5)], 0.1)

    boxes, scores = boxes_of(200), torch.rand(200)
    odd = boxes.clone()
    odd.view(-1)[::7] = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 500]).repeat(23)
    calls = [(boxes, scores), (boxes, scores * 0), (boxes, torch.eye(200)[5])]
    oracle.check(program, *calls, (odd, scores.where(scores < 0.9, torch.nan)))


@any_count()
def test_suppression_rounds_each_product_as_eager_does():
    """Each threshold is a pair's own ratio, or the next float below, so that one bit decides."""
    pairs = boxes_of(24, extent=5).view(12, 2, 4)
    ratios = [ops.box_iou(pair[:1], pair[1:])[0, 0] for pair in pairs]
    limits = [(float(x), float(x.nextafter(x - 1))) for x in ratios]

    def program(pairs, scores):
        return [ops.nms(x, scores, t) for x, both in zip(pairs, limits, strict=True) for t in both]

    oracle.check(program, (pairs, torch.rand(2)))


def test_a_branch_on_the_count_that_export_assumed_is_not_taken_silently():
    def program(boxes, scores):
        kept = ops.nms(boxes, scores, 0.5)
        return scores[kept].sum() * (2 if kept.numel() > 1 else 3)

    model = oracle.check(program, (boxes_of(9), torch.rand(9)))
    with pytest.raises(aotc.Error, match=r"torchvision\.nms\.default gave a size of 1,"):
        model(boxes_of(1).repeat(9, 1), torch.rand(9))


@any_count()
def test_no_boxes():
    def program(x, rois):
        return ops.nms(rois[:, 1:], rois[:, 0], 0.5), ops.roi_align(x, rois, 2)

    oracle.check(program, (torch.randn(1, 3, 4, 4), torch.zeros(0, 5)))


def regions(images, count, height, width):
    """Some leave the image, some are smaller than a pixel, and the first is inside out."""
    boxes = boxes_of(count, 2.4 * height, 2 * width) - 5
    boxes[::3] = boxes[::3].round()
    boxes[0] = boxes[0].roll(2)
    rois = torch.cat([torch.randint(images, (count, 1)), boxes], 1)
    return torch.randn(images, 18, height, width), rois


REGIONS = [(2, 40, 9, 11), (1, 3, 20, 7), (3, 17, 2, 5)]


def test_aligned_regions():
    def cases(x, rois):
        return {
            "fixed": ops.roi_align(x, rois, (3, 2), 0.5, 2),
            "adaptive": ops.roi_align(x, rois, 2, 0.3, aligned=True),
            "doubles": ops.roi_align(x.double(), rois.double(), 1, 0.7, 0),
            "sensitive": ops.ps_roi_align(x, rois, (2, 3), 0.5, 2),
            "sensitive and adaptive": torch.ops.torchvision.ps_roi_align(x, rois, 0.4, 3, 3, -1),
        }

    check(cases, regions, REGIONS)


def test_pooled_regions():
    def cases(x, rois):
        with_nan = x.round().where(x < 1, torch.nan)
        return {
            "greatest": torch.ops.torchvision.roi_pool(with_nan, rois, 0.5, 3, 2),
            "sensitive": torch.ops.torchvision.ps_roi_pool(x, rois, 0.5, 2, 3),
        }

    check(cases, regions, REGIONS)


def test_bad_regions_fail_the_call():
    x, rois = regions(2, 4, 6, 6)
    model = oracle.compiled(lambda x, rois: ops.roi_align(x, rois, 2), (x, rois))
    for column, value, message in [(0, 2, "index 2 is out of range"), (3, torch.inf, "not finite")]:
        with pytest.raises(aotc.Error, match=message):
            model(x, rois.index_fill(1, torch.tensor(column), value))


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3)])
def test_deformable_convolution(groups, offset_groups):
    layer = ops.DeformConv2d(12, 10, (3, 2), (2, 1), (1, 2), (1, 2), groups)

    def cases(x, offsets, mask):
        far = offsets.round().where(offsets < 3, torch.inf)
        return {"masked": layer(x, offsets, mask), "whole offsets": layer(x, far)}

    def inputs(n, h, w):
        mask = torch.rand(n, 6 * offset_groups, (h + 1) // 2, w + 2)
        return torch.randn(n, 12, h, w), torch.randn_like(mask.repeat(1, 2, 1, 1)) * 2, mask

    check(cases, inputs, [(2, 9, 7), (1, 4, 19)], layers=[layer])
