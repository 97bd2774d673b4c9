import pytest

from .detectors import check

FULL = ["fasterrcnn_resnet50_fpn", "fasterrcnn_mobilenet_v3_large_fpn", "retinanet_resnet50_fpn"]


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
def test_a_small_detector_matches_eager(name):
    check(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FULL)
def test_a_published_detector_matches_eager(name):
    check(name)
