"""Everything is compiled and checked at once. Timing starts when the machine has fallen quiet."""

import argparse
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
from . import report, unpack
from .plan import CHECKS, FAILED, PEERS, TIMED_MODELS, Plan

#: Of the whole time, by when the checks and the compilers must end, and then the timing.
PREPARATION, TIMING = 0.78, 0.96
SECONDS_FOR_A_TURN = 20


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
            stdout=subprocess.PIPE if module == "speed" else self.log,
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
    """One batch size of a process of speed.py. Its time is NaN once that has failed."""

    def __init__(self, process, batch, end):
        self.process, self.batch, self.end = process, batch, end

    def turn(self):
        wait = min(SECONDS_FOR_A_TURN, self.end - time.monotonic())
        with contextlib.suppress(BrokenPipeError, ValueError):
            self.process.stdin.write(b"%d\n" % self.batch)
            if wait > 0 and has_replied(self.process, wait):
                return float(self.process.stdout.readline())
        stop(self.process)
        return float("nan")


def start_contestants(processes, plan, runners):
    """Returns the process of each (model, batch, runner). Inductor's are the slow ones."""
    started = {}
    for model in filter(plan.wants, TIMED_MODELS if "speed" in plan.parts else []):
        for runner in runners:
            groups = [plan.batches]
            if runner in ("aotinductor", "compile"):
                groups = [[batch] for batch in plan.batches]
                if plan.rehearsal:
                    groups = groups[:1] if model == "bert" else []
            for batches in groups:
                process = processes.start("speed", model, runner, *batches)
                started |= {(model, batch, runner): process for batch in batches}
    return started


def prepare(processes, plan, contestants, jobs):
    """Runs the checks, while the contestants compile. A checker that dies is replaced."""
    checkers = [processes.start("checker") for _ in range(jobs) if CHECKS.keys() & plan.parts]
    shown = 0
    while time.monotonic() < plan.checks_end and (
        checkers or not all(map(has_replied, contestants.values()))
    ):
        time.sleep(0.5)
        for checker in [checker for checker in checkers if checker.poll() is not None]:
            checkers.remove(checker)
            current, status = plan.current(checker.pid), checker.returncode
            if current.exists():
                check = json.loads(current.read_text())
                why = "it took too long" if status == -signal.SIGALRM else f"exit status {status}"
                plan.record(**check, verdict=FAILED, detail=why)
            if current.exists() or status == os.EX_TEMPFAIL:
                checkers.append(processes.start("checker"))
            elif status:
                plan.record(part="kit", name="checker", verdict=FAILED, detail="see log.txt")
        records = plan.records()
        for record in records[shown:]:
            if record.get("verdict") == FAILED:
                print(report.failure(record))
        shown = len(records)
    for checker in checkers:
        stop(checker)


def measure(plan, contestants, end):
    ready = {}
    for process in set(contestants.values()):
        ready[process] = has_replied(process) and process.stdout.readline() == b"ready\n"
        if not ready[process]:
            stop(process)
    for case in dict.fromkeys(key[:2] for key in contestants):
        entered = {key[2]: process for key, process in contestants.items() if key[:2] == case}
        field = {name: Contestant(p, case[1], end) for name, p in entered.items() if ready[p]}
        times = interleaved(field, rounds=5) if field else {}
        seconds = {name: times[name] if p.poll() is None else None for name, p in entered.items()}
        plan.record(model=case[0], batch=case[1], seconds=seconds)


def parse_options():
    parser = argparse.ArgumentParser(
        "run", description=usage, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all")
    add(
        "-k", action="append", default=[], metavar="PATTERN", help="only checks and models so named"
    )
    add("--seconds", type=float, help="the limit for everything: 480, or 1800 in a rehearsal")
    add("--jobs", type=int, help="how many checks run at once")
    add("--rehearse", action="store_true", help="at small sizes, on the emulated driver")
    options = parser.parse_args()
    known = [*CHECKS, "speed"]
    if unknown := set(options.parts) - set(known):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(known)}")
    options.parts = options.parts or known
    options.seconds = options.seconds or (1800 if options.rehearse else 480)
    options.jobs = options.jobs or max(1, min(12, len(os.sched_getaffinity(0)) * 3 // 4))
    return options


def main():
    start, options = time.monotonic(), parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    results = Path(os.environ.get("OUT") or "gpu-kit-results").resolve()
    results.mkdir(parents=True, exist_ok=True)
    (results / "results.jsonl").write_text("")
    (results / "log.txt").write_text("")
    share = PREPARATION if "speed" in options.parts else TIMING
    with (
        tempfile.TemporaryDirectory(prefix="aotc-kit-", ignore_cleanup_errors=True) as scratch,
        open(results / "log.txt", "a") as log,
    ):
        end = start + share * options.seconds
        plan = Plan(options.parts, options.k, options.rehearse, str(results), scratch, start, end)
        with contextlib.closing(Processes(plan, log)) as processes:
            contestants = start_contestants(processes, plan, PEERS)
            unpack.install()
            print(f"aotc is installed after {time.monotonic() - start:.0f} s")
            contestants |= start_contestants(processes, plan, ["aotc"])
            prepare(processes, plan, contestants, options.jobs)
            measure(plan, contestants, start + TIMING * options.seconds)
    summary, passed = report.summarize(plan.records())
    summary += f"\nThis took {time.monotonic() - start:.0f} s. Details are in {results}.\n"
    (results / "summary.md").write_text(summary)
    print(f"\n{summary}", end="")
    return 0 if passed else 1


sys.exit(main())
