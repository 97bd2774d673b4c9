"""Runs the compiler as a child process, so that its LLVM never meets another in this one."""

import functools
import hashlib
import importlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from aotc import _calibration, _foreign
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
    draft: bool = False,
    device: "str | torch.device | None" = None,
    target: str | Sequence[str] | None = None,
    output: StrPath | None = None,
    format: Format = "binary",
    weights: Literal["embed", "external"] = "embed",
    precision: Literal["tf32", "bfloat16", "float16"] | None = None,
    keep_float32: str | Sequence[str] = (),
    quantize: Literal["int8", "int8-weights", "int4-weights", "fp8"] | None = None,
    calibration: _calibration.Calibration | None = None,
    max_error: float | None = None,
    compress: bool = False,
    embed_test: bool = False,
    source_info: bool = True,
    cache: bool = True,
    labels: Mapping[str, str] | None = None,
    dump: StrPath | None = None,
    allow_fallback: bool = False,
    op_library: StrPath | Sequence[StrPath] = (),
    op_schema: StrPath | Sequence[StrPath] = (),
    threads: int = 0,
) -> CompiledArtifact:
    """Compiles a model, and loads the result.

    Args:
        model: The path of a .pt2 archive, an ExportedProgram, or a module to trace.
        args: With `kwargs` and `dynamic_shapes`, what `torch.export.export` traces a module with.
        draft: Traces with the example's real values, for a module whose Python reads tensors. Each
            assumption that this leads to is a warning, and is checked on every call.
        device: By default that of the example's tensors, and the CPU for a path.
        target: Instruction sets to generate code for.
        output: Where to keep the artifact, in `format`. By default it is only loaded.
        weights: "external" leaves them out; the model then needs `load_weights` before a call.
        precision: What the operands of a float32 model's products are rounded to.
        keep_float32: Globs over module paths, which `precision` leaves alone.
        quantize: Computes with weights of fewer bits, and prints what that covered.
        calibration: Typical inputs, for `quantize`: the path of a tensor file or of a folder of
            them, or an iterable whose items are tensors, tuples of arguments or dicts of keywords.
        max_error: Keeps layers in float until the outputs' relative L2 error on those is at most
            this, and prints which.
        compress: Applies zstd to the weights in `output`.
        embed_test: Stores the example's inputs with eager's results, for `aotc verify` to replay.
        source_info: False leaves out source paths and text.
        cache: False neither reads nor writes the compile cache.
        labels: Recorded in the artifact's metadata.
        dump: A directory for every stage of the compiler.
        allow_fallback: Calls the operators that are not compiled natively through torch.
        op_library: Libraries of custom operators, which are loaded into this process.
        op_schema: Files that declare operators.
        threads: As for `CompiledArtifact.load`.
    """
    _foreign.load_libraries(libraries := _several(op_library))
    traced = _traced(model, args, kwargs, dynamic_shapes, draft)
    kind = str(device or ("cpu" if isinstance(traced, Path) else traced.device())).partition(":")[0]
    options = compiler_options(
        target=target,
        format=format,
        weights=weights,
        precision=precision,
        keep_float32=keep_float32,
        quantize=quantize,
        compress=compress,
        source_info=source_info,
        cache=cache,
        labels=labels,
        dump=dump,
    )
    options += [f"--device={kind}", *(f"--op-schema={path}" for path in _several(op_schema))]
    options += ["--embed-test"] if embed_test else []
    if embed_test or calibration is not None:  # The model then runs in another process too.
        options += [f"--op-library={path}" for path in libraries]

    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        archive = traced if isinstance(traced, Path) else Path(directory, "model.pt2")
        if archive is not traced:
            traced.save(archive)
        custom = allow_fallback or bool(libraries)
        options += _foreign.fallback_options(archive, Path(directory), allow_fallback, custom)
        artifact = os.path.join(directory, "model.so") if output is None else os.fspath(output)
        options += ["--no-sync"] if output is None else []
        namer = _calibration.namer_for(lambda: _entry_of(archive))
        with _calibration.options_for(calibration, max_error, Path(directory), namer) as further:
            write_artifact("export", archive, artifact, options + further)
        return CompiledArtifact.load(
            artifact, threads=threads, map_weights=output is None, defer_device=True
        )


def write_artifact(command: str, source: Path, artifact: str, options: list[str]) -> None:
    """Shows the compiler's warnings, and its reports on quantization."""
    words = [command, "--quiet", *options, "-o", artifact, "--", os.fspath(source)]
    sys.stderr.write(run_compiler(words))


def _entry_of(archive: Path) -> Any:
    return json.loads(run_compiler(["inspect", "--json", "--", os.fspath(archive)]))["entries"][0]


