#include "lowering/kernel.h"

#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/loop_nest.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

class KernelMaker {
 public:
  KernelMaker(const Graph& graph, const Node& node, const std::function<Value(Value)>& operandOf)
      : graph_(graph), node_(node), operandOf_(operandOf), domain_(domainOf(graph, node)) {
    operandOf(node.results[0]);  // The result is always operand 0.
  }

  Kernel make() const {
    if (node_.op == prim::kCompute) return loop(ownElement(), flat("body"), true);
    if (node_.op == prim::kScatter) return scatter();
    if (node_.op == prim::kScan) return scan();
    if (node_.op == prim::kGemm) return gemm();
    if (node_.op == prim::kArgsort) {
      return {domain_, ArgsortKernel{ownElement(), flat("key"), flag("descending")}};
    }
    if (node_.op == prim::kAttention) {
      return {domain_, AttentionKernel{ownElement(), flat("query"), flat("key"), flat("value"),
                                       flat("bias"), flag("causal")}};
    }
    throw InternalError("there is no kernel for {}", node_.op);
  }

 private:
  bool flag(std::string_view name) const { return node_.arg(name).get<bool>(); }
  int integer(std::string_view name) const {
    return static_cast<int>(node_.arg(name).get<Sym>().hint());
  }

  Expr flat(const Expr& expr) const {
    return rewrite(expr, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                     if (x->op != Op::Load) return std::nullopt;
                     return load(operandOf_(x->source), x.dtype(), {offsetOf(graph_, x)});
                   }});
  }
  Expr flat(std::string_view name) const { return flat(node_.arg(name).get<Expr>()); }

  Expr ownElement() const {
    return flat(loadOf(graph_, node_.results[0], indexOver(graph_[node_.results[0]].shape)));
  }

  Kernel loop(const Expr& target, const Expr& value, bool distinct) const {
    const LoopNest nest = arrangeLoops({domain_, {target, value}}, distinct);
    return {nest.extents, LoopKernel{nest.exprs[0], nest.exprs[1], distinct}};
  }

  /// Writes into the result, which by then holds the base.
  Kernel scatter() const {
    const std::function<Expr(const Expr&)> retarget = [&](const Expr& x) {
      if (x->op == Op::Load) return loadOf(graph_, node_.results[0], x->indices);
      return let(x->operands[0], x->indices[0].atom()->operands[0], [&](const Sym& k) {
        return retarget(rewrite(x->operands[1], {.variables = {{x->indices[0], k}}}));
      });
    };
    return loop(flat(retarget(node_.arg("target").get<Expr>())), flat("value"), flag("distinct"));
  }

  Kernel scan() const {
    const int axis = integer("axis");
    const Shape extents = concat(without(domain_, axis), {domain_[axis]});
    const Index own = indexOver(extents);
    const Index index = inserted(without(own, own.size() - 1), axis, own.back());
    return {extents, ScanKernel{at(ownElement(), domain_, index), flat("initial"),
                                at(flat("step"), domain_, index)}};
  }

  /// Merges the batch axes into one variable, and the rows into another.
  Kernel gemm() const {
    const auto rank = static_cast<size_t>(integer("rank"));
    const Shape batchAxes = symsOf(node_.arg("batch"));
    std::array<std::vector<size_t>, 2> axes;
    std::array<Shape, 2> sizes;
    for (size_t d = 0; d + 1 < rank; ++d) {
      const bool isBatch = std::ranges::count(batchAxes, Sym(static_cast<int64_t>(d))) > 0;
      const size_t group = isBatch ? GemmKernel::kBatch : GemmKernel::kRow;
      axes.at(group).push_back(d);
      sizes.at(group).push_back(domain_[d]);
    }
    const Shape extents =
        concat({product(sizes[0]), product(sizes[1])}, sliceOf(domain_, rank - 1, domain_.size()));
    const Index own = indexOver(extents);
    Index index = concat(Index(rank - 1), sliceOf(own, GemmKernel::kColumn, own.size()));
    for (size_t group = 0; group < axes.size(); ++group) {
      const Index parts = unflatten(own[group], sizes.at(group));
      for (size_t d = 0; d < parts.size(); ++d) index[axes.at(group)[d]] = parts[d];
    }
    const Value result = node_.results[0];
    const Sym position = flatten(sliceOf(index, 0, rank), sliceOf(domain_, 0, rank));
    return {extents,
            GemmKernel{load(operandOf_(result), graph_[result].dtype, {position}),
                       at(flat("lhs"), domain_, index), operandOf_(node_.arg("rhs").get<Value>()),
                       integer("panel"), at(flat("epilogue"), domain_, index)}};
  }

  const Graph& graph_;
  const Node& node_;
  const std::function<Value(Value)>& operandOf_;
  Shape domain_;
};

struct Describer {
  Node operator()(const LoopKernel& k) const {
    return {contains(k.value, Op::Reduce) ? "reduce" : "loop",
            {{"target", {k.target}}, {"value", {k.value}}, {"distinct", {k.distinct}}}};
  }
  Node operator()(const ScanKernel& k) const {
    return {"scan", {{"target", {k.target}}, {"initial", {k.initial}}, {"step", {k.step}}}};
  }
  Node operator()(const ArgsortKernel& k) const {
    return {"argsort", {{"target", {k.target}}, {"key", {k.key}}, {"descending", {k.descending}}}};
  }
  Node operator()(const GemmKernel& k) const {
    return {"gemm",
            {{"target", {k.target}},
             {"lhs", {k.lhs}},
             {"rhs", {k.rhs}},
             {"panel", {Sym(k.panel)}},
             {"epilogue", {k.epilogue}}}};
  }
  Node operator()(const AttentionKernel& k) const {
    return {"attention",
            {{"target", {k.target}},
             {"query", {k.query}},
             {"key", {k.key}},
             {"value", {k.value}},
             {"bias", {k.bias}},
             {"causal", {k.causal}}}};
  }
};

}  // namespace

Node describe(const Kernel& kernel) {
  Node node = std::visit(Describer{}, kernel.body);
  node.args.insert(node.args.begin(), {"extents", listOf(kernel.extents)});
  return node;
}

Kernel makeKernel(const Graph& graph, const Node& node,
                  const std::function<Value(Value)>& operandOf) {
  return KernelMaker(graph, node, operandOf).make();
}

}  // namespace aotc::lowering
