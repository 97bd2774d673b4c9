"""Builds the manual's C and C++ examples: each is a function, in a program with all of its kind."""

import re
from pathlib import Path

import torch

from .pages import PAGES, examples_of
from .shell import output_of
from .stages import DECLARATIONS

# Its examples are pieces of the compiler, which test_extending.py builds.
COMPILER_PAGE = "docs/architecture.md"
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
TORCH = Path(torch.__file__).parent

C_HEADERS = ["aotc/aotc.h", "stdio.h", "stdlib.h"]
CPP_HEADERS = ["aotc/artifact.h", "cstdlib", "iostream"]
TORCH_FLAGS = [f"-isystem{TORCH}/include", f"-isystem{TORCH}/include/torch/csrc/api/include"]
TORCH_LIBRARIES = [
    "-laotc_torch",
    f"-L{TORCH}/lib",
    f"-Wl,-rpath,{TORCH}/lib",
    "-ltorch_cpu",
    "-lc10",
]
# The compiler with its flags, the headers that examples may assume, and further libraries.
KINDS = {
    "c": (["clang-19", "-xc", "-std=c99"], C_HEADERS, []),
    "cpp": (["clang++-19", "-xc++", "-std=c++17"], CPP_HEADERS, []),
    "torch": (
        ["clang++-19", "-xc++", "-std=c++20", *TORCH_FLAGS],
        [*CPP_HEADERS, "ATen/ops/ones.h"],
        TORCH_LIBRARIES,
    ),
}


def kind_of(example):
    if example.language not in ("c", "cpp") or example.source or example.page == COMPILER_PAGE:
        return None
    if example.file_name:  # A whole program, which the page itself builds.
        return None
    return "torch" if re.search(r"<aotc/(torch|trace)\.h>", example.code) else example.language


def _source_of(examples, headers):
    lines = [f"#include <{header}>" for header in headers]
    lines += [line for example in examples for line in INCLUDE.findall(example.code)]
    for number, example in enumerate(examples):
        declarations = DECLARATIONS.get((example.page, kind_of(example)), "")
        lines += [f"static void example{number}(void) {{ {declarations} {{"]
        lines += [f'#line {example.line} "{example.page}"', INCLUDE.sub("", example.code), "}}"]
    calls = [f"if (atoi(argv[1]) == {n}) example{n}();" for n in range(len(examples))]
    return "\n".join([*lines, "int main(int argc, char** argv) {", *calls, "}\n"])


class Programs:
    def __init__(self, folder, cli):
        self._folder = folder
        self._cflags = cli("config", "--cflags").stdout.split()
        self._libs = cli("config", "--libs").stdout.split()

    def command_for(self, example):
        """Builds the example's program, unless that has been done."""
        kind = kind_of(example)
        examples = [x for page in PAGES for x in examples_of(page) if kind_of(x) == kind]
        program = self._folder / kind
        if not program.exists():
            compiler, headers, libraries = KINDS[kind]
            (self._folder / "examples").write_text(_source_of(examples, headers))
            flags = ["-Wall", "-Wno-unused", "-Werror", *self._cflags]
            output_of("ccache", *compiler, *flags, "-c", "examples", cwd=self._folder)
            link = [compiler[0], "-fuse-ld=lld", "examples.o", *self._libs, *libraries]
            output_of(*link, "-o", program, cwd=self._folder)
        return [program, str(examples.index(example))]
