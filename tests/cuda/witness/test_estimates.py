"""Two compilers' kernels for one piece of work have to be charged alike for what they must do."""

import pytest

pairs = pytest.importorskip(f"{__package__}.pairs", exc_type=ModuleNotFoundError)
FIRST, *OTHERS = pairs.PAIRS


@pytest.mark.parametrize(
    "name", [FIRST, *[pytest.param(name, marks=pytest.mark.witness) for name in OTHERS]]
)
def test_both_are_charged_for_their_tensors(gpu, name):
    pair = pairs.PAIRS[name]()
    for estimate in pair.ours(gpu), pair.tritons(gpu):
        launch = estimate.launch
        assert launch.bytes_written == launch.footprint_written == pair.inputs[0].nbytes
        # A sample can miss that blocks share what they read.
        needed = sum(x.nbytes for x in pair.inputs)
        assert 0.9 * needed <= launch.footprint_read <= (1.5 if name == "attention" else 1) * needed
        assert launch.sector_use > 0.99
        assert launch.idle_blocks == 0
        if name == "attention":
            _, heads, length, depth = pair.inputs[0].shape
            products = launch.instructions["matrix"] * 16 * 8 * 16
            assert products == pytest.approx(2 * heads * length**2 * depth, rel=0.15)
