// Fusion is inlining. A kernel evaluates each subexpression in the outermost loop that it can, so a
// reduction inlined into a reader that walks the same rows runs once a row: that is all there is to
// a fused softmax or norm.
#include <algorithm>
#include <ranges>
#include <set>

#include "lowering/butterflies.h"
#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// Keeps kernels quick to compile, and within the registers.
constexpr int kLargestBody = 200;
constexpr int kLargestRepeatedBody = 5;
constexpr int kLargestTurnedBody = 10;
/// A scatter finds its positions one at a time, and a loop of their own a vector at a time.
constexpr int kLargestScatteredPosition = 16;
/// A row that is reduced and then read again should still be in the cache.
constexpr int64_t kLongestFusedRow = 64 * 1024;

/// By value id: the results of packed products.
std::vector<bool> findSums(const Graph& graph) {
  std::vector<bool> sums(graph.tensors.size());
  for (const Node& node : graph.body.nodes) {
    const auto* product = node.getIf<prim::Product>();
    if (product != nullptr && product->method == prim::Product::Method::Packed)
      sums[node.results[0].id] = true;
  }
  return sums;
}

/// Those, and what follows from them element by element.
std::vector<bool> findEpilogues(const Graph& graph, std::vector<bool> follows) {
  for (const Node& node : graph.body.nodes) {
    if (!isElementwise(node)) continue;
    visit(bodyOf(node), [&](const Expr& x) {
      if (x->op == Op::Load && follows[x->source.id] && readsInStep(graph, node, x)) {
        follows[node.results[0].id] = true;
      }
    });
  }
  return follows;
}

bool isPositionOf(const prim::Scatter& scatter, Value tensor) {
  return std::ranges::count(*scatter.target->sources, tensor) > 0;
}

class LoopFuser {
 public:
  LoopFuser(Graph& graph, const Backend::Limits& limits)
      : graph_(graph),
        limits_(limits),
        constant_(findConstants(graph)),
        sums_(findSums(graph)),
        epilogue_(findEpilogues(graph, sums_)),
        butterflies_(graph),
        readers_(graph.tensors.size()) {}

  /// Goes backward, so that a node's readers have their final form when it is considered.
  void run() {
    std::vector<Node>& nodes = graph_.body.nodes;
    for (const Value result : graph_.body.results) readers_[result.id].insert(nullptr);
    for (const ir::Update& update : graph_.updates) readers_[update.contents.id].insert(nullptr);
    const auto zones = foreign::fusionZones(graph_);
    for (size_t i = nodes.size(); i-- > 0;) {
      Node& node = nodes[i];
      Node* host = &node;
      if (node.is<prim::Compute>() && readers_[node.results[0].id].size() == 1) {
        Node* reader = *readers_[node.results[0].id].begin();
        if (reader != nullptr && zones[reader - nodes.data()] == zones[i] &&
            shouldInline(node, *reader)) {
          mergeOrigins(*reader, originsOf(node));
          // The time goes to the reduction, so a profile should name that.
          if (!isElementwise(node) && isElementwise(*reader)) reader->location = node.location;
          inlineInto(graph_, *reader, [&](Value value) {
            return value == node.results[0] ? &bodyOf(node) : nullptr;
          });
          host = reader;
        }
      }
      forEachOperand(node, [&](Value operand) { readers_[operand.id].insert(host); });
    }
  }

 private:
  /// Some devices hold a row in registers while they reduce it, and so compute it just once. An
  /// element that is read once a row, as a norm's pivot is, costs next to nothing.
  bool staysInRegisters(const Node& producer, const Node& reader, const Reads& reads) const {
    if (!limits_.keepsRowsInRegisters || !isElementwise(producer) || !reader.is<prim::Compute>() ||
        constant_[producer.results[0].id] || reads.loads.empty() || !reads.inReduction ||
        reads.guarded) {
      return false;
    }
    return reads.inColumns <= 1 &&
           sizeOf(bodyOf(producer)) * std::ssize(reads.loads) <= kLargestBody;
  }

