import pytest

from .catalog import QUICK
from .check import check


@pytest.mark.parametrize("name", QUICK)
def test_matches_eager(name):
    check(name)
