"""Operators that are called through `torch.ops`, in this process."""

import gc
import re
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.library import Library, register_fake

import aotc
from oracle import assert_agrees, assert_close, export

LIBRARY = Library("foreign", "FRAGMENT")
#: For each call of an operator, the address and the strides of each of its tensors.
SEEN = []


def operator(schema, fake=None, tags=()):
    """Defines an operator that records what it is given. By default it is its own fake."""

    def define(function):
        name = LIBRARY.define(schema, tags=tags)

        def recorded(*args, **kwargs):
            SEEN.append([(x.data_ptr(), x.stride()) for x in args if torch.is_tensor(x)])
            return function(*args, **kwargs)

        LIBRARY.impl(name, recorded, "CPU")
        register_fake(f"foreign::{name}", fake or function, lib=LIBRARY)
        return getattr(torch.ops.foreign, name).default

    return define


def doubled(x):
    return (x * 2).contiguous()


TAGS = {
    "untagged": (),
    "exact": (torch.Tag.needs_exact_strides,),
    "contiguous": (torch.Tag.needs_contiguous_strides,),
    "order": (torch.Tag.needs_fixed_stride_order,),
    "flexible": (torch.Tag.flexible_layout,),
}
READS = {k: operator(f"read_{k}(Tensor x) -> Tensor", tags=v)(doubled) for k, v in TAGS.items()}


def add_positions(x):
    x += torch.arange(x.numel()).view(x.shape)


WRITES = {
    k: operator(f"write_{k}(Tensor(a!) x) -> ()", lambda x: None, v)(add_positions)
    for k, v in TAGS.items()
}
bump = WRITES["untagged"]


@operator("rotate(Tensor(a!) q, Tensor(b!) k, Tensor v) -> Tensor", lambda q, k, v: v.sum())
def rotate(q, k, v):
    q.mul_(2).add_(v)
    k.sub_(q)
    return v.sum()


FORMS = ["direct", "v1", "v2"]


def compiled(program, *example, form="direct", dynamic=None, **options):
    exported = export(program, example, dynamic)
    if form != "direct":
        v2 = form == "v2"
        with (
            torch._export.config.patch(enable_auto_functionalized_v2_for_export=v2),
            torch._inductor.config.patch(enable_auto_functionalized_v2=v2),
        ):
            exported = exported.run_decompositions({})
        wrappers = set(re.findall(r"auto_functionalized(_v2)?\(", exported.graph_module.code))
        assert wrappers <= {"_v2" if v2 else ""}
    return aotc.compile(exported, target="native", allow_fallback=True, **options)


def check(program, *example, others=(), **options):
    model = compiled(program, *example, **options)
    assert_agrees(model, program, [example, *others])
    SEEN.clear()
    return model


def copied_bytes(model):
    return sum(call["copied_bytes"] for call in model.metadata()["foreign_calls"])


class Views(torch.nn.Module):
    """Calls an operator on tensors that aotc would not itself lay out as eager does."""

    def __init__(self, op):
        super().__init__()
        self.op = op
        self.conv = torch.nn.Conv2d(3, 8, 1)

    def forward(self, x):
        y = self.conv(x)  # Channels-last in aotc.
        views = [y, (x + 1).permute(0, 2, 3, 1), y[:, 2:5, ::2], x[..., 1:3], x.flip(3)]
        return [self.op(view) for view in views], y


@pytest.mark.parametrize("ops", [READS, WRITES], ids=["read", "written"])
@pytest.mark.parametrize("tag", TAGS)
def test_an_operator_gets_the_strides_that_its_tag_asks_for(tag, ops):
    module, x = Views(ops[tag]), torch.randn(2, 3, 4, 5)
    model = check(module, x)
    with torch.no_grad():
        module(x.clone())
    eager = [call[0][1] for call in SEEN]
    SEEN.clear()
    model(x)
    ours = [call[0][1] for call in SEEN]

    assert eager == [(160, 20, 5, 1), (60, 5, 1, 20), (160, 20, 10, 1), *[(60, 20, 5, 1)] * 2]
    if tag == "contiguous":
        assert ours == [(160, 20, 5, 1), (60, 15, 3, 1), (30, 10, 5, 1), (24, 8, 2, 1), eager[4]]
    elif tag == "order":
        assert [np.argsort(s).tolist() for s in ours] == [np.argsort(s).tolist() for s in eager]
    elif tag == "flexible":
        assert ours[0] == (160, 1, 40, 8)
        assert SEEN[3] == [(x[..., 1:3].data_ptr(), eager[3])]
    else:
        assert ours == eager


