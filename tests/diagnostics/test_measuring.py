"""`aotc bench` and `aotc profile`, and the kernels' names under other tools. No time is judged."""

import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from oracle import export

VOCABULARY, WIDTH, CLASSES = 1000, 16, 24


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.head = nn.Linear(WIDTH, CLASSES)
        self.act = nn.ReLU()

    def forward(self, ids, mask):
        x = self.table(ids)
        for layer in self.layers:
            x = self.act(layer(x))
        logits = self.head(x)
        return logits * mask[..., None]


@pytest.fixture(scope="module")
def build(cli, tmp_path_factory):
    def run(program, example, dynamic=None, *options, env=None):
        archive = tmp_path_factory.mktemp("measuring") / "model.pt2"
        torch.export.save(export(program, example, dynamic), archive)
        cli("export", archive, "--target", "native", *options, env=env)
        return archive.with_suffix(".so")

    return run


@pytest.fixture(scope="module")
def tagger(build):
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    example = (torch.ones(2, 5, dtype=torch.int64), torch.ones(2, 5, dtype=torch.int64))
    return build(Tagger(), example, (sizes, sizes))


@pytest.fixture(scope="module")
def report(cli):
    def run(command, artifact, *options, calls=3):
        return json.loads(cli(command, artifact, "--json", f"--calls={calls}", *options).stdout)

    return run


def shapes_of(report):
    return {port["name"]: port["shape"] for port in report["inputs"]}


def launches_of(report, kind):
    return [launch for launch in report["launches"] if launch["kernel"].startswith(kind)]


def test_bench_reports_latency_throughput_and_memory(cli, report, tagger):
    result = report("bench", tagger, "--concurrency=3", "--threads=2", calls=50)
    assert (result["calls"], result["concurrency"], result["threads"]) == (150, 3, 2)
    assert result["calls_per_second"] == pytest.approx(150 / result["seconds"])
    latency = result["latency_ms"]
    assert latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert latency["min"] <= latency["mean"] <= latency["max"]

    memory = result["memory_bytes"]
    metadata = json.loads(cli("inspect", tagger, "--json").stdout)
    assert memory["weights"] == metadata["weights"]["bytes"]
    assert memory["scratch"] >= metadata["entries"][0]["example_arena_bytes"] > 0
    assert memory["peak_resident"] >= memory["before_load"] > 0
    large = report("bench", tagger, "--sizes=ids=64x512", calls=1)
    assert large["memory_bytes"]["scratch"] >= 64 * 512 * WIDTH * 4
    assert len(set(large["latency_ms"].values())) == 1


def test_summaries_are_readable(cli, tagger):
    bench = cli("bench", tagger, "--seconds=0.01", "--device=cpu", "--entry=forward").stdout
    for text in ("ids: int64[2, 5], made up", "calls/s", "p99", "peak resident"):
        assert text in bench
    profile = cli("profile", tagger, "--seconds=0").stdout
    for text in ("GFLOP/s", "GB/s", "layers.1", "logits = self.head(x)", "the median of 1\n"):
        assert text in profile


def test_profile_counts_the_work_of_each_launch_at_the_sizes_given(report, tagger):
    result = report("profile", tagger, "--sizes=ids=3x7")
    rows = 3 * 7
    products = launches_of(result, "gemm")
    assert [launch["module"] for launch in products] == ["layers.0", "layers.1", "layers.2", "head"]
    assert [launch["operations"] for launch in products] == [
        2 * rows * WIDTH * columns for columns in (WIDTH, WIDTH, WIDTH, CLASSES)
    ]
    assert products[0]["bytes"] == 4 * (2 * rows * WIDTH + WIDTH * WIDTH + WIDTH)
    assert products[3]["source"].startswith("test_measuring.py:")
    assert products[3]["source"].endswith("logits = self.head(x)")
    # A lookup reads the rows that it needs, and not the table.
    (lookup,) = (launch for launch in result["launches"] if launch["module"] == "table")
    assert (lookup["operations"], lookup["bytes"]) == (0, rows * (8 + 2 * 4 * WIDTH))

    (shared,) = (
        kernel for kernel in result["kernels"] if kernel["kernel"] == products[0]["kernel"]
    )
    assert shared["runs"] == 3
    assert shared["gflop_per_second"] == pytest.approx(shared["operations"] / shared["ms"] / 1e6)
    for field in ("runs", "ms", "operations", "bytes"):
        for table in ("kernels", "launches"):
            assert sum(row[field] for row in result[table]) == pytest.approx(result["total"][field])


def test_fused_convolutions_are_not_attributed_to_their_epilogues(build, report):
    dense, depthwise = nn.Conv2d(4, 16, 1), nn.Conv2d(16, 16, 3, groups=16)
    model = nn.Sequential(dense, nn.BatchNorm2d(16), nn.ReLU(), depthwise, nn.Hardswish()).eval()
    result = report("profile", build(model, (torch.randn(1, 4, 8, 8),)))
    work = {launch["module"]: launch["operations"] for launch in result["launches"]}
    assert launches_of(result, "gemm")[0]["module"] == "0"
    assert work["0"] == 2 * 64 * 4 * 16
    assert 2 * 9 <= work["3"] / (36 * 16) <= 2 * 9 + 8


