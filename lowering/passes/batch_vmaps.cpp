#include "lowering/passes/batch_vmaps.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/parsing.h"
#include "lowering/offers.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

constexpr std::string_view kPrelude = "torch._functorch.predispatch.lazy_load_decompositions";
/// Its arguments are the number of samples, and whether their random numbers are "different".
constexpr std::string_view kBegin = "torch._functorch.predispatch._vmap_increment_nesting";
/// A tensor, the dimension of its samples, and a level.
constexpr std::string_view kUnstack = "torch._functorch.predispatch._add_batch_dim";
/// A tensor, a level, the number of samples, and the dimension for them.
constexpr std::string_view kStack = "torch._functorch.predispatch._remove_batch_dim";
constexpr std::string_view kEnd = "torch._functorch.predispatch._vmap_decrement_nesting";

[[noreturn]] void throwMalformed() {
  throw OperatorError("vmap", "the markers of a vmap are malformed");
}

template <typename T>
const T& argumentOf(const Node& marker, size_t position) {
  const Arg::Record& args = marker.aten().args;
  const T* found = position < args.size() ? args[position].value.getIf<T>() : nullptr;
  if (found == nullptr) throwMalformed();
  return *found;
}

/// A node's domain with the samples in it, and where each point of that was before.
struct Domain {
  Shape extents;
  Sym sample;
  Index before;
};

/// Batches the nodes of one vmap, which has no other inside. A batched tensor has its samples
/// along a new first dimension.
class Batcher {
 public:
  Batcher(Graph& graph, const Node& begin)
      : graph_(graph),
        builder_(graph),
        samples_(argumentOf<Sym>(begin, 0)),
        drawsApart_(argumentOf<std::string>(begin, 1) == "different") {}

  std::vector<Node> run(std::span<const Node> nodes) {
    findBatched(nodes);
    for (const Node& node : nodes) {
      builder_.setLocation(node.location);
      batch(node);
    }
    return builder_.takeNodes();
  }

 private:
  bool isBatched(Value value) const { return batched_.contains(value); }

  bool varies(const Node& node) const {
    if (node.op() == kUnstack) return true;
    bool found = std::ranges::any_of(concat(operandsOf(node), node.results),
                                     [&](Value value) { return isBatched(value); });
    if (!drawsApart_) return found;
    forEachExpr(node, [&](const Expr& x) {
      found = found || std::ranges::count(findAll(x, Op::Index), builder_.seed()) > 0;
    });
    return found;
  }

  /// A tensor that is written to may only later turn out to differ between samples.
  void findBatched(std::span<const Node> nodes) {
    std::map<Value, Value> roots;
    for (const Node& node : nodes) {
      for (const Value result : node.results) roots[result] = result;
      if (!node.is<prim::View, prim::StridedView>()) continue;
      const Value base = operandsOf(node).at(0);
      roots[node.results[0]] = roots.contains(base) ? roots[base] : base;
    }
    size_t known = 0;
    do {
      known = batched_.size();
      for (const Node& node : nodes) {
        if (node.op() == kStack || !varies(node)) continue;
        batched_.insert(node.results.begin(), node.results.end());
        if (!node.is<prim::Write>()) continue;
        const auto root = roots.find(node.as<prim::Write>().target);
        if (root == roots.end() || !roots.contains(root->second))
          refuse(node, "writes each sample to a tensor that they share");
        batched_.insert(root->second);
      }
    } while (batched_.size() != known);
  }

  [[noreturn]] void refuse(const Node& node, std::string_view what) const {
    throw OperatorError("vmap",
                        "a function under vmap {}\n  at {}\n"
                        "  help: call run_decompositions() on the exported program, so that torch "
                        "batches it",
                        what, graph_.source(node.location));
  }

  Domain leading(const Shape& old) const {
    const Shape extents = inserted(old, 0, samples_);
    const Index index = indexOver(extents);
    return {extents, index[0], without(index, 0)};
  }

  /// With the samples as the outer part of an axis.
  Domain folded(const Shape& old, size_t axis) const {
    const Shape extents = with(old, axis, samples_ * old[axis]);
    const Index index = indexOver(extents);
    const Index parts = unflatten(index[axis], {samples_, old[axis]});
    return {extents, parts[0], with(index, axis, parts[1])};
  }

  /// `x`, which ranged over `old`, in the new domain.
  Expr moved(const Expr& x, const Shape& old, const Domain& domain) const {
    ir::Rewrite changes;
    const Index variables = indexOver(old);
    for (size_t d = 0; d < old.size(); ++d) {
      if (!variables[d].constant()) changes.variables.emplace_back(variables[d], domain.before[d]);
    }
    changes.replace = [&](const Expr& part) -> std::optional<Expr> {
      if (part->op == Op::Load && isBatched(part->source))
        return load(part->source, part.dtype(), inserted(part->indices, 0, domain.sample));
      if (!drawsApart_ || part != builder_.seed()) return std::nullopt;
      // Large and odd, so that the samples of nested maps stay apart.
      const Expr stride = ir::integerConstant(DType::U64, 0x5851f42d4c957f2d);
      return cast(cast(part, DType::U64) * stride + cast(indexValue(domain.sample), DType::U64),
                  DType::I64);
    };
    return rewrite(x, changes);
  }

