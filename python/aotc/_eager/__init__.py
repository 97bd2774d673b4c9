"""Eager PyTorch as the oracle of `aotc verify` and `--embed-test`, in a process of its own."""
