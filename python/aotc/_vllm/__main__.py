"""What `aotc serve` runs. Its arguments are a file for an error's message, the load options as
JSON, the bundle, and the flags of `vllm serve`."""

import contextlib
import ctypes
import gc
import importlib.metadata
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aotc._error import Code, Error
from aotc._vllm import bundle as bundles
from aotc._vllm import selection

_RELEASE = "0.35"
_PR_SET_PDEATHSIG = 1


def serve(options: dict[str, Any], path: str, flags: list[str]) -> None:
    bundle = bundles.read(path, options)[0]  # Before vLLM's imports take their time.
    _require_vllm()
    os.environ[selection.VARIABLE] = "1"
    if "VLLM_PLUGINS" in os.environ:
        os.environ["VLLM_PLUGINS"] += ",aotc"
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # A forked engine has no imports to repeat. CUDA may not survive a fork.
    method = "fork" if bundle.device == "cpu" else "spawn"
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", method)
    # The pools of NumPy's BLAS and of torch would spin on the model's cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    with _without_collections():
        from vllm.entrypoints.cli.serve import ServeSubcommand
        from vllm.logger import configure_logging_from_args
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="aotc")
        subparsers = parser.add_subparsers(dest="subparser")
        command.subparser_init(subparsers).set_defaults(host="127.0.0.1")
    args = parser.parse_args(["serve", path, *flags])
    args.model_loader_extra_config = args.model_loader_extra_config | options
    configure_logging_from_args(args)
    command.validate(args)
    command.cmd(args)


def _require_vllm() -> None:
    try:
        found = importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        found = "none"
    if not found.startswith(f"{_RELEASE}."):
        raise Error(
            f"serving needs vLLM {_RELEASE}, and {sys.executable} has {found}\n"
            "  help: pip install 'aotc[vllm]', or set AOTC_PYTHON to a Python that has both",
            Code.INCOMPATIBLE,
        )


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Imports make millions of objects that stay, and looking them over takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _end_with_parent() -> None:
    """Even if that is killed. A forked engine would otherwise hold on to the port."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def main(report: str, options: str, path: str, *flags: str) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # `aotc serve` answers it with SIGTERM.
    _end_with_parent()
    os.register_at_fork(after_in_child=_end_with_parent)
    try:
        serve(json.loads(options), path, list(flags))
    except (Error, OSError, ValueError) as error:
        Path(report).write_text(str(error), errors="replace")
        return 1
    except KeyboardInterrupt:
        return 1
    finally:
        gc.unfreeze()  # Or extensions report leaks at exit.
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
