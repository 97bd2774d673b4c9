"""Paths with spaces, punctuation and letters beyond ASCII."""

import json
import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import aotc

X = np.ones((2, 16), np.float32)


@pytest.fixture
def folder(sample, tmp_path, monkeypatch):
    folder = tmp_path / "Zoë's [模型], a=b {0}"
    (folder / "tmp é").mkdir(parents=True)
    shutil.copy(sample, folder / "mon modèle.pt2")
    monkeypatch.setenv("TMPDIR", str(folder / "tmp é"))
    monkeypatch.setenv("AOTC_CACHE_DIR", str(folder / "caché"))
    monkeypatch.setenv("AOTC_CACHE_MIB", "8")
    monkeypatch.setenv("LC_ALL", "C")
    return folder


def test_commands(cli, mlp, folder):
    cli("export", folder / "mon modèle.pt2", "--target=native", "--dump", folder / "étapes 1")
    assert list((folder / "étapes 1").iterdir()) and list((folder / "caché").iterdir())
    manifest = "files = 'clé 1.txt'\nformat = 'unpacked'\nentries.main.archive = 'mon modèle.pt2'"
    (folder / "très bien.toml").write_text(manifest, "utf-8")
    (folder / "clé 1.txt").touch()
    cli("bundle", folder / "très bien.toml", "--target=native")
    np.save(folder / "entrée 1.npy", X)
    inputs = ["--inputs", folder / "entrée 1.npy"]
    expected = aotc.CompiledArtifact.load(mlp)(X)["probabilities"]
    for artifact in folder / "mon modèle.so", folder / "très bien.aotc":
        cli("run", artifact, *inputs, "--outputs", folder / "résultat 1.npz")
        np.testing.assert_array_equal(np.load(folder / "résultat 1.npz")["probabilities"], expected)
        assert "features" in cli("inspect", artifact).stdout
        assert json.loads(cli("bench", artifact, *inputs, "--calls=1", "--json").stdout)["calls"]
        cli("profile", artifact, "--calls=1", "--trace", folder / "tracé 1.json")
        cli("verify", artifact, "--check-finite", *inputs)
        cli("inspect", artifact, "--compatible-with", artifact, "--html", folder / "résumé 1.html")
    assert "features" in (folder / "résumé 1.html").read_text("utf-8")
    assert json.loads((folder / "tracé 1.json").read_text())["traceEvents"]
    assert f"{folder}/où.so: " in cli("run", folder / "où.so", fails="No such file").stderr


def test_text_for_the_metadata_must_be_utf8(cli, folder):
    latin1 = os.fsdecode("é".encode("latin-1"))
    options = {"cwd": folder, "errors": "replace"}
    cli("export", "mon modèle.pt2", f"--label=a={latin1}", fails="label .* not UTF-8", **options)
    (folder / "extra").mkdir()
    (folder / "extra" / latin1).touch()
    (folder / "m.toml").write_text("files = 'extra'\nentries.a.archive = 'mon modèle.pt2'", "utf-8")
    cli("bundle", "m.toml", fails="file name .* not UTF-8", **options)
    cli("export", "m.toml", fails="compile it with `aotc bundle`", **options)
    cli("export", "mon modèle.pt2", "--dump=m.toml", fails="create the directory m.toml", **options)


def test_python(folder):
    model = aotc.compile(folder / "mon modèle.pt2", target="native", output=folder / "modèle 1.so")
    model.save(str(folder / "copié 1"), format="unpacked")
    copy = aotc.CompiledArtifact.load(folder / "copié 1")
    np.testing.assert_array_equal(copy(X)["probabilities"], model(X)["probabilities"])
    for attempt in aotc.compile, aotc.CompiledArtifact.load:
        with pytest.raises(aotc.Error, match=r"模型.*/où: .*No such file"):
            attempt(folder / "où")


@pytest.mark.parametrize("name", ["à part", "Zoë's $HOME, (old)"])
def test_config_escapes_its_flags(aotc_executable, tmp_path, name):
    prefix = tmp_path / name
    for file in "bin/aotc", "include/aotc/aotc.h", "lib/libaotc.so":
        (prefix / file).parent.mkdir(parents=True)
        (prefix / file).touch()
    (prefix / "bin/aotc").unlink()
    program = shutil.copy(aotc_executable, prefix / "bin")
    flags = subprocess.check_output([program, "config", "--cflags", "--libs"], encoding="utf-8")
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {flags}"], encoding="utf-8")
    assert words.splitlines() == shlex.split(flags)
    include, library, *rpath, _ = shlex.split(flags)
    assert (include, library) == (f"-I{prefix}/include", f"-L{prefix}/lib")
    if "," in name:
        assert rpath == ["-Xlinker", "-rpath", "-Xlinker", f"{prefix}/lib"]
    else:
        assert rpath == [f"-Wl,-rpath,{prefix}/lib"]
