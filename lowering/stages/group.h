// Nodes that may become the stages of one kernel, and how a tile of each follows from its reader's.
#pragma once

#include <optional>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering::stages {

/// Along one dimension, a reader loads at `stride` times its own index along `dimension`, or that
/// index over `divisor`, plus a number in [low, high].
struct Access {
  size_t dimension;
  int64_t stride;
  int64_t divisor;
  int64_t low;
  int64_t high;
  /// Whether the reader's tiles divide the elements among them, with none left out or read twice.
  bool isExact;

  /// How many elements it takes for `count` of the reader's, the first a multiple of `divisor`.
  int64_t reach(int64_t count) const { return (count - 1) / divisor * stride + high - low + 1; }
};

/// A loop or a packed product.
struct Stage {
  /// One of its result.
  struct Dimension {
    Sym extent;
    /// The axis of the node's domain that runs along it. Without one, it cannot be cut.
    std::optional<int> axis;
    /// A cut has to fall on a multiple of this.
    int64_t granule = 1;
    /// Without one, the reader may need all of it.
    std::optional<Access> access;
  };

  const Node* node;
  /// Its position in the group.
  size_t reader = 0;
  std::vector<Dimension> dimensions;
};

/// The first gives the group's result. Each other has one reader, which comes before it.
using Group = std::vector<Stage>;

Group groupOf(const Graph& graph, const Node& root);
/// Adds a node whose only reader is `group[reader]`.
void extend(Group& group, const Graph& graph, size_t reader, const Node& producer);

/// How much of one dimension a tile has.
struct Cut {
  /// Or 0 for all of it. The last tile may have less.
  int64_t size = 0;
  /// Whether each tile starts where the one before ends.
  bool isExact = true;
};
using Tile = std::vector<Cut>;

/// The tile of each stage, given the first one's. None if a stage cannot be cut so.
std::optional<std::vector<Tile>> tilesOf(const Group& group, const Tile& root);

}  // namespace aotc::lowering::stages
