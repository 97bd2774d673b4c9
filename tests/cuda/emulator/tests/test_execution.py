"""Kernels compiled by nvcc: their results, their races and their faults."""

import subprocess
import sys
from ctypes import c_void_p

import pytest
import torch
from torch.testing import assert_close

ILLEGAL_ADDRESS, MISALIGNED = 700, 716


@pytest.fixture
def run(gpu, launch):
    """Launches with copies of the tensors, and returns the first."""

    def run(name, blocks, threads, *arguments, **options):
        copies = [gpu.tensor(x) if torch.is_tensor(x) else x for x in arguments]
        launch(name, blocks, threads, *copies, **options)
        gpu.cuCtxSynchronize()
        return copies[0].cpu()

    return run


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def test_grids_and_blocks_have_three_dimensions(run):
    out = run("coordinates", (2, 3, 2), (5, 3, 3), ints(12, 45))
    assert torch.equal(out, (1000 * torch.arange(12)[:, None] + torch.arange(45)).int())


def arguments_of_functions(dtype):
    special = [0, -0.0, 0.5, 1.5, -2.5, 1e-40, 1e30, 123456.7, torch.inf, -torch.inf, torch.nan]
    return torch.cat([torch.tensor(special), torch.linspace(-20, 20, 245)]).to(dtype)


def round_away(x):
    return (x.abs() + 0.5).floor().copysign(x)


def test_nvidias_float_functions(run):
    x = arguments_of_functions(torch.float32)
    w = x.double()
    expected = [w.exp(), w.log(), w.sin(), w.cos(), w.tanh(), w.erf(), w.sqrt(), w.rsqrt()]
    expected += [round_away(w), w.atan(), w**2.5, w.fmod(3), 1 / w, w.log1p(), w.lgamma()]
    expected += [(w.abs() ** (1 / 3)).copysign(w), w.round(), w.expm1()]
    out = run("functions", 2, 128, torch.zeros(18, 256), x, 256)
    assert_close(out, torch.stack(expected).float(), rtol=1e-6, atol=1e-6, equal_nan=True)


def test_nvidias_double_functions(run):
    x = arguments_of_functions(torch.float64)
    expected = [x.exp(), x.log(), x.tanh(), x.erf(), x.sqrt(), x.rsqrt(), round_away(x), 1 / x]
    out = run("doubleFunctions", 2, 128, torch.zeros(8, 256).double(), x, 256)
    assert_close(out, torch.stack(expected), rtol=1e-15, atol=0, equal_nan=True)


def test_threads_diverge_and_have_their_own_memory(run):
    def count(index):
        n, found = index + 1, 0
        while n != 1:
            found += n % 16 == index % 16
            n = 3 * n + 1 if n % 2 else n // 2
        return found

    assert run("collatz", 3, 70, ints(210).long()).tolist() == [count(i) for i in range(210)]


@pytest.mark.parametrize("seed", range(4))
def test_a_block_reduces_with_shuffles_and_a_barrier(gpu, run, seed):
    gpu["seed"] = seed
    x = torch.randint(-9, 9, (5, 1000)).float()
    assert torch.equal(run("sumRows", 5, 224, torch.zeros(5), x, 1000), x.sum(1))


