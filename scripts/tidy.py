"""Runs clang-tidy in parallel, skipping the files that it has already passed.

A pass is remembered in the user's cache folder, under a hash of the checks, the compile command and
every file included. The checkout's own path is left out, so another clone shares the results.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aotc-dev" / "tidy"
# Earlier releases spend most of their time matching code in system headers.
TIDY = "clang-tidy-22"


def compile_commands(build: Path) -> dict[Path, list[str]]:
    """Each source's command, without ccache and without the options that name outputs."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = iter(shlex.split(entry["command"]))
        command = []
        for word in words:
            if word in ("-o", "-MQ", "-MF"):
                next(words)
            elif word not in ("-c", "-MD") and Path(word).name != "ccache":
                command.append(word)
        commands[(build / entry["file"]).resolve()] = command
    return commands


def source_for(file: Path, sources: list[Path]) -> Path | None:
    """The file itself if Meson builds it, or for a header, a source that includes it."""
    if file.suffix != ".h":
        return file if file in sources else None
    if file.with_suffix(".cpp") in sources:
        return file.with_suffix(".cpp")
    spelling = f"{file.parent.name}/{file.name}"
    return next((x for x in sources if x.exists() and spelling in x.read_text()), None)


@functools.cache
def digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def cache_entry(command: list[str], build: Path, setup: bytes) -> Path | None:
    """Where a pass is recorded; None if the includes cannot be listed."""
    rule = subprocess.run([*command, "-M"], cwd=build, capture_output=True, text=True, check=False)
    if rule.returncode != 0:
        return None
    key = hashlib.sha256(setup + " ".join(command).replace(str(ROOT), "").encode())
    for included in shlex.split(rule.stdout.replace("\\\n", " "))[1:]:
        key.update(digest(build / included))
    return CACHE / key.hexdigest()


def passes(source: Path, command: list[str] | None, build: Path, setup: bytes) -> bool:
    entry = cache_entry(command, build, setup) if command else None
    if entry and entry.exists():
        return True
    result = subprocess.run(
        [TIDY, "--quiet", "-p", build, source], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    elif entry:
        entry.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    build = arguments.build.resolve()
    commands = compile_commands(build)
    ours = sorted(source for source in commands if not source.is_relative_to(build))
    sources = {source for file in arguments.files if (source := source_for(file.resolve(), ours))}
    setup = digest(ROOT / ".clang-tidy") + subprocess.check_output([TIDY, "--version"])
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = pool.map(lambda x: passes(x, commands.get(x), build, setup), sorted(sources))
        return 0 if all(list(results)) else 1


if __name__ == "__main__":
    sys.exit(main())
