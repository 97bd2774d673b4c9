"""What a bundle holds, and what it shares."""

import json
import re
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import aotc
from oracle import Function
from small_models import save

load = aotc.CompiledArtifact.load


class Wrapper(nn.Module):
    def __init__(self, name, inner, after=torch.sin):
        super().__init__()
        self.name, self.after = name, after
        self.add_module(name, inner)

    def forward(self, x):
        return self.after(getattr(self, self.name)(x))


class Tally(nn.Module):
    def __init__(self, writes, first=1.0, size=3, persistent=False):
        super().__init__()
        self.writes = writes
        self.register_buffer("total", torch.full((size,), first), persistent)

    def forward(self, x):
        if self.writes:
            self.total.add_(x.sum())
        return x.sum() + 2 * self.total


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)).eval()


@pytest.fixture
def bundle(cli, tmp_path):
    """Writes a manifest beside the archives, and returns the artifact's path."""

    def build(text, *flags, **options):
        (tmp_path / "model.toml").write_text('target = "native"\n' + text)
        result = cli("bundle", tmp_path / "model.toml", *flags, **options)
        build.log = result.stderr
        return tmp_path / "model.so"

    return build


def entries(*names):
    return "".join(f'[entries.{name}]\narchive = "{name}.pt2"\n' for name in names)


def kernels_in(artifact):
    symbols = subprocess.check_output(["nm", artifact], text=True)
    return re.findall(r" (\w+\.(?:gemm|loop|reduce)_\d+)\.", symbols)


X = torch.randn(5, 64)


def test_entries_store_their_weights_and_kernels_once(bundle, tmp_path):
    modules = {"wave": Wrapper("body", network()), "cap": Wrapper("body", network(), torch.tanh)}
    for name, module in modules.items():
        save(module, tmp_path / f"{name}.pt2", X)
    path = bundle(entries("wave"))
    alone, own_kernels = load(path).info().weight_bytes, kernels_in(path)

    model = load(bundle(entries("wave", "cap")))
    assert model.info().weight_bytes == alone
    assert len(kernels_in(path)) == len(own_kernels) + 1, "only the last epilogue differs"
    assert_close(model(X), modules["wave"](X))
    assert_close(model.run("cap", X), modules["cap"](X))

    retrained = Wrapper("body", network(seed=1))
    model.load_weights(retrained.state_dict())
    assert_close(model.run("wave", X), retrained(X))
    assert_close(model.run("cap", X), retrained.body(X).tanh())


def test_parameters_that_only_start_equal_stay_apart(bundle, tmp_path):
    for name in "student", "teacher":
        save(Wrapper(name, network()), tmp_path / f"{name}.pt2", X)
    model = load(bundle(entries("student", "teacher")))
    student, teacher = Wrapper("student", network(seed=1)), Wrapper("teacher", network(seed=2))
    with pytest.raises(aotc.Error, match="missing: 'teacher"):
        model.load_weights(student.state_dict())
    model.load_weights(student.state_dict() | teacher.state_dict())
    assert_close(model.run("student", X), student(X))
    assert_close(model.run("teacher", X), teacher(X))


@pytest.mark.parametrize("archive", ["policy", "reference"])
def test_an_entry_may_keep_equal_weights_of_one_name_apart(archive, bundle, tmp_path):
    modules = {"policy": network(1), "reference": network(2)}
    for name in modules:
        save(network(), tmp_path / f"{name}.pt2", X)
    checkpoint = {f"{n}:{k}": v for n, x in modules.items() for k, v in x.state_dict().items()}
    text = entries("policy") + f'[entries.reference]\narchive = "{archive}.pt2"\n'
    with pytest.raises(aotc.Error, match="own-weights = true"):
        load(bundle(text)).load_weights(checkpoint)
    model = load(bundle(text + "own-weights = true\n"))
    model.load_weights(checkpoint)
    for name, module in modules.items():
        assert_close(model.run(name, X), module(X))


def test_different_weights_of_one_name_stay_apart(bundle, tmp_path):
    first, second = network(0), network(1)
    second[0].weight = first[0].weight
    save(first, tmp_path / "first.pt2", X)
    save(second, tmp_path / "second.pt2", X)
    model = load(bundle('weights = "external"\n' + entries("first", "second")))
    checkpoint = {
        key if key == "0.weight" else f"{name}:{key}": value.clone()
        for name, module in [("first", first), ("second", second)]
        for key, value in module.state_dict().items()
    }
    safetensors.torch.save_file(checkpoint, tmp_path / "both.safetensors")
    model.load_weights(tmp_path / "both.safetensors")
    assert_close(model.run("first", X), first(X))
    assert_close(model.run("second", X), second(X))


