#include "lowering/stages/group.h"

#include <algorithm>

#include "lowering/choices.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering::stages {
namespace {

/// A product's result holds its sums in row-major order, whatever its shape. So dimensions and axes
/// correspond from the outermost on, for as long as their sizes agree.
void findAxes(Stage& stage, const prim::Product& product, const Order& order) {
  const bool isBatched =
      std::ranges::any_of(product.batch, [&](int axis) { return product.extents[axis] != 1; });
  int axis = 0;
  for (const int d : order) {
    Stage::Dimension& dimension = stage.dimensions[d];
    if (dimension.extent == 1) continue;
    while (axis < product.rank && product.extents[axis] == 1) ++axis;
    if (axis == product.rank || product.extents[axis] != dimension.extent) return;
    if (axis == product.columns) {
      dimension.granule = product.rhs.packing.value().panel;
      if (!isBatched && mod(dimension.extent, dimension.granule) == 0) dimension.axis = axis;
    } else if (std::ranges::count(product.batch, axis) == 0) {
      dimension.axis = axis;
    }
    ++axis;
  }
}

Stage stageOf(const Graph& graph, const Node& node) {
  const ir::Tensor& result = graph[node.results[0]];
  Stage stage{&node};
  for (const Sym& extent : result.shape) stage.dimensions.push_back({extent});
  if (const auto* product = node.getIf<prim::Product>()) {
    findAxes(stage, *product, result.order);
    return stage;
  }
  for (int d = 0; d < std::ssize(result.shape); ++d) stage.dimensions[d].axis = d;
  for (const Chooser& chooser : findChoosers(bodyOf(node))) {
    if (chooser.picks) stage.dimensions[chooser.variable.atom()->id].granule = chooser.cases;
  }
  return stage;
}

std::optional<Access> accessAt(const Sym& index, const Stage& reader) {
  std::optional<Access> access;
  Sym rest;
  for (const Sym& variable : index.variables()) {
    const auto along = std::ranges::find(reader.dimensions, std::optional(variable.atom()->id),
                                         &Stage::Dimension::axis);
    if (along == reader.dimensions.end()) continue;
    if (access) return std::nullopt;
    access = {static_cast<size_t>(along - reader.dimensions.begin()), 1, 1};
    if (const std::optional<Sym> stride = strideOf(index, variable)) {
      access->stride = stride->constant().value_or(0);
    } else {
      access->divisor = along->granule;
    }
    rest = index - floorDiv(variable, access->divisor) * access->stride;
    if (access->stride <= 0 || rest.uses(variable)) return std::nullopt;
  }
  const auto [low, high] = rest.bounds();
  constexpr int64_t kFarthest = int64_t{1} << 30;
  if (!access || low < -kFarthest || high > kFarthest) return std::nullopt;
  access->low = low;
  access->high = high;
  return access;
}

std::optional<Access> accessAlong(const std::vector<Expr>& loads, size_t dimension,
                                  const Stage& reader) {
  std::optional<Access> all;
  for (const Expr& load : loads) {
    const std::optional<Access> own = accessAt(load->indices[dimension], reader);
    if (!all) all = own;
    if (!own || !all || own->dimension != all->dimension || own->stride != all->stride ||
        own->divisor != all->divisor) {
      return std::nullopt;
    }
    all->low = std::min(all->low, own->low);
    all->high = std::max(all->high, own->high);
  }
  return all;
}

}  // namespace

Group groupOf(const Graph& graph, const Node& root) { return {stageOf(graph, root)}; }

void extend(Group& group, const Graph& graph, size_t reader, const Node& producer) {
  std::vector<Expr> loads;
  forEachExpr(*group[reader].node,
              [&](const Expr& x) { loads = concat(std::move(loads), findAll(x, Op::Load)); });
  std::erase_if(loads, [&](const Expr& load) { return load->source != producer.results[0]; });
  Stage stage = stageOf(graph, producer);
  stage.reader = reader;
  for (size_t d = 0; d < stage.dimensions.size(); ++d) {
    Stage::Dimension& own = stage.dimensions[d];
    own.access = own.axis ? accessAlong(loads, d, group[reader]) : std::nullopt;
    if (!own.access) continue;
    Access& access = *own.access;
    const Sym& extent = group[reader].dimensions[access.dimension].extent;
    access.isExact = access.low == 0 && access.high == access.stride - 1 &&
                     own.extent == ceilDiv(extent, access.divisor) * access.stride;
  }
  group.push_back(std::move(stage));
}

std::optional<std::vector<Tile>> tilesOf(const Group& group, const Tile& root) {
  std::vector<Tile> tiles = {root};
  for (size_t s = 0; s < group.size(); ++s) {
    const Stage& stage = group[s];
    if (s > 0) tiles.emplace_back(stage.dimensions.size());
    for (size_t d = 0; d < stage.dimensions.size(); ++d) {
      const Stage::Dimension& own = stage.dimensions[d];
      Cut& cut = tiles[s][d];
      if (const std::optional<Access>& access = own.access) {
        const Cut& wanted = tiles[stage.reader][access->dimension];
        if (wanted.size != 0) cut = {access->reach(wanted.size), wanted.isExact && access->isExact};
      }
      if (cut.size == 0) continue;
      if (!own.axis || (own.granule != 1 && (!cut.isExact || cut.size % own.granule != 0)))
        return std::nullopt;
    }
  }
  return tiles;
}

}  // namespace aotc::lowering::stages
