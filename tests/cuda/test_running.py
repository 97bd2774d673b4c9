"""The Python API and the command line on a GPU. tests/loader/cuda has the loader's own tests."""

import contextlib
import json
import logging
import types
from ctypes import byref, c_uint64, c_void_p

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import aotc
from oracle import Function, export

IDS = torch.tensor([[1, 9, 3], [0, 4, 4]])
BAD_IDS = torch.tensor([[1, 10, 3], [0, 4, 4]])


class Ranker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 16)
        self.norm = torch.nn.LayerNorm(16)
        self.head = torch.nn.Linear(16, 8)

    def forward(self, ids):
        return {"scores": self.head(self.norm(self.table(ids))).softmax(1)}


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        self.total += x
        x.mul_(2)
        return self.total * 3


@pytest.fixture(scope="module")
def eager():
    return Ranker().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def ranker(emulator, eager, tmp_path_factory):
    path = tmp_path_factory.mktemp("ranker") / "ranker.so"
    rows = ({0: torch.export.Dim("rows", min=0)},)
    aotc.compile(eager, (IDS,), dynamic_shapes=rows, device="cuda", target="sm_80", output=path)
    return path


@pytest.fixture(scope="module")
def counter(emulator, tmp_path_factory):
    path = tmp_path_factory.mktemp("counter") / "counter.so"
    aotc.compile(Counter(), (torch.ones(4),), device="cuda", target="sm_80", output=path)
    return path


load = aotc.CompiledArtifact.load


def test_host_tensors_give_host_tensors(gpu, eager, ranker):
    model = load(ranker)
    torch.testing.assert_close(model(IDS), eager(IDS))
    scores = model(IDS.numpy())["scores"]
    assert isinstance(scores, np.ndarray)
    torch.testing.assert_close(torch.from_numpy(scores), eager(IDS)["scores"])
    with pytest.raises(aotc.Error, match="index 10 is out of range"):
        model(BAD_IDS)
    info = model.info()
    assert (info.device, info.device_target, info.errors) == ("cuda:0", "ptx", 1)


def test_device_arrays_are_not_copied(gpu, eager, ranker):
    model = load(ranker, device="cuda:1")
    ids = gpu.tensor(IDS, device=1)
    with gpu.counting("copies") as growth:
        scores = model(ids)["scores"]
    assert growth["copies"] == 1  # The error word.
    assert scores.__dlpack_device__() == (2, 1)
    torch.testing.assert_close(gpu.cpu(scores), eager(IDS)["scores"])
    with pytest.raises(BufferError):
        scores.__dlpack__(dl_device=(1, 0))

    skewed = gpu.tensor(IDS.t().contiguous().t(), device=1, offset=1)
    torch.testing.assert_close(gpu.cpu(model(skewed)["scores"]), eager(IDS)["scores"])
    with pytest.raises(aotc.Error, match="'ids' is on cuda:0, but the model was loaded on cuda:1"):
        model(gpu.tensor(IDS))


def test_enqueue_leaves_the_error_to_wait(gpu, eager, ranker):
    model = load(ranker)
    gpu["polls"] = 1000
    inputs = gpu.tensor(BAD_IDS), gpu.tensor(IDS)
    with gpu.counting("kernels_run") as growth:
        bad, good = (model.enqueue("forward", ids) for ids in inputs)
    assert growth["kernels_run"] == 0
    assert good.wait() is good.outputs
    torch.testing.assert_close(gpu.cpu(good.outputs["scores"]), eager(IDS)["scores"])
    with pytest.raises(aotc.Error, match="index 10 is out of range"):
        bad.wait()


def test_state_and_written_inputs(gpu, counter):
    model = load(counter)
    x = np.arange(4, dtype=np.float32)
    assert model(x).tolist() == [3, 6, 9, 12]
    assert x.tolist() == [0, 2, 4, 6]
    model.write("total", gpu.tensor(torch.zeros(4)))
    on_gpu = gpu.tensor(torch.ones(8)[::2])
    assert gpu.cpu(model(on_gpu)).tolist() == [3] * 4
    assert on_gpu.cpu().tolist() == [2] * 4
    assert model.read("total").tolist() == [1] * 4


def test_graphs_follow_new_weights_and_can_be_warmed_or_off(gpu, ranker):
    model = load(ranker)
    model.warm_up(IDS)
    assert model.info().graphs == 1
    other = Ranker().eval().requires_grad_(False)
    model.load_weights(other.state_dict())
    torch.testing.assert_close(model(IDS), other(IDS))
    assert model.info().graphs == 0  # New weights end a warm-up.

    off = load(ranker, graphs=0)
    off.warm_up(IDS)
    assert off.info().graphs == 0


