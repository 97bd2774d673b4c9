#include "lowering/partition.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "loader/abi.h"
#include "lowering/indexing.h"
#include "lowering/input_sizes.h"
#include "lowering/prims.h"
#include "lowering/scheduler.h"

namespace aotc::lowering {
namespace {

/// When a tensor can first be known.
enum class Stage : uint8_t { Fold, Prepare, Run };

Stage stageOf(const ir::Input& weight) {
  return weight.role == ir::Role::Constant ? Stage::Fold : Stage::Prepare;
}

/// By value id.
std::vector<Stage> findStages(const Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  std::vector<Stage> stages(graph.tensors.size(), Stage::Run);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const int id = graph.body.parameters[i].id;
    if (constant[id]) stages[id] = stageOf(graph.inputs[i]);
  }
  for (const Node& node : graph.body.nodes) {
    if (node.results.size() != 1 || !constant[node.results[0].id]) continue;
    Stage& stage = stages[node.results[0].id] = Stage::Fold;
    forEachOperand(node, [&](Value operand) { stage = std::max(stage, stages[operand.id]); });
  }
  return stages;
}

/// Whether the node reads nothing, and gives the same bits wherever it is computed. Products of
/// floats do not, since only a call fuses them with sums.
bool isPlainFormula(const Node& node) {
  if (node.op != prim::kCompute) return false;
  bool isPlain = true;
  visit(bodyOf(node), [&](const Expr& x) {
    const bool mayRound =
        x->op == Op::Mul || x->op == Op::Reduce || (x->op >= Op::Exp && x->op <= Op::Cos);
    isPlain = isPlain && x->op != Op::Load && !(mayRound && isFloat(x.dtype()));
  });
  return isPlain;
}

class Partitioner {
 public:
  explicit Partitioner(Graph graph)
      : lowered_{.graph = std::move(graph)}, graph_(lowered_.graph), stages_(findStages(graph_)) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) inputs_[graph_.body.parameters[i].id] = i;
  }

  Lowered run() {
    for (Part* part : {&run_, &prepare_, &fold_}) selectNodes(*part);
    placeArguments();
    for (Part* maker : {&fold_, &prepare_}) {
      placeWeights(*maker, run_);
      if (maker == &fold_) placeWeights(fold_, prepare_);
      for (const Value input : graph_.body.parameters) {
        if (maker->needs[input.id] && stages_[input.id] == maker->stage) give(*maker, input, input);
      }
      placeState(*maker);
      maker->made->schedule = schedule(graph_, maker->region);
      maker->made->end = end_;
    }
    Region& region = run_.region;
    for (const Value result : graph_.body.results) {
      region.wanted.push_back({result,
                               {.kind = Buffer::Kind::Output,
                                .position = static_cast<int>(region.wanted.size()),
                                .bytes = bytesOf(graph_[result]),
                                .shape = graph_[result].shape}});
    }
    region.updates = graph_.updates;
    bindInputSizes(graph_, region);
    lowered_.run = schedule(graph_, region);
    return std::move(lowered_);
  }

 private:
  /// The work of one stage.
  struct Part {
    Stage stage;
    /// Null for the last.
    Preparation* made = nullptr;
    Region region;
    /// By value id: what its nodes read, and for an earlier stage have yet to be given.
    std::vector<bool> needs;
  };

  /// A constant that reads nothing, such as zeros to scatter into, is cheaper to make than to keep.
  void selectNodes(Part& part) {
    part.needs.resize(graph_.tensors.size());
    const auto isNeeded = [&](int id) {
      return run_.needs[id] || (part.stage != Stage::Run && prepare_.needs[id]) || part.needs[id];
    };
    for (size_t i = graph_.body.nodes.size(); i-- > 0;) {
      const Node& node = graph_.body.nodes[i];
      const int id = node.results.size() == 1 ? node.results[0].id : -1;
      const Stage stage = id < 0 ? Stage::Run : stages_[id];
      if (stage == part.stage) {
        if (stage != Stage::Run && !isNeeded(id)) continue;
      } else if (stage == Stage::Fold && part.needs[id] && isPlainFormula(node)) {
        part.needs[id] = false;
      } else {
        continue;
      }
      forEachOperand(node, [&](Value operand) { part.needs[operand.id] = true; });
      part.region.nodes.push_back(&node);
    }
    std::ranges::reverse(part.region.nodes);
  }

  void placeArguments() {
    std::vector<Placement>& given = run_.region.given;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (graph_.inputs[i].role != ir::Role::Argument) continue;
      const Value input = graph_.body.parameters[i];
      given.push_back({input,
                       {.kind = Buffer::Kind::Input,
                        .position = static_cast<int>(given.size()),
                        .bytes = bytesOf(graph_[input])}});
    }
  }

  /// In the order in which they are read, so that a call streams through the block.
  void placeWeights(Part& maker, Part& reader) {
    for (const Node* node : reader.region.nodes) {
      for (const Value operand : operandsOf(*node)) {
        if (!reader.needs[operand.id] || stages_[operand.id] != maker.stage) continue;
        reader.needs[operand.id] = false;
        const auto [place, isNew] = places_.try_emplace(operand.id);
        if (isNew && inputs_.contains(operand.id)) {
          place->second = reserve(spanOf(graph_[operand]));
          maker.made->copies.push_back({operand, place->second.offset.hint()});
        } else if (isNew) {
          place->second = make(maker, operand);
        }
        reader.region.given.push_back({operand, place->second});
      }
    }
  }

  /// State is row-major, however the archive holds it, so its first value is prepared too.
  void placeState(Part& maker) {
    for (const ir::Update& update : graph_.updates) {
      const size_t input = inputs_.at(update.input.id);
      const ir::Input& about = graph_.inputs[input];
      if (about.role == ir::Role::Argument || stageOf(about) != maker.stage) continue;
      ir::Tensor tensor = graph_[update.input];
      const Value first = graph_.add(tensor);
      tensor.order.clear();
      const Value archived = graph_.add(tensor);
      give(maker, archived, update.input);
      maker.region.nodes.push_back(&stateCopies_.emplace_back(
          computeNode(first, loadOf(graph_, archived, indexOver(tensor.shape)), -1)));
      run_.region.given.push_back({update.input,
                                   {.kind = Buffer::Kind::State,
                                    .position = static_cast<int>(lowered_.state.size()),
                                    .bytes = bytesOf(tensor)}});
      lowered_.state.push_back({input, make(maker, first).offset.hint()});
    }
  }

  void give(Part& maker, Value tensor, Value input) {
    maker.region.given.push_back({tensor,
                                  {.kind = Buffer::Kind::Input,
                                   .position = static_cast<int>(maker.made->inputs.size()),
                                   .bytes = spanOf(graph_[tensor])}});
    maker.made->inputs.push_back(input);
  }

  Buffer make(Part& maker, Value tensor) {
    Buffer place = reserve(bytesOf(graph_[tensor]).hint());
    maker.region.wanted.push_back({tensor,
                                   {.kind = Buffer::Kind::State,
                                    .position = static_cast<int>(maker.made->outputs.size()),
                                    .bytes = place.bytes}});
    maker.made->outputs.push_back(place.offset.hint());
    return place;
  }

  Buffer reserve(int64_t bytes) {
    const int64_t offset = ir::ceilDiv(end_, AOTC_ABI_ALIGNMENT).hint() * AOTC_ABI_ALIGNMENT;
    end_ = (Sym(offset) + bytes).hint();
    return {.kind = Buffer::Kind::Weights, .bytes = bytes, .offset = offset};
  }

  Lowered lowered_;
  Graph& graph_;
  std::vector<Stage> stages_;
  /// Positions among the graph's inputs, by value id.
  std::unordered_map<int, size_t> inputs_;
  Part fold_{Stage::Fold, &lowered_.fold};
  Part prepare_{Stage::Prepare, &lowered_.prepare};
  Part run_{Stage::Run};
  /// In the block of weights, by value id.
  std::unordered_map<int, Buffer> places_;
  int64_t end_ = 0;
  std::deque<Node> stateCopies_;
};

}  // namespace

int64_t spanOf(const ir::Tensor& weight) {
  if (product(weight.shape) == 0) return 0;
  Index last;
  for (const Sym& size : weight.shape) last.push_back(size - 1);
  return (offsetOf(weight, last).hint() + 1) * byteSize(weight.dtype);
}

Lowered partition(Graph graph) { return Partitioner(std::move(graph)).run(); }

}  // namespace aotc::lowering