  /// The tensor with its samples, which are all the same unless it is batched.
  Tensor withSamples(Value value) {
    const Tensor x = builder_.tensor(value);
    return isBatched(value) ? x : expand(x, inserted(x.shape, 0, samples_));
  }

  /// For an operand of a product, which has to load a whole tensor: the same load of one that has
  /// the samples as its first dimension, or else as the outer part of `axis`.
  Expr wholeOperand(const Expr& element, const Shape& old, const Domain& domain,
                    std::optional<int> axis = {}) {
    const Tensor x = withSamples(element->source);
    Index index = moved(element, old, domain)->indices;
    if (!isBatched(element->source)) index = inserted(index, 0, domain.sample);
    if (!axis) return x(index);
    const Sym size = x.shape.at(*axis + 1);
    const Tensor merged =
        reshape(moveDim(x, 0, *axis), with(without(x.shape, 0), *axis, samples_ * size));
    return merged(with(without(index, 0), *axis, index[0] * size + index[*axis + 1]));
  }

  /// Gives the node's result the samples, and `prim` to make it.
  void define(const Node& node, ir::Prim prim) {
    ir::Tensor& result = graph_[node.results.at(0)];
    result.shape = inserted(result.shape, 0, samples_);
    result.traced.reset();
    result.imported = -1;
    for (int& d : result.order) ++d;
    if (!result.order.empty()) result.order.insert(result.order.begin(), 0);
    builder_.append({.prim = std::move(prim), .results = node.results, .location = node.location});
  }

  /// Likewise, where `prim` has the samples folded into `axis` of its result.
  void defineUnfolded(const Node& node, ir::Prim prim, size_t axis) {
    const Tensor old = builder_.tensor(node.results.at(0));
    const Sym size = old.shape[axis];
    const Tensor all =
        builder_.emit(std::move(prim), old.dtype, with(old.shape, axis, samples_ * size));
    const Domain own = leading(old.shape);
    define(node, prim::View{all(with(own.before, axis, own.sample * size + own.before[axis]))});
  }

  void batch(const Node& node) {
    if (node.op() == kStack) return stack(node);
    if (node.op() == kUnstack) return unstack(node);
    if (!varies(node)) return builder_.append(node);
    if (const auto* write = node.getIf<prim::Write>()) {
      return builder_.write(builder_.tensor(write->target), withSamples(write->source));
    }
    if (const auto* product = node.getIf<prim::Product>()) {
      return product->window ? batchConvolution(node, *product) : batchMatmul(node, *product);
    }
    if (node.is<prim::Attention>()) return batchAttention(node, node.as<prim::Attention>());
    if (node.is<prim::Scatter>()) return batchScatter(node, node.as<prim::Scatter>());
    if (node.is<prim::StridedView>()) refuse(node, "addresses the storage of a sample");
    if (node.is<prim::Foreign>()) refuse(node, "calls an operator through torch");
    if (!node.is<prim::Compute, prim::View, prim::Scan, prim::Argsort>())
      refuse(node, "has a size, a branch or a loop that depends on the sample");

    const Shape old = domainOf(graph_, node);
    Node batched = node;
    visitFields(batched.prim, {.expr = [&](Expr& x) { x = moved(x, old, leading(old)); }});
    if (auto* scan = batched.getIf<prim::Scan>()) ++scan->axis;
    if (auto* sort = batched.getIf<prim::Argsort>()) sort->extents = leading(old).extents;
    define(node, batched.prim);
  }

  static int dimensionOf(const Node& marker, size_t position, const Tensor& x) {
    const std::optional<int64_t> dim = argumentOf<Sym>(marker, position).constant();
    if (!dim || x.rank() == 0) throwMalformed();
    return x.axis(*dim);
  }

  void unstack(const Node& node) {
    const Tensor x = builder_.tensor(argumentOf<Value>(node, 0));
    const int dim = dimensionOf(node, 1, x);
    const Shape sample = graph_[node.results.at(0)].shape;
    requireShape(x.shape, inserted(sample, std::min<size_t>(dim, sample.size()), samples_));
    const Domain own = leading(sample);
    define(node, prim::View{x(inserted(own.before, dim, own.sample))});
  }

  void stack(const Node& node) {
    const Tensor x = withSamples(argumentOf<Value>(node, 0));
    const Tensor all = moveDim(x, 0, dimensionOf(node, 3, x));
    const Shape shape = graph_[node.results.at(0)].shape;
    requireShape(all.shape, shape);
    builder_.append({.prim = prim::View{all(indexOver(shape))},
                     .results = node.results,
                     .location = node.location});
  }

