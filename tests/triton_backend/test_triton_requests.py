"""Requests get eager's answers, alone and in batches."""

import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from oracle import assert_close
from triton_models import Served, parameter, waiting_for

pytestmark = pytest.mark.triton


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 8).requires_grad_(False)

    def forward(self, ids, mask):
        states = (self.table(ids) * mask[..., None]).softmax(1)
        # Its memory is not row-major.
        return {"states": states.transpose(1, 2), "pooled": states.amax(1)}


ENCODER = Encoder()


def text(rows, length):
    return torch.randint(50, (rows, length)), torch.rand(rows, length)


@pytest.fixture(scope="module")
def encoder(artifact):
    return artifact(ENCODER, text(2, 5), ["bn", "bn"])


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_sixteen_clients_need_a_configuration_of_one_line(server, encoder, protocol):
    model = Served(server, encoder)
    calls = [text(1 + i % 7, 3 + i % 2) for i in range(16)]
    for call, answer in zip(calls, model.at_once(calls, protocol=protocol), strict=True):
        assert_close(answer.result(), ENCODER(*call))

    metrics = f"http://127.0.0.1:{server.ports['metrics']}/metrics"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(metrics) as reply:
        counted = f'nv_inference_request_success{{model="{model.name}",version="1"}} 16\n'
        assert counted in reply.read().decode()


def test_requests_share_a_call_with_those_of_equal_sizes(server, encoder):
    model = Served(server, encoder, waiting_for(10))
    calls = [text(1, 4), text(2, 6), text(3, 4), text(1, 6), text(1, 4), text(2, 9)]
    for call, answer in zip(calls, model.at_once(calls), strict=True):
        assert_close(answer.result(), ENCODER(*call))
    assert model.calls_by_rows() == {5: 1, 3: 1, 2: 1}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_bad_request_fails_alone(server, encoder, protocol):
    model = Served(server, encoder, waiting_for(8))
    calls = [text(1, 4) for _ in range(8)]
    calls[2][0][0, 1] = 50
    calls[5] = calls[5][0], torch.rand(1, 3)
    answers = model.at_once(calls, protocol=protocol)
    assert "out of" in str(answers[2].exception())
    assert "must equal dimension 1 of 'ids'" in str(answers[5].exception())
    for i in 2, 5:
        assert answers[i].exception().status() in ("400", "StatusCode.INVALID_ARGUMENT")
    for i in {*range(8)} - {2, 5}:
        assert_close(answers[i].result(), ENCODER(*calls[i]))


def test_each_request_gets_the_outputs_that_it_asks_for(server, encoder):
    model = Served(server, encoder, waiting_for(2))
    first, second, both = text(1, 4), text(1, 4), text(2, 4)
    with ThreadPoolExecutor() as pool:
        states = pool.submit(model, *first, only=["states"])
        assert_close(model(*second, only=["pooled"]), [None, ENCODER(*second)["pooled"]])
    assert_close(states.result(), [ENCODER(*first)["states"], None])
    assert_close(model(*both, only=["pooled"]), [None, ENCODER(*both)["pooled"]])


DEPENDENT = {
    "mean": (lambda x: x - x.mean(0), "depends on the other rows"),
    "earlier": (lambda x: x.cumsum(0), "depends on the other rows"),
    "faint": (lambda x: x + 1e-7 * x.flip(0).roll(1, 0), "depends on the other rows"),
    "range": (lambda x: torch.where(x.max() > 200, x / 255, x), "depends on the other rows"),
    "nan": (lambda x: x + 0 * x.sum(), "depends on the other rows"),
    "half": (lambda x: x.half() / x.half().amax(), "depends on the other rows"),
    "count": (lambda x: x.half() * x.size(0), "not the same alone"),
    "place": (lambda x: x * (torch.arange(x.size(0)) < 4)[:, None], "not the same alone"),
    "branch": (
        lambda x: torch.cond(x.sum() == 7, torch.neg, torch.relu, (x,)),
        "depends on the values",
    ),
}
NO_BATCH = {
    "reduced": (lambda x: x.sum(0), "does not share the first dimension"),
    "doubled": (lambda x: x.repeat(2, 1), "does not share the first dimension"),
    "selected": (lambda x: x[x[:, 0] > 150], "does not share the first dimension"),
    "pairs": (lambda x: x @ x.T, "a size that depends on their number"),
}


