// A call of an operator that the host supplies, as a node. It is never removed, merged or moved
// past another, whatever its schema says.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lowering/foreign/schema.h"

namespace aotc::lowering::prim {

/// (schema) or (operator, problem): in an imported graph, lets an operator be called if it cannot
/// be compiled, or says why it may not be.
inline constexpr std::string_view kDeclare = "prim.declare";
/// A `foreign::Call`. Its results are the tensors that the operator returns, and then the new
/// contents of each base.
inline constexpr std::string_view kForeign = "prim.foreign";

}  // namespace aotc::lowering::prim

namespace aotc::lowering::foreign {

/// A tensor as the operator sees it. One that is complex has a last dimension of 2 here.
struct View {
  DType dtype = DType::F32;
  Shape shape;
  std::vector<Sym> strides;
  bool isComplex = false;
};

/// Its strides are the traced ones until `constrainOperands`, and then those that it is given.
struct Operand : View {
  bool isWritten = false;
  /// Until `constrainOperands`, one of these two gives each element: an expression, or an index
  /// into the base.
  std::optional<Expr> elements;
  Index window;
  /// Which of the call's bases it is a part of, or -1.
  int base = -1;
  /// From then on, it starts this many elements into the base, or else into `storage`.
  Sym offset;
  Value storage;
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
};

struct Call {
  /// As `parseSchema` takes it.
  std::string schema;
  Layout layout = Layout::Exact;
  /// Whether a result with other strides than the traced ones is the operator's fault.
  bool checksStrides = false;
  /// One for each parameter. Each `tensorArg()` in them stands for the next operand.
  Arg::List arguments;
  std::vector<Operand> operands;
  /// From functionalization on: what each tensor that is written holds beforehand, element by
  /// element.
  std::vector<Expr> bases;
  std::vector<Result> results;
};

Arg tensorArg();
bool isTensorArg(const Arg& arg);

Call callOf(const Node& node);
/// Leaves the node's results and symbols as they are.
void setCall(Node& node, const Call& call);

/// The new contents of each base.
std::vector<Value> writtenBy(const Node& node);
/// For each base, a `prim.compute` that gives its new tensor the old contents. None for another
/// kind of node.
std::vector<Node> fillsOf(const Node& node);

/// The order in which a base suits its operands, whose root in eager was `root`. Empty if they may
/// as well be taken from it as it lies.
std::vector<int> orderForBase(const Call& call, int base, const ir::Tensor& root);

/// Strides as equal ones are spelled here. Export writes `max(1, size)` where we write `size`,
/// which differs only for a tensor with no elements.
bool sameStrides(const Shape& shape, const std::vector<Sym>& a, const std::vector<Sym>& b);
/// How many elements lie from a view's first to its last.
Sym spanOf(const Shape& shape, const std::vector<Sym>& strides);

/// For each node, a key that it shares with those that it may be fused with: they are in as many
/// loops, and no call that writes comes between them, which would have to keep the old contents.
std::vector<std::pair<int, int>> fusionZones(const Graph& graph);

}  // namespace aotc::lowering::foreign
