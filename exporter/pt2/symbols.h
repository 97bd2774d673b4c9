// The symbols of one archive, and the sympy expressions over them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "exporter/pt2/json.h"
#include "exporter/pt2/scalar.h"
#include "ir/sym.h"

namespace aotc::exporter {

/// Functions take the archive's SymInt, SymBool and SymFloat records. A symbol has to be declared
/// before an expression that uses it is read.
class Symbols {
 public:
  /// `ranges` is the archive's `range_constraints`, and outlives this.
  explicit Symbols(const Json& ranges) : ranges_(ranges) {}

  Scalar read(const Json& record, Scalar::Kind kind);
  ir::Sym readInteger(const Json& record) { return read(record, Scalar::Kind::Int).value; }

  /// The names of the undeclared symbols that `record` uses.
  std::vector<std::string> unknownsOf(const Json& record);
  /// Whether `record` is one symbol and nothing more.
  bool isSymbol(const Json& record);

  /// Declares the unknowns of a size, or of a scalar, that the caller supplies. They get their
  /// recorded ranges.
  void declareInput(const Json& record, Scalar::Kind kind, bool isSize);
  /// Declares a symbol that is computed from data. Its recorded range is what assertions in the
  /// graph are there to check, so it gets only `range`, which holds by construction.
  ir::Sym declareUnbacked(const std::string& name, Scalar::Kind kind, ir::Interval range);
  /// Makes the only unknown of `record` stand for whatever gives `record` this `value`, rounded
  /// down. False, with no effect, unless `record` is linear in exactly one unknown.
  bool solve(const Json& record, const ir::Sym& value);

  /// The recorded ranges of expressions over declared symbols, such as "2*s0 + 1".
  std::vector<std::pair<ir::Sym, ir::Interval>> derivedRanges() const;

  /// Whether an input's symbol may come from `Dim.AUTO` or `Dim.DYNAMIC`, on which tracing may make
  /// any assumption. These have a minimum of 2 or more. On a named `Dim` it may make none.
  bool mayBeAutomatic() const { return mayBeAutomatic_; }

 private:
  const Syntax& syntaxOf(const Json& expression);
  ir::Interval recordedRange(const std::string& name) const;
  std::optional<ir::Sym> solution(const Syntax& syntax, const std::string& unknown,
                                  const ir::Sym& value) const;
  std::optional<Scalar> lookUp(const Syntax& syntax) const;

  const Json& ranges_;
  bool mayBeAutomatic_ = false;
  std::map<std::string, Scalar> declared_;
  std::unordered_map<std::string, Syntax> parsed_;
  std::unordered_map<std::string, Scalar> evaluated_;
};

/// The example's value of a SymInt record, if there is one.
std::optional<int64_t> hintOf(const Json& record);

}  // namespace aotc::exporter
