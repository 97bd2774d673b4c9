"""What the kit's processes share. It imports no torch, so that the first of them starts at once."""

import dataclasses
import fnmatch
import json
import os
from pathlib import Path

#: Each part of the checks, in order, and by what share of their time it must have started its last.
CHECKS = {"runtime": 0.5, "models": 0.7, "operators": 1.0}
TIMED_MODELS = ["resnet50", "bert", "vit", "llama"]
PEERS = ["eager", "aotinductor", "compile"]

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"


@dataclasses.dataclass
class Plan:
    parts: list[str]
    patterns: list[str]
    rehearsal: bool
    results: str
    scratch: str
    #: On `time.monotonic`, which all processes share.
    start: float
    checks_end: float

    def __str__(self):
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def parse(text):
        return Plan(**json.loads(text))

    @property
    def batches(self):
        return [1, 2] if self.rehearsal else [1, 32]

    def wants(self, name):
        return not self.patterns or any(fnmatch.fnmatchcase(name, p) for p in self.patterns)

    def deadline(self, part):
        return self.start + CHECKS[part] * (self.checks_end - self.start)

    def record(self, **fields):
        """One write, so that the lines of different processes never mix."""
        with open(Path(self.results, "results.jsonl"), "ab", buffering=0) as file:
            file.write(json.dumps(fields).encode() + b"\n")

    def records(self):
        lines = Path(self.results, "results.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def claim(self, part, name):
        """Whether this process is the first to ask. It is then known to be doing that check."""
        try:
            Path(self.scratch, f"{part} {name}.claim").touch(exist_ok=False)
        except FileExistsError:
            return False
        self.current(os.getpid()).write_text(json.dumps({"part": part, "name": name}))
        return True

    def current(self, pid):
        """The file that names a process's check, while it does one."""
        return Path(self.scratch, f"{pid}.current")
