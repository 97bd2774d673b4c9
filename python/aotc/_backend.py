"""The backend of `torch.compile(backend="aotc")`. An entry point names it."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
import torch._functorch.config
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.resume_execution import TORCH_DYNAMO_RESUME_IN_PREFIX
from torch._dynamo.tensor_version_op import _unsafe_set_version_counter
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx import GraphModule

from aotc._fx.compile import compile_function, settle_options
from aotc._fx.decompositions import decompositions, training_decompositions
from aotc._fx.lease import Lease
from aotc._fx.modules import globs_in, kept_among
from aotc._fx.nodes import written_by
from aotc._fx.split import Convention


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Any:
    """Compiles a graph from Dynamo. `mode` and `name` are `torch.compile`'s, and change nothing."""
    threads = 0 if "AOTC_NUM_THREADS" in os.environ else torch.get_num_threads()
    settled = settle_options(options, target="native", threads=threads)
    compiler = functools.partial(_compile_graph, options=settled, lease=Lease())
    _warn_of_idle_globs(module, globs_in(settled))
    _keep_preserved_versions(module)
    trains = torch.is_grad_enabled() and any(
        isinstance(x, torch.Tensor) and x.requires_grad for x in example_inputs
    )
    return aot_autograd(
        inference_compiler=functools.partial(compiler, kind="inference"),
        fw_compiler=functools.partial(compiler, kind="forward"),
        bw_compiler=functools.partial(compiler, kind="backward"),
        partition_fn=_partition,
        decompositions=training_decompositions() if trains else decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)


def _warn_of_idle_globs(module: GraphModule, globs: list[str]) -> None:
    """Beside a graph break nothing can be said, since a glob may be meant for the other side."""
    idle = [glob for glob in globs if not kept_among(module.graph.nodes, [glob])]
    reason = getattr(module, "compile_subgraph_reason", None)
    if not idle or (reason is not None and reason.graph_break):
        return
    traced = TracingContext.get_traced_code() or []
    if any(code.co_name.startswith(TORCH_DYNAMO_RESUME_IN_PREFIX) for code in traced):
        return
    for glob in idle:
        warnings.warn(
            f"keep_float32 '{glob}' matches no module that this graph runs; "
            "use the paths that named_modules() gives for the module that is traced",
            stacklevel=1,
        )


def _partition(*args: Any, **kwargs: Any) -> Any:
    # A product copies its operands as it packs them, and cheap arithmetic is free on the way. So an
    # activation is worth computing again even if only a product reads it.
    with torch._functorch.config.patch(ban_recompute_materialized_backward=False):
        return min_cut_rematerialization_partition(*args, **kwargs)


def _compile_graph(
    module: GraphModule,
    _example_inputs: Sequence[Any],
    *,
    options: dict[str, Any],
    lease: Lease,
    kind: Literal["inference", "forward", "backward"],
) -> Callable[[list[Any]], list[Any]]:
    context = TracingContext.try_get()
    if kind == "forward" and context is not None and context.fw_metadata is not None:
        # We never write over a saved tensor, and leave to do so would rule out `retain_graph`.
        context.fw_metadata.bw_donated_idxs = []
    # In a forward pass AOTAutograd increments the version counters, and knows which to leave.
    bumped = _written_inputs(module) if kind == "backward" else []
    for update in module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        _resize_input(update)
    function: Any = compile_function(
        module,
        Convention(is_training=kind != "inference", bumped=bumped),
        options,
        lambda image, inputs: lease.run(image, kind == "backward", inputs),
    )
    function._boxed_call = True
    return function


def _resize_input(update: torch.fx.Node) -> None:
    """AOTAutograd resizes a written input's new contents, which it copies to the input last."""
    target, contents = update.args[:2]
    if not isinstance(contents, torch.fx.Node):
        return
    versions = [contents]
    while versions[-1].args and isinstance(versions[-1].args[0], torch.fx.Node):
        versions.append(versions[-1].args[0])
    if versions[-1] is not target:
        return
    resizes = sorted(
        user
        for version in versions
        for user in version.users
        if str(user.target).startswith("inductor.resize_storage_bytes_")
    )
    if all(resize.args[0] is target for resize in resizes):
        return
    *earlier, last = resizes
    for resize in earlier:
        if resize.args[0] is not target:
            update.graph.erase_node(resize)
    last.update_arg(0, target)
    update.prepend(last)
    if last.args[1] == 0:
        update.replace_all_uses_with(target)
        update.graph.erase_node(update)


def _written_inputs(module: GraphModule) -> list[int]:
    written = {x for node in module.graph.nodes for x in written_by(node)}
    inputs = module.graph.find_nodes(op="placeholder")
    return [position for position, node in enumerate(inputs) if node in written]


def _keep_preserved_versions(module: GraphModule) -> None:
    """AOTAutograd traces `_unsafe_preserve_version_counter` away, and would bump the counter."""
    setters = (torch._C._autograd._unsafe_set_version_counter, _unsafe_set_version_counter)
    found = [node for node in module.graph.nodes if node.target in setters]
    for node in found:
        node.target = _set_versions
    if found:
        module.recompile()


@torch.fx.node.has_side_effect
def _set_versions(tensors: Sequence[torch.Tensor], versions: Sequence[int]) -> None:
    for tensor, version in zip(tensors, versions, strict=True):
        # A write that has a derivative cannot be hidden.
        if isinstance(tensor, FunctionalTensor) and tensor.grad_fn is None:
            for _ in range(tensor._version - version):
                tensor.mark_mutation_hidden_from_autograd()
    torch._C._autograd._unsafe_set_version_counter(tensors, versions)
