"""Large embedding tables: stored once when tied, and resident only where they are read."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import aotc

# The rows do not fill the last panel.
ROWS, WIDTH = 4099, 256
TABLE_BYTES = ROWS * WIDTH * 4
IDS = torch.tensor([[0, 1, 63, 64], [2050, 4095, 4096, ROWS - 1]])


class Model(nn.Module):
    def __init__(self, finish, dtype=torch.float32):
        super().__init__()
        self.table = nn.Embedding(ROWS, WIDTH, dtype=dtype).requires_grad_(False)
        self.finish = finish

    def forward(self, ids):
        rows = self.table(ids)
        return rows, self.finish(rows.tanh(), self.table.weight)


def project(x, table):
    return nn.functional.linear(x, table)


def ignore(x, table):
    return x


def assert_matches(compiled, model, tolerance=1e-5):
    (rows, y), (wanted_rows, wanted) = compiled(IDS), model(IDS)
    assert torch.equal(rows, wanted_rows)
    assert_close(y, wanted, rtol=0, atol=tolerance * wanted.abs().max())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_a_tied_table_is_stored_once(dtype, tolerance):
    model, other = Model(project, dtype), Model(project, dtype)
    compiled = aotc.compile(model, (IDS,))
    assert compiled.info().weight_bytes < 1.05 * model.table.weight.nbytes
    assert compiled.metadata()["weights"]["tables"] == []
    assert_matches(compiled, model, tolerance)
    compiled.load_weights(other.state_dict())
    assert_matches(compiled, other, tolerance)
    # That row exists in the padding of the last panel.
    with pytest.raises(aotc.Error, match=str(ROWS)):
        compiled(torch.full_like(IDS, ROWS))


def test_a_lookup_is_exact_where_the_product_rounds():
    model = Model(project)
    assert_matches(aotc.compile(model, (IDS,), precision="bfloat16"), model, 3e-2)


@pytest.mark.parametrize(
    "finish",
    [
        lambda x, table: project(x, table * 2),
        lambda x, table: project(x, table.flip(0)),
        lambda x, table: project(x, table[1:]),
        lambda x, table: project(x, table) @ table,
    ],
    ids=["scaled", "flipped", "sliced", "both ways"],
)
def test_a_product_with_something_else_than_the_table(finish):
    model = Model(finish)
    assert_matches(aotc.compile(model, (IDS,)), model)


def test_what_a_call_reads_whole_is_no_table():
    model = Model(lambda x, table: (x[0, 0] + table).amax(-1))
    assert aotc.compile(model, (IDS,)).metadata()["weights"]["tables"] == []


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Model(ignore), tmp_path_factory.mktemp("tables") / "model"
    aotc.compile(model, (IDS,)).save(path, format="unpacked")
    return model, path


def test_a_table_is_recorded_and_read_again_after_it_is_verified(saved):
    model, path = saved
    compiled = aotc.CompiledArtifact.load(path)
    assert compiled.metadata()["weights"]["tables"] == [{"offset": 0, "bytes": TABLE_BYTES}]
    assert_matches(compiled, model)


def test_a_table_that_no_file_backs_is_kept(saved, tmp_path):
    model, path = saved
    assert_matches(aotc.CompiledArtifact.load(path, copy_weights=True), model)
    aotc.CompiledArtifact.load(path).save(tmp_path / "model.so")
    assert_matches(aotc.CompiledArtifact.load((tmp_path / "model.so").read_bytes()), model)


def test_damage_to_a_table_is_found(saved, tmp_path):
    aotc.CompiledArtifact.load(saved[1]).save(tmp_path / "model", format="unpacked")
    with (tmp_path / "model" / "weights.bin").open("r+b") as weights:
        weights.seek(TABLE_BYTES // 2)
        weights.write(b"damage")
    with pytest.raises(aotc.Error, match=r"checksum of weights\.bin"):
        aotc.CompiledArtifact.load(tmp_path / "model")
