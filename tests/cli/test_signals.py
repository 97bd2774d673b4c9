"""Interruptions and closed pipes."""

import os
import signal
import subprocess
import sys

import pytest


@pytest.fixture
def stuck(tmp_path):
    """A stand-in for a program that aotc starts. It writes its id to a pipe, and never ends."""
    pipe, program = tmp_path / "started", tmp_path / "stuck"
    os.mkfifo(pipe)
    program.write_text(f"#!/bin/sh\necho $$ > '{pipe}'\nexec sleep 600\n")
    program.chmod(0o755)
    for name in "scratch", "out":
        (tmp_path / name).mkdir()
    variables = {"AOTC_PYTHON": program, "AOTC_PTXAS": program, "TMPDIR": tmp_path / "scratch"}
    return os.environ | variables | {"AOTC_NUM_THREADS": "1"}, lambda: int(pipe.read_text())


def start(command, **options):
    """With Ctrl-C not ignored, as it is if the tests run in the background."""
    return subprocess.Popen(
        ["env", "--default-signal", *command], stderr=subprocess.PIPE, text=True, **options
    )


def assert_nothing_is_left(folder, child):
    assert not os.path.exists(f"/proc/{child}")
    assert not list((folder / "scratch").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("to_group", [False, True])
def test_a_signal_ends_children_and_removes_files(
    aotc_executable, stuck, tmp_path, number, to_group
):
    env, await_child = stuck
    (tmp_path / "m.toml").write_text("[decoder]\nfolder = 'out'")
    output = tmp_path / "out/m.so"
    output.write_text("earlier")
    command = [aotc_executable, "bundle", tmp_path / "m.toml", "-o", output]
    process = start(command, env=env, start_new_session=True)
    child = await_child()
    assert list((tmp_path / "scratch").iterdir())
    (os.killpg if to_group else os.kill)(process.pid, number)
    assert (process.communicate()[1], process.returncode) == ("", -number)
    assert_nothing_is_left(tmp_path, child)
    assert list(output.parent.iterdir()) == [output] and output.read_text() == "earlier"


def test_an_ignored_signal_stays_so(aotc_executable, stuck, tmp_path):
    env, await_child = stuck
    (tmp_path / "m.toml").write_text("[decoder]\nfolder = 'out'")
    command = ["env", "--ignore-signal=HUP", aotc_executable, "bundle", tmp_path / "m.toml"]
    process = start(command, env=env)
    await_child()
    process.send_signal(signal.SIGHUP)
    process.terminate()
    process.communicate()
    assert process.returncode == -signal.SIGTERM


def test_an_interrupted_compile_in_python_leaves_nothing(sample, stuck, tmp_path):
    env, await_child = stuck
    script = "import aotc, sys; aotc.compile(sys.argv[1], device='cuda', target='sm_80')"
    process = start([sys.executable, "-c", script, sample], env=env)
    child = await_child()
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].endswith("KeyboardInterrupt\n")
    assert_nothing_is_left(tmp_path, child)


@pytest.mark.parametrize("word", ["ops", "--version"])
def test_a_closed_pipe_ends_it_quietly(aotc_executable, word):
    reader, writer = os.pipe()
    os.close(reader)
    process = start([aotc_executable, word], stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", -signal.SIGPIPE)


@pytest.mark.parametrize("word", ["ops", "--version"])
def test_output_that_cannot_be_written_is_a_failure(aotc_executable, word):
    with open("/dev/full", "w") as full:
        process = start([aotc_executable, word], stdout=full)
    assert "No space left" in process.communicate()[1]
    assert process.returncode == 1
