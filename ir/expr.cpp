#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

using Substitution = std::vector<std::pair<Sym, Sym>>;

bool isBinder(Op op) { return op == Op::Reduce || op == Op::Let; }

uint64_t bitOf(Op op) { return uint64_t{1} << static_cast<int>(op); }

bool hasSymbols(const Sym& x) {
  return std::ranges::any_of(x.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const auto& atom) {
      return atom->kind == AtomKind::Symbol || std::ranges::any_of(atom->operands, hasSymbols);
    });
  });
}

/// Most nodes add nothing to the list of one operand, and share it.
void summarize(ExprNode& node) {
  node.ops = bitOf(node.op);
  node.hasSymbols = std::ranges::any_of(node.indices, hasSymbols);
  node.sources =
      node.op == Op::Load ? std::make_shared<const std::vector<Value>>(1, node.source) : nullptr;
  for (const Expr& operand : node.operands) {
    node.ops |= operand->ops;
    node.hasSymbols = node.hasSymbols || operand->hasSymbols;
    if (!node.sources) node.sources = operand->sources;
    if (!operand->sources || operand->sources == node.sources) continue;
    const auto isNew = [&](Value source) { return std::ranges::count(*node.sources, source) == 0; };
    if (std::ranges::none_of(*operand->sources, isNew)) continue;
    std::vector<Value> all = *node.sources;
    std::ranges::copy_if(*operand->sources, std::back_inserter(all), isNew);
    node.sources = std::make_shared<const std::vector<Value>>(std::move(all));
  }
}

/// As `visit`, for the subexpressions that have one of these operators within them.
void visitThose(uint64_t ops, const Expr& root, const std::function<void(const Expr&)>& visitor) {
  // Most expressions are small, and every pass visits them all: the heap would take most of the
  // time.
  std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::unordered_set<Hash, ByHash> seen(&memory);
  const auto walk = [&](const auto& self, const Expr& x) -> void {
    if ((x->ops & ops) == 0 || !seen.insert(x.hash()).second) return;
    for (const Expr& operand : x->operands) self(self, operand);
    visitor(x);
  };
  walk(walk, root);
}

Expr finish(ExprNode node) {
  summarize(node);
  node.hash = {static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.dtype)};
  node.hash.add(Hash{static_cast<uint64_t>(node.integer), std::bit_cast<uint64_t>(node.real)});
  node.hash.add(Hash{static_cast<uint64_t>(node.source.id), static_cast<uint64_t>(node.combine)});
  if (node.op == Op::Check) node.hash.add(node.message).add(node.location);

  std::vector<Sym>& free = node.freeVariables;
  free.clear();
  node.boundIds = 0;
  const auto note = [&](const Sym& variable) {
    if (std::ranges::find(free, variable) == free.end()) free.push_back(variable);
  };
  for (const Expr& operand : node.operands) {
    node.hash.add(operand.hash());
    node.boundIds = std::max(node.boundIds, operand->boundIds);
    std::ranges::for_each(operand->freeVariables, note);
  }
  for (const Sym& index : node.indices) {
    node.hash.add(index.hash());
    if (isBinder(node.op)) {
      std::erase(free, index);
      node.boundIds = std::max(node.boundIds, index.atom()->id - kFirstBoundVariable + 1);
    } else {
      std::ranges::for_each(index.variables(), note);
    }
  }
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

/// Stands for a bound variable until the binder's body, and so its final id, is known.
Sym placeholder(const Sym& extent) {
  static std::atomic<int> next = 1 << 20;
  return Sym::variable(next++, extent);
}

Sym substitute(const Sym& index, const Substitution& variables) {
  if (variables.empty() || index.variables().empty()) return index;
  return index.rewrite([&](const Atom& atom) -> std::optional<Sym> {
    // Later entries belong to inner binders.
    for (size_t i = variables.size(); i-- > 0;) {
      if (variables[i].first.atom()->hash == atom.hash) return variables[i].second;
    }
    return std::nullopt;
  });
}

