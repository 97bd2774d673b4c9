#include "exporter/pt2/symbols.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Interval;
using ir::Sym;
using Kind = Scalar::Kind;

/// For tuning, where the example gives no value.
constexpr int64_t kPlausibleSize = 64;

/// The name in `Symbol('s0', ...)`.
const std::string* symbolName(const Syntax& syntax) {
  const bool isSymbol = syntax.kind == Syntax::Kind::Call && syntax.operands.size() == 2 &&
                        syntax.operands[0].text == "Symbol";
  return isSymbol ? &syntax.operands[1].text : nullptr;
}

template <typename F>
void walk(const Syntax& syntax, const F& visitor) {
  visitor(syntax);
  for (const Syntax& operand : syntax.operands) walk(operand, visitor);
}

/// torch's symbols are a few letters and a number.
bool isSymbolName(std::string_view name) {
  const size_t digits = name.find_first_of("0123456789");
  const auto isLetter = [](unsigned char c) { return std::islower(c) != 0; };
  return digits != 0 && digits != std::string_view::npos &&
         std::ranges::all_of(name.substr(0, digits), isLetter) &&
         name.find_first_not_of("0123456789", digits) == std::string_view::npos;
}

template <typename F>
auto explaining(std::string_view text, const F& work) -> decltype(work()) {
  try {
    return work();
  } catch (const UserError& error) {
    throw UserError("cannot read the size expression \"{:.200}\": {}", text, error.what());
  }
}

Interval rangeOf(const Json& record) {
  Interval range;
  if (const Json* min = record.find("min_val")) range.min = min->integer();
  if (const Json* max = record.find("max_val")) range.max = max->integer();
  if (range.min > range.max) throw UserError("the range [{}, {}] is empty", range.min, range.max);
  // Tracing assumes that sizes are at least 2, but the program then accepts 0 and 1.
  if (range.min == 2) range.min = 0;
  // Older releases write "no limit" as a number just short of it.
  if (range.max >= Interval::kHighest - 1) range.max = Interval::kHighest;
  if (range.min <= Interval::kLowest + 1) range.min = Interval::kLowest;
  return range;
}

}  // namespace

std::optional<int64_t> hintOf(const Json& record) {
  const Json* expression = record.find("as_expr");
  const Json* hint = expression != nullptr ? expression->find("hint") : &record;
  if (hint == nullptr) return std::nullopt;
  const auto& [tag, value] = hint->variant();
  if (tag == "as_float") return std::bit_cast<int64_t>(value.real());
  return tag == "as_bool" ? static_cast<int64_t>(value.boolean()) : value.integer();
}

const Syntax& Symbols::syntaxOf(const Json& expression) {
  const std::string& text = expression["expr_str"].string();
  if (const auto found = parsed_.find(text); found != parsed_.end()) return found->second;
  return parsed_.emplace(text, explaining(text, [&] { return parsePython(text); })).first->second;
}

std::optional<Scalar> Symbols::lookUp(const Syntax& syntax) const {
  const std::string* name = symbolName(syntax);
  if (name == nullptr) return std::nullopt;
  const auto found = declared_.find(*name);
  if (found == declared_.end()) throw UserError("nothing defines the symbol {}", *name);
  return found->second;
}

Scalar Symbols::read(const Json& record, Kind kind) {
  const auto& [tag, content] = record.variant();
  if (tag != "as_expr") {
    if (kind == Kind::Float) return Scalar::real(content.real());
    return {kind, kind == Kind::Bool ? static_cast<int64_t>(content.boolean()) : content.integer()};
  }
  const std::string& text = content["expr_str"].string();
  auto found = evaluated_.find(text);
  if (found == evaluated_.end()) {
    const Syntax& syntax = syntaxOf(content);
    const Scalar value = explaining(
        text, [&] { return evaluate(syntax, [&](const Syntax& x) { return lookUp(x); }); });
    found = evaluated_.emplace(text, value).first;
  }
  const Scalar& value = found->second;
  if (kind == Kind::Int) return {kind, explaining(text, [&] { return value.asInteger(); })};
  return {kind, kind == Kind::Bool ? value.asCondition() : value.asFloatBits()};
}

std::vector<std::string> Symbols::unknownsOf(const Json& record) {
  std::vector<std::string> names;
  const Json* expression = record.find("as_expr");
  if (expression == nullptr || evaluated_.contains((*expression)["expr_str"].string()))
    return names;
  walk(syntaxOf(*expression), [&](const Syntax& x) {
    const std::string* name = symbolName(x);
    if (name == nullptr || declared_.contains(*name)) return;
    if (!isSymbolName(*name)) throw UserError("'{}' is not a name for a symbol", *name);
    if (std::ranges::find(names, *name) == names.end()) names.push_back(*name);
  });
  return names;
}

