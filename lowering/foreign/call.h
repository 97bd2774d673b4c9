// What the passes ask of a call of an operator that the host supplies.
#pragma once

#include <utility>
#include <vector>

#include "lowering/foreign/schema.h"

namespace aotc::lowering::foreign {

using Call = prim::Foreign;
using View = Call::View;
using Operand = Call::Operand;
using Result = Call::Result;

/// Among a call's arguments, it stands for the next operand.
Arg tensorArg();
bool isTensorArg(const Arg& arg);

/// The new contents of each base.
std::vector<Value> writtenBy(const Node& node);
/// For each base, a loop that gives its new tensor the old contents. None for another
/// kind of node.
std::vector<Node> fillsOf(const Node& node);

/// The order in which a base suits its operands, whose root in eager was `root`. Empty if they may
/// as well be taken from it as it lies.
std::vector<int> orderForBase(const Call& call, int base, const ir::Tensor& root);

/// Strides as equal ones are spelled here. Export writes `max(1, size)` where we write `size`,
/// which differs only for a tensor with no elements.
bool sameStrides(const Shape& shape, const std::vector<Sym>& a, const std::vector<Sym>& b);
/// How many elements lie from a view's first to its last.
Sym spanOf(const Shape& shape, const std::vector<Sym>& strides);

/// For each node, a key that it shares with those that it may be fused with: they are in as many
/// loops, and no call that writes comes between them, which would have to keep the old contents.
std::vector<std::pair<int, int>> fusionZones(const Graph& graph);

}  // namespace aotc::lowering::foreign
