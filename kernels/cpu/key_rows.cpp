#include "kernels/cpu/key_rows.h"

#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {
namespace {

Expr withinLets(const Expr& x) { return x->op == Op::Let ? withinLets(x->operands[1]) : x; }

}  // namespace

KeyRows::KeyRows(Emitter& emitter, const Expr& operand, const Index& variables, size_t depth,
                 int64_t slots)
    : emitter_(emitter),
      code_(emitter.code()),
      head_(variables[lowering::AttentionKernel::kHead]),
      key_(variables[lowering::AttentionKernel::kKey]),
      depth_(variables[depth]) {
  findRows(operand, slots);
}

void KeyRows::findRows(const Expr& x, int64_t slots) {
  if (!x.uses(key_) || x->op == Op::If || x->op == Op::Reduce) return;
  if (x->op != Op::Let && x->op != Op::Load) {
    for (const Expr& operand : x->operands) findRows(operand, slots);
    return;
  }
  const Expr load = withinLets(x);
  const auto looksUpByDepth = [&](const Expr& let) { return let->operands[0].uses(depth_); };
  if (load->op != Op::Load || (load.uses(depth_) && !isDense(load, depth_)) ||
      std::ranges::any_of(findAll(x, Op::Let), looksUpByDepth) ||
      std::ranges::count(rows_, x, &Row::element) > 0) {
    return;
  }
  rows_.push_back({x, code_.array(DType::I64, slots)});
}

Val KeyRows::pointerAt(const Row& row, const Val& slot) const {
  return code_.pointerAt(row.pointers + slot, 0).as(row.element.dtype());
}

void KeyRows::locate(const Val& slot, const Val& heads) const {
  for (const Row& row : rows_) {
    const Sym offset = withinLets(row.element)->indices[0];
    const Sym stride = head_ == 0 ? 0 : strideOf(offset, head_).value_or(0);
    const Val further = heads * emitter_.index(stride.variables().empty() ? stride : 0);
    emitter_.scoped([&] {
      emitter_.bind(depth_, code_.integer(0));
      emitter_.withAddress(row.element, [&](const Val& start) {
        code_.store(row.pointers + slot, start + further);
      });
    });
  }
}

void KeyRows::read(const Val& slot, const std::optional<Val>& ahead) const {
  const Lanes& lanes = emitter_.lanes();
  for (const Row& row : rows_) {
    const bool isRun = row.element.uses(depth_);
    const Val first = isRun ? lanes.first : code_.integer(0);
    const Val source = pointerAt(row, slot) + first;
    if (ahead) code_.prefetch(pointerAt(row, *ahead) + first, 1);
    emitter_.bind(row.element,
                  isRun ? code_.load(source, lanes.count, lanes.mask) : code_.load(source));
  }
}

void KeyRows::prefetch(const Val& slot) const {
  for (const Row& row : rows_) {
    const Val start = pointerAt(row, slot);
    const int64_t length = row.element.uses(depth_) ? extentOf(depth_).hint() : 1;
    for (int64_t i = 0; i < length; i += kLineBytes / byteSize(start.dtype))
      code_.prefetch(start + i);
  }
}

}  // namespace aotc::kernels
