"""What `torch.export` loses of a module is kept, or else refused."""

import collections
import dataclasses
import json
import warnings
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import aotc
from oracle import Function, assert_agrees, assert_close, check

ROWS = (({0: Dim("rows")},),)


def traced(function, *example, **options):
    module = function if isinstance(function, nn.Module) else Function(function)
    return aotc.compile(module, example, target="native", **options)


def archive_of(folder, module, *example, **options):
    torch.export.save(torch.export.export(module, example, **options), folder / "model.pt2")
    return folder / "model.pt2"


def test_one_tensor_may_be_the_example_of_several_inputs():
    x, y, z = torch.randn(3, 4).unbind()
    model = traced(lambda a, rest: a - 2 * rest["b"] + 5 * rest["c"], x, {"b": x, "c": x})
    assert_close(model(x, {"b": y, "c": z}), x - 2 * y + 5 * z)


def test_a_weight_may_be_the_example_of_an_input():
    linear, x = nn.Linear(4, 4), torch.randn(4, 4)
    assert_close(traced(linear, linear.weight)(x), linear(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_an_archive_traced_on_one_tensor_twice_takes_only_equal_inputs(dtype, tmp_path):
    x = torch.arange(4).to(dtype)
    model = aotc.compile(archive_of(tmp_path, Function(torch.maximum), x, x))
    assert_close(model(x.flip(0), x.flip(0)), x.flip(0))
    with pytest.raises(aotc.Error, match="must be equal, since the example had one tensor"):
        model(x, x.flip(0))


def test_an_archive_traced_on_its_own_buffer_takes_only_that(tmp_path):
    module = Function(lambda x: x - 2 * module.table)
    module.register_buffer("table", torch.randn(4))
    model = aotc.compile(archive_of(tmp_path, module, module.table))
    assert_close(model(module.table), module(module.table))
    with pytest.raises(aotc.Error, match="must be equal, since the example had one tensor"):
        model(torch.randn(4))


def test_an_unread_input_is_warned_of_if_there_is_no_example(capfd):
    x = torch.randn(4)
    program = torch.export.export(Function(torch.sub), (x, x))
    program.example_inputs = None
    aotc.compile(program)
    assert "the graph never reads 'args_0'" in capfd.readouterr().err


class Viewing(nn.Module):
    def __init__(self, is_buffer):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 4))
        if is_buffer:
            self.register_buffer("column", self.total[:, 1], persistent=False)
        else:
            self.column = self.total[:, 1]

    def forward(self, x):
        before = self.column * 1
        self.total.add_(x)
        return before, self.column * 2


@pytest.mark.parametrize("is_buffer", [False, True])
def test_a_view_that_the_module_keeps_sees_writes(is_buffer, tmp_path):
    calls = [(torch.randn(2, 4),) for _ in range(3)]
    assert_agrees(traced(Viewing(is_buffer), *calls[0]), Viewing(is_buffer), calls)
    with pytest.raises(aotc.Error, match="'total' is written, and shares memory with 'column'"):
        aotc.compile(archive_of(tmp_path, Viewing(is_buffer), *calls[0]))


@pytest.mark.parametrize("step", [lambda x: x.add_(1), lambda x: x.to(torch.float32)])
def test_an_attribute_keeps_its_offset_through_an_operator_that_returns_it(step):
    class Tail(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.arange(12.0))
            self.tail = self.whole[4:]

        def forward(self, x):
            return step(self.tail).as_strided((2,), (3,)) + x

    x = torch.zeros(2)
    assert_close(aotc.compile(Tail(), (x,))(x), Tail()(x))


def test_tracing_does_not_advance_an_attribute_that_is_written():
    module = Function(lambda x: x + module.steps.add_(1))
    module.steps = torch.zeros(2)
    model = traced(module, torch.zeros(2))
    assert [model(torch.zeros(2))[0] for _ in range(2)] == [1, 2] and not module.steps.any()


class Unembedding(nn.Module):
    def __init__(self, derive):
        super().__init__()
        self.table = nn.Embedding(9, 4)
        self.out = derive(self.table.weight.detach())

    def forward(self, ids):
        return self.table(ids) @ self.out


@pytest.mark.parametrize("from_archive", [False, True])
def test_a_view_of_a_parameter_follows_new_weights(from_archive, tmp_path):
    first, second = (Unembedding(lambda w: w[2:].t()) for _ in range(2))
    ids = torch.arange(5)
    model = aotc.compile(archive_of(tmp_path, first, ids)) if from_archive else traced(first, ids)
    assert_close(model(ids), first(ids))
    model.load_weights(second.state_dict())
    assert_close(model(ids), second(ids))


