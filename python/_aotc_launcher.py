"""The `aotc` script of the wheel. It is outside the package, which takes longer to import."""

import os
import signal
import sys


def main() -> None:
    """Replaces this process by the compiler, which will use this Python if it needs one."""
    compiler = os.path.join(os.path.dirname(__file__), "aotc", "bin", "aotc")
    os.environ["AOTC_PYTHON"] = os.environ.get("AOTC_PYTHON") or sys.executable
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execv(compiler, ["aotc", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"error: cannot run the compiler {compiler}: {error.strerror}")
