"""The completion scripts, in the shells themselves, with Tab pressed on a terminal."""

import os
import pty
import select
import shutil
import subprocess

import pytest

SHELLS = {
    "bash": (["--norc"], "source ./script"),
    "zsh": (["-f"], "autoload compinit; compinit -D -u; source ./script"),
    "fish": (["--no-config"], "source ./script"),
}
# What is typed before Tab, and what it becomes.
CASES = [
    ("exp", "export"),
    ("-q ben", "-q bench"),
    ("export --quan", "export --quantize"),
    ("export --quantize int4", "export --quantize int4-weights"),
    ("export --cal", "export --calibration"),
    ("bundle m.toml --calibration mon", "bundle m.toml --calibration mon modèle.pt2"),
    ("bundle --max", "bundle --max-error"),
    ("export --precision=bf", "export --precision=bfloat16"),
    ("export --no-cache mon", "export --no-cache mon modèle.pt2"),
    ("export m.pt2 --dump mo", "export m.pt2 --dump more/"),
    (
        "export m.pt2 --target x86-64-v3,x86-64-v4 --form",
        "export m.pt2 --target x86-64-v3,x86-64-v4 --format",
    ),
    ("run m.so --inputs=mon", "run m.so --inputs=mon modèle.pt2"),
    ("run m.so --quan", "run m.so --quan"),
    ("run m.so --threads mon", "run m.so --threads mon"),
    ("completion fi", "completion fish"),
]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(cli, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (tmp_path / "script").write_text(cli("completion", shell).stdout)
    (tmp_path / "mon modèle.pt2").touch()
    (tmp_path / "more").mkdir()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/aotc").write_text('#!/bin/sh\necho "$*" >> typed\n')
    (tmp_path / "bin/aotc").chmod(0o755)
    options, setup = SHELLS[shell]
    path = f"{tmp_path}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "HOME": tmp_path, "TERM": "vt100", "LC_ALL": "C.UTF-8"}
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    command = ["setsid", "--ctty", shell, *options]
    with subprocess.Popen(command, cwd=tmp_path, env=env, **streams) as process:
        lines = [setup, *(f"aotc {typed}\t" for typed, _ in CASES), "exit"]
        os.write(keyboard, "".join(f"{line}\n" for line in lines).encode())
        try:
            while process.poll() is None:
                if select.select([keyboard], [], [], 0.1)[0]:
                    os.read(keyboard, 4096)
        finally:
            process.kill()
    os.close(keyboard)
    os.close(terminal)
    completed = (tmp_path / "typed").read_text("utf-8").splitlines()
    # zsh ends an option with = and takes the slash off a folder.
    assert [line.rstrip("=/") for line in completed] == [line.rstrip("/") for _, line in CASES]
