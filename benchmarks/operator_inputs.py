"""What the cases of operators.py are made of. No tensor exists until its case is run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch


@dataclass(frozen=True)
class Input:
    make: Callable[[], Any]
    # The dimensions whose sizes are left to each call.
    dynamic: tuple[int, ...] = ()

    def then(self, change: Callable[[Any], Any]) -> "Input":
        return replace(self, make=lambda: change(self.make()))

    def to(self, dtype: Any) -> "Input":
        return self.then(lambda x: x.to(dtype))

    def sized(self, *dimensions: int) -> "Input":
        return replace(self, dynamic=dimensions)

    @property
    def channels_last(self) -> "Input":
        return self.then(lambda x: x.contiguous(memory_format=torch.channels_last))

    @property
    def column_major(self) -> "Input":
        return self.then(lambda x: x.mT.contiguous().mT)


def normal(*shape: int) -> Input:
    return Input(lambda: torch.randn(shape))


def uniform(*shape: int, low: float = 0, high: float = 1) -> Input:
    return Input(lambda: torch.empty(shape).uniform_(low, high))


def integers(limit: int, *shape: int, dtype: Any = torch.int64) -> Input:
    return Input(lambda: torch.randint(limit, shape, dtype=dtype))


def flags(*shape: int, share: float = 0.5) -> Input:
    return Input(lambda: torch.rand(shape) < share)


def distinct(*shape: int) -> Input:
    """Floats with no ties, among which eager would be free to pick other positions."""
    count = math.prod(shape)
    ranks = Input(lambda: torch.randperm(count, dtype=torch.float64).view(shape))
    return ranks.then(lambda x: (x / count * 8 - 4).sinh().float())


def positive_definite(*shape: int) -> Input:
    size = shape[-1]
    return normal(*shape, size).then(lambda x: x @ x.mT / size + torch.eye(size))


def offsets(bags: int, count: int) -> Input:
    """Where bags of uneven lengths start."""
    return integers(count, bags).then(lambda x: x.sort().values - x.min())


def boxes(count: int, side: int) -> Input:
    """Corners, within a square image."""
    return uniform(count, 4, low=4, high=side / 2).then(
        lambda x: torch.cat([x[:, :2], x[:, :2] + x[:, 2:]], 1)
    )


class Program(torch.nn.Module):
    """Calls a function with the inputs and then the weights."""

    def __init__(self, function: Callable[..., Any], weights: list[Any]) -> None:
        super().__init__()
        self.function = function
        self.names = [f"weight{i}" for i in range(len(weights))]
        for name, weight in zip(self.names, weights, strict=True):
            self.register_buffer(name, weight)

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs, *(getattr(self, name) for name in self.names))


@dataclass(frozen=True)
class Layer:
    """Stands for a module, as a case's function."""

    make: Callable[[], Any]


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any] | Layer
    inputs: tuple[Input, ...]
    weights: tuple[Input, ...] = ()
    is_random: bool = False

    def make(self) -> tuple[Any, tuple[Any, ...]]:
        """The module and its inputs, which are the same each time."""
        torch.manual_seed(0)
        function = self.function.make() if isinstance(self.function, Layer) else self.function
        module = Program(function, [weight.make() for weight in self.weights])
        return module.eval().requires_grad_(False), tuple(given.make() for given in self.inputs)
