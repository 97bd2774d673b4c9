import inspect
import warnings

import pytest
import torch
from torch.testing import assert_close

import aotc
from aotc import _draft
from torch_memory import peak_bytes


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(2.0))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, repeats, limit):
        self.calls += 1
        count = repeats.item()
        if (x * self.scale).sum() > self.calls - self.calls:  # sum
            x = x + 1
        for _ in range(count):  # count
            x = x * self.scale
        kept = x[x > 0]
        if kept.size(0) > 2:  # size
            x = x + kept.sum()
        large = x[x > 1000]
        x = x + len(large)  # length
        value = limit.item()
        return x.clamp(max=100) if value > 0.5 else x  # float


def line_of(mark):
    lines, first = inspect.getsourcelines(Branching)
    return first + next(n for n, line in enumerate(lines) if line.endswith(f"# {mark}\n"))


def drafted(module, *args, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = aotc.compile(module, args, draft=True, target="native", **keywords)
    return model, [warning for warning in caught if "draft tracing assumed" in str(warning.message)]


def test_each_assumption_is_reported_and_checked_at_its_line():
    module = Branching()
    good = [torch.tensor([1.0, 2, 3, -4]), torch.tensor(2), torch.tensor(1.0)]
    with pytest.raises(aotc.Error, match="pass draft=True"):
        aotc.compile(module, good)
    model, reported = drafted(module, *good, dynamic_shapes=({0: torch.export.Dim.AUTO}, {}, {}))
    assert module.calls == 0
    marks = ["sum", "count", "size", "length", "float"]
    assert [(w.filename, w.lineno) for w in reported] == [(__file__, line_of(m)) for m in marks]

    other = [torch.tensor([5.0, 1, 1, 7, -2, 9]), good[1], torch.tensor(0.7)]
    assert_close(model(*other), module(*other))
    broken = {
        "sum": (0, torch.tensor([1.0, 1, 1, -9])),
        "count": (1, torch.tensor(3)),
        "size": (0, torch.tensor([9.0, -2, -2, -2])),
        "length": (0, torch.tensor([900.0, 2, 2, 2])),
        "float": (2, torch.tensor(0.2)),
    }
    for mark, (position, value) in broken.items():
        model.reset()
        with pytest.raises(aotc.Error, match=rf"at .*test_draft.py:{line_of(mark)}: .*# {mark}"):
            model(*good[:position], value, *good[position + 1 :])


def test_the_example_is_not_written_and_branches_of_cond_are_kept():
    class Writing(torch.nn.Module):
        def forward(self, x):
            head = x[:2]
            x.add_(1)
            y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
            return y[: int(head[1])] if head.tolist()[0] > 0 and y[0] > 0 else y

    example = torch.tensor([0.0, 1, 5])
    model, _ = drafted(Writing(), example)
    assert example.tolist() == [0, 1, 5] and example._version == 0
    assert_close(model(torch.tensor([0.0, 1, -9])), torch.tensor([1.0, 2]).cos())
    with pytest.raises(aotc.Error, match=r"assumed.*\n.*int\(head\[1\]\)"):
        model(torch.tensor([0.0, 2, -9]))


def test_comparisons_of_whole_tensors_are_assumptions():
    class Comparing(torch.nn.Module):
        def forward(self, x, y):
            if torch.equal(x, x.abs()) and not x.equal(x[:1]):
                x = x + 1
            return x * y if torch.allclose(y, y.round(), atol=0.1) else x

    x, y = torch.ones(2), torch.tensor([2.05, 3])
    model, reported = drafted(Comparing(), x, y)
    assert len(reported) == 2
    assert_close(model(x * 3, y + 1), Comparing()(x * 3, y + 1))
    with pytest.raises(aotc.Error, match=r"assumed.*\n.*torch.equal"):
        model(-x, y)
    with pytest.raises(aotc.Error, match=r"assumed.*\n.*torch.allclose"):
        model(x, y + 0.4)


def test_an_operator_with_no_fake_kernel_is_inferred():
    @torch.library.custom_op("aotc_test::positives", mutates_args=())
    def positives(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    class Custom(torch.nn.Module):
        def forward(self, x):
            return positives(x) * 2

    model, reported = drafted(Custom(), torch.tensor([1.0, -1, 2]), allow_fallback=True)
    assert "positives.default, which has no fake kernel" in str(reported[0].message)
    assert model(torch.tensor([3.0, -1, -2])).tolist() == [6]


@pytest.mark.filterwarnings("ignore:draft tracing")
def test_fifty_layers_peak_near_eagers_inference():
    class Deep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(50))

        def forward(self, x):
            for layer in self.layers:
                x = x + layer(x).tanh()
            return x if x.sum() > 0 else -x

    module, x = Deep(), torch.randn(256, 64)
    with torch.no_grad():
        eager = peak_bytes(lambda: module(x))
    # Neither count has the weights, so a copy of them would show too.
    peak = peak_bytes(lambda: _draft.export(module, (x,), {}, dynamic_shapes=None))
    assert eager / 2 < peak < 1.5 * eager
