#include "lowering/schedule/partition.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "loader/format/abi.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"
#include "lowering/schedule/input_sizes.h"
#include "lowering/schedule/scheduler.h"
#include "support/compiler_error.h"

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
  if (!node.is<prim::Compute>()) return false;
  bool isPlain = true;
  visit(bodyOf(node), [&](const Expr& x) {
    const bool mayRound =
        x->op == Op::Mul || x->op == Op::Reduce || (x->op >= Op::Exp && x->op <= Op::Cos);
    isPlain = isPlain && x->op != Op::Load && !(mayRound && isFloat(x.dtype()));
  });
  return isPlain;
}

/// The block of weights. Tensors are of one kind if the same operations give them from the same
/// weights, and the block has each kind once.
class WeightBlock {
 public:
  struct Kind {
    /// The tensor that is computed for it.
    const ir::Graph* graph = nullptr;
    Value tensor;
    std::optional<Buffer> place;
  };

  int kindOf(const ir::Hash& recipe) {
    const auto [found, isNew] = numbers_.try_emplace(recipe, kinds_.size());
    if (isNew) kinds_.emplace_back();
    return found->second;
  }
  Kind& operator[](int kind) { return kinds_.at(kind); }

  Buffer reserve(int64_t bytes) {
    const int64_t offset = ir::ceilDiv(end_, AOTC_ABI_ALIGNMENT).hint() * AOTC_ABI_ALIGNMENT;
    end_ = (Sym(offset) + bytes).hint();
    return {.kind = Buffer::Kind::Weights, .bytes = bytes, .offset = offset};
  }
  int64_t end() const { return end_; }

  /// Of a weight that is like no other.
  ir::Hash freshRecipe() const { return ir::Hash().add("unique").add(std::ssize(kinds_)); }

 private:
  std::unordered_map<ir::Hash, int, ir::ByHash> numbers_;
  std::deque<Kind> kinds_;
  int64_t end_ = 0;
};

