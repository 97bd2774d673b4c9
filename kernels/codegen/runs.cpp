#include "kernels/codegen/runs.h"

#include "lowering/grouped/groups.h"

namespace aotc::kernels {

namespace grouped = lowering::grouped;

std::optional<Runs> Runs::of(const lowering::ProductKernel& product, const Sym& row,
                             int64_t longest) {
  const std::optional<grouped::Groups> groups = grouped::groupsLookedUpBy(product.rhs.element);
  if (!groups) return std::nullopt;
  return Runs(product, row, groups->ofRow, groups->count, longest);
}

Runs::Runs(lowering::ProductKernel product, Sym row, Expr groupOfRow, Sym count, int64_t longest)
    : product_(std::move(product)),
      row_(std::move(row)),
      groupOfRow_(std::move(groupOfRow)),
      count_(std::move(count)),
      longest_(longest),
      rowsPerBlock_(min(max(floorDiv(extentOf(row_), count_), 1), longest)),
      start_(Sym::symbol("run_start", {0, extentOf(row_).bounds().max}, 0)),
      length_(Sym::symbol("run_length", {1, longest}, rowsPerBlock_.hint())),
      group_(Sym::symbol("run_group", {0, count_.bounds().max}, 0)),
      hasGroup_(Sym::symbol("run_has_group", {0, 1}, 1)) {
  Expr& element = product_.rhs.element;
  element = grouped::inGroup(element, product_.rhs.packing ? 0 : group_);
  const auto replace = [&](const Expr& x) -> std::optional<Expr> {
    const std::optional<grouped::Groups> own = grouped::groupsLookedUpBy(x);
    if (!own || own->ofRow != groupOfRow_ || own->count != count_) return std::nullopt;
    return select(condition(less(0, hasGroup_)), grouped::inGroup(x, group_), x->operands[2]);
  };
  for (Expr& step : product_.epilogues) step = rewrite(step, {.replace = replace});
}

void Runs::forEach(Emitter& emitter, const Val& block, const Emitter::Body& body) const {
  Code& code = emitter.code();
  const Val rows = emitter.index(extentOf(row_));
  const Val count = emitter.index(count_);
  const Val perBlock = emitter.index(rowsPerBlock_);
  const auto groupAt = [&](const Val& row) { return emitter.valueAt(groupOfRow_, row_, row); };
  code.loop(block * perBlock, minimum((block + 1) * perBlock, rows), 1, [&](const Val& row) {
    const Val group = groupAt(row);
    const Val sinceCut = row % longest_;
    code.when(eq(sinceCut, 0) | ~eq(groupAt(maximum(row - 1, 0)), group), [&] {
      const Val limit = minimum(row - sinceCut + longest_, rows);
      Var end(row + 1);
      code.loopWhile(
          [&] { return (end.get() < limit) & eq(groupAt(minimum(end.get(), rows - 1)), group); },
          [&] { end.set(end.get() + 1); });
      // Where threads go on after a failed check, its value is negative.
      const Val hasGroup = (0 <= group) & (group < count);
      emitter.scoped([&] {
        emitter.bind(start_, row);
        emitter.bind(length_, end.get() - row);
        emitter.bind(group_, select(hasGroup, group, 0));
        emitter.bind(hasGroup_, code.cast(hasGroup, DType::I64));
        body();
      });
    });
  });
}

}  // namespace aotc::kernels
