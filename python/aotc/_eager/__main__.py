"""Answers diagnostics/verify/eager.cpp. Standard input is a socket of lines of JSON.

A request names a method of `Oracle` under "do", and has its arguments. The first opens the
archive, whose path is on the command line with those of any libraries of operators.
"""

import json
import socket
import sys
from typing import Any

from aotc._error import Error


def _open(request: dict[str, Any]) -> Any:
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        raise Error(
            f"{sys.executable} cannot import torch: {error}\n"
            "  help: install torch there, or set AOTC_PYTHON to a Python that has it and aotc"
        ) from error
    from aotc._eager.oracle import Oracle

    return Oracle(sys.argv[1], libraries=sys.argv[2:], **request)


def main() -> None:
    oracle = None
    reply: dict[str, Any]
    with socket.socket(fileno=0) as channel, channel.makefile("rb") as lines:
        for line in lines:
            request = json.loads(line)
            action = request.pop("do")
            try:
                if action == "open":
                    oracle, reply = _open(request), {}
                else:
                    reply = getattr(oracle, action)(**request) or {}
            except (Error, OSError, MemoryError) as error:
                reply = {"error": str(error) or "out of memory"}
            channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
