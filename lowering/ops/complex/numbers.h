// Arithmetic and elementary functions of complex numbers, whose parts are f32s or f64s. Branch cuts
// are those of C, and the sign of a zero says on which side of one a number lies.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

struct Complex {
  Expr re;
  Expr im;

  static Complex of(const Expr& real) { return {real, constant(real.dtype(), 0)}; }
  /// The real part for 0, and the imaginary one for 1.
  Expr part(const Sym& which) const { return select(condition(equal(which, 0)), re, im); }
};

inline Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
inline Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }
inline Complex operator-(const Complex& z) { return {-z.re, -z.im}; }
inline Complex operator*(const Complex& a, const Complex& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
inline Complex operator*(const Complex& z, const ir::Operand& factor) {
  return {z.re * factor, z.im * factor};
}
/// Overflows only where the quotient does.
Complex operator/(const Complex& a, const Complex& b);
inline Complex conj(const Complex& z) { return {z.re, -z.im}; }
inline Complex timesI(const Complex& z) { return {-z.im, z.re}; }

namespace complex {

Complex select(const Expr& holds, const Complex& ifTrue, const Complex& ifFalse);
inline Expr eq(const Complex& a, const Complex& b) {
  return ir::eq(a.re, b.re) & ir::eq(a.im, b.im);
}

Expr abs(const Complex& z);
Expr angle(const Complex& z);
Complex polar(const Expr& radius, const Expr& angle);
/// `z` over its magnitude, and 0 for 0.
Complex sgn(const Complex& z);
Complex reciprocal(const Complex& z);
Complex sqrt(const Complex& z);

Complex exp(const Complex& z);
Complex expm1(const Complex& z);
Complex log(const Complex& z);
Complex log1p(const Complex& z);
Complex pow(const Complex& base, const Complex& exponent);

Complex sin(const Complex& z);
Complex cos(const Complex& z);
Complex tan(const Complex& z);
Complex sinh(const Complex& z);
Complex cosh(const Complex& z);
Complex tanh(const Complex& z);
Complex asin(const Complex& z);
Complex acos(const Complex& z);
Complex atan(const Complex& z);
Complex asinh(const Complex& z);
Complex acosh(const Complex& z);
Complex atanh(const Complex& z);

}  // namespace complex
}  // namespace aotc::lowering
