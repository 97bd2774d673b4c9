#include "lowering/choices.h"

#include <algorithm>
#include <ranges>

namespace aotc::lowering {
namespace {

/// With fewer there is little to share.
constexpr size_t kFewestLoads = 3;

/// By what `position` divides the variable, or else how many values the variable has.
int64_t countCases(const Sym& position, const Sym& variable) {
  int64_t cases = extentOf(variable).bounds().max;
  position.visit([&](const std::shared_ptr<const ir::Atom>& atom) {
    if (atom->kind == ir::AtomKind::FloorDiv && atom->operands[0] == variable)
      cases = atom->operands[1].constant().value_or(cases);
  });
  return cases;
}

bool sharesLoads(const Expr& choice, const Chooser& chooser) {
  const std::vector<Expr> loads = findAll(choice, Op::Load);
  const Sym group = floorDiv(chooser.variable, chooser.cases);
  const ir::Rewrite toFirstCase{.variables = {{chooser.variable, group * chooser.cases}}};
  return loads.size() >= kFewestLoads && std::ranges::all_of(loads, [&](const Expr& load) {
           return !load.uses(chooser.variable) || rewrite(load, toFirstCase) == load;
         });
}

}  // namespace

Expr pick(const std::vector<Expr>& cases, const Sym& position) {
  Expr chosen = cases.back();
  for (int64_t i = std::ssize(cases) - 2; i >= 0; --i)
    chosen = select(condition(equal(position, i)), cases[i], chosen);
  return chosen;
}

Index findCaseVariables(const Expr& body, const Index& variables) {
  const std::vector<Expr> loads = findAll(body, Op::Load);
  if (loads.size() < 2) return {};
  Index found;
  int64_t cases = 1;
  for (const Sym& variable : variables) {
    const auto uses = [&](const Expr& x) { return x.uses(variable); };
    const std::optional<int64_t> extent = extentOf(variable).constant();
    if (!extent || !uses(body) || std::ranges::any_of(loads, uses)) continue;
    if (*extent == 0 || *extent > kMostCases / cases) return {};
    cases *= *extent;
    found.push_back(variable);
  }
  return found;
}

std::vector<Chooser> findChoosers(const Expr& body) {
  std::vector<Chooser> choosers;
  Index judged;
  const std::vector<Expr> choices = findAll(body, Op::Select);
  // A variable is judged by its outermost choice.
  for (const Expr& choice : std::views::reverse(choices)) {
    const Expr& holds = choice->operands[0];
    if (holds->op != Op::Index || holds->freeVariables.size() != 1) continue;
    const Sym& variable = holds->freeVariables[0];
    if (variable.atom()->id >= ir::kFirstBoundVariable || std::ranges::count(judged, variable) > 0)
      continue;
    judged.push_back(variable);
    const Chooser chooser{variable, countCases(holds->indices[0], variable)};
    if (chooser.cases > 1 && chooser.cases <= kMostCases && sharesLoads(choice, chooser))
      choosers.push_back(chooser);
  }
  return choosers;
}

}  // namespace aotc::lowering
