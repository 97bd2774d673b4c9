#include "lowering/schedule/flatten.h"

#include <algorithm>
#include <array>
#include <map>

#include "ir/fields.h"
#include "loader/format/abi.h"
#include "lowering/epilogue.h"
#include "lowering/indexing.h"
#include "lowering/offers.h"
#include "lowering/prims.h"
#include "lowering/schedule/loop_nest.h"

namespace aotc::lowering {
namespace {

/// Turns a load of a tensor into one of a flat operand.
using Locator = std::function<Expr(const Expr& load)>;

class KernelMaker {
 public:
  KernelMaker(const Graph& graph, const Node& node, const Locator& locate)
      : graph_(graph),
        node_(node),
        locate_(locate),
        domain_(domainOf(graph, node)),
        own_(locate(loadOf(graph, node.results[0], indexOver(graph[node.results[0]].shape)))) {}

  Kernel make() const { return std::visit(*this, node_.prim.content()); }

  Kernel operator()(const auto& /*other*/) const {
    throw InternalError("there is no kernel for {}", node_.op());
  }

  Kernel operator()(const prim::Compute& compute) const {
    std::vector<Expr> exprs = {own_, flat(compute.body)};
    for (size_t i = 0; i < compute.others.size(); ++i) {
      const Expr start = startOf(node_.results[i + 1]);
      // One with fewer elements has one for each row.
      Index place = own_->indices;
      if (product(graph_[node_.results[i + 1]].shape) != product(domain_)) {
        const Shape rows = without(domain_, domain_.size() - 1);
        place = {flatten(indexOver(rows), rows)};
      }
      exprs.push_back(load(start->source, start.dtype(), place));
      exprs.push_back(flat(compute.others[i]));
    }
    return loop(exprs, true);
  }

  /// Writes into the result, which by then holds the base.
  Kernel operator()(const prim::Scatter& scatter) const {
    const std::function<Expr(const Expr&)> retarget = [&](const Expr& x) {
      if (x->op == Op::Load) return loadOf(graph_, node_.results[0], x->indices);
      return let(x->operands[0], extentOf(x->indices[0]), [&](const Sym& k) {
        return retarget(rewrite(x->operands[1], {.variables = {{x->indices[0], k}}}));
      });
    };
    return loop({flat(retarget(scatter.target)), flat(scatter.value)}, scatter.distinct);
  }

  Kernel operator()(const prim::Scan& scan) const {
    const Shape extents = concat(without(domain_, scan.axis), {domain_[scan.axis]});
    const Index own = indexOver(extents);
    ScanKernel kernel = flattened(scan, own_);
    reindex(kernel, inserted(without(own, own.size() - 1), scan.axis, own.back()));
    kernel.axis = static_cast<int>(extents.size()) - 1;
    return {extents, kernel};
  }

  Kernel operator()(const prim::Argsort& sort) const { return {domain_, flattened(sort, own_)}; }

  Kernel operator()(prim::Attention attention) const {
    const Index i = indexOver(domain_);
    const Value result = node_.results[0];
    const auto element = [&](const Index& row) {
      return loadOf(graph_, result, concat(row, {i[prim::Attention::kValueDepth]}));
    };
    const std::optional<Expr> row = std::exchange(attention.row, std::nullopt);
    const Expr target =
        row ? let(*row, graph_[result].shape[0], [&](const Sym& at) { return element({at}); })
            : element(sliceOf(i, 0, 3));
    attention.operands = attention.query.dtype();
    return {domain_, flattened(attention, flat(target))};
  }

  Kernel operator()(const prim::Product& product) const {
    using enum prim::Product::Method;
    if (product.method == Packed) return packedProduct(product);
    if (product.method == Unselected) throw InternalError("a product has no method");
    const Expr start = startOf(node_.results[0]);
    if (product.method == Library) return {domain_, flattened(product, start)};
    const Shape sums = sliceOf(domain_, 0, product.rank);
    const Sym offset = start->indices[0] + flatten(indexOver(sums), sums);
    return {domain_, flattened(product, load(start->source, start.dtype(), {offset}))};
  }

  Kernel operator()(const prim::Foreign& call) const {
    const FourierOffer work = FourierOffer::of(node_);
    const prim::Foreign::Operand& given = call.operands.at(0);
    const Expr input = load(startOf(given.storage)->source, given.dtype, {given.offset});
    const size_t numbers = given.shape.size() - (work.isReal && !work.isInverse ? 0 : 1);
    const Sym batch = product(sliceOf(given.shape, 0, numbers - work.lengths.size()));
    return {concat({batch}, work.lengths),
            FourierKernel{startOf(node_.results[0]), input, work.isReal, work.isInverse}};
  }