/// Renames one free variable after another without simplifying, so that binders stay as they are.
Expr rename(const Expr& x, const Substitution& names,
            std::unordered_map<Hash, Expr, ByHash>& done) {
  if (std::ranges::none_of(names, [&](const auto& name) { return x.uses(name.first); })) return x;
  if (const auto found = done.find(x.hash()); found != done.end()) return found->second;
  ExprNode node = *x.operator->();
  for (Expr& operand : node.operands) operand = rename(operand, names, done);
  for (Sym& index : node.indices) index = substitute(index, names);
  return done.emplace(x.hash(), finish(std::move(node))).first->second;
}

/// Gives the placeholders in `binder.indices` their final ids.
Expr bind(ExprNode binder) {
  int id = kFirstBoundVariable;
  for (const Expr& operand : binder.operands) {
    id = std::max(id, kFirstBoundVariable + operand->boundIds);
  }
  Substitution names;
  for (Sym& variable : binder.indices) {
    names.emplace_back(variable, Sym::variable(id++, extentOf(variable)));
    variable = names.back().second;
  }
  std::unordered_map<Hash, Expr, ByHash> done;
  binder.operands.back() = rename(binder.operands.back(), names, done);
  return finish(std::move(binder));
}

int64_t wrap(DType dtype, int64_t value) {
  if (dtype == DType::Bool) return value != 0 ? 1 : 0;
  const int unused = 64 - (8 * byteSize(dtype));
  const uint64_t high = static_cast<uint64_t>(value) << unused;
  return isSigned(dtype) ? static_cast<int64_t>(high) >> unused
                         : static_cast<int64_t>(high >> unused);
}

/// An i64 or a bool that is known from sizes and loop variables alone.
std::optional<Sym> asIndex(const Expr& x) {
  if (x.dtype() != DType::I64 && x.dtype() != DType::Bool) return std::nullopt;
  if (x->op == Op::Index) return x->indices[0];
  if (x->op == Op::Constant) return x->integer;
  return std::nullopt;
}

/// Keeps arithmetic on indices symbolic, so that `x[arange(n) + 1]` is a plain load.
std::optional<Expr> foldIndices(Op op, const std::vector<Expr>& operands) {
  const std::optional<Sym> a = asIndex(operands.front());
  const std::optional<Sym> b = asIndex(operands.back());
  // Tensor arithmetic wraps, and Sym's does not. Sizes are far too small for that to matter.
  const auto isSmall = [](const Sym& x) {
    const auto fits = [](int64_t n) { return n > -(1 << 24) && n < (1 << 24); };
    // A number that was read from a tensor is no size, and may be anything.
    const auto isWild = [](const Term& t) {
      return t.factors[0]->kind == AtomKind::Symbol && t.factors[0]->range.min == Interval::kLowest;
    };
    return fits(x.constantTerm()) && std::ranges::none_of(x.terms(), isWild) &&
           std::ranges::all_of(x.terms(), fits, &Term::coefficient) &&
           std::ranges::all_of(x.terms(), [](const Term& t) { return t.factors.size() == 1; });
  };
  if (!a || !b || !isSmall(*a) || !isSmall(*b)) return std::nullopt;
  if (operands[0].dtype() == DType::Bool) {
    if (op == Op::And) return condition(both(*a, *b));
    if (op == Op::Or) return condition(either(*a, *b));
    if (op == Op::Not) return condition(negate(*a));
    return std::nullopt;
  }
  switch (op) {
    case Op::Add: return indexValue(*a + *b);
    case Op::Sub: return indexValue(*a - *b);
    case Op::Mul: return indexValue(*a * *b);
    case Op::Less: return condition(less(*a, *b));
    case Op::LessEqual: return condition(lessEqual(*a, *b));
    case Op::Equal: return condition(equal(*a, *b));
    default: return std::nullopt;
  }
}

bool isConstant(const Expr& x, int value) {
  return x->op == Op::Constant && (isFloat(x.dtype()) ? x->real == value : x->integer == value);
}

