#include "lowering/partition.h"

#include <algorithm>

#include "loader/abi.h"
#include "lowering/indexing.h"
#include "lowering/input_sizes.h"
#include "lowering/prims.h"
#include "lowering/scheduler.h"

namespace aotc::lowering {
namespace {

/// From a weight's first element in the archive to its last.
int64_t spanOf(const ir::Tensor& weight) {
  if (product(weight.shape) == 0) return 0;
  Index last;
  for (const Sym& size : weight.shape) last.push_back(size - 1);
  return (offsetOf(weight, last).hint() + 1) * byteSize(weight.dtype);
}

class Partitioner {
 public:
  explicit Partitioner(Graph graph) : lowered_{.graph = std::move(graph)}, graph_(lowered_.graph) {}

  Lowered run() {
    constant_ = findConstants(graph_);
    selectRunNodes();
    placeArguments();
    placeWeights();
    selectPrepareNodes();
    placeState();
    for (const Value result : graph_.body.results) {
      run_.wanted.push_back({result,
                             {.kind = Buffer::Kind::Output,
                              .position = static_cast<int>(run_.wanted.size()),
                              .bytes = bytesOf(graph_[result]),
                              .shape = graph_[result].shape}});
    }
    run_.updates = graph_.updates;
    bindInputSizes(graph_, run_);
    lowered_.run = schedule(graph_, run_);
    lowered_.prepare = schedule(graph_, prepare_);
    return std::move(lowered_);
  }

 private:
  bool isConstant(const Node& node) const {
    return node.results.size() == 1 && constant_[node.results[0].id];
  }

  /// A constant that reads nothing, such as zeros to scatter into, is cheaper to make than to keep.
  void selectRunNodes() {
    stored_.resize(graph_.tensors.size());
    for (size_t i = graph_.body.nodes.size(); i-- > 0;) {
      const Node& node = graph_.body.nodes[i];
      if (isConstant(node)) {
        const bool trivial = node.op == prim::kCompute && operandsOf(node).empty();
        if (!trivial || !stored_[node.results[0].id]) continue;
        stored_[node.results[0].id] = false;
      }
      forEachOperand(node, [&](Value operand) { stored_[operand.id] = constant_[operand.id]; });
      run_.nodes.push_back(&node);
    }
    std::ranges::reverse(run_.nodes);
  }

  void selectPrepareNodes() {
    std::vector<bool> needed(graph_.tensors.size());
    for (const Placement& wanted : prepare_.wanted) needed[wanted.tensor.id] = true;
    for (size_t i = graph_.body.nodes.size(); i-- > 0;) {
      const Node& node = graph_.body.nodes[i];
      if (!isConstant(node) || !needed[node.results[0].id]) continue;
      forEachOperand(node, [&](Value operand) { needed[operand.id] = true; });
      prepare_.nodes.push_back(&node);
    }
    std::ranges::reverse(prepare_.nodes);
    for (const Value input : graph_.body.parameters) {
      if (needed[input.id]) givePrepare(input, input);
    }
  }

  void placeArguments() {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (graph_.inputs[i].role != ir::Role::Argument) continue;
      const Value input = graph_.body.parameters[i];
      run_.given.push_back({input,
                            {.kind = Buffer::Kind::Input,
                             .position = static_cast<int>(run_.given.size()),
                             .bytes = bytesOf(graph_[input])}});
    }
  }

  /// In the order in which a call reads them, so that it streams through the block.
  void placeWeights() {
    std::vector<bool> isInput(graph_.tensors.size());
    for (const Value input : graph_.body.parameters) isInput[input.id] = true;
    for (const Node* node : run_.nodes) {
      for (const Value operand : operandsOf(*node)) {
        if (!stored_[operand.id]) continue;
        stored_[operand.id] = false;
        const StoredTensor place =
            isInput[operand.id] ? store(spanOf(graph_[operand]), operand) : storePrepared(operand);
        run_.given.push_back(
            {operand,
             {.kind = Buffer::Kind::Weights, .bytes = place.bytes, .offset = place.offset}});
      }
    }
  }

  /// State is row-major, however the archive holds it, so its first value is prepared too.
  void placeState() {
    stateCopies_.reserve(graph_.updates.size());
    for (const ir::Update& update : graph_.updates) {
      const auto input = static_cast<size_t>(
          std::ranges::find(graph_.body.parameters, update.input) - graph_.body.parameters.begin());
      if (graph_.inputs[input].role == ir::Role::Argument) continue;
      ir::Tensor tensor = graph_[update.input];
      const Value first = graph_.add(tensor);
      tensor.order.clear();
      const Value archived = graph_.add(tensor);
      givePrepare(archived, update.input);
      stateCopies_.push_back(
          computeNode(first, loadOf(graph_, archived, indexOver(tensor.shape)), -1));
      prepare_.nodes.push_back(&stateCopies_.back());
      run_.given.push_back({update.input,
                            {.kind = Buffer::Kind::State,
                             .position = static_cast<int>(lowered_.state.size()),
                             .bytes = bytesOf(tensor)}});
      lowered_.state.push_back({input, storePrepared(first).offset});
    }
  }

  void givePrepare(Value tensor, Value input) {
    prepare_.given.push_back({tensor,
                              {.kind = Buffer::Kind::Input,
                               .position = static_cast<int>(prepare_.given.size()),
                               .bytes = spanOf(graph_[tensor])}});
    lowered_.prepareInputs.push_back(input);
  }

  StoredTensor storePrepared(Value tensor) {
    const Sym bytes = bytesOf(graph_[tensor]);
    prepare_.wanted.push_back({tensor,
                               {.kind = Buffer::Kind::State,
                                .position = static_cast<int>(prepare_.wanted.size()),
                                .bytes = bytes}});
    return store(bytes.hint(), std::nullopt);
  }

  StoredTensor store(int64_t bytes, std::optional<Value> original) {
    std::vector<StoredTensor>& all = lowered_.weights;
    const int64_t end = all.empty() ? 0 : all.back().offset + all.back().bytes;
    return all.emplace_back(StoredTensor{
        ir::ceilDiv(end, AOTC_ABI_ALIGNMENT).hint() * AOTC_ABI_ALIGNMENT, bytes, original});
  }

  Lowered lowered_;
  Graph& graph_;
  Region run_;
  Region prepare_;
  std::vector<bool> constant_;
  /// By value id, the constants that a call reads and that have no place yet.
  std::vector<bool> stored_;
  std::vector<Node> stateCopies_;
};

}  // namespace

Lowered partition(Graph graph) { return Partitioner(std::move(graph)).run(); }

}  // namespace aotc::lowering
