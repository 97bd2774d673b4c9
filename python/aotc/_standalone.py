"""Compiles an FX graph outside `torch.compile`, as `torch._inductor.standalone_compile` does."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from aotc._artifact import CompiledArtifact

if TYPE_CHECKING:
    import torch


def standalone_compile(
    gm: "torch.fx.GraphModule",
    example_inputs: Sequence[Any],
    *,
    dynamic_shapes: Literal[
        "from_graph", "from_tracing_context", "from_example_inputs"
    ] = "from_graph",
    options: Mapping[str, Any] | None = None,
    aot: bool = False,
    donate_graph_module: bool = False,
    fake_mode: Any = None,
) -> CompiledArtifact:
    """Compiles a graph from Dynamo, `make_fx` or `symbolic_trace`, for inference.

    Call the result with the graph's arguments, sizes as ints. It gives what the graph gives, and
    after `save` and `CompiledArtifact.load` a flat list of the same.

    Args:
        example_inputs: Real or fake, one for each placeholder.
        dynamic_shapes: "from_graph" keeps the sizes that are symbolic in `gm`, and
            "from_tracing_context" those of the `torch.compile` that is calling a backend.
            "from_example_inputs" fixes them all.
        options: Keywords of `aotc.compile`. `allow_fallback` is true by default.
        aot: Changes nothing: every result has `serialize` and `deserialize`.
        donate_graph_module: Changes nothing: `gm` is neither copied nor modified.
        fake_mode: With "from_example_inputs", the mode of fake examples.
    """
    # These import torch and Dynamo.
    from aotc._fx.compile import compile_artifact, settle_options
    from aotc._fx.retrace import depends_on_strides, find_overlapping, retrace
    from aotc._fx.runtime import Recipe
    from aotc._fx.split import Convention

    settled = settle_options(options)
    traced = retrace(gm, example_inputs, dynamic_shapes, fake_mode)
    overlapping = find_overlapping(example_inputs)
    artifact = compile_artifact(
        traced.module,
        Convention(
            is_standalone=True,
            bumped=traced.bumped,
            overlapping=overlapping,
            fixes_strides=depends_on_strides(gm, traced.module),
        ),
        Recipe(argument_count=traced.argument_count, differentiable=traced.differentiable),
        settled,
    )
    artifact._graph.keep_structure(traced.structure, traced.takes_trees)
    return artifact
