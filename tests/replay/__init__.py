"""Shows that a change to the compiler changed no artifact.

    ./dev replay HEAD~3                      builds that commit's compiler, and compares with it
    ./dev replay main 'conv*' --variants cuda --keep /tmp/both
    ./dev replay --compiler old/bin/aotc     takes a ready one

Both compilers compile each case of `corpus.py` in each of its variants. Code, weights and metadata
must be equal to the byte. The archives and the base's results are cached under ~/.cache/aotc-dev.
With both at hand, `PYTHONPATH=tests:tests/helpers python -m replay --compiler PATH` does the same.
"""