def test_weights_that_are_equal_by_chance_stay_apart(bundle, tmp_path):
    modules = {name: Wrapper(name, nn.LayerNorm(64)) for name in ["left", "right"]}
    for name, module in modules.items():
        save(module, tmp_path / f"{name}.pt2", X)
    model = load(bundle(entries(*modules)))
    nn.init.normal_(modules["right"].right.weight)
    model.load_weights(modules["left"].state_dict() | modules["right"].state_dict())
    for name, module in modules.items():
        assert_close(model.run(name, X), module(X))


class Reshaping(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = network()

    def forward(self, x, extra):
        y = self.body(x) + extra["more"][:, None, None]
        y = torch.cond(y.sum() > 0, lambda y: y.cumsum(0), lambda y: y / y.shape[0], (y,))
        return y.transpose(0, 1).reshape(-1, 64) * x.shape[1] ** 0.5, x.shape[0]


def test_a_call_takes_the_first_variant_that_fits(bundle, cli, tmp_path):
    def inputs(rows, columns):
        return torch.randn(rows, columns, 64), {"more": torch.randn(rows)}

    module, rows = Reshaping(), Dim("rows", min=1)
    sizes = {0: rows, 1: Dim("columns")}, {"more": {0: rows}}
    program = torch.export.export(module, inputs(3, 5), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "main.pt2")
    general = load(bundle(entries("main"))).info().weight_bytes
    path = bundle(
        entries("main") + "variants = [{x = [1, 1, 64]}, {extra.more = [4]}, {x = [-1, 7, -1]}]"
    )
    model = load(path)
    assert model.info().weight_bytes == general
    for size in [(1, 1), (1, 2), (4, 7), (4, 1), (2, 7), (3, 5)]:
        args = inputs(*size)
        assert_close(model(*args), module(*args))
    with pytest.raises(aotc.Error, match="extra.more"):
        model(torch.randn(4, 2, 64), {"more": torch.randn(5)})

    def symbols_at(size):
        report = cli("profile", path, f"--sizes=x={size}x64", "--calls=1", "--json").stdout
        extents = " ".join(kernel["extents"] for kernel in json.loads(report)["kernels"])
        return set(re.findall(r"s\d+", extents))

    own_rows, own_columns, _ = (
        d["expression"] for d in model.metadata()["entries"][0]["inputs"][0]["shape"]
    )
    assert symbols_at("1x1") == set()
    assert symbols_at("4x7") == {own_columns}
    assert symbols_at("2x7") == {own_rows}
    assert symbols_at("3x5") == {own_rows, own_columns}
    assert "variant   x: float32[1, 1, 64]; extra.more: float32[1]" in cli("inspect", path).stdout


def test_a_module_to_keep_in_float32_may_be_in_any_entry(bundle, tmp_path):
    modules = {name: Wrapper(name, network(seed)) for seed, name in enumerate(["rough", "exact"])}
    for name, module in modules.items():
        save(module, tmp_path / f"{name}.pt2", X)
    text = 'precision = "bfloat16"\n' + entries(*modules)
    model = load(bundle(text, "--keep-float32=exact"))
    assert_close(model.run("exact", X), modules["exact"](X))
    assert 1e-4 < (model.run("rough", X) - modules["rough"](X)).abs().max() < 1e-2
    bundle(text, "--keep-float32=other", fails="'other' matches no module")


def test_an_entry_with_sizes_takes_no_others(bundle, tmp_path):
    save(network(), tmp_path / "one.pt2", X)
    model = load(bundle(entries("one") + "sizes = {input = [1, 64]}"))
    assert_close(model(X[:1]), network()(X[:1]))
    with pytest.raises(aotc.Error, match="dimension 0 must be 1"):
        model(X)


@pytest.mark.parametrize(("first", "persistent"), [(0.0, False), (1.0, False), (1.0, True)])
def test_state_is_shared_only_where_the_manifest_says(bundle, tmp_path, first, persistent):
    for name in ["add", "also", "peek"]:
        save(Tally(name != "peek", first, persistent=persistent), tmp_path / f"{name}.pt2", X)
    one, zero = torch.ones(1, 64) / 64, torch.zeros(1, 64)

    def totals(model, names=("add", "also", "peek")):
        model.run("add", one)
        return [model.run(name, zero)[0].item() / 2 - first for name in names]

    model = load(bundle(entries("add", "also")))
    assert totals(model, ["add", "also"]) == [1, 0]
    assert [state["name"] for state in model.metadata()["state"]] == ["add:total", "also:total"]

    model = load(bundle('shared-state = "t*"\n' + entries("peek", "add", "also")))
    assert totals(model) == [1, 1, 1]
    assert totals(model.session()) == [1, 1, 1]
    assert totals(model) == [2, 2, 2]
    model.reset()
    assert_close(model.read("total"), torch.full((3,), first))

    own = 'shared-state = "total"\n'
    model = load(bundle(entries("add") + own + entries("also") + entries("peek") + own))
    assert totals(model) == [1, 0, 1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Tally(False, size=4), r"model.toml:5: .*'total' is f32\[4\] here, but f32\[3\] in 'add'"),
        (Tally(False, first=2.0), "model.toml:5: .*'total' does not start as it does in 'add'"),
        (Wrapper("inner", Tally(False)), "model.toml:2: 'total' matches no .* they write 'total'"),
    ],
)
def test_state_that_cannot_be_shared_is_refused(bundle, tmp_path, other, message):
    save(Tally(True), tmp_path / "add.pt2", X)
    save(other, tmp_path / "other.pt2", X)
    bundle('shared-state = ["total"]\n' + entries("add", "other"), fails=message)


