"""Compiles a function once, with dynamic sizes, and compares it with eager at several."""

import torch

import aotc
from oracle import assert_close


class Function(torch.nn.Module):
    def __init__(self, function, layers):
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, inputs):
        return self.function(*inputs)


def weight(*shape):
    """Scaled so that sums over all but the first dimension stay near 1."""
    x = torch.randn(shape)
    return x / x[0].numel() ** 0.5


def check(function, make_inputs, sizes, *, layers=(), decompose=False, atol=1e-5):
    """`function` gives a dict of cases. A dimension is dynamic if it differs between `sizes`.

    Returns the compiled model, which takes the inputs as one list.
    """
    runs = [list(make_inputs(*size)) for size in sizes]
    shapes = [
        {
            d: torch.export.Dim.DYNAMIC
            for d in range(same[0].dim())
            if len({x.shape[d] for x in same}) > 1
        }
        for same in zip(*runs, strict=True)
    ]
    module = Function(function, layers)
    with torch.no_grad():
        example = [x.clone() for x in runs[0]]
        program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
        model = aotc.compile(program.run_decompositions() if decompose else program)
        problems = []
        for size, inputs in zip(sizes, runs, strict=True):
            copies = [x.clone() for x in inputs]
            actual = {"inputs": copies} | model(copies)
            expected = {"inputs": inputs} | module(inputs)
            for name, eager in expected.items():
                try:
                    assert_close(actual[name], eager, rtol=1e-5, atol=atol)
                except AssertionError as error:
                    problems.append(f"{name} at {size}: {error}")
    assert not problems, "\n".join(problems)
    return model