std::optional<Expr> simplify(Op op, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  if (op == Op::Select || op == Op::If) {
    if (a->op == Op::Constant) return operands[a->integer != 0 ? 1 : 2];
    return std::nullopt;
  }
  if ((op == Op::Mul || op == Op::Div) && isConstant(b, 1)) return a;
  if (op == Op::Mul && isConstant(a, 1)) return b;
  // Integers only: -0.0 + 0.0 is 0.0.
  if ((op == Op::Add || op == Op::Sub) && isInteger(a.dtype()) && isConstant(b, 0)) return a;
  if (op == Op::And && a.dtype() == DType::Bool) {
    if (isConstant(a, 1)) return b;
    if (isConstant(b, 1)) return a;
  }
  return foldIndices(op, operands);
}

bool accepts(Op op, DType dtype) {
  if (isHalf(dtype)) return false;
  if (op >= Op::Sqrt && op <= Op::Cos) return isFloat(dtype);
  if (op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor) return !isFloat(dtype);
  if (op == Op::Shl || op == Op::Shr) return isInteger(dtype);
  return dtype != DType::Bool || op == Op::Min || op == Op::Max || op >= Op::Less;
}

class Rewriter {
 public:
  Rewriter(Substitution variables, const Rewrite& changes)
      : variables_(std::move(variables)), changes_(changes) {}

  Expr operator()(const Expr& x) {
    if (const auto found = done_.find(x.hash()); found != done_.end()) return found->second;
    Expr result = rebuild(x);
    if (changes_.replace) result = changes_.replace(result).value_or(result);
    return done_.emplace(x.hash(), result).first->second;
  }

 private:
  Expr rebuild(const Expr& x) {
    if (isBinder(x->op)) return rebuildBinder(x);
    if (x->op == Op::If) {
      // The branch not taken may index out of range, so it is not even built.
      const Expr taken = (*this)(x->operands[0]);
      if (taken->op == Op::Constant) return (*this)(x->operands[taken->integer != 0 ? 1 : 2]);
    }
    std::vector<Expr> operands;
    operands.reserve(x->operands.size());
    for (const Expr& operand : x->operands) operands.push_back((*this)(operand));
    Index indices;
    for (const Sym& index : x->indices) indices.push_back(substitute(index, variables_));
    if (operands == x->operands && indices == x->indices) return x;
    switch (x->op) {
      case Op::Index: return indexValue(indices[0], x.dtype());
      case Op::Load: return load(x->source, x.dtype(), std::move(indices));
      case Op::Cast: return cast(operands[0], x.dtype());
      case Op::Bitcast: return bitcast(operands[0], x.dtype());
      case Op::Check:
        return check(operands[0], operands[1], operands[2], operands[3], x->message, x->location);
      default: return apply(x->op, std::move(operands));
    }
  }

  Expr rebuildBinder(const Expr& x) {
    const auto body = [&](const Index& fresh) {
      Substitution inner = variables_;
      for (size_t i = 0; i < fresh.size(); ++i) inner.emplace_back(x->indices[i], fresh[i]);
      return Rewriter(std::move(inner), changes_)(x->operands.back());
    };
    Shape extents;
    for (const Sym& variable : x->indices) extents.push_back(extentOf(variable));
    if (x->op == Op::Reduce) return reduce(x->combine, extents, body);
    return let((*this)(x->operands[0]), extents[0], [&](const Sym& k) { return body({k}); });
  }

  Substitution variables_;
  const Rewrite& changes_;
  std::unordered_map<Hash, Expr, ByHash> done_;
};

}  // namespace

std::string_view name(Op op) {
  constexpr std::array kNames = {
      "constant", "index", "load",  "acc",   "cast",   "bitcast", "neg",    "abs", "not",  "sqrt",
      "floor",    "ceil",  "trunc", "round", "exp",    "log",     "tanh",   "erf", "sin",  "cos",
      "add",      "sub",   "mul",   "div",   "min",    "max",     "and",    "or",  "xor",  "shl",
      "shr",      "lt",    "le",    "eq",    "select", "if",      "reduce", "let", "check"};
  return kNames.at(static_cast<size_t>(op));
}

