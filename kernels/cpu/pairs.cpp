#include "kernels/cpu/pairs.h"

#include <algorithm>
#include <array>

#include "kernels/codegen/element.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

/// A long row is cut into pieces of this many pairs.
constexpr int64_t kPiece = 2048;
constexpr int64_t kFewestPairs = 4;

/// Whether a condition that holds at two values of `column` holds at all between them.
bool isConvex(const Sym& holds, const Sym& column) {
  const ir::Atom* atom = holds.atom();
  if (!holds.uses(column)) return true;
  if (atom == nullptr) return false;
  if (atom->kind == ir::AtomKind::NonNegative)
    return strideOf(atom->operands[0], column).has_value();
  return atom->kind == ir::AtomKind::Min &&
         std::ranges::all_of(atom->operands, [&](const Sym& x) { return isConvex(x, column); });
}

/// A value without those of its guards that move with the lanes, and so cost masks.
class Unguarded {
 public:
  Unguarded(const Expr& value, const Sym& column, int lanes)
      : value_(value),
        probe_(Sym::variable(ir::kFirstBoundVariable - 1, extentOf(column) + lanes)) {
    if (contains(value, Op::Let)) return;
    const auto assume = [&](const Expr& x) -> std::optional<Expr> {
      if (x->op != Op::If) return std::nullopt;
      const Expr& guard = x->operands[0];
      if (guard->op != Op::Index || !guard.uses(column) || !isConvex(guard->indices[0], column))
        return std::nullopt;
      holds_ = holds_ & rewrite(guard, {.variables = {{column, probe_}}});
      return x->operands[1];
    };
    value_ = rewrite(value, {.replace = assume});
  }

  const Expr& value() const { return value_; }

  /// Whether those guards hold in all of the current lanes.
  Val holds(Emitter& emitter) const {
    const Lanes lanes = emitter.lanes();
    const Val atFirst = emitter.valueAt(holds_, probe_, lanes.first);
    return atFirst & emitter.valueAt(holds_, probe_, lanes.first + (lanes.count - 1));
  }

 private:
  Expr value_;
  /// Stands for one lane's column.
  Sym probe_;
  Expr holds_ = constant(DType::Bool, 1);
};

/// Stores the current lanes of both parts, from the offset `start` on.
void storePairs(Emitter& emitter, const Expr& target, const Sym& start, const Val& first,
                const Val& second) {
  Code& code = emitter.code();
  const Lanes lanes = emitter.lanes();
  const int count = lanes.count;
  const Val pointer =
      emitter.operand(target->source, target.dtype()) + emitter.index(start) + lanes.first * 2;
  for (int half = 0; half < 2; ++half) {
    std::vector<int> owners(count);
    std::vector<int> positions(count);
    for (int i = 0; i < count; ++i) {
      owners[i] = (half * count + i) / 2;
      positions[i] = owners[i] + i % 2 * count;
    }
    const Mask mask = lanes.mask ? Mask(code.shuffle(*lanes.mask, *lanes.mask, owners)) : Mask();
    code.store(pointer + half * count,
               code.shuffle(code.splat(first, count), code.splat(second, count), positions), mask);
  }
}

}  // namespace

std::optional<Work> planPairs(const Kernel& kernel, const lowering::LoopKernel& loop,
                              const Target& target) {
  Index rows = indexOver(kernel.extents);
  if (rows.size() < 2 || kernel.extents.back() != 2 || !loop.distinct || !loop.others.empty() ||
      loop.target->op != Op::Load || contains(loop.value, Op::Reduce) ||
      contains(loop.value, Op::Accumulator)) {
    return std::nullopt;
  }
  const Sym part = rows.back();
  const Sym column = rows.end()[-2];
  const Sym columns = extentOf(column);
  rows.resize(rows.size() - 2);
  if (columns.bounds().max < kFewestPairs || !isDense(loop.target, part) ||
      strideOf(loop.target->indices[0], column) != 2) {
    return std::nullopt;
  }
  const int lanes = lanesFor(columns, target.floatLanes());
  const auto partsOf = [&](const Expr& value) {
    return std::array{rewrite(value, {.variables = {{part, 0}}}),
                      rewrite(value, {.variables = {{part, 1}}})};
  };
  const std::array<Expr, 2> parts = partsOf(loop.value);
  // As one expression, so that the parts share their guards.
  const Unguarded unguarded(select(condition(equal(part, 0)), parts[0], parts[1]), column, lanes);
  const std::array<Expr, 2> usual = partsOf(unguarded.value());
  const Sym start = loop.target->indices[0] - part - column * 2;

  const auto emitLanes = [=, &loop](Emitter& emitter) {
    const auto storing = [&](const std::array<Expr, 2>& pair) {
      return [&] {
        emitter.scoped([&] {
          const Val first = emitter.value(pair[0]);
          storePairs(emitter, loop.target, start, first, emitter.value(pair[1]));
        });
      };
    };
    if (usual == parts) return storing(parts)();
    emitter.code().when(unguarded.holds(emitter), storing(usual), storing(parts));
  };
  return Work{
      lowering::concat(lowering::sliceOf(kernel.extents, 0, rows.size()),
                       {ceilDiv(columns, kPiece)}),
      ceilDiv(min(columns, kPiece), lanes) * (lowering::sizeOf(loop.value) + 4),
      [=](Emitter& emitter, const std::vector<Val>& outer, const Val& begin, const Val& end) {
        for (size_t d = 0; d < rows.size(); ++d) emitter.bind(rows[d], outer[d]);
        for (const Expr& value : parts) emitter.hoist(value);
        const Val stop = minimum(end * kPiece, emitter.index(columns));
        emitter.forLanes(column, begin * kPiece, stop, lanes, mod(columns, lanes).constant(),
                         [&] { emitLanes(emitter); });
      }};
}

}  // namespace aotc::kernels
