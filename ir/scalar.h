// Arithmetic notation for `Expr`. A plain number takes the dtype of the other operand.
#pragma once

#include "ir/expr.h"

namespace aotc::ir {

/// An operand that is an expression or a plain number.
class Operand {
 public:
  Operand(const Expr& expr) : expr_(expr) {}   // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)

  /// The expression, with a number in the dtype of `other`.
  Expr like(const Operand& other) const {
    return expr_ ? *expr_ : constant(other.expr_.value().dtype(), number_);
  }

 private:
  std::optional<Expr> expr_;
  double number_ = 0;
};

inline Expr apply(Op op, const Operand& a, const Operand& b) {
  return apply(op, {a.like(b), b.like(a)});
}

inline Expr operator+(const Operand& a, const Operand& b) { return apply(Op::Add, a, b); }
inline Expr operator-(const Operand& a, const Operand& b) { return apply(Op::Sub, a, b); }
inline Expr operator*(const Operand& a, const Operand& b) { return apply(Op::Mul, a, b); }
inline Expr operator/(const Operand& a, const Operand& b) { return apply(Op::Div, a, b); }
inline Expr operator&(const Operand& a, const Operand& b) { return apply(Op::And, a, b); }
inline Expr operator|(const Operand& a, const Operand& b) { return apply(Op::Or, a, b); }
inline Expr operator^(const Operand& a, const Operand& b) { return apply(Op::Xor, a, b); }
inline Expr operator<<(const Operand& a, const Operand& b) { return apply(Op::Shl, a, b); }
inline Expr operator>>(const Operand& a, const Operand& b) { return apply(Op::Shr, a, b); }
inline Expr operator<(const Operand& a, const Operand& b) { return apply(Op::Less, a, b); }
inline Expr operator<=(const Operand& a, const Operand& b) { return apply(Op::LessEqual, a, b); }
inline Expr operator>(const Operand& a, const Operand& b) { return b < a; }
inline Expr operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Expr operator-(const Expr& x) { return apply(Op::Neg, {x}); }
/// Logical for a bool, and bitwise for an integer.
inline Expr operator~(const Expr& x) { return apply(Op::Not, {x}); }

inline Expr eq(const Operand& a, const Operand& b) { return apply(Op::Equal, a, b); }
inline Expr ne(const Operand& a, const Operand& b) { return ~eq(a, b); }
inline Expr minimum(const Operand& a, const Operand& b) { return apply(Op::Min, a, b); }
inline Expr maximum(const Operand& a, const Operand& b) { return apply(Op::Max, a, b); }
inline Expr clamp(const Expr& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

inline Expr abs(const Expr& x) { return apply(Op::Abs, {x}); }
inline Expr sqrt(const Expr& x) { return apply(Op::Sqrt, {x}); }
inline Expr floor(const Expr& x) { return apply(Op::Floor, {x}); }
inline Expr ceil(const Expr& x) { return apply(Op::Ceil, {x}); }
inline Expr trunc(const Expr& x) { return apply(Op::Trunc, {x}); }
inline Expr round(const Expr& x) { return apply(Op::Round, {x}); }
inline Expr exp(const Expr& x) { return apply(Op::Exp, {x}); }
inline Expr log(const Expr& x) { return apply(Op::Log, {x}); }
inline Expr tanh(const Expr& x) { return apply(Op::Tanh, {x}); }
inline Expr erf(const Expr& x) { return apply(Op::Erf, {x}); }
inline Expr sin(const Expr& x) { return apply(Op::Sin, {x}); }
inline Expr cos(const Expr& x) { return apply(Op::Cos, {x}); }

inline Expr select(const Expr& holds, const Operand& ifTrue, const Operand& ifFalse) {
  return apply(Op::Select, {holds, ifTrue.like(ifFalse), ifFalse.like(ifTrue)});
}

/// Like `select`, but the branch not taken may index out of range.
inline Expr guarded(const Sym& holds, const Operand& ifTrue, const Operand& ifFalse) {
  return apply(Op::If, {condition(holds), ifTrue.like(ifFalse), ifFalse.like(ifTrue)});
}

inline Expr isNan(const Expr& x) {
  return isFloat(x.dtype()) ? ne(x, x) : constant(DType::Bool, 0);
}

/// The integer dtype as wide as an f32 or an f64.
inline DType bitsOf(DType dtype) { return dtype == DType::F32 ? DType::I32 : DType::I64; }
inline Expr signBit(const Expr& x) { return bitcast(x, bitsOf(x.dtype())) < 0; }

inline Expr copySign(const Expr& magnitude, const Expr& sign) {
  const DType bits = bitsOf(sign.dtype());
  const Expr signOnly = bitcast(sign, bits) & identityOf(Op::Max, bits);
  return bitcast(bitcast(abs(magnitude), bits) | signOnly, sign.dtype());
}

/// By Horner's rule, the constant term first.
inline Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr total = constant(x.dtype(), coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = total * x + coefficients[i];
  return total;
}

}  // namespace aotc::ir
