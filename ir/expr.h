// The device-neutral loop IR: the value of one element, as an expression of its index.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dtype.h"
#include "ir/sym.h"

namespace aotc::ir {

/// Names a tensor of a graph, or an operand of a kernel.
struct Value {
  int id = -1;
  auto operator<=>(const Value&) const = default;
};

/// Operands of arithmetic have one dtype, which is never a half-precision one: those are only
/// loaded, cast and chosen between. Integers wrap.
enum class Op : uint8_t {
  Constant,
  Index,        ///< `indices[0]` as an i64, as a bool if it is a condition, or as an f64's bits.
  Load,         ///< `source[indices]`.
  Accumulator,  ///< What the enclosing node has made so far: a product, or the old element.
  Cast,
  Bitcast,
  // One operand.
  Neg,
  Abs,
  Not,
  Sqrt,
  Floor,
  Ceil,
  Trunc,
  Round,  ///< To even.
  Exp,
  Log,
  Tanh,
  Erf,
  Sin,
  Cos,
  // Two operands.
  Add,
  Sub,
  Mul,
  Div,  ///< Integers round toward zero, and give 0 for a divisor of 0.
  Min,  ///< NaN if either operand is.
  Max,  ///< NaN if either operand is.
  And,
  Or,
  Xor,
  Shl,  ///< The count is taken modulo the width, as it is for Shr.
  Shr,
  Less,
  LessEqual,
  Equal,
  // Condition, value if true, value if false.
  Select,  ///< May evaluate both values.
  If,      ///< Loads and checks only in the branch taken.
  /// Combines `operands[0]` over the variables in `indices` by Add, Mul, Min, Max, And, Or or Xor.
  Reduce,
  /// `operands[1]`, with the variable `indices[0]` set to `operands[0]`, an i64 in its range.
  Let,
  /// `operands[1]`, or a failure of the call if `operands[0]` is false. The message quotes the
  /// i64s `operands[2]` and `operands[3]` as "{0}" and "{1}".
  Check,
};

/// The function name in IR text, such as "add".
std::string_view name(Op op);

struct ExprNode;

/// An immutable expression. `==` is structural, and holds whatever the bound variables were called.
class Expr {
 public:
  /// Stands for a field that has yet to be set. Nothing may be done with it.
  Expr() = default;
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode* operator->() const { return node_.get(); }
  DType dtype() const;
  Hash hash() const;
  bool uses(const Sym& variable) const;
  bool operator==(const Expr& other) const { return hash() == other.hash(); }

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct ExprNode {
  Op op;
  DType dtype;
  std::vector<Expr> operands;
  std::vector<Sym> indices;
  Value source;          ///< Of a Load.
  Op combine = Op::Add;  ///< Of a Reduce.
  int64_t integer = 0;   ///< Of a bool or integer Constant.
  double real = 0;       ///< Of a float Constant.
  std::string message;   ///< Of a Check.
  /// Of a Check: the position in `Graph::locations` of the code that asked for it, or -1.
  int location = -1;

  // Derived from the above.
  Hash hash;
  std::vector<Sym> freeVariables;
  /// How many variable ids, from `kFirstBoundVariable` on, are bound within. A binder takes the
  /// next ones, so no variable is ever captured.
  int boundIds = 0;
  // Every pass asks these of every node, and would otherwise spend most of its time on the walks.
  /// Whether an index within it, or the extent of a variable there, mentions a symbol.
  bool hasSymbols = false;
  /// A bit for each `Op` within it.
  uint64_t ops = 0;
  /// The tensors that it loads, each once, in the order of `visit`. Null if there are none.
  std::shared_ptr<const std::vector<Value>> sources;
};

using Index = std::vector<Sym>;

/// The variables i0, i1, ... that range over `shape`.
Index indexOver(const Shape& shape);

/// `value` converted to `dtype`.
Expr constant(DType dtype, double value);
Expr integerConstant(DType dtype, int64_t value);
Expr indexValue(const Sym& index, DType dtype = DType::I64);
inline Expr condition(const Sym& holds) { return indexValue(holds, DType::Bool); }
Expr load(Value source, DType dtype, Index index);
Expr accumulator(DType dtype);
Expr cast(const Expr& x, DType dtype);
Expr bitcast(const Expr& x, DType dtype);
/// Any operator from Neg to If. Throws InternalError if the operands do not suit it.
Expr apply(Op op, std::vector<Expr> operands);
Expr reduce(Op combine, const Shape& extents, const std::function<Expr(const Index&)>& body);
/// Uses `position`, which must lie in [0, extent), as an index.
Expr let(const Expr& position, const Sym& extent, const std::function<Expr(const Sym&)>& body);
Expr check(const Expr& holds, const Expr& value, const Expr& first, const Expr& second,
           std::string message, int location);

/// What a reduction over nothing gives.
Expr identityOf(Op combine, DType dtype);

/// Visits each distinct subexpression once, operands first.
void visit(const Expr& root, const std::function<void(const Expr&)>& visitor);

/// The distinct subexpressions with this operator, in that order.
std::vector<Expr> findAll(const Expr& root, Op op);
/// Whether there are any.
bool contains(const Expr& root, Op op);

/// What `rewrite` changes. Each part may be left empty.
struct Rewrite {
  /// Free variables and their replacements, all made at once.
  std::vector<std::pair<Sym, Sym>> variables;
  /// Is offered each subexpression after its operands and indices have been rewritten. What it
  /// returns is final, and has the same dtype.
  std::function<std::optional<Expr>(const Expr&)> replace;
};
Expr rewrite(const Expr& root, const Rewrite& changes);

/// `root`, with `value` for its accumulator.
Expr withAccumulator(const Expr& root, const Expr& value);

/// `body`, an expression of `indexOver(shape)`, at the element `index`.
Expr at(const Expr& body, const Shape& shape, const Index& index);

}  // namespace aotc::ir