def test_exact_strides_hold_at_other_sizes_and_for_overlapping_views():
    def program(x):
        y = x.t() + 1
        views = [y[1:], y[:, :1].expand(-1, 3), x.t().contiguous().t().unfold(1, 2, 1), y[:, None]]
        return [READS["exact"](view) for view in views]

    model = check(program, torch.randn(5, 4), dynamic=["n."], others=[(torch.randn(1, 4),)])
    x = torch.randn(7, 4)
    assert_close(model(x), program(x))
    assert [call[0][1] for call in SEEN[:4]] == [call[0][1] for call in SEEN[4:]]


def test_slices_of_one_product_are_passed_where_they_lie():
    linear = torch.nn.Linear(8, 24)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = linear

        def forward(self, x):
            return [READS["exact"](part.view(3, 2, 4)) for part in self.linear(x).split(8, -1)]

    model = check(Model(), torch.randn(3, 8))
    model(torch.randn(3, 8))
    assert [(call[0][0] - SEEN[0][0][0], call[0][1]) for call in SEEN] == [
        (offset, (24, 4, 1)) for offset in (0, 32, 64)
    ]
    assert copied_bytes(model) == 0


@pytest.mark.parametrize("form", FORMS)
def test_an_input_is_written_with_no_clone(form):
    def program(x):
        before = x.sin()
        bump(x)
        bump(x[1])
        return before * x

    model = check(program, torch.randn(3, 4), form=form)
    x = torch.randn(3, 4)
    model(x)
    assert [[(x.data_ptr(), (4, 1))], [(x[1].data_ptr(), (1,))]] == SEEN
    assert copied_bytes(model) == 0


@pytest.mark.parametrize("form", FORMS)
def test_two_slices_are_written_beside_a_third_with_no_clone(form):
    def program(qkv):
        q, k, v = (part.view(3, 2, 2) for part in qkv.split(4, -1))
        return rotate(q, k, v), q * k

    model = check(program, torch.randn(3, 12), form=form)
    qkv = torch.randn(3, 12)
    model(qkv)
    assert [[(qkv.data_ptr() + offset, (12, 2, 1)) for offset in (0, 16, 32)]] == SEEN
    assert copied_bytes(model) == 0


@pytest.mark.parametrize("form", FORMS)
def test_state_is_written_with_no_clone(form):
    class Cache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(4, 3))

        def forward(self, x):
            self.cache[0] = x
            bump(self.cache)
            return self.cache.sum(0)

    x = torch.randn(3)
    assert copied_bytes(check(Cache(), x, others=[(x,)], form=form)) == 0


@pytest.mark.parametrize("form", FORMS)
def test_a_clone_that_is_needed_stays_and_is_reported(form, tmp_path, cli):
    def program(x):
        y = x.clone()
        bump(y)
        return x + y

    model = check(program, torch.randn(3, 4), form=form, output=tmp_path / "model.so")
    assert copied_bytes(model) == 48
    report = cli("inspect", tmp_path / "model.so").stdout
    assert "foreign::write_untagged(Tensor(a!) x) -> ()" in report
    assert re.search(r"48 bytes copied, at \w+\.py:\d+", report)


def test_a_write_to_a_forced_copy_is_copied_back():
    def program(x):
        WRITES["contiguous"](x[:, ::2])
        return x + 1

    assert copied_bytes(check(program, torch.randn(3, 4))) == 2 * 24


def test_overlapping_operands_see_each_others_writes():
    def program(x):
        y = x * 2
        return rotate(y[0], y[1], y[1]), rotate(y, y, x), y

    check(program, torch.randn(2, 3))


def test_operators_run_in_branches_and_loops():
    def program(x):
        def step(n, y):
            y = y.clone()
            bump(y)
            return n + 1, READS["exact"](y)

        y = torch.cond(x.sum() > 0, READS["exact"], torch.sin, (x,))
        return torch.while_loop(lambda n, y: n < 3, step, (torch.tensor(0), y))[1]

    check(program, torch.ones(2, 3), others=[(-torch.ones(2, 3),)])


def test_a_loop_that_starts_from_a_reshaped_result_gives_its_own_shape():
    def program(x):
        start = torch.tensor(0), READS["exact"](x).view(6)
        return torch.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y + 1), start)[1]

    check(program, torch.randn(2, 3))


def test_a_scatter_into_a_reshaped_result_gives_its_own_shape():
    def program(x, places):
        return READS["exact"](x).view(6).index_put((places,), x[0, :2])

    check(program, torch.randn(2, 3), torch.tensor([4, 1]))


LOG = []


@torch.library.custom_op("foreign::note", mutates_args=())
def note(x: torch.Tensor, label: str, times: int = 1) -> None:
    LOG.extend([(label, x.sum().item())] * times)


note.register_fake(lambda x, label, times=1: None)
torch._higher_order_ops.effects._register_effectful_op(
    torch.ops.foreign.note.default, torch._higher_order_ops.effects._EffectType.ORDERED
)


