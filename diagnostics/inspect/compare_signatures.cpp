// Every call that the old entry point took has to be taken, and has to give outputs of the same
// kind. The new one's symbols are solved in terms of the old one's, as its code solves them from
// the inputs. Each of its conditions can then be tested over the old one's calls.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "diagnostics/inspect/accepted_sizes.h"
#include "diagnostics/inspect/compatibility.h"
#include "diagnostics/inspect/wording.h"
#include "lowering/prims.h"

namespace aotc::diagnostics::inspect {
namespace {

using format::Port;
using ir::Sym;
using Json = nlohmann::json;
using Ports = google::protobuf::RepeatedPtrField<Port>;

std::string describeRange(ir::Interval range) {
  const auto [min, max] = range;
  if (min == max) return std::to_string(min);
  if (min == INT64_MIN) return max == INT64_MAX ? "anything" : fmt::format("at most {}", max);
  return max == INT64_MAX ? fmt::format("at least {}", min) : fmt::format("{} to {}", min, max);
}

ir::Interval rangeOf(const format::Dimension& size) { return {size.min(), size.max()}; }

Sym isWithin(const Sym& x, ir::Interval range) {
  return both(range.min == INT64_MIN ? 1 : lessEqual(range.min, x),
              range.max == INT64_MAX ? 1 : lessEqual(x, range.max));
}

/// Leaves out the dimensions of size 1, which may stand anywhere.
std::vector<int> layoutOf(const Port& port, const Port& like) {
  std::vector<int> order(port.order().begin(), port.order().end());
  std::erase_if(order,
                [&](int d) { return d < 0 || d >= like.shape_size() || like.shape(d).max() <= 1; });
  return order;
}

/// Whether one node of a tree spec has the containers of another, perhaps with more at their ends.
bool extends(const Json& fresh, const Json& old, int depth = 0) {
  constexpr int kDeepest = 256;
  if (!fresh.is_object() || !old.is_object() || depth > kDeepest) return false;
  const Json children = fresh.value("children_spec", Json::array());
  const Json before = old.value("children_spec", Json::array());
  const auto childExtends = [&](const Json& a, const Json& b) { return extends(b, a, depth + 1); };
  return fresh.value("type", Json()) == old.value("type", Json()) &&
         children.size() >= before.size() &&
         std::equal(before.begin(), before.end(), children.begin(), childExtends);
}

Json rootOf(const std::string& spec) {
  Json tree = Json::parse(spec, nullptr, /*allow_exceptions=*/false);
  return tree.is_array() && !tree.empty() ? std::move(tree.back()) : Json();
}

bool extendsTree(const std::string& fresh, const std::string& old) {
  return fresh == old || extends(rootOf(fresh), rootOf(old));
}

/// The names of the arguments that Python takes by position, as a lone keyword may be given too.
std::vector<std::string> positionalOf(const format::Entry& entry, bool withLoneKeyword) {
  const Json tree = rootOf(entry.input_tree());
  const auto countIn = [&](int child) -> size_t {
    const Json::json_pointer path(fmt::format("/children_spec/{}/children_spec", child));
    return tree.contains(path) ? tree.at(path).size() : 0;
  };
  std::vector<std::string> names(entry.argument_names().begin(), entry.argument_names().end());
  names.resize(std::min(names.size(), countIn(0) + (withLoneKeyword && countIn(1) == 1 ? 1 : 0)));
  return names;
}

class Comparison {
 public:
  Comparison(const Routine& fresh, const Routine& old)
      : fresh_(fresh),
        old_(old),
        freshSizes_(fresh),
        oldSizes_(old),
        calls_(oldSizes_.inputSymbols()) {
    for (const format::Guard& guard : old.provenance.guards()) calls_.assume(oldSizes_.of(guard));
  }

  std::vector<std::string> run() {
    compareInputs();
    compareConstants();
    if (causes_.empty()) comparePositions();
    compareRanges();
    compareRelations();
    compareGuards();
    compareOutputs();
    if (causes_.empty() && calls_.hasGuessed()) {
      causes_.push_back(fmt::format(
          "the two state the conditions on the sizes of '{}' differently; a search found no call "
          "that tells them apart, but it could not try all",
          printable(old_.entry->name())));
    }
    return std::move(causes_);
  }

 private:
  /// A size or a scalar that callers give, as each entry point has it.
  struct Given {
    std::string what;
    Sym old;
    Sym fresh;
    ir::Interval oldRange;
    ir::Interval freshRange;
  };

  template <typename... Args>
  void report(fmt::format_string<Args...> format, Args&&... args) {
    std::string cause = fmt::format(format, std::forward<Args>(args)...);
    if (std::ranges::count(causes_, cause) == 0) causes_.push_back(std::move(cause));
  }

