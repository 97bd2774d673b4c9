// The part of the emitter that computes sizes, indices and addresses.
#include <algorithm>
#include <cmath>

#include <bit>

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/power.h"

namespace aotc::kernels {
namespace {

using ir::AtomKind;

bool fitsI32(const ir::Interval& range) {
  constexpr int64_t kLimit = int64_t{1} << 30;
  return range.min > -kLimit && range.max < kLimit;
}

}  // namespace

Val Emitter::index(const Sym& x) { return code_.cast(narrowIndex(x), DType::I64); }

Val Emitter::narrowIndex(const Sym& x) {
  if (const std::optional<int64_t> fixed = x.constant()) return code_.integer(*fixed);
  if (const ir::Atom* only = x.atom()) return atom(*only);
  if (const Val* known = find(x.hash())) return *known;
  // Sums and products wrap, so only the total has to fit.
  const DType dtype =
      (varies(x) || threads().narrowsIndices) && fitsI32(x.bounds()) ? DType::I32 : DType::I64;
  // Terms are added from the outermost loop inward, so that partial sums can leave the loops.
  std::vector<std::pair<size_t, Val>> terms;
  for (const ir::Term& term : x.terms()) {
    Val product = code_.integer(term.coefficient, dtype);
    size_t newest = 0;
    for (const auto& factor : term.factors) {
      product = product * code_.cast(atom(*factor), dtype);
      const Sym whole = Sym::of(factor);
      for (const Sym& variable : whole.variables()) {
        const auto bound = std::ranges::find(learned_, variable.atom()->hash);
        newest = std::max<size_t>(newest, 1 + (bound - learned_.begin()));
      }
    }
    terms.emplace(std::ranges::upper_bound(terms, newest, {}, &decltype(terms)::value_type::first),
                  newest, product);
  }
  Val total = code_.integer(x.constantTerm(), dtype);
  for (const auto& [newest, term] : terms) total = total + term;
  return remember(x.hash(), total);
}

Val Emitter::atom(const ir::Atom& atom) {
  if (const Val* known = find(atom.hash)) return *known;
  const auto operand = [&](size_t i) { return narrowIndex(atom.operands.at(i)); };
  const auto asNumber = [&](const Val& holds) {
    return code_.cast(holds, holds.lanes > 1 ? DType::I32 : DType::I64);
  };
  Val result;
  switch (atom.kind) {
    case AtomKind::Symbol: throw InternalError("the symbol {} has no value", atom.name);
    case AtomKind::Variable: throw InternalError("{} is not bound", ir::variableName(atom.id));
    case AtomKind::FloorDiv: result = floorDivide(atom); break;
    case AtomKind::Min: result = minimum(index(atom.operands[0]), index(atom.operands[1])); break;
    case AtomKind::Max: result = maximum(index(atom.operands[0]), index(atom.operands[1])); break;
    case AtomKind::NonNegative: result = asNumber(isNonNegative(atom.operands[0])); break;
    case AtomKind::IsZero: result = asNumber(eq(operand(0), 0)); break;
    default: result = floatAtom(atom);
  }
  return remember(atom.hash, result);
}

Val Emitter::isNonNegative(const Sym& x) {
  // A boundary that falls between vectors needs no mask.
  const std::optional<Sym> stride =
      threads().alignsLanes && varies(x) ? strideOf(x, lanes_.variable) : std::nullopt;
  if (stride == 1 || stride == -1) {
    const Sym rest = x - *stride * lanes_.variable;
    if (!varies(rest) && mod(stride == 1 ? rest : rest + 1, lanes_.count) == 0) {
      return 0 <= index(rest) + index(*stride) * lanes_.first;
    }
  }
  return 0 <= narrowIndex(x);
}

Val Emitter::floorDivide(const ir::Atom& atom) {
  const ir::Interval top = atom.operands[0].bounds();
  const ir::Interval bottom = atom.operands[1].bounds();
  const bool isVector = varies(atom.operands[0]) || varies(atom.operands[1]);
  const DType dtype = (isVector || threads().narrowsIndices) && fitsI32(top) && fitsI32(bottom)
                          ? DType::I32
                          : DType::I64;
  const Val a = code_.cast(narrowIndex(atom.operands[0]), dtype);
  const Val b = code_.cast(narrowIndex(atom.operands[1]), dtype);
  if (dtype == DType::I32 && !atom.operands[1].constant() && threads().hasVectorUnit) {
    // There is no vector division of integers, and this is exact for ones so small.
    const Val quotient = code_.cast(a, DType::F64) / code_.cast(b, DType::F64);
    return code_.cast(code_.apply(Op::Floor, {quotient}), dtype);
  }
  if (top.min >= 0 && bottom.min >= 0) return a / maximum(b, 1);
  const Val quotient = code_.apply(Op::Div, {a, b});
  const Val rest = a - quotient * b;
  const Val roundedUp = ~eq(rest, 0) & (code_.apply(Op::Xor, {rest, b}) < 0);
  return quotient - code_.cast(roundedUp, dtype);
}

Val Emitter::floatAtom(const ir::Atom& atom) {
  const auto bits = [&](const Val& x) { return code_.bitcast(x, DType::I64); };
  if (atom.kind == AtomKind::ToFloat) return bits(code_.cast(index(atom.operands[0]), DType::F64));
  std::vector<Val> x;
  for (const Sym& operand : atom.operands) x.push_back(code_.bitcast(index(operand), DType::F64));
  switch (atom.kind) {
    case AtomKind::FloatAdd: return bits(x[0] + x[1]);
    // Python rounds each operation.
    case AtomKind::FloatMul: return bits(roundedProduct(x[0], x[1]));
    case AtomKind::FloatPow:
      return bits(exactPower(x[0], std::bit_cast<double>(atom.operands[1].constant().value())));
    case AtomKind::FloatDiv: return bits(x[0] / x[1]);
    case AtomKind::FloatSqrt: return bits(code_.apply(Op::Sqrt, x));
    case AtomKind::FloatFloor: return bits(code_.apply(Op::Floor, x));
    case AtomKind::FloatCeil: return bits(code_.apply(Op::Ceil, x));
    case AtomKind::FloatRound: return bits(code_.apply(Op::Round, x));
    case AtomKind::FloatLess: return code_.cast(x[0] < x[1], DType::I64);
    case AtomKind::FloatEqual: return code_.cast(eq(x[0], x[1]), DType::I64);
    case AtomKind::FloatToInt: {
      const Val inRange = code_.cast(maximum(x[0], code_.real(-0x1p63, DType::F64)), DType::I64);
      const Val saturated =
          select(code_.real(0x1p63, DType::F64) <= x[0], ir::Interval::kHighest, inRange);
      return select(eq(x[0], x[0]), saturated, 0);
    }
    default: throw InternalError("{} has no code", name(atom.kind));
  }
}

Emitter::Address Emitter::addressOf(const Expr& load) {
  const Val base = operand(load->source, load.dtype());
  const Sym& offset = load->indices.at(0);
  if (!varies(offset)) return {base + index(offset)};
  const int count = lanes_.count;
  const std::optional<Sym> stride = strideOf(offset, lanes_.variable);
  const Sym rest = stride ? offset - *stride * lanes_.variable : offset;
  if (!stride || varies(*stride) || varies(rest)) return {base, count, narrowIndex(offset)};
  const Val first = base + index(rest) + index(*stride) * lanes_.first;
  if (*stride == 1) {
    const bool isAligned = threads().alignsLanes && mod(rest, count) == 0;
    const int bytes = std::min(count * byteSize(load.dtype()), code_.target().vectorBytes);
    return {first.alignedTo(isAligned ? bytes : 0), count};
  }
  const DType dtype = fitsI32((*stride * count).bounds()) ? DType::I32 : DType::I64;
  return {first, count, code_.iota(count, dtype) * code_.cast(index(*stride), dtype),
          stride->constant()};
}

}  // namespace aotc::kernels