@pytest.mark.parametrize("kind", DEPENDENT | NO_BATCH)
def test_rows_that_interact_are_not_batched(server, artifact, kind):
    function, reason = (DEPENDENT | NO_BATCH)[kind]
    file = artifact(function, (torch.rand(3, 4),), ["b."])
    calls = [(torch.rand(2, 4) * scale,) for scale in (1, 300, 300)]
    model = Served(server, file)
    assert reason in model.logged()
    assert (model.config["max_batch_size"], model.config["input"][0]["dims"]) == (0, [-1, 4])
    if kind in DEPENDENT:
        model = Served(server, file, waiting_for(6))
    for call, answer in zip(calls, model.at_once(calls), strict=True):
        assert_close(answer.result(), function(*call))
    assert sum(model.calls_by_rows().values()) == 3


def test_the_user_has_the_last_word_on_rows(server, artifact, encoder):
    def divide(x):
        return 7 // (x // 2)

    file = artifact(divide, (torch.full((3, 4), 2),), ["b."])
    assert "refused the inputs made up" in Served(server, file).logged()
    model = Served(server, file, waiting_for(2) + parameter("independent_rows", "true"))
    calls = [(torch.full((1, 4), n),) for n in (2, 6)]
    assert_close([x.result() for x in model.at_once(calls)], [divide(*x) for x in calls])
    assert model.calls_by_rows() == {2: 1}

    model = Served(server, encoder, waiting_for(2) + parameter("independent_rows", "false"))
    model.at_once([text(1, 4), text(1, 4)])
    assert model.calls_by_rows() == {1: 2}


def test_every_dtype_passes(server, artifact):
    names = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
    dtypes = [getattr(torch, name) for name in names.split()]

    def transpose(*tensors):
        return [x.mT.clone() for x in tensors]

    def make(rows):
        return tuple(torch.randint(3, (rows, 2, 3)).to(dtype) for dtype in dtypes)

    model = Served(server, artifact(transpose, make(2), ["b.."] * len(dtypes)), waiting_for(3))
    for calls in [make(1), make(2)], [make(3)]:
        for call, answer in zip(calls, model.at_once(calls, protocol="http"), strict=True):
            assert_close(answer.result(), transpose(*call))
    assert model.calls_by_rows() == {3: 2}


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_empty_tensors_pass(server, artifact, protocol):
    def double(x):
        return x * 2, x.sum(1, keepdim=True)

    model = Served(server, artifact(double, (torch.randn(2, 3),), ["bn"]), waiting_for(3))
    for calls in [(torch.ones(1, 0),), (torch.ones(2, 0),)], [(torch.ones(3, 0),)]:
        for call, answer in zip(calls, model.at_once(calls, protocol=protocol), strict=True):
            assert_close(answer.result(), double(*call))
    assert model.calls_by_rows() == {3: 2}


def test_bfloat16_passes(server, artifact):
    import ml_dtypes

    x = torch.randn(2, 3).bfloat16()
    model = Served(server, artifact(torch.neg, (x,), ["b."]))
    assert model.config["max_batch_size"] > 0
    with server.client() as client:
        inputs = client.inputs({"args_0": x.float().numpy().astype(ml_dtypes.bfloat16)})
        result = client.raw.infer(model.name, inputs).as_numpy("output_0")
    assert_close(torch.tensor(result.astype(np.float32)), -x.float())


def test_a_tensor_with_no_dimension_of_its_own_gets_one(server, artifact):
    x, y = torch.randn(3, 4), torch.randn(3)
    scalars = Served(
        server,
        artifact(
            lambda x, s, n: x.sum() * s + n, (x, y[0], 5), ["b.", "", torch.export.Dim.DYNAMIC]
        ),
    )
    assert_close(scalars(x, y[:1], torch.tensor([9])), (x.sum() * y[0] + 9)[None])

    rows = Served(server, artifact(lambda x, y: x.sum(1) * y, (x, y), ["b.", "b"]), waiting_for(3))
    expected = (x.sum(1) * y)[:, None]
    assert_close(rows(x, y[:, None]), expected)
    answers = rows.at_once([(x[:1], y[:1, None]), (x[1:], y[1:, None])])
    assert_close([answer.result() for answer in answers], expected.split([1, 2]))


