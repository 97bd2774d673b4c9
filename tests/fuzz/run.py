"""Runs the libFuzzer targets that `./dev fuzz` has built, on seeds taken from the fixtures."""

import argparse
import io
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


def entries(pattern, ending):
    for path in sorted(FIXTURES.glob(pattern)):
        with zipfile.ZipFile(path) as archive:
            yield from (archive.read(name) for name in archive.namelist() if name.endswith(ending))


def archive_seeds():
    return [path.read_bytes() for path in FIXTURES.glob("*/*.pt2")]


def pickle_seeds():
    return [data for data in entries("*/*.pt2", ".pt") if zipfile.is_zipfile(io.BytesIO(data))]


def sizes_seeds():
    texts = {
        "Piecewise(ExprCondPair(Integer(7), GreaterThan(Symbol('s0'), Integer(4))), "
        "ExprCondPair(Mod(Symbol('s1'), Integer(3)), true))",
        "TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Pow(Symbol('s1'), Integer(2)))))",
        "Max(Integer(-1), FloorDiv(Symbol('s1'), Symbol('s0')), Min(Symbol('s0'), Integer(3)))",
        "math.ceil(L['n'] / 2) ** 2 <= abs(L['x'].stride()[0] << 1) if not L['n'] % 4 else True",
        "round(torch._sym_sqrt(L['n'] * 1e2)) > torch.sym_max(L['x'].size()[1] // 3, -1) or 1 < 2",
    }
    for data in entries("*/*.pt2", "models/model.json"):
        texts.update(re.findall(r'"expr_str": "([^"]*)"', data.decode()))
        texts.update(json.loads(data).get("guards_code", []))
    return [text.encode() for text in texts]


def tensor_file_seeds():
    header = json.dumps({"x": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}}).encode()
    return [
        struct.pack("<Q", len(header)) + header + bytes(8),
        *entries("2.16.0/*.npz", ".npy"),
        *(path.read_bytes() for path in FIXTURES.glob("2.16.0/*.npz")),
    ]


def metadata_seeds():
    encode = ["protoc", "--encode=aotc.format.Metadata", "loader/format/artifact.proto"]
    text = (HERE / "metadata.textproto").read_bytes()
    header = b"\177ELF".ljust(64, b"\0")
    entry = struct.pack("<64sQQ16x", b"code.so", 0, 64)
    trailer = header + struct.pack("<Q16xII8s", 64 + 96 + 104, 1, 1, b"AOTCINDX")
    return [subprocess.check_output(encode, input=text, cwd=ROOT), header + entry + trailer]


TARGETS = {
    "archive": archive_seeds,
    "pickle": pickle_seeds,
    "sizes": sizes_seeds,
    "tensor_file": tensor_file_seeds,
    "metadata": metadata_seeds,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--target", choices=TARGETS, action="append", help="by default all")
    arguments = parser.parse_args()

    folder = arguments.build / "tests" / "fuzz"
    # Each input passes through a temporary file, which a disk would slow down.
    environment = {"TMPDIR": "/dev/shm", **os.environ}
    status = 0
    for name in arguments.target or TARGETS:
        corpus = folder / f"{name}-corpus"
        corpus.mkdir(exist_ok=True)
        for number, seed in enumerate(sorted(TARGETS[name]())):
            (corpus / f"seed-{number}").write_bytes(seed)
        options = [f"-max_total_time={arguments.seconds}", "-timeout=120", "-print_final_stats=1"]
        command = [folder / f"fuzz_{name}", *options, f"-artifact_prefix={folder}/{name}-", corpus]
        log = folder / f"{name}.log"
        with log.open("w") as output:
            failed = subprocess.run(command, stderr=output, env=environment).returncode != 0
        runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
        print(f"{name}: {'FAILED' if failed else 'passed'}, {runs[-1] if runs else 0} runs; {log}")
        status |= failed
    return status


if __name__ == "__main__":
    sys.exit(main())
