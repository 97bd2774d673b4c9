#include "lowering/stages/staged_node.h"

#include <algorithm>
#include <map>

#include "lowering/indexing.h"
#include "lowering/origins.h"
#include "lowering/prims.h"

namespace aotc::lowering::stages {
namespace {

/// The part of a stage's result that one tile has.
struct Box {
  Index start;
  Shape sizes;
};

class Maker {
 public:
  Maker(Graph& graph, const Group& group, const std::vector<Tile>& tiles)
      : graph_(graph), group_(group), tiles_(tiles) {}

  Node make() {
    for (size_t s = 0; s < group_.size(); ++s) {
      boxes_.push_back(s == 0 ? rootBox() : boxFor(s));
      const ir::Tensor whole = graph_[group_[s].node->results[0]];
      parts_.push_back(
          graph_.add({.dtype = whole.dtype, .shape = boxes_[s].sizes, .order = whole.order}));
    }
    for (size_t s = group_.size(); s-- > 0;) addStage(s);
    block_.results = {parts_[0]};
    staged_.origin = boxes_[0].start;
    staged_.stages = std::make_shared<const Block>(std::move(block_));

    // The time goes to a product, so a profile should name that.
    const auto isProduct = [](const Stage& stage) { return stage.node->is<prim::Product>(); };
    const auto product = std::ranges::find_if(group_, isProduct);
    const Node* leader = product != group_.end() ? product->node : group_[0].node;
    Node node = *leader;
    for (const Stage& stage : group_) {
      if (stage.node != leader) mergeOrigins(node, originsOf(*stage.node));
    }
    node.prim = std::move(staged_);
    node.results = group_[0].node->results;
    return node;
  }

 private:
  Box wholeOf(size_t s) const {
    const Shape& shape = graph_[group_[s].node->results[0]].shape;
    return {Index(shape.size()), shape};
  }

  Box rootBox() {
    Box box = wholeOf(0);
    for (const int d : graph_[group_[0].node->results[0]].order) {
      const int64_t size = tiles_[0][d].size;
      if (size == 0) continue;
      const Sym extent = box.sizes[d];
      staged_.tiles.push_back(ceilDiv(extent, size));
      const int64_t last = staged_.tiles.back().bounds().max - 1;
      // A name stands for one range.
      const std::string name = fmt::format("tile{}_{}", staged_.position.size(), last);
      staged_.position.push_back(Sym::symbol(name, {0, last}, 0));
      box.start[d] = last == 0 ? 0 : staged_.position.back() * size;
      box.sizes[d] = mod(extent, size) == 0 ? size : max(min(extent - box.start[d], size), 1);
    }
    return box;
  }

  Box boxFor(size_t s) const {
    Box box = wholeOf(s);
    const Box& wanted = boxes_[group_[s].reader];
    for (size_t d = 0; d < box.sizes.size(); ++d) {
      const Cut& cut = tiles_[s][d];
      if (cut.size == 0) continue;
      const Access& access = group_[s].dimensions[d].access.value();
      const Sym first = floorDiv(wanted.start[access.dimension], access.divisor) * access.stride;
      if (access.isExact) {
        box.start[d] = first;
        box.sizes[d] = ceilDiv(wanted.sizes[access.dimension], access.divisor) * access.stride;
        continue;
      }
      // At the edges a band moves inward, so that all have one size.
      const Sym size = min(box.sizes[d], cut.size);
      box.start[d] = min(max(first + access.low, 0), box.sizes[d] - size);
      box.sizes[d] = size;
    }
    return box;
  }

  void addStage(size_t s) {
    const Node& whole = *group_[s].node;
    const Shape domain = domainOf(graph_, whole);
    Shape extents = domain;
    Index start(domain.size());
    for (size_t d = 0; d < tiles_[s].size(); ++d) {
      if (tiles_[s][d].size == 0) continue;
      const int axis = group_[s].dimensions[d].axis.value();
      extents[axis] = boxes_[s].sizes[d];
      start[axis] = boxes_[s].start[d];
    }
    Index index = indexOver(extents);
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + start[axis];

    Node stage{.prim = whole.prim, .results = {parts_[s]}, .location = whole.location};
    if (auto* product = stage.getIf<prim::Product>()) {
      product->extents = extents;
      const Expr first = product->rhs.element;
      const Sym panel = floorDiv(start[product->columns], product->rhs.packing.value().panel);
      product->rhs.element =
          load(first->source, first.dtype(), with(first->indices, product->batch.size(), panel));
    }
    const ir::Rewrite inward{.replace = [&](const Expr& x) {
      return x->op == Op::Load ? std::optional(loadWithin(x)) : std::nullopt;
    }};
    visitFields(stage.prim, {.expr = [&](Expr& x) { x = rewrite(at(x, domain, index), inward); }});
    block_.nodes.push_back(std::move(stage));
  }

  /// From an earlier stage, or else from a parameter.
  Expr loadWithin(const Expr& x) {
    Index place = x->indices;
    for (size_t s = 1; s < group_.size(); ++s) {
      if (group_[s].node->results[0] != x->source) continue;
      for (size_t d = 0; d < place.size(); ++d) place[d] = place[d] - boxes_[s].start[d];
      return load(parts_[s], x.dtype(), place);
    }
    const auto [known, isNew] = parameters_.emplace(x->source, Value{});
    if (isNew) {
      known->second = graph_.add(graph_[x->source]);
      staged_.operands.push_back(x->source);
      block_.parameters.push_back(known->second);
    }
    return load(known->second, x.dtype(), place);
  }

  Graph& graph_;
  const Group& group_;
  const std::vector<Tile>& tiles_;
  /// For each stage.
  std::vector<Box> boxes_;
  std::vector<Value> parts_;
  std::map<Value, Value> parameters_;
  prim::Staged staged_;
  Block block_;
};

}  // namespace

Node stagedNode(Graph& graph, const Group& group, const std::vector<Tile>& tiles) {
  return Maker(graph, group, tiles).make();
}

}  // namespace aotc::lowering::stages
