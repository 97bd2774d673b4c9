// Exact integer expressions, for sizes and for indices.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/hash.h"

namespace aotc::ir {

/// Inclusive. The extremes of int64 stand for "no limit".
struct Interval {
  static constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  int64_t min = kLowest;
  int64_t max = kHighest;
};

struct Atom;

/// A coefficient times a product of atoms.
struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// An immutable polynomial over atoms, kept in one canonical form: `==` is structural, so equal
/// means equal at every size, and unequal means nothing.
class Sym {
 public:
  Sym(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  /// A number known only at run time. Its `hint` guides tuning, never correctness.
  static Sym symbol(std::string name, Interval range, int64_t hint);
  /// A loop variable in [0, extent). One of extent 1 is the constant 0.
  static Sym variable(int id, const Sym& extent);
  /// The sum of `constant` and `terms`, in any order.
  static Sym sum(int64_t constant, std::vector<Term> terms);
  static Sym of(std::shared_ptr<const Atom> atom);

  std::optional<int64_t> constant() const;
  /// The atom, if the expression is exactly one.
  const Atom* atom() const;
  int64_t constantTerm() const { return constant_; }
  std::span<const Term> terms() const;

  Interval bounds() const;
  /// The value with every symbol at its hint and every variable at 0.
  int64_t hint() const;
  Hash hash() const;
  /// Such as "2*s0 + floordiv(s1, 4) - 1". Variables print as `variableName` gives them.
  std::string str() const;

  /// Replaces each symbol or variable for which `replacement` gives a value, and simplifies.
  Sym rewrite(const std::function<std::optional<Sym>(const Atom&)>& replacement) const;
  /// Visits every atom, outer ones first, but not the extents of variables.
  void visit(const std::function<void(const std::shared_ptr<const Atom>&)>& visitor) const;
  /// The variables that it mentions, each once.
  std::span<const Sym> variables() const;
  bool uses(const Sym& variable) const;

  bool operator==(const Sym& other) const;

 private:
  struct Body;
  int64_t constant_;
  std::shared_ptr<const Body> body_;
};

using Shape = std::vector<Sym>;

enum class AtomKind : uint8_t {
  Symbol,
  Variable,  ///< Its operand is its extent.
  FloorDiv,
  Min,
  Max,
  NonNegative,  ///< 1 or 0.
  IsZero,       ///< 1 or 0.
  // Python float arithmetic, as in `int(size * 0.5)`. A float is carried as its 64 bits.
  ToFloat,
  FloatAdd,
  FloatMul,
  FloatDiv,
  FloatPow,  ///< The exponent is a finite constant.
  FloatSqrt,
  FloatFloor,
  FloatCeil,
  FloatRound,  ///< To even.
  FloatLess,   ///< 1 or 0.
  FloatEqual,  ///< 1 or 0.
  FloatToInt,  ///< Truncates; saturates; 0 for NaN.
};

/// The function name in IR text, such as "floordiv".
std::string_view name(AtomKind kind);

struct Atom {
  AtomKind kind;
  std::vector<Sym> operands;
  std::string name;  ///< Of a symbol.
  int id = 0;        ///< Of a variable.
  Interval range;
  int64_t hint = 0;
  Hash hash;
};

/// Variables with ids below this index a node's result: "i0", "i1". Those from it on are bound
/// inside the node: "k0", "k1".
constexpr int kFirstBoundVariable = 64;
std::string variableName(int id);
/// The extent of a variable, or 1 for the constant that stands for a variable of that extent.
Sym extentOf(const Sym& variable);

Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator-(const Sym& a);
Sym operator*(const Sym& a, const Sym& b);
/// Rounds down, as Python does. Division by zero gives an unspecified number, and never traps.
Sym floorDiv(const Sym& a, const Sym& b);
Sym ceilDiv(const Sym& a, const Sym& b);
/// Takes the divisor's sign. It is stored as `a - b*floordiv(a, b)`, so that the parts of a split
/// index add up to the index again.
Sym mod(const Sym& a, const Sym& b);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);

// A condition is an expression that is 1 or 0.
Sym less(const Sym& a, const Sym& b);
Sym lessEqual(const Sym& a, const Sym& b);
Sym equal(const Sym& a, const Sym& b);
Sym both(const Sym& a, const Sym& b);
Sym either(const Sym& a, const Sym& b);
Sym negate(const Sym& condition);
Sym choose(const Sym& condition, const Sym& ifTrue, const Sym& ifFalse);

/// Builds an atom of any kind from FloorDiv on, simplified.
Sym apply(AtomKind kind, std::vector<Sym> operands);

/// A bool or a Python float that depends on sizes.
struct SymBool {
  Sym condition;
};
struct SymFloat {
  Sym bits;
};

Sym product(std::span<const Sym> factors);
/// `a / b` if the polynomial `a` is a multiple of `b`.
std::optional<Sym> exactDiv(const Sym& a, const Sym& b);
/// `c` if `index` is `c*variable` plus something that does not use the variable.
std::optional<Sym> strideOf(const Sym& index, const Sym& variable);

}  // namespace aotc::ir