DType Expr::dtype() const { return node_->dtype; }
Hash Expr::hash() const { return node_->hash; }

bool Expr::uses(const Sym& variable) const {
  return std::ranges::find(node_->freeVariables, variable) != node_->freeVariables.end();
}

Index indexOver(const Shape& shape) {
  Index index;
  for (const Sym& extent : shape) {
    index.push_back(Sym::variable(static_cast<int>(index.size()), extent));
  }
  return index;
}

Expr constant(DType dtype, double value) {
  if (isHalf(dtype)) return cast(constant(DType::F32, value), dtype);
  if (dtype == DType::Bool) return integerConstant(dtype, value != 0 ? 1 : 0);
  if (dtype == DType::U64 && value >= 0x1p63 && value < 0x1p64) {
    return integerConstant(dtype, static_cast<int64_t>(static_cast<uint64_t>(value)));
  }
  if (isInteger(dtype)) {
    const bool fits = std::abs(value) < 0x1p63;
    return integerConstant(dtype, fits ? static_cast<int64_t>(value) : Interval::kLowest);
  }
  const double rounded = dtype == DType::F32 ? static_cast<float>(value) : value;
  return finish({.op = Op::Constant, .dtype = dtype, .real = rounded});
}

Expr integerConstant(DType dtype, int64_t value) {
  if (dtype == DType::F64) return constant(dtype, static_cast<double>(value));
  if (isFloat(dtype)) return constant(dtype, static_cast<float>(value));
  return finish({.op = Op::Constant, .dtype = dtype, .integer = wrap(dtype, value)});
}

Expr indexValue(const Sym& index, DType dtype) {
  if (const std::optional<int64_t> fixed = index.constant()) {
    return dtype == DType::F64 ? constant(dtype, std::bit_cast<double>(*fixed))
                               : integerConstant(dtype, *fixed);
  }
  return finish({.op = Op::Index, .dtype = dtype, .indices = {index}});
}

Expr load(Value source, DType dtype, Index index) {
  return finish({.op = Op::Load, .dtype = dtype, .indices = std::move(index), .source = source});
}

Expr accumulator(DType dtype) { return finish({.op = Op::Accumulator, .dtype = dtype}); }

Expr cast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x->op == Op::Constant && !isHalf(dtype) && x.dtype() != DType::U64) {
    return isFloat(x.dtype()) ? constant(dtype, x->real) : integerConstant(dtype, x->integer);
  }
  if (isHalf(dtype) && x->op == Op::Cast && x.dtype() == DType::F32 &&
      x->operands[0].dtype() == dtype) {
    return x->operands[0];
  }
  return finish({.op = Op::Cast, .dtype = dtype, .operands = {x}});
}

Expr bitcast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (byteSize(x.dtype()) != byteSize(dtype) || dtype == DType::Bool || x.dtype() == DType::Bool) {
    throw InternalError("cannot reinterpret {} as {}", name(x.dtype()), name(dtype));
  }
  return finish({.op = Op::Bitcast, .dtype = dtype, .operands = {x}});
}

Expr apply(Op op, std::vector<Expr> operands) {
  const bool chooses = op == Op::Select || op == Op::If;
  const size_t arity = 1 + (op >= Op::Add ? 1 : 0) + (chooses ? 1 : 0);
  if (op < Op::Neg || op > Op::If || operands.size() != arity) {
    throw InternalError("{} does not take {} operands", name(op), operands.size());
  }
  const DType dtype = operands.back().dtype();
  const bool valid = chooses ? operands[0].dtype() == DType::Bool && operands[1].dtype() == dtype
                             : operands[0].dtype() == dtype && accepts(op, dtype);
  if (!valid) {
    throw InternalError("{} does not take {} and {}", name(op), name(operands[0].dtype()),
                        name(dtype));
  }
  if (const std::optional<Expr> simpler = simplify(op, operands)) return *simpler;
  const bool compares = op >= Op::Less && op <= Op::Equal;
  return finish(
      {.op = op, .dtype = compares ? DType::Bool : dtype, .operands = std::move(operands)});
}

