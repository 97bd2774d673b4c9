"""Seeded random programs that mix views, writes, broadcasts, reductions and dynamic sizes.

Every value is a small whole number, a NaN or an infinity, so that any order of summing gives
eager's exact result.
"""

import math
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
    # These pass through numbers that are too large for careless arithmetic.
    "{a}.new_zeros(1).scatter_add(0, torch.zeros(2560).long(), {a}.new_ones(2560)) % 7",
    "(({a}.float() * 1e25).std({d}, correction=0) < 1e30).float()",
    "torch.layer_norm({a}[..., None] * torch.full([24], 54321.1), [24]).sum(-1).round()",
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
# Of the buffer, kept as an attribute of the module.
ALIASES = ["state[:1]", "state[..., -1:]", "state[::2]", "state.transpose(0, -1)"]
# Converting a NaN to an integer is undefined.
NEED_FINITE_VALUES = (".long() %", "argmax", "layer_norm")
# Whether these copy depends on the strides, which sizes of 0 and 1 leave open.
NEED_LARGE_SIZES = ("as_strided", "contiguous", "reshape")


@dataclass
class Program:
    source: str
    alias: str
    # For each argument, a letter or a dot for each dimension.
    dynamic: list[str]
    # The arguments of each call. The last argument is a buffer, and only the first call's counts.
    calls: list[list[torch.Tensor]]

    def function(self):
        namespace = {"torch": torch}
        exec(self.source, namespace)
        return namespace["program"]


def view_of(state, alias):
    return eval(alias, {"state": state})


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
        x.numel() <= MOST_ELEMENTS
        and x.dim() <= 4
        and not (x.isfinite() & (x.abs() > LARGEST)).any()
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
    barred = ()
    if len(sizes) == 3 and rng.random() < 0.3:
        sizes[2][rng.choice("nm")] = rng.choice([0, 1, 1])
        barred += NEED_LARGE_SIZES
    has_extremes = rng.random() < 0.2
    barred += NEED_FINITE_VALUES if has_extremes else ()
    shapes = [rng.choice(["nm", "nm", "mn", "nn", "m", "4nm", "n1", "n4"]) for _ in range(2)]
    shapes.append(rng.choice(["44", "4", "1", "464"]))
    kinds = [torch.float32] * 3 + [torch.float64] + ([] if has_extremes else [torch.int64])
    if rng.random() < 0.2:
        kinds = [rng.choice([torch.float16, torch.bfloat16])] * 4 + [torch.float32]
    dtypes = [rng.choice(kinds) for _ in shapes]
    reversed_layouts = [rng.random() < 0.2 for _ in shapes]

    def make(size, shape, dtype, is_reversed):
        extents = [size[letter] if letter in size else int(letter) for letter in shape]
        x = torch.randint(-4, 5, extents, generator=generator).to(dtype)
        for extreme in (math.nan, math.inf, -math.inf) if has_extremes else ():
            x[torch.rand(extents, generator=generator) < 0.01] = extreme
        backward = list(reversed(range(x.dim())))
        return x.permute(backward).contiguous().permute(backward) if is_reversed else x

    calls = [
        [make(size, *p) for p in zip(shapes, dtypes, reversed_layouts, strict=True)]
        for size in sizes
    ]
    alias = rng.choice(ALIASES)
    names = ["x", "y", "state", "alias"]

    def replay(statements):
        """Returns the tensors of each call, or None if some statement is unfit."""
        state = calls[0][-1].clone()
        kept = {"state": state, "alias": view_of(state, alias)}
        worlds = [{"x": x.clone(), "y": y.clone(), **kept} for x, y, _ in calls]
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
        if any(word in text for word in barred):
            continue
        after = replay([*statements, statement])
        if after is None or any(x.numel() == 0 for x in after[0].values()):
            continue
        worlds, names = after, list(after[0])
        statements.append(statement)
        if len(statements) == length:
            break

    results = [names[-1], *rng.choices(names, k=rng.randint(0, 3))]
    lines = ["def program(x, y, state, alias):", *statements, f"return [{', '.join(results)}]"]
    is_fixed = sizes[0] is sizes[1]
    dynamic = ["".join("." if is_fixed or c.isdigit() else "?" for c in s) for s in shapes[:-1]]
    return Program("\n    ".join(lines), alias, dynamic, calls)
