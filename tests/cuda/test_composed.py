"""Detectors, backward operators and vmap, compiled for CUDA instead."""

import pytest

from e2e.architectures import detectors
from e2e.nn.test_gradients import test_padding_and_resizing, test_picking  # noqa: F401
from e2e.nn.test_torchvision import (  # noqa: F401
    test_aligned_regions,
    test_deformable_convolution,
    test_pooled_regions,
    test_suppression,
)
from e2e.test_vmap import test_convolutions, test_products  # noqa: F401

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


def test_a_small_detector_matches_eager():
    detectors.check("faster_rcnn")
