"""Compiles an FX graph of ATen operators."""

import base64
import dataclasses
import functools
import logging
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from aotc import _compile
from aotc._artifact import GRAPH_RESULT_TYPE, GraphArtifact
from aotc._error import Error
from aotc._fx.archive import Archive, Part
from aotc._fx.lease import Image
from aotc._fx.modules import globs_in, kept_among
from aotc._fx.runtime import Recipe, define_glue
from aotc._fx.split import Convention, Plan, normalize, split

_log = logging.getLogger("aotc")

_OPTIONS = (
    "allow_fallback",
    "cache",
    "dump",
    "keep_float32",
    "labels",
    "op_library",
    "op_schema",
    "precision",
    "source_info",
    "target",
    "threads",
)

# The parts that some function still has. Beyond these there is the compiler's own cache.
_images: "weakref.WeakValueDictionary[str, Image]" = weakref.WeakValueDictionary()


def settle_options(options: Mapping[str, Any] | None, **defaults: Any) -> dict[str, Any]:
    """Returns keywords for `aotc.compile`."""
    given = dict(options or {})
    given.pop("config_patches", None)  # Inductor's settings, which vLLM passes to any compiler.
    for name in given:
        if name not in _OPTIONS:
            raise Error(f"there is no option '{name}'; expected one of {list(_OPTIONS)}")
    return {"allow_fallback": True} | defaults | given


def compile_function(
    module: GraphModule,
    convention: Convention,
    options: dict[str, Any],
    run_part: Callable[[Image, list[Any]], list[Any]],
) -> Callable[[list[Any]], list[Any]]:
    """Returns a function that empties a list of the graph's inputs, and gives its outputs."""

    def build(plan: Plan) -> Callable[[list[Any]], list[Any]]:
        images = [_image_of(part, convention, options) for part in plan.parts]
        parts = [functools.partial(run_part, image) for image in images]
        run = define_glue(plan.source)
        return functools.partial(run, parts=parts, objects=plan.objects)

    return _build_around_refusals(module, convention, options, build)


def compile_artifact(
    module: GraphModule, convention: Convention, recipe: Recipe, options: dict[str, Any]
) -> GraphArtifact:
    """Returns the graph's last part, which carries the rest in its `recipe`."""

    def build(plan: Plan) -> GraphArtifact:
        if plan.objects:
            raise Error(f"the graph uses {plan.objects[0]}, which an artifact cannot hold")
        *earlier, last = plan.parts or [Part(torch.device("cpu"))]
        images = [_image_of(part, convention, options).data for part in earlier]
        encoded = [base64.b64encode(image).decode() for image in images]
        whole = dataclasses.replace(recipe, source=plan.source, earlier_parts=encoded)
        archive = Archive(last, GRAPH_RESULT_TYPE, whole.to_json(), is_training=False)
        return _compile_part(last, archive, options)

    return _build_around_refusals(module, convention, options, build)


def _build_around_refusals(
    module: GraphModule,
    convention: Convention,
    options: dict[str, Any],
    build: Callable[[Plan], Any],
) -> Any:
    """What the compiler refuses even as a foreign operator is left to torch, between two parts."""
    graph = normalize(module, convention)
    refused: set[Node] = set()
    while True:
        plan = split(graph, convention, refused)
        if plan.unwritable and not options["allow_fallback"]:
            names = sorted({str(node.target) for node in plan.unwritable})
            raise Error(f"aotc cannot compile these uses of {names}; allow_fallback is off")
        try:
            with _disable_current_modes():
                return build(plan)
        except Error as error:
            compiled = [node for part in plan.parts for node in part.nodes]
            at_fault = _nodes_at_fault(error._failure, compiled) - refused
            if not options["allow_fallback"] or not at_fault:
                raise
            _log.info("left to torch: %s", error)
            refused |= at_fault


def _nodes_at_fault(failure: Mapping[str, Any], candidates: list[Node]) -> set[Node]:
    """The node that the compiler names, or every use of any overload of its operators."""
    packets = {".".join(item["op"].split(".")[:2]) for item in failure.get("operators", ())}
    return {
        node
        for node in candidates
        if isinstance(node.target, torch._ops.OperatorBase)
        and (node.name == failure.get("node") or _packet_of(node.target) in packets)
    }


def _packet_of(op: Any) -> str:
    return str(getattr(op, "overloadpacket", None) or f"higher_order.{op.name()}")


def _image_of(part: Part, convention: Convention, options: dict[str, Any]) -> Image:
    archive = Archive(part, GRAPH_RESULT_TYPE, Recipe().to_json(), convention.is_training)
    kept = kept_among(part.nodes, globs_in(options))
    key = repr((archive.digest, part.device, sorted(options.items()), kept))
    image = _images.get(key)
    if image is None:
        if options.get("dump") is not None:
            options = options | {"dump": Path(options["dump"], archive.digest[:12])}
        data = _compile_part(part, archive, options).serialize()
        image = _images[key] = Image(data, options.get("threads", 0))
    return image


def _cubin_for(device: torch.device) -> list[str]:
    """The target whose cubin that GPU runs, if there is one."""
    major = torch.cuda.get_device_capability(device)[0] if torch.cuda.is_available() else 0
    return [f"sm_{major}0"] if major in (8, 9, 10, 12) else []


def _compile_part(part: Part, archive: Archive, options: dict[str, Any]) -> GraphArtifact:
    with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
        path = Path(directory, "graph.pt2")
        archive.write(path)
        if options.get("target") == "native" and part.device.type == "cuda":
            options = options | {"target": ["native", *_cubin_for(part.device)]}
        if options.get("precision") == "float16" and part.device.type == "cpu":
            warnings.warn(
                "this precision has no effect on a CPU here, since it rounds only weights that are "
                "compiled in; choose bfloat16, convert the model's dtype, or use aotc.compile",
                stacklevel=1,
            )
        # A model may be many graphs, and a glob need match in only one.
        globs = [glob for glob in globs_in(options) if kept_among(part.nodes, [glob])]
        options = options | {"keep_float32": globs}
        try:
            artifact = _compile.compile(path, device=part.device.type, **options)
        except Error as error:
            error.args = (str(error).replace(str(path), "graph"),)
            raise
    assert isinstance(artifact, GraphArtifact)
    return artifact