def test_shuffles_and_votes(run):
    lanes = range(32)
    assert run("shuffles", 1, 32, ints(6, 32)).tolist() == [
        [i - 3 if i % 8 >= 3 else i for i in lanes],
        [i + 3 if i % 16 < 13 else i for i in lanes],
        [i // 4 * 4 + 2 for i in lanes],
        [sum(1 << i for i in lanes[::3])] * 32,
        [1] * 32,
        [sum(lanes[:16])] * 16 + [sum(lanes[16:])] * 16,
    ]


def test_a_barrier_does_not_wait_for_threads_that_have_exited(run):
    assert run("reverse", 1, 128, ints(70), 70, 1, shared=280).tolist() == list(range(70))[::-1]


def test_atomics(gpu, launch):
    dtypes = [torch.int64, torch.float32, torch.float64, torch.float16, torch.bfloat16]
    sums = [gpu.tensor(torch.zeros(4, dtype=dtype)) for dtype in dtypes]
    launch("atomics", 3, 64, *sums)
    gpu.drain()
    assert [x.cpu().tolist() for x in sums] == [
        [191 * 96, 50 - 191, 191, 92],
        [96, 0, 0, 0],
        [48, 0, 0, 0],
        [0, 192, 0, 0],
        [0, 192, 0, 0],
    ]


@pytest.mark.parametrize("kernel", ["multiplyByFormula", "multiplyByLoading"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_tensor_core_fragments(run, kernel, dtype):
    a, b, c = torch.randn(16, 16).to(dtype), torch.randn(16, 8).to(dtype), torch.randn(16, 8)
    out = run(kernel, 1, 32, c, a, b, int(dtype == torch.bfloat16))
    assert_close(out, c + a.float() @ b.float())


def test_tf32_fragments_lose_their_last_bits(run):
    a, b = (torch.randint(-99, 99, (rows, 8)).float() for rows in (16, 8))
    out = run("multiplyTf32", 1, 32, torch.ones(16, 8), a * (1 + 2**-12), b)
    assert torch.equal(out, 1 + a @ b)


def test_an_asynchronous_copy_arrives_when_it_is_waited_for(run):
    out = run("copyAsync", 1, 1, ints(3, 4), torch.arange(1, 9).int(), 12)
    assert out.tolist() == [[1, 2, 3, 0], [-1] * 4, [5, 6, 7, 0]]


def outcomes(gpu, launch_once):
    results = set()
    for seed in range(1, 17):
        gpu["seed"] = seed
        results.add(tuple(launch_once().tolist()))
    return results


def test_a_missing_barrier_shows(gpu, run):
    results = outcomes(gpu, lambda: run("reverse", 1, 128, ints(128), 128, 0, shared=512))
    assert any(-1 in result for result in results)


def test_a_lost_update_shows(gpu, run):
    assert min(outcomes(gpu, lambda: run("countWithoutAtomics", 8, 1024, ints(1)))) < (256,)


def test_the_seed_orders_blocks_warps_and_lanes(gpu, run):
    last = [x for (x,) in outcomes(gpu, lambda: run("lastWriter", 4, 128, ints(1)))]
    assert all(len({x // unit % 4 for x in last}) > 1 for unit in (1, 32, 128))
    assert {(x,) for x in last} == outcomes(gpu, lambda: run("lastWriter", 4, 128, ints(1)))


def test_what_is_undefined_is_nan(run):
    assert run("readShared", 1, 4, torch.zeros(1), 3).isnan().all()
    out = run("shuffleAmong", 1, 32, torch.zeros(8), 8, 0xFF)
    assert out.isnan().tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    ("arguments", "code", "pattern"),
    [
        (("add", 1, 9, ints(8).long(), 1), 700, r"add, block 0, PTX line \d+ `ld.*offset 64 of"),
        (("add", 1, 1, c_void_p(4096), 1), 700, "neither device nor pinned"),
        (("readShared", 1, 4, torch.zeros(1), 4), 700, "offset 16 of .*first"),
        (("readShared", 1, 4, torch.zeros(1), -1), 700, "offset -4 of .*first"),
        (("reverse", 1, 32, ints(32), 32, 1), 700, "of values, which has 0"),
        (("splitBarrier", 1, 64, ints(2), 32), 715, "a different barrier"),
        (("splitBarrier", 1, 32, ints(2), 7), 715, "wait here for lanes that wait"),
        (("shuffleAmong", 1, 32, torch.zeros(8), 8, 0xF), 715, "lane 4 is not in its own mask"),
        (("multiplyTf32", 1, 16, *torch.zeros(3, 128)), 715, "all 32 lanes"),
    ],
)
def test_faults_are_named_and_sticky(gpu, run, refused, arguments, code, pattern):
    with refused(code, pattern):
        run(*arguments)
    with refused(code):
        gpu.make("cuStreamCreate", 0)


def test_a_vector_must_be_aligned(gpu, run, refused):
    with refused(MISALIGNED, "16 bytes"):
        run("copy16", 1, 1, ints(4), gpu.tensor(ints(4), offset=2))


def test_another_devices_memory_is_out_of_reach(gpu, run, refused):
    with refused(ILLEGAL_ADDRESS, "memory of device 1"):
        run("add", 1, 1, gpu.tensor(ints(2), device=1), 1)


def test_the_host_cannot_read_device_memory(gpu):
    program = f"import ctypes; ctypes.string_at({gpu.tensor(ints(1)).address}, 1)"
    assert subprocess.run([sys.executable, "-S", "-c", program]).returncode < 0
