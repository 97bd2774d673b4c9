"""How many launches and blocks a decoder takes, and that they have work."""

import pytest
import torch

import aotc
from oracle import assert_close, check, export, launches, schedule_of
from small_models import causal_model, feed

from .paging import exact_attention, paged_inputs, paged_program

pytestmark = pytest.mark.usefixtures("compile_for_gpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_paged_attention_launches_blocks_that_have_work(gpu, dtype):
    model = aotc.compile(export(*paged_program(4, 2, 16, dtype)))

    def launch_for(requests):
        inputs = paged_inputs(requests, 4, 2, 16, dtype)
        with gpu.metering() as made:
            result = model(*inputs)
        assert_close(
            result.float(),
            exact_attention(*inputs),
            rtol=0,
            atol=2e-2 if dtype.itemsize == 2 else 1e-5,
        )
        return next(x for x in made if "attention" in x.name)

    for requests in (
        [(300, 300)] + [(9, 1)] * 70,
        [(33, 33)] * 40,
        [(1, 1)] * 130,
        [(2, 1)],
        [(600, 1), (300, 20), (400, 1)],
    ):
        launch = launch_for(requests)
        assert launch.busy_blocks >= launch.blocks / 2, requests
    assert launch_for([(8000, 1)]).busy_blocks >= 100
    # The host does not know the lengths, so short requests leave blocks that a long one would fill.
    assert launch_for([(2000, 1)] + [(3, 1)] * 9).blocks <= 256


@pytest.mark.parametrize("paging", [{}, {"blocks": 40}])
def test_a_llama_layer_takes_nine_launches(gpu, paging):
    def count(layers):
        llama = causal_model("llama", num_hidden_layers=layers, max_position_embeddings=512)
        model = aotc.compile_decoder(
            llama.bfloat16(), capacity=512, device="cuda", target="sm_80", **paging
        )
        counts = []
        for tokens in 40, 1:
            with gpu.metering() as made:
                if paging:
                    at, table = torch.arange(tokens), torch.arange(32, dtype=torch.int32)[None]
                    ends = torch.tensor([0, tokens], dtype=torch.int32)
                    model.run("step", at, at, at, table, ends[1:], ends)
                else:
                    feed(model, "prefill" if tokens > 1 else "decode", [3] * tokens, 0)
            counts.append(len(made))
        return torch.tensor(counts)

    assert (count(3) - count(2)).max() <= 9


def test_loops_that_need_nothing_from_each_other_share_a_launch():
    def program(x, y, z):
        return x.sin(), y.T.contiguous() + 1, z * 2

    calls = [
        (torch.randn(n), torch.randn(40, 50), torch.randn(m, 3))
        for n, m in [(5, 700), (1000, 0), (0, 1)]
    ]
    sizes = ["n", "..", "m."]
    check(program, *calls, dynamic=sizes)
    _, schedule = schedule_of(export(program, calls[0], sizes))
    assert [kind for kind, _ in launches(schedule)] == ["joined"]


def test_a_launch_is_not_shared_with_a_write_that_a_failed_check_bars(gpu):
    def program(table, ids, total):
        rows = table[ids]
        total.add_(1)
        return rows

    table, ids, total = torch.randn(5, 4), torch.arange(3000) % 5, torch.zeros(50_000)
    model = aotc.compile(export(program, (table, ids, total.clone())))
    ids[-1], on_device = 5, gpu.tensor(total)
    with pytest.raises(aotc.Error, match="index"):
        model(table, ids, on_device)
    assert not gpu.cpu(on_device).any()
