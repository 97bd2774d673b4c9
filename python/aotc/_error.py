"""The package's one exception."""

import enum
from typing import Any


class Code(enum.IntEnum):
    """The kinds of failure, with the values of the C API's `aotc_code`."""

    __module__ = "aotc"

    BAD_INPUT = 1
    INCOMPATIBLE = 2
    CORRUPT = 3
    OUT_OF_MEMORY = 4
    DEVICE = 5
    INTERNAL = 6
    IO = 7
    CANCELLED = 8
    DEADLINE_EXCEEDED = 9


class Error(RuntimeError):
    """A model could not be compiled, loaded, saved or run."""

    __module__ = "aotc"

    def __init__(self, message: str, code: Code = Code.BAD_INPUT) -> None:
        super().__init__(message)
        self.code = code
        #: What the compiler said, if it failed, as cli/failure.cpp describes it.
        self._failure: dict[str, Any] = {}
