#include "packager/metadata.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/complex.h"
#include "loader/format/metadata.h"
#include "loader/format/targets.h"
#include "lowering/cuda/library.h"
#include "lowering/cuda/plain_attention.h"
#include "packager/foreign.h"
#include "packager/provenance.h"

namespace aotc::packager {
namespace {

using Ports = google::protobuf::RepeatedPtrField<format::Port>;
using Leaves = google::protobuf::RepeatedPtrField<format::Leaf>;

void describePorts(const ir::Graph& graph, const std::vector<exporter::Leaf>& given,
                   const std::vector<ir::Value>& values, Leaves& leaves, Ports& ports) {
  for (const exporter::Leaf& from : given) {
    format::Leaf& leaf = *leaves.Add();
    leaf.set_name(from.name);
    if (from.constant) {
      leaf.set_constant(*from.constant);
      if (from.isDefault) {
        leaf.set_default_value(*from.isDefault ? format::Leaf::SAME : format::Leaf::OTHER);
      }
      continue;
    }
    leaf.set_port(ports.size());
    const ir::Value value = values.at(ports.size());
    const ir::Tensor tensor = asReal(graph[value]);
    format::Port& port = *ports.Add();
    port.set_name(from.name);
    port.set_kind(from.isScalar ? format::Port::SCALAR : format::Port::TENSOR);
    port.set_dtype(dtypeOf(tensor));
    port.set_is_complex(from.isComplex);
    port.set_written(std::ranges::count(graph.updates, value, &ir::Update::input) > 0);
    for (const int d : tensor.order) port.add_order(d);
    for (const ir::Sym& size : tensor.shape) {
      format::Dimension& dimension = *port.add_shape();
      dimension.set_min(std::max<int64_t>(size.bounds().min, 0));
      dimension.set_max(size.bounds().max);
      dimension.set_example(size.hint());
      if (!size.constant()) dimension.set_expression(size.str());
    }
  }
}

bool isExtendedMatmul(const lowering::Kernel& kernel) {
  const auto* product = std::get_if<lowering::ProductKernel>(&kernel.body);
  return product != nullptr && product->method == ir::prim::Product::Method::Library &&
         lowering::isExtendedMatmul(*product);
}

/// The vendor library that its work is offered to, or nothing.
std::string libraryOf(const lowering::Kernel& kernel) {
  if (std::holds_alternative<lowering::FourierKernel>(kernel.body)) return "cufft";
  const auto* product = std::get_if<lowering::ProductKernel>(&kernel.body);
  if (product == nullptr || product->method != ir::prim::Product::Method::Library ||
      !(isFloat(product->lhs.dtype) || lowering::widensBytes(*product))) {
    return "";
  }
  return product->window ? "cudnn" : "cublasLt";
}

void describeKernel(const lowering::Kernel& from, format::Kernel& kernel) {
  std::vector<std::string> extents;
  for (const ir::Sym& extent : from.extents) {
    const bool isSum = extent.terms().size() + (extent.constantTerm() != 0 ? 1 : 0) > 1;
    extents.push_back(isSum ? "(" + extent.str() + ")" : extent.str());
  }
  kernel.set_name(from.name);
  kernel.set_library(libraryOf(from));
  kernel.set_extents(extents.empty() ? "1" : fmt::format("{}", fmt::join(extents, " x ")));
}

void describeLaunch(int kernel, int location, const ir::Graph& graph, format::Launch& launch) {
  launch.set_kernel(kernel);
  if (location < 0) return;
  const ir::Location& origin = graph.locations.at(location);
  launch.set_module(origin.modulePath);
  launch.set_node(origin.node);
  if (!origin.stackTrace.empty()) launch.set_source(origin.summary());
}

void describeSchedule(const lowering::Schedule& schedule, const ir::Graph& graph,
                      format::Entry& entry) {
  describeSites(schedule, graph, *entry.mutable_sites());
  for (const lowering::Kernel& kernel : schedule.kernels)
    describeKernel(kernel, *entry.add_kernels());
  for (const lowering::Step& step : schedule.steps) {
    if (const auto* launch = std::get_if<lowering::Launch>(&step.action)) {
      format::Kernel& kernel = *entry.mutable_kernels(launch->kernel);
      kernel.set_launches(kernel.launches() + 1);
      describeLaunch(launch->kernel, step.location, graph, *entry.add_launches());
    }
  }
  const auto usesSeed = [](const lowering::Kernel& kernel) {
    return std::ranges::count(kernel.symbols, ir::Sym::symbol("seed", {}, 0)) > 0;
  };
  const auto readsData = [](const lowering::Step& step) {
    const auto* read = std::get_if<lowering::ReadScalar>(&step.action);
    const auto* call = std::get_if<lowering::ForeignCall>(&step.action);
    return (read != nullptr && !read->onHost) || (call != nullptr && !call->node.binds.empty());
  };
  entry.set_uses_seed(std::ranges::any_of(schedule.kernels, usesSeed));
  entry.set_reads_data(std::ranges::any_of(schedule.steps, readsData));
  entry.set_checks_data(std::ranges::any_of(schedule.kernels, lowering::canFail));
  entry.set_example_arena_bytes(schedule.arenaBytes.hint());
}

/// A kernel stops at a check that fails, so one that has a single element then stores nothing.
bool storesOnce(const lowering::Kernel& kernel) {
  const auto isOne = [](const ir::Sym& extent) { return extent.constant() == 1; };
  return std::holds_alternative<lowering::LoopKernel>(kernel.body) &&
         std::ranges::all_of(kernel.extents, isOne);
}

/// How many of the sites, which are numbered in the order of the steps, cannot be reached once
/// state has been written.
int countSitesBeforeState(const lowering::Schedule& schedule) {
  const auto isState = [&](int buffer) {
    return schedule.buffers[buffer].kind == lowering::Buffer::Kind::State;
  };
  int count = static_cast<int>(schedule.sites.size());
  // A write in a loop comes before the checks of the next iteration.
  int firstOfLoop = count;
  int loops = 0;
  bool hasWritten = false;
  for (const lowering::Step& step : schedule.steps) {
    if (std::holds_alternative<lowering::Loop>(step.action) && loops++ == 0) firstOfLoop = count;
    if (std::holds_alternative<lowering::EndLoop>(step.action)) --loops;
    int first = count;
    bool checksFirst = false;
    if (const auto* check = std::get_if<lowering::Assert>(&step.action)) {
      first = check->site;
    } else if (const auto* launch = std::get_if<lowering::Launch>(&step.action)) {
      first = launch->firstSite;
      checksFirst = !hasWritten && loops == 0 && storesOnce(schedule.kernels[launch->kernel]);
      hasWritten |= isState(launch->operands[0]) ||
                    std::ranges::any_of(launch->otherResults, isState, &lowering::Binding::buffer);
    } else if (const auto* call = std::get_if<lowering::ForeignCall>(&step.action)) {
      hasWritten |= std::ranges::any_of(call->written, isState, &lowering::Binding::buffer);
    }
    firstOfLoop = std::min(firstOfLoop, first);
    if (hasWritten && !checksFirst) count = std::min(count, loops > 0 ? firstOfLoop : first);
  }
  return count;
}

}  // namespace

format::DType dtypeOf(const ir::Tensor& tensor) { return static_cast<format::DType>(tensor.dtype); }

void describeSignature(const exporter::Signature& signature, const ir::Graph& graph,
                       format::Entry& entry) {
  std::vector<ir::Value> arguments;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].role == ir::Role::Argument) arguments.push_back(graph.body.parameters[i]);
  }
  describePorts(graph, signature.inputs, arguments, *entry.mutable_input_leaves(),
                *entry.mutable_inputs());
  int position = 0;
  for (const ir::Input& input : graph.inputs) {
    if (input.role != ir::Role::Argument) continue;
    format::Port& port = *entry.mutable_inputs(position++);
    if (input.scalar && port.dtype() != format::FLOAT64) port.set_example(input.scalar->hint());
  }
  describePorts(graph, signature.outputs, graph.body.results, *entry.mutable_output_leaves(),
                *entry.mutable_outputs());
  entry.set_input_tree(signature.inputTree);
  entry.set_output_tree(signature.outputTree);
  for (const std::string& name : signature.argumentNames) entry.add_argument_names(name);
}