def compiler_options(
    *,
    target: str | Sequence[str] | None = None,
    format: str = "binary",
    weights: str = "embed",
    precision: str | None = None,
    keep_float32: str | Sequence[str] = (),
    quantize: str | None = None,
    compress: bool = False,
    source_info: bool = True,
    cache: bool = True,
    labels: Mapping[str, str] | None = None,
    dump: StrPath | None = None,
) -> list[str]:
    """Returns the flags for these arguments of `compile`."""
    options = [f"--format={format}", f"--weights={weights}"]
    flags = {"--compress": compress, "--no-source-info": not source_info, "--no-cache": not cache}
    options += [flag for flag, wanted in flags.items() if wanted]
    if target:
        options.append(f"--target={','.join(_several(target))}")
    if precision is not None:
        options.append(f"--precision={precision}")
    if quantize is not None:
        options.append(f"--quantize={quantize}")
    options += [f"--keep-float32={glob}" for glob in _several(keep_float32)]
    options += [f"--label={key}={value}" for key, value in (labels or {}).items()]
    if dump is not None:
        options.append(f"--dump={os.fspath(dump)}")
    return options


def _several(given: StrPath | Sequence[StrPath]) -> list[str]:
    items = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(item) for item in items]


def _traced(
    model: Any,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    draft: bool,
) -> Any:
    """Returns a Path, or a `_tracing.Traced`."""
    has_example = args is not None or kwargs is not None
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is None or not isinstance(model, torch.nn.Module):
        if has_example or dynamic_shapes is not None or draft:
            raise Error(
                "args, kwargs, dynamic_shapes and draft are only for tracing a torch.nn.Module"
            )
        kinds = (str, os.PathLike, *([torch.export.ExportedProgram] if torch else []))
        if not isinstance(model, kinds):
            got = type(model).__name__
            raise Error(f"expected a path, an ExportedProgram or a module, got {got}")
        return Path(model) if isinstance(model, str | os.PathLike) else _tracing().adopt(model)
    if not has_example:
        raise Error("a module needs example inputs: aotc.compile(module, args, kwargs)")
    if not isinstance(args, tuple | list | None):
        raise Error(f"args must be a tuple, such as (x,), not {type(args).__name__}")
    return _tracing().trace(model, tuple(args or ()), kwargs or {}, dynamic_shapes, draft)


def _tracing() -> Any:
    return importlib.import_module("aotc._tracing")  # It imports torch.


def _find_compiler() -> str:
    if named := os.environ.get("AOTC_COMPILER"):
        return named
    package = Path(__file__).parent
    places = [
        package / "bin",  # A wheel.
        package / "../../cli",  # A build directory.
        package / "../../../../bin",  # The prefix that the package is installed under.
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
    ]
    if found := shutil.which("aotc", path=os.pathsep.join(map(str, places))):
        return found
    raise Error("cannot find the aotc executable; put it on PATH or set AOTC_COMPILER", Code.IO)


def compiler_build() -> str | None:
    """Tells apart two builds of one version. None if there is no compiler."""
    try:
        path = _find_compiler()
        return _digest_of(path, os.stat(path).st_mtime_ns)
    except (Error, OSError):
        return None


@functools.cache
def _digest_of(path: str, _modified: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]


def run_compiler(arguments: list[str]) -> str:
    """Returns what it prints."""
    compiler = _find_compiler()
    environment = os.environ | {
        "AOTC_ERROR_FORMAT": "json",
        "AOTC_PYTHON": os.environ.get("AOTC_PYTHON") or sys.executable,
    }
    try:
        process = subprocess.Popen(
            [compiler, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            env=environment,
        )
    except OSError as error:
        raise Error(f"cannot run the compiler {compiler}: {error.strerror}", Code.IO) from error
    with process:
        try:
            printed, log = process.communicate()
        except BaseException:
            process.terminate()  # Killed, it could not remove its files or end its children.
            process.wait()
            raise
    if process.returncode == 0:
        sys.stderr.write(log)
        return printed
    raise _error_of(process.returncode, log)


def _error_of(status: int, log: str) -> Error:
    """The log's last line describes the failure, unless the compiler never got that far."""
    if status < 0:
        return Error(f"the compiler was killed by signal {-status}\n{log}".strip(), Code.INTERNAL)
    earlier, _, last = log.rstrip().rpartition("\n")
    try:
        failure = json.loads(last)
        code = Code.INTERNAL if failure["kind"] == "internal" else Code.BAD_INPUT
    except (ValueError, TypeError, KeyError):
        return Error(log.strip() or f"the compiler ended with status {status}")
    error = Error(f"{earlier.strip()}\n{failure['message']}".strip(), code)
    error._failure = failure
    return error
