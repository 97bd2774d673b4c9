// A row's scale has several readers, and so has the row, so fuse-loops leaves three kernels where
// one will do. The loop that gives the codes takes the others in, and has further results for
// whatever is still needed later: the scales, and perhaps a residual.
#include "lowering/passes/fuse_quantizers.h"

#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/origins.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// A row's expressions count once for each reduction over it, and are computed once.
constexpr int kLargestBody = 800;

class QuantizerFuser {
 public:
  explicit QuantizerFuser(Graph& graph)
      : graph_(graph),
        nodes_(graph.body.nodes),
        constant_(findConstants(graph)),
        leaves_(findLeaving(graph)),
        lastRead_(graph.tensors.size()),
        isTaken_(nodes_.size()) {
    for (size_t at = 0; at < nodes_.size(); ++at) noteReads(at);
  }

  void run() {
    for (size_t at = 0; at < nodes_.size(); ++at) {
      bool hasGrown = givesCodes(nodes_[at]) && takeOne(at, &QuantizerFuser::scalesRows);
      while (hasGrown) hasGrown = takeOne(at, &QuantizerFuser::makesRows);
    }
    std::erase_if(nodes_,
                  [&](const Node& node) -> bool { return isTaken_[&node - nodes_.data()]; });
  }

 private:
  /// Says whether the loop at `at` should take `producer` in.
  using Rule = bool (QuantizerFuser::*)(size_t at, const Node& producer) const;

  void noteReads(size_t at) {
    forEachOperand(nodes_[at], [&](Value x) { lastRead_[x.id] = std::max(lastRead_[x.id], at); });
  }

  bool isPlainLoop(const Node& node) const {
    return node.is<prim::Compute>() && node.results.size() == 1 && !constant_[node.results[0].id] &&
           !leaves_[node.results[0].id] && !contains(bodyOf(node), Op::Let) && !makesChecks(node);
  }

  bool givesCodes(const Node& node) const {
    if (!isPlainLoop(node)) return false;
    const ir::Tensor& codes = graph_[node.results[0]];
    return (codes.dtype == DType::U8 || codes.dtype == DType::I8) && codes.shape.size() > 1 &&
           codes.order == rowMajor(codes.shape.size()) &&
           codes.shape.back().constant().value_or(0) > 1;
  }

  /// The loads of a tensor that are outside the loop's reductions.
  std::vector<Expr> directLoads(size_t at, Value tensor) const {
    std::vector<Expr> loads = findAll(bodyOf(nodes_[at]), Op::Load);
    std::erase_if(loads, [&](const Expr& x) {
      return x->source != tensor || std::ranges::any_of(x->freeVariables, [](const Sym& variable) {
               return variable.atom()->id >= ir::kFirstBoundVariable;
             });
    });
    return loads;
  }

  Expr elementOf(const Node& producer, const Expr& load) const {
    return ir::at(bodyOf(producer), graph_[load->source].shape, load->indices);
  }

  /// Whether it reduces each row to one element, and those lie in the order of the rows.
  bool scalesRows(size_t at, const Node& producer) const {
    const Shape& shape = graph_[nodes_[at].results[0]].shape;
    const Shape rows = without(shape, shape.size() - 1);
    const std::vector<Expr> loads = directLoads(at, producer.results[0]);
    const std::vector<Expr> reductions = findAll(bodyOf(producer), Op::Reduce);
    return loads.size() == 1 && reductions.size() == 1 && reductions[0]->indices.size() == 1 &&
           extentOf(reductions[0]->indices[0]) == shape.back() &&
           product(graph_[producer.results[0]].shape) == product(rows) &&
           offsetOf(graph_, loads[0]) == flatten(indexOver(rows), rows);
  }

  /// Whether it works along the same rows, and each of its elements would be computed just once.
  bool makesRows(size_t at, const Node& producer) const {
    const Value tensor = producer.results[0];
    const Shape& shape = graph_[nodes_[at].results[0]].shape;
    const Sym column = indexOver(shape).back();
    const std::vector<Expr> loads = directLoads(at, tensor);
    const bool isInStep = loads.size() == 1 && readsInStep(graph_, nodes_[at], loads[0]);
    // Such as the two halves of a gated layer.
    const bool isInParts = !loads.empty() && lastRead_[tensor.id] == at &&
                           isElementwise(producer) &&
                           product(graph_[tensor].shape) == product(shape) * std::ssize(loads);
    const auto staysInRow = [&](const Expr& load) {
      const Expr element = elementOf(producer, load);
      const auto jumps = [&](const Expr& x) {
        return averageStep(offsetOf(graph_, x), column) > 1;
      };
      const auto varies = [&](const Expr& x) { return x.uses(column); };
      return std::ranges::none_of(findAll(element, Op::Load), jumps) &&
             std::ranges::none_of(findAll(element, Op::Reduce), varies);
    };
    return (isInStep || isInParts) && std::ranges::all_of(loads, staysInRow);
  }

  /// Looks back from `at` for a loop that `rule` accepts, and whose result nothing reads until
  /// then.
  bool takeOne(size_t at, Rule rule) {
    std::vector<Value> wanted = operandsOf(nodes_[at]);
    std::erase_if(wanted, [&](Value x) -> bool { return constant_[x.id]; });
    for (size_t from = at; from-- > 0 && !wanted.empty();) {
      const Node& node = nodes_[from];
      if (isTaken_[from]) continue;
      if (!node.is<prim::Compute, prim::Product, prim::Assert>()) return false;
      if (isPlainLoop(node) && std::ranges::count(wanted, node.results[0]) > 0 &&
          (this->*rule)(at, node) && take(at, from)) {
        return true;
      }
      for (const Value x : concat(node.results, operandsOf(node))) std::erase(wanted, x);
    }
    return false;
  }

  /// False if the loop would grow too large.
  bool take(size_t at, size_t from) {
    const Node& producer = nodes_[from];
    const Value tensor = producer.results[0];
    Node fused = nodes_[at];
    mergeOrigins(fused, originsOf(producer));
    if (lastRead_[tensor.id] > at) {
      fused.results.push_back(tensor);
      fused.as<prim::Compute>().others.push_back(directLoads(at, tensor).at(0));
    }
    inlineInto(graph_, fused, [&](Value x) { return x == tensor ? &bodyOf(producer) : nullptr; });
    if (sizeOf(bodyOf(fused)) > kLargestBody || divisionDepth(bodyOf(fused)) > kDeepestDivision)
      return false;
    nodes_[at] = std::move(fused);
    isTaken_[from] = true;
    noteReads(at);
    return true;
  }

  Graph& graph_;
  std::vector<Node>& nodes_;
  // By value id.
  std::vector<bool> constant_;
  std::vector<bool> leaves_;
  std::vector<size_t> lastRead_;
  /// By position.
  std::vector<bool> isTaken_;
};

}  // namespace

void fuseQuantizers(Graph& graph, const Backend& backend) {
  if (backend.limits().keepsRowsInRegisters) QuantizerFuser(graph).run();
}

}  // namespace aotc::lowering
