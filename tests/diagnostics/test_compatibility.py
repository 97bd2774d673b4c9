"""`aotc inspect NEW --compatible-with OLD`."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim

from .test_report import twist


@pytest.fixture(scope="module")
def causes(cli):
    """Also checks the exit status, and that the message lists what the JSON does."""

    def run(new, old, count):
        fails = "cannot replace" if count else None
        result = cli("inspect", new, "--compatible-with", old, "--json", fails=fails)
        found = json.loads(result.stdout)["incompatibilities"]
        assert len(found) == count and all(cause in result.stderr for cause in found), found
        return "\n".join(found)

    return run


@pytest.fixture(scope="module")
def sized(build, save):
    """Compiles a function of two vectors. A size is a number, or a Dim whose example is 12."""

    def run(x, y, program=lambda x, y: (x.sin(), y.cos())):
        example = tuple(torch.randn(size if isinstance(size, int) else 12) for size in (x, y))
        dynamic = [None if isinstance(size, int) else {0: size} for size in (x, y)]
        return build(save(program, example, dynamic))

    return run


@pytest.fixture(scope="module")
def free(sized):
    return sized(Dim("a", max=64), Dim("b", max=64))


def test_a_range_may_widen_but_not_narrow(cli, causes, sized, free):
    narrow = sized(Dim("c", min=4, max=32), 12)
    assert "can replace" in cli("inspect", free, "--compatible-with", narrow).stdout
    assert causes(narrow, free, 2).splitlines() == [
        "dimension 0 of input 'args_0' was 0 to 64, and must now be 4 to 32",
        "dimension 0 of input 'args_1' was 0 to 64, and must now be 12",
    ]


def test_sizes_that_were_free_may_not_be_tied(causes, sized, free):
    tied = sized(size := Dim("a", max=64), size)
    causes(free, tied, 0)
    assert "'args_1' must now equal dimension 0 of input 'args_0'" in causes(tied, free, 1)


def test_multiples_are_compared_by_value(causes, sized):
    twos, fours = sized(2 * Dim("a", min=2, max=32), 3), sized(4 * Dim("a", min=1, max=16), 3)
    causes(twos, fours, 0)
    assert "which refuses args_0=6 args_1=3" in causes(fours, twos, 1)


def test_a_new_guard_is_found_however_few_sizes_it_refuses(causes, sized):
    def guarded(x, y):
        torch._check(x.shape[0] != 70_000)
        return x.sin(), y.cos()

    plain, new = sized(Dim.AUTO, 3), sized(Dim.AUTO, 3, guarded)
    causes(plain, new, 0)
    causes(new, new, 0)
    assert "which refuses args_0=70000" in causes(new, plain, 1)


def test_a_guard_is_harmless_outside_the_old_range(causes, sized):
    def guarded(x, y):
        torch._check(x.shape[0] // 4 != 1)
        return x.sin(), y.cos()

    causes(sized(Dim.AUTO(max=64), 3, guarded), sized(Dim("a", min=8, max=64), 3), 0)


def test_outputs_keep_their_sizes_and_containers_but_may_grow_in_number(causes, sized, free):
    sizes = Dim("a", max=64), Dim("b", max=64)
    more = sized(*sizes, lambda x, y: (x.tan(), y.exp(), x + 1))
    causes(more, free, 0)
    assert causes(free, more, 1) == "output 'output_2' is gone"
    swapped = sized(*sizes, lambda x, y: (y.sin(), x.double()))
    found = causes(swapped, free, 3)
    assert "dimension 0 of output 'output_0' was " in found and "is now float64[" in found
    assert "other containers" in causes(sized(*sizes, lambda x, y: [x + 1, y + 1]), free, 1)


class Old(nn.Module):
    def forward(self, a, b, c, mode):
        return a + b + c


class New(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))

    def forward(self, b, a, d, mode):
        self.total += a.add_(d)
        return (a + b).t().contiguous().t()


def test_every_cause_is_listed(causes, build, save):
    a, b, c = torch.randn(3, 2, 3).unbind()
    old = build(save(Old(), (a, b, c, "fast")))
    new = build(save(New(), (b.half(), a.clone(), c.clone(), "slow")))
    assert causes(new, old, 9).splitlines() == [
        "input 'a' has moved from position 0 to 1",
        "input 'a' is now written",
        "input 'b' has moved from position 1 to 0",
        "input 'b' was float32[2, 3], and is now float16[2, 3]",
        "input 'c' is gone",
        "input 'd' is new",
        """'mode' was fixed at "fast", and now at "slow\"""",
        "the dimensions of output 'output_0' lay in memory in the order [0, 1], and now in [1, 0]",
        "it now has state, such as 'total', so calls are not independent",
    ]
    assert "the state 'total' is gone" in causes(old, new, 9)


