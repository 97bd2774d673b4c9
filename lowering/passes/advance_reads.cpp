// Fusion moves a read to where its value is used, which may be in or after a write to the same
// tensor. The write would then have to copy all of that tensor to keep the old contents.
#include <algorithm>
#include <utility>

#include "lowering/ops/builder.h"
#include "lowering/passes/passes.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

class Advancer {
 public:
  explicit Advancer(Graph& graph)
      : graph_(graph),
        builder_(graph),
        nodes_(graph.body.nodes),
        constant_(findConstants(graph)),
        readers_(graph.tensors.size()),
        madeAt_(graph.tensors.size()),
        barriers_(nodes_.size()) {
    bool anyBinds = false;
    for (size_t at = 0, barriers = 0; at < nodes_.size(); ++at) {
      const Node& node = nodes_[at];
      for (const Value operand : operandsOf(node)) readers_[operand.id].push_back(at);
      for (const Value result : node.results) madeAt_[result.id] = at + 1;
      anyBinds = anyBinds || !node.binds.empty();
      // An assertion on the sizes of the inputs will be made before everything else.
      if (hasEffects(node) && (!node.is<prim::Assert>() || anyBinds)) ++barriers;
      barriers_[at] = barriers;
    }
  }

  void run() {
    for (size_t at = 0; at < nodes_.size(); ++at) {
      if (nodes_[at].is<prim::Scatter>() && !constant_[nodes_[at].results[0].id]) clearWayFor(at);
      builder_.append(std::move(nodes_[at]));
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  void clearWayFor(size_t write) {
    const Value base = nodes_[write].as<prim::Scatter>().base;
    const Expr target = nodes_[write].as<prim::Scatter>().target;
    for (const size_t at : readers_[base.id]) {
      if (at < write || barriers_[at] != barriers_[write]) continue;
      Node& reader = nodes_[at];
      if (!reader.is<prim::Compute, prim::Scatter>()) continue;
      Expr& body = reader.is<prim::Compute>() ? reader.as<prim::Compute>().body
                                              : reader.as<prim::Scatter>().value;
      // What is under a guard may be out of range.
      if (contains(body, Op::If)) continue;
      builder_.setLocation(reader.location);
      // A variable that a let binds takes only some of its values, which alone are in range.
      const bool looksUp = contains(body, Op::Let);
      const auto replace = [&](const Expr& x) {
        const auto isBound = [](const Sym& v) { return v.atom()->id >= ir::kFirstBoundVariable; };
        if (looksUp && std::ranges::any_of(x->freeVariables, isBound)) return std::optional<Expr>();
        const bool isOwnElement = at == write && x == target && target->op == Op::Load;
        const bool isElsewhere = at == write && x->source == base && areDisjoint(x, target);
        return isOwnElement || isElsewhere ? std::nullopt : storedEarly(x, base, write);
      };
      body = rewrite(body, {.replace = replace});
    }
  }

  /// A load of `x` from a tensor of its own, if `x` reads a small part of `base` and can be
  /// computed before the write.
  std::optional<Expr> storedEarly(const Expr& x, Value base, size_t write) {
    if ((x->op != Op::Load && x->op != Op::Let) || contains(x, Op::Accumulator))
      return std::nullopt;
    const std::vector<Expr> loads = findAll(x, Op::Load);
    const auto readsBase = [&](const Expr& load) { return load->source == base; };
    const auto isLate = [&](const Expr& load) {
      return std::cmp_less(load->source.id, madeAt_.size()) && madeAt_[load->source.id] > write;
    };
    const Index& variables = x->freeVariables;
    Shape shape;
    for (const Sym& variable : variables) shape.push_back(extentOf(variable));
    if (std::ranges::none_of(loads, readsBase) || std::ranges::any_of(loads, isLate) ||
        product(shape).hint() * 2 > product(graph_[base].shape).hint()) {
      return std::nullopt;
    }
    const Tensor copy = builder_.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
      ir::Rewrite renaming;
      for (size_t d = 0; d < i.size(); ++d) renaming.variables.emplace_back(variables[d], i[d]);
      return rewrite(x, renaming);
    });
    return copy(variables);
  }

  Graph& graph_;
  Builder builder_;
  std::vector<Node>& nodes_;
  std::vector<bool> constant_;
  /// By value id: the positions of the nodes that read it, and one past that of the node that makes
  /// it.
  std::vector<std::vector<size_t>> readers_;
  std::vector<size_t> madeAt_;
  /// For each node, how many up to it are ones that no read may move across.
  std::vector<size_t> barriers_;
};

}  // namespace

void advanceReads(Graph& graph) { Advancer(graph).run(); }

}  // namespace aotc::lowering
