"""The entries that are not held to the plain comparison with eager, each with its reason."""

import enum
import fnmatch
from typing import NamedTuple


class Kind(enum.Enum):
    ROUNDING = "rounding"  # A result may instead be as close to a float64 run as eager's is.
    TIES = "ties"  # Other positions among equal elements will do.
    MISTRACED = "mistraced"  # The entry counts as one that cannot be exported.


class Excuse(NamedTuple):
    kind: Kind
    suites: str  # Patterns, separated by spaces, as are the entries.
    entries: str
    reason: str


EXCUSES = [
    Excuse(
        Kind.TIES,
        "*",
        "kthvalue mode topk",
        "Eager does not say which of several equal elements it picks. aotc sorts stably.",
    ),
]


def find(suite, entry):
    def matches(name, patterns):
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split())

    for excuse in EXCUSES:
        if matches(suite.name, excuse.suites) and matches(entry, excuse.entries):
            return excuse
    return None
