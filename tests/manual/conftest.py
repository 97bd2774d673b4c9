import shutil

import numpy as np
import pytest

from .pages import ROOT


@pytest.fixture(scope="session")
def common_files(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "samples", folder / "samples", ignore=shutil.ignore_patterns("exported"))
    shutil.copy(ROOT / "samples/mlp.pt2", folder / "model.pt2")
    cli("export", folder / "model.pt2")
    shutil.copy(folder / "model.so", folder / "old.so")
    np.savez(folder / "in.npz", features=np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 16))
    return folder


@pytest.fixture
def folder(common_files, tmp_path, monkeypatch):
    """The current folder, with the files that any page may assume."""
    shutil.copytree(common_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
