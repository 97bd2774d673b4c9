"""The classes of the modules that a program was traced from."""

import collections

import torch


def classes_in(program: torch.export.ExportedProgram) -> dict[str, list[type]]:
    """By a module's path, the loaded classes with its class's name. A name may be defined twice."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    names = {path: name for stack in stacks for path, name in stack.values()}
    loaded: dict[str, list[type]] = collections.defaultdict(list)
    pending: list[type] = [torch.nn.Module]
    while pending:
        kind = pending.pop()
        alike = loaded[f"{kind.__module__}.{kind.__qualname__}"]
        if kind not in alike:
            alike.append(kind)
            pending += type.__subclasses__(kind)
    return {path: loaded[name] for path, name in names.items() if loaded.get(name)}
