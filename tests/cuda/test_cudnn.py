"""What cuDNN's graphs are given, and which of its engines are taken."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import aotc
from oracle import assert_close, export

from .kit.cudnn_cases import TOLERANCES, assert_near, attend, convolutions

load = aotc.CompiledArtifact.load


def saved(tmp_path, program, inputs, dynamic=None, **options):
    path = tmp_path / "model.so"
    exported = export(program, inputs, dynamic)
    aotc.compile(exported, device="cuda", target="sm_80", output=path, **options)
    return path


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_no_engine_loses_or_spreads_nan_and_infinity(gpu, tmp_path, dtype):
    module, inputs, exact = convolutions(dtype)
    path = saved(tmp_path, module, inputs)
    for lossy, declines in (0, 0), (1, 0), (2, 0), (3, 0), (0, 3):
        gpu["lossy_relus"], gpu["cudnn_declines"] = lossy, declines
        model = load(path, vendor_libraries="required")
        with gpu.counting("compilations") as counts:
            for call in model, model.warm_up, model:
                assert_near(call(*inputs), exact)
        assert counts == {"compilations": 0}


@pytest.mark.parametrize("bias", [True, False])
def test_an_epilogue_is_in_the_convolutions_kernel_if_that_keeps_nan(gpu, tmp_path, bias):
    conv = nn.Conv2d(8, 8, 3, padding=1, bias=bias).requires_grad_(False)
    x = torch.randn(2, 8, 5, 5).contiguous(memory_format=torch.channels_last)
    path = saved(tmp_path, lambda x: (conv(x) + x).relu(), (x,))
    for lossy, fastest, passes in (2, 2, 0), (2, 1, 1), (3, 2, 1):
        gpu["lossy_relus"], gpu["fastest_algorithm"] = lossy, fastest
        model = load(path, graphs=0)
        model.warm_up(x)
        with gpu.counting("convolutions", "kernels_run") as counts:
            assert_close(model(x), (conv(x) + x).relu())
        assert counts == {"convolutions": 1, "kernels_run": passes}


@pytest.mark.parametrize(("lossy", "library"), [(0, "cuBLASLt"), (1, "cuDNN")])
def test_cublaslt_competes_for_a_pointwise_convolution(gpu, tmp_path, lossy, library):
    gpu["lossy_relus"], gpu["fastest_algorithm"] = lossy, 1
    conv, x = nn.Conv2d(8, 8, 1).requires_grad_(False), torch.randn(2, 8, 3, 5)
    model = load(saved(tmp_path, lambda x: (conv(x) + x).relu(), (x,)))
    model(x)
    model.warm_up(x)
    model.save(tmp_path / "tuned.so")
    for tuned in model, load(tmp_path / "tuned.so"):
        assert_close(tuned(x), (conv(x) + x).relu())
        assert [product.library for product in tuned.info().products] == [library]


@pytest.mark.parametrize(("precision", "algorithm"), [(None, 1), ("tf32", 0)])
def test_float32_reaches_tensor_cores_only_if_allowed(gpu, tmp_path, precision, algorithm):
    conv, x = nn.Conv2d(8, 8, 3), torch.randn(1, 8, 5, 5)
    load(saved(tmp_path, conv, (x,), precision=precision)).warm_up(x)
    assert gpu["last_algorithm"] == algorithm


@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv1d(1, 8, 10, stride=5),
        nn.Conv2d(3, 8, (3, 2), padding="same", dilation=(1, 3)),
        nn.Conv2d(5, 8, 2, stride=3, padding=1, dilation=2),
        nn.Conv3d(3, 8, (2, 3, 3), stride=(2, 3, 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding")
def test_few_channels_are_unfolded_at_any_size(gpu, tmp_path, conv):
    dims, conv = len(conv.kernel_size), conv.half().requires_grad_(False)
    calls = [torch.randn(n, conv.in_channels, *[side] * dims) for n, side in [(2, 21), (3, 16)]]
    path = saved(tmp_path, conv, (calls[0].half(),), ["?." + "?" * dims])
    model = load(path, vendor_libraries="required")
    for x in map(torch.Tensor.half, calls):
        assert_near([model(x)], [conv.double()(x.double())])


def test_a_transposed_convolution_of_many_small_images_takes_little_memory(gpu, tmp_path):
    conv, x = nn.ConvTranspose2d(8, 256, 4, 2, 1).half(), torch.zeros(2048, 8, 4, 4).half()
    (entry,) = load(saved(tmp_path, conv, (x,)), defer_device=True).metadata()["entries"]
    result_bytes = 2048 * 256 * 8 * 8 * 2
    assert entry["example_arena_bytes"] < 2 * result_bytes


def packed(length, heads=8, dtype=torch.half):
    return torch.randn(2, length, heads, 8).to(dtype)


@pytest.mark.parametrize(
    ("heads", "is_causal", "wins"), [(12, False, 1), (8, True, 1), (6, True, 1), (8, True, 0)]
)
def test_a_warm_up_gives_long_attention_to_the_faster(gpu, tmp_path, heads, is_causal, wins):
    gpu["library_microseconds"] = 1 if wins else 10**6
    program = functools.partial(attend, heads=4, is_causal=is_causal)
    short, long = packed(20, heads), packed(130, heads)
    model = load(saved(tmp_path, program, (short,), [".n.."]))
    assert "cuda-attention" in model.metadata()["required_features"]
    with gpu.counting("attentions") as counts:
        assert_near([model.warm_up(short)], [program(short.double())])
    assert counts == {"attentions": 0}
    assert_near([model.warm_up(long)], [program(long.double())])
    model.save(tmp_path / "tuned.so")
    with gpu.counting("attentions", "compilations") as counts:
        assert_near([load(tmp_path / "tuned.so")(long)], [program(long.double())])
    assert counts == {"attentions": wins, "compilations": wins}


@pytest.mark.parametrize("microseconds", [1, 10**6])
def test_timing_attention_leaves_a_warmed_call_one_graph(gpu, tmp_path, microseconds):
    def program(x):
        return attend(attend(x.sin(), 1, True).transpose(1, 2).repeat(1, 1, 3, 1), 1, True).cos()

    gpu["library_microseconds"], x = microseconds, packed(130, 3)
    model = load(saved(tmp_path, program, (x,)))
    model.warm_up(x)
    with gpu.counting("kernel_launches", "graph_launches") as counts:
        assert_near([model(x)], [program(x.double())])
    assert counts == {"kernel_launches": 0, "graph_launches": 1}


def test_attention_is_compiled_unasked_only_if_it_is_very_long_and_fixed(gpu, tmp_path):
    program = functools.partial(attend, heads=1, is_causal=True)
    for length, dynamic, compilations in (1030, [".n.."], 0), (1030, None, 1), (130, None, 0):
        x = packed(length, 3)[:1]
        model = load(saved(tmp_path, program, (x,), dynamic))
        with gpu.counting("compilations") as counts:
            assert_near([model(x)], [program(x.double())])
        assert counts == {"compilations": compilations}


@pytest.mark.parametrize("trouble", ["absent", 1, 2])
def test_attention_does_without_cudnn_in_silence(gpu, tmp_path, monkeypatch, caplog, trouble):
    program, x = functools.partial(attend, heads=1, is_causal=True), packed(130, 3)
    path = saved(tmp_path, program, (x,))
    if trouble == "absent":
        monkeypatch.setenv("AOTC_CUDNN", "")
    else:
        gpu["cudnn_declines"] = trouble
    model = load(path, vendor_libraries="required")
    assert_near([model.warm_up(x)], [program(x.double())])
    assert model.info().products == () and "cuDNN" not in caplog.text
    model.save(tmp_path / "unpacked", "unpacked")
    assert not (tmp_path / "unpacked/choices.txt").exists()


@pytest.mark.slow
def test_many_lengths_of_attention_leave_a_warmed_graph_alone(gpu, tmp_path):
    def program(x, y):
        return F.scaled_dot_product_attention(x.sin(), y, y).cos()

    def inputs(n, m):
        return [torch.zeros(1, 1, length, 8).half() for length in (n, m)]

    model = load(saved(tmp_path, program, tuple(inputs(5, 6)), ["..n.", "..m."]))
    model.warm_up(*inputs(95, 95))
    gpu["sampled_blocks"] = 1
    for n, m in itertools.product(range(2, 94), repeat=2):
        model(*inputs(n, m))
    with gpu.counting("graph_launches") as counts:
        model(*inputs(95, 95))
    assert counts == {"graph_launches": 1}


def test_masked_or_short_attention_is_not_offered(gpu, tmp_path):
    def masked(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    long = torch.randn(1, 1, 520, 8).half()
    short = functools.partial(attend, heads=4, is_causal=False)
    for program, inputs in (masked, (long, torch.rand(520, 520) < 0.5)), (short, (packed(64),)):
        model = load(saved(tmp_path, program, inputs), defer_device=True)
        assert "cuda-attention" not in model.metadata()["required_features"]
