"""Reading manifests."""

import json
import re

import pytest
import torch
from torch.export import Dim

import aotc
from small_models import save

ENTRY = '[entries.main]\narchive = "models/net.pt2"\n'


class Pairs(torch.nn.Module):
    def forward(self, x, y):
        torch._check(x.shape[0] != 7)
        return x.sum() + y.sum()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    (folder / "models").mkdir()
    save(torch.nn.Linear(4, 3), folder / "models" / "net.pt2", torch.ones(2, 4))
    rows = Dim("rows", max=9)
    example = torch.ones(3), torch.ones(6)
    sizes = {0: rows}, {0: 2 * rows}
    program = torch.export.export(
        Pairs(), example, dynamic_shapes=sizes, prefer_deferred_runtime_asserts_over_guards=True
    )
    torch.export.save(program, folder / "pairs.pt2")
    (folder / "models" / "vocab.txt").write_text("a\nb\n")
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_from_windows_works_from_any_directory(cli, folder, tmp_path, encoding):
    text = """# Café
        output = '.\\models\\out.so'
        labels.owner = "Zoë"
        [files]
        tokenizer.json = 'models\\vocab.txt'
        [entries.main]
        archive = "models\\\\net.pt2"
    """
    (folder / "windows.toml").write_text(text, encoding, newline="\r\n")
    cli("bundle", folder / "windows.toml", "--target=native", cwd=tmp_path)
    model = aotc.CompiledArtifact.load(folder / "models" / "out.so")
    assert model.file("tokenizer.json") == b"a\nb\n"
    assert model.metadata()["labels"] == [{"key": "owner", "value": "Zoë"}]


def test_bare_carriage_returns_end_lines(cli, folder):
    text = "# Saved on a Mac\nlabels.owner = 'search'\n" + ENTRY
    (folder / "mac.toml").write_text(text, newline="\r")
    cli("bundle", folder / "mac.toml", "--target=native")
    model = aotc.CompiledArtifact.load(folder / "mac.so")
    assert model.metadata()["labels"] == [{"key": "owner", "value": "search"}]
    (folder / "mac.toml").write_text(text + "what = 1", newline="\r")
    cli("bundle", folder / "mac.toml", fails="mac.toml:5: there is no key 'what'")


def test_options_shape_the_bundle_and_flags_override_them(cli, folder):
    options = """
        target = ["x86-64-v2", "x86-64-v3"]
        precision = "float16"
        quantize = "int8-weights"
        keep-float32 = "1"
        format = "unpacked"
        compress = true
        source-info = false
        cache = false
        sync = false
        dump = "stages"
        labels = { team = "search", commit = "none" }
    """
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 3))
    save(layers, folder / "layers.pt2", torch.ones(2, 4))
    (folder / "options.toml").write_text(options + 'entries.main.archive = "layers.pt2"')
    cli("bundle", "--label=commit=abc", "options.toml", "--precision=bfloat16", cwd=folder)
    report = json.loads(cli("inspect", "--json", folder / "options.aotc").stdout)
    assert {pair["key"]: pair["value"] for pair in report["options"] + report["labels"]} == {
        "commit": "abc",
        "device": "cpu",
        "keep-float32": "1",
        "precision": "bfloat16",
        "quantize": "int8-weights",
        "source-info": "no",
        "target": "x86-64-v2,x86-64-v3",
        "team": "search",
        "weights": "embed",
    }
    assert report["compressed"] and list((folder / "stages").glob("*-run.schedule"))


def test_every_option_of_export_is_a_key(cli, folder):
    (folder / "keys.toml").write_text("what = 1")
    keys = cli("bundle", folder / "keys.toml", fails="the keys are").stderr.split("keys are")[1]
    flags = set(re.findall(r"^ +(?:-\w, )?--(?:no-)?([\w-]+)", cli("export", "-h").stdout, re.M))
    assert flags - set(re.findall(r"[\w-]+", keys)) == {
        "help",
        "inputs",
        "label",
        "quiet",
        "verbose",
    }


