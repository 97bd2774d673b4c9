"""Checks and compilations share out the cores. Timing starts when the machine has fallen quiet."""

import argparse
import collections
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import interleaved

from . import __doc__ as usage
from . import losses, report, unpack
from .plan import CHECKS, FAILED, OPERATORS, PARTS, PEERS, Plan

#: Of the whole time, by when the checks and the compilers must end, and then the timing.
PREPARATION, TIMING = 0.75, 0.97
SECONDS_FOR_A_REPLY = 60


class Processes:
    """Starts the kit's other processes, and leaves none behind."""

    def __init__(self, plan, log):
        self.plan, self.log, self.started = plan, log, []

    def start(self, module, *arguments):
        environment = os.environ | unpack.environment()
        environment |= {
            "AOTC_CACHE_MIB": "0",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "TMPDIR": self.plan.scratch,
            "TORCHINDUCTOR_CACHE_DIR": f"{self.plan.scratch}/inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        command = [sys.executable, "-P", "-m", f"{__package__}.{module}", self.plan, *arguments]
        process = subprocess.Popen(
            list(map(str, command)),
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if module == "contestant" else self.log,
            stderr=self.log,
            bufsize=0,
            process_group=0,
        )
        self.started.append(process)
        return process

    def close(self):
        for process in self.started:
            stop(process)


def stop(process):
    """With any compilers that it has started."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def has_replied(process, seconds=0):
    return bool(select.select([process.stdout], [], [], seconds)[0])


class Contestant:
    """One batch size of a process of contestant.py. Its time is NaN once that has failed."""

    def __init__(self, process, batch, end):
        self.process, self.batch, self.end = process, batch, end

    def ask(self, request):
        wait = min(SECONDS_FOR_A_REPLY, self.end - time.monotonic())
        with contextlib.suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(f"{request} {self.batch}\n".encode())
            if wait > 0 and has_replied(self.process, wait):
                return float(self.process.stdout.readline())
        stop(self.process)
        return float("nan")

    def turn(self):
        return self.ask("turn")


def has_died(plan, checker):
    """Records why a checker has ended, and says whether another should take its place."""
    current, status = plan.current(checker.pid), checker.returncode
    if current.exists():
        why = "it took too long" if status == -signal.SIGALRM else f"exit status {status}"
        plan.record(**json.loads(current.read_text()), verdict=FAILED, detail=why)
    elif status not in (0, os.EX_TEMPFAIL):
        plan.record(part="kit", name="checker", verdict=FAILED, detail="see log.txt")
    return current.exists() or status == os.EX_TEMPFAIL


def prepare(processes, plan, jobs):
    """Runs the checks, builds the contestants, and gives the operators the cores that are left.

    No more than `jobs` processes work at once, so Inductor takes no core from a check. Returns the
    process of each (model, batch, runner), or None if its turn never came.
    """
    first = [part for part in CHECKS if part in plan.parts]
    waiting = collections.deque([("checker", *first)] * jobs if first else [])
    waiting += [("contestant", model, runner, *sizes) for model, runner, sizes in plan.entries()]
    waiting += [("checker", OPERATORS)] * jobs * (OPERATORS in plan.parts)
    contestants = {(m, batch, r): None for m, r, sizes in plan.entries() for batch in sizes}
    working, shown = {}, 0
    while time.monotonic() < plan.checks_end and (waiting or working):
        while waiting and len(working) < jobs:
            job = waiting.popleft()
            working[process := processes.start(*job)] = job
            if job[0] == "contestant":
                contestants |= {(job[1], batch, job[2]): process for batch in job[3:]}
        time.sleep(0.2)
        for process, job in list(working.items()):
            if has_replied(process) if job[0] == "contestant" else process.poll() is not None:
                del working[process]
                if job[0] == "checker" and has_died(plan, process):
                    waiting.appendleft(job)
        records = plan.records()
        for record in records[shown:]:
            if record.get("verdict") == FAILED:
                print(report.failure(record))
        shown = len(records)
    for process in working:
        stop(process)
    return contestants


def measure(plan, contestants, end):
    """Times every case, and only then profiles, since a profiler slows its process for good."""
    ready = {
        process
        for process in set(contestants.values()) - {None}
        if process.poll() is None and process.stdout.readline() == b"ready\n"
    }
    profiled = []
    for case in dict.fromkeys(key[:2] for key in contestants):
        entered = {key[2]: process for key, process in contestants.items() if key[:2] == case}
        field = {name: Contestant(p, case[1], end) for name, p in entered.items() if p in ready}
        times = interleaved(field, rounds=5) if field else {}
        times = {name: took for name, took in times.items() if entered[name].poll() is None}
        plan.record(model=case[0], batch=case[1], seconds=dict.fromkeys(entered) | times)
        best = sorted(times.keys() & PEERS, key=times.get)[:1]
        profiled += [field[name] for name in ["aotc", *best] if name in times]
    for contestant in profiled if "profile" in plan.parts else []:
        contestant.ask("profile")


def parse_options():
    parser = argparse.ArgumentParser(
        "run", description=usage, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all")
    add(
        "-k", action="append", default=[], metavar="PATTERN", help="only checks and models so named"
    )
    add("--seconds", type=float, help="the limit for everything: 480, or 3600 in a rehearsal")
    add("--jobs", type=int, help="how many checks and compilations run at once")
    add("--rehearse", action="store_true", help="at small sizes, on the emulated driver")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    options.parts = options.parts or PARTS
    options.seconds = options.seconds or (3600 if options.rehearse else 480)
    options.jobs = options.jobs or min(16, len(os.sched_getaffinity(0)))
    return options


def main():
    start, options = time.monotonic(), parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    results = Path(os.environ.get("OUT") or "gpu-kit-results").resolve()
    results.mkdir(parents=True, exist_ok=True)
    (results / "results.jsonl").write_text("")
    (results / "log.txt").write_text("")
    with (
        tempfile.TemporaryDirectory(prefix="aotc-kit-", ignore_cleanup_errors=True) as scratch,
        open(results / "log.txt", "a") as log,
    ):
        end = start + TIMING * options.seconds
        plan = Plan(options.parts, options.k, options.rehearse, str(results), scratch, end)
        if plan.entries():
            plan.checks_end = start + PREPARATION * options.seconds
        plan.record(parts=plan.parts)
        with contextlib.closing(Processes(plan, log)) as processes:
            unpack.install()
            print(f"aotc is installed after {time.monotonic() - start:.0f} s")
            measure(plan, prepare(processes, plan, options.jobs), end)
    (results / "profile.md").write_text(losses.details(plan.records()))
    (results / "notes.md").write_text(report.notes(plan.records()))
    summary, passed = report.summarize(plan.records())
    summary += f"\nThis took {time.monotonic() - start:.0f} s. Details are in {results}.\n"
    (results / "summary.md").write_text(summary)
    print(f"\n{summary}", end="")
    return 0 if passed else 1


sys.exit(main())
