"""What `aotc bundle` runs for a [decoder] table. Its arguments are a folder, and the table as JSON.

It leaves decoder.toml in the folder, or else error.txt.
"""

import json
import sys
from pathlib import Path

from aotc._decoder import import_sources
from aotc._decoder.options import Options
from aotc._error import Error


def main(directory: Path, table: str) -> int:
    given = {key.replace("-", "_"): value for key, value in json.loads(table).items()}
    model = Path(given.pop("folder")) if "folder" in given else given.pop("model")
    try:
        options = Options(**given)
        sources = import_sources()
        sources.transformers.logging.disable_progress_bar()
        sources.write_sources(directory, model, options)
    except Error as error:
        (directory / "error.txt").write_text(str(error), errors="replace")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
