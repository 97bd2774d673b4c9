"""Writes the metadata that a wheel would bring, and `meson install` does not.

With it, torch finds the backend's entry point.
"""

import shutil
import sysconfig
import tomllib
from pathlib import Path

import aotc


def main() -> None:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())[
        "project"
    ]
    packages = Path(sysconfig.get_path("platlib"))
    folder = packages / f"{project['name']}-{aotc.__version__}.dist-info"
    for other in packages.glob(f"{project['name']}-*.dist-info"):
        if other != folder:
            shutil.rmtree(other)
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {aotc.__version__}\n"
    )
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]\n", *(f"{name} = {target}\n" for name, target in entries.items())]
    (folder / "entry_points.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