@pytest.mark.parametrize("is_in_place", [False, True])
def test_shared_memory_is_written_only_where_the_output_goes(server, artifact, is_in_place):
    from tritonclient.utils import shared_memory

    x = torch.randn(2, 4)
    function = torch.fliplr if is_in_place else lambda x: x.add_(1) * 2
    model = Served(server, artifact(function, (x.clone(),), ["b."]))
    key = f"/aotc-test-{server.process.pid}"
    region = shared_memory.create_shared_memory_region("both", key, 64)
    try:
        shared_memory.set_shared_memory_region(region, [x.numpy()])
        with server.client() as client:
            client.raw.register_system_shared_memory("both", key, 64)
            given = client.module.InferInput("args_0", [2, 4], "FP32")
            given.set_shared_memory("both", 32)
            wanted = client.module.InferRequestedOutput("output_0")
            wanted.set_shared_memory("both", 32, offset=0 if is_in_place else 32)
            client.raw.infer(model.name, [given], outputs=[wanted])
            client.raw.unregister_system_shared_memory("both")
        contents = torch.tensor(shared_memory.get_contents_as_numpy(region, np.float32, [2, 2, 4]))
    finally:
        shared_memory.destroy_shared_memory_region(region)
    assert_close(contents.unbind(), [x.fliplr(), 0 * x] if is_in_place else [x, (x + 1) * 2])


def test_a_body_of_many_pieces_is_joined(server, artifact):
    x = torch.randn(3, 200_000)
    model = Served(server, artifact(torch.neg, (x,), ["b."]))
    assert_close(model(x, protocol="http"), -x)


def test_an_ensemble_joins_two_models(server, artifact):
    x = torch.randn(3, 4)
    first, second = (Served(server, artifact(f, (x,), ["b."])) for f in (torch.neg, torch.exp))
    steps = [
        f"""{{ model_name: "{model.name}" model_version: -1
        input_map {{ key: "args_0" value: "{source}" }}
        output_map {{ key: "output_0" value: "{target}" }} }}"""
        for model, source, target in [(first, "x", "between"), (second, "between", "y")]
    ]
    (server.repository / "both/1").mkdir(parents=True)
    (server.repository / "both/config.pbtxt").write_text(
        f"""platform: "ensemble" max_batch_size: 8
        input {{ name: "x" data_type: TYPE_FP32 dims: 4 }}
        output {{ name: "y" data_type: TYPE_FP32 dims: 4 }}
        ensemble_scheduling {{ step: [{", ".join(steps)}] }}"""
    )
    with server.client() as client:
        client.raw.load_model("both")
        result = client.raw.infer("both", client.inputs({"x": x.numpy()}))
    assert_close(torch.tensor(result.as_numpy("y")), (-x).exp())


def test_a_new_version_replaces_the_old_under_load(server, artifact, encoder):
    modules = {"1": ENCODER, "2": Encoder()}
    newer = artifact(modules["2"], text(2, 5), ["bn", "bn"])
    model = Served(server, encoder, "instance_group { count: 2 }")
    all_busy = threading.Barrier(17, timeout=60)

    def call_until_it_is_new(protocol):
        call, seen = text(1, 4), []
        while seen[-20:] != ["2"] * 20:
            result = model.result(*call, protocol=protocol)
            reply = result.get_response()
            seen.append(reply["model_version"] if protocol == "http" else reply.model_version)
            assert_close(
                torch.tensor(result.as_numpy("pooled")), modules[seen[-1]](*call)["pooled"]
            )
            if len(seen) == 1:
                all_busy.wait()
        return set(seen)

    with ThreadPoolExecutor(16) as pool:
        versions = pool.map(call_until_it_is_new, ["http", "grpc"] * 8)
        all_busy.wait()
        server.add(model.name, newer, version=2)
        model.load()
        assert list(versions) == [{"1", "2"}] * 16
    assert not server.is_ready(model.name, 1)
