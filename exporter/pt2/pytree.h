// The structure of a model's arguments and of its result.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace aotc::exporter {

struct Tree {
  /// What its parent calls it: a key, a field, or a position.
  std::string label;
  /// Whether the label is a key or a field.
  bool isKeyed = false;
  /// Its position among the leaves, or -1 for a container.
  int leaf = -1;
  std::vector<Tree> children;

  /// The child with this label; null if there is none.
  const Tree* find(std::string_view child) const;
};

using NamedTupleFields = std::map<std::string, std::vector<std::string>>;

/// Reads a tree spec as torch serializes it. Throws UserError if it is malformed.
Tree parseTree(std::string_view spec, const NamedTupleFields& fields);

/// Turns the tree of `(args, kwargs)` into one whose children are the parameters of `forward`.
Tree bindArguments(Tree call, const std::vector<std::string>& argumentNames);

/// Each leaf's labels joined by dots; empty for a leaf with no key on its path.
std::vector<std::string> leafPaths(const Tree& tree);

/// The spec of a tuple of leaves.
std::string flatTupleSpec(size_t leaves);

}  // namespace aotc::exporter
