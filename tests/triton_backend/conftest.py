import itertools

import pytest


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Makes a server that loads models when it is told to."""
    import triton_server  # Only `./dev triton` has what it needs.

    def make(*flags, **variables):
        folder = tmp_path_factory.mktemp("triton")
        flags = "--model-control-mode=explicit", "--exit-timeout-secs=5", *flags
        return triton_server.Server(folder, *flags, variables=variables)

    return make


@pytest.fixture(scope="session")
def server(start):
    with start() as running:
        yield running
    assert running.process.returncode == 0, running.log.read_text()


@pytest.fixture(scope="session")
def artifact(tmp_path_factory):
    """Takes what `oracle.compiled` does, and returns a file."""
    from oracle import compiled

    folder, numbers = tmp_path_factory.mktemp("artifacts"), itertools.count()

    def make(*arguments, **options):
        path = folder / f"{next(numbers)}.so"
        compiled(*arguments, output=path, **options)
        return path

    return make