  /// Returns the position of the port that answers to an old one, or -1 if none is like it.
  int match(std::string_view role, const Ports& ports, const Port& old, int position) {
    const auto found = std::ranges::find(ports, old.name(), &Port::name);
    if (found == ports.end()) return report("{} '{}' is gone", role, old.name()), -1;
    const auto own = static_cast<int>(found - ports.begin());
    if (own != position)
      report("{} '{}' has moved from position {} to {}", role, old.name(), position, own);
    const bool isAlike = found->kind() == old.kind() && found->shape_size() == old.shape_size() &&
                         found->is_complex() == old.is_complex();
    if (!isAlike || found->dtype() != old.dtype())
      report("{} '{}' was {}, and is now {}", role, old.name(), typeOf(old), typeOf(*found));
    return isAlike ? own : -1;
  }

  void compareInputs() {
    const Ports& inputs = fresh_.entry->inputs();
    for (int i = 0; i < old_.entry->inputs_size(); ++i) {
      const Port& old = old_.entry->inputs(i);
      const int own = match("input", inputs, old, i);
      if (own < 0) continue;
      const Port& port = inputs[own];
      if (port.written() != old.written())
        report("input '{}' is {} written", old.name(), port.written() ? "now" : "no longer");
      for (int d = 0; d < old.shape_size(); ++d) {
        given_.push_back({fmt::format("dimension {} of input '{}'", d, old.name()),
                          oldSizes_.of(old.shape(d)), freshSizes_.of(port.shape(d)),
                          rangeOf(old.shape(d)), rangeOf(port.shape(d))});
      }
      const std::optional<Sym> before = oldSizes_.ofScalar(i);
      const std::optional<Sym> now = freshSizes_.ofScalar(own);
      if (!before || !now || port.dtype() != old.dtype()) continue;
      given_.push_back(
          {fmt::format("input '{}'", old.name()), *before, *now, before->bounds(), now->bounds()});
    }
    for (const Port& port : inputs) {
      if (std::ranges::count(old_.entry->inputs(), port.name(), &Port::name) == 0)
        report("input '{}' is new", port.name());
    }
  }

  void compareConstants() {
    const auto& leaves = fresh_.entry->input_leaves();
    for (const format::Leaf& old : old_.entry->input_leaves()) {
      if (!old.has_constant()) continue;
      const auto leaf = std::ranges::find(leaves, old.name(), &format::Leaf::name);
      if (leaf == leaves.end()) {
        report("the fixed argument '{}' is gone", old.name());
      } else if (leaf->has_constant() && leaf->constant() != old.constant()) {
        report("'{}' was fixed at {}, and now at {}", old.name(), old.constant(), leaf->constant());
      }
    }
  }

  /// Ports leave out fixed arguments, and do not say which were exported as keywords.
  void comparePositions() {
    const std::vector<std::string> before = positionalOf(*old_.entry, /*withLoneKeyword=*/false);
    const std::vector<std::string> now = positionalOf(*fresh_.entry, /*withLoneKeyword=*/true);
    const auto moved = std::ranges::mismatch(before, now).in1;
    if (moved == before.end()) return;
    report("in Python, '{}' can no longer be given at position {}", *moved, moved - before.begin());
  }

  void compareRanges() {
    std::vector<Sym> conditions;
    for (const Given& given : given_) {
      conditions.push_back(isWithin(given.old, given.freshRange));
      if (!calls_.findCounterexample(conditions.back())) continue;
      report("{} was {}, and must now be {}", given.what, describeRange(given.oldRange),
             describeRange(given.freshRange));
    }
    for (const Sym& condition : conditions) calls_.assume(condition);
  }

  /// In the old entry point's symbols. Null if it has one that the inputs have not determined.
  std::optional<Sym> translated(const Sym& fresh) const {
    if (!unknownsOf(fresh).empty()) return std::nullopt;
    // Symbols with one name count as equal, so an old one would not replace its new namesake, whose
    // range may differ. Other names come in between.
    const auto rename = [](const ir::Atom& atom) {
      return Sym::symbol("'" + atom.name, atom.range, atom.hint);
    };
    return fresh.rewrite(rename).rewrite(
        [&](const ir::Atom& atom) { return solved_.at(atom.name.substr(1)); });
  }

  std::vector<Sym> unknownsOf(const Sym& fresh) const {
    std::vector<Sym> symbols;
    lowering::collectSymbols(fresh, symbols);
    std::erase_if(symbols,
                  [&](const Sym& symbol) { return solved_.contains(symbol.atom()->name); });
    return symbols;
  }

  /// Solves for its one unknown symbol, if it is linear in that. Returns whether none is left.
  bool solve(const Given& given) {
    const std::vector<Sym> unknowns = unknownsOf(given.fresh);
    if (unknowns.size() != 1) return unknowns.empty();
    const std::string& name = unknowns[0].atom()->name;
    const Sym base = valueAt(given.fresh, {{name, 0}});
    const Sym slope = valueAt(given.fresh, {{name, 1}}) - base;
    if (!slope.constant() || slope * unknowns[0] + base != given.fresh) return false;
    solved_[name] = floorDiv(given.old - translated(base).value(), slope);
    return true;
  }

