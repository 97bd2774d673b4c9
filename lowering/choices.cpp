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

bool sharesLoads(const Expr& choice, const Sym& variable, int64_t cases) {
  const std::vector<Expr> loads = findAll(choice, Op::Load);
  const ir::Rewrite toFirstCase{.variables = {{variable, floorDiv(variable, cases) * cases}}};
  return loads.size() >= kFewestLoads && std::ranges::all_of(loads, [&](const Expr& load) {
           return !load.uses(variable) || rewrite(load, toFirstCase) == load;
         });
}

/// How many cases the variable picks from, as the outermost of its choices has it.
std::optional<int64_t> countPicked(const std::vector<Expr>& choices, const Sym& variable) {
  for (const Expr& choice : std::views::reverse(choices)) {
    const Expr& holds = choice->operands[0];
    if (holds->op != Op::Index || holds->freeVariables != Index{variable}) continue;
    const int64_t cases = countCases(holds->indices[0], variable);
    if (cases > 1 && cases <= kMostCases && sharesLoads(choice, variable, cases)) return cases;
    break;
  }
  return std::nullopt;
}

}  // namespace

Expr pick(const std::vector<Expr>& cases, const Sym& position) {
  Expr chosen = cases.back();
  for (int64_t i = std::ssize(cases) - 2; i >= 0; --i)
    chosen = select(condition(equal(position, i)), cases[i], chosen);
  return chosen;
}

std::vector<Chooser> findChoosers(const Expr& body) {
  const std::vector<Expr> loads = findAll(body, Op::Load);
  if (loads.size() < 2) return {};
  const std::vector<Expr> choices = findAll(body, Op::Select);
  Index variables = body->freeVariables;
  std::ranges::sort(variables, {}, [](const Sym& variable) { return variable.atom()->id; });
  std::vector<Chooser> choosers;
  double together = 1;
  for (const Sym& variable : variables) {
    if (variable.atom()->id >= ir::kFirstBoundVariable) continue;
    const Sym extent = extentOf(variable);
    const auto uses = [&](const Expr& load) { return load.uses(variable); };
    const std::optional<int64_t> picked = countPicked(choices, variable);
    choosers.push_back({variable, picked.value_or(extent.hint()), picked.has_value(),
                        extent.constant() && std::ranges::none_of(loads, uses)});
    if (choosers.back().movesNoLoad) together *= static_cast<double>(extent.hint());
  }
  for (Chooser& chooser : choosers) chooser.movesNoLoad &= together > 0 && together <= kMostCases;
  std::erase_if(choosers, [](const Chooser& x) { return !x.picks && !x.movesNoLoad; });
  return choosers;
}

bool isTransform(const Expr& body) {
  return std::ranges::any_of(findChoosers(body), &Chooser::picks);
}

Index caseVariablesOf(const std::vector<Chooser>& choosers) {
  Index variables;
  for (const Chooser& chooser : choosers) {
    if (chooser.movesNoLoad) variables.push_back(chooser.variable);
  }
  return variables;
}

}  // namespace aotc::lowering
