"""An archive's graph, run node by node on the CPU."""

import contextlib
import dataclasses
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.export.graph_signature import ConstantArgument, TensorArgument
from torch.utils import _pytree as pytree

from aotc._eager.perturbations import Perturbation, is_float8, name_of
from aotc._error import Error
from aotc._tensors import unwrapped

Tensors = dict[str, torch.Tensor]
#: Is told each node's value. A key is the number of the node's subgraph, and its name: "0/relu".
Observe = Callable[[str, torch.fx.Node, Any], None]

# What registers the operators of a namespace, for those that aotc compiles natively.
_REGISTRARS = {
    "aotc": "aotc.ops",
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao",
    "torchvision": "torchvision",
    "transformers": "transformers.integrations.moe",
}
_UNINITIALIZED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
_UNINITIALIZED |= {"new_empty_strided"}


def as_real(value: Any) -> torch.Tensor:
    """As an artifact takes and gives it."""
    if not torch.is_tensor(value):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    if is_float8(value.dtype):
        return value.view(torch.uint8)
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


@dataclasses.dataclass(frozen=True)
class _Subclass:
    """Stands for a weight that is a tensor subclass. The graph only takes tensors out of it."""

    weights: Tensors
    name: str

    def access(self, attribute: str) -> "torch.Tensor | _Subclass":
        return _weight(self.weights, f"{self.name}.{attribute}")


def _weight(weights: Tensors, name: str) -> "torch.Tensor | _Subclass":
    return weights[name] if name in weights else _Subclass(weights, name)


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(
        self,
        module: torch.fx.GraphModule,
        scopes: dict[int, int],
        perturbation: Perturbation,
        observe: Observe | None,
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._scopes, self._perturbation, self._observe = scopes, perturbation, observe

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        if id(found) in self._scopes:
            found.forward = lambda *given: _Interpreter(
                found, self._scopes, self._perturbation, self._observe
            ).run(*given)
        return found

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if name_of(target) == "access_subclass_inner_tensor":
            return args[0].access(args[1])
        value = self._perturbation.call(target, args, kwargs)
        return value.zero_() if name_of(target) in _UNINITIALIZED else value

    def run_node(self, node: torch.fx.Node) -> Any:
        value = super().run_node(node)
        if self._observe is not None:
            self._observe(f"{self._scopes[id(self.module)]}/{node.name}", node, value)
        return value


def _subgraphs(module: torch.fx.GraphModule) -> Iterator[torch.fx.GraphModule]:
    """Itself first, and then in the order in which the archive holds them."""
    yield module
    for node in module.graph.nodes:
        for operand in pytree.tree_leaves((node.args, node.kwargs)):
            if isinstance(operand, torch.fx.Node) and operand.op == "get_attr":
                found = module.get_submodule(operand.target)
                yield from _subgraphs(found)


def _load(path: str) -> torch.export.ExportedProgram:
    """Leaves out the pytrees and the sample, which may need classes that only its author has."""
    deserialize = serialize.ExportedProgramDeserializer.deserialize

    def without_sample(self: Any, program: Any, state: Any, constants: Any, *_: Any) -> Any:
        return deserialize(self, program, state, constants, None)

    patches = [
        (serialize.ExportedProgramDeserializer, "deserialize", without_sample),
        (serialize, "treespec_loads", lambda _: pytree.tree_structure(())),
        (serialize, "deserialize_device", lambda _: torch.device("cpu")),
    ]
    with contextlib.suppress(ImportError):
        package = importlib.import_module("torch.export.pt2_archive._package")
        patches.append((package, *patches[-1][1:]))
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch, create=True))
        return torch.export.load(stack.enter_context(open(path, "rb")))


class Program:
    def __init__(self, path: str, namespaces: Iterable[str]) -> None:
        try:
            for space in _REGISTRARS.keys() & namespaces:
                importlib.import_module(_REGISTRARS[space])
            exported = _load(path)
        except Exception as error:
            raise Error(
                f"torch {torch.__version__} cannot load the archive: {summary_of(error)}\n"
                "  help: use the torch that exported it, and give custom operators by --op-library"
            ) from error
        self._module = exported.graph_module
        self._signature = exported.graph_signature
        self._scopes: dict[int, int] = {}
        for number, graph in enumerate(_subgraphs(self._module)):
            self._scopes.setdefault(id(graph), number)
        stored = itertools.chain(exported.state_dict.items(), exported.constants.items())
        parts = {name: dict(unwrapped(name, x)) for name, x in stored if torch.is_tensor(x)}
        self.weights: Tensors = {
            name: x.detach() for tensors in parts.values() for name, x in tensors.items()
        }
        specs = self._signature.input_specs
        self.weight_nodes = {spec.arg.name for spec in specs if spec.kind.name != "USER_INPUT"}
        buffers = (x.target for x in specs if x.kind.name in ("BUFFER", "CONSTANT_TENSOR"))
        self.buffers = [name for buffer in buffers for name in parts[buffer]]

    def run(
        self,
        inputs: Sequence[torch.Tensor],
        state: Tensors,
        perturbation: Perturbation,
        observe: Observe | None,
    ) -> tuple[list[torch.Tensor], list[torch.Tensor], Tensors]:
        """Returns the outputs, and what the inputs and the state become. Neither is changed."""
        inputs = [perturbation.prepare(tensor) for tensor in inputs]
        copies: dict[tuple[Any, ...], torch.Tensor] = {}
        after = {}
        for name, tensor in state.items():
            view = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if view not in copies:  # Tied ones stay so.
                copies[view] = perturbation.prepare(tensor)
            after[name] = copies[view]

        arguments = self._bind(inputs, self.weights | after)
        with torch.no_grad():
            values = _Interpreter(self._module, self._scopes, perturbation, observe).run(
                *arguments.values()
            )
        outputs, writes = [], []
        for spec, value in zip(self._signature.output_specs, values, strict=True):
            if spec.kind.name == "USER_INPUT_MUTATION":
                writes.append((arguments[spec.target], value.clone()))
            elif spec.kind.name.endswith("_MUTATION"):
                writes.append((after.get(spec.target, self.weights[spec.target]), value.clone()))
            elif spec.kind.name != "TOKEN" and not isinstance(spec.arg, ConstantArgument):
                outputs.append(as_real(value).detach().clone())
        for target, value in writes:
            target.copy_(value)
        return outputs, inputs, after

    def _bind(self, inputs: Sequence[torch.Tensor], weights: Tensors) -> dict[Any, Any]:
        given = iter(inputs)
        arguments: dict[Any, Any] = {}
        for spec, node in zip(self._signature.input_specs, self._module.graph.nodes, strict=False):
            if spec.kind.name == "TOKEN":
                value = torch.empty(0)
            elif spec.kind.name != "USER_INPUT":
                value = _weight(weights, spec.target)
            elif isinstance(spec.arg, ConstantArgument):
                value = spec.arg.value
            elif not isinstance(spec.arg, TensorArgument):
                value = next(given).item()
            elif node.meta["val"].is_complex():
                value = torch.view_as_complex(next(given))
            else:
                value = next(given)
            arguments[node.name] = value
        return arguments


def summary_of(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
