#include "lowering/schedule/input_sizes.h"

#include <algorithm>

#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// A number that the caller gave, and what export called it.
struct Given {
  std::string what;
  /// A symbol with no range, so that no check on it is simplified away.
  Sym actual;
  Sym expected;
};

class Binder {
 public:
  explicit Binder(Region& region) : region_(region) {}

  /// Solves for the one symbol that is still unknown, if it can, and checks the relation.
  bool bind(const Given& given) {
    std::vector<Sym> unknown;
    collectSymbols(given.expected, unknown);
    std::erase_if(unknown,
                  [&](const Sym& symbol) { return std::ranges::count(bound_, symbol) > 0; });
    if (unknown.size() > 1 || (unknown.size() == 1 && !solve(given, unknown[0]))) return false;
    if (unknown.empty() || unknown[0] != given.expected) {
      guard(equal(given.actual, given.expected),
            fmt::format("{} is {{0}}, but must be {}, which is {{1}}", given.what,
                        given.expected.str()),
            given.actual, given.expected);
    }
    return true;
  }

 private:
  bool solve(const Given& given, const Sym& symbol) {
    const auto valueAt = [&](int64_t x) {
      return given.expected.rewrite([&](const ir::Atom& atom) {
        return atom.hash == symbol.atom()->hash ? std::optional<Sym>(x) : std::nullopt;
      });
    };
    const Sym base = valueAt(0);
    const Sym slope = valueAt(1) - base;
    if (!slope.constant() || slope * symbol + base != given.expected) return false;
    const Sym value = floorDiv(given.actual - base, slope);
    const ir::Interval range = symbol.bounds();
    const bool rises = slope.hint() > 0;
    if (range.min != ir::Interval::kLowest) {
      guard(lessEqual(range.min, value), limit(given, rises), given.actual,
            slope * range.min + base);
    }
    if (range.max != ir::Interval::kHighest) {
      guard(lessEqual(value, range.max), limit(given, !rises), given.actual,
            slope * range.max + base);
    }
    region_.prologue.push_back({Define{symbol, value}});
    bound_.push_back(symbol);
    return true;
  }

  static std::string limit(const Given& given, bool lower) {
    return fmt::format("{} is {{0}}, but must be at {} {{1}}", given.what,
                       lower ? "least" : "most");
  }

  void guard(const Sym& holds, std::string message, const Sym& first, const Sym& second) {
    if (holds == 1) return;
    region_.prologue.push_back(
        {Assert{holds, static_cast<int>(region_.sites.size()), first, second}});
    region_.sites.push_back({std::move(message), -1, true});
  }

  Region& region_;
  std::vector<Sym> bound_;
};

}  // namespace

void bindInputSizes(const Graph& graph, Region& region) {
  std::vector<Given> pending;
  int position = 0;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ir::Input& input = graph.inputs[i];
    if (input.role != ir::Role::Argument) continue;
    const Value value = graph.body.parameters[i];
    const Shape& shape = graph[value].shape;
    if (input.scalar) {
      const Sym actual = Sym::symbol(fmt::format("input{}", position), {}, input.scalar->hint());
      region.prologue.push_back({ReadScalar{actual, {value, position}, graph[value].dtype, true}});
      pending.push_back({fmt::format("input '{}'", input.name), actual, *input.scalar});
    }
    for (int d = 0; d < std::ssize(shape); ++d) {
      // The loader checks the fixed sizes.
      if (shape[d].constant()) continue;
      const Sym actual =
          Sym::symbol(fmt::format("input{}_size{}", position, d), {}, shape[d].hint());
      region.prologue.push_back({ReadSize{actual, position, d}});
      pending.push_back(
          {fmt::format("dimension {} of input '{}'", d, input.name), actual, shape[d]});
    }
    ++position;
  }
  Binder binder(region);
  while (!pending.empty()) {
    if (std::erase_if(pending, [&](const Given& given) { return binder.bind(given); }) > 0)
      continue;
    throw UserError(
        "{} is {}, and no other input says what its symbols are\n"
        "  help: give that dimension a Dim of its own, then export again",
        pending[0].what, pending[0].expected.str());
  }
}

}  // namespace aotc::lowering
