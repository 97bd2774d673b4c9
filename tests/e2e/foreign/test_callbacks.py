"""Operators that a C program supplies, with no libtorch."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch.library import Library, register_fake

from cuda import emulated
from oracle import export

HOST = Path(__file__).parents[3] / "build/tests/e2e/foreign/callback_host"
SCHEMAS = {
    "duplicate(Tensor x) -> Tensor": lambda x: x.new_empty(x.shape),
    "shift_(Tensor(a!) x, int[2] steps, float unit=0.5, str why='too big') -> ()": lambda *_: None,
    "positives(Tensor x) -> Tensor": lambda x: x.new_empty(
        torch.library.get_ctx().new_dynamic_size()
    ),
    "absent(Tensor x) -> Tensor": torch.empty_like,
}
LIBRARY = Library("host", "FRAGMENT")
for schema, fake in SCHEMAS.items():
    register_fake(f"host::{LIBRARY.define(schema)}", fake, lib=LIBRARY)
host = torch.ops.host


@pytest.fixture
def build(cli, tmp_path):
    """Compiles a program of four floats, where neither the compiler nor the host has a plug-in."""

    def run(program, *options, schemas=SCHEMAS, **expectations):
        torch.export.save(export(program, (torch.ones(4),)), tmp_path / "model.pt2")
        lines = [f"host::{schema} | needs_contiguous_strides" for schema in schemas]
        (tmp_path / "host.txt").write_text("\n".join(["# A comment.", "", *lines]))
        arguments = [tmp_path / "model.pt2", "--op-schema", tmp_path / "host.txt", *options]
        result = cli("export", *arguments, env={"AOTC_TORCH_PLUGIN": "/absent"}, **expectations)
        return tmp_path / "model.so", result.stderr

    return run


def serve(artifact, *x, env=None):
    return subprocess.run(
        [HOST, artifact, *map(str, x)],
        env=os.environ | {"AOTC_TORCH_PLUGIN": "/absent"} | (env or {}),
        capture_output=True,
        text=True,
    )


def rows(result):
    assert result.returncode == 0, result.stderr
    return [[float(word) for word in line.split()] for line in result.stdout.splitlines()]


def test_callbacks_get_tensors_numbers_defaults_and_memory_for_results(build):
    def program(x):
        y = host.duplicate(x.flip(0))
        host.shift_(y[::2], [2, 4])
        return host.positives(y) * 10

    artifact, log = build(program)
    assert "host.shift_.default\n    at " in log
    assert rows(serve(artifact, -1, -2, 3, 4)) == [[50, 30], [50, 30], [50, 30, 10]]
    assert "host.shift_.default: too big\n  at " in serve(artifact, 0, 0, 0, 101).stderr


def test_a_load_names_what_is_missing_or_different(build):
    schemas = ["duplicate(Tensor x, int n=1) -> Tensor", "absent(Tensor x) -> Tensor"]
    artifact, _ = build(lambda x: host.absent(host.duplicate(x)), schemas=schemas)
    error = serve(artifact, 1, 2, 3, 4).stderr
    assert "host.absent.default: this service lacks it" in error
    assert "host.duplicate.default: it was exported as `host::duplicate(Tensor x, int n=1)" in error


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("duplicate(Tensor x -> Tensor", "host.txt: line 3: its brackets"),
        ("duplicate(Tensor x)", "line 3: expected such as"),
        ("duplicate(Tensor) -> Tensor", "'Tensor' has no name"),
        ("duplicate(Tensor y) -> Tensor", "has no parameter 'x'"),
        ("duplicate(Tensor x, int n) -> Tensor", "the argument 'n' is missing"),
        ("duplicate(Tensor x) -> ()", "export recorded 1 tensors, where its schema returns 0"),
        ("absent(Tensor x) -> Tensor", r"cannot compile:\n  host\.duplicate\.default"),
    ],
)
def test_a_schema_must_be_sound_and_fit_its_calls(build, schema, message):
    build(host.duplicate, schemas=[schema], fails=message)


def test_schemas_as_editors_save_them(cli, tmp_path):
    torch.export.save(export(host.duplicate, (torch.ones(4),)), tmp_path / "m.pt2")
    schema = "host::duplicate(Tensor x, str mark='#') -> Tensor"
    command = ["export", tmp_path / "m.pt2", "--target=native", "--op-schema", tmp_path / "ops"]
    for newline in "\r\n", "\r":
        text = f"# Zoë's\n{schema}  # It's a copy.\n"
        (tmp_path / "ops").write_text(text, "utf-8-sig", newline=newline)
        cli(*command)
        assert f'"{schema}"' in cli("inspect", tmp_path / "m.so", "--json").stdout
        (tmp_path / "ops").write_text(text + "\nwrong", "utf-8", newline=newline)
        cli(*command, fails="line 4: expected")
    (tmp_path / "ops").write_text(schema, "utf-16")
    cli(*command, fails="save it as UTF-8")


@pytest.mark.skipif(not emulated.LIBRARY.exists(), reason=emulated.MISSING)
def test_a_callback_works_on_the_stream_between_kernels(build):
    def program(x):
        return host.duplicate(host.duplicate(x.flip(0) * 2)[1:] + 1)

    artifact, _ = build(program, "--device", "cuda", "--target", "sm_80")
    result = serve(artifact, 1, 2, 3, 4, env=emulated.ENVIRONMENT)
    assert rows(result) == [[7, 5, 3], [7, 5, 5], [7, 5, 7]]
