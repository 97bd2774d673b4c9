import argparse
import collections
import json
import multiprocessing
import os
import sys
import textwrap
import warnings
from pathlib import Path

import torch

from ...cuda import emulated
from . import __doc__ as usage
from . import manual, verdicts
from .cases import Suite, default_cache
from .verdicts import Verdict

SECONDS_PER_ENTRY = 180
LAST_VERDICTS = Path(__file__).parents[3] / ".cache" / "opinfo"


def judge_apart(suite, entry, *options):
    """In a forked process, which has torch already and may crash."""
    suite.fill(entry)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(verdicts.judge(suite, entry, *options)))
    child.start()
    sender.close()
    try:
        if receiver.poll(SECONDS_PER_ENTRY):
            return receiver.recv()
        return Verdict(verdicts.FAILED, f"no result in {SECONDS_PER_ENTRY} s")
    except EOFError:
        child.join()
        return Verdict(verdicts.FAILED, f"the process ended with status {child.exitcode}")
    finally:
        child.kill()
        child.join()


def show(suite, entry, verdict, verbose):
    detail = verdict.detail
    if verbose:
        detail = "\n" + textwrap.indent(f"{suite.archive(entry)}\n{detail}", "    ")
    elif verdict.kind == verdicts.REFUSED and verdicts.refused_operators(detail):
        detail = "; ".join(line.strip() for line in detail.splitlines()[1:-1] if line[2] != " ")
    else:
        detail = " ".join(detail.split())
    print(f"{verdict.kind:13} {suite.name} {entry}: {detail if verbose else detail[:330]}")
    sys.stdout.flush()


def run(suite, options):
    """Returns the verdicts of the entries asked for, and records them for later runs."""
    mode = verdicts.device_of(options.target) + ("-fallback" if options.allow_fallback else "")
    record = LAST_VERDICTS / f"{suite.name}-{mode}.json"
    stored = json.loads(record.read_text()) if record.exists() else {}
    known = {entry: Verdict(*verdict) for entry, verdict in stored.items()}
    entries = suite.entries(options.entries or ["*"])
    again = options.again.lower().split(",") if options.again else None
    for entry in entries:
        is_due = again is None or entry not in known or known[entry].kind.lower() in again
        if is_due and not options.report:
            known[entry] = judge_apart(suite, entry, options.target, options.allow_fallback)
            record.write_text(json.dumps(known, indent=1))
        verdict = known.get(entry)
        if verdict and (options.entries or verdict.kind in (verdicts.WRONG, verdicts.FAILED)):
            show(suite, entry, verdict, options.verbose)
    return {entry: known[entry] for entry in entries if entry in known}


def print_missing(results):
    entries = collections.defaultdict(set)
    for found in results.values():
        for entry, verdict in found.items():
            if verdict.kind == verdicts.REFUSED:
                for name in verdicts.refused_operators(verdict.detail) or ["other"]:
                    entries[name].add(entry)
    for name, held in sorted(entries.items(), key=lambda item: (-len(item[1]), item[0])):
        print(f"{name} holds back {' '.join(sorted(held))}")


def print_table(results):
    print(f"\n| Suite | {' | '.join(verdicts.KINDS)} | passed of exportable |")
    print("|---" * (len(verdicts.KINDS) + 2) + "|")
    for name, found in results.items():
        counts = collections.Counter(verdict.kind for verdict in found.values())
        share = counts[verdicts.PASSED] / max(len(found) - counts[verdicts.CANNOT_EXPORT], 1)
        print(f"| {name} | {' | '.join(str(counts[k]) for k in verdicts.KINDS)} | {share:.1%} |")


def main():
    parser = argparse.ArgumentParser(
        "./dev opinfo", description=usage, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("entries", nargs="*", help="names, which may hold wildcards")
    parser.add_argument("-s", "--suites", default="float32,int64,bfloat16")
    parser.add_argument("--again", metavar="VERDICTS", help="keep the other verdicts of last time")
    parser.add_argument("--report", action="store_true", help="run nothing")
    parser.add_argument(
        "--target", default="native", help="as for `aotc export`; sm_80 runs on the emulated driver"
    )
    parser.add_argument("--allow-fallback", action="store_true", help="as for `aotc export`")
    parser.add_argument("--cache", type=Path, default=default_cache())
    parser.add_argument("-v", "--verbose", action="store_true")
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/operators.md")
    options = parser.parse_args()
    if options.update_docs:
        manual.PAGE.write_text(manual.updated(manual.PAGE.read_text(), manual.operator_table()))
        return 0
    try:
        suites = [Suite(name, options.cache) for name in options.suites.split(",")]
    except ValueError as error:
        parser.error(str(error))
    for pattern in options.entries:
        if not any(suite.entries([pattern]) for suite in suites):
            parser.error(f"no entry is called {pattern}")

    if verdicts.device_of(options.target) == "cuda":
        os.environ.update(emulated.ENVIRONMENT)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # A process forked after OpenMP has started its threads hangs.
    # The first comparison imports much of torch, which every forked process would repeat.
    torch.testing.assert_close(torch.ones(1), torch.ones(1))
    LAST_VERDICTS.mkdir(parents=True, exist_ok=True)
    results = {suite.name: run(suite, options) for suite in suites}
    if options.report:
        print_missing(results)
    print_table(results)
    kinds = {verdict.kind for found in results.values() for verdict in found.values()}
    return 1 if kinds & {verdicts.WRONG, verdicts.FAILED} else 0


sys.exit(main())
