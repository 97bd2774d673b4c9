#include "lowering/schedule/loop_nest.h"

#include <algorithm>

#include "lowering/indexing.h"

namespace aotc::lowering {
namespace {

std::vector<Sym> indicesIn(const std::vector<Expr>& exprs) {
  std::vector<Sym> indices;
  for (const Expr& expr : exprs) {
    visit(expr, [&](const Expr& x) {
      if (x->op == Op::Load || x->op == Op::Index) indices.push_back(x->indices[0]);
    });
  }
  return indices;
}

/// New loops, and each old variable in terms of them.
struct Arrangement {
  Shape extents;
  /// For each new loop, the innermost old variable in it. The others there become 0.
  Index carriers;
  Index absorbed;

  ir::Rewrite onto(const Index& fresh) const {
    ir::Rewrite changes;
    for (size_t d = 0; d < fresh.size(); ++d) changes.variables.emplace_back(carriers[d], fresh[d]);
    for (const Sym& variable : absorbed) changes.variables.emplace_back(variable, 0);
    return changes;
  }
};

bool walkAsOne(const std::vector<Sym>& indices, const Sym& outer, const Sym& inner) {
  return std::ranges::all_of(indices, [&](const Sym& index) {
    const std::optional<Sym> slow = strideOf(index, outer);
    const std::optional<Sym> fast = strideOf(index, inner);
    return slow && fast && *slow == *fast * extentOf(inner);
  });
}

/// `leader` is the offset whose strides order the loops, if they may be reordered.
Arrangement arrange(Index variables, const std::vector<Expr>& exprs,
                    const std::optional<Sym>& leader) {
  std::erase(variables, Sym(0));
  if (leader) {
    Shape extents;
    std::vector<Sym> steps;
    for (const Sym& variable : variables) {
      extents.push_back(extentOf(variable));
      steps.emplace_back(averageStep(*leader, variable));
    }
    Index sorted;
    for (const int d : orderOf(extents, steps)) sorted.push_back(variables[d]);
    variables = sorted;
  }
  const std::vector<Sym> indices = indicesIn(exprs);
  Arrangement result;
  for (const Sym& variable : variables) {
    if (!result.carriers.empty() && walkAsOne(indices, result.carriers.back(), variable)) {
      result.absorbed.push_back(std::exchange(result.carriers.back(), variable));
      result.extents.back() = result.extents.back() * extentOf(variable);
    } else {
      result.carriers.push_back(variable);
      result.extents.push_back(extentOf(variable));
    }
  }
  return result;
}

/// Splits one variable that some index divides by a factor of its extent. False if there is none.
bool splitOne(LoopNest& nest) {
  const Index variables = indexOver(nest.extents);
  std::optional<std::pair<size_t, Sym>> found;
  for (const Sym& index : indicesIn(nest.exprs)) {
    index.visit([&](const std::shared_ptr<const ir::Atom>& atom) {
      if (found || atom->kind != ir::AtomKind::FloorDiv) return;
      const auto d =
          static_cast<size_t>(std::ranges::find(variables, atom->operands[0]) - variables.begin());
      const Sym& divisor = atom->operands[1];
      if (d < variables.size() && divisor.variables().empty() && divisor.bounds().min >= 0 &&
          divisor != nest.extents[d] && exactDiv(nest.extents[d], divisor)) {
        found = {d, divisor};
      }
    });
  }
  if (!found) return false;
  const auto [d, divisor] = *found;
  const Shape extents =
      inserted(with(nest.extents, d, divisor), d, floorDiv(nest.extents[d], divisor));
  const Index fresh = indexOver(extents);
  const Index old = with(without(fresh, d), d, fresh[d] * divisor + fresh[d + 1]);
  for (Expr& expr : nest.exprs) expr = at(expr, nest.extents, old);
  nest.extents = extents;
  return true;
}

std::optional<Expr> arrangeReduction(const Expr& x) {
  if (x->op != Op::Reduce || x->indices.size() < 2) return std::nullopt;
  const std::vector<Sym> indices = indicesIn(x->operands);
  const auto coverage = [&](const Sym& index) {
    return std::ranges::count_if(x->indices, [&](const Sym& k) { return index.uses(k); });
  };
  const auto leader = std::ranges::max_element(indices, {}, coverage);
  const Arrangement loops = arrange(
      x->indices, x->operands, leader == indices.end() ? std::nullopt : std::optional(*leader));
  return reduce(x->combine, loops.extents,
                [&](const Index& k) { return rewrite(x->operands[0], loops.onto(k)); });
}

}  // namespace

LoopNest arrangeLoops(LoopNest nest, bool reorder) {
  constexpr size_t kMostLoops = 40;
  while (nest.extents.size() < kMostLoops && splitOne(nest)) {
  }
  const Expr& first = nest.exprs.at(0);
  const bool follows = reorder && first->op == Op::Load;
  const Arrangement loops = arrange(indexOver(nest.extents), nest.exprs,
                                    follows ? std::optional(first->indices[0]) : std::nullopt);
  ir::Rewrite changes = loops.onto(indexOver(loops.extents));
  changes.replace = arrangeReduction;
  for (Expr& expr : nest.exprs) expr = rewrite(expr, changes);
  nest.extents = loops.extents;
  return nest;
}

}  // namespace aotc::lowering
