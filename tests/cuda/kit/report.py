"""Turns the records into a summary that is short enough to be read in a terminal."""

import collections
import statistics

from . import losses
from .plan import CHECKS, DECODER, FAILED, PASSED, PEERS, SKIPPED
from .tables import table

MOST_FAILURES = 25
MOST_LOSSES = 8
TITLES = {"compile": "torch.compile", "aotinductor": "AOTInductor"}


def failure(record):
    return f"FAILED {record['part']} {record['name']}: {' '.join(record['detail'].split())[:200]}"


def tally(records):
    """By part, how many checks passed, failed, were skipped, and were not reached."""
    planned = {r["part"]: r["planned"] for r in records if "planned" in r}
    counts = collections.Counter((r["part"], r["verdict"]) for r in records if "verdict" in r)
    timed = collections.Counter(r["part"] for r in records if r.get("is_timed"))
    rows = {}
    for part in dict.fromkeys(r["part"] for r in records if "part" in r):
        found = [counts[part, verdict] for verdict in (PASSED, FAILED, SKIPPED)]
        rows[part] = [*found, max(0, planned.get(part, 0) + timed[part] - sum(found))]
    return rows


def unreached(records, counts):
    """Only the operators may be left over."""
    started = {r["part"] for r in records if "planned" in r}
    for part in next((r["parts"] for r in records if "parts" in r), started):
        if part in CHECKS and (part not in started or counts[part][-1]):
            detail = "time ran out; run this part again"
            yield {"part": part, "name": "as a whole", "verdict": FAILED, "detail": detail}


class Case:
    """A model at one batch size, and how each runner fared."""

    def __init__(self, record, records):
        self.model, self.batch, self.seconds = record["model"], record["batch"], record["seconds"]
        self.name = f"{self.model} at batch {self.batch}"
        own = [r for r in records if (r.get("model"), r.get("batch")) == (self.model, self.batch)]
        self.built = collections.defaultdict(dict, {r["runner"]: r for r in own if "runner" in r})
        self.ours = [runner for runner in self.seconds if runner not in PEERS]
        self.peers = [runner for runner in self.seconds if runner in PEERS]

    def errors(self, runner):
        return [self.built[x].get("error", float("nan")) for x in (runner, "eager")]

    def is_right(self, runner):
        ours, eager = self.errors(runner)
        return bool(self.seconds[runner]) and ours <= 2 * eager

    def problem(self, runner):
        return " ".join(self.built[runner].get("problem", "it did not finish").split())

    def verdict(self, runner):
        detail = "aotc's and eager's errors are {:.1e} / {:.1e}".format(*self.errors(runner))
        return {
            "part": "decoders" if self.model == DECODER else "speed",
            "name": self.name + runner.removeprefix("aotc").replace("-", ", "),
            "verdict": PASSED if self.is_right(runner) else FAILED,
            "detail": detail if self.seconds[runner] else self.problem(runner),
            "is_timed": True,
        }

    def ratio(self):
        """The best peer's time over aotc's."""
        times = [self.seconds[runner] for runner in self.peers if self.seconds[runner]]
        return min(times) / self.seconds["aotc"] if self.is_right("aotc") and times else None


def speed_table(cases, caption, figure):
    if not cases:
        return ""
    runners = list(dict.fromkeys(runner for case in cases for runner in case.seconds))
    rows, notes = [], ""
    for case in cases:
        figures = [figure(case, case.seconds[x]) if case.seconds.get(x) else "-" for x in runners]
        ratio = f"{case.ratio():.2f}" if case.ratio() else "-"
        errors = "{:.1e} / {:.1e}".format(*case.errors("aotc"))
        rows.append([case.model, case.batch, *figures, ratio, errors])
        for runner in case.peers:
            if not case.seconds[runner]:
                notes += f"{runner} is missing from {case.name}: {case.problem(runner)[:120]}\n"
    heads = ["Model", "Batch", *(TITLES.get(runner, runner) for runner in runners)]
    heads += ["best peer / aotc", "error of aotc / eager"]
    return f"\n{caption} Errors are relative to float32.\n\n{table(heads, *rows)}\n{notes}"


def speed_text(cases):
    models = [case for case in cases if case.model != DECODER]
    decoders = [case for case in cases if case.model == DECODER]
    text = speed_table(models, "Milliseconds a call, in float16.", lambda _, s: f"{1e3 * s:.3f}")
    whole = [case for case in models if all(map(case.seconds.get, PEERS)) and case.ratio()]
    if whole:
        mean = statistics.geometric_mean(case.ratio() for case in whole)
        text += f"Geometric mean of best peer / aotc: {mean:.2f}, "
        text += f"over the {len(whole)} of {len(models)} cases that every runner finished.\n"
    caption = "Tokens a second, in bfloat16."
    return text + speed_table(decoders, caption, lambda case, s: f"{case.batch / s:.0f}")


def notes(records):
    """What the checks that passed have measured: errors, and the times of single kernels."""
    noted = [r for r in records if r.get("verdict") == PASSED and r["detail"]]
    return table(
        ["Check", "Note"], *sorted([r["name"], " ".join(r["detail"].split())] for r in noted)
    )


def summarize(records):
    """Returns the text, and whether something was checked and nothing failed."""
    cases = [Case(record, records) for record in records if "seconds" in record]
    speed = speed_text(cases)
    records = records + [case.verdict(runner) for case in cases for runner in case.ours]
    if any("profile" in r.get("parts", ()) for r in records):
        records += list(losses.verdicts(records))
        worst = losses.losses_of(records)[:MOST_LOSSES]
        speed += f"\nThe greatest losses; profile.md has their kernels.\n\n{losses.overview(worst)}"
    counts = tally(records)
    records += list(unreached(records, counts))
    failures = [failure(r) for r in records if r.get("verdict") == FAILED]
    machine = next((r["machine"] for r in records if "machine" in r), "No GPU could be opened.")
    rows = [[part, *numbers] for part, numbers in counts.items()]
    text = f"{machine}\n\n{table(['Part', PASSED, FAILED, SKIPPED, 'not reached'], *rows)}{speed}\n"
    text += "".join(f"{line}\n" for line in failures[:MOST_FAILURES])
    if len(failures) > MOST_FAILURES:
        text += f"and {len(failures) - MOST_FAILURES} more\n"
    return text, not failures and any(r.get("verdict") == PASSED for r in records)
