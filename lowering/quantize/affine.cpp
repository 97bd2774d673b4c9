#include "lowering/quantize/affine.h"

#include <algorithm>
#include <cmath>

#include "ir/float8.h"
#include "lowering/ops/float8.h"
#include "lowering/prims.h"
#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// How far back a search goes, so that a long chain of nodes costs it little.
constexpr int kDeepest = 24;

/// The byte, if `x` is the E4M3 number that it holds.
std::optional<Expr> float8Of(const Expr& x) {
  if (x->op != Op::Bitcast) return std::nullopt;
  const std::vector<Expr> loads = findAll(x, Op::Load);
  const bool decodes =
      loads.size() == 1 && loads[0].dtype() == U8 && x == fromFloat8(loads[0], ir::kFloat8E4M3);
  return decodes ? std::optional(loads[0]) : std::nullopt;
}

std::optional<Affine> match(const Dataflow& flow, const Expr& x, int depth) {
  if (x.dtype() == U8 || x.dtype() == I8) return Affine{x};
  if (const std::optional<Expr> byte = float8Of(x)) return Affine{.code = *byte, .isFloat8 = true};
  if (depth > kDeepest) return std::nullopt;
  if (const std::optional<Expr> body = bodyAt(flow, x)) return match(flow, *body, depth + 1);
  if (x->op != Op::Cast && x->op != Op::Sub && x->op != Op::Mul) return std::nullopt;
  std::optional<Affine> found = match(flow, x->operands[0], depth + 1);
  // Half precision holds any byte.
  if (found && isHalf(x.dtype()) && (x->op != Op::Cast || found->zero || found->scale))
    found->isRounded = true;
  if (x->op == Op::Cast) {
    // A cast to an integer keeps only an integer, and only if it is wide enough for any.
    const bool keeps = isFloat(x.dtype()) || (isSigned(x.dtype()) && byteSize(x.dtype()) >= 4 &&
                                              !isFloat(x->operands[0].dtype()));
    return keeps ? found : std::nullopt;
  }
  if (!found || (x->op == Op::Mul && !isFloat(x.dtype()))) return std::nullopt;
  const Expr other = cast(x->operands[1], F32);
  if (x->op == Op::Mul) {
    found->scale = found->scale ? *found->scale * other : other;
  } else if (found->scale || found->zero || found->isFloat8) {
    return std::nullopt;
  } else {
    found->zero = other;
  }
  return found;
}

/// With each load of a view replaced by what that loads, which shows what it depends on.
Expr withoutViews(const Dataflow& flow, const Expr& root) {
  return rewrite(root, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                   if (x->op != Op::Load) return std::nullopt;
                   return at(flow.throughViews(x->source), flow.graph()[x->source].shape,
                             x->indices);
                 }});
}

/// How many neighbours along a dimension agree in all of `terms`, or 0 if all do.
Sym blockAlong(const std::vector<Expr>& terms, const Shape& shape, size_t dimension) {
  const Sym variable = indexOver(shape)[dimension];
  const auto anyUses = [&](const Sym& v, const ir::Rewrite& changes) {
    return std::ranges::any_of(terms, [&](const Expr& x) { return rewrite(x, changes).uses(v); });
  };
  if (variable == 0 || !anyUses(variable, {})) return 0;
  const int64_t extent = shape[dimension].constant().value_or(0);
  for (int64_t size = extent / 2; size >= BitPlanes::kCodesInWord; --size) {
    if (size % BitPlanes::kCodesInWord != 0 || extent % size != 0) continue;
    const Sym inner = Sym::variable(static_cast<int>(shape.size()), size);
    const Sym outer = Sym::variable(static_cast<int>(dimension), extent / size);
    if (!anyUses(inner, {.variables = {{variable, outer * size + inner}}})) return size;
  }
  return 1;
}

