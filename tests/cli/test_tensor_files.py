"""Tensor files as people save them."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import aotc

X = np.random.default_rng(0).standard_normal((3, 16), np.float32)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def written_by(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def zip64(file):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        np.savez(file, features=X)


def pickled_by_torch(file, **options):
    torch.save({"features": torch.tensor(X)}, file, **options)


GOOD = {
    "compressed": written_by(np.savez_compressed, features=X),
    "unnamed": written_by(np.savez, X),
    "zip64": written_by(zip64),
    "fortran": npy(np.asfortranarray(X)),
    "big-endian": npy(X.astype(">f4")),
    "all of those": written_by(np.savez_compressed, np.asfortranarray(X.astype(">f4"))),
    "version 2": npy(X, (2, 0)),
    "version 3": npy(X, (3, 0)),
    "safetensors": safetensors.numpy.save({"features": X}, {"format": "pt"}),
}

BAD = {
    "float64": (npy(X.astype(float)), r'got float64\[3, 16\]\n  help: .*astype\("float32"\)'),
    "one sample": (npy(X[0]), r"got float32\[16\]\n  help: .*x\[None\]"),
    "0-d": (npy(np.float32(1)), r"got float32\[\]"),
    "no rows": (npy(X[:0]), "dimension 0 must be between 1 and 1024"),
    "other name": (written_by(np.savez, x=X), "no input 'x'; the inputs are 'features'"),
    "too many": (written_by(np.savez, X, X), "the files hold 2, and the model takes 1: features"),
    "no arrays": (written_by(np.savez), "in.npy: it holds no tensors"),
    "dict": (npy({"features": X}), r"in.npy: .*pickled Python objects.*\n.*np.savez\(file, \*\*"),
    "dict in npz": (written_by(np.savez, {"features": X}), "arr_0.npy: .*pickled Python objects"),
    "strings": (npy(["a cat"]), "holds strings"),
    "complex": (npy(X * 1j), "holds complex numbers"),
    "records": (npy(np.zeros(3, [("features", "f4", 16)])), "records with named fields"),
    "appended": (npy(X) * 2, "several arrays"),
    "cut": (npy(X)[:-1], "truncated: float32.3, 16. needs 192 bytes, but has 191"),
    "cut npz": (GOOD["compressed"][:-30], "truncated"),
    "damaged npz": (GOOD["unnamed"].replace(X.tobytes(), (-X).tobytes()), "arr_0.npy' is damaged"),
    "empty": (b"", "the file is empty"),
    "torch.save": (written_by(pickled_by_torch), "a file from torch.save.*\n  help: .*np.savez"),
    "old torch.save": (
        written_by(pickled_by_torch, _use_new_zipfile_serialization=False),
        "a pickle",
    ),
    "pickle": (pickle.dumps(X), "a pickle"),
    "gzip": (gzip.compress(npy(X)), "gunzip"),
    "csv": (written_by(np.savetxt, X), "not an .npy, .npz or .safetensors file"),
}


@pytest.mark.parametrize("kind", GOOD)
def test_a_file_is_read_by_its_contents(cli, mlp, tmp_path, kind):
    (tmp_path / "in").write_bytes(GOOD[kind])
    cli("run", mlp, "--inputs", tmp_path / "in", "--outputs", tmp_path / "out.npy")
    expected = aotc.CompiledArtifact.load(mlp)(X)["probabilities"]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)


@pytest.mark.parametrize("kind", BAD)
def test_a_refusal_names_the_cause(cli, mlp, tmp_path, kind):
    contents, message = BAD[kind]
    (tmp_path / "in.npy").write_bytes(contents)
    for command in "run", "bench":
        cli(command, mlp, "--inputs", tmp_path / "in.npy", fails=message)


class Assorted(torch.nn.Module):
    def forward(self, scalar, empty, ids, half):
        return {"größe": scalar + 1, "empty": empty * 2, "ids": ids + 1, "half": half.float()}


def test_scalars_empty_tensors_and_other_dtypes(cli, tmp_path):
    given = {"scalar": np.float64(2.5), "empty": X[:0], "ids": np.array([1, 1 << 40])}
    half = torch.ones(2, dtype=torch.bfloat16)
    example = *map(torch.tensor, given.values()), half
    aotc.compile(Assorted(), example, target="native", output=tmp_path / "m.so")
    safetensors.torch.save_file({"half": half}, tmp_path / "half")

    def run(half="half", fails=None, **changes):
        np.savez(tmp_path / "in.npz", **given | changes)
        files = ["--inputs=in.npz", f"--inputs={half}", "--outputs=out.npz"]
        cli("run", "m.so", *files, cwd=tmp_path, fails=fails)

    run(ids=given["ids"].astype(">i8"), scalar=np.array(2.5, ">f8"))
    outputs = np.load(tmp_path / "out.npz")
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "größe": 3.5,
        "empty": [],
        "ids": [2, (1 << 40) + 1],
        "half": [1, 1],
    }
    assert outputs["empty"].shape == (0, 16)
    run(ids=np.ones(2, np.int32), fails=r'got int32\[2\]\n  help: .*astype\("int64"\)')
    np.save(tmp_path / "half.npy", np.ones(2, np.float32))
    run(half="half.npy", fails="NumPy has no bfloat16")


def test_outputs_replace_nothing_but_an_unrelated_file(cli, mlp, sample, tmp_path):
    np.save(tmp_path / "in.npy", X)
    os.mkfifo(tmp_path / "pipe.npz")
    for output, message in [
        ("in.npy", "would replace the inputs"),
        ("pipe.npz", "will not replace a device, pipe or socket"),
        ("absent/out.npz", "there is no directory"),
        ("out.csv", "must end in"),
    ]:
        cli("run", mlp, "--inputs=in.npy", "--outputs", output, cwd=tmp_path, fails=message)
    cli("profile", mlp, "--trace", mlp, fails="would replace the artifact")
    cli("run", mlp, "--inputs", sample, fails="this is a model, not its inputs")
    cli("run", mlp, fails="input 'features' is missing\n  help: give --inputs")
    assert (tmp_path / "in.npy").read_bytes() == npy(X)


def test_a_write_that_fails_keeps_the_earlier_outputs(cli, tmp_path):
    rows = {0: torch.export.Dim("rows")}
    options = {"dynamic_shapes": [rows], "target": "native", "output": tmp_path / "m.so"}
    aotc.compile(torch.nn.ReLU(), (torch.ones(2),), **options)
    np.save(tmp_path / "in.npy", np.ones(1 << 18, np.float32))
    (tmp_path / "out.npz").write_text("earlier")
    small_files = ["prlimit", f"--fsize={1 << 19}"]
    files = ["--inputs=in.npy", "--outputs=out.npz"]
    cli("run", "m.so", *files, cwd=tmp_path, under=small_files, fails="out.npz: .*File too large")
    assert (tmp_path / "out.npz").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 3