@pytest.mark.parametrize("form", ["direct", "v2"])
def test_effects_keep_their_order_and_are_never_merged(form):
    def program(x):
        y = x + 1
        note(y, "b")
        note(x, "a", 2)
        note(y, "b")
        return x * 2

    model = compiled(program, torch.ones(2), form=form)
    LOG.clear()
    model(torch.zeros(2))
    assert LOG == [("b", 2), ("a", 0), ("a", 0), ("b", 2)]


def test_arguments_of_every_kind_arrive():
    got = []
    schema = (
        "kinds(Tensor?[] xs, SymInt n, float f, bool b, Scalar z, ScalarType t, Device d, "
        "MemoryFormat m, int[2] pair=3, str s='a, b', *, float[]? fs=None) -> Tensor"
    )

    @operator(schema, lambda xs, *args, **kwargs: torch.empty(1))
    def kinds(xs, *args, **kwargs):
        got.append(([x if x is None else x.tolist() for x in xs], args, kwargs))
        return torch.ones(1)

    def program(x):
        constants = (2, True, 1j, torch.complex64, x.device, torch.channels_last)
        return kinds([x, None], x.shape[0] + 1, *constants, fs=[0.5, float("inf")])

    check(program, torch.ones(2), dynamic=["n"], others=[(torch.zeros(3),)])
    assert got[2] == got[3]
    assert got[2][1][:2] == (4, 2.0)


def fake_positives(x):
    context = torch.library.get_ctx()
    count = context.new_dynamic_size()
    return x.new_empty(count, 2), [x.new_empty(count)], context.new_dynamic_size()


@operator("positives(Tensor x) -> (Tensor, Tensor[], SymInt)", fake_positives)
def positives(x):
    kept = x[x > 0]
    return torch.stack([kept, -kept], 1), [kept + 1], x.numel() - kept.numel()


def test_sizes_and_numbers_may_depend_on_data():
    def program(x):
        pairs, (more,), others = positives(x)
        return pairs, pairs.sum(1) + more, x * others

    check(program, torch.tensor([1.0, -2, 3]), others=[(-torch.ones(3),), (torch.ones(3),)])


def test_a_result_is_used_where_the_operator_made_it():
    made = []

    @operator("fresh(Tensor x) -> Tensor", torch.empty_like)
    def fresh(x):
        result = x + 1
        made.append((result.data_ptr(), weakref.ref(result.untyped_storage())))
        return result

    model = compiled(lambda x: fresh(fresh(x)), torch.zeros(64))
    SEEN.clear()
    y = model(torch.ones(64))
    assert SEEN[1][0][0] == made[0][0]
    assert y.data_ptr() == made[1][0]
    del model
    gc.collect()
    assert made[0][1]() is None
    assert y.tolist() == [3] * 64
    del y
    assert made[1][1]() is None


def test_a_result_that_the_operator_keeps_is_not_written():
    table = torch.arange(128.0).view(16, 8)
    whole = operator("whole(Tensor x) -> Tensor", lambda x: x.new_empty(16, 8))(lambda x: table)
    rows = operator("rows(Tensor x) -> Tensor", lambda x: x.new_empty(8, 8).t())(
        lambda x: table[8:].t()
    )

    def program(x):
        return whole(x), READS["exact"](rows(x) + x) + 1

    model, x = compiled(program, torch.zeros(8, 8)), torch.randn(8, 8)
    for _ in range(2):
        results = model(x)
        assert_close(results[1], program(x)[1])
        results[0].zero_()
        assert table.flatten().tolist() == list(range(128))


def test_an_argument_that_the_operator_keeps_stays_as_it_was():
    kept = []

    @operator("keep(Tensor x) -> Tensor", torch.empty_like)
    def keep(x):
        kept.append(x[1:])
        return x * 2

    model = compiled(lambda x: keep(x + 1) + 1, torch.zeros(8, 8))
    inputs = [torch.randn(8, 8) for _ in range(3)]
    kept.clear()
    for x in inputs:
        assert_close(model(x), (x + 1) * 2 + 1)
    assert_close(kept, [x[1:] + 1 for x in inputs])


def test_a_result_that_is_secretly_an_argument_is_copied():
    same = operator("same(Tensor x) -> Tensor", torch.empty_like)(lambda x: x.view(x.shape))

    def program(x):
        y = same(x + 1)
        return y + READS["exact"](READS["exact"](x + 2).sin())

    model, x = compiled(program, torch.zeros(64)), torch.randn(64)
    assert_close(model(x), x + 1 + 2 * (2 * (x + 2)).sin())


