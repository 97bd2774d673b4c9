"""Failures as JSON, and what the Python package makes of them."""

import json
import os
import subprocess
import zipfile

import pytest
import torch

import aotc
from aotc import _compile


@pytest.fixture
def failure_of(aotc_executable):
    def run(*words, status=1):
        environment = os.environ | {"AOTC_ERROR_FORMAT": "json"}
        result = subprocess.run([aotc_executable, *words], capture_output=True, env=environment)
        assert result.returncode == status, result.stderr
        return json.loads(result.stderr.splitlines()[-1])

    return run


@pytest.fixture
def edited(sample, tmp_path):
    """Returns a copy of the sample, whose first node has been through `edit`, and that node."""

    def make(edit):
        path = tmp_path / "edited.pt2"
        with zipfile.ZipFile(sample) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                data = old.read(name)
                if "/models/" in name:
                    program = json.loads(data)
                    edit(node := program["graph_module"]["graph"]["nodes"][0])
                    data = json.dumps(program)
                new.writestr(name, data)
        return path, node

    return make


def test_wrong_usage_has_its_kind(failure_of):
    failure = failure_of("export", "--speed", status=2)
    assert failure["kind"] == "usage"
    assert "has no option '--speed'" in failure["message"]


def test_a_path_that_is_not_utf8_still_gives_json(failure_of, tmp_path):
    failure = failure_of("export", os.fsencode(tmp_path) + b"/caf\xe9.pt2")
    assert failure["kind"] == "input"
    assert "caf\ufffd.pt2" in failure["message"]


def test_unsupported_operators_are_listed(failure_of, edited):
    path, _ = edited(lambda node: node.update(target="torch.ops.mine.rotate.default"))
    failure = failure_of("export", path)
    assert failure["kind"] == "unsupported"
    assert [item["op"] for item in failure["operators"]] == ["mine.rotate.default"]


def test_a_node_that_cannot_be_read_is_named(failure_of, edited):
    path, node = edited(lambda node: node["inputs"][0].update(arg={"as_novelty": 1}))
    failure = failure_of("export", path)
    assert (failure["kind"], failure["node"]) == ("node", node["outputs"][0]["as_tensor"]["name"])


def test_a_message_is_not_mistaken_for_a_bug(tmp_path):
    with pytest.raises(aotc.Error, match="No such file") as caught:
        aotc.compile(tmp_path / "this is a bug in aotc.pt2")
    assert caught.value.code == aotc.Code.BAD_INPUT


@pytest.mark.parametrize(
    ("log", "code", "message"),
    [
        ('note\n\n{"kind": "internal", "message": "oops"}\n', aotc.Code.INTERNAL, "note\noops"),
        ("cannot open libLLVM.so\n", aotc.Code.BAD_INPUT, "cannot open libLLVM.so"),
        ("[1]\n", aotc.Code.BAD_INPUT, "[1]"),
        ("", aotc.Code.BAD_INPUT, "the compiler ended with status 1"),
    ],
)
def test_whatever_the_compiler_says_reaches_the_caller(log, code, message):
    error = _compile._error_of(1, log)
    assert (error.code, str(error)) == (code, message)


def test_a_graph_leaves_to_torch_the_operator_that_is_refused(caplog):
    x = torch.arange(12.0)
    with caplog.at_level("INFO", "aotc"):
        graph = torch.fx.symbolic_trace(lambda x: x.as_strided((4,), (1,)) * 2)
        artifact = aotc.standalone_compile(graph, [x[:2]], options={"target": "native"})
    torch.testing.assert_close(artifact(x[:2]), x[:4] * 2)
    assert "left to torch" in caplog.text
