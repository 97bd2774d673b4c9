"""Artifacts as builds make them: reproducible, cached, and whole or refused."""

import contextlib
import json
import os
import random
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import aotc


class Lookup(nn.Module):
    def __init__(self, factor=2.0, constant=1.0):
        super().__init__()
        self.table = nn.Embedding(3000, 16)
        self.head = nn.Linear(16, 8)
        self.factor = factor
        self.constant = torch.full((8,), constant)

    def forward(self, ids):
        return self.head(self.table(ids)).softmax(1) * self.factor + self.constant


IDS = torch.tensor([5, 2999, 0])


def save(module, path):
    torch.export.save(torch.export.export(module, (IDS,)), path)
    return path


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return save(Lookup(), tmp_path_factory.mktemp("artifact") / "lookup.pt2")


@pytest.fixture(scope="module")
def artifact(cli, archive):
    cli("export", archive)
    return archive.with_suffix(".so")


@pytest.fixture
def cached_export(cli, tmp_path):
    """Exports with a cache of this test's own, and says whether anything was compiled."""

    def export(archive, output, *options, mib=100):
        env = {"AOTC_CACHE_DIR": str(tmp_path / "cache"), "AOTC_CACHE_MIB": str(mib)}
        log = cli("export", archive, "-o", tmp_path / output, "-v", *options, env=env).stderr
        return "up to date" if "up to date" in log else "hit" if "cache hit" in log else "miss"

    return export


def test_metadata_records_how_it_was_built(cli, archive, artifact, tmp_path):
    report = json.loads(cli("inspect", artifact, "--json").stdout)
    assert (report["format_version"], report["abi_version"]) == (1, 1)
    assert (report["compiler_version"], report["torch_version"]) == (
        aotc.__version__,
        torch.__version__,
    )
    assert report["content_id"] == aotc.CompiledArtifact.load(artifact).info().content_id
    assert {option["key"]: option["value"] for option in report["options"]} == {
        "device": "cpu",
        "source-info": "yes",
        "target": "x86-64-v3,x86-64-v4",
        "weights": "embed",
    }
    assert [v["target"] for v in report["entries"][0]["variants"]] == ["x86-64-v4", "x86-64-v3"]
    other = aotc.compile(save(Lookup(), tmp_path / archive.name), target="native")
    assert len(report["source_hash"]) == 32
    assert other.metadata()["source_hash"] != report["source_hash"]


def test_the_bytes_depend_on_neither_directory_nor_threads(cli, archive, artifact, tmp_path):
    shutil.copy(archive, tmp_path / "renamed.pt2")
    for threads, targets in [("1", "x86-64-v4,x86-64-v3"), ("7", "x86-64-v3,x86-64-v4,x86-64-v3")]:
        env = {"AOTC_NUM_THREADS": threads, "LC_ALL": "C", "TZ": "Asia/Tokyo"}
        cli("export", "renamed.pt2", "--target", targets, cwd=tmp_path, env=env)
        assert (tmp_path / "renamed.so").read_bytes() == artifact.read_bytes()


def test_no_source_info_leaves_out_paths_and_text(archive, artifact, tmp_path):
    with pytest.raises(aotc.Error, match="test_artifact.py.*softmax"):
        aotc.CompiledArtifact.load(artifact)(IDS + 1)
    model = aotc.compile(archive, source_info=False, output=tmp_path / "m", format="unpacked")
    for file in (tmp_path / "m").iterdir():
        assert b"test_artifact" not in file.read_bytes()
        assert b"self.table" not in file.read_bytes()
    with pytest.raises(aotc.Error, match="3000.*\n  at table"):
        model(IDS + 1)


def test_compression_changes_the_size_and_not_the_contents(cli, archive, artifact, tmp_path):
    cli("export", archive, "--compress", "-o", tmp_path / "small.so")
    assert (tmp_path / "small.so").stat().st_size < artifact.stat().st_size
    aotc.CompiledArtifact.load(tmp_path / "small.so").save(tmp_path / "expanded.so")
    assert (tmp_path / "expanded.so").read_bytes() == artifact.read_bytes()


def test_a_thousand_changed_bytes_and_truncations_are_all_refused(artifact):
    whole = artifact.read_bytes()
    generator = random.Random(0)
    regions = [range(64), range(64, 1 << 16), range(len(whole)), range(len(whole))[-1500:]]
    for region in regions:
        for at in generator.choices(region, k=250):
            changed = bytearray(whole)
            changed[at] ^= generator.randrange(1, 256)
            for image in (bytes(changed), whole[:at]):
                with pytest.raises(aotc.Error) as error:
                    aotc.CompiledArtifact.load(image, threads=1)
                assert error.value.code in (aotc.Code.CORRUPT, aotc.Code.INCOMPATIBLE)