  void requireShape(const Shape& actual, const Shape& recorded) {
    if (actual.size() != recorded.size()) throwMalformed();
    for (size_t d = 0; d < actual.size(); ++d) {
      builder_.require(equal(actual[d], recorded[d]), "vmap meets a size of {0} instead of {1}",
                       actual[d], recorded[d]);
    }
  }

  void batchScatter(const Node& node, prim::Scatter scatter) {
    const Shape old = scatter.extents;
    const Domain domain = leading(old);
    if (!isBatched(scatter.base)) {
      scatter.base = withSamples(scatter.base).value;
      batched_.insert(scatter.base);
      scatter.target = retargeted(scatter.target, scatter.base);
    }
    scatter.extents = domain.extents;
    scatter.target = moved(scatter.target, old, domain);
    scatter.value = moved(scatter.value, old, domain);
    define(node, scatter);
  }

  /// Changes the load inside a target's lets, but none in their positions.
  static Expr retargeted(const Expr& target, Value to) {
    if (target->op == Op::Load) return load(to, target.dtype(), target->indices);
    const Expr inner = retargeted(target->operands[1], to);
    return let(target->operands[0], extentOf(target->indices[0]), [&](const Sym& k) {
      return rewrite(inner, {.variables = {{target->indices[0], k}}});
    });
  }

  /// Samples that share one operand are more rows or more columns of one product.
  void batchMatmul(const Node& node, prim::Product product) {
    const Shape old = product.extents;
    const bool sharesRight = !isBatched(product.rhs.element->source);
    if (!sharesRight && !isBatched(product.lhs.element->source)) {
      const Domain domain = folded(old, product.columns);
      const auto last = static_cast<int>(product.rhs.element->indices.size()) - 1;
      product.extents = domain.extents;
      product.lhs.element = moved(product.lhs.element, old, domain);
      product.rhs.element = wholeOperand(product.rhs.element, old, domain, last);
      return defineUnfolded(node, product, product.columns);
    }
    const Domain domain = leading(old);
    product.extents = domain.extents;
    ++product.rank;
    ++product.columns;
    product.lhs.element = wholeOperand(product.lhs.element, old, domain);
    if (sharesRight && product.batch.empty()) {
      product.rhs.element = moved(product.rhs.element, old, domain);
    } else {
      product.rhs.element = wholeOperand(product.rhs.element, old, domain);
      product.batch = rowMajor(product.batch.size() + 1);
    }
    define(node, product);
  }

  /// Samples that share the weights are more images, and others are more groups.
  void batchConvolution(const Node& node, prim::Product product) {
    const Shape old = product.extents;
    const bool sharesWeights = std::ranges::none_of(operandsOf(node), [&](Value operand) {
      return operand != product.lhs.element->source && isBatched(operand);
    });
    const int axis = sharesWeights ? 0 : 1;
    const Domain domain = folded(old, axis);
    product.extents = domain.extents;
    product.lhs.element = wholeOperand(product.lhs.element, old, domain, axis);
    product.rhs.element = sharesWeights ? moved(product.rhs.element, old, domain)
                                        : wholeOperand(product.rhs.element, old, domain, 0);
    for (Expr& step : product.epilogues) step = moved(step, old, domain);
    if (!sharesWeights) product.window.value().groups = samples_ * product.window.value().groups;
    defineUnfolded(node, product, axis);
  }

  void batchAttention(const Node& node, prim::Attention attention) {
    if (attention.row) refuse(node, "attends to a paged cache");
    const Shape old = attention.extents;
    const Domain domain = folded(old, prim::Attention::kBatch);
    attention.extents = domain.extents;
    ir::Prim batched = attention;
    visitFields(batched, {.expr = [&](Expr& x) { x = moved(x, old, domain); }});
    defineUnfolded(node, batched, prim::Attention::kBatch);
  }

  Graph& graph_;
  Builder builder_;
  Sym samples_;
  bool drawsApart_;
  std::set<Value> batched_;
};

}  // namespace

bool isVmapMarker(const Node& node) {
  return ir::isAmong(node.op(), {kPrelude, kBegin, kUnstack, kStack, kEnd});
}

void batchVmaps(Graph& graph) {
  std::vector<Node> nodes;
  std::vector<size_t> open;
  for (Node& node : graph.body.nodes) {
    if (node.op() == kBegin) open.push_back(nodes.size());
    if (node.op() == kPrelude) continue;
    if (open.empty() && isVmapMarker(node)) throwMalformed();
    if (node.op() != kEnd) {
      nodes.push_back(std::move(node));
      continue;
    }
    const size_t begin = open.back();
    open.pop_back();
    const std::vector<Node> body = withoutOffers(graph, sliceOf(nodes, begin + 1, nodes.size()),
                                                 [](const Node& /*offer*/) { return true; });
    std::vector<Node> batched = Batcher(graph, nodes[begin]).run(body);
    nodes.resize(begin);
    std::ranges::move(batched, std::back_inserter(nodes));
  }
  if (!open.empty()) throwMalformed();
  graph.body.nodes = std::move(nodes);
}

}  // namespace aotc::lowering
