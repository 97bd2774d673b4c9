"""What is released stays, and nothing becomes public by accident."""

import pytest

import aotc

from . import surface


@pytest.mark.parametrize("part", surface.PARTS)
def test_the_public_surface_is_what_is_listed(part):
    listed, found = surface.listed()[part], set(surface.PARTS[part]())
    assert sorted(listed - found) == [], "programs rely on these"
    assert sorted(found - listed) == [], f"these would be kept for good. {surface.__doc__}"


def test_the_package_has_no_other_public_names():
    assert {name for name in vars(aotc) if not name.startswith("_")} - {"ops"} == set(aotc.__all__)
