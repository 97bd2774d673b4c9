"""A process that serves for long: files change under it, it forks, and it is interrupted."""

import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import aotc
from oracle import Function, compiled

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import aotc
model = aotc.CompiledArtifact.load(sys.argv[1], threads=2)
"""


def run_apart(code, *arguments, env=None):
    """In a process of its own, where a crash or a hang harms no other test."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | (env or {})
    )
    assert done.returncode == 0, done.stderr


def saved(path, program, *example, dynamic=None, **options):
    compiled(program, example, dynamic, output=path, **options)
    return path


def is_mapped(path):
    with open("/proc/self/maps") as maps:
        return str(path) in maps.read()


@pytest.mark.parametrize("width", [8, 1024])
@pytest.mark.parametrize("replacement", [4, 1024])
def test_a_copy_over_the_file_changes_nothing(width, replacement, tmp_path):
    old = saved(tmp_path / "old.so", nn.Linear(width, width), torch.ones(width))
    new = saved(tmp_path / "new.so", nn.Linear(replacement, replacement), torch.ones(replacement))
    code = """
        import subprocess
        x = np.ones(int(sys.argv[3]), np.float32)
        before = model(x)
        with subprocess.Popen(["cp", sys.argv[2], sys.argv[1]]) as copying:
            while copying.poll() is None:
                assert np.array_equal(model(x), before)
        assert copying.returncode == 0 and np.array_equal(model(x), before)
    """
    run_apart(code, old, new, str(width))


def test_pages_are_shared_until_a_writer_comes(tmp_path):
    first = saved(tmp_path / "first.so", nn.Linear(1024, 1024), torch.ones(1024))
    path, x = shutil.copy(first, tmp_path / "model.so"), torch.ones(1024)
    copied = aotc.CompiledArtifact.load(path, copy_weights=True)
    assert not is_mapped(path)
    promised = aotc.CompiledArtifact.load(path, map_weights=True)
    assert is_mapped(path) and torch.equal(promised(x), copied(x))
    del promised
    with open(path, "r+b"):  # No lease can be had now.
        model = aotc.CompiledArtifact.load(path)
        assert not is_mapped(path) and torch.equal(model(x), copied(x))


def test_a_small_stack_is_enough(tmp_path):
    attention = nn.functional.scaled_dot_product_attention
    path = saved(tmp_path / "model.so", lambda q: attention(q, q, q), torch.ones(1, 2, 512, 128))
    code = """
        x, answers = np.ones((1, 2, 512, 128), np.float32), []
        threading.stack_size(48 << 10)
        thread = threading.Thread(target=lambda: answers.append(model(x)))
        thread.start()
        thread.join()
        assert np.allclose(answers[0], x)
    """
    run_apart(code, path)


def test_every_thread_treats_denormals_as_the_caller_does_now():
    x = torch.full((1 << 21,), 1e-38)
    model = compiled(lambda x: x * 0.5, (x,), threads=3)
    try:
        for flushes in (True, False, True):
            torch.set_flush_denormal(flushes)
            for _ in range(5):
                assert model(x).view(torch.int32).ne(0).sum() == (0 if flushes else len(x))
    finally:
        torch.set_flush_denormal(False)


def test_a_signal_handler_can_end_an_endless_call(tmp_path):
    def countdown(x):
        return torch.while_loop(lambda v: v.sum() != 0, lambda v: (v - 1,), (x,))

    code = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            model(np.full(1, 0.5, np.float32))
            sys.exit("it returned")
        except KeyboardInterrupt:
            assert model(np.full(1, 3, np.float32))[0] == 0
    """
    run_apart(code, saved(tmp_path / "model.so", countdown, torch.ones(1)))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return (x @ x).sum() * 0 + self.calls.add_(1)


def test_the_child_of_a_fork_can_reset_call_and_load(tmp_path):
    code = """
        x = np.ones((300, 300), np.float32)
        def repeat(work):
            while True:
                work()
        for work in lambda: model(x), lambda: aotc.CompiledArtifact.load(sys.argv[1]):
            threading.Thread(target=repeat, args=(work,), daemon=True).start()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                model.reset()
                fresh = aotc.CompiledArtifact.load(sys.argv[1])
                os._exit(int(model(x)[0] != 1 or fresh(x)[0] != 1))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_apart(code, saved(tmp_path / "model.so", Counting(), torch.ones(300, 300)))


@pytest.mark.parametrize("deploy", ["rename", "copyfile"])
def test_the_child_of_a_fork_outlasts_a_rename_but_not_a_write(deploy, tmp_path):
    old, new = (saved(tmp_path / x, nn.Linear(1024, 1024), torch.ones(1024)) for x in "ab")
    code = """
        import shutil
        x = np.ones(1024, np.float32)
        before = model(x).copy()
        deployed, tell = os.pipe()
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os.read(deployed, 1)
            try:
                os._exit(int(not np.array_equal(model(x), before)))
            except aotc.Error as error:
                os._exit(int(sys.argv[3] == "rename" or "overwritten" not in str(error)))
        {"rename": os.rename, "copyfile": shutil.copyfile}[sys.argv[3]](sys.argv[2], sys.argv[1])
        del model
        os.write(tell, b".")
        assert os.waitpid(child, 0)[1] == 0
    """
    run_apart(code, old, new, deploy)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two processors")
def test_openmp_binding_leaves_the_default_threads_alone(tmp_path):
    path = saved(tmp_path / "model.so", torch.neg, torch.ones(2))
    code = """
        before = aotc.CompiledArtifact.load(sys.argv[1]).info().threads
        import torch
        torch.ones(1 << 20).sum()
        assert len(os.sched_getaffinity(0)) == 1
        assert aotc.CompiledArtifact.load(sys.argv[1]).info().threads == before
    """
    run_apart(code, path, env={"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"})


def test_one_large_call_does_not_keep_its_memory(tmp_path):
    wide = nn.Sequential(nn.Linear(4, 1024), nn.ReLU(), nn.Linear(1024, 4))
    path = tmp_path / "model.so"
    aotc.compile(wide, (torch.ones(8, 4),), dynamic_shapes=({0: Dim("rows")},), output=path)
    model = aotc.CompiledArtifact.load(path, cache_mib=4)
    model(np.ones((4, 10_000), np.float32).T)
    for _ in range(3):
        model(np.ones((8, 4), np.float32))
    assert model.info().scratch_bytes <= 4 << 20


def test_what_a_killed_export_left_goes_with_the_next(tmp_path):
    left = tmp_path / ".aotc-staging-AAAAAA"
    left.mkdir(mode=0o700)
    (left / "weights.bin").write_text("half")
    os.utime(left, (0, 0))
    aotc.compile(Function(torch.neg), (torch.ones(2),), output=tmp_path / "m", format="unpacked")
    assert os.listdir(tmp_path) == ["m"]
