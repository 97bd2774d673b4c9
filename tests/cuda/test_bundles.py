"""Bundles for both devices, and decoders, on the emulated driver."""

import pytest
import torch
from torch import nn

import aotc
from small_models import assert_batches_as_alone, assert_decodes_as, causal_model, feed, save

load = aotc.CompiledArtifact.load


@pytest.mark.parametrize("compress", ["false", "true"])
def test_devices_share_the_weights_that_coincide(gpu, cli, tmp_path, compress):
    def network():
        return nn.Sequential(nn.Embedding(4097, 67), nn.Linear(67, 40), nn.GELU())

    module, ids = network(), torch.tensor([0, 4096, 7])
    save(module, tmp_path / "net.pt2", ids)
    (tmp_path / "both.toml").write_text(f"""
        device = ["cuda", "cpu"]
        target = ["native", "sm_80"]
        compress = {compress}
        [entries.main]
        archive = "net.pt2"
        variants = {{ input = [1] }}
    """)
    cli("bundle", tmp_path / "both.toml")
    assert (tmp_path / "both.so").stat().st_size < 1.4 * module[0].weight.nbytes
    summary = cli("inspect", tmp_path / "both.so").stdout
    assert "build       cuda: " in summary and "build       cpu: " in summary
    for device, kind in (None, "cuda"), ("cuda", "cuda"), ("cpu", "cpu"):
        model = load(tmp_path / "both.so", device=device)
        assert model.metadata()["device"] == kind
        with gpu.counting("kernel_launches") as counts:
            for some in ids, ids[1:2]:
                torch.testing.assert_close(model(some), module(some))
        assert (counts["kernel_launches"] > 0) == (kind == "cuda")
        retrained = network()
        model.load_weights(retrained.state_dict())
        torch.testing.assert_close(model(ids), retrained(ids))


@pytest.mark.parametrize("devices", ["cpu,cuda", "cuda,cpu"])
def test_export_builds_one_archive_for_both_devices(gpu, cli, tmp_path, devices):
    module, x = nn.Sequential(nn.Linear(8, 4), nn.GELU()), torch.randn(3, 8)
    save(module, tmp_path / "net.pt2", x)
    cli("export", tmp_path / "net.pt2", "--device", devices, "--target=native,sm_80")
    for device, kind in (None, devices.split(",")[0]), ("cuda", "cuda"), ("cpu", "cpu"):
        with gpu.counting("kernel_launches") as counts:
            torch.testing.assert_close(load(tmp_path / "net.so", device=device)(x), module(x))
        assert (counts["kernel_launches"] > 0) == (kind == "cuda")


def test_a_decoder_matches_on_both_devices_and_decodes_by_one_graph(gpu, tmp_path):
    llama, path = causal_model("llama"), tmp_path / "llama.so"
    targets = ["native", "sm_80"]
    on_cpu = aotc.compile_decoder(
        llama, capacity=26, device=["cpu", "cuda"], target=targets, output=path
    )
    assert_decodes_as(llama, on_cpu)
    model = load(path, device="cuda")
    assert_decodes_as(llama, model)

    feed(model, "prefill", [3] * 20, 0)
    for position in range(20, 25):
        feed(model, "decode", [4], position)
    with gpu.counting("kernel_launches", "graph_launches") as counts:
        feed(model, "decode", [4], 25)
    assert counts == {"kernel_launches": 0, "graph_launches": 1}
    with pytest.raises(aotc.Error, match="27 tokens does not fit the capacity of 26"):
        feed(model, "decode", [4], 26)
    model.reset()
    assert not model.read("kv_cache.key_0").any()


@pytest.mark.parametrize("is_paged", [pytest.param(False, marks=pytest.mark.slow), True])
def test_recurrent_state(gpu, is_paged):
    sizes = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4}
    model = causal_model("jamba", **sizes, num_experts_per_tok=1)
    options = {"capacity": 30, "device": "cuda", "target": "sm_80"}
    options |= {"blocks": 10, "block_size": 4} if is_paged else {}
    compare = assert_batches_as_alone if is_paged else assert_decodes_as
    compare(model, aotc.compile_decoder(model, **options))


def test_continuous_batching(gpu):
    model = causal_model("mistral", sliding_window=6, num_hidden_layers=1)
    options = {"capacity": 30, "blocks": 10, "block_size": 4, "device": "cuda", "target": "sm_80"}
    assert_batches_as_alone(model, aotc.compile_decoder(model, **options))
