import argparse

import pytest

import versus


@pytest.mark.parametrize(
    ("compiler", "package"),
    [
        ("bin/aotc", "lib/python3.11/site-packages/aotc"),
        ("cli/aotc", "python/aotc"),
        ("build/cli/aotc", "build/python/aotc"),
    ],
)
def test_a_build_needs_its_own_compiler_and_loader(tmp_path, compiler, package):
    for name in compiler, f"{package}/__init__.py", f"{package}/_native.abi3.so":
        with pytest.raises(argparse.ArgumentTypeError):
            versus.find_build(str(tmp_path))
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = versus.find_build(f"old={tmp_path}")
    assert found == versus.Build("old", tmp_path / compiler, tmp_path / package)


def test_ratios_are_to_the_first_build():
    times = {"a": {"old": 1.0, "new": 0.5}, "b": {"old": 2.0, "new": 16.0}}
    assert versus.as_markdown("ms", times, 1000).splitlines()[2:] == [
        "| a | 1000 | 500 | 0.500 |",
        "| b | 2000 | 16000 | 8.000 |",
        "| Geometric mean |  |  | 2.000 |",
    ]