def test_a_missing_library_is_logged_or_raised(gpu, eager, ranker, monkeypatch, caplog):
    monkeypatch.setenv("AOTC_CUBLASLT", "")
    with caplog.at_level(logging.WARNING, "aotc"):
        load(ranker, vendor_libraries="off")
        assert "cuBLASLt" not in caplog.text
        model = load(ranker)
    assert "cuBLASLt cannot be used" in caplog.text
    torch.testing.assert_close(model(IDS), eager(IDS))
    with pytest.raises(aotc.Error, match="cuBLASLt is required") as raised:
        load(ranker, vendor_libraries="required")
    assert raised.value.code == aotc.Code.DEVICE


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"device": "tpu"}, "there is no device 'tpu'"),
        ({"device": "cuda:-1"}, "there is no device 'cuda:-1'"),
        ({"device": torch.device("cuda", 5)}, "no device cuda:5"),
        ({"device": "cpu"}, "the artifact is for the device 'cuda'"),
        ({"vendor_libraries": "yes"}, "expected one of"),
    ],
)
def test_bad_options_are_named(gpu, ranker, option, message):
    with pytest.raises(aotc.Error, match=message):
        load(ranker, **option)


def test_a_machine_with_no_driver_compiles_and_saves(gpu, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AOTC_CUDA_DRIVER", "")
        model = aotc.compile(torch.nn.ReLU(), (torch.ones(2),), device="cuda", target="sm_80")
        model.save(tmp_path / "relu.so")
        assert model.info().device == "cuda"
        with pytest.raises(aotc.Error, match="there is no NVIDIA driver"):
            model(torch.ones(2))
    assert load(tmp_path / "relu.so")(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


@pytest.fixture
def torch_cuda(gpu, monkeypatch):
    """Stands in for the little of torch.cuda that a call uses, which this torch may lack."""

    class CudaTensor(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return self.memory.device

        def data_ptr(self):
            return self.memory.address

    def wrap(tensor):
        wrapped = tensor.as_subclass(CudaTensor)
        wrapped.memory = gpu.tensor(tensor)
        fake.pool.append(wrapped)
        return wrapped

    def empty_strided(shape, strides, *, dtype, device):
        assert device == "cuda:0"
        if fake.is_full:
            raise torch.OutOfMemoryError("full")
        with monkeypatch.context() as patch:
            patch.setattr(torch, "empty_strided", real_empty_strided)
            return wrap(torch.empty_strided(shape, strides, dtype=dtype))

    @contextlib.contextmanager
    def graph():
        made = types.SimpleNamespace()
        with gpu.context():
            gpu.cuStreamBeginCapture(stream, 0)
            yield made
            captured = c_void_p()
            gpu.cuStreamEndCapture(stream, byref(captured))
            executable = gpu.make("cuGraphInstantiateWithFlags", captured, c_uint64(0))
            gpu.cuGraphDestroy(captured)
        cleanups.callback(gpu.cuGraphExecDestroy, executable)

        def replay():
            with gpu.context():
                gpu.cuGraphLaunch(executable, stream)
                gpu.cuStreamSynchronize(stream)

        made.replay = replay

    real_empty_strided = torch.empty_strided
    fake = types.SimpleNamespace(tensor=wrap, graph=graph, pool=[], is_full=False)
    with gpu.stream() as stream, contextlib.ExitStack() as cleanups:
        monkeypatch.setattr(torch, "empty_strided", empty_strided)
        monkeypatch.setattr(torch._C, "_to_dlpack", lambda tensor: tensor.memory.__dlpack__())
        monkeypatch.setattr(
            torch._C, "_cuda_getCurrentRawStream", lambda _: stream.value, raising=False
        )
        gpu["polls"] = 1000
        yield fake
        gpu.drain()


def test_torch_allocates_the_outputs_and_a_bad_index_raises(eager, ranker, torch_cuda):
    model = load(ranker)
    scores = model(torch_cuda.tensor(IDS))["scores"]
    assert scores is torch_cuda.pool[-1]
    assert len(torch_cuda.pool) == 2
    torch.testing.assert_close(scores.memory.cpu(), eager(IDS)["scores"])
    assert model(torch_cuda.tensor(IDS[:0]))["scores"].shape == (0, 3, 8)
    with pytest.raises(aotc.Error, match="index 10 is out of range"):
        model(torch_cuda.tensor(BAD_IDS))
    ids = torch_cuda.tensor(IDS)
    torch_cuda.is_full = True
    with pytest.raises(torch.OutOfMemoryError):
        model(ids)


def test_a_model_that_checks_nothing_does_not_wait_for_torchs_stream(gpu, counter, torch_cuda):
    model = load(counter)
    with gpu.counting("kernels_run") as growth:
        y = model(torch_cuda.tensor(torch.ones(4)))
    assert growth["kernels_run"] == 0
    gpu.drain()
    assert y.memory.cpu().tolist() == [6] * 4


def test_a_call_can_be_captured_as_by_torch(gpu, eager, ranker, torch_cuda):
    model = load(ranker)
    ids = torch_cuda.tensor(IDS)
    model(ids)
    with gpu.counting("allocations", "synchronizations") as growth, torch_cuda.graph() as graph:
        scores = model(ids)["scores"]
        pending = model.enqueue("forward", ids)
    assert growth == {"allocations": 0, "synchronizations": 0}

    ids.memory.write(IDS.flip(0))
    graph.replay()
    torch.testing.assert_close(scores.memory.cpu(), eager(IDS.flip(0))["scores"])
    pending.wait()
    ids.memory.write(BAD_IDS)
    graph.replay()
    with pytest.raises(aotc.Error, match="index 10 is out of range"):
        pending.wait()


def test_a_transform_is_captured_once_it_is_planned(gpu, request):
    def program(x):
        return torch.fft.irfft(torch.fft.rfft(x) * 2)

    model = aotc.compile(
        export(program, (torch.randn(3, 8),), ["n."]), device="cuda", target="sm_80"
    )
    first, second, other = torch.randn(3, 8), torch.randn(3, 8), torch.randn(2, 8)
    torch_cuda = request.getfixturevalue("torch_cuda")
    x, other = torch_cuda.tensor(first), torch_cuda.tensor(other)
    model(x)
    with torch_cuda.graph() as graph:
        y = model(x)
    x.memory.write(second)
    graph.replay()
    torch.testing.assert_close(y.memory.cpu(), second * 2)
    with torch_cuda.graph(), pytest.raises(aotc.Error, match="has not been warmed up"):
        model(other)


def test_a_seed_from_the_host_is_not_captured(gpu, request, monkeypatch):
    model = aotc.compile(Function(torch.rand_like), (torch.ones(4),), device="cuda", target="sm_80")
    model.manual_seed(1)
    torch_cuda = request.getfixturevalue("torch_cuda")
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(aotc.Error, match="every replay would draw the same"):
        model(torch_cuda.tensor(torch.ones(4)))


def test_a_captured_fx_graph_reads_its_seed_at_each_replay(gpu, request, monkeypatch):
    def compile_for_gpu(*args, **options):
        return aotc.compile(*args, **options | {"device": "cuda", "target": "sm_80"})

    monkeypatch.setattr(aotc._compile, "compile", compile_for_gpu)
    x = torch.ones(256)
    model = aotc.standalone_compile(make_fx(lambda x: torch.dropout(x, 0.5, True))(x), [x])
    torch_cuda = request.getfixturevalue("torch_cuda")
    # Torch's generator fills this anew at each replay.
    seed = torch_cuda.tensor(torch.tensor(0))
    monkeypatch.setattr(model._graph, "draw_seed", lambda *_: seed)
    with torch_cuda.graph() as graph:
        result = model(torch_cuda.tensor(x))
    masks = []
    for drawn in 1, 2, 1:
        seed.memory.write(torch.tensor(drawn))
        graph.replay()
        masks.append(result.memory.cpu().tolist())
    assert masks[0] == masks[2] != masks[1] and set(masks[0]) == {0, 2}


def test_run_bench_and_profile(gpu, cli, eager, ranker, counter, tmp_path):
    np.savez(tmp_path / "in.npz", ids=IDS.numpy())
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"
    cli("run", ranker, *files, "--device=cuda:1", "--graphs=0")
    scores = torch.from_numpy(np.load(tmp_path / "out.npz")["scores"])
    torch.testing.assert_close(scores, eager(IDS)["scores"])
    missing = {"AOTC_CUBLASLT": ""}
    assert "warning: cuBLASLt cannot be used" in cli("run", ranker, *files, env=missing).stderr
    cli("run", ranker, *files, "--vendor-libraries=required", env=missing, fails="is required")
    cli("run", ranker, *files, env={"AOTC_CUDA_DRIVER": ""}, fails="there is no NVIDIA driver")

    for model in ranker, counter:
        result = cli("bench", model, "--calls=4", "--concurrency=2", "--json")
        bench = json.loads(result.stdout)
        assert (bench["device"], bench["calls"]) == ("cuda:0", 8)
        (warning,) = result.stderr.splitlines()
        assert "the driver has compiled the artifact's PTX" in warning
    profile = json.loads(cli("profile", ranker, "--calls=2", "--json").stdout)
    assert [launch["runs"] for launch in profile["launches"]] == [1] * len(profile["launches"])
    assert profile["total"]["operations"] >= 2 * 6 * 16 * 8