ValueRange rangeWithin(const Dataflow& flow, const Expr& x, int depth) {
  const ValueRange all = ValueRange::of(x.dtype());
  if (x->op == Op::Constant && x.dtype() != U64) {
    const double value = isFloat(x.dtype()) ? x->real : static_cast<double>(x->integer);
    return {value, value};
  }
  if (depth > kDeepest) return all;
  if (const std::optional<Expr> body = bodyAt(flow, x)) return rangeWithin(flow, *body, depth + 1);
  const auto of = [&](size_t operand) {
    return rangeWithin(flow, x->operands[operand], depth + 1);
  };
  // Only a constant limit is followed, so that the search stays on one path.
  const bool isLimited =
      (x->op == Op::Min || x->op == Op::Max) && x->operands[1]->op == Op::Constant;
  if (isLimited) {
    const auto pick = [&, limit = of(1).least](double value) {
      return x->op == Op::Min ? std::min(value, limit) : std::max(value, limit);
    };
    const ValueRange inner = of(0);
    return {pick(inner.least), pick(inner.greatest)};
  }
  if (x->op == Op::And && x->operands[1]->op == Op::Constant && x->operands[1]->integer >= 0)
    return {0, of(1).greatest};
  if (x->op != Op::Cast && x->op != Op::Round) return all;
  const ValueRange inner = of(0);
  const ValueRange whole = {std::floor(inner.least), std::ceil(inner.greatest)};
  return all.contains(whole) ? whole : all;
}

bool isWholeWithin(const Dataflow& flow, const Expr& x, int depth) {
  if (!isFloat(x.dtype()) || x->op == Op::Round || x->op == Op::Floor) return true;
  if (x->op == Op::Constant) return x->real == std::trunc(x->real);
  if (depth > kDeepest / 2) return false;
  if (const std::optional<Expr> body = bodyAt(flow, x))
    return isWholeWithin(flow, *body, depth + 1);
  const bool passesOn = x->op == Op::Cast || x->op == Op::Min || x->op == Op::Max ||
                        x->op == Op::Add || x->op == Op::Sub || x->op == Op::Select;
  return passesOn && std::ranges::all_of(x->operands, [&](const Expr& operand) {
           return isWholeWithin(flow, operand, depth + 1);
         });
}

}  // namespace

std::optional<Expr> bodyAt(const Dataflow& flow, const Expr& x) {
  const Node* producer = x->op == Op::Load ? flow.producerOf(x->source) : nullptr;
  if (producer == nullptr || !producer->is<prim::Compute>()) return std::nullopt;
  return at(bodyOf(*producer), flow.graph()[x->source].shape, x->indices);
}

std::optional<Affine> findAffine(const Dataflow& flow, Value tensor) {
  const Shape& shape = flow.graph()[tensor].shape;
  std::optional<Affine> found = match(flow, loadOf(flow.graph(), tensor, indexOver(shape)), 0);
  if (!found) return std::nullopt;
  std::vector<Expr> terms;
  for (std::optional<Expr>* term : {&found->zero, &found->scale}) {
    if (*term) terms.push_back(term->emplace(withoutViews(flow, **term)));
  }
  found->shape = shape;
  for (size_t d = 0; d < shape.size(); ++d) found->block.push_back(blockAlong(terms, shape, d));
  return found;
}

ValueRange ValueRange::of(DType dtype) {
  if (isFloat(dtype)) return {-HUGE_VAL, HUGE_VAL};
  if (dtype == Bool) return {0, 1};
  const double count = std::ldexp(1, 8 * byteSize(dtype));
  return isSigned(dtype) ? ValueRange{-count / 2, count / 2 - 1} : ValueRange{0, count - 1};
}

ValueRange rangeOf(const Dataflow& flow, const Expr& x) { return rangeWithin(flow, x, 0); }

int possibleBitsOf(const Dataflow& flow, Expr byte) {
  constexpr int kAll = 0xff;
  for (int depth = 0; depth < kDeepest; ++depth) {
    if (byte->op == Op::And && byte->operands[1]->op == Op::Constant)
      return static_cast<int>(byte->operands[1]->integer & kAll);
    const std::optional<Expr> same =
        byte->op == Op::Bitcast ? std::optional(byte->operands[0]) : bodyAt(flow, byte);
    if (!same) break;
    byte = *same;
  }
  return kAll;
}

bool isWhole(const Dataflow& flow, const Expr& x) { return isWholeWithin(flow, x, 0); }

}  // namespace aotc::lowering
