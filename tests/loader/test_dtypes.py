"""The tables of dtypes agree with each other, and with torch."""

import re
from pathlib import Path

import torch
from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

from aotc._dtypes import DTYPES, DType

TABLE = Path(__file__).parents[2] / "loader/format/dtypes.h"
ROW = re.compile(r'\{[^{"]+, "\w+", "(\w+)", (\d+), \S+ \d+, "(\w*)", "\w*", (\d+),')


def test_the_tables_agree():
    rows = ROW.findall(TABLE.read_text())
    assert set(DTYPES) <= {DType(name, spelling, int(pt2)) for name, _, spelling, pt2 in rows}
    for name, size, _, pt2 in rows:
        dtype = getattr(torch, name)
        assert dtype.itemsize == int(size), name
        # Older releases of torch cannot save some.
        assert _TORCH_TO_SERIALIZE_DTYPE.get(dtype, int(pt2)) == int(pt2), name
