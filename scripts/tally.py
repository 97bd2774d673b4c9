"""Sums test runs into one line. Usage: tally.py JUNIT_REPORT EXIT_STATUS [JUNIT_REPORT ...]."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def count(report: Path, exit_status: int) -> tuple[int, int]:
    """The tests that passed and that failed. A run that crashed has at least one failure."""
    passed = failed = 0
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            failed += 1
        elif "skipped" not in outcomes and case.get("status") != "notrun":
            passed += 1
    return passed, max(failed, int(exit_status != 0))


def main(arguments: list[str]) -> int:
    runs = [
        count(Path(report), int(status))
        for report, status in zip(arguments[::2], arguments[1::2], strict=True)
    ]
    passed, failed = (sum(column) for column in zip(*runs, strict=True))
    print(f"{passed} passed, {failed} failed")
    return int(failed != 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
