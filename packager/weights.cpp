#include "packager/weights.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "loader/format/container_writer.h"
#include "loader/runtime/signature.h"
#include "loader/runtime/weight_recipe.h"
#include "packager/metadata.h"
#include "packager/spill.h"
#include "support/error.h"

namespace aotc::packager {
namespace {

/// What is made from a smaller weight can wait for the next to leave memory.
constexpr size_t kLeastSpilled = size_t{1} << 20;

ArchivedWeight describeWeight(const exporter::Program& program, ir::Value input) {
  const ir::Tensor& tensor = program.graph[input];
  ArchivedWeight weight{.input = input, .overlapped = program.weights.at(input).sharer};
  weight.description.set_dtype(dtypeOf(tensor));
  if (program.weights.at(input).isBlank) {
    // No block is made from it, so it goes for an empty tensor.
    weight.description.add_shape(0);
    weight.description.add_strides(1);
    return weight;
  }
  weight.description.set_float8(program.weights.at(input).float8);
  for (const ir::Sym& size : tensor.shape) weight.description.add_shape(size.hint());
  for (const ir::Sym& stride : tensor.traced->strides) {
    weight.description.add_strides(stride.hint());
  }
  if (const int64_t span = lowering::spanOf(tensor); span != 0) {
    const int64_t start = tensor.traced->offset.hint() * byteSize(tensor.dtype);
    weight.bytes = {program.weights.at(input).storage + start, static_cast<size_t>(span)};
    weight.isMapped =
        program.isMapped && !support::overlapOf(weight.bytes, program.archive).empty();
  }
  return weight;
}

void describeParts(const std::vector<exporter::SavedPart>& parts, format::Parameter& description) {
  description.clear_saved_parts();
  for (const exporter::SavedPart& from : parts) {
    format::SavedPart& part = *description.add_saved_parts();
    part.set_name(from.name);
    part.mutable_shape()->Assign(from.shape.begin(), from.shape.end());
    part.mutable_strides()->Assign(from.strides.begin(), from.strides.end());
    part.set_offset(from.offset);
  }
}

void findOverlaps(ArchivedWeights& weights) {
  std::vector<ArchivedWeight*> all;
  for (auto* list : {&weights.parameters, &weights.constants}) {
    for (ArchivedWeight& weight : *list) {
      if (!weight.bytes.empty()) all.push_back(&weight);
    }
  }
  const auto endOf = [](const ArchivedWeight* weight) {
    return weight->bytes.data() + weight->bytes.size();
  };
  std::ranges::sort(all, {}, [](const ArchivedWeight* weight) { return weight->bytes.data(); });
  ArchivedWeight* furthest = nullptr;
  for (ArchivedWeight* weight : all) {
    if (furthest != nullptr && weight->bytes.data() < endOf(furthest)) {
      weight->overlapped = furthest->description.names(0);
      furthest->overlapped = weight->description.names(0);
    }
    if (furthest == nullptr || endOf(weight) > endOf(furthest)) furthest = weight;
  }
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
    const auto saved = program.savedParts.find(graph.inputs[i].name);
    if (saved != program.savedParts.end()) describeParts(saved->second, description);
  }
  findOverlaps(all);
  return all;
}

support::Mapping makeBlock(const format::Weights& description,
                           const std::vector<ArchivedWeight>& weights, support::Bytes fixed,
                           std::span<const aotc_abi_run> functions, bool spills) {
  std::vector<aotc_argument> tensors;
  tensors.reserve(weights.size());
  std::set<const std::byte*> mapped;
  for (const auto& [input, about, bytes, overlapped, isMapped] : weights) {
    if (isMapped) mapped.insert(bytes.data());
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
  const loader::Metadata read(support::bytesOf(container::serialize(written)));
  const auto pool = support::ThreadPool::shared();
  support::Mapping block =
      spills ? spillFile(description.bytes()) : support::Mapping::anonymous(description.bytes());
  // Pages of files go as soon as they can, so that the weights are never resident twice.
  const auto discard = [&](support::Bytes done) {
    if (mapped.contains(done.data())) support::discardPages(done);
    if (spills && done.size() >= kLeastSpilled) support::discardPages(block.bytes());
  };
  try {
    loader::WeightRecipe(*read->weights)
        .fill(block.data(), tensors, fixed, functions, {pool.get()}, discard);
    return block;
  } catch (const support::Error& error) {
    if (error.code() != support::Code::BadInput) throw;
    throw UserError("the model fails whatever its inputs: {}", error.what());
  }
}

}  // namespace aotc::packager
