"""Answers the compiler in place of `aotc-torch schemas`, where there is no libtorch plug-in.

The arguments and the output are those that loader/torch/tool.cpp describes.
"""

import sys
from pathlib import Path

from aotc import _foreign
from aotc._error import Error


def describe(libraries: list[str], names: list[str]) -> str:
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise Error(
            f"{sys.executable} cannot import torch: {error}\n"
            "  help: install torch there, or set AOTC_PYTHON to a Python that has aotc and torch"
        ) from error
    _foreign.load_libraries(libraries)
    return "\n".join(_foreign.schema_lines(names))


def main(output: str, _command: str, *words: str) -> int:
    end = words.index("--")
    try:
        text, status = describe(list(words[:end]), list(words[end + 1 :])), 0
    except Error as error:
        text, status = str(error), 1
    Path(output).write_text(text, encoding="utf-8", errors="surrogateescape")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