  Kernel operator()(const prim::Staged& staged) const {
    const Block& block = *staged.stages;
    std::map<Value, Value> outer;
    int count = 1;
    for (size_t i = 0; i < staged.operands.size(); ++i) {
      outer[block.parameters[i]] = staged.operands[i];
      count = std::max(count, startOf(staged.operands[i])->source.id + 1);
    }
    StagedKernel kernel{.position = staged.position};
    std::map<Value, Value> locals;
    for (const Node& stage : std::span(block.nodes).first(block.nodes.size() - 1)) {
      for (const Value local : stage.results) {
        Sym bytes = byteSize(graph_[local].dtype);
        for (const Sym& size : graph_[local].shape) bytes = bytes * size.bounds().max;
        locals[local] = {count++};
        kernel.locals.push_back(kernel.scratchBytes);
        kernel.scratchBytes +=
            ceilDiv(bytes, AOTC_ABI_ALIGNMENT).constant().value() * AOTC_ABI_ALIGNMENT;
      }
    }
    const Locator locate = [&](const Expr& x) {
      if (outer.contains(x->source))
        return locate_(loadOf(graph_, outer.at(x->source), x->indices));
      if (locals.contains(x->source))
        return load(locals.at(x->source), x.dtype(), {offsetOf(graph_, x)});
      Index place = x->indices;
      for (size_t d = 0; d < place.size(); ++d) place[d] = place[d] + staged.origin[d];
      return locate_(loadOf(graph_, node_.results[0], place));
    };
    for (const Node& stage : block.nodes) {
      kernel.stages.push_back(KernelMaker(graph_, stage, locate).make());
      kernel.stages.back().operandCount = count;
    }
    return {staged.tiles, kernel};
  }

 private:
  Expr flat(const Expr& expr) const {
    return rewrite(expr, {.replace = [&](const Expr& x) {
                     return x->op == Op::Load ? std::optional(locate_(x)) : std::nullopt;
                   }});
  }

  Expr startOf(Value tensor) const {
    return locate_(loadOf(graph_, tensor, Index(graph_[tensor].shape.size())));
  }

  template <typename Primitive>
  Flat<Primitive> flattened(Primitive primitive, const Expr& target) const {
    visitField(primitive, ir::FieldVisitor{.expr = [&](Expr& expr) { expr = flat(expr); }});
    return {std::move(primitive), target};
  }

  /// `index` gives each variable of the domain in terms of the kernel's.
  void reindex(auto& kernel, const Index& index) const {
    visitField(kernel,
               ir::FieldVisitor{.expr = [&](Expr& expr) { expr = at(expr, domain_, index); }});
  }

  /// `exprs` are pairs of a target and a value.
  Kernel loop(const std::vector<Expr>& exprs, bool distinct) const {
    const LoopNest nest = arrangeLoops({domain_, exprs}, distinct);
    LoopKernel kernel{nest.exprs[0], nest.exprs[1], distinct};
    for (size_t i = 2; i < exprs.size(); i += 2)
      kernel.others.push_back({nest.exprs[i], nest.exprs[i + 1]});
    return {nest.extents, kernel};
  }

  /// Merges the batch axes into one variable, and the rows into another.
  Kernel packedProduct(prim::Product product) const {
    const size_t rank = product.rank;
    std::array<std::vector<int>, 2> axes;
    std::array<Shape, 2> sizes;
    for (int d = 0; d < product.columns; ++d) {
      const size_t group = std::ranges::count(product.batch, d) > 0 ? packed::kBatch : packed::kRow;
      axes.at(group).push_back(d);
      sizes.at(group).push_back(domain_[d]);
    }
    product.extents = concat({ir::product(sizes[0]), ir::product(sizes[1])},
                             sliceOf(domain_, rank - 1, domain_.size()));
    product.rank = packed::kFirstDepth;
    product.columns = packed::kColumn;
    product.batch = {packed::kBatch};
    product.epilogues = {epilogueOf(product)};

    const Index own = indexOver(product.extents);
    Index index = concat(Index(rank - 1), sliceOf(own, packed::kColumn, own.size()));
    for (size_t group = 0; group < axes.size(); ++group) {
      const Index parts = unflatten(own[group], sizes.at(group));
      for (size_t d = 0; d < parts.size(); ++d) index[axes.at(group)[d]] = parts[d];
    }
    ProductKernel kernel = flattened(product, {});
    reindex(kernel, index);
    const Sym position = flatten(sliceOf(index, 0, rank), sliceOf(domain_, 0, rank));
    const Sym start = startOf(node_.results[0])->indices[0];
    kernel.target = load(own_->source, own_.dtype(), {start + position});
    return {product.extents, kernel};
  }

  const Graph& graph_;
  const Node& node_;
  const Locator& locate_;
  Shape domain_;
  /// The element of its first result.
  Expr own_;
};

}  // namespace

Kernel makeKernel(const Graph& graph, const Node& node,
                  const std::function<Value(Value)>& operandOf) {
  int count = 0;
  const Locator locate = [&](const Expr& x) {
    const Value operand = operandOf(x->source);
    count = std::max(count, operand.id + 1);
    return load(operand, x.dtype(), {offsetOf(graph, x)});
  };
  Kernel kernel = KernelMaker(graph, node, locate).make();
  kernel.operandCount = count;
  return kernel;
}

}  // namespace aotc::lowering