  void compareRelations() {
    // `compareRanges` has dealt with fixed sizes.
    std::vector<Given> pending = given_;
    std::erase_if(pending, [](const Given& given) { return given.fresh.constant().has_value(); });
    const auto compare = [&](const Given& given) {
      if (!solve(given)) return false;
      const auto twin = std::ranges::find(given_, given.fresh, &Given::fresh);
      require(equal(given.old, translated(given.fresh).value()),
              twin->what != given.what
                  ? fmt::format("{} must now equal {}", given.what, twin->what)
                  : fmt::format("{} must now be {}", given.what, given.fresh.str()));
      return true;
    };
    for (bool advances = true; advances;) advances = std::erase_if(pending, compare) > 0;
  }

  void compareGuards() {
    for (const format::Guard& guard : fresh_.provenance.guards()) {
      if (const std::optional<Sym> condition = translated(freshSizes_.of(guard)))
        require(*condition, fmt::format("there is a new guard, \"{}\"", guard.message()));
    }
  }

  /// What is compared afterward holds for the calls that meet it.
  void require(const Sym& condition, const std::string& cause) {
    if (const std::optional<Assignment> call = calls_.findCounterexample(condition))
      report("{}, which refuses {}", cause, describeCall(*call));
    calls_.assume(condition);
  }

  /// Such as "x=3x16 y=4".
  std::string describeCall(const Assignment& call) const {
    std::vector<std::string> inputs;
    for (int i = 0; i < old_.entry->inputs_size(); ++i) {
      const Port& port = old_.entry->inputs(i);
      std::vector<std::string> sizes;
      for (const format::Dimension& size : port.shape())
        sizes.push_back(valueAt(oldSizes_.of(size), call).str());
      if (const std::optional<Sym> scalar = oldSizes_.ofScalar(i);
          scalar && port.dtype() != format::FLOAT64) {
        sizes = {valueAt(*scalar, call).str()};
      }
      if (!sizes.empty())
        inputs.push_back(fmt::format("{}={}", port.name(), fmt::join(sizes, "x")));
    }
    return inputs.empty() ? "some values" : fmt::format("{}", fmt::join(inputs, " "));
  }

  void compareOutputs() {
    const size_t known = causes_.size();
    for (int i = 0; i < old_.entry->outputs_size(); ++i) {
      const Port& old = old_.entry->outputs(i);
      const int own = match("output", fresh_.entry->outputs(), old, i);
      if (own < 0) continue;
      const Port& port = fresh_.entry->outputs(own);
      for (int d = 0; d < old.shape_size(); ++d) {
        compareOutputSize(fmt::format("dimension {} of output '{}'", d, old.name()), port.shape(d),
                          old.shape(d));
      }
      if (layoutOf(port, old) == layoutOf(old, old)) continue;
      report("the dimensions of output '{}' lay in memory in the order [{}], and now in [{}]",
             old.name(), fmt::join(old.order(), ", "), fmt::join(port.order(), ", "));
    }
    if (causes_.size() == known &&
        !extendsTree(fresh_.entry->output_tree(), old_.entry->output_tree())) {
      report("in Python, the outputs come in other containers");
    }
  }

  void compareOutputSize(const std::string& what, const format::Dimension& fresh,
                         const format::Dimension& old) {
    const Sym before = oldSizes_.of(old);
    const Sym now = freshSizes_.of(fresh);
    if (oldSizes_.dependsOnData(before)) {
      // The limit of such a size may follow from those of the inputs, and widen with them.
      return;
    }
    if (freshSizes_.dependsOnData(now)) return report("{} now depends on data", what);
    const std::optional<Sym> size = translated(now);
    const auto call = size ? calls_.findCounterexample(equal(*size, before)) : std::nullopt;
    if (!call) return;
    const bool areFixed = before.constant() && size->constant();
    report("{} was {}, and is now {}{}", what, valueAt(before, *call).str(),
           valueAt(*size, *call).str(), areFixed ? "" : ", for " + describeCall(*call));
  }

  const Routine& fresh_;
  const Routine& old_;
  Sizes freshSizes_;
  Sizes oldSizes_;
  /// Of the old entry point.
  AcceptedSizes calls_;
  std::vector<Given> given_;
  /// The new entry point's symbols, by name.
  std::map<std::string, Sym> solved_;
  std::vector<std::string> causes_;
};

}  // namespace

std::vector<std::string> compareSignatures(const Routine& fresh, const Routine& old) {
  return Comparison(fresh, old).run();
}

}  // namespace aotc::diagnostics::inspect
