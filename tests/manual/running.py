"""Does with one example what its reader would. Python's run in this process."""

import subprocess

from .pages import ROOT
from .programs import kind_of
from .shell import run_script


def build_manifest(example, folder):
    has_entry = "[entries" in example.code or "[decoder]" in example.code
    entry = "" if has_entry else '\n[entries.forward]\narchive = "model.pt2"\n'
    (folder / "example.toml").write_text(example.code + entry)
    run_script("aotc bundle example.toml", folder)


def run(example, folder, variables, programs=None):
    """Returns what a shell script prints."""
    if kind_of(example):
        command = programs.command_for(example)
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    elif example.language == "python":
        padded = "\n" * (example.line - 1) + example.code
        exec(compile(padded, ROOT / example.page, "exec"), variables)
    elif example.language == "sh":
        return run_script(example.code, folder)
    elif example.file_name:
        (folder / example.file_name).write_text(example.code)
    elif example.language == "toml":
        build_manifest(example, folder)
    else:
        assert example.language in ("text", "json"), "this kind of example cannot be run"
    return None
