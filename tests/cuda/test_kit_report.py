"""The GPU kit's summary claims no more than was measured."""

from .kit import losses
from .kit.report import summarize


def case(model, error=1e-3, **seconds):
    errors = {"aotc": error, "eager": 1e-3}
    built = [{"model": model, "batch": 1, "runner": name, "error": errors[name]} for name in errors]
    times = {"aotc": 1, "eager": 9, "aotinductor": 8, "compile": 9} | seconds
    return [*built, {"model": model, "batch": 1, "seconds": times}]


def test_the_mean_is_against_the_best_peer_where_all_finished():
    text, passed = summarize(case("a") + case("b", compile=2) + case("c", aotinductor=None))
    assert passed
    assert "aotc: 4.00, over the 2 of 3 cases" in text
    assert "aotinductor is missing from c at batch 1" in text


def test_a_wrong_or_missing_result_fails_and_has_no_ratio():
    for records in case("a", error=3e-3), case("a", error=float("nan")), case("a", aotc=None):
        text, passed = summarize(records)
        assert not passed and "FAILED speed a at batch 1" in text and "Geometric" not in text


def test_only_operators_may_be_left_unreached():
    def one_of_five(part):
        return [{"part": part, "planned": 5}, {"part": part, "name": "a", "verdict": "passed"}]

    assert not summarize(one_of_five("operators")[:1])[1]
    text, passed = summarize(one_of_five("operators"))
    assert passed and "| operators | 1 | 0 | 0 | 4 |" in text
    text, passed = summarize(one_of_five("models"))
    assert not passed and "FAILED models as a whole: time ran out" in text
    assert not summarize([{"parts": ["bridge", "operators"]}, *one_of_five("operators")])[1]


def test_losses_are_by_family_and_the_greatest_comes_first():
    def kernel(name, ms):
        rates = {"gflop_per_second": 250e3, "gb_per_second": 900}
        return {
            "kernel": name,
            "ms": ms,
            "runs": 2,
            "run_by": "aotc",
            "extents": "8",
            "module": "m",
        } | rates

    ours = {"forward_loop_1": [2, 30], "nvjet_tst_128x64": [2, 100], "forward_attention_2": [2, 90]}
    theirs = {"triton_poi_fused_addmm_convolution_0": [4, 50], "sm90_xmma_gemm_f16": [2, 95]}
    theirs |= {"pytorch_flash::flash_fwd_kernel": [2, 40]}
    kernels = [kernel("matmul_0", 0.11), kernel("attention_2", 0.1), kernel("loop_1", 0.04)]
    records = [{"parts": ["speed", "profile"]}, *case("a")]
    assert "FAILED profile a at batch 1" in summarize(records)[0]
    records += [
        {"profiled": ["a", 1, "aotc"], "traced": ours, "kernels": kernels},
        {"profiled": ["a", 1, "aotinductor"], "traced": theirs},
    ]
    assert summarize(records)[1]
    found = [(loss.family, loss.ours - loss.theirs) for loss in losses.losses_of(records)]
    assert found == [("attention", 50), ("matmul", 5), ("loops and reductions", -20)]
    assert "| attention_2, 8 | 2 | 100.0 | 250.0 TFLOP/s, 900 GB/s |" in losses.details(records)
