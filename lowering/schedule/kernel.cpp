#include "lowering/schedule/kernel.h"

#include <algorithm>

#include "lowering/cuda/prims.h"
#include "lowering/indexing.h"
#include "lowering/ragged.h"
#include "lowering/schedule/loop_nest.h"

namespace aotc::lowering {
namespace {

class KernelMaker {
 public:
  KernelMaker(const Graph& graph, const Node& node, const std::function<Value(Value)>& operandOf)
      : graph_(graph), node_(node), operandOf_(operandOf), domain_(domainOf(graph, node)) {
    operandOf(node.results[0]);  // The result is always operand 0.
  }

  Kernel make() const {
    if (node_.op == prim::kCompute) return compute();
    if (node_.op == prim::kScatter) return scatter();
    if (node_.op == prim::kScan) return scan();
    if (node_.op == prim::kGemm) return gemm();
    if (node_.op == prim::kArgsort) {
      return {domain_, ArgsortKernel{ownElement(), flat("key"), flag("descending")}};
    }
    if (node_.op == prim::kAttention) return attention();
    if (node_.op == prim::kStridedMatmul) return matmul();
    if (node_.op == prim::kTiledMatmul)
      return {domain_, TiledKernel{ownElement(), flat("lhs"), flat("rhs")}};
    if (node_.op == prim::kDenseConv) return convolution();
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

  Kernel compute() const {
    const Expr target = ownElement();
    Kernel kernel = loop(target, flat("body"), true);
    if (node_.results.size() == 1) return kernel;
    auto& body = std::get<LoopKernel>(kernel.body);
    const Value second = node_.results[1];
    body.rounded = load(operandOf_(second), graph_[second].dtype, body.target->indices);
    return kernel;
  }

  /// Writes into the result, which by then holds the base.
  Kernel scatter() const {
    const std::function<Expr(const Expr&)> retarget = [&](const Expr& x) {
      if (x->op == Op::Load) return loadOf(graph_, node_.results[0], x->indices);
      return let(x->operands[0], extentOf(x->indices[0]), [&](const Sym& k) {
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
    const Value rhs = node_.arg("rhs").get<Value>();
    const Sym position = flatten(sliceOf(index, 0, rank), sliceOf(domain_, 0, rank));
    return {extents, GemmKernel{load(operandOf_(result), graph_[result].dtype, {position}),
                                at(flat("lhs"), domain_, index), operandOf_(rhs), graph_[rhs].dtype,
                                integer("panel"), at(flat("epilogue"), domain_, index)}};
  }

  Kernel attention() const {
    const Sym splits = node_.find("splits") != nullptr ? node_.arg("splits").get<Sym>() : Sym(1);
    const Index i = indexOver(domain_);
    const Value result = node_.results[0];
    const auto element = [&](const Index& row) {
      return loadOf(
          graph_, result,
          concat(row, splits == 1 ? Index{i[AttentionKernel::kValueDepth]} : Index{0, 0}));
    };
    const Sym& keys = domain_[AttentionKernel::kKey];
    const bool ragged = isRagged(node_);
    const Expr target = ragged ? let(node_.arg("row").get<Expr>(), graph_[result].shape[0],
                                     [&](const Sym& row) { return element({row}); })
                               : element(sliceOf(i, 0, 3));
    return {domain_,
            AttentionKernel{
                .target = flat(target),
                .query = flat("query"),
                .key = flat("key"),
                .value = flat("value"),
                .bias = flat("bias"),
                .scale = flat("scale"),
                .causal = flag("causal"),
                .queryCount =
                    ragged ? flat("query_count") : indexValue(domain_[AttentionKernel::kQuery]),
                .visible =
                    ragged ? flat("visible")
                           : indexValue(flag("causal") ? min(i[AttentionKernel::kQuery] + 1, keys)
                                                       : keys),
                .splits = splits}};
  }

  ProductOperands productOperands() const {
    const auto first = [](const Expr& x) {
      ir::Rewrite origin;
      for (const Sym& variable : x->freeVariables) origin.variables.emplace_back(variable, 0);
      return rewrite(x, origin);
    };
    const auto optional = [&](std::string_view name) {
      return node_.find(name) != nullptr ? std::optional(first(flat(name))) : std::nullopt;
    };
    return {first(ownElement()), first(flat("lhs")), first(flat("rhs")),
            optional("bias"),    optional("addend"), flag("tf32")};
  }

  Kernel matmul() const {
    const Index v = indexOver(domain_);
    const auto stridesOf = [&](std::string_view name, const Index& variables) {
      Shape strides;
      for (const Sym& variable : variables) {
        strides.push_back(variable == 0 ? 1 : strideOf(flat(name)->indices[0], variable).value());
      }
      return strides;
    };
    return {domain_, MatmulKernel{productOperands(), stridesOf("lhs", {v[0], v[1], v[3]}),
                                  stridesOf("rhs", {v[0], v[3], v[2]})}};
  }

  Kernel convolution() const {
    const auto list = [&](std::string_view name) { return symsOf(node_.arg(name)); };
    return {domain_,
            ConvolutionKernel{productOperands(), flag("relu"), node_.arg("groups").get<Sym>(),
                              list("image"), list("stride"), list("padding"), list("dilation")}};
  }

  const Graph& graph_;
  const Node& node_;
  const std::function<Value(Value)>& operandOf_;
  Shape domain_;
};

struct Describer {
  Node operator()(const LoopKernel& k) const {
    Node node{contains(k.value, Op::Reduce) ? "reduce" : "loop",
              {{"target", {k.target}}, {"value", {k.value}}, {"distinct", {k.distinct}}}};
    if (k.rounded) node.set("rounded", {*k.rounded});
    return node;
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
             {"rhs_type", {k.rhsType}},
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
             {"scale", {k.scale}},
             {"query_count", {k.queryCount}},
             {"visible", {k.visible}},
             {"splits", {k.splits}}}};
  }
  Node operator()(const TiledKernel& k) const {
    return {"tiled", {{"target", {k.target}}, {"lhs", {k.lhs}}, {"rhs", {k.rhs}}}};
  }
  Node operator()(const MatmulKernel& k) const {
    return product("matmul", k.operands,
                   {{"lhs_strides", listOf(k.lhsStrides)}, {"rhs_strides", listOf(k.rhsStrides)}});
  }
  Node operator()(const ConvolutionKernel& k) const {
    return product("convolution", k.operands,
                   {{"relu", {k.relu}},
                    {"groups", {k.groups}},
                    {"image", listOf(k.image)},
                    {"stride", listOf(k.stride)},
                    {"padding", listOf(k.padding)},
                    {"dilation", listOf(k.dilation)}});
  }

  static Node product(const char* kind, const ProductOperands& k,
                      const std::vector<ir::NamedArg>& rest) {
    Node node{
        kind,
        concat({{"target", {k.result}}, {"lhs", {k.lhs}}, {"rhs", {k.rhs}}, {"tf32", {k.tf32}}},
               rest)};
    if (k.bias) node.set("bias", {*k.bias});
    if (k.addend) node.set("addend", {*k.addend});
    return node;
  }
};

}  // namespace

Sym firstSiteSymbol() { return Sym::symbol("first_site", {.min = 0}, 0); }

bool canFail(const Kernel& kernel) {
  return std::ranges::count(kernel.symbols, firstSiteSymbol()) > 0;
}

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
