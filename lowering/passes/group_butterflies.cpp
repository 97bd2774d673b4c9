// Each pass of a transform reads and writes all of its data, but keeps blocks of sequences apart.
// As stages over one such block, the passes stay in a core's cache, and need no barriers between
// them.
#include "lowering/passes/group_butterflies.h"

#include <algorithm>

#include "lowering/butterflies.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"
#include "lowering/reads.h"
#include "lowering/stages/staged_node.h"

namespace aotc::lowering {
namespace {

/// Only two stages' tensors are in use at a time, so all of them may be larger than the limit.
constexpr int64_t kMostScratchInLimits = 4;
/// With fewer, threads are better spent on the blocks within each.
constexpr int64_t kFewestWholeTiles = 8;
/// A smaller tile is not worth the calls of its stages.
constexpr int64_t kLeastTileBytes = 4096;

/// Loops of which each reads the one before, and only where its first `depth` indices are the same.
struct Chain {
  size_t depth = 0;
  std::vector<const Node*> nodes;
  int passes = 0;
};

class Grouper {
 public:
  Grouper(Graph& graph, int64_t scratchBytes)
      : graph_(graph), flow_(graph), scratchBytes_(scratchBytes) {}

  void run() {
    std::vector<Node>& nodes = graph_.body.nodes;
    isTaken_.resize(nodes.size());
    std::vector<Chain> chains;
    for (const Node& node : nodes) {
      if (!mayBeStage(&node) || !isButterflyPass(graph_, node)) continue;
      // A block is a tile, unless a whole row of blocks brings more passes together.
      const Chain blocks = chainFrom(node, 2);
      const Chain rows = chainFrom(node, 1);
      const bool takesRows =
          rows.passes > blocks.passes && shapeOf(node)[0].hint() >= kFewestWholeTiles;
      const Chain& chain = takesRows ? rows : blocks;
      if (chain.passes < 2) continue;
      for (const Node* stage : chain.nodes) isTaken_[flow_.positionOf(*stage)] = true;
      chains.push_back(chain);
    }
    // The other nodes of a chain are left with no reader.
    for (const Chain& chain : chains) nodes[flow_.positionOf(*chain.nodes.back())] = grouped(chain);
  }

 private:
  const Shape& shapeOf(const Node& node) const { return graph_[node.results[0]].shape; }

  bool mayBeStage(const Node* node) const {
    return node != nullptr && isElementwise(*node) && !makesChecks(*node) &&
           !flow_.isConstant(node->results[0]) && !isTaken_[flow_.positionOf(*node)];
  }

  /// Of one tile of the node's result, if that is fixed.
  std::optional<int64_t> tileBytes(const Node& node, size_t depth) const {
    const Shape& shape = shapeOf(node);
    if (shape.size() <= depth) return std::nullopt;
    return (product(sliceOf(shape, depth, shape.size())) * byteSize(graph_[node.results[0]].dtype))
        .constant();
  }

  bool areLinked(const Node* producer, const Node* reader, size_t depth) const {
    if (!mayBeStage(producer) || !mayBeStage(reader) ||
        flow_.soleReaderOf(producer->results[0]) != reader || !tileBytes(*reader, depth)) {
      return false;
    }
    const int64_t bytes = tileBytes(*producer, depth).value_or(0);
    if (bytes < kLeastTileBytes || bytes > scratchBytes_ ||
        sliceOf(shapeOf(*producer), 0, depth) != sliceOf(shapeOf(*reader), 0, depth) ||
        std::any_of(producer, reader, hasEffects)) {
      return false;
    }
    const Index tile = sliceOf(indexOver(shapeOf(*reader)), 0, depth);
    return std::ranges::all_of(findAll(bodyOf(*reader), Op::Load), [&](const Expr& load) {
      return load->source != producer->results[0] || sliceOf(load->indices, 0, depth) == tile;
    });
  }

  /// From the loop that feeds the pass, for as far as the scratch memory goes.
  Chain chainFrom(const Node& pass, size_t depth) const {
    Chain chain{depth, {&pass}};
    for (const Value operand : operandsOf(pass)) {
      if (areLinked(flow_.producerOf(operand), &pass, depth))
        chain.nodes = {flow_.producerOf(operand)};
    }
    for (int64_t bytes = 0;;) {
      const Node* last = chain.nodes.back();
      chain.passes += isButterflyPass(graph_, *last) ? 1 : 0;
      const Node* next = flow_.soleReaderOf(last->results[0]);
      if (!areLinked(last, next, depth)) break;
      bytes += tileBytes(*last, depth).value();
      if (bytes > scratchBytes_ * kMostScratchInLimits) break;
      chain.nodes.push_back(next);
    }
    return chain;
  }

  Node grouped(const Chain& chain) {
    stages::Group group = stages::groupOf(graph_, *chain.nodes.back());
    for (size_t i = chain.nodes.size() - 1; i-- > 0;)
      extend(group, graph_, group.size() - 1, *chain.nodes[i]);
    stages::Tile tile(group[0].dimensions.size());
    std::fill_n(tile.begin(), chain.depth, stages::Cut{1});
    if (const auto tiles = tilesOf(group, tile)) return stagedNode(graph_, group, *tiles);
    return *chain.nodes.back();
  }

  Graph& graph_;
  const Dataflow flow_;
  int64_t scratchBytes_;
  /// By position, the nodes that are in a chain.
  std::vector<bool> isTaken_;
};

}  // namespace

void groupButterflies(Graph& graph, const Backend& backend) {
  if (const int64_t bytes = backend.limits().scratchBytes; bytes > 0) Grouper(graph, bytes).run();
}

}  // namespace aotc::lowering
