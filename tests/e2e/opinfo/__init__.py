"""Runs PyTorch's OpInfo database through torch.export and aotc, and compares with eager.

    ./dev opinfo                                 the table, in float32, int64 and bfloat16
    ./dev opinfo 'nn.functional.conv*' sort      only these entries, each with its verdict
    ./dev opinfo --again wrong,refused           only those that last had such a verdict
    ./dev opinfo -s float64,float32-inplace      other suites: a dtype, and one of `cases.FORMS`
    ./dev opinfo --report                        the last verdicts, and the missing operators

With a build already on PYTHONPATH, `python -m tests.e2e.opinfo` does the same. Archives and eager's
results are cached under ~/.cache/aotc, so a failure can be compiled by hand; `-v` prints the path.
"""
