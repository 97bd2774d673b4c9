"""Each sequence of a model with state has a session of its own."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from oracle import assert_close
from triton_models import Served

pytestmark = pytest.mark.triton


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        return self.total.add_(x.sum(0)) + x


@pytest.fixture(scope="module")
def total(artifact):
    return artifact(Total(), (torch.randn(2, 4),), [{0: torch.export.Dim("rows", max=5)}])


@pytest.mark.parametrize(
    "config",
    [
        "",
        "instance_group { count: 2 }",
        "max_batch_size: 3 sequence_batching { max_sequence_idle_microseconds: 60000000 }",
    ],
)
def test_sequences_keep_their_states_apart(server, total, config):
    model = Served(server, total, config)

    def converse(identifier):
        for protocol in "http", "grpc":
            eager = Total()
            for step in range(4):
                x = torch.randn(1, 4)
                flags = {"sequence_start": step == 0, "sequence_end": step == 3}
                assert_close(model(x, protocol=protocol, sequence_id=identifier, **flags), eager(x))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, [1, 2, 3, "1", "2", "chat"]))


def test_a_sequence_starts_afresh_even_with_a_bad_request(server, total):
    model, eager, x = Served(server, total), Total(), torch.randn(1, 4)
    model(x, sequence_id=1, sequence_start=True)
    with pytest.raises(Exception, match="dimension 0 must be"):
        model(torch.randn(6, 4), sequence_id=1, sequence_start=True)
    assert_close(model(x, sequence_id=1), eager(x))
    assert_close(model(x, sequence_id=1, sequence_end=True), eager(x))
    with pytest.raises(Exception, match="correlation ID"):
        model(x)


def test_a_warm_up_leaves_no_trace(server, total):
    sample = 'key: "x" value { data_type: TYPE_FP32 dims: [2, 4] random_data: true }'
    model = Served(server, total, f"model_warmup {{ batch_size: 1 inputs {{ {sample} }} }}")
    x = torch.randn(1, 4)
    assert_close(model(x, sequence_id=1, sequence_start=True, sequence_end=True), Total()(x))


def test_state_needs_sequences(server, total):
    with pytest.raises(Exception, match="has state, so it needs sequence_batching"):
        Served(server, total, "max_batch_size: 4 dynamic_batching {}")


def test_abandoned_sequences_are_freed(server, artifact):
    class Large(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(8 << 20))

        def forward(self, x):
            return self.cache.add_(x)[:1]

    def resident_mib():
        with open(f"/proc/{server.process.pid}/statm") as statm:
            return int(statm.read().split()[1]) >> 8

    config = "sequence_batching { max_sequence_idle_microseconds: 20000 }"
    model = Served(server, artifact(Large(), (torch.ones(1),)), config)
    before = resident_mib()
    for identifier in range(1, 11):
        answer = model(torch.ones(1), sequence_id=identifier, sequence_start=True)
        assert_close(answer, torch.ones(1))
        time.sleep(0.03)
    assert resident_mib() - before < 4 * 32
