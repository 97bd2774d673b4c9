#include "lowering/stages/tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "lowering/choices.h"
#include "lowering/epilogue.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering::stages {
namespace {

constexpr int64_t kLeastBytes = 512 * 1024;
/// Storing a tensor beyond the core and loading it again, for each byte.
constexpr double kCyclesPerByte = 0.12;
/// Each thread starts by waiting for all the weights, and not for its share of them.
constexpr double kCyclesPerWeightByte = 0.25;
constexpr double kCyclesPerStage = 400;
/// Each line of a block lies apart in memory, where the processor has not prefetched it.
constexpr double kCyclesPerLine = 2000;
/// What it takes to start a sum and to store it.
constexpr double kOperationsPerSum = 8;
/// Fewer elements side by side take as long as so many.
constexpr int64_t kShortestRun = 16;
/// Weights as few as this stay in the cache from tile to tile. Others take as long to read again as
/// to meet so many rows, and a tile costs a few more.
constexpr double kCachedWeightBytes = 128 * 1024;
constexpr double kRowsPerRead = 12;
constexpr double kRowsPerTile = 2;
/// How many tiles' time threads are expected to lose in all, while the last ones are finished.
constexpr double kIdleTiles = 1.5;
constexpr double kFewestTiles = 7;
/// In granules.
constexpr std::array<int64_t, 22> kBands = {1,  2,  3,  4,  5,  6,  7,  8,   10,  12,  14,
                                            16, 24, 28, 32, 48, 64, 96, 128, 256, 512, 1024};

double likely(const Sym& size) { return static_cast<double>(size.hint()); }

/// For one element of a loop.
double operationsOf(const Expr& body) {
  constexpr double kOfTransform = 10;
  constexpr double kOfFunction = 20;
  if (isTransform(body)) return kOfTransform;
  double total = 2;
  visit(body, [&](const Expr& x) {
    // An addition mostly comes with a multiplication.
    if (x->op < Op::Neg || x->op > Op::Select || x->op == Op::Add) return;
    double operations = x->op >= Op::Exp && x->op <= Op::Cos ? kOfFunction : 1;
    for (const Sym& variable : x->freeVariables) {
      if (variable.atom()->id >= ir::kFirstBoundVariable) operations *= likely(extentOf(variable));
    }
    total += operations;
  });
  for (const Expr& reduction : findAll(body, Op::Reduce)) {
    double terms = 1;
    for (const Sym& variable : reduction->indices) terms *= likely(extentOf(variable));
    total += terms;
  }
  return total;
}

/// What a stage takes, at the example's sizes.
class StageCost {
 public:
  StageCost(const Graph& graph, const Stage& stage) {
    const ir::Tensor& result = graph[stage.node->results[0]];
    for (const Sym& size : result.shape) {
      likely_.push_back(std::max(likely(size), 1.0));
      most_.push_back(static_cast<double>(size.bounds().max));
    }
    for (const int d : result.order) {
      if (result.shape[d] != 1) innermost_ = d;
    }
    elementBytes_ = byteSize(result.dtype);
    const double elements = likely(product(result.shape));
    const auto* packed = stage.node->getIf<prim::Product>();
    if (packed == nullptr) {
      cycles_ = elements * operationsOf(bodyOf(*stage.node)) / 32;
      return;
    }
    const ir::Tensor& weights = graph[packed->rhs.element->source];
    weightBytes_ = likely(product(weights.shape)) * byteSize(weights.dtype);
    cycles_ = likely(product(packed->extents)) * byteSize(packed->lhs.dtype) / 128 +
              elements * (operationsOf(epilogueOf(*packed)) + kOperationsPerSum) / 32;
    rows_ = elements / likely(packed->extents[packed->columns]);
    for (const int axis : packed->batch) rows_ /= likely(packed->extents[axis]);
    const auto columns = std::ranges::find(stage.dimensions, std::optional(packed->columns),
                                           &Stage::Dimension::axis);
    columns_ = columns - stage.dimensions.begin();
  }

  double cycles() const { return cycles_; }
  double bytes() const { return bytesWithin(likely_, Tile(likely_.size())); }
  double mostBytes(const Tile& tile) const { return bytesWithin(most_, tile); }

  /// The weights that every thread has to read.
  double sharedWeightBytes(const Tile& tile) const {
    return weightBytes_ <= kCachedWeightBytes || cutsColumns(tile) ? 0 : weightBytes_;
  }

  double cyclesOf(const Tile& tile) const {
    double share = 1;
    for (size_t d = 0; d < tile.size(); ++d) share *= shareAlong(tile, d);
    if (const int64_t run = tile[innermost_].size; run != 0)
      share *= static_cast<double>(ir::ceilDiv(run, kShortestRun).hint() * kShortestRun) /
               static_cast<double>(run);
    if (weightBytes_ == 0) return cycles_ * share + kCyclesPerStage;
    const double rows = rows_ * share / (cutsColumns(tile) ? shareAlong(tile, columns_) : 1);
    const double least = sharedWeightBytes(tile) > 0 ? kRowsPerRead : kRowsPerRead / 2;
    return cycles_ * share * (std::max(rows, least) + kRowsPerTile) / rows + kCyclesPerStage;
  }

 private:
  bool cutsColumns(const Tile& tile) const {
    return columns_ < tile.size() && tile[columns_].size != 0;
  }

  double shareAlong(const Tile& tile, size_t d) const {
    return tile[d].size == 0 ? 1 : std::min(static_cast<double>(tile[d].size) / likely_[d], 1.0);
  }

