"""The GPU kit's checks can fail, and its work is in the order of its worth."""

import functools
import unittest

import pytest

# Under the name that it has on a GPU's host, where it imports from the other tests.
from tests.cuda.kit import checker, devices, models, runtime, sanitize
from tests.cuda.kit.plan import FAILED, PARTS, PASSED, PEERS, Plan


@pytest.mark.parametrize("library", [None, "cublaslt", "cudnn"])
def test_a_check_fails_if_a_library_declines(gpu, library):
    device = devices.Emulated()
    if library:
        gpu[f"{library}_declines"] = 1
    check = functools.partial(runtime.agrees, device, lambda x: x.view(5, 8) @ x.view(8, 5))
    verdict, detail = checker.attempt("matmul", check, device)
    assert verdict == (FAILED if library == "cublaslt" else PASSED), detail
    check = functools.partial(models.products, device, "float32", "preferred")
    verdict, detail = checker.attempt("products", check, device)
    assert verdict == (FAILED if library else PASSED), detail


@pytest.mark.parametrize("declines", [0, 1])
def test_the_check_of_transforms_fails_if_cufft_declines(gpu, declines):
    device, gpu["cufft_declines"] = devices.Emulated(), declines
    check = functools.partial(models.transforms, device, "float64", "preferred")
    verdict, detail = checker.attempt("transforms", check, device)
    assert verdict == (FAILED if declines else PASSED), detail


def test_a_check_of_our_own_kernels_fails_if_a_library_did_the_work(gpu):
    device = devices.Emulated()
    check = functools.partial(runtime.host_tensors, device)
    verdict, detail = checker.attempt("lookup-own", check, device)
    assert verdict == FAILED and "was to be off" in detail


def test_the_sanitizer_must_have_watched_and_found_nothing():
    sanitize.judge("memcheck", 0, "========= ERROR SUMMARY: 0 errors")
    for status, printed in (0, ""), (1, "========= ERROR SUMMARY: 10 errors"):
        with pytest.raises(AssertionError):
            sanitize.judge("memcheck", status, printed)
    with pytest.raises(unittest.SkipTest):
        sanitize.judge("racecheck", 1, "========= Error: Device not supported.")


def test_inductor_is_built_last():
    runners = [runner for _, runner, _ in Plan(PARTS, [], False, "", "", 0).entries()]
    peers = [runner for runner in runners if runner in PEERS]
    assert runners[-len(peers) :] == sorted(peers, key=PEERS.index)
    assert {"aotc", "aotc-dynamic", "aotc-half", "aotc-int8", "aotc-int4", *PEERS} == set(runners)
