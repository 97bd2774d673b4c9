"""Measures competing runtimes so that a noisy machine treats them alike."""

import argparse
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol


def round_count(text: str) -> int:
    """The type of a flag that gives the number of rounds."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("there must be at least one round")
    return int(text)


def seconds_of(action: Callable[[], object]) -> float:
    os.sync()  # So that nobody waits for another's writes.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class TakesTurns(Protocol):
    def turn(self) -> float:
        """Does the work, and returns its time in seconds."""


class Contestant:
    """A process of runners.py. It is stopped between turns, so its idle threads cannot spin."""

    def __init__(
        self, arguments: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> None:
        script = Path(__file__).with_name("runners.py")
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env={**os.environ, **(environment or {})},
        )
        self._await_reply()

    def turn(self) -> float:
        self._process.send_signal(signal.SIGCONT)
        print(file=self._process.stdin, flush=True)
        return float(self._await_reply())

    def peak_bytes(self) -> int:
        """The most that has been resident, mapped files included."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    def close(self) -> None:
        self._process.send_signal(signal.SIGCONT)
        self._process.communicate()
        self._log.close()

    def _await_reply(self) -> str:
        assert self._process.stdout is not None
        reply = self._process.stdout.readline()
        if not reply:
            self._log.seek(0)
            raise RuntimeError(f"{self._process.args!r} failed:\n{self._log.read()}")
        self._process.send_signal(signal.SIGSTOP)
        return reply


def interleaved(contestants: Mapping[str, TakesTurns], rounds: int) -> dict[str, float]:
    """Returns each one's median time in seconds. They take turns, and the order rotates."""
    names = list(contestants)
    turns: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            turns[name].append(contestants[name].turn())
    return {name: statistics.median(times) for name, times in turns.items()}
