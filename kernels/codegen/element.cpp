#include "kernels/codegen/element.h"

namespace aotc::kernels {
namespace {

bool usesAny(const Expr& x, const Index& variables) {
  return std::ranges::any_of(variables, [&](const Sym& variable) { return x.uses(variable); });
}

/// The variables of those lets in `root` whose positions change with `variable`.
Index lookupsAlong(const Expr& root, const Sym& variable) {
  Index found;
  const std::vector<Expr> lets = findAll(root, Op::Let);
  // Outer ones first.
  for (size_t i = lets.size(); i-- > 0;) {
    const Expr& position = lets[i]->operands[0];
    if (position.uses(variable) || usesAny(position, found)) found.push_back(lets[i]->indices[0]);
  }
  return found;
}

}  // namespace

bool movesWith(const Expr& root, const Expr& part, const Sym& variable) {
  return part.uses(variable) || usesAny(part, lookupsAlong(root, variable));
}

int64_t countGathers(const Expr& x, const Sym& variable) {
  const Index lookups = lookupsAlong(x, variable);
  return std::ranges::count_if(findAll(x, Op::Load), [&](const Expr& load) {
    return usesAny(load, lookups) || (load.uses(variable) && !isDense(load, variable));
  });
}

Index digitsOf(Expr target, const Index& variables) {
  while (target->op == Op::Let) target = Expr(target->operands[1]);
  const Sym& offset = target->indices[0];
  std::vector<std::pair<Sym, Sym>> digits;
  for (const Sym& variable : offset.variables()) {
    const std::optional<Sym> stride = strideOf(offset, variable);
    if (!stride || !stride->variables().empty() || stride->hint() <= 0) return {};
    digits.emplace_back(*stride, variable);
  }
  std::ranges::sort(digits, {}, [](const auto& digit) { return digit.first.hint(); });
  Index found;
  Sym span = 1;
  for (const auto& [stride, variable] : digits) {
    if (lessEqual(span, stride) != 1) return {};
    span = stride * extentOf(variable);
    if (std::ranges::count(variables, variable) > 0) found.push_back(variable);
  }
  std::ranges::reverse(found);
  return found;
}

}  // namespace aotc::kernels
