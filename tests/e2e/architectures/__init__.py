"""Compiles small configurations of published architectures, and compares them with eager.

    ./dev architectures                      all that `catalog.py` lists
    ./dev architectures 'timm:*' '*:whisper' only these
    ./dev architectures transformers:olmo2   any other name that its library knows

With a build already on PYTHONPATH, `python -m tests.e2e.architectures` does the same. Archives and
eager's results are cached under ~/.cache/aotc, so a failure can be compiled by hand.
"""
