// Python's arithmetic on ints, bools and floats that depend on sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "exporter/pt2/python_syntax.h"
#include "ir/graph.h"

namespace aotc::exporter {

struct Scalar {
  enum class Kind : uint8_t { Int, Bool, Float };
  Kind kind = Kind::Int;
  /// A bool is 0 or 1, and a float is its bits.
  ir::Sym value;

  static Scalar real(double number);

  /// Throws UserError for a float.
  ir::Sym asInteger() const;
  /// Whether it is nonzero.
  ir::Sym asCondition() const;
  ir::Sym asFloatBits() const;
  /// A Sym, SymBool or SymFloat; or a bool or a double, if it is fixed.
  ir::Arg asArg() const;
  /// The dtype of a tensor that holds it.
  ir::DType dtype() const;
};

/// Applies a function of sympy, of Python or of torch, named without its module: "FloorDiv",
/// "floordiv", "sym_max". Throws UserError if there is none that takes these operands.
Scalar call(std::string_view function, std::span<const Scalar> operands);

/// `leaf` is offered each subexpression first, and gives the values of variables.
Scalar evaluate(const Syntax& syntax,
                const std::function<std::optional<Scalar>(const Syntax&)>& leaf);

}  // namespace aotc::exporter
