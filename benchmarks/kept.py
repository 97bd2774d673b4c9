"""Files that are slow to make, and that `--keep` carries from one run to the next."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def directory(keep: Path | None) -> Iterator[Path]:
    """The one that was asked for, or else a temporary one."""
    if keep:
        yield keep
    else:
        with tempfile.TemporaryDirectory(prefix="aotc-bench-") as temporary:
            yield Path(temporary)


def once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Makes the folder unless it exists. An interrupted attempt is not taken for a finished one."""
    if not folder.exists():
        print(f"making {folder}", file=sys.stderr)
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        with contextlib.redirect_stdout(sys.stderr):
            fill(partial)
        partial.rename(folder)
    return folder