  double bytesWithin(const std::vector<double>& sizes, const Tile& tile) const {
    double bytes = elementBytes_;
    for (size_t d = 0; d < tile.size(); ++d)
      bytes *= tile[d].size == 0 ? sizes[d] : std::min(sizes[d], static_cast<double>(tile[d].size));
    return bytes;
  }

  std::vector<double> likely_;
  std::vector<double> most_;
  size_t innermost_ = 0;
  double elementBytes_;
  double cycles_;
  /// Of a product.
  double weightBytes_ = 0;
  double rows_ = 0;
  size_t columns_ = SIZE_MAX;
};

class Search {
 public:
  Search(const Graph& graph, const Group& group, int64_t scratchBytes)
      : group_(group), root_(group[0].dimensions), scratchBytes_(scratchBytes) {
    for (const Stage& stage : group) costs_.emplace_back(graph, stage);
    std::ranges::copy_if(graph[group[0].node->results[0]].order, std::back_inserter(order_),
                         [&](int d) { return root_[d].extent != 1; });
  }

  /// A tile is a band of one dimension, within a panel of the innermost or all of it. Only if no
  /// such tile fits is it a block of two.
  std::optional<Tiling> run() {
    if (order_.size() < 2) return std::nullopt;
    for (const int64_t panel : panels()) {
      Tile tile(root_.size());
      tile[order_.back()].size = panel;
      for (const int d : std::span(order_).first(order_.size() - 1)) {
        judge(tile);
        for (const int64_t band : bandsAlong(d)) judge(withCut(tile, d, band));
        tile[d].size = 1;
      }
    }
    // A product stores its tile in one piece.
    if (fitsAny_ || order_.size() < 3 || group_[0].node->is<prim::Product>()) return best_;
    const int outer = order_.end()[-3];
    const int inner = order_.end()[-2];
    for (const int64_t panel : panels()) {
      Tile tile(root_.size(), {1});
      tile[order_.back()].size = panel;
      for (const int64_t height : bandsAlong(outer)) {
        for (const int64_t width : bandsAlong(inner)) {
          judge(withCut(withCut(tile, outer, height), inner, width),
                static_cast<double>(height) * kCyclesPerLine);
        }
      }
    }
    return best_;
  }

 private:
  static Tile withCut(Tile tile, int d, int64_t size) {
    tile[d].size = size;
    return tile;
  }

  std::vector<int64_t> panels() const {
    std::vector<int64_t> widths = {0};
    if (group_[0].node->is<prim::Product>()) return widths;
    for (const Stage& stage : group_) {
      const auto* packed = stage.node->getIf<prim::Product>();
      if (packed == nullptr) continue;
      const int panel = packed->rhs.packing.value().panel;
      if (mod(root_[order_.back()].extent, panel) == 0) widths.push_back(panel);
      break;
    }
    return widths;
  }

  std::vector<int64_t> bandsAlong(int d) const {
    std::vector<int64_t> bands;
    for (const int64_t granules : kBands) {
      const int64_t size = granules * root_[d].granule;
      if (granules == 1 || size < root_[d].extent.hint()) bands.push_back(size);
    }
    return bands;
  }

  void judge(const Tile& tile, double cyclesToFetch = 0) {
    std::optional<std::vector<Tile>> tiles = tilesOf(group_, tile);
    if (!tiles) return;
    double count = 1;
    double leastCount = 1;
    for (size_t d = 0; d < tile.size(); ++d) {
      if (tile[d].size == 0) continue;
      const double along = std::ceil(likely(root_[d].extent) / static_cast<double>(tile[d].size));
      count *= along;
      // What is taken one by one, and may change, is a batch. That may well be 1.
      leastCount *= tile[d].size == 1 && !root_[d].extent.constant() ? 1 : along;
    }
    double scratch = 0;
    double traffic = 0;
    double apart = 0;
    double together = cyclesToFetch * count;
    double weights = 0;
    for (size_t s = 0; s < group_.size(); ++s) {
      const StageCost& cost = costs_[s];
      apart += cost.cycles();
      together += cost.cyclesOf((*tiles)[s]) * count;
      weights += cost.sharedWeightBytes((*tiles)[s]);
      if (s == 0) continue;
      scratch += cost.mostBytes((*tiles)[s]);
      traffic += cost.bytes();
    }
    const auto room = static_cast<double>(scratchBytes_);
    if (scratch > 2 * room || leastCount < kFewestTiles) return;
    const double kept = std::min(room / scratch, 1.0);
    const double saved = apart + traffic * kCyclesPerByte * kept -
                         together * (1 + kIdleTiles / leastCount) -
                         weights * kCyclesPerWeightByte * count / leastCount;
    fitsAny_ = fitsAny_ || together < 1.5 * apart;
    if (saved > (best_ ? best_->savedCycles : 0)) best_ = {std::move(*tiles), saved};
  }

  const Group& group_;
  const std::vector<Stage::Dimension>& root_;
  int64_t scratchBytes_;
  std::vector<StageCost> costs_;
  /// The root's dimensions, outermost first, without those of size 1.
  std::vector<int> order_;
  /// Whether some tile fits, and does not repeat much work.
  bool fitsAny_ = false;
  std::optional<Tiling> best_;
};

}  // namespace

bool leavesCache(const ir::Tensor& tensor) {
  return product(tensor.shape).hint() * byteSize(tensor.dtype) >= kLeastBytes;
}

std::optional<Tiling> chooseTiling(const Graph& graph, const Group& group, int64_t scratchBytes) {
  return Search(graph, group, scratchBytes).run();
}

}  // namespace aotc::lowering::stages
