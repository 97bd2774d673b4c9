"""Algorithms that are chosen by timing, and shipped in the artifact."""

import pytest
import torch
from torch import nn

import aotc
from oracle import assert_close, export

load = aotc.CompiledArtifact.load
IMAGE = torch.randn(2, 8, 6, 6)


class Network(nn.Module):
    """Has state, which timing must not advance."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(6, 64)
        self.register_buffer("total", torch.zeros(64))
        self.requires_grad_(False)

    def forward(self, x):
        return self.total.add_(self.head((self.conv(x) + x).relu()).sum((0, 1, 2))) * 1


@pytest.fixture(scope="module")
def network(emulator, tmp_path_factory):
    path = tmp_path_factory.mktemp("network") / "network.so"
    aotc.compile(export(Network(), (IMAGE,), ["n..."]), device="cuda", target="sm_80", output=path)
    return path


def cost_of(gpu, call, x=IMAGE):
    """In the emulator's milliseconds: 1 for each run of the fastest algorithm, and 2 for others."""
    with gpu.counting("library_nanoseconds") as counts:
        call(x)
    return counts["library_nanoseconds"] // 10**6


@pytest.fixture
def tuned(gpu, network, tmp_path):
    """The heuristics' choices cost 4, and the best 3."""
    gpu["fastest_algorithm"] = 2
    model = load(network)
    model.warm_up(IMAGE)
    model.save(tmp_path / "tuned.so")
    return tmp_path / "tuned.so"


@pytest.mark.parametrize("graphs", [0, 64])
@pytest.mark.parametrize(("fastest", "cost"), [(1, 2), (2, 3)])
def test_a_warm_up_takes_the_fastest_and_is_an_ordinary_call(gpu, network, graphs, fastest, cost):
    gpu["fastest_algorithm"] = fastest
    model, module = load(network, graphs=graphs), Network()
    with gpu.counting("captures") as counts:
        for call in model, model, model, model.warm_up, model:
            assert_close(call(IMAGE), module(IMAGE), rtol=1e-4, atol=1e-4)
    assert (counts["captures"] > 0) == (graphs > 0)
    with gpu.counting("captures", "allocations") as counts:
        assert cost_of(gpu, model) == cost
    assert counts == {"captures": 0, "allocations": 0}
    assert cost_of(gpu, model.warm_up) == cost


def test_only_a_warm_up_waits_for_trials(gpu, network):
    model, smaller = load(network), gpu.tensor(IMAGE[:1])
    model(IMAGE)
    with gpu.counting("synchronizations") as counts:
        pending = model.enqueue("forward", smaller)
    assert counts == {"synchronizations": 0}
    pending.wait()


def test_a_replica_starts_with_the_choices(gpu, tuned, tmp_path, caplog):
    assert cost_of(gpu, load(tuned)) == cost_of(gpu, load(tuned).warm_up) == 3
    load(tuned, defer_device=True).save(tmp_path / "unpacked", "unpacked")
    assert cost_of(gpu, load(tmp_path / "unpacked")) == 3
    assert "passed over" not in caplog.text


@pytest.mark.parametrize(("setting", "value"), [("library_patch", 1), ("multiprocessors", 8)])
def test_choices_for_another_platform_are_passed_over_and_kept(gpu, tuned, caplog, setting, value):
    original, gpu[setting] = gpu[setting], value
    model = load(tuned)
    assert caplog.text.count("and are passed over") == 2
    model(IMAGE)
    assert cost_of(gpu, model) == 4
    model.warm_up(IMAGE)
    model.save(tuned)
    for gpu[setting] in value, original:
        assert cost_of(gpu, load(tuned)) == 3


def test_a_choice_that_is_no_longer_offered_is_made_again(gpu, tuned):
    gpu["cudnn_declines"] = 3
    model = load(tuned)
    assert_close(model.warm_up(IMAGE), Network()(IMAGE), rtol=1e-4, atol=1e-4)
    model.save(tuned)
    assert cost_of(gpu, load(tuned)) == 3


def test_damaged_choices_are_refused(gpu, tuned):
    tuned.write_bytes(tuned.read_bytes().replace(b"\trelu 3", b"\trelu 2"))
    with pytest.raises(aotc.Error, match=r"damaged: the checksum of choices\.txt does not match"):
        load(tuned)


def test_a_warm_up_with_no_memory_to_spare_still_runs(gpu, network):
    model, module = load(network), Network()
    assert_close(model(IMAGE), module(IMAGE), rtol=1e-4, atol=1e-4)
    ample, gpu["memory_limit"] = gpu["memory_limit"], gpu["live_bytes"] + (1 << 20)
    assert_close(model.warm_up(IMAGE), module(IMAGE), rtol=1e-4, atol=1e-4)
    gpu["memory_limit"], gpu["fastest_algorithm"] = ample, 1
    model.warm_up(IMAGE)
    assert cost_of(gpu, model) == 2


def test_a_fast_algorithm_that_is_wrong_is_not_chosen(gpu, network):
    gpu["fastest_algorithm"] = gpu["faulty_algorithm"] = 2
    model, module = load(network), Network()
    for call in model.warm_up, model:
        assert_close(call(IMAGE), module(IMAGE), rtol=1e-4, atol=1e-4)
    assert cost_of(gpu, model) == 4


def test_the_command_adds_a_size_at_a_time(gpu, cli, network, tmp_path):
    path, env = tmp_path / "tuned.so", {"EMULATED_CUDA": "fastest_algorithm=2"}
    assert "2 in" in cli("tune", network, "-o", path, env=env).stdout
    report = cli("tune", path, "--sizes", "x=3x8x6x6", "-o", path, env=env).stdout
    assert f"4 in {path}, of which 2 are new" in report
    gpu["fastest_algorithm"] = 2
    assert cost_of(gpu, load(path)) == cost_of(gpu, load(path), torch.randn(3, 8, 6, 6)) == 3


def test_the_command_refuses_a_model_for_the_cpu(cli, tmp_path):
    aotc.compile(export(torch.sin, (IMAGE,)), target="native", output=tmp_path / "cpu.so")
    cli("tune", tmp_path / "cpu.so", "-o", tmp_path / "tuned.so", fails="only a model for a GPU")
