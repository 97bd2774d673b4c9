"""The kernels of the timed models, at their full widths, use the GPU as `./dev bench cuda_model`
demands. That command has all of them."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from oracle import export

from .emulated import Launch
from .estimates import Estimate, Resources, estimate_call, read_resources


def test_kernels_between_the_products_waste_nothing(gpu):
    def program(image, stream, gates):
        pooled = F.max_pool2d(image.relu(), 3, 2, 1), image.mean((2, 3))
        normed = F.layer_norm(stream, stream.shape[-1:]), F.rms_norm(stream, stream.shape[-1:])
        return *pooled, *normed, F.silu(gates[:, :1536]) * gates[:, 1536:]

    image = torch.zeros(32, 2048, 7, 7).half().contiguous(memory_format=torch.channels_last)
    inputs = image, torch.zeros(4096, 768).half(), torch.zeros(4096, 3072).half()
    found = estimate_call(gpu, export(program, inputs), inputs)
    assert len(found) >= 5
    assert [fault for estimate in found for fault in estimate.faults] == []
    assert all(x.is_memory_bound and x.launch.footprint_read > 4e6 for x in found)


def test_a_wasteful_kernel_is_named(gpu):
    inputs = (torch.zeros(1 << 20),)
    (estimate,) = estimate_call(gpu, export(lambda x: x[::8] + 1, inputs), inputs)
    assert estimate.faults == [f"{estimate.launch.name} uses 22% of the bytes in its sectors"]


@pytest.fixture
def copy():
    """Of 58 MB, which takes main memory 40 µs."""
    sizes = dict.fromkeys(
        ["bytes_read", "bytes_written", "footprint_read", "footprint_written"], 58e6
    )
    sectors = dict.fromkeys(["sectors_read", "sectors_written"], 58e6 / 32)
    kinds = ["integer", "conversion", "double", "function", "division", "matrix", "shuffle"]
    launch = Launch("copy", 13_200, 256, **sizes, **sectors, instructions=dict.fromkeys(kinds, 0))
    return Estimate(dataclasses.replace(launch, round_trips=1), Resources(32, 0))


def test_a_copy_is_bound_by_memory_unless_few_blocks_make_it(copy):
    assert (copy.bound, copy.roofline, copy.faults) == ("memory", 40, [])
    alone = dataclasses.replace(copy.launch, blocks=4, round_trips=3300)
    slow = Estimate(alone, Resources(255, 16))
    assert (slow.bound, slow.resident_blocks) == ("latency", 1)
    assert slow.faults == ["copy reads 58.0 MB with 4 blocks", "copy spills 16 bytes"]


def test_the_report_of_ptxas_is_read():
    report = """
        ptxas info    : Compiling entry function 'forward_loop_1' for 'sm_90'
        ptxas info    : Function properties for forward_loop_1
            32 bytes stack frame, 28 bytes spill stores, 44 bytes spill loads
        ptxas info    : Used 128 registers, used 1 barriers
    """
    assert read_resources(report) == {"forward_loop_1": Resources(128, 28)}
