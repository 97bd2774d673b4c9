"""Seeded random programs that mix views, writes, broadcasts, reductions and dynamic sizes.

Every value is a small whole number, so that any order of summing gives eager's exact result.
"""

import random
from dataclasses import dataclass

import torch

# No sum of products of numbers this large is rounded, even in float32.
LARGEST = 100
MOST_ELEMENTS = 20_000

# {a} and {b} are tensors, {d} and {e} dimensions of {a}, and {k} a small positive number.
VIEWS = [
    "{a}.transpose({d}, {e})",
    "{a}.narrow({d}, 1, {a}.size({d}) - 1)",
    "{a}.narrow({d}, 0, {a}.size({d}) - 1)",
    "{a}.narrow({d}, {k}, 2)",
    "{a}[::2]",
    "{a}[..., 1::2]",
    "{a}[-{k}:]",
    "{a}.select({d}, {k})",
    "{a}.select({d}, -1)",
    "{a}.unsqueeze({d})",
    "{a}.view(-1)",
    "{a}.reshape(-1)",
    "{a}.reshape({a}.size({d}), -1)",
    "{a}.unflatten({d}, (2, -1))",
    "{a}.diagonal(0, {d}, {e})",
    "{a}.expand({k}, *{a}.shape)",
    "{a}.unfold({d}, 2, {k})",
    "{a}.chunk(2, {d})[1]",
    "{a}.as_strided((2, 2), ({k} + 1, 1))",
    "{a}.as_strided((3,), ({k},), 1)",
    "{a}.contiguous()",
    "{a}.detach()",
    "{a}.to({b}.dtype)",
]
VALUES = [
    "{a} + {b}",
    "{a} - {b}.unsqueeze(-1)",
    "{a} * {b} % 7",
    "{a} + 0",
    "{a} * 1",
    "{a} + {a}.size({d})",
    "{a} + {a}.transpose({d}, {e})",
    "{a}.clone()",
    "{a}.flip({d})",
    "{a}.roll({k}, {d})",
    "{a}.maximum({b})",
    "torch.where({a} > {b}, {a}, -{b})",
    "torch.cat([{a}, {b}], {d})",
    "torch.stack([{a}, {a} + 1], {d})",
    "torch.zeros_like({a})",
    "{a}.sum({d}) % 11",
    "{a}.sum() % 11",
    "{a} - {a}.amax({d}, keepdim=True)",
    "{a} - {a}.sum({d}, keepdim=True) % 5",
    "{a}.argmax({d})",
    "{a}.cumsum({d}) % 9",
    "{a} @ {b} % 13",
    "{a} @ {a}.mT % 13",
    "{a}.index_select({d}, {b}.reshape(-1).long() % {a}.size({d}))",
    "{a}.gather({d}, {a}.long() % {a}.size({d}))",
    "torch.nn.functional.pad({a}, (1, {k}))",
]
# Eager leaves a write undefined if it reads the memory that it writes, so sources are computed.
WRITES = [
    "{a}.add_({k})",
    "{a}.neg_()",
    "{a}.fill_({k})",
    "{a}.copy_({b} + 1)",
    "{a}.sub_({b} * 1)",
    "{a}.add_({a}.flip({d}))",
    "{a}.add_({a}.transpose({d}, {e}).clone())",
    "{a}.sub_({a}.amin({d}, keepdim=True))",
    "{a}.masked_fill_({b} > 0, {k})",
    "{a}[1:].copy_({a}[:-1].clone())",
    "{a}[{k}].copy_({a}[0].clone())",
    "{a}[..., ::2].mul_(2)",
    "{a}.scatter_add_({d}, {a}.long() % {a}.size({d}), {a}.clone())",
]


@dataclass
class Program:
    source: str
    # For each argument, a letter or a dot for each dimension.
    dynamic: list[str]
    # The arguments of each call. The last argument is a buffer, and only the first call's counts.
    calls: list[list[torch.Tensor]]

    def function(self):
        namespace = {"torch": torch}
        exec(self.source, namespace)
        return namespace["program"]


def overlaps_itself(x):
    offsets = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return offsets.unique().numel() < x.numel()


def run(statement, names):
    """Runs the statement, and returns whether its result is fit to go on with."""
    try:
        exec(statement, {"torch": torch}, names)
    except (RuntimeError, IndexError, ZeroDivisionError):
        return False
    return all(
        0 < x.numel() <= MOST_ELEMENTS and x.dim() <= 4 and x.abs().max() <= LARGEST
        for x in names.values()
    )


def generate(seed):
    rng = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    sizes = [
        {"n": 6, "m": 8},
        {"n": rng.randint(5, 20), "m": rng.randint(5, 70)},
        {"n": rng.randint(5, 40), "m": rng.randint(5, 12)},
    ]
    if rng.random() < 0.3:
        sizes = [sizes[1]] * 2
    shapes = [rng.choice(["nm", "nm", "mn", "nn", "m", "4nm", "n1", "n4"]) for _ in range(2)]
    shapes.append(rng.choice(["44", "4", "1", "464"]))
    dtypes = [rng.choice([torch.float32] * 3 + [torch.int64, torch.float64]) for _ in shapes]
    reversed_layouts = [rng.random() < 0.2 for _ in shapes]

    def make(size, shape, dtype, is_reversed):
        extents = [size.get(letter) or int(letter) for letter in shape]
        x = torch.randint(-4, 5, extents, generator=generator).to(dtype)
        backward = list(reversed(range(x.dim())))
        return x.permute(backward).contiguous().permute(backward) if is_reversed else x

    calls = [
        [make(size, *p) for p in zip(shapes, dtypes, reversed_layouts, strict=True)]
        for size in sizes
    ]
    names = ["x", "y", "state"]

    def replay(statements):
        """Returns the tensors of each call, or None if some statement is unfit."""
        state = calls[0][-1].clone()
        worlds = [{"x": x.clone(), "y": y.clone(), "state": state} for x, y, _ in calls]
        fit = all(run(statement, world) for world in worlds for statement in statements)
        return worlds if fit else None

    statements, length = [], rng.randint(4, 12)
    worlds = replay(statements)
    for _ in range(200):
        kind = rng.choice([VIEWS, VALUES, WRITES])
        a, b = rng.choice(names + names[-2:]), rng.choice(names)
        if kind is WRITES and any(overlaps_itself(world[a]) for world in worlds):
            continue
        d, e = (rng.randrange(max(worlds[0][a].dim(), 1)) for _ in range(2))
        text = rng.choice(kind).format(a=a, b=b, d=d, e=e, k=rng.randint(1, 3))
        statement = text if kind is WRITES else f"t{len(statements)} = {text}"
        if (after := replay([*statements, statement])) is None:
            continue
        worlds, names = after, list(after[0])
        statements.append(statement)
        if len(statements) == length:
            break

    results = [names[-1], *rng.choices(names, k=rng.randint(0, 3))]
    lines = ["def program(x, y, state):", *statements, f"return [{', '.join(results)}]"]
    is_fixed = sizes[0] is sizes[1]
    dynamic = ["".join("." if is_fixed or c.isdigit() else "?" for c in s) for s in shapes[:-1]]
    return Program("\n    ".join(lines), dynamic, calls)
