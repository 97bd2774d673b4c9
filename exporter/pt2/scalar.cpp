#include "exporter/pt2/scalar.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <map>
#include <vector>

#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::AtomKind;
using ir::Sym;
using Kind = Scalar::Kind;
using Operands = std::span<const Scalar>;

/// The most atoms in one expression. Products multiply out, so short text could fill the memory.
constexpr size_t kLargestExpression = 2048;
constexpr int64_t kLargestExponent = 62;

Scalar integer(Sym value) { return {Kind::Int, std::move(value)}; }
Scalar boolean(Sym condition) { return {Kind::Bool, std::move(condition)}; }

Scalar floatAtom(AtomKind kind, const Scalar& a) {
  return {Kind::Float, ir::apply(kind, {a.asFloatBits()})};
}

Sym floatAtom(AtomKind kind, const Scalar& a, const Scalar& b) {
  return ir::apply(kind, {a.asFloatBits(), b.asFloatBits()});
}

bool anyFloat(const Scalar& a, const Scalar& b) {
  return a.kind == Kind::Float || b.kind == Kind::Float;
}

Scalar limited(Scalar x) {
  size_t atoms = 0;
  x.value.visit([&](const auto& /*atom*/) {
    if (++atoms > kLargestExpression) throw UserError("it is too large");
  });
  return x;
}

Scalar add(const Scalar& a, const Scalar& b) {
  if (anyFloat(a, b)) return {Kind::Float, floatAtom(AtomKind::FloatAdd, a, b)};
  return integer(a.value + b.value);
}

Scalar multiply(const Scalar& a, const Scalar& b) {
  if (anyFloat(a, b)) return {Kind::Float, floatAtom(AtomKind::FloatMul, a, b)};
  return integer(a.value * b.value);
}

Scalar negative(const Scalar& a) { return multiply(a, integer(-1)); }
Scalar subtract(const Scalar& a, const Scalar& b) { return add(a, negative(b)); }

Scalar divide(const Scalar& a, const Scalar& b) {
  return {Kind::Float, floatAtom(AtomKind::FloatDiv, a, b)};
}

Scalar floorDivide(const Scalar& a, const Scalar& b) {
  return integer(ir::floorDiv(a.asInteger(), b.asInteger()));
}

Scalar ceilDivide(const Scalar& a, const Scalar& b) {
  return integer(ir::ceilDiv(a.asInteger(), b.asInteger()));
}

Scalar modulo(const Scalar& a, const Scalar& b) {
  return integer(ir::mod(a.asInteger(), b.asInteger()));
}

Scalar power(const Scalar& base, const Scalar& exponent) {
  const std::optional<int64_t> bits = exponent.asFloatBits().constant();
  if (!bits) throw UserError("an exponent that depends on sizes is not supported");
  const auto n = std::bit_cast<double>(*bits);
  if (n == 0.5) return floatAtom(AtomKind::FloatSqrt, base);
  if (anyFloat(base, exponent) || n < 0) {
    if (!std::isfinite(n)) throw UserError("the exponent {} is not supported", n);
    return {Kind::Float, floatAtom(AtomKind::FloatPow, base, exponent)};
  }
  if (n > kLargestExponent) throw UserError("the exponent {} is not supported", n);
  Scalar result = integer(1);
  for (int i = 0; i < n; ++i) result = limited(multiply(result, base));
  return result;
}

Scalar less(const Scalar& a, const Scalar& b) {
  return boolean(anyFloat(a, b) ? floatAtom(AtomKind::FloatLess, a, b)
                                : ir::less(a.value, b.value));
}

Scalar equal(const Scalar& a, const Scalar& b) {
  return boolean(anyFloat(a, b) ? floatAtom(AtomKind::FloatEqual, a, b)
                                : ir::equal(a.value, b.value));
}

Scalar lessEqual(const Scalar& a, const Scalar& b) {
  return boolean(anyFloat(a, b) ? ir::either(less(a, b).value, equal(a, b).value)
                                : ir::lessEqual(a.value, b.value));
}

Scalar logicalNot(const Scalar& a) { return boolean(ir::negate(a.asCondition())); }

Scalar where(const Scalar& condition, const Scalar& a, const Scalar& b) {
  if (anyFloat(a, b)) {
    return {Kind::Float, ir::choose(condition.asCondition(), a.asFloatBits(), b.asFloatBits())};
  }
  return {a.kind == b.kind ? a.kind : Kind::Int,
          ir::choose(condition.asCondition(), a.value, b.value)};
}

Scalar minimum(const Scalar& a, const Scalar& b) {
  return anyFloat(a, b) ? where(less(b, a), b, a) : integer(ir::min(a.value, b.value));
}

