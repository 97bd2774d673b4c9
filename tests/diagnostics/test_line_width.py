"""`inspect` and `profile` stay readable where sizes are long formulas and names are long."""

import json
import re

import pytest
import torch
from torch import nn
from torch.export import Dim

import aotc


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Conv2d(4, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 4, 1, 2)]
        self.stages = nn.ModuleDict({"a_long_name_" * 6: nn.Sequential(*layers)})

    def forward(self, image):
        torch._check(image.shape[2] % 2 == 0)
        (stage,) = self.stages.values()
        return stage(image).flatten(2).transpose(1, 2).softmax(1).contiguous().cumsum(1).tanh()


@pytest.fixture(scope="module")
def artifact(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "model.pt2"
    sizes = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)
    example = (torch.randn(2, 4, 32, 48),)
    torch.export.save(torch.export.export(Pyramid(), example, dynamic_shapes=sizes), path)
    return build(path)


def test_inspect_shows_only_the_guards_that_others_do_not_imply(cli, report, artifact):
    lines = cli("inspect", artifact).stdout.splitlines()
    assert max(map(len, lines)) <= 160
    entry = report(artifact)["entries"][0]
    _, _, height, width = re.search(r"image: float32\[(.*)\]", "\n".join(lines))[1].split(", ")
    assert [line.split(maxsplit=1)[1] for line in lines if line.startswith("  guard")] == [
        f"{height} >= 10",
        f"{width} >= 9",
        f"2*floordiv({height}, 2) == {height}",
    ]
    assert len(entry["guards"]) > 10
    model = aotc.CompiledArtifact.load(artifact)
    model(torch.ones(1, 4, 10, 9))
    for sizes in (8, 9), (10, 8), (11, 9):
        with pytest.raises(aotc.Error):
            model(torch.ones(1, 4, *sizes))
    assert any("~8 x ~12" in line for line in lines)


def test_profile_shows_the_sizes_that_ran(cli, artifact):
    words = "profile", artifact, "--calls=1", "--sizes=image=3x4x40x57"
    printed = cli(*words).stdout
    assert max(map(len, printed.splitlines())) <= 160
    assert "10 x 15" in printed and "floordiv" not in printed
    assert re.search(r"test_line_width.py:\d+: return stage", printed)
    kernels = json.loads(cli(*words, "--json").stdout)["kernels"]
    assert any("floordiv" in kernel["extents"] for kernel in kernels)
    assert all(re.fullmatch(r"\d+( x \d+)*", kernel["sizes"]) for kernel in kernels)
