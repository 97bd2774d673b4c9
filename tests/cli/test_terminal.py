"""Colour and progress, which only a terminal gets."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

COLOUR = re.compile(rb"\033\[\d+m")
PROGRESS = b"\033[K"


@pytest.fixture
def on_terminal(aotc_executable):
    def run(*words, **variables):
        reader, terminal = pty.openpty()
        env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
        shown = b""
        with subprocess.Popen([aotc_executable, *words], stdout=terminal, stderr=terminal, env=env):
            os.close(terminal)
            with contextlib.suppress(OSError):  # This is how a terminal ends.
                while more := os.read(reader, 4096):
                    shown += more
        os.close(reader)
        return shown

    return run


def test_progress(cli, on_terminal, sample, tmp_path):
    export = ["export", sample, "-o", tmp_path / "m.so", "--target", "native"]
    assert cli(*export).stderr.strip().isprintable()
    assert PROGRESS in on_terminal(*export)
    assert b"\033" not in on_terminal(*export, TERM="dumb")
    assert on_terminal(*export, "-q") == b""


@pytest.mark.parametrize("word", ["--help", "exprot"])
def test_colour(aotc_executable, on_terminal, word):
    assert COLOUR.search(on_terminal(word))
    assert not COLOUR.search(on_terminal(word, NO_COLOR="1"))
    piped = subprocess.run([aotc_executable, word], capture_output=True)
    assert b"\033" not in piped.stdout + piped.stderr