bool Symbols::isSymbol(const Json& record) {
  const Json* expression = record.find("as_expr");
  return expression != nullptr && symbolName(syntaxOf(*expression)) != nullptr;
}

Interval Symbols::recordedRange(const std::string& name) const {
  const Json* record = ranges_.find(name);
  return record != nullptr ? rangeOf(*record) : Interval{};
}

std::optional<Sym> Symbols::solution(const Syntax& syntax, const std::string& unknown,
                                     const Sym& value) const {
  const Sym x = Sym::variable(0, Interval::kHighest);
  const Scalar expression = evaluate(syntax, [&](const Syntax& part) {
    const std::string* name = symbolName(part);
    return name != nullptr && *name == unknown ? Scalar{Kind::Int, x} : lookUp(part);
  });
  const std::optional<Sym> slope = ir::strideOf(expression.value, x);
  if (expression.kind != Kind::Int || !slope || *slope == 0) return std::nullopt;
  return ir::floorDiv(value - (expression.value - *slope * x), *slope);
}

bool Symbols::solve(const Json& record, const Sym& value) {
  const std::vector<std::string> unknowns = unknownsOf(record);
  if (unknowns.size() != 1) return false;
  const std::optional<Sym> found = solution(syntaxOf(record["as_expr"]), unknowns[0], value);
  if (found) declared_.emplace(unknowns[0], Scalar{Kind::Int, *found});
  return found.has_value();
}

void Symbols::declareInput(const Json& record, Kind kind, bool isSize) {
  const std::vector<std::string> unknowns = unknownsOf(record);
  for (const std::string& name : unknowns) {
    const std::optional<int64_t> example = hintOf(record);
    if (kind != Kind::Int) {
      const Interval range = kind == Kind::Bool ? Interval{0, 1} : Interval{};
      declared_.emplace(name, Scalar{kind == Kind::Bool ? Kind::Int : kind,
                                     Sym::symbol(name, range, example.value_or(0))});
      continue;
    }
    const Json* recorded = ranges_.find(name);
    const Json* least = recorded != nullptr ? recorded->find("min_val") : nullptr;
    mayBeAutomatic_ = mayBeAutomatic_ || !isSize || least == nullptr || least->integer() >= 2;
    Interval range = recordedRange(name);
    if (isSize) range.min = std::max<int64_t>(range.min, 0);
    if (range.min > range.max) throw UserError("the size {} is negative", name);
    int64_t hint = kPlausibleSize;
    if (example && unknowns.size() == 1) {
      hint = solution(syntaxOf(record["as_expr"]), name, *example).value_or(hint).hint();
    }
    declared_.emplace(
        name, Scalar{kind, Sym::symbol(name, range, std::clamp(hint, range.min, range.max))});
  }
}

Sym Symbols::declareUnbacked(const std::string& name, Kind kind, Interval range) {
  const Interval recorded = kind == Kind::Int ? recordedRange(name) : Interval{};
  const int64_t likely = kind == Kind::Float
                             ? std::bit_cast<int64_t>(1.0)
                             : std::clamp(kPlausibleSize, recorded.min, recorded.max);
  Sym symbol = Sym::symbol(name, range, std::clamp(likely, range.min, range.max));
  // sympy knows a bool as an integer that it compares with 1.
  declared_.emplace(name, Scalar{kind == Kind::Bool ? Kind::Int : kind, symbol});
  return symbol;
}

std::vector<std::pair<Sym, Interval>> Symbols::derivedRanges() const {
  std::vector<std::pair<Sym, Interval>> ranges;
  for (const Json::Member& member : ranges_.object()) {
    const std::string& text = member.first;
    const Syntax syntax = explaining(text, [&] { return parsePython(text); });
    bool isDeclared = true;
    walk(syntax, [&](const Syntax& x) {
      if (x.kind == Syntax::Kind::Name && isSymbolName(x.text) && !declared_.contains(x.text)) {
        isDeclared = false;
      }
    });
    if (syntax.kind == Syntax::Kind::Name || !isDeclared) continue;
    const auto variable = [&](const Syntax& x) -> std::optional<Scalar> {
      const auto found = declared_.find(x.text);
      return found != declared_.end() ? std::optional(found->second) : std::nullopt;
    };
    ranges.emplace_back(explaining(text, [&] { return evaluate(syntax, variable).asInteger(); }),
                        rangeOf(member.second));
  }
  return ranges;
}

}  // namespace aotc::exporter