@pytest.mark.parametrize(
    ("name", "real", "message"),
    [
        ("shape", lambda x: x[:1] + 1, r"is float32\[1, 3\], but was traced as float32\[2, 3\]"),
        ("dtype", lambda x: x.double(), r"is float64\[2, 3\], but was traced as float32\[2, 3\]"),
        ("strides", lambda x: x.t().contiguous().t(), r"\[1, 2\], but was traced with \[3, 1\]"),
    ],
)
def test_a_result_must_be_what_was_traced(name, real, message):
    liar = operator(f"wrong_{name}(Tensor x) -> Tensor", torch.empty_like)(real)
    model = compiled(lambda x: liar(x) + 1, torch.zeros(2, 3))
    with pytest.raises(aotc.Error, match=rf"(?s)foreign.wrong_{name}.*{message}.*at \w+\.py"):
        model(torch.zeros(2, 3))


def test_an_exception_fails_only_its_own_call():
    @operator("picky(Tensor x) -> Tensor", torch.empty_like)
    def picky(x):
        if x[0] < 0:
            raise KeyboardInterrupt if x[0] < -1 else ValueError("too low")
        return x + 1

    model = compiled(lambda x: picky(picky(x) - 2), torch.ones(2))
    with pytest.raises(aotc.Error, match=r"foreign\.picky\.default: ValueError: too low") as raised:
        model(torch.zeros(2))
    assert isinstance(raised.value.__cause__, ValueError)
    with pytest.raises(KeyboardInterrupt):
        model(torch.full((2,), -5.0))

    results = {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: model(torch.full((2,), n))[0]}))
        for n in (1.0, 2.0, 3.0)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {1: 1, 2: 2, 3: 3}


def test_a_load_names_an_operator_that_is_missing_or_has_changed(tmp_path):
    def define(schema, tags=()):
        library = Library("passing", "FRAGMENT")
        library.define(schema, tags=tags)
        library.impl("twice", lambda x, *_: x * 2, "CompositeExplicitAutograd")
        return library

    library = define("twice(Tensor x) -> Tensor")
    compiled(lambda x: torch.ops.passing.twice(x), torch.ones(2)).save(tmp_path / "model.so")
    for schema, tags, message in [
        ("twice(Tensor x, int n=1) -> Tensor", (), r"but is now `passing::twice\(Tensor x, int"),
        ("twice(Tensor x) -> Tensor", TAGS["contiguous"], "now tagged needs_contiguous_strides"),
        (None, (), "torch has no such operator"),
    ]:
        library._destroy()
        library = schema and define(schema, tags)
        with pytest.raises(aotc.Error, match=rf"passing\.twice\.default: .*{message}") as raised:
            aotc.CompiledArtifact.load(tmp_path / "model.so")
        assert raised.value.code == aotc.Code.INCOMPATIBLE


def test_the_refusal_suggests_the_fallback():
    with pytest.raises(aotc.Error, match=r"(?s)aten\.linalg_eig\.default.*--allow-fallback"):
        aotc.compile(export(torch.linalg.eig, (torch.randn(3, 3),)))


def test_an_operator_that_refuses_its_arguments_falls_back():
    def program(x):
        return torch.unique(x, dim=0), torch.unique(x, dim=1)

    x = torch.tensor([[1, 1, 2], [0, 0, 1], [1, 1, 2], [0, 0, 1]])
    with pytest.raises(aotc.Error, match="the slices that it compares must be of a fixed size"):
        aotc.compile(export(program, (x,), ["n."]))
    model = check(program, x, dynamic=["n."], others=[(x[1:] % 2,)])
    assert len(model.metadata()["foreign_calls"]) == 1


@operator("spin(Tensor z, Scalar by) -> Tensor")
def spin(z, by):
    return z * by


def test_complex_tensors_pass_between_operators_and_through_the_signature():
    class Filter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turns", torch.polar(torch.ones(5), torch.arange(5.0)))

        def forward(self, x, z):
            spectrum = spin(torch.fft.rfft(x), 2j) * self.turns + 1j
            spectrum[:, -2:] = spin(z.conj(), 3)
            return torch.fft.irfft(spectrum), spectrum.imag.relu(), spectrum[0]

    x, z = torch.randn(3, 8), torch.randn(3, 2, dtype=torch.complex64)
    model = check(module := Filter(), x, z)
    np.testing.assert_allclose(model(x.numpy(), z.numpy())[2], module(x, z)[2], atol=1e-5)
    with pytest.raises(aotc.Error, match="input 'z': expected a complex tensor"):
        model(x, torch.view_as_real(z))


def test_a_write_through_a_foreign_view_is_refused():
    def program(x):
        torch.ops.prims.view_of(x).add_(1)
        return x + 1

    with pytest.raises(aotc.Error, match=r"storage shared through prims\.view_of"):
        compiled(program, torch.ones(3))
