import pytest
import torch
import torch.nn.functional as F
from torch import nn

import aotc

from .dynamic import check, weight

aten = torch.ops.aten


def test_recurrent_layers():
    layers = {
        "lstm": nn.LSTM(7, 9, num_layers=2, bidirectional=True, batch_first=True),
        "projected": nn.LSTM(7, 9, proj_size=4, bias=False, batch_first=True),
        "gru": nn.GRU(7, 18, batch_first=True),
        "relu": nn.RNN(7, 5, nonlinearity="relu", bidirectional=True, batch_first=True),
    }
    cells = {"lstm cell": nn.LSTMCell(7, 6), "gru cell": nn.GRUCell(7, 6), "cell": nn.RNNCell(7, 6)}

    def cases(x):
        return {name: layer(x) for name, layer in layers.items()} | {
            name: cell(x[:, 1], cell(x[:, 0])) for name, cell in cells.items()
        }

    everything = [*layers.values(), *cells.values()]
    check(cases, lambda n: [torch.randn(n, 3, 7)], [(2,), (1,), (19,)], layers=everything)


def test_recurrent_layers_of_dynamic_length(monkeypatch):
    from torch.export import _patches

    # An earlier export has cached the decompositions that the patches replace.
    for op in (aten.lstm.input, aten.gru.input):
        monkeypatch.setattr(op, "_dispatch_cache", {})

    layers = [nn.LSTM(7, 9, bidirectional=True), nn.GRU(7, 5)]

    def cases(x):
        return {"lstm": layers[0](x), "gru": layers[1](x)}

    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        check(
            cases, lambda *size: [torch.randn(*size, 7)], [(5, 2), (1, 3), (40, 1)], layers=layers
        )


@pytest.mark.parametrize("decompose", [False, True])
def test_other_forms_of_lstm(decompose):
    layer = nn.LSTM(7, 9, bidirectional=True)

    def cases(x):
        state = x[:, :, :1].sum(0).repeat(1, 9)
        weights = layer.all_weights[1]
        options = (True, [], 2, 9, 1, True, False, False, False)
        return {
            "lstm": layer(x),
            "layer": aten.mkldnn_rnn_layer(x, *weights, state, -state, *options)[:3],
            "padded": nn.utils.rnn.pad_sequence([x[:2], x, x[2:]], True, 5, "left"),
        }

    check(cases, lambda: [torch.randn(3, 2, 7)], [()], layers=[layer], decompose=decompose)


def test_attention():
    heads = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    projections = [weight(48, 16), torch.randn(48), weight(16, 16), torch.randn(16)]
    norms = list(torch.randn(4, 16).clone())
    feed_forward = [weight(20, 16), torch.randn(20), weight(16, 20), torch.randn(16)]

    def cases(x, padding):
        q = x.unflatten(2, (2, 8)).transpose(1, 2)
        return {
            "module": heads(x, x, x, key_padding_mask=padding),
            "native": aten._native_multi_head_attention(
                x, x, x, 16, 2, *projections, padding, True, True, 1
            ),
            "flash": aten._scaled_dot_product_flash_attention_for_cpu(q, q.sin(), q, 0, True),
            "shared": F.scaled_dot_product_attention(q, q[:, :1], q[:, 1:], enable_gqa=True),
        } | {
            f"layer {first}": aten._transformer_encoder_layer_fwd(
                x, 16, 2, *projections, first, first, 1e-5, *norms, *feed_forward, padding, 1
            )
            for first in (False, True)
        }

    def inputs(n, length):
        return [
            torch.randn(n, length, 16),
            torch.arange(length) >= length - torch.arange(n)[:, None],
        ]

    check(cases, inputs, [(3, 7), (1, 70), (2, 17)], layers=[heads])


def test_products():
    form = weight(4, 5, 5)

    def cases(a, b):
        return {
            "batched": torch.einsum("nik,njk->nji", a, b),
            "three": torch.einsum("...ik,okl,...jl->o...", a, form, b[:, :2]) / 8,
            "diagonal": torch.einsum("okk,nik->oi", form, a),
            "broadcast": torch.einsum("nik,nik", a, b[:, :1]) / 8,
            "tensordot": torch.tensordot(a, b, ([0, 2], [0, 2])),
            "bilinear": F.bilinear(a, a.sin(), form),
            "kron": torch.kron(a[0, :2], b[0, :3]),
            "addbmm": torch.addbmm(b[0, :, 0], a, b.mT, beta=2, alpha=-1),
            "outer": torch.outer(a[0, :, 0], b[0, :, 0]),
            "cross": torch.linalg.cross(a[..., :3], b[:, :1, 2:]),
            "chain": torch.linalg.multi_dot([a[0, :3], form[0], b[0, :2].T]),
        }

    def inputs(n, i, j):
        return [torch.randn(n, i, 5), torch.randn(n, j, 5)]

    check(cases, inputs, [(2, 6, 7), (1, 17, 3), (3, 4, 66)])


def test_attention_dropout_keeps_the_mean():
    class Dropping(nn.Module):
        def forward(self, x):
            return F.scaled_dot_product_attention(x, x[:, :1], x[:, :1], dropout_p=0.25)

    x = torch.ones(1, 4000, 1)
    y = aotc.compile(Dropping(), (x,))(x)
    torch.testing.assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    assert abs(y.mean() - 1) < 0.06  # Six standard deviations.