@pytest.mark.parametrize("command", [["strip"], ["strip", "--strip-debug"], ["objcopy"]])
def test_a_stripped_artifact_is_refused_as_such(cli, artifact, tmp_path, command):
    path = shutil.copy(artifact, tmp_path)
    subprocess.run([*command, path], check=True)
    cli("run", path, fails="rewritten by strip")


@pytest.mark.parametrize("format", ["binary", "unpacked"])
def test_an_export_that_is_stopped_leaves_the_old_artifact(
    cli, aotc_executable, archive, tmp_path, format
):
    output = tmp_path / "model"
    arguments = ["export", archive, "-o", output, "--format", format, "--target", "native"]
    cli(*arguments)
    before = aotc.CompiledArtifact.load(output).info().content_id
    arguments += ["--label", "build=2"]

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    cli(*arguments, preexec_fn=limit_file_size, fails="cannot write it")
    assert list(tmp_path.iterdir()) == [output]
    assert aotc.CompiledArtifact.load(output).info().content_id == before

    for seconds in (0.02, 0.04, 0.08, 0.16):
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run([aotc_executable, *arguments, "-q"], timeout=seconds)
        model = aotc.CompiledArtifact.load(output)
        assert model.info().content_id == before or model.metadata()["labels"]


def test_a_full_disk_leaves_the_old_artifact(cli, archive, artifact, tmp_path):
    in_namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={artifact.stat().st_size + 100_000} none {tmp_path}"
    if subprocess.run([*in_namespace, mount], capture_output=True).returncode != 0:
        pytest.skip("this machine does not let a test mount a small file system")
    script = f"""{mount} && cd {tmp_path} && cp {artifact} model.so && "$0" "$@"
        status=$?; cmp model.so {artifact} && ls -A && exit $status"""
    for format in ("binary", "unpacked"):
        export = ["export", archive, "-o", "model.so", "--format", format, "--label", "build=2"]
        result = cli(*export, under=[*in_namespace, script], fails="No space left on device")
        assert result.stdout == "model.so\n"


def test_the_cache_gives_the_same_bytes(cached_export, archive, artifact, tmp_path):
    assert cached_export(archive, "a.so") == "miss"
    assert cached_export(archive, "b.so") == "hit"
    os.utime(tmp_path / "b.so", (0, 0))
    assert cached_export(archive, "b.so") == "up to date"
    assert (tmp_path / "b.so").stat().st_mtime > 0
    (tmp_path / "a.so").write_bytes(artifact.read_bytes().replace(b"\0\0\0\0", b"\0\0\0\1", 1))
    assert cached_export(archive, "a.so") == "hit"
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[::-1])
    assert cached_export(archive, "c.so") == "miss"
    for name in ("a.so", "b.so", "c.so"):
        assert (tmp_path / name).read_bytes() == artifact.read_bytes()


def test_the_cache_notices_every_change(cached_export, archive, tmp_path):
    native = ["--target", "native"]
    assert cached_export(archive, "m.so", *native) == "miss"
    for options, expected in [
        (["--label", "a=b"], "hit"),
        (["--compress"], "hit"),
        (["--format", "unpacked"], "hit"),
        (["--weights", "external"], "hit"),
        (["--no-source-info"], "miss"),
        (["--target", "x86-64-v2"], "miss"),
        (["--no-cache"], "miss"),
    ]:
        assert cached_export(archive, "m.so", *native, *options) == expected, options
    for module, expected in [
        (Lookup(), "hit"),
        (Lookup(factor=3.0), "miss"),
        (Lookup(constant=5.0), "miss"),
    ]:
        assert cached_export(save(module, tmp_path / archive.name), "m.so", *native) == expected
        torch.testing.assert_close(aotc.CompiledArtifact.load(tmp_path / "m.so")(IDS), module(IDS))


def test_concurrent_builds_share_a_cache(cached_export, archive, artifact, tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: cached_export(archive, f"{i % 2}.so"), range(6)))
    assert cached_export(archive, "2.so") == "hit"
    assert {path.read_bytes() for path in tmp_path.glob("*.so")} == {artifact.read_bytes()}


def test_the_cache_drops_its_oldest_entries_and_nothing_else(cached_export, archive, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    files = [cache / "notes.txt", *(cache / f"{i:032x}.entry" for i in range(4))]
    for age, file in enumerate(files):
        file.write_bytes(bytes(400_000))
        os.utime(file, (age, age))
    assert cached_export(archive, "a.so", "--target", "native", mib=1) == "miss"
    assert [file.exists() for file in files] == [True, False, False, True, True]
    assert cached_export(archive, "b.so", "--target", "native", mib=1) == "hit"


def test_a_cache_that_cannot_be_written_is_no_error(cached_export, archive, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert cached_export(archive, "m.so", "--target", "native") == "miss"
