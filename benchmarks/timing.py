"""Measures competing implementations so that a noisy machine treats them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

# Long enough for a thread pool that spins after a call to go to sleep.
_SETTLING_SECONDS = 0.05
_TURN_SECONDS = 0.1


def _turn(call: Callable[[], object]) -> float:
    """Returns the median of calls made back to back, after one that wakes the threads."""
    time.sleep(_SETTLING_SECONDS)
    call()
    times: list[float] = []
    deadline = time.perf_counter() + _TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleaved(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Returns each call's median time in seconds. They take turns, and the order rotates."""
    names = list(calls)
    turns: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            turns[name].append(_turn(calls[name]))
    return {name: statistics.median(times) for name, times in turns.items()}
