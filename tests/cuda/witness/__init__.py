"""Holds the emulator to an outside witness: PTX from Triton, whose layouts are known to be right.

If aotc and the emulator shared a misreading of `mma`, `ldmatrix` or `cp.async`, aotc's own tests
would pass. These would not. They use nothing from aotc.
"""
