#include "kernels/cpu/segments.h"

#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

using ir::AtomKind;

constexpr int64_t kShortestSegment = 8;
/// Each segment has its own code.
constexpr int kLargestBody = 40;

/// Takes each minimum, maximum, quotient and sign as it is at one column, and narrows a range of
/// columns to where all that holds.
class Linearizer {
 public:
  Linearizer(Sym column, const Sym& first, const Sym& last)
      : begin(first), end(last), column_(std::move(column)), probe_((first + last).hint() / 2) {}

  Sym resolve(const Sym& x) {
    if (!x.uses(column_)) return x;
    Sym total = x.constantTerm();
    for (const ir::Term& term : x.terms()) {
      Sym product = term.coefficient;
      for (const auto& factor : term.factors) product = product * resolveAtom(Sym::of(factor));
      total = total + product;
    }
    return total;
  }

  Sym begin;
  Sym end;

 private:
  Sym resolveAtom(const Sym& x) {
    const AtomKind kind = x.atom()->kind;
    if (kind == AtomKind::NonNegative && isLinear(x.atom()->operands[0])) {
      const Sym& a = x.atom()->operands[0];
      const bool holds = atProbe(a).hint() >= 0;
      assumeNonNegative(holds ? a : -a - 1);
      return holds ? 1 : 0;
    }
    const bool isExtreme = kind == AtomKind::Min || kind == AtomKind::Max;
    if (!x.uses(column_) || !(isExtreme || kind == AtomKind::FloorDiv)) return x;
    const Sym a = resolve(x.atom()->operands[0]);
    const Sym b = resolve(x.atom()->operands[1]);
    if (isExtreme) {
      if (!isLinear(a - b)) return apply(kind, {a, b});
      const bool firstIsGreater = atProbe(a - b).hint() >= 0;
      assumeNonNegative(firstIsGreater ? a - b : b - a);
      return firstIsGreater == (kind == AtomKind::Max) ? a : b;
    }
    // A small divisor would leave only a short segment.
    if (!isLinear(a) || !b.variables().empty() || 2 * b.hint() < extentOf(column_).hint()) return x;
    const Sym quotient = floorDiv(atProbe(a), b).hint();
    assumeNonNegative(a - quotient * b);
    assumeNonNegative((quotient + 1) * b - 1 - a);
    return quotient;
  }

  int64_t slopeOf(const Sym& x) const {
    return strideOf(x, column_).value_or(0).constant().value_or(0);
  }
  Sym interceptOf(const Sym& x) const { return x - slopeOf(x) * column_; }
  Sym atProbe(const Sym& x) const { return interceptOf(x) + slopeOf(x) * probe_; }
  bool isLinear(const Sym& x) const {
    return slopeOf(x) != 0 && interceptOf(x).variables().empty();
  }

  void assumeNonNegative(const Sym& x) {
    const int64_t slope = slopeOf(x);
    if (slope > 0) begin = max(begin, ceilDiv(-interceptOf(x), slope));
    if (slope < 0) end = min(end, floorDiv(interceptOf(x), -slope) + 1);
  }

  Sym column_;
  int64_t probe_;
};

bool loadsAreLinear(const Expr& value, const Sym& column) {
  return std::ranges::all_of(findAll(value, Op::Load), [&](const Expr& x) {
    return strideOf(x->indices[0], column).has_value();
  });
}

bool hasGuardAlong(const Expr& value, const Sym& column) {
  return std::ranges::any_of(findAll(value, Op::If), [&](const Expr& x) {
    return x->operands[0]->op == Op::Index && x->operands[0].uses(column);
  });
}

/// The linear segment at the middle of [begin, end), if it has a long one.
std::optional<Segment> middleOf(const lowering::LoopKernel& loop, const Sym& column,
                                const Sym& begin, const Sym& end) {
  Linearizer linear(column, begin, end);
  lowering::LoopKernel within = loop;
  within.value = rewrite(loop.value, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                           if (x->op == Op::Index && x.dtype() == DType::Bool)
                             return condition(linear.resolve(x->indices[0]));
                           if (x->op != Op::Load) return std::nullopt;
                           return load(x->source, x.dtype(), {linear.resolve(x->indices[0])});
                         }});
  if ((linear.end - linear.begin).hint() < kShortestSegment ||
      !loadsAreLinear(within.value, column))
    return std::nullopt;
  const Sym first = min(linear.begin, end);
  return Segment{first, max(linear.end, first), within, true};
}

}  // namespace

std::vector<Segment> linearSegments(const lowering::LoopKernel& loop, const Sym& column,
                                    const Target& target) {
  const bool gathers = !loadsAreLinear(loop.value, column);
  // Guards cost little only where there are registers for masks.
  const bool masks = !target.has(loader::feature::kAvx512) && hasGuardAlong(loop.value, column);
  if (!(gathers || masks) || contains(loop.value, Op::Reduce) ||
      lowering::sizeOf(loop.value) > kLargestBody) {
    return {};
  }
  const Sym columns = extentOf(column);
  const std::optional<Segment> middle = middleOf(loop, column, 0, columns);
  if (!middle) return {};
  std::vector<Segment> segments;
  const auto addRest = [&](const Sym& begin, const Sym& end) {
    if (begin != end) segments.push_back({begin, end, loop});
  };
  const auto addSide = [&](const Sym& begin, const Sym& end) {
    const std::optional<Segment> inner = middleOf(loop, column, begin, end);
    if (!inner) return addRest(begin, end);
    addRest(begin, inner->begin);
    segments.push_back(*inner);
    addRest(inner->end, end);
  };
  addSide(0, middle->begin);
  segments.push_back(*middle);
  addSide(middle->end, columns);
  // One element at a time is no slower than a gather, but it is slower than a mask.
  const auto isQuick = [](const Segment& segment) {
    return segment.isLinear || (segment.end - segment.begin).bounds().max < kShortestSegment;
  };
  return gathers || std::ranges::all_of(segments, isQuick) ? segments : std::vector<Segment>();
}

}  // namespace aotc::kernels
