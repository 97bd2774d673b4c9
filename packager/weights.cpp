#include "packager/weights.h"

#include <algorithm>
#include <unordered_map>

#include "loader/container_writer.h"
#include "loader/error.h"
#include "loader/signature.h"
#include "loader/weight_recipe.h"
#include "packager/metadata.h"

namespace aotc::packager {
namespace {

ArchivedWeight describeWeight(const exporter::Program& program, ir::Value input) {
  const ir::Tensor& tensor = program.graph[input];
  ArchivedWeight weight{input};
  weight.description.set_dtype(dtypeOf(tensor));
  for (const ir::Sym& size : tensor.shape) weight.description.add_shape(size.hint());
  for (const ir::Sym& stride : tensor.traced->strides) {
    weight.description.add_strides(stride.hint());
  }
  if (const int64_t span = lowering::spanOf(tensor); span != 0) {
    const int64_t start = tensor.traced->offset.hint() * byteSize(tensor.dtype);
    weight.bytes = {program.weights.at(input).storage + start, static_cast<size_t>(span)};
  }
  return weight;
}

}  // namespace

ArchivedWeights listWeights(const exporter::Program& program) {
  const ir::Graph& graph = program.graph;
  ArchivedWeights all;
  std::unordered_map<int, size_t> positions;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].role == ir::Role::Argument) continue;
    auto& list = graph.inputs[i].role == ir::Role::Constant ? all.constants : all.parameters;
    const ir::Value read = program.weights.at(graph.body.parameters[i]).read;
    const auto [position, isNew] = positions.try_emplace(read.id, list.size());
    if (isNew) list.push_back(describeWeight(program, read));
    format::Parameter& description = list.at(position->second).description;
    if (std::ranges::count(description.names(), graph.inputs[i].name) == 0) {
      description.add_names(graph.inputs[i].name);
    }
  }
  return all;
}

void refuseSharedState(const ArchivedWeights& weights, const format::Metadata& metadata) {
  std::vector<const ArchivedWeight*> all;
  all.reserve(weights.parameters.size() + weights.constants.size());
  for (const ArchivedWeight& weight : weights.parameters) all.push_back(&weight);
  for (const ArchivedWeight& weight : weights.constants) all.push_back(&weight);
  for (const format::State& state : metadata.state()) {
    const auto own = std::ranges::find_if(all, [&](const ArchivedWeight* weight) {
      return std::ranges::count(weight->description.names(), state.name()) > 0;
    });
    if (own == all.end()) throw InternalError("the state '{}' is not a weight", state.name());
    const loader::Bytes written = (*own)->bytes;
    for (const ArchivedWeight* other : all) {
      const std::byte* first = std::max(written.data(), other->bytes.data());
      const std::byte* end =
          std::min(written.data() + written.size(), other->bytes.data() + other->bytes.size());
      if (other == *own || first >= end) continue;
      throw UserError(
          "'{}' is written, and shares memory with '{}'\n"
          "  help: keep one of them, take views of it in forward, then export again",
          state.name(), other->description.names(0));
    }
  }
}

format::Weights describeBlock(const lowering::Preparation& preparation, const ir::Graph& graph,
                              const std::vector<ArchivedWeight>& weights, int64_t fixedBytes) {
  format::Weights block;
  block.set_bytes(preparation.end);
  block.set_fixed_bytes(fixedBytes);
  std::unordered_map<int, int> positions;
  for (const ArchivedWeight& weight : weights) {
    positions[weight.input.id] = block.parameters_size();
    *block.add_parameters() = weight.description;
  }
  for (const auto& [input, offset] : preparation.copies) {
    block.mutable_parameters(positions.at(input.id))->add_offsets(offset);
  }
  if (preparation.schedule.steps.empty()) return block;
  format::Preparation& code = *block.add_preparations();
  for (const ir::Value input : preparation.inputs) code.add_inputs(positions.at(input.id));
  for (const int64_t offset : preparation.outputs) code.add_outputs(offset);
  describeSites(preparation.schedule, graph, *code.mutable_sites());
  return block;
}

loader::Mapping makeBlock(const format::Weights& description,
                          const std::vector<ArchivedWeight>& weights, loader::Bytes fixed,
                          aotc_abi_run function) {
  std::vector<aotc_argument> tensors;
  tensors.reserve(weights.size());
  for (const auto& [input, about, bytes] : weights) {
    tensors.push_back({about.names(0).c_str(),
                       {.data = const_cast<std::byte*>(bytes.data()),
                        .device = {AOTC_CPU, 0},
                        .ndim = about.shape_size(),
                        .dtype = loader::dtypeOf(static_cast<loader::schema::DType>(about.dtype())),
                        .shape = about.shape().data(),
                        .strides = about.strides().data()}});
  }
  format::Metadata written;
  *written.mutable_weights() = description;
  const loader::Metadata read(loader::bytesOf(container::serialize(written)));
  const auto pool = loader::ThreadPool::shared();
  try {
    return loader::WeightRecipe(*read->weights).make(tensors, fixed, {&function, 1}, {pool.get()});
  } catch (const loader::Error& error) {
    if (error.code() != loader::Code::BadInput) throw;
    throw UserError("the model fails whatever its inputs: {}", error.what());
  }
}

}  // namespace aotc::packager