Scalar maximum(const Scalar& a, const Scalar& b) {
  return anyFloat(a, b) ? where(less(a, b), b, a) : integer(ir::max(a.value, b.value));
}

const Sym& truth(const Scalar& a) {
  if (a.kind != Kind::Bool) throw UserError("bitwise arithmetic on sizes is not supported");
  return a.value;
}

Scalar both(const Scalar& a, const Scalar& b) { return boolean(ir::both(truth(a), truth(b))); }
Scalar either(const Scalar& a, const Scalar& b) { return boolean(ir::either(truth(a), truth(b))); }

Scalar truncate(const Scalar& a) {
  return integer(a.kind == Kind::Float ? ir::apply(AtomKind::FloatToInt, {a.value}) : a.value);
}

template <AtomKind Rounding>
Scalar roundToInteger(Operands x) {
  return truncate(x[0].kind == Kind::Float ? floatAtom(Rounding, x[0]) : x[0]);
}

template <Scalar (*F)(const Scalar&)>
Scalar unary(Operands x) {
  return F(x[0]);
}

template <Scalar (*F)(const Scalar&, const Scalar&)>
Scalar fold(Operands x) {
  Scalar result = x[0];
  for (const Scalar& next : x.subspan(1)) result = limited(F(result, next));
  return result;
}

struct Function {
  std::vector<std::string_view> names;
  /// 0 for one or more.
  size_t arity;
  Scalar (*apply)(Operands);
};

std::vector<Function> allFunctions() {
  return {
      {{"Add", "add", "sym_sum"}, 0, fold<add>},
      {{"Mul", "mul"}, 0, fold<multiply>},
      {{"sub"}, 2, fold<subtract>},
      {{"neg"}, 1, unary<negative>},
      {{"Integer", "Identity", "pos"}, 1, [](Operands x) { return x[0]; }},
      {{"FloorDiv", "CleanDiv", "floordiv"}, 2, fold<floorDivide>},
      {{"CeilDiv"}, 2, fold<ceilDivide>},
      {{"Mod", "PythonMod", "mod"}, 2, fold<modulo>},
      {{"ModularIndexing"}, 3, [](Operands x) { return modulo(floorDivide(x[0], x[1]), x[2]); }},
      {{"IntTrueDiv", "FloatTrueDiv", "Rational", "truediv"}, 2, fold<divide>},
      {{"Pow", "PowByNatural", "FloatPow", "pow"}, 2, fold<power>},
      {{"LShift", "lshift"}, 2, [](Operands x) { return multiply(x[0], power(integer(2), x[1])); }},
      {{"RShift", "rshift"},
       2,
       [](Operands x) { return floorDivide(x[0], power(integer(2), x[1])); }},
      {{"Min", "min", "sym_min"}, 0, fold<minimum>},
      {{"Max", "max", "sym_max"}, 0, fold<maximum>},
      {{"Abs", "abs"}, 1, [](Operands x) { return maximum(x[0], negative(x[0])); }},
      {{"OpaqueUnaryFn_sqrt", "sqrt", "_sym_sqrt"},
       1,
       [](Operands x) { return floatAtom(AtomKind::FloatSqrt, x[0]); }},
      {{"ToFloat", "Float", "float", "sym_float"},
       1,
       [](Operands x) { return Scalar{Kind::Float, x[0].asFloatBits()}; }},
      {{"TruncToInt", "trunc", "int", "sym_int"}, 1, unary<truncate>},
      {{"TruncToFloat"},
       1,
       [](Operands x) { return Scalar{Kind::Float, truncate(x[0]).asFloatBits()}; }},
      {{"FloorToInt", "floor"}, 1, roundToInteger<AtomKind::FloatFloor>},
      {{"CeilToInt", "ceiling", "ceil"}, 1, roundToInteger<AtomKind::FloatCeil>},
      {{"RoundToInt", "round"}, 1, roundToInteger<AtomKind::FloatRound>},
      {{"Equality", "Eq", "eq"}, 2, fold<equal>},
      {{"Unequality", "Ne", "ne"}, 2, [](Operands x) { return logicalNot(equal(x[0], x[1])); }},
      {{"StrictLessThan", "Lt", "lt"}, 2, fold<less>},
      {{"LessThan", "Le", "le"}, 2, fold<lessEqual>},
      {{"StrictGreaterThan", "Gt", "gt"}, 2, [](Operands x) { return less(x[1], x[0]); }},
      {{"GreaterThan", "Ge", "ge"}, 2, [](Operands x) { return lessEqual(x[1], x[0]); }},
      {{"And", "and_"}, 0, fold<both>},
      {{"Or", "or_"}, 0, fold<either>},
      {{"Not", "not_", "sym_not"}, 1, unary<logicalNot>},
      {{"Where", "where", "sym_ite"}, 3, [](Operands x) { return where(x[0], x[1], x[2]); }},
  };
}

