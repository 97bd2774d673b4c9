import pytest
import torch

from aotc import _compile


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


@pytest.fixture
def exports(monkeypatch):
    """The arguments of each run of the compiler."""
    runs = []
    run_compiler = _compile.run_compiler

    def record(arguments):
        if arguments[0] == "export":
            runs.append(arguments)
        return run_compiler(arguments)

    monkeypatch.setattr(_compile, "run_compiler", record)
    return runs
