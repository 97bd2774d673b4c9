// Besides its own operator, a mixture of experts has two spellings, both batched products. One
// gathers a copy of its matrix for each row. The other gives every row to every expert, and first
// multiplies by zero those that were not routed there.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "lowering/epilogue.h"
#include "lowering/grouped/groups.h"
#include "lowering/grouped/passes.h"
#include "lowering/layers.h"
#include "lowering/precision.h"
#include "lowering/quantize/affine.h"

namespace aotc::lowering::grouped {
namespace {

/// Smaller matrices are not worth a product each.
constexpr int64_t kFewestInMatrix = 256;
/// How far back a search goes, so that a long chain of nodes costs it little.
constexpr int kDeepest = 10;

/// A batched product as [entries, rows, columns, depth], with one of its operands for the weights.
/// An axis of the batch along which those do not change is a part of the rows.
struct Batched {
  Batched(const Dataflow& flow, const prim::Product& product, bool weightsAreLeft)
      : operand(weightsAreLeft ? product.lhs : product.rhs), rounding(product.rounding) {
    const Value tensor = operand.element->source;
    const Expr viewed = withoutWidening(
        at(flow.throughViews(tensor), flow.graph()[tensor].shape, operand.element->indices));
    const Index old = indexOver(product.extents);
    const int columnAxis = product.columns - (weightsAreLeft ? 1 : 0);
    std::array<std::vector<int>, 2> axes;
    std::array<Shape, 2> sizes;
    std::array<Index, 2> variables;
    for (int d = 0; d < product.rank; ++d) {
      if (d == columnAxis) continue;
      const size_t kind = viewed.uses(old[d]) ? 0 : 1;
      axes.at(kind).push_back(d);
      sizes.at(kind).push_back(product.extents[d]);
      variables.at(kind).push_back(old[d]);
    }
    extents = {ir::product(sizes[0]), ir::product(sizes[1]), product.extents[columnAxis],
               product.extents.back()};
    index = indexOver(extents);
    Index place = with(with(old, columnAxis, index[2]), product.rank, index[3]);
    for (size_t kind = 0; kind < axes.size(); ++kind) {
      const Index parts = unflatten(index[kind], sizes.at(kind));
      for (size_t d = 0; d < parts.size(); ++d) place[axes.at(kind)[d]] = parts[d];
    }
    weights = at(viewed, product.extents, place);
    input = at((weightsAreLeft ? product.rhs : product.lhs).element, product.extents, place);
    sum = {flatten(variables[0], sizes[0]) * extents[1] + flatten(variables[1], sizes[1]),
           old[columnAxis]};
  }

  Shape parts() const { return sliceOf(extents, 0, 2); }
  Sym rowCount() const { return extents[0] * extents[1]; }
  /// An expression over `extents`, in one of the rows of all entries.
  Expr inRow(const Expr& x, const Sym& row, const Sym& depth = 0) const {
    return at(x, extents, concat(unflatten(row, parts()), {0, depth}));
  }

  Tensor rows(Builder& builder) const {
    return builder.compute({rowCount(), extents[3]},
                           [&](const Index& i) { return inRow(input, i[0], i[1]); });
  }

  /// The matrices that `element` gives for each value of the variable `which`.
  Tensor matrices(Builder& builder, const Expr& element, const Sym& which) const {
    return builder.compute({extentOf(which), extents[3], extents[2]}, [&](const Index& i) {
      const ir::Rewrite onto{.variables = {{which, i[0]}, {index[3], i[1]}, {index[2], i[2]}}};
      return cast(rewrite(element, onto), operand.dtype);
    });
  }

