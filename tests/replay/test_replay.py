import re
import shutil

import pytest
import torch
from torch import nn

from .compare import describe_metadata, differences, errors
from .compiler import CUDA, compile_into, remember


@pytest.fixture(scope="module")
def result_of(aotc_executable, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")

    def make(*options, seed=0, activation=nn.ReLU):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(8, 8), activation())
        torch.export.save(torch.export.export(model, (torch.ones(2, 8),)), folder / "model.pt2")
        result = tmp_path_factory.mktemp("result")
        arguments = ["export", "model.pt2", "--target", "native", *options]
        compile_into(result, aotc_executable, arguments, folder)
        return result

    return make


@pytest.fixture(scope="module")
def base(result_of, tmp_path_factory):
    cached = tmp_path_factory.mktemp("cache") / "base"
    remember(result_of(), cached)
    return cached


def test_the_same_compilation_is_equal(base, result_of):
    assert differences(base, result_of()) == []


def test_other_weights_are_noticed(base, result_of):
    found = differences(base, result_of(seed=1))
    assert any(sentence.startswith("weights.bin: other contents") for sentence in found)
    assert not any(sentence.startswith("code") for sentence in found)


def test_other_code_is_named(base, result_of):
    assert "code: forward." in differences(base, result_of(activation=nn.Tanh))[0]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_another_gpu_kernel_is_named(result_of):
    sides = [result_of(*CUDA, activation=activation) for activation in (nn.Tanh, nn.Sigmoid)]
    assert re.match(r"PTX: \w+", differences(*sides)[0])


@pytest.mark.parametrize("part", ["code.so", "weights.bin", "manifest.txt"])
def test_one_bit_is_noticed(base, tmp_path, part):
    shutil.copytree(base, tmp_path, dirs_exist_ok=True)
    contents = bytearray((base / "artifact" / part).read_bytes())
    contents[-1] ^= 1
    (tmp_path / "artifact" / part).write_bytes(contents)
    (found,) = differences(base, tmp_path)
    assert found.startswith(part.removesuffix(".so"))


def test_other_metadata_is_named(base, result_of):
    (found,) = differences(base, result_of("--label", "team=ranking"))
    assert "team" in found


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs zstd")
def test_provenance_that_inspect_omits_is_named(base, result_of):
    assert describe_metadata(base, base) == ""
    assert "provenance[0].texts" in describe_metadata(base, result_of(activation=nn.Tanh))


def test_a_failure_is_reported_and_not_cached(base, result_of, tmp_path):
    failed = result_of("--keep-float32", "nothing", "--precision", "bfloat16")
    assert [reason.partition(":")[0] for reason in errors(base, failed)] == ["new"]
    remember(failed, tmp_path / "cached")
    assert not (tmp_path / "cached").exists()