@pytest.mark.parametrize("from_archive", [False, True])
def test_a_view_of_a_parameter_with_gaps_is_refused_if_it_is_read(from_archive, tmp_path):
    class Halves(nn.Module):
        def __init__(self, name):
            super().__init__()
            whole = torch.randn(4, 8)
            self.left = nn.Parameter(whole[:, :4])
            self.name, self.view, self.rest = name, whole[1:, :4].t(), whole[:, 4:]

        def forward(self, x):
            return x @ self.left @ getattr(self, self.name)

    def build(module):
        return aotc.compile(archive_of(tmp_path, module, x)) if from_archive else traced(module, x)

    x, module = torch.randn(2, 4), Halves("rest")
    with pytest.raises(aotc.Error, match="'view' shares memory with 'left'"):
        build(Halves("view"))
    model = build(module)
    module.load_state_dict({"left": torch.randn(4, 4)})
    model.load_weights(module.state_dict())
    assert_close(model(x), module(x))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.register_buffer("total", torch.zeros(8))
        self.register_buffer("gate", torch.ones(8).expand(4, 8), persistent=False)
        self.start = torch.zeros(8).expand(4, 8)

    def forward(self, x):
        return self.norm(x) * self.gate + self.total.add_(x[0]) + self.start


def test_constants_are_not_tied_to_weights_that_are_equal_by_chance(tmp_path, capfd):
    x, other = torch.randn(4, 8), Gated()
    model = aotc.compile(archive_of(tmp_path, Gated(), x))
    assert "'gate' may have shared memory with 'norm.weight'" in capfd.readouterr().err
    other.norm.weight.data.normal_()
    other.norm.bias.data.normal_()
    model.load_weights(other.state_dict())
    assert_agrees(model, other, [(x,), (x,)])


class Partly(nn.Module):
    def __init__(self, written):
        super().__init__()
        self.written = written
        self.register_buffer("unrelated", torch.zeros(8))
        self.register_buffer("whole", torch.zeros(8), persistent=False)
        self.register_buffer("part", self.whole[2:6])

    def forward(self, x):
        getattr(self, self.written).add_(x)
        return self.whole * 2, self.part * 2


@pytest.mark.parametrize("written", ["whole", "part"])
def test_a_buffer_that_is_part_of_a_constant_is_refused(written, tmp_path):
    x = torch.ones(())
    with pytest.raises(aotc.Error, match=f"'{written}' is written, and shares memory"):
        aotc.compile(archive_of(tmp_path, Partly(written), x))
    with pytest.raises(aotc.Error, match="'whole' shares memory with 'part'"):
        traced(Partly("unrelated"), x)


def test_a_copy_of_a_parameter_does_not_follow_it():
    module, ids = Unembedding(lambda w: w.t().clone()), torch.arange(5)
    model = traced(module, ids)
    module.load_state_dict({"table.weight": torch.randn(9, 4)})
    model.load_weights(module.state_dict())
    assert_close(model(ids), module(ids))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_lazily_negated_buffer_keeps_its_sign(persistent):
    module = Function(lambda x: x * module.table)
    table = torch.randn(8, dtype=torch.complex64).conj().imag
    module.register_buffer("table", table, persistent=persistent)
    x = torch.randn(8)
    assert_close(traced(module, x)(x), x * table)


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (lambda x: x if x.shape[0] == 1 else x - x.mean(0), 1),
        (lambda x: x.std(0) if x.size(0) > 1 else x[0], 1),
        (lambda x: x.mean(0) if x.numel() else x.new_zeros(3), 0),
        (lambda x: x.sum(0) / max(x.shape[0], 1), 0),
        (lambda x: x.new_zeros(3) if x.shape == (0, 3) else x.mean(0), 0),
    ],
)
def test_a_size_at_which_python_would_branch_otherwise_is_refused(function, size):
    model = traced(function, torch.zeros(4, 3), dynamic_shapes=ROWS)
    assert_agrees(model, function, [(torch.randn(2, 3),)])
    with pytest.raises(aotc.Error, match=rf"test_tracing.py:\d+, .* args_0.size\(0\) is {size}"):
        model(torch.randn(size, 3))


def test_a_shortcut_for_one_row_leaves_that_size_open():
    def running_total(x):
        return x.cumsum(0) if x.shape[0] > 1 else x + 0

    model = traced(running_total, torch.randn(4, 3), dynamic_shapes=ROWS)
    assert_agrees(model, running_total, [(torch.randn(n, 3),) for n in (0, 1, 5)])


def test_an_extremum_of_a_size_holds_at_zero_and_one():
    def scaled(x):
        return x.sum(0) + 6 / torch.sym_max(x.shape[0], 2)

    check(scaled, *[(torch.randn(n, 3),) for n in (4, 1, 0)], dynamic=["n."])


