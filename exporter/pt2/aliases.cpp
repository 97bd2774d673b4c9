#include "exporter/pt2/aliases.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>
#include <utility>

#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Value;

int64_t countOf(const StoredTensor& tensor) {
  uint64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  return static_cast<int64_t>(count);
}

/// Just past its last element.
int64_t endOf(const StoredTensor& tensor) {
  int64_t end = tensor.offset + 1;
  for (size_t d = 0; d < tensor.shape.size(); ++d) end += (tensor.shape[d] - 1) * tensor.strides[d];
  return end;
}

bool fillsStorageInOrder(const StoredTensor& tensor) {
  int64_t stride = 1;
  for (size_t d = tensor.shape.size(); d-- > 0; stride *= tensor.shape[d]) {
    if (tensor.shape[d] != 1 && tensor.strides[d] != stride) return false;
  }
  return std::cmp_equal(stride * byteSize(tensor.dtype), tensor.storage.data.size());
}

bool isSameView(const StoredTensor& a, const StoredTensor& b) {
  return !a.storage.data.empty() && a.storage.data.data() == b.storage.data.data() &&
         a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides && a.offset == b.offset;
}

void requireEqual(ir::Graph& graph, Value a, Value b, const std::string& message) {
  const ir::Shape shape = graph[a].shape;
  const Value close = graph.add({.dtype = ir::DType::Bool, .shape = shape});
  const Value all = graph.add({.dtype = ir::DType::Bool});
  graph.body.nodes.insert(
      std::ranges::find_if(graph.body.nodes,
                           [](const ir::Node& node) { return !node.is<ir::prim::Assert>(); }),
      {{ir::AtenCall{"aten.isclose.default",
                     {{"self", {a}},
                      {"other", {b}},
                      {"rtol", {0.0}},
                      {"atol", {0.0}},
                      {"equal_nan", {true}}}},
        {close}},
       {ir::AtenCall{"aten.all.default", {{"self", {close}}}}, {all}},
       {ir::AtenCall{"aten._assert_async.msg", {{"self", {all}}, {"assert_msg", {message}}}}}});
}

}  // namespace

const NamedWeight* ownerOf(const NamedWeight& constant, const std::vector<NamedWeight>& weights,
                           const Annotations& annotations) {
  const StoredTensor& view = constant.stored;
  if (countOf(view) == 0 || (!annotations.owners && fillsStorageInOrder(view))) return nullptr;
  const NamedWeight* found = nullptr;
  for (const NamedWeight& weight : weights) {
    if (weight.role == ir::Role::Constant) continue;
    if (annotations.owners) {
      const auto owner = annotations.owners->find(constant.name);
      if (owner == annotations.owners->end() || owner->second != weight.name) continue;
    }
    if (weight.stored.storage.text() != view.storage.text()) continue;
    if (found == nullptr || liesWithin(view, weight.stored)) found = &weight;
  }
  return found;
}

bool liesWithin(const StoredTensor& view, const StoredTensor& owner) {
  return view.dtype == owner.dtype && endOf(owner) - owner.offset == countOf(owner) &&
         owner.offset <= view.offset && endOf(view) <= endOf(owner);
}

void checkRepeatedInputs(const Archive& archive, Program& program) {
  ir::Graph& graph = program.graph;
  const std::set<Value> used = ir::valuesRead(graph);
  // Each tensor argument, and its position among the leaves.
  std::vector<std::pair<size_t, size_t>> inputs;
  const std::vector<Leaf>& leaves = program.signature.inputs;
  for (size_t input = 0, leaf = 0; input < graph.inputs.size(); ++input) {
    if (graph.inputs[input].role != ir::Role::Argument) continue;
    while (leaves[leaf].constant) ++leaf;
    if (!leaves[leaf].isScalar) inputs.emplace_back(input, leaf);
    ++leaf;
  }
  const auto isUsed = [&](const auto& input) {
    return used.contains(graph.body.parameters[input.first]);
  };
  if (std::ranges::all_of(inputs, isUsed)) return;
  std::vector<SavedLeaf> sample;
  try {
    sample = archive.sampleInputs();
  } catch (const UserError& error) {
    spdlog::debug("cannot read the sample inputs: {}", error.what());
  }
  if (sample.size() != leaves.size()) return;
  for (const auto& lost : inputs) {
    const std::optional<StoredTensor>& tensor = sample[lost.second].tensor;
    const auto kept = std::ranges::find_if(inputs, [&](const auto& other) {
      const std::optional<StoredTensor>& own = sample[other.second].tensor;
      return isUsed(other) && tensor && own && isSameView(*tensor, *own);
    });
    if (isUsed(lost) || kept == inputs.end()) continue;
    const std::string message = fmt::format(
        "'{}' and '{}' must be equal, since the example had one tensor for both\n"
        "  help: export again with a tensor for each",
        leaves[lost.second].name, leaves[kept->second].name);
    spdlog::warn("{}", message);
    requireEqual(graph, graph.body.parameters[lost.first], graph.body.parameters[kept->first],
                 message);
  }
}

}  // namespace aotc::exporter
