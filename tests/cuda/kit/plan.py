"""What the kit's processes share. It imports no torch, so that the first of them starts at once."""

import dataclasses
import fnmatch
import json
import os
from pathlib import Path

#: The parts whose checks must all be reached, in order.
CHECKS = ["runtime", "decoders", "bridge", "models", "sanitize"]
#: The one that gets whatever time is left.
OPERATORS = "operators"
PARTS = [*CHECKS, "speed", "profile", OPERATORS]

TIMED_MODELS = ["resnet50", "bert", "vit", "llama"]
#: These are timed only at the larger batch, and the peers quantize them too.
QUANTIZED_MODELS = ["mlp-fp8", "mlp-int8"]
DECODER = "decoder"
#: In the order in which they are built.
PEERS = ["eager", "compile", "aotinductor"]

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"


@dataclasses.dataclass
class Plan:
    parts: list[str]
    patterns: list[str]
    rehearsal: bool
    results: str
    scratch: str
    #: On `time.monotonic`, which all processes share.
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

    def entries(self):
        """The model, runner and batch sizes of each contestant, the most wanted first."""
        timed = TIMED_MODELS if {"speed", "profile"} & set(self.parts) else []
        entries = []
        for model in filter(self.wants, timed + [DECODER] * ("decoders" in self.parts)):
            ours = ["aotc-int8", "aotc-int4"] if model == DECODER else ["aotc-dynamic"]
            for runner in ["aotc", *ours, *PEERS]:
                is_inductor = runner in PEERS[1:]
                groups = [self.batches]
                if is_inductor or (model == DECODER and runner != "eager" and not self.rehearsal):
                    groups = [[batch] for batch in self.batches]  # Each takes a minute or more.
                if is_inductor and self.rehearsal:
                    groups = groups[:1] if model in ("bert", DECODER) else []
                if (model, runner) != (DECODER, "aotinductor"):
                    entries += [(model, runner, batches) for batches in groups]
        for model in filter(self.wants, QUANTIZED_MODELS if timed else []):
            runners = ["aotc", "aotc-half", *PEERS[: 1 if self.rehearsal else 2]]
            entries += [(model, runner, self.batches[1:]) for runner in runners]
        return sorted(entries, key=lambda entry: entry[1] in PEERS and 1 + PEERS.index(entry[1]))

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