PAIRS = '[entries.main]\narchive = "pairs.pt2"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no entry point"),
        ("\n\ndevise = 'cpu'\n" + ENTRY, ":3: there is no key 'devise'; the keys are .* device"),
        (ENTRY + "\nvariant = []", ":4: there is no key 'variant' in the table 'main'"),
        (ENTRY + "device = 'cpu'", ":3: there is no key 'device' in the table 'main'"),
        ("[entries.main]\n\narchive = 'gone.pt2'", ":3: there is no file .*/gone.pt2"),
        ("files = [\n'pairs.pt2',\n'gone.txt']\n" + ENTRY, ":3: there is no file .*/gone.txt"),
        ("files = ['pairs.pt2', './pairs.pt2']\n" + ENTRY, ":1: two files are named 'pairs.pt2'"),
        ("[files]\n'../up' = 'pairs.pt2'\n" + ENTRY, ":2: '../up' cannot name a file"),
        ("[entries.main]\narchive = 'models/vocab.txt'", ":1: .*vocab.txt: "),
        ('[entries.main]\narchive = "models\\net.pt2"', ":2: .*control character\n.*single quotes"),
        ('[entries.main]\narchive = "models\\a.pt2"', ":2: .*\n.*single quotes"),
        ("\n[entries.main]", ":2: the entry point 'main' has no 'archive'"),
        ("[entries.'a b']\narchive = 'pairs.pt2'", ":1: 'a b' cannot name an entry point"),
        ("[[entries]]\nname = 'main'", ":1: 'entries' must be a table"),
        (ENTRY + ENTRY, ":3: .*cannot redefine"),
        ("compress = 'yes'\n" + ENTRY, ":1: 'compress' must be true or false"),
        ("device = ['cpu', 'gpu']\n" + ENTRY, ":1: 'device' cannot be 'gpu'; expected cpu or cuda"),
        ("\ntarget = 'avx2'\n" + ENTRY, ":2: .*avx2"),
        ("calibration = ['models',\n'gone']\n" + ENTRY, ":2: there is no file or folder .*/gone"),
        ("calibration = []\n" + ENTRY, ":1: 'calibration' names no samples"),
        *(
            (f"max-error = {bound}\n" + ENTRY, ":1: 'max-error' must be a positive number")
            for bound in ("0", "-0.1", "nan", "inf", "'2%'", "true")
        ),
        ("max-error = 1\n" + ENTRY, "--max-error needs --calibration"),
        ("output = 'pairs.pt2'\n" + PAIRS, "would replace an archive"),
        (ENTRY + "variants = [\n{x = [1, 4]}]", ":4: there is no tensor input 'x'; .* 'input'"),
        (ENTRY + "variants = [{input = [1]}]", ":3: input 'input' has 2 dimensions, not 1"),
        (ENTRY + "variants = [{input = [1, 5]}]", ":3: dimension 1 .* be 5: it was exported as 4"),
        (ENTRY + "variants = [{input = [65, 4]}]", ":3: dimension 0 .* it must be at most 64"),
        (
            ENTRY + "variants = [{input = '1x4'}]",
            r":3: 'input' must be a shape, such as \[1, 128\]",
        ),
        (PAIRS + "sizes = {y = [5]}", r":3: .* cannot be 5: it was exported as 2\*s"),
        (PAIRS + "sizes = {x = [2], y = [6]}", ":3: .* cannot be 6: the other sizes make it 4"),
        (PAIRS + "sizes = {x = [7]}", ":3: the model does not take these sizes"),
        (
            "[entries.a]\narchive = ['pairs.pt2', 'pairs.pt2']\n"
            "[entries.b]\narchive = ['pairs.pt2', 'pairs.pt2', 'pairs.pt2']",
            ":1: 'a' has archives for 2 ranks, but 'b' for 3",
        ),
        ("[decoder]\ncapacity = 8", ":1: a decoder needs either 'model' or 'folder'"),
        ("[decoder]\nfolder = 'gone'", ":2: there is no folder"),
        (
            "[decoder]\nmodel = 'models'",
            ":2: 'model' is a name on the hub, but 'models' is a folder",
        ),
        ("[decoder]\nfolder = 'models'\ncapacity = 0", ":3: 'capacity' must be positive"),
    ],
)
def test_a_mistake_is_named_with_its_line(cli, folder, text, message):
    (folder / "bad.toml").write_text(text)
    cli("bundle", folder / "bad.toml", fails=("bad.toml" if message[0] == ":" else "") + message)
    assert not (folder / "bad.so").exists()


def test_a_missing_python_is_explained(cli, folder):
    (folder / "decoder.toml").write_text("[decoder]\nfolder = 'models'")
    python = {"AOTC_PYTHON": str(folder / "python")}
    cli("bundle", folder / "decoder.toml", env=python, fails=":1: cannot run .*\n.*AOTC_PYTHON")