template <typename T>
T parseNumber(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) throw UserError("'{}' is out of range", text);
  return value;
}

std::optional<Scalar> namedConstant(std::string_view name) {
  if (name == "True" || name == "true") return boolean(1);
  if (name == "False" || name == "false") return boolean(0);
  if (name == "inf" || name == "oo") return Scalar::real(HUGE_VAL);
  if (name == "int_oo") return integer(ir::Interval::kHighest);
  return std::nullopt;
}

using Leaf = std::function<std::optional<Scalar>(const Syntax&)>;

Scalar evaluateCall(std::string_view function, std::span<const Syntax> arguments,
                    const Leaf& leaf) {
  if (function == "Piecewise" && !arguments.empty()) {
    // Its operands are ExprCondPair(value, condition), and the last condition is true.
    const std::vector<Syntax>& pair = arguments[0].operands;
    if (pair.size() != 3 || arguments.size() > kLargestExponent) {
      throw UserError("Piecewise is malformed");
    }
    Scalar value = evaluate(pair[1], leaf);
    if (arguments.size() == 1) return value;
    return limited(
        where(evaluate(pair[2], leaf), value, evaluateCall(function, arguments.subspan(1), leaf)));
  }
  std::vector<Scalar> operands;
  for (const Syntax& argument : arguments) {
    const bool isQuoted = argument.kind == Syntax::Kind::String;
    operands.push_back(isQuoted && (function == "Float" || function == "float")
                           ? Scalar::real(parseNumber<double>(argument.text))
                           : evaluate(argument, leaf));
  }
  return call(function, operands);
}

}  // namespace

Scalar Scalar::real(double number) { return {Kind::Float, std::bit_cast<int64_t>(number)}; }

Sym Scalar::asInteger() const {
  if (kind == Kind::Float) throw UserError("a float is used where only integers are supported");
  return value;
}

Sym Scalar::asCondition() const {
  return kind == Kind::Bool ? value : ir::negate(equal(*this, integer(0)).value);
}

Sym Scalar::asFloatBits() const {
  return kind == Kind::Float ? value : ir::apply(AtomKind::ToFloat, {value});
}

ir::Arg Scalar::asArg() const {
  const std::optional<int64_t> fixed = value.constant();
  if (kind == Kind::Int) return {value};
  if (kind == Kind::Bool) return fixed ? ir::Arg{*fixed != 0} : ir::Arg{ir::SymBool{value}};
  return fixed ? ir::Arg{std::bit_cast<double>(*fixed)} : ir::Arg{ir::SymFloat{value}};
}

ir::DType Scalar::dtype() const {
  if (kind == Kind::Bool) return ir::DType::Bool;
  return kind == Kind::Int ? ir::DType::I64 : ir::DType::F64;
}

Scalar call(std::string_view function, std::span<const Scalar> operands) {
  static const std::map<std::string_view, Function> kByName = [] {
    std::map<std::string_view, Function> byName;
    for (const Function& entry : allFunctions()) {
      for (const std::string_view name : entry.names) byName.emplace(name, entry);
    }
    return byName;
  }();
  const auto found = kByName.find(function);
  if (found == kByName.end()) throw UserError("the function '{}' is not supported", function);
  const size_t arity = found->second.arity;
  if (operands.empty() || (arity != 0 && arity != operands.size())) {
    throw UserError("'{}' is not supported with {} operands", function, operands.size());
  }
  return limited(found->second.apply(operands));
}

Scalar evaluate(const Syntax& syntax, const Leaf& leaf) {
  if (const std::optional<Scalar> known = leaf(syntax)) return *known;
  const std::span<const Syntax> operands = syntax.operands;
  switch (syntax.kind) {
    case Syntax::Kind::Number:
      return syntax.text.find_first_of(".e") == std::string::npos
                 ? integer(parseNumber<int64_t>(syntax.text))
                 : Scalar::real(parseNumber<double>(syntax.text));
    case Syntax::Kind::Operator: return evaluateCall(syntax.text, operands, leaf);
    case Syntax::Kind::Call: return evaluateCall(operands[0].text, operands.subspan(1), leaf);
    case Syntax::Kind::Name:
    case Syntax::Kind::Attribute:
      if (const std::optional<Scalar> constant = namedConstant(syntax.text)) return *constant;
      throw UserError("'{}' is not known", syntax.text);
    default: throw UserError("a string or an item is used as a number");
  }
}

}  // namespace aotc::exporter
