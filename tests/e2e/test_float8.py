"""Float8 tensors. tests/cuda runs these for CUDA too."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn, randn

import aotc
from oracle import assert_close, check, compiled, export

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FORMATS = [E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu]
EXACTLY = {"rtol": 0, "atol": 0}


def test_every_byte_widens_as_in_eager():
    def program(x):
        wide = [x.view(dtype).float() for dtype in FORMATS]
        signs = [(y.signbit() & ~y.isnan()) for y in wide]
        return wide, signs, x.view(E5M2).half(), x.view(E4M3).double()

    check(program, (torch.arange(256).byte(),), **EXACTLY)


def test_floats_round_as_in_eager():
    def program(x, wide, half):
        others = [wide.to(E4M3), half.to(E5M2), x.to(E4M3).to(E5M2)]
        return [y.view(torch.uint8) for y in [x.to(dtype) for dtype in FORMATS] + others]

    # Every exponent with the first four bits of the fraction, so every tie; and their neighbours.
    ties = torch.arange(-(2**31), 2**31, 2**19)
    x = torch.cat([ties, ties + 1, ties - 1]).int().view(torch.float32)
    check(program, (x, randn(99).double() * 100, randn(99).bfloat16()), **EXACTLY)


def test_elements_move_as_bytes_and_compute_as_numbers():
    def program(x, rows):
        a = x.to(E4M3)
        filled = torch.full_like(a, 1.3)
        moved = torch.cat([a.t().contiguous().t(), a.flip(0), a[rows], filled, torch.zeros_like(a)])
        computed = a * a, a.abs(), torch.where(x > 0, a, filled), a.clone().fill_(-3)
        return moved.float(), [y.float() for y in computed], a == filled, a.isnan(), a.long()

    check(program, *[(randn(n, 7) * 3, torch.tensor([1, 0])) for n in (3, 20)], dynamic=["n.", "."])


class Holder(nn.Module):
    def __init__(self, dtype=E4M3):
        super().__init__()
        self.table = nn.Parameter(randn(10, 8).to(dtype), requires_grad=False)
        self.register_buffer("scale", torch.tensor([0.5, 4] * 4).to(torch.float8_e8m0fnu))
        self.shift = torch.linspace(-1, 1, 10).to(E5M2)

    def forward(self, x, ids):
        rows = nn.functional.embedding(ids, self.table).float() * self.scale.float()
        return (x + rows) @ self.table.float().t() + self.shift.float()


HOLDER_CALL = (randn(3, 8), torch.tensor([9, 0, 4]))


def test_weights_load_and_can_be_replaced(tmp_path):
    model = check(Holder(), HOLDER_CALL)
    model.load_weights((other := Holder()).state_dict())
    assert_close(model(*HOLDER_CALL), other(*HOLDER_CALL))
    save_file((other := Holder()).state_dict(), tmp_path / "other.safetensors")
    model.load_weights(tmp_path / "other.safetensors")
    assert_close(model(*HOLDER_CALL), other(*HOLDER_CALL))
    with pytest.raises(aotc.Error, match=r"'table': expected float8_e4m3fn.*got float8_e5m2"):
        model.load_weights(Holder(E5M2).state_dict())


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_buffer_is_written_through_its_views(is_functional):
    class Cache(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("rows", torch.zeros(4, 6).to(E4M3))

        def forward(self, x, position):
            self.rows[position] = x.to(E4M3)
            self.rows.t()[0].copy_(x[0, :4])
            return self.rows.float()

    module, calls = Cache(), [(randn(1, 6), torch.tensor([n])) for n in (2, 0, 3)]
    program = export(module, calls[0])
    model = aotc.compile(program.run_decompositions() if is_functional else program)
    for call in calls:
        assert_close(model(*call), module(*call), **EXACTLY)
    assert torch.equal(torch.as_tensor(model.read("rows")).cpu(), module.rows.view(torch.uint8))


def test_scaled_products():
    def program(x, w, rows, columns, bias):
        a, b = x.to(E4M3), w.to(E5M2).t()
        one, other = rows[0, 0], columns[0, 0]
        by_row = nn.functional.ScalingType.RowWise
        return (
            torch._scaled_mm(a, b, one, other, bias, out_dtype=torch.float32),
            torch._scaled_mm(a, b, rows, columns, out_dtype=torch.bfloat16),
            torch._scaled_mm(a, b, one, other).float(),
            nn.functional.scaled_mm(
                a, b, rows, by_row, columns, by_row, output_dtype=torch.float32
            ),
        )

    # With whole numbers and powers of two, no order of summing rounds differently.
    def call(n):
        x, w = torch.randint(-4, 5, (n, 32)).float(), torch.randint(-4, 5, (16, 32)).float()
        scales = [2.0 ** torch.randint(-2, 2, shape) for shape in [(n, 1), (1, 16)]]
        return x, w, *scales, randn(16)

    check(program, call(16), call(5), dynamic=["?.", "..", "?.", "..", "."])


def test_inputs_and_outputs_are_refused_by_name():
    with pytest.raises(aotc.Error, match=r"input '.*': it is float8_e5m2(.|\n)*as uint8"):
        compiled(lambda x: x.float(), (randn(3).to(E5M2),))
    with pytest.raises(aotc.Error, match=r"output 'output_0': it is float8_e4m3fn"):
        compiled(lambda x: x.to(E4M3), (randn(3),))
