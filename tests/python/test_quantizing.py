"""The keywords `calibration` and `max_error`."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import aotc
from small_models import causal_model, feed, save

OPTIONS = {"quantize": "int8", "target": "native"}


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(16, 8), nn.Linear(16, 8)

    def forward(self, pair, count, *, extra):
        return (self.left(pair[0]) + self.right(pair[1] * extra["gain"])) * count


def calibration_of(model):
    return {pair["key"]: pair["value"] for pair in model.metadata()["options"]}["calibration"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "model.pt2"
    torch.manual_seed(0)
    save(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)), path, torch.ones(2, 16))
    return path


def test_every_way_to_give_samples_is_the_same(archive, tmp_path):
    x = torch.randn(128, 16, generator=torch.Generator().manual_seed(0))
    halves = x.split(64)
    np.save(tmp_path / "x.npy", x)
    ways = [
        tmp_path,
        [str(tmp_path / "x.npy")],
        x,
        (half.numpy() for half in halves),
        [{"input": half.T.contiguous().T.requires_grad_()} for half in halves],
        DataLoader(TensorDataset(x), batch_size=64),
    ]
    found = {calibration_of(aotc.compile(archive, calibration=way, **OPTIONS)) for way in ways}
    assert len(found) == 1


def test_nested_inputs_and_the_report(capfd):
    def sample():
        pair = torch.randn(4, 16), torch.randn(4, 16)
        return {"pair": pair, "count": 3, "extra": {"gain": torch.rand(16)}}

    torch.manual_seed(0)
    module, example = Nested().eval(), sample()
    arguments = module, (example["pair"], 3), {"extra": example["extra"]}
    samples = [*(sample() for _ in range(8)), tuple(sample().values())]
    model = aotc.compile(*arguments, calibration=samples, max_error=0.05, **OPTIONS)
    torch.testing.assert_close(model(**example), module(**example), rtol=0, atol=0.2)
    printed = capfd.readouterr().err
    assert "quantized 2 linear layers (int8)" in printed
    assert re.search(r"the error on 36 samples is 0\.0\d+, so --max-error 0.05 keeps no", printed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": iter([])}, "calibration has no samples"),
        ({"calibration": 3}, "a path or an iterable of inputs, not int"),
        ({"calibration": [(torch.ones(2, 16), 1)]}, "sample 0: got 2 positional arguments"),
        ({"calibration": [{"x": torch.ones(2, 16)}]}, "sample 0: there is no argument 'x'"),
        ({"calibration": [None]}, "sample 0: input 'input': expected a tensor or an array"),
        ({"calibration": [torch.ones(2, 16, device="meta")]}, "is not a dense tensor with data"),
        ({"calibration": [np.ones((2, 16))]}, "^calibration sample 0: input 'input': .*float64"),
        (
            {"calibration": [torch.ones(2, 16), torch.full((2, 16), torch.nan)]},
            "^calibration sample 1: NaN reaches the layer '0'",
        ),
        ({"max_error": 0.1}, "--max-error needs --calibration"),
        ({"max_error": 0, "calibration": torch.ones(2, 16)}, "expected a positive number"),
    ],
)
def test_mistakes_are_explained(archive, options, message):
    with pytest.raises(aotc.Error, match=message):
        aotc.compile(archive, **OPTIONS, **options)


def test_arrays_need_no_torch(archive):
    script = (
        "import sys, numpy, aotc; sys.modules['torch'] = None\n"
        "aotc.compile(sys.argv[1], quantize='int8', calibration=[numpy.ones((2, 16), 'f')])"
    )
    subprocess.run([sys.executable, "-c", script, archive], check=True)


@pytest.mark.parametrize(
    "paging", [{}, {"blocks": 8, "block_size": 4}], ids=["contiguous", "paged"]
)
def test_a_decoder_needs_only_tokens(capfd, paging):
    model = causal_model("llama", initializer_range=0.05)
    ids = torch.randint(3, 97, (6, 20), generator=torch.Generator().manual_seed(0))
    mask = torch.arange(20) >= torch.tensor([[0], [5]])
    # The padding is no token of the vocabulary, so it must not reach the model.
    padded = {"input_ids": ids[4:].where(mask, 1000), "attention_mask": mask.long()}
    samples = [ids[:3], ids[3].numpy(), padded]
    options = OPTIONS | paging | {"capacity": 32, "max_error": 0.1}
    artifact = aotc.compile_decoder(model, calibration=samples, **options)
    printed = capfd.readouterr().err
    assert "quantized 15 linear layers" in printed and "warning" not in printed
    assert 0 < float(re.search(r"the error on 6 samples is ([\d.]+),", printed)[1]) < 0.1
    if paging:
        return
    expected = model(ids[:1]).logits[:, -1:]
    assert (feed(artifact, "prefill", ids[0].tolist(), 0) - expected).norm() < 0.1 * expected.norm()
    with pytest.raises(aotc.Error, match=r"fits no entry point\n  prefill: .*int64\[1, 1..32\]"):
        aotc.compile_decoder(model, calibration=[ids.flatten()], **options)
