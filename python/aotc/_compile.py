"""Runs the compiler as a child process, so that its LLVM never meets another in this one."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from aotc._artifact import CompiledArtifact, Format, StrPath
from aotc._error import Code, Error

if TYPE_CHECKING:
    import torch


def compile(
    model: "StrPath | torch.export.ExportedProgram | torch.nn.Module",
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str = "cpu",
    target: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    format: Format = "binary",
    weights: Literal["embed", "external"] = "embed",
    compress: bool = False,
    source_info: bool = True,
    cache: bool = True,
    labels: Mapping[str, str] | None = None,
    dump: StrPath | None = None,
    allow_fallback: bool = False,
    threads: int = 0,
) -> CompiledArtifact:
    """Compiles a model, and loads the result.

    Args:
        model: The path of a .pt2 archive, an ExportedProgram, or a module to trace.
        args: With `kwargs` and `dynamic_shapes`, what `torch.export.export` traces a module with.
        target: Instruction sets to generate code for.
        output: Where to keep the artifact, in `format`. By default it is only loaded.
        weights: "external" leaves them out; the model then needs `load_weights` before a call.
        compress: Applies zstd to the weights in `output`.
        source_info: False leaves out source paths and text.
        cache: False neither reads nor writes the compile cache.
        labels: Recorded in the artifact's metadata.
        dump: A directory for every stage of the compiler.
        allow_fallback: Must be false: every operator is compiled natively.
        threads: As for `CompiledArtifact.load`.
    """
    if allow_fallback:
        raise Error("this release cannot call operators through torch; set allow_fallback=False")
    options = [f"--device={device}", f"--format={format}", f"--weights={weights}"]
    flags = {"--compress": compress, "--no-source-info": not source_info, "--no-cache": not cache}
    options += [flag for flag, wanted in flags.items() if wanted]
    if target:
        options.append(f"--target={target if isinstance(target, str) else ','.join(target)}")
    options += [f"--label={key}={value}" for key, value in (labels or {}).items()]
    if dump is not None:
        options.append(f"--dump={os.fspath(dump)}")

    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        archive = _archive_of(model, args, kwargs, dynamic_shapes, Path(directory, "model.pt2"))
        artifact = os.path.join(directory, "model.so") if output is None else os.fspath(output)
        _run_compiler(["export", "--quiet", *options, "-o", artifact, "--", os.fspath(archive)])
        return CompiledArtifact.load(artifact, threads=threads)


def _archive_of(
    model: Any,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    scratch: Path,
) -> Path:
    """Returns the model's archive, which is written to `scratch` if it has none."""
    has_example = args is not None or kwargs is not None
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is not None and isinstance(model, torch.nn.Module):
        if not has_example:
            raise Error("a module needs example inputs: aotc.compile(module, args, kwargs)")
        if not isinstance(args, tuple | list | None):
            raise Error(f"args must be a tuple, such as (x,), not {type(args).__name__}")
        try:
            model = torch.export.export(
                model, tuple(args or ()), dict(kwargs or {}), dynamic_shapes=dynamic_shapes
            )
        except Exception as error:
            raise Error(f"torch.export could not trace the module: {error}") from error
    elif has_example or dynamic_shapes is not None:
        raise Error("args, kwargs and dynamic_shapes are only for tracing a torch.nn.Module")

    if isinstance(model, str | os.PathLike):
        return Path(model)
    if torch is None or not isinstance(model, torch.export.ExportedProgram):
        raise Error(f"expected a path, an ExportedProgram or a module, got {type(model).__name__}")
    try:
        for spec in model.call_spec:
            _register_named_tuples(torch.utils._pytree, spec)
        torch.export.save(model, scratch)
    except Exception as error:
        raise Error(f"torch.export could not save the program: {error}") from error
    return scratch


def _register_named_tuples(pytree: Any, spec: Any) -> None:
    """torch traces any named tuple, but saves only those that have been given a name."""
    if spec.is_leaf():
        return
    kind = spec.context
    is_named_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    if is_named_tuple and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{kind.__module__}.{kind.__qualname__}"
        pytree._register_namedtuple(kind, serialized_type_name=name)
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        _register_named_tuples(pytree, child)


def _find_compiler() -> str:
    if named := os.environ.get("AOTC_COMPILER"):
        return named
    package = Path(__file__).parent
    places = [
        package / "../../cli",  # A build directory.
        package / "../../../../bin",  # The prefix that the package is installed under.
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
    ]
    if found := shutil.which("aotc", path=os.pathsep.join(map(str, places))):
        return found
    raise Error("cannot find the aotc executable; put it on PATH or set AOTC_COMPILER", Code.IO)


def _run_compiler(arguments: list[str]) -> None:
    compiler = _find_compiler()
    try:
        result = subprocess.run(
            [compiler, *arguments], stderr=subprocess.PIPE, errors="replace", check=False
        )
    except OSError as error:
        raise Error(f"cannot run the compiler {compiler}: {error.strerror}", Code.IO) from error
    if result.returncode == 0:
        sys.stderr.write(result.stderr)
        return
    message = result.stderr.strip().removeprefix("error: ")
    if result.returncode < 0:
        message = f"the compiler was killed by signal {-result.returncode}\n{message}".strip()
    is_ours = result.returncode < 0 or "this is a bug in aotc" in message
    raise Error(message, Code.INTERNAL if is_ours else Code.BAD_INPUT)