void describeSites(const lowering::Schedule& schedule, const ir::Graph& graph,
                   google::protobuf::RepeatedPtrField<format::Site>& sites) {
  int untouched = countSitesBeforeState(schedule);
  for (const lowering::Site& from : schedule.sites) {
    format::Site& site = *sites.Add();
    site.set_message(from.message);
    site.set_source(graph.source(from.location));
    site.set_is_guard(from.isGuard);
    site.set_precedes_state_writes(untouched-- > 0);
  }
}

void describeNeeds(const lowering::Schedule& schedule, const kernels::Device& device,
                   format::Metadata& metadata) {
  const auto addOnce = [](auto* list, std::string item) {
    if (std::ranges::count(*list, item) == 0) list->Add(std::move(item));
  };
  auto* features = metadata.mutable_required_features();
  if (device.kind == lowering::Device::Cuda) addOnce(features, std::string(loader::kCudaFeature));
  if (std::ranges::any_of(schedule.kernels, lowering::needsScratch))
    addOnce(features, std::string(loader::kThreadScratchFeature));
  if (device.kind == lowering::Device::Cpu &&
      std::ranges::any_of(schedule.kernels, lowering::needsCpuFeatures)) {
    addOnce(features, std::string(loader::kCpuFeaturesFeature));
  }
  if (std::ranges::count(schedule.kernels, "cufft", libraryOf) != 0)
    addOnce(features, std::string(loader::kCudaFourierFeature));
  if (std::ranges::any_of(schedule.kernels, isExtendedMatmul))
    addOnce(features, std::string(loader::kCudaExtendedMatmulFeature));
  const auto isPlain = [](const auto& kernel) {
    return lowering::plainAttentionOf(kernel).has_value();
  };
  if (device.kind == lowering::Device::Cuda && std::ranges::any_of(schedule.kernels, isPlain))
    addOnce(features, std::string(loader::kCudaAttentionFeature));
  if (device.kind == lowering::Device::Cuda &&
      std::ranges::count(schedule.kernels, "attention", lowering::kindOf) != 0) {
    addOnce(features, std::string(loader::kCudaWorkspaceFeature));
  }
  for (const int architecture : device.architectures)
    addOnce(metadata.mutable_cuda_targets(), loader::cudaTargetName(architecture));
  for (const char* library : {"cublasLt", "cudnn", "cufft"}) {
    if (std::ranges::count(schedule.kernels, library, libraryOf) != 0)
      addOnce(metadata.mutable_cuda_libraries(), library);
  }
}

void describe(const Routine& routine, format::Entry& entry, format::Metadata& metadata) {
  const exporter::Signature& signature = routine.source->archive->program.signature;
  const lowering::Lowered& lowered = routine.lowered;
  describeSignature(signature, lowered.graph, entry);
  describeSchedule(lowered.run, lowered.graph, entry);
  entry.set_provenance(describeProvenance(routine, metadata.foreign_calls_size()));
  describeForeignCalls(lowered, metadata);
  for (const auto& [type, fields] : signature.namedTupleFields) {
    if (std::ranges::count(metadata.named_tuples(), type, &format::NamedTuple::type) > 0) continue;
    format::NamedTuple& tuple = *metadata.add_named_tuples();
    tuple.set_type(type);
    for (const std::string& field : fields) tuple.add_fields(field);
  }
}

}  // namespace aotc::packager
