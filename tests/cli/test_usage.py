"""Help, and what is said about a command line that is wrong."""

import re
import shlex

import pytest


def commands_of(cli):
    section = cli("--help").stdout.split("Commands:")[1].split("\n\n")[0]
    return re.findall(r"^  (\w+)", section, re.M)


def test_every_command_has_help_with_examples_that_use_its_options(cli):
    commands = commands_of(cli)
    assert {"export", "run", "completion"} <= set(commands)
    for command in commands:
        text, examples = cli(command, "--help").stdout.split("Examples:")
        assert "-q, --quiet" in text and "-v, --verbose" in text
        assert max(map(len, text.splitlines())) <= 80
        lines = [shlex.split(line) for line in re.findall(r"^  aotc (.*)", examples, re.M)]
        assert command in [words[0] for words in lines]
        for words in lines:
            known = re.findall(r"(?<= )-[\w-]+", cli(words[0], "--help").stdout.split("Exam")[0])
            assert {word for word in words if word.startswith("-")} <= set(known), words


def test_help_shows_choices_and_defaults_whatever_else_is_given(cli):
    text = " ".join(cli("bundle", "absent.toml", "--help").stdout.split())
    assert "aotc bundle MANIFEST.toml [OPTIONS]" in text
    assert "cpu | cuda | cpu,cuda; by default cpu" in text


def test_version(cli):
    assert re.fullmatch(r"aotc \d+\.\d+\.\d+\n", cli("--version").stdout)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is required"),
        ("exprot m.pt2", "no command 'exprot'\n  help: did you mean 'export'?"),
        ("compile m.pt2", "did you mean 'export'?"),
        ("m.pt2", "did you mean `aotc export m.pt2`?"),
        ("--verison", "did you mean '--version'?"),
        ("--device cuda export m.pt2", "it goes after export, bundle"),
        ("export", "an argument is missing\n  usage: aotc export MODEL.pt2"),
        ("export m.pt2 m.so", "put -o before the output"),
        ("export m.pt2 -o", "--output needs a value"),
        ("export m.pt2 -o a -o b", "--output may be given only once"),
        (
            "export m.pt2 --quantise=int8-weights",
            "'--quantise'\n  help: did you mean '--quantize'?",
        ),
        ("export m.pt2 --allow_fallback", "did you mean '--allow-fallback'?"),
        ("export m.pt2 --quantize int4", "got 'int4'\n  help: did you mean 'int4-weights'?"),
        ("export m.pt2 --calibrate data", "did you mean '--calibration'?"),
        ("export m.pt2 --calibration ''", "--calibration: the value is empty"),
        *(
            (f"export m.pt2 --max-error={bound}", f"a positive number, such as 0.02, got '{bound}'")
            for bound in ("0", "-0.1", "nan", "inf", "1e999", "2%", "0,02")
        ),
        ("export m.pt2 --precision bf16", "did you mean 'bfloat16'?"),
        ("export m.pt2 --label x", "error: --label: expected KEY=VALUE, got 'x'"),
        ("export m.pt2 --seed 1", "it belongs to run"),
        ("bundle --devcie cuda m.toml", "did you mean '--device'?"),
        ("run m.so --input x.npy", "did you mean '--inputs'?"),
        ("run m.so x.npy", "put --inputs before each file"),
        ("run m.so --zzz", "no option '--zzz'\n  help: see `aotc run --help`"),
        ("export m.pt2 -o --compress", "--output: expected a value, got the option --compress"),
        ("inspect m.so --compatible-with ''", "--compatible-with: the value is empty"),
        ("inspect m.so --html ''", "--html: the value is empty"),
        ("verify m.so m.pt2", "put --against before the archive"),
        ("bench m.so --threads 0", "--threads: expected an integer from 1 to 1024, got '0'"),
        ("bench m.so --seconds 1s", "--seconds: expected a number from 0 to 1000000, got '1s'"),
        ("run m.so --seed x", "error: --seed cannot be 'x'"),
        ("ops -q -v", "excludes"),
        ("config -q", "needs an option"),
        ("completion bsah", "did you mean 'bash'?"),
    ],
)
def test_wrong_usage_is_explained(misuse, line, message):
    assert message in misuse(*shlex.split(line))


@pytest.mark.parametrize(
    ("option", "meant"),
    [("--target=avx2", "x86-64-v3"), ("--target=x86_64_v4", "x86-64-v4"), ("--device=gpu", "cuda")],
)
def test_targets_and_devices_are_suggested(cli, sample, tmp_path, option, meant):
    cli("export", sample, option, "-o", tmp_path / "m.so", fails=f"did you mean '{meant}'")


def test_quiet_and_verbose_go_before_or_after_the_command(cli, sample, tmp_path):
    export = ["export", sample, "--target=native", "-o", tmp_path / "m.so"]
    assert cli(*export).stderr.startswith("info: wrote ")
    assert cli(*export, "-q").stderr == cli("-q", *export).stderr == ""
    assert "debug: " in cli("-v", *export).stderr
