// The queries, keys and values of an attention are three products of one input. With their weights
// side by side they are one, and each takes its columns of the result.
#include <algorithm>
#include <map>
#include <span>

#include "lowering/direct.h"
#include "lowering/epilogue.h"
#include "lowering/grouped/groups.h"
#include "lowering/passes/passes.h"
#include "lowering/quantize/codes.h"

namespace aotc::lowering {
namespace {

using Siblings = std::vector<const Node*>;

const prim::Product& productOf(const Node* node) { return node->as<prim::Product>(); }

/// What its epilogues add. Adding -0 changes nothing, not even a zero's sign.
Expr biasOf(const prim::Product& product) {
  std::optional<Expr> sum;
  for (const Expr& step : product.epilogues) {
    if (changesNothing(step)) continue;
    const Expr term = cast(termOf(step, Op::Add).value(), product.accumulator);
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(constant(product.accumulator, -0.0));
}

/// An element of whichever sibling the column of `index` falls in.
Expr sideBySide(std::span<const Node* const> siblings, const Index& index,
                const std::function<Expr(const prim::Product&)>& element) {
  const prim::Product& first = productOf(siblings[0]);
  const Expr own = at(element(first), first.extents, index);
  if (siblings.size() == 1) return own;
  const Sym& column = index[first.columns];
  const Sym& width = first.extents[first.columns];
  return guarded(
      less(column, width), own,
      sideBySide(siblings.subspan(1), with(index, first.columns, column - width), element));
}

class Merger {
 public:
  Merger(Graph& graph, const Backend& backend)
      : graph_(graph),
        backend_(backend),
        flow_(graph),
        builder_(graph),
        done_(graph.body.nodes.size()) {}

  void run() {
    findSiblings();
    for (const Node& node : graph_.body.nodes) place(node);
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  bool mayMerge(const Quantization& codes) const {
    return backend_.limits().mergesCodes && codes.bits == 8 && codes.block[0] == 0 &&
           codes.zeros == Value{};
  }

  /// The dtype of its codes, if it states any.
  std::optional<DType> codesOf(const prim::Product::Operand& operand) const {
    if (!operand.quantization) return std::nullopt;
    return graph_[operand.quantization->codes].dtype;
  }

  bool isLinearLayer(const Node& node) const {
    const auto* product = node.getIf<prim::Product>();
    if (product == nullptr || flow_.isConstant(node.results[0])) return false;
    if (grouped::groupsOf(flow_, node.results[0])) return false;
    const Node* reader = flow_.soleReaderOf(node.results[0]);
    const bool isOnlyViewed =
        reader != nullptr && reader->is<prim::Compute>() && bodyOf(*reader)->op == Op::Load;
    if (backend_.limits().takesAnyEpilogue && !isOnlyViewed) return false;
    const auto keepsColumnsApart = [&](const Expr& step) {
      const std::optional<Expr> term = termOf(step, Op::Add);
      return changesNothing(step) ||
             (term && isPerColumn(graph_, *product, *term) && flow_.isConstant(*term));
    };
    return multipliesMatrices(*product) && product->batch.empty() &&
           (!product->rhs.quantization || mayMerge(*product->rhs.quantization)) &&
           flow_.isConstant(product->rhs.element) &&
           std::ranges::all_of(product->epilogues, keepsColumnsApart);
  }

  void findSiblings() {
    std::map<std::tuple<Value, DType, bool, bool, DType, bool, std::optional<DType>>, const Node*>
        leaders;
    for (const Node& node : graph_.body.nodes) {
      if (opensRegion(node) || closesRegion(node)) leaders.clear();
      if (!isLinearLayer(node)) continue;
      const prim::Product& own = productOf(&node);
      const Node*& leader = leaders[{own.lhs.element->source, own.rhs.dtype, own.rhs.isRounded,
                                     own.tf32, backend_.storedType(flow_, own),
                                     own.lhs.quantization.has_value(), codesOf(own.rhs)}];
      if (leader == nullptr || groups_[leader].size() == backend_.limits().mostSiblings)
        leader = &node;
      groups_[leader].push_back(&node);
    }
  }

  /// Appends the node, unless that has been done, after the nodes that make its operands.
  void place(const Node& node) {
    if (std::exchange(done_[flow_.positionOf(node)], 1) != 0) return;
    const auto group = groups_.find(&node);
    const Siblings all = group != groups_.end() ? group->second : Siblings{&node};
    // Only the weights of later siblings can be missing.
    for (const Node* sibling : all) {
      done_[flow_.positionOf(*sibling)] = 1;
      forEachOperand(*sibling, [&](Value operand) {
        if (const Node* producer = flow_.producerOf(operand)) place(*producer);
      });
    }
    all.size() == 1 ? builder_.append(node) : merge(all);
  }

  /// Gives `merged`, which has its extents, the siblings' codes and scales.
  void mergeCodes(const Siblings& siblings, prim::Product& merged) {
    const auto joined = [&](const Sym& depth, Expr (*part)(const Codes&, const Index&)) {
      return builder_.compute({depth, merged.extents[merged.columns]}, [&](const Index& i) {
        const Index index = concat(Index(merged.columns), {i[1], i[0]});
        return sideBySide(siblings, index, [&](const prim::Product& own) {
          return part(Codes(builder_, own.rhs.quantization.value()), own.rhs.element->indices);
        });
      });
    };
    const Tensor codes = joined(graph_[merged.rhs.element->source].shape[0],
                                [](const Codes& own, const Index& i) { return own.tensor()(i); });
    const Tensor scales = joined(1, [](const Codes& own, const Index& i) { return own.scale(i); });
    merged.rhs.quantization = {.codes = codes.value, .scales = scales.value, .block = {0, 1}};
    const Codes all(builder_, *merged.rhs.quantization);
    const Index index = indexOver(merged.extents);
    merged.rhs.element = builder_.compute(codes.shape, [&](const Index& i) {
      return cast(all.value(i), merged.accumulator);
    })({index.back(), index[merged.columns]});
  }

  void merge(const Siblings& siblings) {
    prim::Product merged = productOf(siblings[0]);
    const DType dtype = backend_.storedType(flow_, merged);
    const int axis = merged.columns;
    std::vector<ir::Origin> origins;
    bool hasBias = false;
    merged.extents[axis] = 0;
    for (const Node* sibling : siblings) {
      merged.extents[axis] = merged.extents[axis] + productOf(sibling).extents[axis];
      hasBias = hasBias || !std::ranges::all_of(productOf(sibling).epilogues, changesNothing);
      origins = concat(origins, originsOf(*sibling));
    }
    const Index index = indexOver(merged.extents);
    builder_.setOrigin(siblings[0]->location, origins);
    if (merged.rhs.quantization) {
      mergeCodes(siblings, merged);
    } else {
      merged.rhs.element =
          sideBySide(siblings, index, [](const prim::Product& own) { return own.rhs.element; });
    }
    merged.epilogues.clear();
    if (hasBias) merged.epilogues.push_back(adding(merged, sideBySide(siblings, index, biasOf)));
    if (dtype != merged.accumulator)
      merged.epilogues.push_back(cast(accumulator(merged.accumulator), dtype));

    const Tensor all = builder_.emit(merged, dtype, sliceOf(merged.extents, 0, merged.rank));
    Sym start = 0;
    for (const Node* sibling : siblings) {
      define(builder_, *sibling, [&](const Index& i) {
        return cast(all(with(i, axis, start + i[axis])), graph_[sibling->results[0]].dtype);
      });
      start = start + productOf(sibling).extents[axis];
    }
  }

  Graph& graph_;
  const Backend& backend_;
  Dataflow flow_;
  Builder builder_;
  /// By position.
  std::vector<uint8_t> done_;
  /// By the first of each.
  std::map<const Node*, Siblings> groups_;
};

}  // namespace

void mergeSiblings(Graph& graph, const Backend& backend) { Merger(graph, backend).run(); }

}  // namespace aotc::lowering