def rewritten(path, change):
    """A compressed copy of the archive, whose program has been through `change`."""
    copy = path.with_name("copy.pt2")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            is_program = name.endswith("models/model.json")
            data = old.read(name)
            new.writestr(name, json.dumps(change(json.loads(data))) if is_program else data)
    return copy


def test_an_archive_without_guards_is_refused_where_tracing_could_assume_anything(tmp_path):
    def without_guards(function, size):
        shapes = (({0: size},),)
        path = archive_of(tmp_path, Function(function), torch.ones(4), dynamic_shapes=shapes)
        return aotc.compile(rewritten(path, lambda program: program | {"guards_code": None}))

    assert_close(without_guards(torch.neg, Dim("rows"))(torch.ones(3)), -torch.ones(3))
    with pytest.raises(aotc.Error, match="export again with torch 2"):
        without_guards(lambda x: x if x.shape[0] % 2 else -x, Dim.AUTO)


def test_two_named_sizes_without_guards_are_warned_of(cli, tmp_path):
    shapes = (({0: Dim("rows"), 1: Dim("columns")},),)
    path = archive_of(tmp_path, Function(torch.neg), torch.ones(4, 5), dynamic_shapes=shapes)
    old = rewritten(path, lambda program: program | {"guards_code": None})
    assert ["stores no guards" in cli("export", x).stderr for x in (path, old)] == [False, True]


class Tempered(nn.Module):
    def forward(self, x, temperature=1.0, mask=None, dim=-1):
        return (x / temperature).sum(dim)


def test_an_argument_may_be_omitted_only_if_its_default_was_traced(tmp_path):
    x = torch.randn(2, 3)
    given = {"temperature": 1.0, "mask": None, "dim": None}
    aotc.compile(Tempered(), (x,), given, output=tmp_path / "model.so")
    model = aotc.CompiledArtifact.load(tmp_path / "model.so")
    assert_close(model(x, dim=None), x.sum())
    with pytest.raises(aotc.Error, match="'dim' is missing, and must be None"):
        model(x)
    # An archive does not say what the defaults are.
    model = aotc.compile(archive_of(tmp_path, Tempered(), x, 0.5, None))
    assert_close(model(x, 0.5), Tempered()(x, 0.5))
    with pytest.raises(aotc.Error, match=r"'temperature' is missing, and must be 0\.5"):
        model(x)


@dataclasses.dataclass
class Sample:
    values: torch.Tensor
    weights: torch.Tensor | None = None


torch.export.register_dataclass(Sample, serialized_type_name="test_tracing.Sample")
Span = collections.namedtuple("Span", "start stop")


def test_a_field_that_was_none_must_stay_so():
    x = torch.randn(3)
    model = traced(lambda sample: sample.values + 1, Sample(x))
    assert_close(model(Sample(x)), x + 1)
    with pytest.raises(aotc.Error, match="the field 'weights' was None at export"):
        model(Sample(x, x))


def test_tuple_keys_and_named_tuples_are_matched_by_name():
    a, b = torch.randn(2, 3)
    first, second = ("a", "b"), ("c", "d")
    model = traced(lambda x: {first: x[first] - x[second]}, {first: a, second: b})
    assert_close(model({second: b, first: a})[first], a - b)

    model = traced(lambda span: span.stop - span.start, Span(a, b))
    assert_close(model(collections.namedtuple("Other", "stop start")(b, a)), b - a)
    with pytest.raises(aotc.Error, match="keys"):
        model(collections.namedtuple("Other", "start step")(a, b))


def test_paths_that_are_spelled_alike_get_names_of_their_own():
    model = traced(lambda x: {"a.b": x + 1, "a": {"b": x * 2}, "a.b_2": -x}, torch.ones(2))
    names = [port["name"] for port in model.metadata()["entries"][0]["outputs"]]
    assert names == ["a.b", "a.b_3", "a.b_2"]


def test_training_mode_is_warned_of_where_it_matters():
    with pytest.warns(UserWarning, match=r"'1' \(Dropout\) is in training mode"):
        traced(nn.Sequential(nn.Linear(2, 2), nn.Dropout()), torch.ones(2))
    with warnings.catch_warnings(record=True) as warned:
        traced(nn.Linear(2, 2), torch.ones(2))
        traced(nn.Dropout().eval(), torch.ones(2))
    assert not [x for x in warned if "training" in str(x.message)]


