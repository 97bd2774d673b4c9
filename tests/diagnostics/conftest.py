import json

import pytest
import torch

from oracle import export


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """Writes the archive of a program, which is exported as `oracle.export` does it."""

    def run(program, example, dynamic=None):
        path = tmp_path_factory.mktemp("inspecting") / "model.pt2"
        torch.export.save(export(program, example, dynamic), path)
        return path

    return run


@pytest.fixture(scope="session")
def build(cli, tmp_path_factory):
    def run(archive, *options, target="x86-64-v2"):
        path = tmp_path_factory.mktemp("inspecting") / "model.so"
        cli("export", archive, "-o", path, "--target", target, *options)
        return path

    return run


@pytest.fixture(scope="session")
def report(cli):
    return lambda path: json.loads(cli("inspect", path, "--json").stdout)
