"""What `torch.export` loses of a module is kept, or else refused."""

import collections
import dataclasses
import json
import threading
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
        (lambda x: x - x.mean(0) if x.shape[0] > 1.0 else x, 1),
        (lambda x: x - x.mean(0) if x.shape[0] / 2 > 0.5 else x, 1),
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


BOTH = (({0: Dim("rows"), 1: Dim("columns")},),)


@pytest.mark.parametrize(
    ("function", "taken", "refused"),
    [
        (lambda x: x * 2 if x.size(0) == 1 and x.size(1) == 1 else x + 0, [(1, 5), (3, 1)], (1, 1)),
        (lambda x: x * 2 if x.size(0) == 1 and x.size(1) > 99 else x + 0, [(3, 100)], (1, 100)),
        (
            lambda x: x * 2 if x.size(0) == 1 and x.size(1) > 9999 else x + 0,
            [(1, 9999)],
            (1, 10000),
        ),
        (lambda x: x.sum(1) if x.size(0) > 1 else x[:, :50].sum(1), [(3, 60)], (1, 60)),
        (lambda x: x + 0 if x.size(0) > 1 else x.tril(20), [(3, 60)], (1, 60)),
        (lambda x: x / x.size(1) if x.size(0) == 1 else x / 5, [(3, 6)], (1, 6)),
        (
            lambda x: x.cumsum(0) if x.size(0) > 1 or x.size(1) < 0 else x + 0,
            [(1, 9), (1, 1)],
            None,
        ),
        (lambda x: x.clone() if x.size(0) == 1 and x.size(1) > 99 else x + 0, [(1, 100)], None),
    ],
)
def test_a_shortcut_must_hold_at_the_other_sizes_too(function, taken, refused):
    model = traced(function, torch.randn(4, 5), dynamic_shapes=BOTH)
    assert_agrees(model, function, [(torch.randn(shape),) for shape in taken])
    if refused:
        with pytest.raises(aotc.Error, match="the traced branch"):
            model(torch.randn(refused))


@pytest.mark.parametrize(
    ("function", "example", "size", "other"),
    [
        (lambda x, m: x if len_is_one(x) else x * m, torch.ones(3).long(), None, torch.arange(3)),
        (lambda x, m: x if len_is_one(x) else x * m, torch.tensor(True), None, torch.tensor(False)),
        (lambda x, s: x if len_is_one(x) else x * s.sign(), torch.ones(3), None, -torch.ones(3)),
        (lambda x, n: x * n if len_is_one(x) else x * 3, 3, Dim.DYNAMIC, 5),
    ],
)
def test_a_shortcut_must_hold_for_other_inputs_too(function, example, size, other):
    model = traced(function, torch.randn(4, 3), example, dynamic_shapes=((ROWS[0][0], size),))
    assert_agrees(model, function, [(torch.randn(2, 3), other)])
    with pytest.raises(aotc.Error, match="the traced branch"):
        model(torch.randn(1, 3), other)


@pytest.mark.parametrize(
    ("rest", "draft"),
    [
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), False),
        (torch.no_grad()(lambda x: x[x > 0].sum() * x.amax().item()), False),
        (lambda x: x * 2 if x.abs().sum() > 0 else x + 0, True),
    ],
)
@pytest.mark.filterwarnings("ignore:draft tracing assumed")
def test_a_shortcut_leaves_a_size_open_where_the_rest_depends_on_data(rest, draft):
    def program(x):
        return rest(x + 0 if len_is_one(x) else x.cumsum(0))

    model = traced(program, torch.randn(4, 5), dynamic_shapes=BOTH, draft=draft)
    assert_agrees(model, program, [(torch.randn(1, 7),)])


def len_is_one(x):
    return x.size(0) == 1