def test_a_cache_of_zeros_is_not_stored(bundle, tmp_path):
    save(Tally(True, first=0.0, size=1 << 20), tmp_path / "add.pt2", X)
    assert bundle(entries("add")).stat().st_size < 1 << 17


@pytest.mark.parametrize("flags", [[], ["--format=unpacked"], ["--compress"]])
def test_extra_files_come_back(bundle, cli, tmp_path, flags):
    save(network(), tmp_path / "main.pt2", X)
    contents = {
        "Prompts/Grüße " + "x" * 80 + ".txt": "Grüße\r\n".encode(),
        "Prompts/deep/empty": b"",
        "manifest.txt": bytes(range(256)),
    }
    for name, data in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    bundle(
        'files = ["manifest.txt", "Prompts/"]\n' + entries("main"), "-o", tmp_path / "out", *flags
    )
    load(tmp_path / "out").save(tmp_path / "saved", "binary" if flags else "unpacked")
    for model in load(tmp_path / "out"), load(tmp_path / "saved"):
        assert {name: model.file(name) for name in model.files()} == contents
        assert_close(model(X), network()(X))
    assert "manifest.txt (256 B)" in cli("inspect", tmp_path / "out").stdout
    with pytest.raises(aotc.Error, match="no file 'vocab.txt'; expected one of"):
        model.file("vocab.txt")


def test_a_load_picks_its_rank(bundle, cli, tmp_path):
    shards = [network(seed) for seed in range(2)]
    for rank, module in enumerate(shards):
        save(module, tmp_path / f"{rank}.pt2", X)
    save(Function(torch.cos), tmp_path / "common.pt2", X, dynamic=False)
    own_kernels = kernels_in(bundle('[entries.main]\narchive = "0.pt2"\n' + entries("common")))
    path = bundle('[entries.main]\narchive = ["0.pt2", "1.pt2"]\n' + entries("common"))
    assert kernels_in(path) == own_kernels
    for rank, module in enumerate(shards):
        model = load(path, rank=rank)
        assert_close(model(X), module(X))
        assert_close(model.run("common", X), X.cos())
    np.save(tmp_path / "x.npy", X)
    cli("run", path, "--rank=1", "--inputs", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy")
    assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), shards[1](X))
    assert "cpu, rank 1" in cli("inspect", path).stdout
    with pytest.raises(aotc.Error, match="no shard for rank 2; it has the ranks 0 to 1"):
        load(path, rank=2)

    model.save(tmp_path / "copy.so")
    assert_close(load(tmp_path / "copy.so", rank=0)(X), shards[0](X))
    model.load_weights(shards[0].state_dict())
    assert_close(model(X), shards[0](X))
    with pytest.raises(aotc.Error, match="other devices or ranks"):
        model.save(tmp_path / "copy.so")


def test_each_entry_calls_its_own_foreign_operators(bundle, tmp_path):
    functions = {
        "up": lambda x: torch.linalg.eig(x[0].diag()).eigenvalues.real,
        "down": lambda x: torch.linalg.eigvals(x[1].diag()).real,
    }
    for name, function in functions.items():
        save(Function(function), tmp_path / f"{name}.pt2", X, dynamic=False)
    operators = torch.ops.aten.linalg_eig.default, torch.ops.aten.linalg_eigvals.default
    (tmp_path / "ops.txt").write_text("".join(f"{op._schema}\n" for op in operators))
    model = load(bundle('op-schema = "ops.txt"\n' + entries("up", "down")))
    assert len(model.metadata()["foreign_calls"]) >= 2
    for name, function in functions.items():
        assert_close(model.run(name, X), function(X))


