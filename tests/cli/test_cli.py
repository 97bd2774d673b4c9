"""The `aotc` program, as a user runs it."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, ids, features, mode="fast"):
        logits = self.head(self.table(ids) + features["dense"])
        return {"logits": logits, "total": logits.sum(1)}


@pytest.fixture(scope="module")
def scorer():
    torch.manual_seed(0)
    return Scorer()


@pytest.fixture(scope="module")
def archive(scorer, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "scorer.pt2"
    batch = {0: torch.export.Dim("batch", max=64)}
    example = (torch.tensor([1, 2]), {"dense": torch.randn(2, 4)}, "fast")
    program = torch.export.export(scorer, example, dynamic_shapes=(batch, {"dense": batch}, None))
    torch.export.save(program, path)
    return path


@pytest.fixture(scope="module")
def artifact(cli, archive):
    cli("export", archive, "--label", "commit=a=b")
    return archive.with_suffix(".so")


@pytest.fixture
def inputs():
    dense = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    return {"ids": np.array([0, 9, 3, 3, 1]), "features.dense": dense}


def assert_scores(outputs, scorer, inputs):
    dense = torch.tensor(inputs["features.dense"])
    expected = scorer(torch.tensor(inputs["ids"]), {"dense": dense})
    assert set(outputs) == set(expected)
    for name, value in expected.items():
        torch.testing.assert_close(torch.tensor(outputs[name]), value)


@pytest.mark.parametrize("release", ["2.7.1", "2.8.0", "2.9.1", "2.13.0", "2.16.0"])
@pytest.mark.parametrize("model", ["mlp", "tied"])
def test_archives_of_each_release_match_eager(cli, fixtures, tmp_path, release, model):
    stem = fixtures / release / model
    cli("export", f"{stem}.pt2", "-o", tmp_path / "m.so", "--target", "native", env={"PATH": ""})
    cli("run", tmp_path / "m.so", "--inputs", f"{stem}.inputs.npz", "--outputs", tmp_path / "o.npz")
    outputs, expected = np.load(tmp_path / "o.npz"), np.load(f"{stem}.expected.npz")
    assert len(outputs) == len(expected)
    for got, wanted in zip(outputs.values(), expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def test_run_takes_tensors_by_name_in_any_order_and_layout(cli, artifact, scorer, inputs, tmp_path):
    dense = np.asfortranarray(inputs["features.dense"])
    np.savez_compressed(tmp_path / "in.npz", **{"features.dense": dense, "ids": inputs["ids"]})
    cli("run", artifact, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "o.safetensors")
    assert_scores(safetensors.numpy.load_file(tmp_path / "o.safetensors"), scorer, inputs)


def test_run_takes_unnamed_tensors_by_position(cli, artifact, scorer, inputs, tmp_path):
    np.savez(tmp_path / "all.npz", *inputs.values())
    np.save(tmp_path / "ids.npy", inputs.get("ids"))
    safetensors.numpy.save_file(dict([*inputs.items()][1:]), tmp_path / "rest.safetensors")
    for files in (["all.npz"], ["ids.npy", "rest.safetensors"], ["rest.safetensors", "ids.npy"]):
        options = [f"--inputs={tmp_path / file}" for file in files]
        cli("run", artifact, *options, "--outputs", tmp_path / "o.npz")
        assert_scores(np.load(tmp_path / "o.npz"), scorer, inputs)
    summary = cli("run", artifact, "--inputs", tmp_path / "all.npz").stdout
    assert summary.startswith("logits: float32[5, 3] = ")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": np.zeros(5, np.int32)}, r"input 'ids': expected int64\[s\d+\], got int32\[5\]"),
        ({"ids": np.zeros((5, 1), np.int64)}, r"input 'ids': expected .*, got int64\[5, 1\]"),
        ({"ids": np.zeros(65, np.int64)}, "dimension 0 must be between 0 and 64"),
        ({"ids": np.zeros(4, np.int64)}, "must equal dimension 0 of 'ids', which is 4"),
        ({"ids": np.full(5, 10)}, r"10 .*\n  at .*test_cli.py:\d+: logits = self.head"),
        ({"ids": None}, "input 'ids' is missing"),
        ({"idz": np.zeros(1)}, "no input 'idz'; the inputs are 'ids', 'features.dense'"),
        ({"mode": np.zeros(1)}, "'mode' was fixed at \"fast\""),
    ],
)
def test_run_names_the_input_that_is_wrong(cli, artifact, inputs, tmp_path, change, message):
    np.savez(tmp_path / "in.npz", **{k: v for k, v in (inputs | change).items() if v is not None})
    cli("run", artifact, "--inputs", tmp_path / "in.npz", fails=message)


def test_inspect_describes_an_artifact_and_its_archive(cli, archive, artifact):
    for path in (archive, artifact):
        summary = cli("inspect", path).stdout
        for text in ("features.dense: float32[s", "<= 64", 'mode = "fast"', "logits: float32[s"):
            assert text in summary
    assert json.loads(cli("inspect", archive, "--json").stdout)["operators"]["aten.linear.default"]
    report = json.loads(cli("inspect", artifact, "--json").stdout)
    assert report["labels"] == [{"key": "commit", "value": "a=b"}]
    assert [port["name"] for port in report["entries"][0]["outputs"]] == ["logits", "total"]


@torch.library.custom_op("aotc_test::first", mutates_args=())
def first(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("aotc_test::second", mutates_args=())
def second(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


first.register_fake(torch.empty_like)
second.register_fake(torch.empty_like)


class Unsupported(nn.Module):
    def forward(self, x):
        y = first(x).relu()
        return second(y)


def test_unsupported_operators_are_all_listed_and_the_old_output_stays(cli, artifact, tmp_path):
    torch.export.save(torch.export.export(Unsupported(), (torch.ones(3),)), tmp_path / "m.pt2")
    shutil.copy(artifact, tmp_path / "m.so")
    message = cli("export", tmp_path / "m.pt2", fails="aotc_test.first").stderr
    line = Unsupported.forward.__code__.co_firstlineno
    assert f"test_cli.py:{line + 1}: y = first(x).relu()" in message
    assert f"test_cli.py:{line + 2}: return second(y)" in message
    assert "aotc_test.second" in message
    assert (tmp_path / "m.so").read_bytes() == artifact.read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_export_says_what_a_foreign_file_is(cli, archive, artifact, scorer, tmp_path):
    path = tmp_path / "m.pt2"

    def write_zip(entries):
        with zipfile.ZipFile(path, "w") as package:
            for name, text in entries.items():
                package.writestr(f"m/{name}", text)

    inductor = {"archive_format": "pt2", "data/aotinductor/model/m.wrapper.so": ""}
    for write, message in [
        (lambda: write_zip(inductor), "AOTInductor package"),
        (lambda: write_zip({"data.pkl": "", "constants.pkl": ""}), "TorchScript"),
        (lambda: torch.save(scorer.state_dict(), path), "torch.save checkpoint"),
        (lambda: safetensors.numpy.save_file({"w": np.ones(1)}, path), "safetensors"),
        (lambda: path.write_bytes(b"\x08\x09\x12\x07pytorch"), "ONNX"),
        (lambda: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda: path.write_bytes(archive.read_bytes()[:-100]), "truncated"),
        (lambda: shutil.copy(artifact, path), "aotc artifact"),
    ]:
        write()
        assert "help: " in cli("export", path, fails=message).stderr
    cli("run", archive, fails="compile it with `aotc export`")


def test_an_archive_may_lie_beyond_4_gib(cli, archive, tmp_path):
    with (tmp_path / "far.pt2").open("wb") as file, zipfile.ZipFile(archive) as near:
        file.write(b"PK\3\4")
        file.seek(5 << 30)  # A hole, which takes no room.
        with zipfile.ZipFile(file, "w") as far:
            for i, name in enumerate(near.namelist()):
                far.writestr(name, near.read(name), zipfile.ZIP_DEFLATED if i % 2 else None)
    assert cli("inspect", tmp_path / "far.pt2").stdout == cli("inspect", archive).stdout


def test_export_checks_its_options_before_compiling(cli, archive, tmp_path):
    cli("export", archive, "--target", "avx9", fails="no target 'avx9'.*x86-64-v3")
    cli("export", archive, "--target", "aarch64,x86-64-v3", fails="cannot share")
    cli("export", archive, "--device", "tpu", fails="'tpu'")
    cli("export", archive, "-o", archive, fails="would replace the archive")
    cli("export", archive, "-o", tmp_path / "no" / "m.so", fails="there is no directory")
    cli("export", tmp_path / "absent.pt2", fails="absent.pt2: .*No such file")


def test_dump_writes_every_stage_and_changes_nothing(cli, archive, artifact, tmp_path):
    output = tmp_path / "modèle à part.so"
    cli("export", archive, "-o", output, "--label", "commit=a=b", "--dump", tmp_path / "dump")
    assert {".ir", ".schedule", ".ll"} <= {path.suffix for path in (tmp_path / "dump").iterdir()}
    assert output.read_bytes() == artifact.read_bytes()


def test_ops_lists_native_operators(cli):
    assert "aten.linear.default" in cli("ops").stdout
