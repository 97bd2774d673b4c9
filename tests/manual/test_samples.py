"""Builds and runs the samples with the commands of the manual."""

import gzip
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import aotc

from .pages import ROOT, scripts_under
from .service import serving
from .shell import run_script


@pytest.fixture(scope="module")
def mlp():
    return torch.export.load(ROOT / "samples/mlp.pt2").module().requires_grad_(False)


@pytest.mark.parametrize("heading", ["CMake", "C", "Rust"])
def test_a_caller_agrees_with_eager_and_reports_a_bad_file(heading, mlp, folder):
    (script,) = scripts_under("docs/install.md", heading)
    printed = run_script(script, folder).rpartition("probabilities:")[2]
    values = torch.tensor([float(word) for word in printed.split()]).view(2, 4)
    features = (torch.arange(32) / 16 - 1).view(2, 16)
    torch.testing.assert_close(values, mlp(features)["probabilities"])

    program = script.splitlines()[-1].split()[0]
    result = subprocess.run([program, "absent.so"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.match(r"error: .*absent\.so", result.stderr)


class Scorer(torch.nn.Module):
    """With the signature of mlp.pt2, unless it is told otherwise."""

    def __init__(self, output="probabilities"):
        super().__init__()
        self.head = torch.nn.Linear(16, 4).requires_grad_(False)
        self.output = output

    def forward(self, features):
        return {self.output: self.head(features).softmax(-1)}


def compile_scorer(module, path, most=1024, **options):
    sizes = [{0: Dim("batch", min=1, max=most)}]
    model = aotc.compile(module, (torch.ones(2, 16),), dynamic_shapes=sizes, output=path, **options)
    return model.info().content_id


def make_bad_artifacts():
    """Returns their paths, each with what its refusal says."""
    damaged = bytearray(Path("model.so").read_bytes())
    damaged[1000] ^= 1
    Path("damaged.so").write_bytes(damaged)
    compile_scorer(Scorer("scores"), "renamed.so")
    compile_scorer(Scorer(), "narrow.so", most=8)
    compile_scorer(Scorer(), "hollow.so", weights="external")
    return {
        "damaged.so": "checksum",
        "renamed.so": "other inputs or outputs",
        "narrow.so": "narrower sizes",
        "hollow.so": "weights",
    }


def check_the_pages_requests(service, folder):
    requests, swap = scripts_under("docs/serving.md", "An HTTP service")
    for script, key in (requests, "probabilities"), (swap, "model"):
        assert list(json.loads(service.run_script(script, folder))) == [key]


def check_bad_requests(service):
    for body, message in [
        ("{", "not a JSON object"),
        ({}, "'features' is missing"),
        ({"features": [1, 2]}, "2 deep"),
        ({"features": [[1] * 16, [1] * 15]}, "equal length"),
        ({"features": [["1"] * 16]}, "elements of float32"),
        ({"features": [[1e300] * 16]}, "elements of float32"),
        ({"features": [[1] * 5]}, "dimension 1 must be 16"),
        ("[" * (16 << 20), "nested too deeply"),
        ('{"features": [[' + "0," * (1 << 21) + "0]]}", "too many values"),
    ]:
        status, answer, _ = service.post("/predict", body)
        assert status == 400 and message in answer["error"]


def check_ways_of_sending(service):
    good = json.dumps({"features": [[0.5] * 16] * 200}).encode()
    too_large = good + b" " * (16 << 20)
    with service.connect() as connection:
        for body, headers, status in [
            (good, {"Content-Type": "application/x-www-form-urlencoded"}, 200),
            (too_large, {}, 413),
            (iter([too_large]), {}, 413),
            (gzip.compress(too_large), {"Content-Encoding": "gzip"}, 413),
            (iter([good]), {}, 200),
        ]:
            connection.request("POST", "/predict", body, headers)
            response = connection.getresponse()
            assert response.status == status
            assert list(json.load(response)) == ["probabilities" if status == 200 else "error"]
        connection.request("PUT", "/predict", too_large)
        response = connection.getresponse()
        assert (response.status, json.load(response)) == (404, {"error": "there is no such route"})


def check_swaps_under_load(service, mlp):
    first, scorer = aotc.CompiledArtifact.load("old.so").info().content_id, Scorer()
    second = compile_scorer(scorer, "new.so")
    bad = make_bad_artifacts()
    answers, answered, is_over = [], threading.Semaphore(0), threading.Event()

    def ask(rows):
        while not is_over.is_set():
            features = torch.randn(rows, 16)
            answers.append((features, *service.post("/predict", {"features": features.tolist()})))
            answered.release()

    def swap(path, in_place=False):
        while answered.acquire(blocking=False):
            pass
        assert all(answered.acquire(timeout=60) for _ in range(12)), "the clients have stopped"
        shutil.copy(path, "model.so" if in_place else "next.so")
        if not in_place:
            os.replace("next.so", "model.so")
        status, answer, _ = service.post("/reload")
        assert service.post("/predict", {"features": [[0] * 16]})[2] == answer["model"]
        return status, answer

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(ask, rows) for rows in (1, 2, 3, 5, 17, 64)]
        try:
            for in_place in False, True:
                for path, message in bad.items():
                    assert swap("old.so", in_place) == (200, {"model": first})
                    assert swap("new.so", in_place) == (200, {"model": second})
                    status, answer = swap(path, in_place)
                    assert (status, answer["model"]) == (409, second)
                    assert message in service.last_error()
                    assert ".so" not in answer["error"]
        finally:
            is_over.set()
            for client in clients:
                client.result()

    references = {first: mlp, second: scorer}
    assert {model for *_, model in answers} == set(references)
    for features, status, answer, model in answers:
        assert status == 200, answer
        expected = references[model](features)["probabilities"]
        torch.testing.assert_close(torch.tensor(answer["probabilities"]), expected)


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, ids, keep):
        rows = torch.arange(8).view(4, 2)[ids] * keep[:, None]
        return {"columns": rows.t(), "calls": self.calls.add_(1) + 0}


def check_integers_and_state():
    example = torch.zeros(3, dtype=torch.int32), torch.ones(3, dtype=torch.bool)
    model = aotc.compile(Lookup(), example, output="lookup.so")
    keep = [True, False, True]
    with pytest.raises(aotc.Error, match=r"test_samples\.py:\d+: rows = torch"):
        model(example[0] + 9, example[1])
    with serving("lookup.so") as service:
        for ids, message in ([0, 1, 2**32], "elements of int32"), ([0, 1, 9], "out of"):
            status, answer, _ = service.post("/predict", {"ids": ids, "keep": keep})
            assert status == 400 and message in answer["error"]
            assert not re.search(r"\.py|torch", answer["error"])
        for _ in range(2):
            _, answer, _ = service.post("/predict", {"ids": [3, 2, 1], "keep": keep})
            assert answer == {"columns": [[6, 0, 2], [7, 0, 3]], "calls": 1}


def test_the_service(mlp, folder):
    """One test, so that only one worker builds the program."""
    run_script(scripts_under("docs/tutorial.md", "4. Serve it")[0], folder)
    with serving("model.so") as service:
        assert service.host == "127.0.0.1"
        second = ["./serve", "model.so", service.port]
        refusal = subprocess.run(second, capture_output=True, text=True, timeout=60)
        assert refusal.returncode == 1 and "cannot listen" in refusal.stderr
        check_bad_requests(service)
        check_ways_of_sending(service)
        check_swaps_under_load(service, mlp)
        check_the_pages_requests(service, folder)
    check_integers_and_state()
