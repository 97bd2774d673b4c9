"""What is counted for a launch, against figures that follow from its access pattern."""

import pytest
import torch


@pytest.fixture
def meter(gpu, launch):
    def run(name, blocks, threads, *arguments, sampled_blocks=0):
        copies = [gpu.tensor(x) if torch.is_tensor(x) else x for x in arguments]
        with gpu.metering(sampled_blocks) as launches:
            launch(name, blocks, threads, *copies)
        (only,) = launches
        assert (only.name, only.blocks, only.threads) == (name, blocks, threads)
        return only

    return run


def words(count):
    return torch.zeros(count, dtype=torch.int32)


@pytest.mark.parametrize(
    ("spacing", "parts", "use", "requested"),
    [(1, 1, 1, 32), (2, 1, 1 / 2, 64), (16, 1, 1 / 8, 256), (8, 8, 1, 2048)],
)
def test_sectors_are_charged_once_to_a_block(meter, spacing, parts, use, requested):
    found = meter("copySpaced", 4, 64, words(4096), words(4096), 256, spacing, parts)
    assert found.bytes_read == found.bytes_written == 256 * 4 * parts
    assert found.sector_use == use
    assert found.footprint_read == found.footprint_written == found.bytes_read / use
    assert found.sectors_requested == 2 * requested
    assert (found.instructions["memory"], found.round_trips) == (8 * 2 * parts, parts)


def test_what_all_blocks_read_is_in_the_footprint_once(meter):
    for sample in 0, 4:
        found = meter("copySpaced", 16, 32, words(8), words(8), 512, 0, 8, sampled_blocks=sample)
        assert (found.sectors_read, found.footprint_read) == (16, 32)


def test_blocks_that_store_nothing_are_idle(meter):
    found = meter("copySpaced", 10, 32, words(65), words(65), 65, 1, 1)
    assert (found.busy_blocks, found.idle_blocks) == (3, 7)


def test_a_sample_stands_for_the_grid(meter):
    arguments = "copySpaced", 64, 32, words(4096), words(4096), 1024, 2, 1
    whole, sampled = meter(*arguments), meter(*arguments, sampled_blocks=8)
    assert (whole.blocks_run, sampled.blocks_run) == (64, 8)
    assert vars(sampled) == vars(whole) | {"blocks_run": 8}


@pytest.mark.parametrize(
    ("kernel", "spacing", "wavefronts", "conflicts"),
    [
        *[("readSpacedWords", s, 2 + c, c) for s, c in [(0, 0), (1, 0), (2, 1), (3, 0), (32, 31)]],
        *[("readSpacedVectors", s, 8 + c, c) for s, c in [(1, 0), (2, 4), (8, 28), (9, 0)]],
    ],
)
def test_bank_conflicts(meter, kernel, spacing, wavefronts, conflicts):
    found = meter(kernel, 1, 32, words(128), spacing)
    assert (found.wavefronts, found.bank_conflicts) == (wavefronts, conflicts)
    assert found.instructions["barrier"] == 1


def test_tiles_for_the_tensor_cores(meter):
    """The left tile's rows are 32 bytes apart, so that each of its four parts takes two turns."""
    found = meter("multiplyByLoading", 1, 32, torch.zeros(16, 8), words(128), words(64), 0)
    assert (found.instructions["matrix"], found.bank_conflicts) == (1, 4)
    assert (found.bytes_read, found.bytes_written) == (512 + 512 + 256, 512)


def test_nothing_is_kept_unless_asked_for(gpu, launch):
    operands = gpu.tensor(words(32)), gpu.tensor(words(32))
    launch("copySpaced", 1, 32, *operands, 32, 1, 1)
    with gpu.metering() as launches:
        pass
    assert launches == []