@pytest.fixture(scope="module")
def linear(save):
    return save(nn.Linear(4, 4), (torch.randn(2, 4),))


def test_requirements_may_fall_but_not_rise(causes, build, linear):
    plain = build(linear)
    demanding = build(linear, "--weights=external", target="x86-64-v4")
    causes(plain, demanding, 0)
    assert causes(demanding, plain, 2).splitlines() == [
        "it no longer runs on x86-64-v2; it has code for x86-64-v4",
        "its weights are now external, so a load needs a checkpoint",
    ]


def test_the_old_checkpoint_must_still_load(causes, build, save):
    def external(width=4, bias=False, tied=False):
        net = nn.Sequential(nn.Linear(4, width, bias=False), nn.Linear(width, 4, bias=bias))
        if tied:
            net[1].weight = net[0].weight
        return build(save(net, (torch.randn(2, 4),)), "--weights=external")

    plain, other, tied = external(), external(width=5, bias=True), external(tied=True)
    causes(tied, tied, 0)
    assert causes(other, plain, 3).splitlines() == [
        "the weight '0.weight' was float32[4, 4], and is now float32[5, 4]",
        "the weight '1.weight' was float32[4, 4], and is now float32[4, 5]",
        "a checkpoint must now have the weight '1.bias'",
    ]
    assert "may no longer have the weight '1.bias'" in causes(plain, other, 3)
    assert causes(tied, plain, 1) == "the weights '0.weight' and '1.weight' must now be equal"
    assert "must now have the weight '1.weight'" in causes(plain, tied, 2)


def test_python_arguments_keep_their_positions(causes, build, tmp_path):
    def exported(positional):
        given = dict(zip("abc", torch.randn(3, 2).unbind(), strict=True)) | {"mode": "fast"}
        args = tuple(given.pop(name) for name in list(given)[:positional])
        torch.export.save(torch.export.export(Old(), args, given), tmp_path / "model.pt2")
        return build(tmp_path / "model.pt2")

    plain, keywords = exported(4), exported(1)
    causes(plain, keywords, 0)
    causes(exported(3), plain, 0)
    assert causes(keywords, plain, 1) == "in Python, 'b' can no longer be given at position 1"


def test_a_foreign_operator_is_a_requirement(causes, build, save, tmp_path):
    (tmp_path / "schemas").write_text("inspecting::twist(Tensor x) -> Tensor\n")
    native = build(save(lambda x: x.flip(0), (torch.randn(3),)))
    foreign = build(
        save(lambda x: twist(x), (torch.randn(3),)), "--op-schema", tmp_path / "schemas"
    )
    causes(native, foreign, 0)
    assert "must now supply the operator inspecting.twist.default" in causes(foreign, native, 1)


def test_a_bundle_keeps_its_entries_and_files(cli, causes, linear, tmp_path):
    def bundle(name, entries, files):
        lines = [f'entries.{entry}.archive = "{linear}"' for entry in entries]
        manifest = tmp_path / f"{name}.toml"
        manifest.write_text("\n".join(['target = "x86-64-v2"', f"files = {files}", *lines]))
        cli("bundle", manifest)
        return manifest.with_suffix(".so")

    small, large = bundle("small", "b", []), bundle("large", "ab", ["large.toml"])
    assert causes(small, large, 2) == "the entry point 'a' is gone\nthe file 'large.toml' is gone"
    assert causes(large, small, 1) == "the default entry point was 'b', and is now 'a'"


def test_only_artifacts_are_compared(cli, free, linear, tmp_path):
    cli("inspect", free, "--compatible-with", linear, fails="compares artifacts")
    cli("inspect", free, "--compatible-with", tmp_path / "gone.so", fails="gone.so: .*No such file")