  prim::Product::Operand operand;
  prim::Product::Rounding rounding;
  Shape extents;
  Index index;
  Expr input;
  Expr weights;
  /// Where the original's element lies among [all rows, columns].
  Index sum;
};

/// What `multiply` gives, for rows in any order. `groups` is [parts, rows in each], and each part
/// is sorted apart.
Tensor multiplySorted(const Tensor& rows, const Tensor& matrices, const Tensor& groups,
                      prim::Product::Rounding rounding) {
  Builder& builder = *rows.builder;
  const Shape& parts = groups.shape;
  const auto sorting = [&](const Tensor& keys) {
    const prim::Argsort sort{.extents = parts, .key = keys(indexOver(parts)), .count = parts[1]};
    return builder.emit(sort, DType::I64, parts);
  };
  const auto permuted = [&](const Tensor& x, const Tensor& order) {
    return builder.compute(x.shape, [&](const Index& i) {
      const Index row = unflatten(i[0], parts);
      return let(order(row), parts[1],
                 [&](const Sym& other) { return x({flatten({row[0], other}, parts), i[1]}); });
    });
  };
  const Tensor order = sorting(groups);
  const Tensor sorted = builder.stored({rows.size(0)}, {0}, [&](const Index& i) {
    const Index row = unflatten(i[0], parts);
    return let(order(row), parts[1], [&](const Sym& other) { return groups({row[0], other}); });
  });
  return permuted(multiply(permuted(rows, order), matrices, sorted, rounding), sorting(order));
}

class Finder {
 public:
  Finder(Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        flow_(graph),
        builder_(graph),
        parameters_(findWeightNames(graph, findConstants(graph),
                                    [](ir::Role role) { return role == ir::Role::Parameter; })) {}

  void run() {
    for (const Node& node : graph_.body.nodes) {
      builder_.setOrigin(node.location, node.origins);
      const std::optional<Expr> element = isBatched(node) ? regrouped(node) : std::nullopt;
      builder_.append(element ? computeNode(node.results[0], *element, node.location) : node);
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  bool isBatched(const Node& node) const {
    const auto* product = node.getIf<prim::Product>();
    return product != nullptr && !product->window && !product->batch.empty() &&
           product->rank == std::ssize(product->batch) + 2 && product->epilogues.empty() &&
           product->accumulator == DType::F32 && product->rhs.element->op == Op::Load &&
           ir::product(product->extents) != 0 && !flow_.isConstant(node.results[0]);
  }

  /// The element of its result, if a grouped product can give that.
  std::optional<Expr> regrouped(const Node& node) {
    for (const bool weightsAreLeft : {false, true}) {
      const Batched b(flow_, node.as<prim::Product>(), weightsAreLeft);
      const bool hasMatrices = b.weights->op == Op::Load && b.weights.uses(b.index[2]) &&
                               b.weights.uses(b.index[3]) &&
                               (b.extents[2] * b.extents[3]).constant() >= kFewestInMatrix;
      if (!hasMatrices) continue;
      const std::optional<Tensor> sums =
          flow_.isConstant(b.weights) ? multiplyStack(node, b) : multiplyGathered(b);
      if (sums) return (*sums)(b.sum);
    }
    return std::nullopt;
  }

  std::optional<Tensor> multiplyGathered(const Batched& b) {
    const std::optional<Expr> lookup = bodyAt(flow_, b.weights);
    if (!lookup || (*lookup)->op != Op::Let) return std::nullopt;
    const Expr& position = (*lookup)->operands[0];
    const Expr& element = (*lookup)->operands[1];
    const Sym& which = (*lookup)->indices[0];
    if (element->op != Op::Load || !flow_.isConstant(element) || element.uses(b.index[0]) ||
        position.uses(b.index[2]) || position.uses(b.index[3])) {
      return std::nullopt;
    }
    const size_t d = std::ranges::find(element->indices, which) - element->indices.begin();
    if (d == element->indices.size() || graph_[element->source].shape[d] != extentOf(which))
      return std::nullopt;
    const Tensor groups = builder_.stored({1, b.rowCount()}, {0, 1},
                                          [&](const Index& i) { return b.inRow(position, i[1]); });
    return multiplySorted(b.rows(builder_), b.matrices(builder_, element, which), groups,
                          b.rounding);
  }

  std::optional<Tensor> multiplyStack(const Node& node, const Batched& b) {
    if (!b.extents[0].constant()) return std::nullopt;
    const bool gated = b.index[0] != 0 && isGated(b.input, b, 0);
    if (!gated && !hasCodes(node, b)) return std::nullopt;
    const Tensor rows = b.rows(builder_);
    const Tensor matrices = b.matrices(builder_, b.weights, b.index[0]);
    if (!gated) {
      const Tensor groups = builder_.stored({b.rowCount()}, {0}, [&](const Index& i) {
        return indexValue(unflatten(i[0], b.parts())[0]);
      });
      return multiply(rows, matrices, groups, b.rounding);
    }
    gated_.insert(node.results[0]);
    // A row of zeros needs no group, unless its sums would be NaN.
    const Tensor isFinite = builder_.compute({b.extents[0]}, [&](const Index& i) {
      return reduce(Op::And, without(matrices.shape, 0), [&](const Index& k) {
        return abs(cast(matrices(concat(i, k)), DType::F32)) < HUGE_VAL;
      });
    });
    const Tensor groups = builder_.stored(b.parts(), {0, 1}, [&](const Index& i) {
      const Expr isZero = reduce(Op::And, {rows.size(1)}, [&](const Index& k) {
        return eq(rows({flatten(i, b.parts()), k[0]}), 0);
      });
      return select(isZero & isFinite({i[0]}), indexValue(b.extents[0]), indexValue(i[0]));
    });
    return multiplySorted(rows, matrices, groups, b.rounding);
  }

  /// Whether the weights are made from codes, or will be rounded to some.
  bool hasCodes(const Node& node, const Batched& b) const {
    const bool willBeRounded =
        options_.scheme != Scheme::None && b.rounding != prim::Product::Rounding::Forbidden &&
        !parameters_[b.weights->source.id].empty() && !isKept(graph_, node.location, options_);
    return willBeRounded || findAffine(flow_, b.weights->source);
  }

  /// Whether whole rows of `x` are likely to be zeros. Only speed depends on the answer.
  bool isGated(const Expr& x, const Batched& b, int depth) const {
    if (x->op == Op::Load) {
      if (gated_.contains(x->source)) return true;
      if (!x.uses(b.index[3])) return x.uses(b.index[0]) && isScattered(x->source, depth);
      const std::optional<Expr> body = depth < kDeepest ? bodyAt(flow_, x) : std::nullopt;
      return body && isGated(*body, b, depth + 1);
    }
    return (x->op == Op::Cast || x->op == Op::Mul) &&
           std::ranges::any_of(x->operands, [&](const Expr& y) { return isGated(y, b, depth); });
  }

  /// Whether it is a function of a tensor that a few values were scattered into.
  bool isScattered(Value tensor, int depth) const {
    const Node* producer = flow_.producerOf(tensor);
    if (producer == nullptr || depth > 2 * kDeepest) return false;
    if (!producer->is<prim::Compute>()) return producer->is<prim::Scatter>();
    const std::vector<Value> operands = operandsOf(*producer);
    return operands.size() == 1 && isScattered(operands[0], depth + 1);
  }

  Graph& graph_;
  const Options& options_;
  Dataflow flow_;
  Builder builder_;
  /// By value id, as `findWeightNames` gives them.
  std::vector<std::string> parameters_;
  /// The results of products whose rows are gated.
  std::set<Value> gated_;
};

}  // namespace

void findGroups(Graph& graph, const Options& options) { Finder(graph, options).run(); }

}  // namespace aotc::lowering::grouped
