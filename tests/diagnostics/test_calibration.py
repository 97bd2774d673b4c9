"""`--calibration` and `--max-error`, and the reports on what `--quantize` did."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import aotc

INT8 = "--quantize", "int8"
PLUGIN = Path(__file__).parents[2] / "build/loader/torch/libaotc_torch.so"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.blocks = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1) for _ in range(3))
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x).relu()
        for block in self.blocks:
            x = (x + block(x)).relu()
        return self.head(x.mean((2, 3)))


class Fragile(nn.Module):
    """One huge weight in each row of `middle` meets only zeros, and takes all of the codes."""

    def __init__(self, finish=lambda y: y):
        super().__init__()
        self.first, self.middle, self.last = (nn.Linear(32, 32) for _ in range(3))
        self.finish = finish
        with torch.no_grad():
            self.first.bias[0] = -100
            self.middle.weight[:, 0] = 100

    def forward(self, x):
        return self.finish(self.last(self.middle(self.first(x).relu()).tanh()))


def made(kind, *arguments):
    torch.manual_seed(0)
    return kind(*arguments).eval()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def images(count, seed=0):
    return normal(count, 3, 8, 8, seed=seed)


def write_archive(path, module, *example, most=8):
    """With `most`, the first dimensions are one dynamic size."""
    sizes = [{0: Dim("rows", min=1, max=most)}] * len(example) if most else None
    example = tuple(map(torch.as_tensor, example))
    torch.export.save(torch.export.export(module, example, dynamic_shapes=sizes), path)
    return path


def error_of(artifact, module, x):
    with torch.no_grad():
        expected = module(torch.from_numpy(x)).numpy()
    actual = np.asarray(aotc.CompiledArtifact.load(artifact)(x))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    write_archive(folder / "net.pt2", made(Net), images(2))
    write_archive(folder / "fragile.pt2", made(Fragile), normal(2, 32), most=64)
    (folder / "images").mkdir()
    for i in range(3):
        np.savez(folder / f"images/{i}.npz", x=images(8, seed=i))
    np.save(folder / "rows.npy", normal(64, 32))
    return folder


@pytest.fixture
def export(cli, folder, tmp_path):
    """Writes out.so in `tmp_path`. Relative paths start in `folder`."""

    def run(archive, *options, target="native", **how):
        words = ["export", archive, "-o", tmp_path / "out.so", "--target", target, *options]
        return cli(*words, cwd=folder, **how)

    return run


@pytest.fixture(scope="module")
def calibrated(cli, folder):
    options = "--target=native", *INT8, "--calibration=images"
    printed = cli("export", "net.pt2", *options, cwd=folder).stdout
    return folder / "net.so", printed


def formats_of(report, entry=0):
    layers = report["entries"][entry]["layers"]
    return {x["module"]: (x["weight_format"], x["activation_format"]) for x in layers}


def test_convolutions_get_fixed_steps(calibrated, report):
    artifact, printed = calibrated
    assert re.fullmatch(
        r"quantized 4 convolutions \(int8\) and 1 linear layer \(int8\): 9[\d.]+% of the weights\n",
        printed,
    )
    formats = formats_of(report(artifact))
    assert formats["stem"] == formats["blocks.2"] == ("int8", "int8")
    assert 0 < error_of(artifact, made(Net), images(8, seed=9)) < 0.02


def test_without_calibration_the_report_has_a_hint_even_from_the_cache(export, tmp_path):
    cache = {"AOTC_CACHE_MIB": "64", "AOTC_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (export("net.pt2", *INT8, "-v", env=cache) for _ in range(2))
    assert "cache hit" in second.stderr and first.stdout == second.stdout
    assert first.stdout.splitlines() == [
        "quantized 1 linear layer (int8): 2.1% of the weights",
        "left 4 convolutions (float32); convolutions need --quantize int8 with --calibration",
    ]
    assert export("net.pt2").stdout == ""


def test_the_same_rows_give_the_same_bytes_however_they_are_kept(export, calibrated, tmp_path):
    expected = calibrated[0].read_bytes()
    np.save(tmp_path / "all.npy", np.concatenate([images(8, seed=i) for i in range(3)]))
    export("net.pt2", *INT8, "--calibration", tmp_path / "all.npy", env={"AOTC_NUM_THREADS": "1"})
    assert (tmp_path / "out.so").read_bytes() == expected

    messy = tmp_path / "mes données"
    (messy / "old.npz").mkdir(parents=True)
    for name in "._a.npz", ".DS_Store", "Thumbs.db", "README.txt", "a.npz~":
        (messy / name).write_text("not tensors")
    safetensors.numpy.save_file({"x": images(8, seed=1)}, messy / "a.SAFETENSORS")
    np.save(messy / "b.npy", np.asfortranarray(images(8, seed=2)))
    export("net.pt2", *INT8, "--calibration=images/0.npz", "--calibration", messy)
    assert (tmp_path / "out.so").read_bytes() == expected


def test_the_cache_tells_samples_apart(export, calibrated, tmp_path):
    cache = {"AOTC_CACHE_MIB": "64", "AOTC_CACHE_DIR": str(tmp_path / "cache")}
    for samples, is_same in ("images/0.npz", False), ("images", True):
        export("net.pt2", *INT8, "--calibration", samples, env=cache)
        assert ((tmp_path / "out.so").read_bytes() == calibrated[0].read_bytes()) == is_same


def test_every_row_reaches_a_fixed_batch(export, tmp_path):
    archive = write_archive(tmp_path / "fixed.pt2", made(Net), images(4), most=None)
    x = images(10)
    x[9, 0, 0, 0] = math.nan
    np.save(tmp_path / "x.npy", x)
    message = r"x.npy, rows 6 to 9: NaN reaches the layer 'stem'"
    export(archive, *INT8, "--calibration", tmp_path / "x.npy", fails=message)


def test_steps_leave_room_for_what_few_samples_miss(export, report, tmp_path):
    np.save(tmp_path / "x.npy", images(2))
    export("net.pt2", *INT8, "--calibration", tmp_path / "x.npy")
    assert formats_of(report(tmp_path / "out.so"))["head"] == ("int8", "int8-dynamic")
    assert error_of(tmp_path / "out.so", made(Net), 2 * images(8, seed=9)) < 0.02


def test_a_linear_layer_with_outliers_finds_its_own_steps(export, report, tmp_path):
    archive = write_archive(tmp_path / "m.pt2", nn.Sequential(nn.Linear(32, 8)), normal(2, 32))
    x = normal(8, 32)
    for outlier, activations in (1, "int8"), (3000, "int8-dynamic"):
        x[0, 0] = outlier
        np.save(tmp_path / "x.npy", np.concatenate([x, normal(400, 32)]))
        export(archive, *INT8, "--calibration", tmp_path / "x.npy")
        assert formats_of(report(tmp_path / "out.so")) == {"0": ("int8", activations)}


def test_external_weights_another_target_and_a_dump(export, calibrated, report, tmp_path):
    options = *INT8, "--calibration=images"
    export("net.pt2", *options, "--weights=external", "--dump", tmp_path / "stages")
    assert not list((tmp_path / "stages").glob("*observe*"))
    model = aotc.CompiledArtifact.load(tmp_path / "out.so")
    model.load_weights(made(Net).state_dict())
    x = images(3, seed=7)
    assert np.array_equal(model(x), aotc.CompiledArtifact.load(calibrated[0])(x))

    export("net.pt2", *options, "--precision=bfloat16", target="aarch64")
    assert formats_of(report(tmp_path / "out.so")) == formats_of(report(calibrated[0]))


def test_a_gpu_is_calibrated_on_the_cpu(export, report, tmp_path):
    options = "--device=cuda", *INT8, "--calibration=rows.npy", "--max-error=0.02"
    assert "middle" in export("fragile.pt2", *options, target="sm_90").stdout
    formats = formats_of(report(tmp_path / "out.so"))
    assert (formats["first"][0], formats["middle"][0]) == ("int8", "float32")


@pytest.mark.skipif(not PLUGIN.exists(), reason="`./dev test` builds the plug-in")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_torchscript_model(export, tmp_path):
    torch.jit._script.script(made(Net)).save(tmp_path / "net.pt")
    np.save(tmp_path / "x.npy", images(2))
    np.save(tmp_path / "all.npy", images(12))
    options = "--inputs", tmp_path / "x.npy", *INT8, "--calibration", tmp_path / "all.npy"
    assert "4 convolutions (int8)" in export(tmp_path / "net.pt", *options).stdout
    assert error_of(tmp_path / "out.so", made(Net), images(2, seed=9)) < 0.02


def test_a_bundle_gives_each_sample_to_the_entries_that_it_fits(cli, folder, report, tmp_path):
    manifest = folder / "both.toml"
    manifest.write_text(
        'quantize = "int8"\ncalibration = ["images", "rows.npy"]\nmax-error = 0.03\n'
        'target = "native"\nentries.fragile.archive = "fragile.pt2"\n'
        '[entries.net]\narchive = "net.pt2"\nvariants = [{x = [1, 3, 8, 8]}]\n'
    )
    result = cli("bundle", manifest, cwd=tmp_path)
    assert "warning" not in result.stderr
    described = report(folder / "both.so")
    assert formats_of(described, 0)["middle"] == ("float32", "float32")
    assert formats_of(described, 1)["blocks.0"] == ("int8", "int8")

    result = cli("bundle", manifest, "--calibration", folder / "rows.npy", "--max-error=100")
    assert "no sample reaches some layers of 'net'" in result.stderr
    assert "left 4 convolutions" in result.stdout and "--max-error 100 keeps no" in result.stdout

    np.save(tmp_path / "odd.npy", normal(2, 5))
    message = (
        r"odd.npy: it fits no entry point\n  fragile: input 'x': expected .*\n  net: input 'x'"
    )
    cli("bundle", manifest, "--calibration", tmp_path / "odd.npy", fails=message)

    manifest.write_text('quantize = "int8"\nentries.net.archive = ["net.pt2", "net.pt2"]')
    cli(
        "bundle", manifest, "--calibration", folder / "images", fails="both.toml:2: .*several ranks"
    )


def test_two_archives_may_name_different_layers_alike(cli, tmp_path):
    lines = ['quantize = "int8"', 'calibration = "."', 'target = "native"']
    for name, channels in ("a", 4), ("b", 8):
        x = normal(2, channels, 8, 8)
        write_archive(tmp_path / f"{name}.pt2", nn.Conv2d(channels, 16, 3), x)
        np.save(tmp_path / f"{name}.npy", x)
        lines.append(f'entries.{name}.archive = "{name}.pt2"')
    (tmp_path / "m.toml").write_text("\n".join(lines))
    assert cli("bundle", tmp_path / "m.toml").stdout.startswith("quantized 2 convolutions")


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({}, "bad.npz: it holds no tensors"),
        ({"x": images(0)}, "bad.npz: it holds no samples"),
        ({"image": images(2)}, "bad.npz: there is no input 'image'; the model takes x"),
        ({"x": images(2), "y": images(2)}, "bad.npz: there is no input 'y'"),
        ({"arr_0": images(2), "arr_1": images(2)}, "bad.npz: too many tensors"),
        ({"x": images(2).astype(float)}, r'got float64\[2, 3, 8, 8\]\n.*astype\("float32"\)'),
        ({"x": images(1)[0]}, r"expected float32\[1..8, 3, 8, 8\], got .*\n.*x\[None\]"),
        ({"x": normal(2, 8, 8, 3)}, r"bad.npz: input 'x': expected .*, got float32\[2, 8, 8, 3\]"),
        ({"x": images(2) * math.inf}, "bad.npz: infinity reaches the layer 'stem'"),
        ({"x": images(2) * 1e25}, "bad.npz: a number too large to square reaches"),
    ],
)
def test_a_bad_sample_is_named(export, tmp_path, tensors, message):
    np.savez(tmp_path / "bad.npz", **tensors)
    options = "--calibration=images", "--calibration", tmp_path / "bad.npz"
    export("net.pt2", *INT8, *options, fails=message)
    assert not (tmp_path / "out.so").exists()


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(512, 32)
        self.out = nn.Linear(32, 16)

    def forward(self, ids, total):
        return total.add_(self.out(self.table(ids)))


def test_checks_of_the_model_and_inputs_that_it_writes(export, tmp_path):
    ids, total = np.arange(20), normal(20, 16)
    archive = write_archive(tmp_path / "m.pt2", made(Lookup), ids[:2], total[:2].copy())
    options = *INT8, "--calibration", tmp_path / "x.npz", "--max-error=0.05"
    np.savez(tmp_path / "x.npz", ids=ids, total=total)
    assert "1 linear layer (int8) and 1 table (int8)" in export(archive, *options).stdout
    for tensors, message in [
        ({"ids": ids + 500, "total": total}, "x.npz, rows 8 to 15: the model refuses it: .*512"),
        (
            {"ids": ids, "total": total[:19]},
            "cannot be split .* 'ids' has 20 rows and 'total' has 19",
        ),
        ({"ids": ids[:3], "total": total[:2]}, "x.npz: the model refuses it: .*must equal"),
        ({"ids": ids}, r"x.npz: input 'total' is missing: expected float32\[1..8, 16\]"),
    ]:
        np.savez(tmp_path / "x.npz", **tensors)
        export(archive, *options, fails=message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--calibration=images", "--calibration has no effect without --quantize"),
        ("--quantize=int8 --max-error=0.1", "--max-error needs --calibration"),
        ("--quantize=int8-weights --calibration=images", "no effect on int8-weights without --max"),
        ("--quantize=int8 --calibration=gone", "gone: No such file"),
        ("--quantize=int8 --calibration=net.pt2", "net.pt2: this is a model, not its inputs"),
    ],
)
def test_options_that_make_no_sense(export, options, message):
    export("net.pt2", *options.split(), fails=message)


def test_a_folder_needs_samples_and_none_is_replaced(cli, folder, tmp_path):
    words = "export", folder / "net.pt2", *INT8, "--calibration", tmp_path
    (tmp_path / "x.pt").touch()
    cli(*words, fails="there are no samples in this folder\n.*npz")
    sample = Path(shutil.copy(folder / "images/0.npz", tmp_path))
    cli(*words, "-o", sample, fails="would replace a calibration file")
    cli(*words, "-o", tmp_path, "--format=unpacked", fails="would replace a folder of calibration")
    assert sample.read_bytes() == (folder / "images/0.npz").read_bytes()


@pytest.mark.parametrize("scheme", ["int8", "int8-weights"])
def test_max_error_keeps_just_the_harmful_layer(export, report, tmp_path, scheme):
    options = "--quantize", scheme, "--calibration=rows.npy", "--max-error=0.02"
    printed = export("fragile.pt2", *options).stdout
    found = re.search(
        r"keeps 1 of 3 layers in float, which takes the error on 64 samples from (\S+) to (\S+)\n"
        r"  error alone  layer\n +(\S+)  middle\n$",
        printed,
    )
    before, after, alone = map(float, found.groups())
    assert before > 0.1 and alone > 0.1 and after <= 0.02
    artifact = tmp_path / "out.so"
    assert error_of(artifact, made(Fragile), normal(64, 32)) == pytest.approx(after, rel=0.01)
    assert error_of(artifact, made(Fragile), normal(64, 32, seed=1)) < 0.03
    weights = [weights for weights, _ in formats_of(report(artifact)).values()]
    assert weights == ["int8", "float32", "int8"]


def test_a_bound_that_holds_changes_nothing(export, calibrated, tmp_path):
    result = export("net.pt2", *INT8, "--calibration=images", "--max-error=0.1", "-v")
    assert "keeps no layer in float" in result.stdout and "alone" not in result.stderr
    assert (tmp_path / "out.so").read_bytes() == calibrated[0].read_bytes()


def test_a_bound_that_cannot_be_met_gives_one_that_can(export, tmp_path):
    options = "fragile.pt2", *INT8, "--calibration=rows.npy"
    message = r"cannot be met: the least error that quantizing anything causes is (\S+), for the"
    least = float(re.search(message, export(*options, "--max-error=1e-6", fails=message).stderr)[1])
    assert not (tmp_path / "out.so").exists()
    assert "keeps 2 of 3" in export(*options, f"--max-error={least * 1.01}").stdout
    narrow = "--precision=bfloat16", "--max-error=1e-4"
    export(*options, *narrow, fails="help: --precision bfloat16 alone causes 0.00")


ALLOWED = torch.arange(32) % 3 > 0


@pytest.mark.parametrize(
    ("finish", "bound"),
    [
        (lambda y: y.masked_fill(ALLOWED, -math.inf), 0.02),
        (lambda y: y.masked_fill(ALLOWED, torch.finfo(y.dtype).min), 0.02),
        (lambda y: (F.pad(y[:, :0], (0, 9), value=1e3), y), 0.02),
        (lambda y: y.argmax(1), 0.1),
    ],
    ids=["infinity", "lowest", "worst", "argmax"],
)
def test_no_kind_of_output_hides_an_error(export, tmp_path, finish, bound):
    archive = write_archive(tmp_path / "m.pt2", made(Fragile, finish), normal(2, 32), most=64)
    printed = export(archive, *INT8, "--calibration=rows.npy", f"--max-error={bound}").stdout
    assert re.search(r"keeps 1 of 3 .*\n.*\n +[\d.]+  middle\n$", printed)


def test_a_shape_that_changes_is_too_large_an_error(export, tmp_path):
    module = made(Fragile, lambda y: y[y > 0])
    archive = write_archive(tmp_path / "m.pt2", module, normal(2, 32))
    np.save(tmp_path / "x.npy", normal(2, 32))
    printed = export(archive, *INT8, "--calibration", tmp_path / "x.npy", "--max-error=1e9").stdout
    assert "from inf to" in printed and "inf  middle" in printed


def test_inspect_shows_each_precision(cli, export, tmp_path):
    module = made(Net)
    module.head = nn.Sequential()
    module.head.add_module("<b>\x1b", nn.Linear(16, 4))
    archive = write_archive(tmp_path / "m.pt2", module, images(2))
    export(archive, *INT8, "--calibration=images", "--keep-float32=blocks.1")
    text = re.sub(" +", " ", cli("inspect", tmp_path / "out.so").stdout)
    assert (
        " 2 convolution int8 int8 blocks.{0,2}\n 1 convolution float32 float32 blocks.1\n" in text
    )
    assert "head.<b>\\x1b\n" in text
    cli("inspect", tmp_path / "out.so", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<td>int8</td><td>blocks.{0,2}</td>" in page and "head.&lt;b&gt;\\x1b</td>" in page
    assert "activations" not in cli("inspect", archive).stdout


@pytest.mark.parametrize(
    "options",
    [[*INT8, "--calibration=images"], [*INT8, "--precision=bfloat16"], ["--quantize=int4-weights"]],
    ids=["calibrated", "bfloat16", "int4"],
)
def test_verify_allows_for_rounding_but_not_for_a_fault(cli, export, folder, tmp_path, options):
    export("net.pt2", *options, "--embed-test")
    artifact = tmp_path / "out.so"
    checks = json.loads(cli("verify", artifact, "--json", "--against", folder / "net.pt2").stdout)
    assert {check["status"] for check in checks["checks"]} == {"passed"}

    class Faulty(Net):
        def forward(self, x):
            return super().forward(x) * 3

    faulty = write_archive(tmp_path / "faulty.pt2", made(Faulty), images(2))
    assert "failed" in cli("verify", artifact, "--against", faulty, fails="").stdout.lower()


def test_verify_allows_for_the_rounding_of_a_table(cli, export, tmp_path):
    archive = write_archive(tmp_path / "m.pt2", nn.Embedding(512, 32), np.arange(4))
    export(archive, "--quantize=int8-weights", "--embed-test")
    cli("verify", tmp_path / "out.so")


def photographs():
    """Crops for calibration, and crops of other photographs."""
    import skimage.data

    def crops(names):
        for name in names:
            pixels = torch.tensor(getattr(skimage.data, name)()).permute(2, 0, 1)[None] / 255
            for shrink in 1, 0.8, 0.6, 0.5:
                side = int(min(pixels.shape[2:]) * shrink)
                crop = F.interpolate(pixels[..., :side, -side:], 224, mode="area")
                yield {"x": (crop - 0.45) / 0.225}

    seen = ["astronaut", "coffee", "hubble_deep_field", "immunohistochemistry"]
    return list(crops(seen)), list(crops(["chelsea", "rocket"]))


def passages(name):
    """Likewise, from Python's language reference."""
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    options = {"max_length": 128, "truncation": True, "padding": "max_length"}
    texts = [dict(tokenizer(x, return_tensors="pt", **options)) for _, x in sorted(topics.items())]
    return texts[0:32:2], texts[1:32:2]


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"])
def test_the_bound_nearly_holds_on_data_that_was_not_seen(name):
    if name.startswith("resnet"):
        import timm

        module, (seen, unseen) = timm.create_model(name, pretrained=True).eval(), photographs()
    else:
        from transformers import AutoModel

        module, (seen, unseen) = AutoModel.from_pretrained(name).eval(), passages(name)
    options = {"quantize": "int8", "calibration": seen, "max_error": 0.02, "target": "native"}
    model = aotc.compile(module, (), seen[0], **options)
    with torch.no_grad():
        ours, eager = ([tree_leaves(run(**x)) for x in unseen] for run in (model, module))
    for actual, expected in zip(zip(*ours, strict=True), zip(*eager, strict=True), strict=True):
        error = (torch.cat(actual) - torch.cat(expected)).norm() / torch.cat(expected).norm()
        print(f"{name}: {error:.4f} on data that was not seen")
        assert error < 0.03
