// The primitives for operators that the host supplies.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/arg.h"

namespace aotc::ir::prim {

/// In an imported graph: lets an operator be called if it cannot be compiled or, with no schema,
/// says why it may not be.
struct Declare {
  static constexpr std::string_view kName = "prim.declare";
  std::string schema;
  std::string op;
  std::string problem;

  static void fields(auto& self, const auto& f) {
    f("schema", self.schema);
    f("operator", self.op);
    f("problem", self.problem);
  }
};

/// A call, which is never removed, merged or moved past another, whatever its schema says. The
/// node's results are the tensors that the operator returns, and then the new contents of each
/// base.
struct Foreign {
  static constexpr std::string_view kName = "prim.foreign";

  /// The strides that an operator has to be given.
  enum class Layout : uint8_t { Exact, Contiguous, FixedOrder, Flexible };

  /// A tensor as the operator sees it. One that is complex has a last dimension of 2 here.
  struct View {
    DType dtype = DType::F32;
    Shape shape;
    std::vector<Sym> strides;
    bool isComplex = false;

    static void fields(auto& self, const auto& f) {
      f("dtype", self.dtype);
      f("shape", self.shape);
      f("strides", self.strides);
      f("complex", self.isComplex);
    }
  };

  /// Its strides are the traced ones until it is placed, and then those that it is given.
  struct Operand : View {
    bool isWritten = false;
    /// Until it is placed, one of these two gives each element: an expression, or an index into the
    /// base.
    std::optional<Expr> elements;
    Index window;
    /// Which of the call's bases it is a part of, or -1.
    int base = -1;
    /// From then on, it starts this many elements into the base, or else into `storage`.
    Sym offset;
    Value storage;

    static void fields(auto& self, const auto& f) {
      View::fields(self, f);
      f("written", self.isWritten);
      f("elements", self.elements);
      f("window", self.window);
      f("base", self.base);
      f("offset", self.offset);
      f("storage", self.storage);
    }
  };

  struct Result : View {
    enum class Kind : uint8_t {
      Tensor,    ///< A size that depends on data is a symbol that the node binds.
      Argument,  ///< The operator returns what it wrote to.
      Number,
    };
    Kind kind = Kind::Tensor;
    /// For a number that is used.
    std::optional<Sym> symbol;

    static void fields(auto& self, const auto& f) {
      View::fields(self, f);
      f("kind", self.kind);
      f("symbol", self.symbol);
    }
  };

  /// In torch's notation, with its tags after a bar.
  std::string schema;
  Layout layout = Layout::Exact;
  /// Whether a result with other strides than the traced ones is the operator's fault.
  bool checksStrides = false;
  /// One for each parameter. Each tensor in them is a placeholder for the next operand.
  Arg::List arguments;
  std::vector<Operand> operands;
  /// From functionalization on: what each tensor that is written holds beforehand, element by
  /// element.
  std::vector<Expr> bases;
  std::vector<Result> results;

  static void fields(auto& self, const auto& f) {
    f("schema", self.schema);
    f("layout", self.layout);
    f("checks_strides", self.checksStrides);
    f("arguments", self.arguments);
    f("operands", self.operands);
    f("bases", self.bases);
    f("results", self.results);
  }
};

constexpr auto namesOf(Foreign::Layout /*any*/) {
  return std::array{"exact", "contiguous", "fixed_order", "flexible"};
}

constexpr auto namesOf(Foreign::Result::Kind /*any*/) {
  return std::array{"tensor", "argument", "number"};
}

}  // namespace aotc::ir::prim
