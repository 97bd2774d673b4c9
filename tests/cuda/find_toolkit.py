#!/usr/bin/env python3
"""Prints the folder of nvcc and ptxas, then those of the headers; or nothing if one is missing."""

import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ["cuda.h", "crt/host_defines.h", "cublasLt.h", "cudnn.h", "cufft.h"]


def find():
    wheels = list(ROOT.glob(".venv/lib/*/site-packages/nvidia"))
    homes = [Path(nvcc).resolve().parents[1] for nvcc in [shutil.which("nvcc")] if nvcc]
    homes += [Path(home) for home in [os.environ.get("CUDA_HOME"), "/usr/local/cuda"] if home]
    homes += [folder / "cu13" for folder in wheels]
    for home in homes:
        # The toolkit does not include cuDNN.
        folders = [home / "include"] + [folder / "cudnn/include" for folder in wheels]
        found = [next((f for f in folders if (f / name).exists()), None) for name in HEADERS]
        complete = all(found) and all((home / "bin" / tool).exists() for tool in ["nvcc", "ptxas"])
        # The emulator defines the entry points as version 13 declares them.
        if complete and "define CUDA_VERSION 13" in (found[0] / "cuda.h").read_text():
            return [home / "bin", *dict.fromkeys(found)]
    return []


if __name__ == "__main__":
    for folder in find():
        print(folder)
