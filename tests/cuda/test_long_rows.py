"""Rows that blocks share: their results at every length, and how many blocks they fill."""

import math

import pytest
import torch
import torch.nn.functional as F

import aotc
from e2e import test_sorts as sorts
from oracle import assert_close, check, export

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_exact(model, program, x):
    """Against float64. Eager's own error is the greater in a long row."""
    for ours, wanted in zip(model(x), program(x.double()), strict=True):
        scale = wanted.nan_to_num(0, 0, 0).abs().max().item() if wanted.numel() else 0
        tolerance = 2 * torch.finfo(ours.dtype).eps * scale if ours.is_floating_point() else 0
        assert_close(ours.to(wanted.dtype), wanted, rtol=0, atol=tolerance)


def launches_of(gpu, model, *inputs):
    with gpu.metering() as launches:
        model(*inputs)
    return launches


def assert_shared(gpu, model, x, elements):
    """No block reads more than so many of the input's elements, or as many bytes of anything."""
    for launch in launches_of(gpu, model, x):
        assert launch.bytes_read <= launch.busy_blocks * elements * x.element_size(), launch


def reductions(x):
    normed = F.layer_norm(x, x.shape[-1:])
    return x.softmax(-1), x.log_softmax(-1), normed, *x.max(-1), x.argmin(-1), x.abs().sum(-1)


@pytest.mark.parametrize(("dtype", "length"), [(torch.float16, 20_008), (torch.float32, 17_001)])
def test_reductions_of_a_fixed_length(gpu, dtype, length):
    x = torch.randn(4, length).to(dtype)
    model = aotc.compile(export(reductions, (x,)))
    assert_shared(gpu, model, x, 8192)
    x[1, -1], x[2, 9000:9002], x[3, :5000] = math.nan, 7, -math.inf
    assert_exact(model, reductions, x)


def test_reductions_of_any_length(gpu):
    def program(x):
        return x.softmax(-1), x.argmax(-1), (x > 0).sum()

    model = aotc.compile(export(program, (torch.randn(2, 20_000),), ["??"]))
    for shape in (1, 1), (3, 2049), (0, 50), (1, 530_001):
        assert_exact(model, program, torch.randn(shape).clamp(-2, 2))
    assert_shared(gpu, model, torch.randn(1, 100_000), 8192)
    assert model(torch.randn(0, 9))[2] == 0


def test_rows_in_a_loop_in_place_and_with_checks():
    def program(x, ids):
        def body(n, y):
            return n + 1, y / y.abs().amax() + y.cumsum(0) / 4e4

        x.div_(x.amax())
        _, y = torch.while_loop(lambda n, y: n < 2, body, (torch.tensor(0), x.clone()))
        return y, x[ids].amin(), x.expand(0, -1).sum(1)

    x, ids = torch.rand(20_000), torch.randperm(20_000)
    model = check(program, (x, ids))
    ids[19_000] = 20_000
    with pytest.raises(aotc.Error, match="20000"):
        model(x, ids)


def test_bits_depend_neither_on_the_order_of_blocks_nor_on_other_rows(gpu):
    x = torch.randn(3, 20_000)
    model = aotc.compile(export(lambda x: (x.softmax(-1), x.cumsum(-1)), (x,), ["?."]))
    expected = [y[1:2] for y in model(x)]
    for gpu["seed"] in 0, 5:
        assert_close(model(x[1:2]), expected, rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "dynamic"), [((1500, 24), ".."), ((900, 37), "?.")])
def test_columns(gpu, shape, dynamic):
    def program(x):
        return x.abs().sum(0), *x.min(0), x.abs().cumsum(0), x.cummax(0).values

    x = torch.randn(shape).half()
    model = aotc.compile(export(program, (x,), [dynamic]))
    assert_shared(gpu, model, x, 16_384)
    x[700, 3] = math.nan
    for rows in [len(x), 1, 33] if "?" in dynamic else [len(x)]:
        assert_exact(model, program, x[:rows])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_group_norm(gpu, layout):
    def program(x):
        return (F.group_norm(x, 8),)

    def image(*shape):
        return (torch.randn(shape) + 3).half().contiguous(memory_format=layout)

    model = aotc.compile(export(program, (image(2, 80, 48, 48),), ["?.??"]))
    for shape in (1, 80, 48, 47), (2, 80, 3, 5):
        assert_exact(model, program, image(*shape))
    launches = launches_of(gpu, model, image(1, 80, 64, 64))
    large = [x for x in launches if x.footprint_read > 500_000]
    assert len(large) == 3
    assert all(x.busy_blocks >= 40 and x.sector_use >= 0.9 for x in large), large


def test_scans_of_any_length(gpu):
    def program(x):
        return x.abs().cumsum(-1), (x > 0).cumsum(-1), *x.cummin(-1)

    model = aotc.compile(export(program, (torch.randn(2, 9000),), ["??"]))
    for shape in (2, 1), (2, 0), (1, 1024), (3, 1025), (2, 9000):
        x = torch.randn(shape)
        x[1:, 500:501] = math.nan
        assert_exact(model, program, x)
    assert_shared(gpu, model, torch.randn(1, 30_000), 2048)


@pytest.mark.parametrize("length", [260, 9004])
def test_scans_in_vectors(length):
    def program(x):
        return x.abs().cumsum(-1), (1 + x / 100).cumprod(-1), x.half().cummax(-1).values

    x = (torch.randn(3, length) * 4).round() * 100 / 1024
    x[1, 201] = math.nan
    assert_exact(aotc.compile(export(program, (x,))), program, x)


def test_sorts_of_any_length():
    """Past the lengths that the merges were made for, and shorter than one piece."""
    model = aotc.compile(export(sorts.all_ranks, sorts.keys(sorts.patterns(2100))[:2], ["??"] * 2))
    for length, rows in (9, slice(None)), (2500, slice(1, None, 3)), (17_000, slice(8, None)):
        args = sorts.keys(sorts.patterns(length)[rows])[:2]
        assert_close(model(*args), [sorts.expected_ranks(x) for x in args])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_sorts_and_selections_of_a_fixed_length(gpu, dtype):
    def program(x):
        tops = [x.topk(k).indices for k in (1, 200)]
        return x.argsort(stable=True, descending=True), *tops, x[:, :300].topk(5).indices

    x = (torch.randn(2, 12_345) * 50).to(dtype)
    model = aotc.compile(export(program, (x,)))
    order, short = (y.argsort(stable=True, descending=True) for y in (x, x[:, :300]))
    assert_close(model(x), (order, order[:, :1], order[:, :200], short[:, :5]))


def test_a_short_example_does_not_limit_a_sort():
    model = aotc.compile(export(lambda x: x.argsort(stable=True), (torch.randn(2, 9),), ["??"]))
    for length in 0, 1, 1024, 1025:
        x = sorts.patterns(length)[-2:].float()
        assert_close(model(x), x.argsort(stable=True))


def test_each_size_of_network():
    sizes = [(1, 1), (2, 1), (3, 3), (100, 2), (200, 33), (400, 400), (2048, 9)]

    def program(x):
        return [x[:, :length].topk(count).indices for length, count in sizes]

    x = sorts.patterns(2048)[[1, 6, 8]].float()
    orders = [x[:, :n].argsort(stable=True, descending=True)[:, :count] for n, count in sizes]
    assert_close(aotc.compile(export(program, (x,)))(x), orders)