@pytest.mark.parametrize(("causal", "pairs"), [(False, 6 * 6), (True, 6 * 7 // 2)])
def test_attention_counts_the_keys_that_each_query_sees(build, report, causal, pairs):
    def attend(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=causal)

    (launch,) = launches_of(
        report("profile", build(attend, (torch.randn(2, 3, 6, 8),))), "attention"
    )
    assert launch["operations"] == 2 * 3 * pairs * 2 * (8 + 8)


def test_profile_follows_branches_loops_and_sizes_that_depend_on_data(build, report):
    def program(x, w):
        _, y = torch.while_loop(
            lambda i, y: i < 5, lambda i, y: (i + 1, y @ w), (torch.tensor(0), x)
        )
        z = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: (y.T @ y)[:4].clone(), (y,))
        return z[z[:, 0] > -2].exp()

    result = report("profile", build(program, (torch.randn(4, 16), torch.randn(16, 16))))
    looped, skipped = launches_of(result, "gemm")
    assert (looped["runs"], looped["operations"]) == (5, 5 * 2 * 4 * 16 * 16)
    assert (skipped["runs"], skipped["operations"], skipped["gflop_per_second"]) == (0, 0, 0)
    assert result["launches"][-1]["operations"] == 4 * 16


def test_profile_without_source_info_names_only_modules(cli, report, tagger, tmp_path):
    artifact = tmp_path / "m.so"
    cli("export", tagger.with_suffix(".pt2"), "-o", artifact, "--target=native", "--no-source-info")
    result = report("profile", artifact)
    assert {launch["source"] for launch in result["launches"]} == {""}
    assert launches_of(result, "gemm")[-1]["module"] == "head"
    assert "test_measuring" not in cli("inspect", artifact, "--json").stdout


def test_a_renamed_module_is_not_taken_from_the_cache(build, report, tmp_path):
    env = {"AOTC_CACHE_DIR": str(tmp_path), "AOTC_CACHE_MIB": "16"}
    for name in ("first", "second"):
        model = nn.Sequential()
        model.add_module(name, nn.Tanh())
        artifact = build(model, (torch.ones(4),), env=env)
        assert [launch["module"] for launch in report("profile", artifact)["launches"]] == [name]


def test_trace_has_the_first_calls_and_their_launches(cli, report, tagger, tmp_path):
    result = report("profile", tagger, "--trace", tmp_path / "trace.json", calls=12)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = [launch["kernel"] for launch in result["launches"]]
    assert [event["name"] for event in events] == ["forward", *kernels] * 10
    assert {event["ph"] for event in events} == {"X"}
    call, *_, last = events[: 1 + len(kernels)]
    assert call["ts"] <= last["ts"] <= last["ts"] + last["dur"] <= call["ts"] + call["dur"]
    assert last["args"]["module"] == "head"
    missing = tmp_path / "missing" / "trace.json"
    cli("profile", tagger, "--calls=1", "--trace", missing, fails="missing/trace.json: there is no")


def test_inputs_that_share_a_size_follow_one_another(report, tagger, tmp_path):
    assert shapes_of(report("bench", tagger)) == {"ids": [2, 5], "mask": [2, 5]}
    assert shapes_of(report("bench", tagger, "--sizes=mask=8x9")) == {"ids": [8, 9], "mask": [8, 9]}
    np.save(tmp_path / "ids.npy", np.full((3, 4), 7))
    result = report("bench", tagger, "--inputs", tmp_path / "ids.npy")
    assert shapes_of(result) == {"ids": [3, 4], "mask": [3, 4]}
    assert [port["made_up"] for port in result["inputs"]] == [False, True]


def test_derived_sizes_follow_too(cli, build, report):
    class Derived(nn.Module):
        def forward(self, x, y, z):
            return x.sum() + y.sum() + z.sum()

    n, m = torch.export.Dim("n", max=99), torch.export.Dim("m")
    example = (torch.ones(3), torch.ones(7), torch.ones(4))
    artifact = build(Derived(), example, ({0: n}, {0: 2 * n + 1}, {0: m}))
    assert shapes_of(report("bench", artifact, "--sizes=x=10")) == {"x": [10], "y": [21], "z": [4]}
    result = report("bench", artifact, "--sizes", "y=11", "--sizes", "z=6")
    assert shapes_of(result) == {"x": [5], "y": [11], "z": [6]}
    cli(
        "bench",
        artifact,
        "--sizes=y=12",
        fails=r"dimension 0 of 'y' is 12, but must be 2\*\w+ \+ 1",
    )
    cli("bench", artifact, f"--sizes=z={10**15}", fails="input 'z'.*(would take|too large)")


@pytest.mark.parametrize("command", ["bench", "profile"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sizes=idz=2x5"], "there is no input 'idz'; the inputs are 'ids', 'mask'"),
        (["--sizes=ids=8"], r"input 'ids': expected int64\[\w+, \w+\], got int64\[8\]"),
        (["--sizes=ids=65x5"], "input 'ids'.*dimension 0 must be.* 64"),
        (["--sizes=ids=2x5", "--sizes=ids=2x5"], "input 'ids' is given twice"),
        (["--sizes=ids=2x5", "--sizes=mask=2x6"], "1 of 'mask' is 6.*1 of 'ids' makes .* = 5"),
        (["--entry=decode"], "there is no entry point 'decode'"),
        (["--device=cuda"], "the artifact is for the device 'cpu'"),
        (["--device=cuda:x"], "there is no device 'cuda:x'"),
    ],
)
def test_what_does_not_suit_the_model_is_named(cli, tagger, command, options, message):
    cli(command, tagger, *options, fails=message)


def test_run_takes_a_device(cli, tagger, tmp_path):
    np.savez(tmp_path / "in.npz", np.ones((2, 3), np.int64), np.ones((2, 3), np.int64))
    cli("run", tagger, "--inputs", tmp_path / "in.npz", "--device=cpu")
    cli("run", tagger, "--device=cuda", fails="export it again with --device cuda")


@pytest.mark.parametrize(
    "option",
    [
        *(f"--sizes={text}" for text in ("2x5", "=2x5", "ids=", "ids=2x", "ids=2x-5", "ids=2,5")),
        f"--sizes=ids=2x{10**20}",
        "--concurrency=0",
        "--calls=0",
        "--seconds=-1",
        "--seconds=nan",
    ],
)
def test_malformed_options_are_wrong_usage(aotc_executable, tagger, option):
    result = subprocess.run([aotc_executable, "bench", tagger, option], capture_output=True)
    assert result.returncode == 2
    assert option.partition("=")[0].encode() in result.stderr


def test_made_up_values_suit_offsets_masks_scalars_and_every_float(build, report):
    class Picky(nn.Module):
        def forward(self, ids, mask, count, floats):
            torch._assert_async((mask == 1).all())
            for x in floats:
                torch._assert_async(((x > 0) & (x < 1)).all() & (x.min() < x.max()))
            return floats[0][:1][ids], mask.new_ones(count)

    floats = [torch.rand(9).to(dtype) for dtype in (torch.half, torch.bfloat16, torch.float)]
    example = (torch.tensor([0, 0]), torch.tensor([1, 1]), 37, [*floats, floats[2].double()])
    artifact = build(Picky(), example, (None, None, torch.export.Dim.DYNAMIC, [None] * 4))
    assert 37 * 8 in [launch["bytes"] for launch in report("profile", artifact)["launches"]]


def test_a_model_that_refuses_made_up_values_says_to_give_inputs(cli, build, report, tmp_path):
    artifact = build(lambda x, i: x[i - 9], (torch.ones(3), torch.tensor([9])))
    cli("bench", artifact, fails="(?s)-9.*the inputs were made up.*--inputs")
    np.savez(tmp_path / "in.npz", np.ones(3, np.float32), np.array([9]))
    assert report("bench", artifact, "--inputs", tmp_path / "in.npz")["calls"] == 3


def test_every_call_starts_from_the_same_state_and_inputs(build, report):
    class Advancing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("step", torch.zeros(1, dtype=torch.int64))

        def forward(self, x, position):
            return x[self.step.add_(1)] + x[position.add_(1)]

    artifact = build(Advancing(), (torch.ones(3), torch.tensor([0])))
    assert report("bench", artifact, "--concurrency=2", calls=20)["memory_bytes"]["state"] == 16
    assert report("profile", artifact, calls=20)["calls"] == 20


def test_external_weights_come_from_a_file(cli, build, report, tmp_path):
    model = nn.Linear(4, 4)
    artifact = build(model, (torch.ones(2, 4),), None, "--weights=external")
    cli("bench", artifact, fails="give --weights-file")
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w.safetensors")
    result = report("profile", artifact, "--weights-file", tmp_path / "w.safetensors")
    assert result["total"]["operations"] == 2 * 2 * 4 * 4


def test_code_is_kept_with_its_symbols_on_request(cli, report, tagger, tmp_path):
    cli("bench", tagger, "--calls=1", env={"AOTC_CODE_DIR": "."}, cwd=tmp_path)
    (code,) = tmp_path.glob("aotc-*.so")
    assert code.stat().st_mode & 0o077 == 0
    symbols = subprocess.run(["nm", code], capture_output=True, text=True, check=True).stdout
    result = report("profile", tagger)
    for kernel in result["kernels"]:
        assert f" forward.{kernel['kernel']}.{result['target']}\n" in symbols
    cli("bench", tagger, env={"AOTC_CODE_DIR": str(tmp_path / "missing")}, fails="AOTC_CODE_DIR")
