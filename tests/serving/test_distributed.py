"""Collectives and the tensor-parallel sample, on two processes that use Gloo over loopback."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.fx.experimental.proxy_tensor import make_fx

import aotc

SAMPLE = Path(__file__).parents[2] / "samples/tensor_parallel"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
# Far less than Gloo's own half hour, which a call that missed its peer's death would wait.
PATIENCE = 600

functional = torch.ops._c10d_functional


class Collectives(torch.nn.Module):
    def forward(self, x):
        group = dist.group.WORLD
        # Three are under way at once, and an operand is overwritten before any wait.
        doubled = x * 2
        started = [
            functional.all_reduce(doubled, "sum", group.group_name),
            functional.all_gather_into_tensor(doubled, 2, group.group_name),
            functional.all_reduce(doubled, "sum", group.group_name),
        ]
        doubled.zero_()
        again, gathered, summed = (functional.wait_tensor(y) for y in reversed(started))
        collectives.all_reduce(x, "min", group)  # Unused, but a peer may be counting on it.
        in_place = x + 1
        dist.all_reduce(in_place, dist.ReduceOp.MAX)
        columns = x.t()
        return {
            "summed": summed + again + doubled,
            "gathered": gathered,
            "in_place": in_place,
            "scattered": collectives.reduce_scatter_single(columns, "sum", 0, group),
            "exchanged": collectives.all_to_all_single(columns.contiguous(), [2, 2], [2, 2], group),
        }


def expected_of(x, rank):
    return {
        "summed": 4 * (x[0] + x[1]),
        "gathered": 2 * torch.cat([x[0], x[1]]),
        "in_place": torch.maximum(x[0], x[1]) + 1,
        "scattered": (x[0] + x[1]).t().chunk(2)[rank],
        "exchanged": torch.cat([y.t().chunk(2)[rank] for y in x]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("distributed")


@pytest.fixture(scope="module")
def llama(folder, cli):
    """The unsharded model, whose shards are then in exported/decoder.so."""
    sample = runpy.run_path(str(SAMPLE / "shard.py"))
    model = sample["tiny_llama"]()
    sample["export"](model, folder / "exported")
    cli("bundle", shutil.copy(SAMPLE / "bundle.toml", folder))
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def compiled(folder):
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=2)
    try:
        sizes = ({0: torch.export.Dim("rows", min=1)},)
        example = (torch.ones(3, 4),)
        aotc.compile(Collectives(), example, dynamic_shapes=sizes, output=folder / "collectives.so")
    finally:
        dist.destroy_process_group()
    waiter = make_fx(lambda x: functional.wait_tensor(x) + 1)(torch.ones(3, 4))
    aotc.standalone_compile(waiter, [torch.ones(3, 4)]).save(folder / "waiter.so")
    return folder / "collectives.so"


@pytest.fixture(scope="module")
def given(folder):
    torch.manual_seed(0)
    torch.save(inputs := [torch.randn(2, rows, 4) for rows in (3, 1, 5000)], folder / "given.pt")
    return inputs


@pytest.fixture(scope="module")
def results(folder, llama, compiled, given):
    command = [sys.executable, Path(__file__).with_name("rank.py"), folder]
    ranks = [subprocess.Popen([*command, rank], env=os.environ | LOOPBACK) for rank in "01"]
    try:
        assert [rank.wait(PATIENCE) for rank in ranks] == [0, -signal.SIGKILL]
    finally:
        for rank in ranks:
            rank.kill()
    return [torch.load(folder / f"results{rank}.pt") for rank in (0, 1)]


def test_each_collective_gives_each_rank_its_result(results, given):
    for rank, result in enumerate(results):
        torch.testing.assert_close(result["collectives"], [expected_of(x, rank) for x in given])


def test_no_collective_is_removed_merged_or_moved(cli, compiled):
    metadata = json.loads(cli("inspect", "--json", compiled).stdout)
    names = [op["name"].split(".")[1] for op in metadata["foreign_operators"]]
    calls = [names[call["callee"]] for call in metadata["foreign_calls"]]
    assert [name for name in calls if name != "wait_tensor"] == [
        "all_reduce",
        "all_gather_into_tensor",
        *["all_reduce"] * 3,
        "reduce_scatter_tensor",
        "all_to_all_single",
    ]


def test_a_graph_waits_for_a_collective_that_began_outside_it(results, given):
    for result in results:
        torch.testing.assert_close(result["awaited"], given[0].sum(0) + 1)


def test_a_call_with_no_process_group_is_an_error(compiled):
    with pytest.raises(aotc.Error, match="process group"):
        aotc.CompiledArtifact.load(compiled)(torch.ones(3, 4))


@pytest.mark.parametrize(
    ("size", "rank", "message"),
    [
        (1, 0, "for 2 ranks, but the process group has 1"),
        (3, 0, "for 2 ranks, but the process group has 3"),
        (2, 1, "shard of rank 0, but the process has rank 1"),
    ],
)
def test_a_shard_refuses_another_group(folder, llama, size, rank, message):
    shard = aotc.CompiledArtifact.load(folder / "exported/decoder.so", rank=0)
    dist.init_process_group("fake", store=dist.HashStore(), rank=rank, world_size=size)
    try:
        for caller in shard, shard.session():
            with pytest.raises(aotc.Error, match=message):
                caller(torch.arange(3), torch.arange(3))
    finally:
        dist.destroy_process_group()


def test_the_shards_give_the_unsharded_logits(results, llama):
    expected = llama(torch.arange(12)[None] * 7).logits[0, [4, 5, 6, 11]]
    for result in results:
        torch.testing.assert_close(torch.stack(result["logits"]), expected)
        assert result["weight_bytes"] < 4 * llama.num_parameters()


def test_a_silent_peer_is_an_error_that_the_model_survives(results):
    assert "all_reduce" in results[0]["silent peer"]
    assert "Timed out" in results[0]["silent peer"]
    for result in results:
        assert torch.equal(result["in a new group"], result["logits"][0])


def test_a_dead_peer_is_an_error(results):
    assert "all_reduce" in results[0]["dead peer"]
    assert "by peer" in results[0]["dead peer"] or "Broken pipe" in results[0]["dead peer"]


def test_the_sample_generates_the_unsharded_tokens_under_torchrun(folder, llama):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    finished = subprocess.run(
        [*torchrun, SAMPLE / "decode.py", folder / "exported/decoder.so", "5", "6", "7"],
        env=os.environ | LOOPBACK | {"AOTC_COMPILER": "/missing"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert finished.returncode == 0, finished.stderr
    tokens = [5, 6, 7]
    for _ in range(32):
        tokens.append(int(llama(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert finished.stdout.split() == [str(token) for token in tokens[3:]]