  /// It may not if a later node needs the value that it would take the place of.
  bool mayBeEpilogue(const Node& node) const {
    return epilogue_[node.results[0].id] && std::ranges::any_of(operandsOf(node), [&](Value x) {
             return epilogue_[x.id] && readers_[x.id].empty();
           });
  }

  /// Whether the node reads a product's result, and the reduction does not.
  bool followsProduct(const Node& node, const Node& reduction) const {
    const std::vector<Value> reduced = operandsOf(reduction);
    return std::ranges::any_of(operandsOf(node), [&](Value x) {
      return sums_[x.id] && std::ranges::count(reduced, x) == 0;
    });
  }

  /// Whether its innermost loop jumps through the load's tensor. Inlined, that tensor's own loads
  /// would then be gathers.
  bool readsAcross(const Node& reader, const Expr& load) const {
    const ir::Tensor& result = graph_[reader.results[0]];
    const Index index = indexOver(result.shape);
    for (const int d : std::views::reverse(result.order)) {
      if (index[d] != 0)
        return load.uses(index[d]) && strideOf(offsetOf(graph_, load), index[d]) != 1;
    }
    return false;
  }

  bool shouldInline(const Node& producer, const Node& reader) const {
    const Value value = producer.results[0];
    const auto* scatter = reader.getIf<prim::Scatter>();
    const bool isLoop =
        reader.is<prim::Compute, prim::Scan>() || (scatter != nullptr && scatter->base != value);
    // What can be prepared ahead is not computed on every call.
    if (!isLoop || constant_[value.id] != constant_[reader.results[0].id]) return false;
    if (const std::optional<bool> verdict = butterflies_.mayFuse(producer, reader)) return *verdict;
    int size = sizeOf(bodyOf(producer));
    if (scatter != nullptr && size > kLargestScatteredPosition && isPositionOf(*scatter, value))
      return false;
    forEachExpr(reader, [&](const Expr& expr) { size += sizeOf(expr); });
    const Reads reads = findReads(graph_, reader, value);
    if (size > kLargestBody ||
        (reads.loads.size() != 1 && !staysInRegisters(producer, reader, reads)))
      return false;

    if (divisionDepth(bodyOf(producer)) + divisionDepth(reads.loads[0]) > kDeepestDivision)
      return false;

    // Padding repeats a little; broadcasting and windows repeat a lot.
    const auto elements = static_cast<double>(product(graph_[value].shape).hint());
    // So does half of a concatenation, by this count, and little is lost if it is that cheap.
    const bool isCheapPart = reads.guarded && sizeOf(bodyOf(producer)) <= kLargestRepeatedBody;
    if (isCheapPart ? reads.evaluations > 2 * elements : reads.evaluations >= 2 * elements)
      return false;
    // An epilogue costs nothing, so it is left for the product.
    if (mayBeEpilogue(producer))
      return isElementwise(reader) && readsInStep(graph_, reader, reads.loads[0]);
    if (isElementwise(producer)) return true;
    if (!reader.is<prim::Compute>() || reads.guarded || reads.inReduction) return false;
    if (sizeOf(bodyOf(producer)) > kLargestTurnedBody && readsAcross(reader, reads.loads[0]))
      return false;
    // That would keep the reader from being an epilogue, for the sake of one number a row.
    if (isElementwise(reader) && followsProduct(reader, producer)) return false;
    // However long the row is, split-rows will share it out.
    if (limits_.blocks) return true;
    const auto results = static_cast<double>(product(graph_[reader.results[0]].shape).hint());
    return results <= elements * kLongestFusedRow;
  }

  Graph& graph_;
  Backend::Limits limits_;
  std::vector<bool> constant_;
  std::vector<bool> sums_;
  std::vector<bool> epilogue_;
  Butterflies butterflies_;
  /// By value id, among the nodes that have been considered.
  std::vector<std::set<Node*>> readers_;
};

}  // namespace

void fuseLoops(Graph& graph, const Backend& backend) { LoopFuser(graph, backend.limits()).run(); }

}  // namespace aotc::lowering
