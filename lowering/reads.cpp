#include "lowering/reads.h"

#include <algorithm>
#include <set>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

class ReadFinder {
 public:
  ReadFinder(const Graph& graph, const Node& node, Value tensor) : tensor_(tensor) {
    const Index index = indexOver(domainOf(graph, node));
    const Order order =
        node.is<prim::Compute>() ? graph[node.results[0]].order : rowMajor(index.size());
    Index rows;
    for (const int d : order) {
      if (index[d] != 0) rows.push_back(index[d]);
    }
    std::vector<Index> loops = {rows, {}};
    if (!rows.empty()) loops = {without(rows, rows.size() - 1), {rows.back()}};
    forEachExpr(node, [&](const Expr& expr) { walk(expr, loops, false); });
  }

  const Reads& reads() const { return reads_; }

 private:
  /// `loops` are the enclosing ones that `x` has not been hoisted from: rows, columns, reductions.
  void walk(const Expr& x, std::vector<Index> loops, bool guarded) {
    const auto usesAny = [&](const Index& loop) {
      return std::ranges::any_of(loop, [&](const Sym& variable) { return x.uses(variable); });
    };
    while (!guarded && loops.size() > 1 && !usesAny(loops.back()) && !usesAny(lookedUp_))
      loops.pop_back();
    if (!seen_.emplace(keyOf(x), loops.size(), guarded).second) return;

    if (x->op == Op::Load && x->source == tensor_) record(x, loops, guarded);
    if (x->op == Op::Reduce) {
      loops.resize(std::max<size_t>(loops.size(), 2));
      loops.push_back(x->indices);
    }
    if (x->op == Op::Let)
      lookedUp_.push_back(x->indices[0]), positions_.push_back(x->operands[0].hash());
    for (size_t i = 0; i < x->operands.size(); ++i) {
      walk(x->operands[i], loops, guarded || (x->op == Op::If && i > 0));
    }
    if (x->op == Op::Let) lookedUp_.pop_back(), positions_.pop_back();
  }

  /// Lets may give one variable different values, and so make different reads of one load.
  ir::Hash keyOf(const Expr& x) const {
    ir::Hash key = x.hash();
    for (size_t i = 0; i < lookedUp_.size(); ++i) {
      if (x.uses(lookedUp_[i])) key.add(positions_[i]);
    }
    return key;
  }

  void record(const Expr& load, const std::vector<Index>& loops, bool guarded) {
    double evaluations = 1;
    for (const Index& loop : loops) {
      for (const Sym& variable : loop) {
        evaluations *= static_cast<double>(variable.atom()->operands[0].hint());
      }
    }
    if (recorded_.insert(keyOf(load)).second) {
      reads_.loads.push_back(load);
      const bool isPlain = std::ranges::none_of(load->freeVariables, [](const Sym& variable) {
        return variable.atom()->id >= ir::kFirstBoundVariable;
      });
      if (isPlain && loops.size() > 1) ++reads_.inColumns;
    }
    reads_.evaluations = std::max(reads_.evaluations, evaluations);
    reads_.guarded = reads_.guarded || guarded;
    reads_.inReduction = reads_.inReduction || loops.size() > 2;
  }

  Value tensor_;
  Reads reads_;
  Index lookedUp_;
  std::vector<ir::Hash> positions_;
  std::set<ir::Hash> recorded_;
  std::set<std::tuple<ir::Hash, size_t, bool>> seen_;
};

/// The least and the greatest value of an index, if it is a sum of fixed steps.
std::optional<std::pair<Sym, Sym>> rangeOf(const Sym& index) {
  Sym least = index;
  Sym greatest = index;
  for (const Sym& variable : index.variables()) {
    const std::optional<Sym> step = strideOf(index, variable);
    const Sym last = extentOf(variable) - 1;
    if (!step || !step->constant() || !last.variables().empty()) return std::nullopt;
    least = least + *step * ((step->hint() < 0 ? last : 0) - variable);
    greatest = greatest + *step * ((step->hint() < 0 ? 0 : last) - variable);
  }
  return std::pair(least, greatest);
}

bool alwaysDiffer(const Sym& a, const Sym& b) {
  const auto first = rangeOf(a);
  const auto second = rangeOf(b);
  if (!first || !second) return false;
  if (less(first->second, second->first) == 1 || less(second->second, first->first) == 1)
    return true;
  // Such as the two halves of a double buffer, which take turns.
  return a.variables().empty() && b.variables().empty() && mod(a - b, 2) == 1;
}

}  // namespace

Reads findReads(const Graph& graph, const Node& node, Value tensor) {
  return ReadFinder(graph, node, tensor).reads();
}

bool isElementwise(const Node& node) {
  return node.is<prim::Compute>() && node.results.size() == 1 &&
         !contains(bodyOf(node), Op::Reduce);
}

bool readsInStep(const Graph& graph, const Node& node, const Expr& load) {
  const ir::Tensor& result = graph[node.results[0]];
  return product(graph[load->source].shape) == product(result.shape) &&
         offsetOf(graph, load) == offsetOf(result, indexOver(result.shape));
}

bool areDisjoint(const Expr& a, const Expr& b) {
  if (a->op != Op::Load || b->op != Op::Load) return false;
  for (size_t d = 0; d < a->indices.size(); ++d) {
    if (alwaysDiffer(a->indices[d], b->indices.at(d))) return true;
  }
  return false;
}

}  // namespace aotc::lowering
