"""Runs random programs against eager, several to an export, since exporting is the slow part."""

import copy
import logging
import warnings
from collections import Counter

import sympy
import torch
from torch.utils._pytree import tree_leaves

import aotc
import oracle
from aotc._tracing import export
from e2e.programs.generate import generate, view_of


class Together(torch.nn.Module):
    def __init__(self, programs):
        super().__init__()
        self.functions = [program.function() for program in programs]
        for i, program in enumerate(programs):
            self.register_buffer(f"state{i}", program.calls[0][-1].clone())
            setattr(self, f"alias{i}", view_of(getattr(self, f"state{i}"), program.alias))

    def forward(self, arguments):
        return [
            function(*arguments[i], getattr(self, f"state{i}"), getattr(self, f"alias{i}"))
            for i, function in enumerate(self.functions)
        ]


class Unexportable(Exception):
    pass


def exported_from(programs, module, example):
    auto = torch.export.Dim.AUTO
    shapes = [
        [{d: auto for d, letter in enumerate(letters) if letter != "."} for letters in p.dynamic]
        for p in programs
    ]
    try:
        exported, _ = export(*copy.deepcopy((module, (example,))), {}, (shapes,), draft=False)
        return exported, aotc.compile(exported, target="native", threads=2)
    except aotc.Error as error:
        if "torch.export could not" in str(error):
            raise Unexportable from error
        raise
    except Exception as error:
        raise Unexportable from error


def compare(programs):
    """Returns how many calls each program made at sizes other than its example's."""
    module = Together(programs)
    example = [program.calls[0][:-1] for program in programs]
    exported, model = exported_from(programs, module, example)

    # Export may have assumed things of the sizes. A program whose call is refused repeats one.
    calls, others = [example], 0
    for turn in (1, 2):
        call = list(example)
        for i, program in enumerate(programs):
            trial = [*example[:i], program.calls[turn % len(program.calls)][:-1], *example[i + 1 :]]
            if admits(exported, model, trial):
                call[i] = trial[i]
                others += "?" in "".join(program.dynamic)
        calls.append(call)
    oracle.assert_agrees(model, module, [(call,) for call in calls], rtol=0, atol=0)
    return others


def admits(exported, model, call):
    """A refusal of the sizes counts only if the exported program does not hold at them."""
    try:
        model.session()(copy.deepcopy(call))
    except aotc.Error as ours:
        try:
            copy.deepcopy(exported.module())(copy.deepcopy(call))
        except (AssertionError, RuntimeError, ZeroDivisionError):
            return False
        if "where export assumed" in str(ours) and misrecords_a_size(exported, call):
            return False
        raise ours
    return True


def misrecords_a_size(exported, call):
    """Export simplifies as if no size were 0 or 1: `x[-2:]` has 2 rows, and `x[1:]` one fewer."""
    module = copy.deepcopy(exported.module(check_guards=False))
    run = torch.fx.Interpreter(module, garbage_collect_values=False)
    run.run(*tree_leaves(copy.deepcopy(call)), enable_io_processing=False)
    pairs = [
        (recorded.node.expr if isinstance(recorded, torch.SymInt) else recorded, size)
        for node, value in run.env.items()
        if torch.is_tensor(value) and "val" in node.meta
        for recorded, size in zip(node.meta["val"].shape, value.shape, strict=True)
    ]
    symbols = {x: size for x, size in reversed(pairs) if isinstance(x, sympy.Symbol)}
    return any(sympy.sympify(x).subs(symbols) != size for x, size in pairs)


def check(seeds, report=print):
    """Returns a count of each outcome. Whatever fails together is tried again in halves."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No complete tensor found")
            warnings.filterwarnings("ignore", r"std\(\): degrees of freedom|Tensor\.mT")
            return _check([(seed, generate(seed)) for seed in seeds], report)
    finally:
        logging.disable(logging.NOTSET)


def _check(cases, report):
    try:
        others = compare([program for _, program in cases])
        return Counter({"agreed": len(cases), "calls at other sizes": others})
    except (AssertionError, aotc.Error, Unexportable) as error:
        if len(cases) > 1:
            half = len(cases) // 2
            outcomes = _check(cases[:half], report) + _check(cases[half:], report)
            if outcomes["agreed"] == len(cases) and not isinstance(error, Unexportable):
                report(f"seeds {[seed for seed, _ in cases]} fail only together: {error}")
                outcomes["FAILED"] += 1
            return outcomes
        if isinstance(error, Unexportable):
            return Counter(["not exportable"])
        seed, program = cases[0]
        shapes = [[(tuple(x.shape), x.stride()) for x in call] for call in program.calls]
        report(f"seed {seed}: {error}\nalias = {program.alias}\n{program.source}\n{shapes}\n")
        return Counter(["FAILED"])