Expr reduce(Op combine, const Shape& extents, const std::function<Expr(const Index&)>& body) {
  Index variables;
  for (const Sym& extent : extents) variables.push_back(placeholder(extent));
  Expr element = body(variables);
  if (!accepts(combine, element.dtype())) {
    throw InternalError("cannot reduce {} with {}", name(element.dtype()), name(combine));
  }
  if (std::ranges::find(extents, Sym(0)) != extents.end()) {
    return identityOf(combine, element.dtype());
  }
  std::erase(variables, Sym(0));
  if (variables.empty()) return element;
  return bind({.op = Op::Reduce,
               .dtype = element.dtype(),
               .operands = {element},
               .indices = std::move(variables),
               .combine = combine});
}

Expr let(const Expr& position, const Sym& extent, const std::function<Expr(const Sym&)>& body) {
  if (position.dtype() != DType::I64) throw InternalError("an index must be an i64");
  if (const std::optional<Sym> known = asIndex(position)) return body(*known);
  // Even where only 0 is valid there is a variable, since the position may hold a check.
  const Sym variable = placeholder(extent == 1 ? 2 : extent);
  const Expr result = body(variable);
  return bind({.op = Op::Let,
               .dtype = result.dtype(),
               .operands = {position, result},
               .indices = {variable}});
}

Expr check(const Expr& holds, const Expr& value, const Expr& first, const Expr& second,
           std::string message, int location) {
  if (isConstant(holds, 1)) return value;
  return finish({.op = Op::Check,
                 .dtype = value.dtype(),
                 .operands = {holds, value, first, second},
                 .message = std::move(message),
                 .location = location});
}

Expr identityOf(Op combine, DType dtype) {
  if (combine == Op::Mul) return integerConstant(dtype, 1);
  if (combine == Op::And) return integerConstant(dtype, -1);
  if (combine != Op::Min && combine != Op::Max) return integerConstant(dtype, 0);
  const bool highest = combine == Op::Min;
  if (isFloat(dtype)) return constant(dtype, highest ? HUGE_VAL : -HUGE_VAL);
  if (!isSigned(dtype)) return integerConstant(dtype, highest ? -1 : 0);
  const int64_t most = Interval::kHighest >> (64 - 8 * byteSize(dtype));
  return integerConstant(dtype, highest ? most : ~most);
}

void visit(const Expr& root, const std::function<void(const Expr&)>& visitor) {
  visitThose(~uint64_t{0}, root, visitor);
}

std::vector<Expr> findAll(const Expr& root, Op op) {
  std::vector<Expr> found;
  visitThose(bitOf(op), root, [&](const Expr& x) {
    if (x->op == op) found.push_back(x);
  });
  return found;
}

bool contains(const Expr& root, Op op) { return (root->ops & bitOf(op)) != 0; }

Expr rewrite(const Expr& root, const Rewrite& changes) {
  Substitution variables = changes.variables;
  std::erase_if(variables, [](const auto& pair) {
    return pair.first.atom() == nullptr || pair.first == pair.second;
  });
  if (variables.empty() && !changes.replace) return root;
  return Rewriter(std::move(variables), changes)(root);
}

Expr withAccumulator(const Expr& root, const Expr& value) {
  return rewrite(root, {.replace = [&](const Expr& x) {
                   return x->op == Op::Accumulator ? std::optional(value) : std::nullopt;
                 }});
}

Expr at(const Expr& body, const Shape& shape, const Index& index) {
  Rewrite changes;
  const Index own = indexOver(shape);
  for (size_t d = 0; d < own.size(); ++d) changes.variables.emplace_back(own[d], index.at(d));
  return rewrite(body, changes);
}

}  // namespace aotc::ir
