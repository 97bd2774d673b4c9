import pytest

from e2e.programs.compare import check


@pytest.mark.parametrize("first", range(0, 60, 5))
def test_random_programs_agree_with_eager(first):
    outcomes = check(range(first, first + 5), report=pytest.fail)
    assert outcomes["agreed"] >= 3
