"""What the manual names exists: pages, anchors, files, commands, flags, variables and keywords.

This covers the prose, and the examples that cannot be run.
"""

import ast
import functools
import inspect
import os
import re
import tomllib
from urllib.parse import unquote

import pytest

import aotc

from .pages import PAGES, ROOT, anchors_of, examples_of, inline_code_of, links_of
from .shell import output_of

FOLDERS = [path.name for path in ROOT.iterdir() if (path / "meson.build").exists()]
FOLDERS += ["benchmarks", "docs", "requirements", "scripts"]
FOLDERS = [name for name in FOLDERS if not name.startswith("build")]
# Files that the page tells its reader to write.
TO_WRITE = {"lowering/passes/drop_signs.cpp", "tests/lowering/passes/drop_signs.ir"}

each_page = pytest.mark.parametrize("page", PAGES)


def commands_of(page):
    scripts = [x.code.replace("\\\n", " ") for x in examples_of(page) if x.language == "sh"]
    lines = [re.sub(r"(^|\s)#.*", "", line) for script in scripts for line in script.splitlines()]
    return lines + inline_code_of(page)


@functools.cache
def help_of(*command):
    return output_of(os.environ["AOTC_COMPILER"], *command, "--help")


@functools.cache
def sources():
    patterns = ["*.c", "*.cpp", "*.h", "*.py", "*.sh", "*.in", "meson.build"]
    files = [x for name in FOLDERS for kind in patterns for x in (ROOT / name).rglob(kind)]
    return "".join(file.read_text() for file in [*files, ROOT / "dev"])


def test_the_readme_lists_every_page():
    rows = re.findall(r"^\| \[.*?\]\((.*?)\) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(row for row in rows if row.startswith("docs/")) == PAGES[1:]


@each_page
def test_links_lead_somewhere(page):
    for link in links_of(page):
        if re.match(r"https?://", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(str(target.relative_to(ROOT))), link


@each_page
def test_files_and_variables_exist(page):
    text = "\n".join(commands_of(page))
    paths = re.findall(rf"(?<![\w/.$-])(?:{'|'.join(FOLDERS)})/[\w/.*-]*", text)
    assert [path for path in set(paths) - TO_WRITE if not list(ROOT.glob(path))] == []
    assert [name for name in re.findall(r"\bAOTC_\w+", text) if name not in sources()] == []


@each_page
def test_commands_and_flags_exist(page):
    usage = output_of(ROOT / "dev", "help")
    for line in commands_of(page):
        for command in re.findall(r"\./dev ([a-z][\w-]*)", line):
            assert command == "help" or re.search(rf"^  {command}\b", usage, re.MULTILINE), line
        for command, rest in re.findall(r"(?:^|[\s(])aotc ([a-z]+)([^|;&)]*)", line):
            assert re.search(rf"^ +{command}\b", help_of(), re.MULTILINE), line
            for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", rest):
                assert re.search(rf"(?<![\w-]){flag}(?![\w-])", help_of(command)), line


def check_python(code):
    """Each name under `aotc` exists, and takes the arguments that it is given."""

    def find(node):
        names = ast.unparse(node).split(".")
        is_ours = names[0] == "aotc" and all(name.isidentifier() for name in names)
        return functools.reduce(getattr, names[1:], aotc) if is_ours else None

    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Attribute):
            find(node)
        if isinstance(node, ast.Call) and (function := find(node.func)):
            inspect.signature(function).bind(*node.args, **{x.arg: x for x in node.keywords})


MARKED = [x for page in PAGES for x in examples_of(page) if not x.runs]


@pytest.mark.parametrize("page", sorted({x.page for x in MARKED}))
def test_examples_that_are_not_run_are_well_formed(page):
    for example in (x for x in MARKED if x.page == page):
        if example.source:
            source = (ROOT / example.source).read_text()
            assert " ".join(example.code.split()) in " ".join(source.split()), example
        elif example.language == "sh":
            output_of("bash", "-nc", example.code)
        elif example.language == "python":
            check_python(example.code)
        elif example.language == "toml":
            tomllib.loads(example.code)
