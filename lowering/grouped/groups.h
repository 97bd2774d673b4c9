// Grouped products, in which each row meets one of many matrices, as in a mixture of experts.
//
// Until kernels are selected, the matrices lie side by side as one wide matrix. Every row meets all
// of that, and then a loop picks the columns of the row's group. So whatever rounds, quantizes or
// packs the weights of a linear layer does so for experts, and is right without knowing of them.
// `narrowGroups` then has each row compute only the columns that it picks.
#pragma once

#include <optional>

#include "lowering/dataflow.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering::grouped {

struct Groups {
  /// `body` of the row's group, or 0 for a row that has none.
  Expr lookUp(const std::function<Expr(const Sym& group)>& body) const;
  Expr hasGroup() const { return ofRow < indexValue(count); }

  /// An i64 of the row. For one that has no group it is `count`.
  Expr ofRow;
  Sym count;
};

/// [rows, depth] times [count, depth, columns], where `groups` has each row's `Groups::ofRow`. It
/// is right for any order of rows, and quick if those of a group are neighbours.
Tensor multiply(const Tensor& rows, const Tensor& matrices, const Tensor& groups,
                prim::Product::Rounding rounding = prim::Product::Rounding::Allowed);

/// If the node is the loop that picks each row's columns, its groups.
std::optional<Groups> groupsPickedBy(const Graph& graph, const Node& node);
/// If all that is needed of a wide tensor is what such a loop picks, that loop's groups.
std::optional<Groups> groupsOf(const Dataflow& flow, Value wide);

/// If `element` is what `Groups::lookUp` gives, as the right operand of a narrowed product is,
/// those groups.
std::optional<Groups> groupsLookedUpBy(const Expr& element);
/// The body of such an element, for this group.
Expr inGroup(const Expr& element, const Sym& group);

}  // namespace aotc::lowering::grouped