/// Each of its steps is taken for all entries before the next is.
class Partitioner {
 public:
  Partitioner(EntryGraph& entry, WeightBlock& block)
      : lowered_{.graph = std::move(entry.graph)},
        graph_(lowered_.graph),
        weights_(entry.weights),
        block_(block),
        stages_(findStages(graph_)) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) inputs_[graph_.body.parameters[i].id] = i;
    findKinds();
    for (Part* part : {&run_, &prepare_, &fold_}) selectNodes(*part);
    placeArguments();
  }

  void fill(Stage stage) {
    Part& maker = stage == Stage::Fold ? fold_ : prepare_;
    placeWeights(maker, run_);
    if (stage == Stage::Fold) placeWeights(fold_, prepare_);
    for (const Value input : graph_.body.parameters) {
      if (maker.needs[input.id] && stages_[input.id] == stage) give(maker, input, input);
    }
    placeState(maker);
    maker.made->schedule = schedule(graph_, maker.region);
  }

  Lowered finish(int64_t fixedBytes) {
    lowered_.fold.end = fixedBytes;
    lowered_.prepare.end = block_.end();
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

  void findKinds() {
    kinds_.resize(graph_.tensors.size());
    for (const Value input : graph_.body.parameters) {
      const auto found = weights_.find(input);
      kinds_[input.id] =
          block_.kindOf(found != weights_.end() ? found->second.identity : block_.freshRecipe());
    }
    for (const Node& node : graph_.body.nodes) {
      if (node.results.size() != 1 || stages_[node.results[0].id] == Stage::Run) continue;
      Node general = node;
      replaceOperands(general, [&](Value operand) { return Value{kinds_[operand.id]}; });
      const ir::Tensor& result = graph_[node.results[0]];
      ir::Hash recipe = hashOf(general).add(name(result.dtype));
      for (const Sym& size : result.shape) recipe.add(size.hint());
      for (const int d : result.order) recipe.add(-1 - d);
      kinds_[node.results[0].id] = block_.kindOf(recipe);
    }
  }

  /// Whether this is the tensor that is computed for its kind, as the first to ask is.
  bool claim(Value tensor) {
    WeightBlock::Kind& kind = block_[kinds_[tensor.id]];
    if (kind.graph == nullptr) kind = {&graph_, tensor};
    return kind.graph == &graph_ && kind.tensor == tensor;
  }

  /// A constant that reads nothing, such as zeros to scatter into, is cheaper to make than to keep.
  void selectNodes(Part& part) {
    part.needs.resize(graph_.tensors.size());
    const auto isNeeded = [&](int id) {
      const bool isStored = run_.needs[id] || (part.stage == Stage::Fold && prepare_.needs[id]);
      return (isStored && claim({id})) || part.needs[id];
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
        std::optional<Buffer>& place = block_[kinds_[operand.id]].place;
        if (!inputs_.contains(operand.id)) {
          if (!place) place = block_.reserve(bytesOf(graph_[operand]).hint());
          if (claim(operand) && made_.insert(operand.id).second) make(maker, operand, *place);
        } else if (!place) {
          place = block_.reserve(spanOf(graph_[operand]));
          maker.made->copies.push_back({operand, place->offset.hint()});
        }
        reader.region.given.push_back({operand, *place});
      }
    }
  }

  void placeState(Part& maker) {
    for (const ir::Update& update : graph_.updates) {
      const size_t input = inputs_.at(update.input.id);
      const ir::Input& about = graph_.inputs[input];
      if (about.role == ir::Role::Argument || stageOf(about) != maker.stage) continue;
      run_.region.given.push_back({update.input,
                                   {.kind = Buffer::Kind::State,
                                    .position = static_cast<int>(lowered_.state.size()),
                                    .bytes = bytesOf(graph_[update.input])}});
      lowered_.state.push_back({input, placeFirstValue(maker, update.input)});
    }
  }

  /// State is row-major, however the archive holds it, so its first value is prepared too.
  std::optional<int64_t> placeFirstValue(Part& maker, Value input) {
    if (weights_.contains(input) && weights_.at(input).isZeros) return std::nullopt;
    std::optional<Buffer>& place =
        block_[block_.kindOf(ir::Hash().add("state").add(kinds_[input.id]))].place;
    if (place) return place->offset.hint();
    ir::Tensor tensor = graph_[input];
    const Value first = graph_.add(tensor);
    tensor.order.clear();
    const Value archived = graph_.add(tensor);
    give(maker, archived, input);
    maker.region.nodes.push_back(&stateCopies_.emplace_back(
        computeNode(first, loadOf(graph_, archived, indexOver(tensor.shape)), -1)));
    place = block_.reserve(bytesOf(tensor).hint());
    make(maker, first, *place);
    return place->offset.hint();
  }

  void give(Part& maker, Value tensor, Value input) {
    maker.region.given.push_back({tensor,
                                  {.kind = Buffer::Kind::Input,
                                   .position = static_cast<int>(maker.made->inputs.size()),
                                   .bytes = spanOf(graph_[tensor])}});
    maker.made->inputs.push_back(input);
  }

  static void make(Part& maker, Value tensor, const Buffer& place) {
    maker.region.wanted.push_back({tensor,
                                   {.kind = Buffer::Kind::State,
                                    .position = static_cast<int>(maker.made->outputs.size()),
                                    .bytes = place.bytes}});
    maker.made->outputs.push_back(place.offset.hint());
  }

  Lowered lowered_;
  Graph& graph_;
  const std::map<Value, WeightFacts>& weights_;
  WeightBlock& block_;
  std::vector<Stage> stages_;
  /// By value id, for the inputs and for what follows from the weights alone.
  std::vector<int> kinds_;
  /// Positions among the graph's inputs, by value id.
  std::unordered_map<int, size_t> inputs_;
  Part fold_{Stage::Fold, &lowered_.fold};
  Part prepare_{Stage::Prepare, &lowered_.prepare};
  Part run_{Stage::Run};
  /// The ids of the tensors that it stores in the block.
  std::unordered_set<int> made_;
  std::deque<Node> stateCopies_;
};

}  // namespace

int64_t spanOf(const ir::Tensor& weight) {
  if (product(weight.shape) == 0) return 0;
  Index last;
  for (const Sym& size : weight.shape) last.push_back(size - 1);
  return (offsetOf(weight, last).hint() + 1) * byteSize(weight.dtype);
}

std::vector<Lowered> partition(std::vector<EntryGraph>& entries) {
  WeightBlock block;
  std::deque<Partitioner> partitioners;
  for (EntryGraph& entry : entries) partitioners.emplace_back(entry, block);
  const auto forEach = [&](const auto& step) {
    for (size_t i = 0; i < entries.size(); ++i)
      withErrorContext(entries[i].origin, [&] { step(partitioners[i]); });
  };
  forEach([](Partitioner& partitioner) { partitioner.fill(Stage::Fold); });
  const int64_t fixedBytes = block.end();
  forEach([](Partitioner& partitioner) { partitioner.fill(Stage::Prepare); });
  std::vector<Lowered> lowered;
  forEach([&](Partitioner& partitioner) { lowered.push_back(partitioner.finish(fixedBytes)); });
  return lowered;
}

}  // namespace aotc::lowering