@pytest.mark.parametrize(
    ("module", "count"),
    [
        (nn.Sequential(nn.Dropout(), nn.Dropout()), 1),
        (nn.BatchNorm1d(3), 1),
        (nn.BatchNorm1d(3).eval(), 0),
        (nn.BatchNorm1d(3, track_running_stats=False).eval(), 0),
        (nn.Dropout(0.0), 0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*training mode")
def test_the_compiler_warns_of_training_mode_unless_python_could(module, count, capfd):
    aotc.compile(torch.export.export(module, (torch.randn(2, 3),)), target="native")
    assert capfd.readouterr().err.count("is in training mode") == count
    traced(module, torch.randn(2, 3))
    assert "training mode" not in capfd.readouterr().err


def test_tensors_of_sizes_and_questions_about_dtypes():
    def program(x):
        wide = torch.promote_types(x.dtype, torch.result_type(x, 1.5))
        return x.to(wide).sum() * torch.tensor([x.shape[0], x.shape[1]])

    check(program, *[(torch.arange(n * 3).view(n, 3),) for n in (4, 7)], dynamic=["n."])


def test_a_power_of_a_size_is_rounded_as_in_python():
    exponents = [1 / 3, 0.25, 2 / 3, -0.5, -0.3, 1.5, 2.2, 3.0, -2]
    model = aotc.compile(
        Function(lambda x: [x.shape[0] ** n for n in exponents]),
        (torch.ones(5),),
        dynamic_shapes=ROWS,
    )
    for size in [*range(1, 130), 216, 343, 1000, 4096]:
        assert [float(y) for y in model(torch.ones(size))] == [size**n for n in exponents]


def test_a_bare_squeeze_at_a_batch_of_one():
    weight = torch.randn(3, 8)
    calls = [(torch.randn(n, 8, 1),) for n in (4, 1)]
    check(lambda x: F.linear(x.squeeze(), weight).softmax(-1).view(-1, 3), *calls, dynamic=["n.."])
    for rest in (lambda y: y, lambda y: y.softmax(0).view(-1), lambda y: y.view(y.size(0), -1)):
        model = check(lambda x, rest=rest: rest(x.squeeze() + 1), calls[0], dynamic=["n.."])
        with pytest.raises(aotc.Error, match="squeeze would drop"):
            model(*calls[1])


@pytest.mark.parametrize(
    ("rest", "shape"),
    [
        (lambda y: y.sum() / y.size(0), (8, 1)),
        (lambda y: (y * y.shape[0] ** -0.5).view(-1, 8), (8, 1)),
        (lambda y: y.sum() + torch.ones(len(y.shape) + y.size(0)).sum(), (8, 1)),
        (lambda y: y.sum() / y.size(1), (8, 5, 1)),
    ],
)
def test_a_size_read_after_a_bare_squeeze_keeps_its_check(rest, shape):
    dynamic = ["n" + "." * len(shape)]
    model = check(lambda x: rest(x.squeeze()), (torch.randn(4, *shape),), dynamic=dynamic)
    with pytest.raises(aotc.Error, match="squeeze would drop"):
        model(torch.randn(1, *shape))


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        (torch.cdist, [(4, 8), (3, 8)]),
        (lambda x, grid: F.grid_sample(x, grid, align_corners=False), [(1, 2, 4, 4), (1, 3, 3, 2)]),
        (lambda x, y: torch.cdist(x, y.bfloat16()), [(4, 8), (3, 8)]),
    ],
)
def test_autocast_shows_without_a_product(program, shapes):
    args = torch.randn(shapes[0]).bfloat16(), torch.randn(shapes[1])
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(traced(program, *args)(*args), program(*args))


@pytest.mark.parametrize("is_region", [False, True])
def test_autocast_widens_and_narrows(is_region):
    def program(image, kernel, grid, codes):
        features = F.conv2d(image, kernel)
        warped = F.grid_sample(features, grid, align_corners=False)
        return warped, torch.cdist(features.flatten(2), codes), F.linear(warped, codes[0, :, :5])

    autocast = torch.autocast("cpu", torch.bfloat16)
    args = [torch.randn(s) for s in [(1, 3, 4, 4), (4, 3, 1, 1), (1, 5, 5, 2), (1, 2, 16)]]
    model = traced(autocast(program), *args) if is_region else autocast(traced)(program, *args)
    assert_close(model(*args), autocast(program)(*args), rtol=2e-2, atol=5e-2)


@pytest.mark.parametrize("entry", ["weight_0", "model.json"])
def test_a_changed_bit_in_an_archive_is_found(entry, cli, tmp_path):
    path = archive_of(tmp_path, nn.Linear(700, 700), torch.ones(700))
    data = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        found = next(x for x in archive.infolist() if x.filename.endswith(entry))
    data[found.header_offset + found.file_size - 9] ^= 1
    path.write_bytes(data)
    cli("export", path, fails=f"{entry}' is damaged")


def test_json_that_expands_out_of_proportion_is_refused(cli, tmp_path):
    path = archive_of(tmp_path, nn.ReLU(), torch.ones(2))
    padded = rewritten(path, lambda program: program | {"padding": [0] * 2_000_000})
    cli("export", padded, fails="its JSON has more than")
