// Reasoning about the sizes of the calls that an entry point takes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/inspect/subject.h"
#include "ir/sym.h"

namespace aotc::diagnostics::inspect {

/// A number for each of some symbols, by name.
using Assignment = std::map<std::string, int64_t>;

/// `x` with those symbols replaced.
ir::Sym valueAt(const ir::Sym& x, const Assignment& assignment);

/// Such as "s0 >= 1" or "s0 != s1". Null unless it is one comparison.
std::optional<std::string> asComparison(const ir::Sym& condition);

/// An entry point's size expressions, parsed. Throws UserError if one is malformed.
class Sizes {
 public:
  explicit Sizes(const Routine& routine);

  ir::Sym of(std::string_view expression) const;
  ir::Sym of(const format::Dimension& dimension) const;
  /// Null unless that input is a Python scalar.
  std::optional<ir::Sym> ofScalar(int input) const;
  ir::Sym of(const format::Guard& guard) const;
  /// Those that the inputs determine. Any other depends on data.
  const std::vector<ir::Sym>& inputSymbols() const { return inputSymbols_; }
  bool dependsOnData(const ir::Sym& size) const;

 private:
  const Routine& routine_;
  std::vector<ir::Sym> symbols_;
  std::vector<ir::Sym> inputSymbols_;
};

/// The values of some symbols that are within their ranges and meet some conditions.
class AcceptedSizes {
 public:
  explicit AcceptedSizes(std::vector<ir::Sym> symbols) : symbols_(std::move(symbols)) {}

  void assume(const ir::Sym& condition);

  /// Values among them for which the condition fails. Unless it can prove that there are none, it
  /// searches: through all values if they are few, and otherwise through likely ones.
  std::optional<Assignment> findCounterexample(const ir::Sym& condition);

  /// Whether a search of only the likely values has come up empty.
  bool hasGuessed() const { return hasGuessed_; }

 private:
  std::vector<ir::Sym> symbols_;
  std::vector<ir::Sym> assumed_;
  bool hasGuessed_ = false;
};

}  // namespace aotc::diagnostics::inspect