def test_a_rebuild_compiles_only_if_the_code_would_change(bundle, tmp_path):
    def is_hit(text):
        bundle(text, "-v", env={"AOTC_CACHE_MIB": "64", "AOTC_CACHE_DIR": str(tmp_path / "cache")})
        return "cache hit" in bundle.log

    def write(*modules, note):
        for name, module in zip("ab", modules, strict=True):
            save(module, tmp_path / f"{name}.pt2", X)
        (tmp_path / "note").write_text(note)

    text = 'files = "note"\n' + entries("a", "b")
    write(network(0), network(0), note="old")
    assert not is_hit(text)
    first = (tmp_path / "model.so").read_bytes()
    assert is_hit(text) and "up to date" in bundle.log
    assert (tmp_path / "model.so").read_bytes() == first
    (tmp_path / "note").write_text("new")
    assert is_hit(text) and load(tmp_path / "model.so").file("note") == b"new"
    write(network(1), network(1), note="new")
    assert is_hit(text)
    assert_close(load(tmp_path / "model.so").run("b", X), network(1)(X))
    write(network(1), network(2), note="new")
    assert not is_hit(text), "the entries no longer share their weights"
    assert_close(load(tmp_path / "model.so").run("b", X), network(2)(X))
    assert not is_hit(text + "variants = {input = [2, 64]}")


def test_a_bundle_for_another_family_has_the_same_weights(bundle, tmp_path):
    for seed, name in enumerate("ab"):
        save(network(seed), tmp_path / f"{name}.pt2", X)
    weights = []
    for target in "x86-64-v3", "aarch64":
        bundle(entries("a", "b"), f"--target={target}", "--format=unpacked")
        weights.append((tmp_path / "model.aotc" / "weights.bin").read_bytes())
    assert weights[0] == weights[1]


def test_a_reader_of_a_buffer_that_another_entry_writes_must_share_it(bundle, tmp_path):
    for name, writes in ("add", True), ("get", False):
        save(Tally(writes), tmp_path / f"{name}.pt2", torch.ones(2))
    entries = '[entries.add]\narchive = "add.pt2"\n[entries.get]\narchive = "get.pt2"\n'
    bundle(entries, fails="it reads the buffer 'total', which 'add' writes")


class Recalling(nn.Module):
    def __init__(self, writes):
        super().__init__()
        self.writes, self.keys = writes, nn.Linear(4, 4, bias=False)
        self.register_buffer("memory", torch.zeros(4), persistent=False)

    def forward(self, x):
        return self.memory.copy_(x[0]) if self.writes else x * self.keys(self.memory)


def test_verify_tries_an_entry_on_state_that_is_not_blank(bundle, cli, tmp_path):
    for name, writes in ("encode", True), ("decode", False), ("other", False):
        save(Recalling(writes), tmp_path / f"{name}.pt2", torch.ones(2, 4))
    entries = "".join(f'[entries.{x}]\narchive = "{x}.pt2"\n' for x in ("encode", "decode"))
    path = bundle('shared-state = "memory"\nembed-test = true\n' + entries)
    cli("verify", path, "--against", tmp_path / "decode.pt2")
    cli("verify", path, "--against", tmp_path / "other.pt2", fails="output 'output_0'")


class Attending(nn.Module):
    def __init__(self, writes):
        super().__init__()
        self.writes, self.keys = writes, nn.Linear(4, 4, bias=False)
        self.register_buffer("memory", torch.zeros(6, 4), persistent=False)
        self.register_buffer("valid", torch.zeros(6, dtype=torch.bool), persistent=False)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64), persistent=False)

    def forward(self, x):
        if self.writes:
            self.valid.fill_(True)
            self.length.fill_(6)
            return self.memory.copy_(x[0])
        seen = self.valid & (torch.arange(6) < self.length)
        scores = (x @ self.keys(self.memory).T).masked_fill(~seen, -1e4)
        return scores.softmax(1) @ self.memory


def test_verify_sees_through_masks_and_excuses_only_the_entry_compared(bundle, cli, tmp_path):
    for name, writes in ("encode", True), ("decode", False), ("other", False):
        save(Attending(writes), tmp_path / f"{name}.pt2", torch.randn(6, 4))
    path = bundle('shared-state = "*"\nembed-test = true\n' + entries("encode", "decode"))
    cli("verify", path, "--against", tmp_path / "decode.pt2")
    cli("verify", path, "--against", tmp_path / "other.pt2", fails="output 'output_0'")

    model = load(path)
    model.load_weights({"decode:keys.weight": torch.randn(4, 4)})
    model.save(tmp_path / "new.so")
    cli("verify", tmp_path / "new.so", "--against", tmp_path / "encode.pt2", fails="other weights")