@pytest.mark.filterwarnings("ignore:.*weight_norm", "ignore:The tensor attribute")
def test_a_module_that_cannot_be_copied_is_tried_and_left_as_it_was():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.lock = nn.utils.weight_norm(nn.Linear(3, 3)), threading.Lock()
            self.register_buffer("calls", torch.zeros(()))
            self.sizes = collections.Counter()

        def forward(self, x):
            self.calls += 1
            if len_is_one(x):
                self.sizes["one"] += 1
                return self.linear(x[0])[None] + self.calls
            return self.linear(x) + self.calls

    module, x = Counting(), torch.randn(1, 3)
    model = traced(module, torch.randn(4, 3), dynamic_shapes=ROWS[0])
    assert module.calls == 0 and not module.sizes
    assert_close(model(x), module(x).detach())


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "t5"])
def test_transformers_run_at_a_batch_and_length_of_one(family):
    import transformers

    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    widths = {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 1, "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(family, **sizes, **widths, use_cache=False)
    module = transformers.AutoModel.from_config(config).eval()

    def call(*shape):
        names = ["input_ids", "decoder_input_ids"] if family == "t5" else ["input_ids"]
        ids = {name: torch.randint(32, shape) for name in names}
        return ids | {"attention_mask": torch.ones(shape, dtype=torch.long)}

    shapes = {name: {0: Dim.AUTO, 1: Dim.AUTO} for name in call(2, 6)}
    model = aotc.compile(module, (), call(2, 6), dynamic_shapes=shapes, target="native")
    for given in (call(1, 5), call(2, 1), call(1, 1)):
        assert_close(model(**given)[0], module(**given)[0].detach(), rtol=1e-4, atol=1e-4)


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
    path = archive_of(tmp_path, Function(torch.neg), torch.ones(4, 5), dynamic_shapes=BOTH)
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


class Adjusted(nn.Module):
    def forward(self, x, flip=(0,), skip=(), scale=1, clip=2, mask=None, **rest):
        x = x.flip(flip + skip) * scale + (rest.get("shift", 1) or 0)
        return x if clip is None else x.clamp(max=clip)


def test_defaults_are_known_for_containers_and_equal_numbers():
    x, given = torch.randn(4), {"skip": (), "scale": 1.0, "mask": None}
    assert_close(aotc.compile(Adjusted(), (x, (0,)), given)(x), Adjusted()(x))


@pytest.mark.parametrize("given", [{"flip": ()}, {"shift": None}, {"scale": 1.0}, {"clip": None}])
def test_what_is_not_the_default_must_be_given(given):
    x = torch.arange(4)  # With integers, a scale of 1.0 is not one of 1.
    model = aotc.compile(Adjusted(), (x,), given)
    assert_close(model(x, **given), Adjusted()(x, **given))
    with pytest.raises(aotc.Error, match=f"'{next(iter(given))}' is missing"):
        model(x)


def test_a_program_has_the_defaults_of_its_class():
    x, given = torch.randn(4), {"flip": (0,), "scale": 1, "clip": None, "mask": None}
    model = aotc.compile(torch.export.export(Adjusted(), (x,), given))
    assert_close(model(x, clip=None), Adjusted()(x, clip=None))
    with pytest.raises(aotc.Error, match="'clip' is missing"):
        model(x)


def test_none_must_be_given_in_a_dictionary_and_among_the_rest():
    x = torch.randn(4)
    model = traced(lambda d, k=2: d["x"] * (d.get("k", 3) or k or 1), {"x": x, "k": None}, None)
    assert_close(model({"x": x, "k": None}, None), x)
    with pytest.raises(aotc.Error, match="got keys"):
        model({"x": x}, None)
    with pytest.raises(aotc.Error, match="'args_1' is missing"):
        model({"x": x, "k": None})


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


def test_two_dynamic_sizes_may_be_squeezed_apart_but_not_together():
    def program(x):
        y = x.squeeze()
        return y.reshape(x.shape) + (y.dim() == 0)

    model = traced(program, torch.randn(4, 5), dynamic_shapes=BOTH)
    assert_agrees(model, program, [(torch.randn(1, 3),), (torch.randn(3, 1),)])
    with pytest.raises(aotc.Error, match="squeeze would drop"):
        model(torch.randn(1, 1))


def with_rows(y):
    return y.unsqueeze(0) if y.dim() == 1 else y


@pytest.mark.parametrize(
    ("function", "is_taken"),
    [
        (lambda x: x.squeeze().view(x.size(0), -1) * 2, True),
        (lambda x: x.squeeze() + x[..., 0], True),
        (lambda x: with_rows(x.squeeze()) * 2, True),
        (lambda x: x.squeeze(0) + x, True),
        (lambda x: x.squeeze() * 2, False),
        (lambda x: x.squeeze((0, -1)).softmax(0).view(-1), False),
        (lambda x: (y := x.squeeze()).sum() / y.size(0), False),
        (lambda x: ((y := x.squeeze()) * y.size(0) ** -0.5).view(-1, 8), False),
    ],
)
def test_a_module_is_squeezed_at_a_batch_of_one_if_the_result_is_the_same(function, is_taken):
    model = traced(function, torch.randn(4, 8, 1), dynamic_shapes=ROWS)
    assert_agrees(model, function, [(torch.randn(n, 8, 1),) for n in (3, 1 if is_taken else 2)])
    if not is_taken:
        with pytest.raises(aotc.Error, match="squeeze would drop"):
            model(torch.randn(1, 8, 1))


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
