"""The GPU kit's summary claims no more than was measured."""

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


def test_checks_that_were_not_reached_are_counted():
    records = [{"part": "models", "planned": 5}]
    assert not summarize(records)[1]
    text, passed = summarize([*records, {"part": "models", "name": "a", "verdict": "passed"}])
    assert passed and "| models | 1 | 0 | 0 | 4 |" in text
