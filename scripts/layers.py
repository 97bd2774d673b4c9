"""Checks the direction of includes between folders, and that Python has no import circle."""

import ast
import graphlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each may include only itself and those before it.
LAYERS = [
    "support/",
    "loader/",
    "ir/",
    "exporter/",
    "lowering/",
    "kernels/",
    "packager/",
    "diagnostics/",
    "cli/",
]
CLIENTS = ["python/", "triton_backend/", "samples/", "benchmarks/"]
OURS = [*LAYERS, *CLIENTS, "tests/"]
PUBLIC = ["loader/include/", "loader/torch/include/"]
COMPILER_LIBRARIES = ["fmt/", "lld/", "llvm/", "llvm-c/", "spdlog/"]
# The rest of support/ is linked into the loader.
COMPILER_SUPPORT = [
    "support/compiler_error.",
    "support/scratch_directory.",
    "support/spelling.",
]
PICKS_DEVICE = ["lowering/backend.cpp", "kernels/backend.cpp"]


def is_under(path: str, prefixes: Sequence[str]) -> bool:
    return path.startswith(tuple(prefixes))


@dataclass(frozen=True)
class Rule:
    """`sources` that are not `exempt` include nothing `forbidden` that is not `allowed`."""

    reason: str
    sources: Sequence[str]
    forbidden: Sequence[str]
    allowed: Sequence[str] = ()
    exempt: Sequence[str] = ()

    def forbids(self, source: str, header: str) -> bool:
        applies = is_under(source, self.sources) and not is_under(source, self.exempt)
        return applies and is_under(header, self.forbidden) and not is_under(header, self.allowed)


RULES = [
    *(
        Rule(f"{layer} includes only the folders before it", [layer], OURS, LAYERS[: i + 1])
        for i, layer in enumerate(LAYERS)
    ),
    *(
        Rule(f"{client} includes only public headers", [client], OURS, [client, *PUBLIC])
        for client in CLIENTS
    ),
    Rule("a public header includes only others", PUBLIC, OURS, PUBLIC),
    Rule(
        "the loader, and its part of support/, need no fmt or LLVM",
        ["support/", "loader/"],
        COMPILER_LIBRARIES + COMPILER_SUPPORT,
        exempt=COMPILER_SUPPORT,
    ),
    Rule(
        "of the loader, ir/ to kernels/ see only format/",
        ["ir/", "exporter/", "lowering/", "kernels/"],
        ["loader/"],
        ["loader/format/"],
        exempt=["exporter/trace/"],
    ),
    Rule(
        "of the loader, exporter/trace/ sees only format/ and torch/",
        ["exporter/trace/"],
        ["loader/"],
        ["loader/format/", "loader/torch/"],
    ),
    *(
        Rule(
            f"only backend.cpp includes {device}/ from outside",
            ["lowering/", "kernels/"],
            [f"lowering/{device}/", f"kernels/{device}/"],
            exempt=[f"lowering/{device}/", f"kernels/{device}/", *PICKS_DEVICE],
        )
        for device in ("cpu", "cuda")
    ),
]

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def resolve(root: Path, source: Path, quote: str, spelling: str) -> str:
    """The header's path from the root. One that is generated, or not ours, stays as spelled."""
    beside = [source.parent] if quote == '"' else []
    for folder in [*beside, *(root / public for public in PUBLIC)]:
        if (folder / spelling).is_file():
            return os.path.relpath(folder / spelling, root)
    return spelling


def wrong_includes(root: Path) -> Iterator[str]:
    files = (file for folder in LAYERS + CLIENTS for file in sorted((root / folder).rglob("*")))
    for file in files:
        if file.suffix not in (".c", ".cpp", ".h", ".inc"):
            continue
        source = str(file.relative_to(root))
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if match := INCLUDE.match(line):
                header = resolve(root, file, *match.groups())
                if rule := next((rule for rule in RULES if rule.forbids(source, header)), None):
                    yield f"{source}:{number}: includes {header}, but {rule.reason}"


def imports_of(file: Path, package: str, modules: dict[str, Path]) -> Iterator[str]:
    """Wherever they stand, and with those that `import_module` names by a literal."""
    for node in ast.walk(ast.parse(file.read_text(), file)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                origin = importlib.util.resolve_name("." * level + (module or ""), package)
                for name in (f"{origin}.{alias.name}" for alias in names):
                    yield name if name in modules else origin
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield importlib.util.resolve_name(name, package)


def import_circles(folder: Path) -> Iterator[str]:
    """Takes a folder of packages and modules, as on Python's path."""
    modules = {
        ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): file
        for file in [*sorted(folder.rglob("*.pyi")), *sorted(folder.rglob("*.py"))]
    }
    graph = {}
    for name, file in modules.items():
        package = ".".join(file.parent.relative_to(folder).parts)
        graph[name] = sorted(set(imports_of(file, package, modules)) & modules.keys())
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield f"{folder.name}/ has an import circle: {' -> '.join(circle)}"
            graph[circle[0]].remove(circle[1])


def main() -> int:
    problems = [*wrong_includes(ROOT), *import_circles(ROOT / "python")]
    problems += import_circles(ROOT / "benchmarks")
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
