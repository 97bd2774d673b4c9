// What the passes ask of nodes, and of a graph of primitives.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// `prim::Else` does both.
inline bool opensRegion(const Node& node) { return node.is<prim::If, prim::Else, prim::Loop>(); }
inline bool closesRegion(const Node& node) {
  return node.is<prim::Else, prim::EndIf, prim::EndLoop>();
}
/// For each node, how many loops it is in.
std::vector<int> loopDepths(const Graph& graph);

Shape domainOf(const Graph& graph, const Node& node);
/// Whether the node matters even when nothing reads its results.
bool hasEffects(const Node& node);
/// Whether any of its expressions can fail.
bool makesChecks(const Node& node);
/// A `prim::Compute` that defines `result`.
Node computeNode(Value result, const Expr& body, int location);
/// The body of a `prim::Compute`.
const Expr& bodyOf(const Node& node);
/// The element of `value` at `index`.
Expr loadOf(const Graph& graph, Value value, Index index);
/// The symbols that the node's arguments mention, each once.
std::vector<Sym> symbolsOf(const Node& node);
/// Appends those symbols of `x`, and of its variables' extents, that `symbols` lacks.
void collectSymbols(const Sym& x, std::vector<Sym>& symbols);

/// By value id, whether the tensor is a result of the graph, an update, or the next value of a
/// loop.
std::vector<bool> findLeaving(const Graph& graph);
/// By value id, whether the tensor follows from the weights alone, and so can be prepared ahead of
/// any call.
std::vector<bool> findConstants(const Graph& graph);
/// Moves the nodes that give these constants, and all that those read, ahead of the others.
void hoist(Graph& graph, const std::vector<Value>& constants);

}  // namespace aotc::lowering
