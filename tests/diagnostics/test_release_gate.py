"""`aotc verify` with the user's samples and bound: its figures, and whom it charges for them."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import aotc
from cuda import emulated

NO_TORCH = {"AOTC_PYTHON": "/no/such/python"}


class Embedder(nn.Module):
    """`coarse` has an outlier in each row, which leaves the other weights few levels. So has
    `muted`, but little of its result reaches the output."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.coarse, self.muted, self.last = (nn.Linear(64, 64) for _ in range(4))
        with torch.no_grad():
            self.coarse.weight[:, 0], self.muted.weight[:, 0] = 20, 200
            self.first.weight[0], self.first.bias[0] = 0, 0

    def forward(self, x):
        y = self.first(x.flatten(1)).tanh()
        z = self.coarse(y).tanh()
        z = z + 1e-3 * self.muted(z * (y != 0))
        z = self.last(z)
        return {"embedding": z, "signs": x[:, 0, 0] > 0, "noise": torch.rand_like(z)}


@pytest.fixture(scope="module")
def archive(save):
    return save(Embedder(), (torch.randn(4, 8, 8),), ["b.."])


@pytest.fixture(scope="module")
def artifact(build, archive):
    return build(archive, "--quantize=int8-weights")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    random = np.random.default_rng(0)
    for name, rows in ("a", 3), ("b", 7):
        np.save(folder / f"{name}.npy", random.standard_normal((rows, 8, 8), np.float32))
    return folder


@pytest.fixture(scope="module")
def figures(artifact, samples):
    model, module = aotc.CompiledArtifact.load(artifact), Embedder()
    inputs = [torch.from_numpy(np.load(path)) for path in sorted(samples.iterdir())]
    ours = torch.cat([model(x)["embedding"] for x in inputs]).double()
    eager = torch.cat([module(x)["embedding"] for x in inputs]).detach().double()
    return {
        "greatest_error": float((ours - eager).abs().max()),
        "relative_error": float((ours - eager).norm() / eager.norm()),
        "cosine": float(F.cosine_similarity(ours.flatten(), eager.flatten(), 0)),
        "least_row_cosine": float(F.cosine_similarity(ours, eager).min()),
    }


def last_check(result):
    return json.loads(result.stdout)["checks"][-1]


def test_an_error_above_the_bound_fails_and_is_charged_to_its_layer(
    cli, artifact, archive, samples, figures
):
    bound = f"--max-error={figures['relative_error'] * 0.99}"
    words = "verify", artifact, "--against", archive, "--samples", samples, bound, "--json"
    check = last_check(cli(*words, fails="'embedding' has a relative error of .* above"))
    assert check["status"] == "failed" and check["message"].endswith("roughly: output 'noise'")

    embedding, signs = check["results"]
    assert {key: embedding[key] for key in figures} == pytest.approx(figures, rel=1e-4)
    assert embedding["worst_call"].endswith(".npy")
    assert embedding["worst_call_error"] >= embedding["relative_error"]
    assert (signs["name"], signs["relative_error"], signs["cosine"]) == ("signs", 0, None)

    first, *others = check["contributions"]
    assert [layer["module"] for layer in first["layers"]] == ["coarse"]
    assert first["error"] == pytest.approx(embedding["worst_call_error"], rel=0.05)
    assert first["share"] > 0.95
    assert first["share"] + sum(other["share"] for other in others) == pytest.approx(1)
    assert check["nodes"] == first["nodes"]
    # The view before the first layer is not named ahead of it.
    (start,) = (x for x in others if "flatten" in [node["name"] for node in x["nodes"]])
    assert (start["nodes"][0]["module"], start["nodes"][-1]["name"]) == ("first", "flatten")


def test_an_error_within_the_bound_passes_and_shows_its_progress(
    aotc_executable, artifact, archive, samples, figures
):
    bound = f"--max-error={figures['relative_error'] * 1.01}"
    words = "verify", artifact, "--against", archive, "--samples", samples, bound, "--layers"
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as log:
        result = subprocess.run(
            [aotc_executable, *words],
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"TERM": "xterm"},
            text=True,
            check=True,
        )
        progress = shown.read(4096)
    assert b"comparing with eager: call 2/2" in progress and b"ranking the layers 1/" in progress
    assert "passed: 2 calls agree with eager, on the samples" in result.stdout
    assert (
        f"error {figures['relative_error']:.3g}, cosine {figures['cosine']:.6f}"[:-2]
        in result.stdout
    )
    assert "coarse (int8" in result.stdout


def test_no_sample_is_left_out(cli, build, tmp_path):
    dynamic = ({0: torch.export.Dim("rows", max=4)},)
    program = torch.export.export(nn.Softsign(), (torch.rand(2, 3),), dynamic_shapes=dynamic)
    torch.export.save(program, tmp_path / "m.pt2")
    words = "verify", build(tmp_path / "m.pt2"), "--check-finite", "--samples", tmp_path
    cli(*words, fails="there are no samples in this folder")
    rows = np.ones((10, 3), np.float32)
    np.save(tmp_path / "a.npy", rows)
    assert "no NaN in 3 calls on the samples" in cli(*words, env=NO_TORCH).stdout
    rows[9] = np.inf
    np.save(tmp_path / "b.npy", rows)
    cli(*words, fails="b.npy, rows 8 to 9: .* has a NaN")
    np.save(tmp_path / "b.npy", np.ones((2, 5), np.float32))
    cli(*words, fails=r"b.npy: input 'input': expected float32\[.*, 3\], got float32\[2, 5\]")


@pytest.mark.parametrize(
    "options",
    [
        "--max-error=0.1",
        "--layers",
        "--samples=data",
        "--against=m.pt2 --max-error=0",
        "--against=m.pt2 --samples=data --inputs=x.npy",
    ],
)
def test_options_that_would_check_nothing_are_wrong_usage(aotc_executable, options):
    words = [aotc_executable, "verify", "m.so", *options.split()]
    assert subprocess.run(words, capture_output=True).returncode == 2


@pytest.mark.skipif(not emulated.LIBRARY.exists(), reason=emulated.MISSING)
def test_loops_that_share_a_launch_are_not_blamed_for_each_other(
    cli, build, save, report, tmp_path
):
    def joined(x, y, w):
        a, b = x.log(), y.sqrt()
        return a @ w, b @ w.T

    good, bad = np.ones((2, 16, 16), np.float32) * [[[1]], [[-1]]]
    example = tuple(torch.rand(16, 16) for _ in range(3))
    artifact = build(save(joined, example), "--device=cuda", target="sm_80")
    assert "joined_" in json.dumps(report(artifact))

    def check(x, y, fails=None):
        np.savez(tmp_path / "in.npz", *(t.astype(np.float32) for t in (x, y, good)))
        words = "verify", artifact, "--check-finite", "--inputs", tmp_path / "in.npz", "--json"
        return last_check(cli(*words, env=emulated.ENVIRONMENT, fails=fails))

    assert "only the first was watched" in check(good, good)["message"]
    assert [node["name"] for node in check(bad, good, "NaN")["nodes"]] == ["log"]
    unseen = check(good, bad, "NaN")
    assert unseen["nodes"][0]["name"] == "sqrt" and "share a launch" in unseen["reason"]
    assert "log" not in [node["name"] for node in unseen["nodes"]]
