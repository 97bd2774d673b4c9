"""Turns the records into a summary that is short enough to be read in a terminal."""

import collections
import statistics

from .plan import FAILED, PASSED, PEERS, SKIPPED

MOST_FAILURES = 25


def failure(record):
    return f"FAILED {record['part']} {record['name']}: {' '.join(record['detail'].split())[:200]}"


def table(*rows):
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def checks_table(records):
    planned = {r["part"]: r["planned"] for r in records if "planned" in r}
    counts = collections.Counter((r["part"], r["verdict"]) for r in records if "verdict" in r)
    rows = []
    for part in dict.fromkeys(r["part"] for r in records if "part" in r):
        found = [counts[part, verdict] for verdict in (PASSED, FAILED, SKIPPED)]
        rows.append([part, *found, max(0, planned.get(part, 0) - sum(found))])
    return table(["Part", PASSED, FAILED, SKIPPED, "not reached"], *rows)


def judge_speed(records):
    """Returns the table, and a verdict on aotc's result in each case."""
    built = {(r["model"], r["batch"], r["runner"]): r for r in records if "runner" in r}
    rows, ratios, verdicts, notes = [], [], [], ""
    for record in (r for r in records if "seconds" in r and "model" in r):
        case, seconds = (record["model"], record["batch"]), record["seconds"]
        name = "{} at batch {}".format(*case)
        found = {runner: built.get((*case, runner), {}) for runner in ["aotc", *PEERS]}
        ours, eager = (found[runner].get("error", float("nan")) for runner in ("aotc", "eager"))
        is_right = bool(seconds["aotc"]) and ours <= 2 * eager
        errors = f"{ours:.1e} / {eager:.1e}"
        detail = found["aotc"].get("problem", f"aotc's and eager's errors are {errors}")
        verdict = PASSED if is_right else FAILED
        verdicts.append({"part": "speed", "name": name, "verdict": verdict, "detail": detail})
        for runner in PEERS:
            if runner in seconds and not seconds[runner]:
                why = " ".join(found[runner].get("problem", "it did not finish").split())[:120]
                notes += f"{runner} is missing from {name}: {why}\n"
        peers = [seconds[runner] for runner in PEERS if seconds.get(runner)]
        ratio = min(peers) / seconds["aotc"] if is_right and peers else None
        if ratio and len(peers) == len(PEERS):
            ratios.append(ratio)
        times = [f"{1e3 * seconds[r]:.3f}" if seconds.get(r) else "-" for r in found]
        rows.append([*case, *times, f"{ratio:.2f}" if ratio else "-", errors])
    if not rows:
        return "", []
    heads = ["aotc", "eager", "AOTInductor", "torch.compile", "best peer / aotc"]
    text = "\nMilliseconds a call, in float16. Errors are relative to float32.\n\n"
    text += table(["Model", "Batch", *heads, "error of aotc / eager"], *rows) + f"\n{notes}"
    if ratios:
        text += f"Geometric mean of best peer / aotc: {statistics.geometric_mean(ratios):.2f}, "
        text += f"over the {len(ratios)} of {len(rows)} cases that every runner finished.\n"
    return text, verdicts


def summarize(records):
    """Returns the text, and whether something was checked and nothing failed."""
    speed, verdicts = judge_speed(records)
    records = records + verdicts
    failures = [failure(r) for r in records if r.get("verdict") == FAILED]
    machine = next((r["machine"] for r in records if "machine" in r), "No GPU could be opened.")
    text = f"{machine}\n\n{checks_table(records)}{speed}\n"
    text += "".join(f"{line}\n" for line in failures[:MOST_FAILURES])
    if len(failures) > MOST_FAILURES:
        text += f"and {len(failures) - MOST_FAILURES} more\n"
    return text, not failures and any(r.get("verdict") == PASSED for r in records)
