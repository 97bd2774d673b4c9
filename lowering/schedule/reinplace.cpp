#include "lowering/schedule/reinplace.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/offers.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

class Reinplacer {
 public:
  Reinplacer(const Graph& graph, const Region& region) : graph_(graph), region_(region) {
    for (int at = 0; at < std::ssize(region.nodes); ++at) {
      forEachOperand(*region.nodes[at], [&](Value operand) { lastRead_[operand.id] = at; });
      for (const Sym& symbol : region.nodes[at]->binds) binders_[symbol.hash()] = at;
      for (const Value result : region.nodes[at]->results) producers_[result.id] = at;
    }
    studyRegions();
    const auto end = static_cast<int>(region.nodes.size());
    for (const Placement& given : region.given) foreign_.insert(given.tensor.id);
    for (const Placement& wanted : region.wanted) {
      lastRead_[wanted.tensor.id] = end;
      wanted_.insert(wanted.tensor.id);
    }
    for (const ir::Update& update : region.updates) {
      lastRead_[update.contents.id] = end;
      bindFor(update.contents, update.input, 0, false);
    }
  }

  Sharing run() {
    for (int at = 0; at < std::ssize(region_.nodes); ++at) {
      const Node& node = *region_.nodes[at];
      if (node.is<prim::Loop>()) {
        startLoop(node, at);
      } else if (node.is<prim::EndLoop>()) {
        endLoop(node, at);
      } else if (node.is<prim::Else>()) {
        leaveFirstBranch(node, at);
      } else if (node.is<prim::Foreign>() && !isOffer(node)) {
        considerCall(node, at);
      } else if (node.results.size() == 1 && !hasEffects(node)) {
        consider(node, at);
      }
      for (const Value result : node.results) {
        // Memory that goes to the caller holds one result, and nothing after it.
        if (wanted_.contains(result.id)) foreign_.insert(sharing_.owner(result).id);
      }
    }
    return std::move(sharing_);
  }

 private:
  /// A loop reads an older tensor until it ends, and updates what it carries as a call does an
  /// input.
  void studyRegions() {
    struct Loop {
      int start;
      int test;
      std::vector<Value> older;
    };
    std::vector<Loop> open;
    std::vector<int> branches;
    for (int at = 0; at < std::ssize(region_.nodes); ++at) {
      const Node& node = *region_.nodes[at];
      forEachOperand(node, [&](Value operand) {
        const auto outermost = std::ranges::upper_bound(open, madeAt(operand), {}, &Loop::start);
        if (outermost != open.end()) outermost->older.push_back(operand);
      });
      if (node.is<prim::If>()) branches.push_back(at);
      if (node.is<prim::Else>()) branches_[at].start = std::exchange(branches.back(), at);
      if (node.is<prim::EndIf>()) {
        branches_[branches.back()].end = at;
        branches.pop_back();
      }
      if (node.is<prim::Loop>()) open.push_back({at});
      if (node.is<prim::While>()) open.back().test = at;
      if (!node.is<prim::EndLoop>()) continue;
      const Loop& loop = open.back();
      for (const Value value : loop.older) lastRead_[value.id] = std::max(lastRead(value), at);
      const std::vector<Value>& carried = carried_[at] = region_.nodes[loop.start]->results;
      const std::vector<Value>& next = node.as<prim::EndLoop>().values;
      for (size_t i = 0; i < carried.size(); ++i) bindFor(next[i], carried[i], loop.test, true);
      open.pop_back();
    }
  }

  /// Whether `heir`, a result of a marker, can take the place of `values[i]` with no copy.
  bool mayInherit(Value heir, const std::vector<Value>& values, size_t i, int at) const {
    const Value owner = sharing_.owner(values[i]);
    const auto isThere = [&](Value other) { return sharing_.owner(other) == owner; };
    return mayUse(owner, heir) && lastRead(owner) <= at && sameLayout(values[i], heir) &&
           !isUnlikeReturned(heir, owner) && std::ranges::count_if(values, isThere) == 1;
  }

  /// The host makes an operator's result the output only as the operator gives it.
  bool isUnlikeReturned(Value tensor, Value owner) const {
    return returned_.contains(owner.id) && !sameLayout(tensor, owner);
  }

  /// A loop carries a value where that lies, unless it is read again.
  void startLoop(const Node& node, int at) {
    const std::vector<Value>& values = node.as<prim::Loop>().values;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value carried = node.results[i];
      if (mayInherit(carried, values, i, at)) share(carried, sharing_.owner(values[i]));
      if (foreign_.insert(sharing_.owner(carried).id).second) reservers_.insert(carried.id);
    }
  }

  void endLoop(const Node& node, int at) {
    for (size_t i = 0; i < node.results.size(); ++i) {
      const Value carried = carried_.at(at)[i];
      share(node.results[i], sharing_.owner(carried));
      if (reservers_.contains(carried.id)) foreign_.erase(sharing_.owner(carried).id);
    }
  }

  /// An older tensor that the first branch passes on stays where it is, and the other branch's
  /// value is copied over it.
  void leaveFirstBranch(const Node& node, int at) {
    const std::vector<Value>& values = node.as<prim::Else>().values;
    const std::vector<Value>& results = region_.nodes[branches_.at(at).end]->results;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value owner = sharing_.owner(values[i]);
      if (madeAt(values[i]) < branches_.at(at).start && !foreign_.contains(owner.id) &&
          !returned_.contains(owner.id) && mayInherit(results[i], values, i, at)) {
        share(results[i], owner);
      }
    }
  }

  /// -1 for a tensor that exists beforehand.
  int madeAt(Value tensor) const {
    const auto found = producers_.find(tensor.id);
    return found == producers_.end() ? -1 : found->second;
  }

  /// Lets `last`, and what leads to it from the node `first` on, be made in the memory of `home`.
  void bindFor(Value last, Value home, int first, bool entersLoops) {
    for (std::optional link = last; link && madeAt(*link) >= first; link = predecessor(*link)) {
      destinations_.emplace(link->id, home);
      if (!entersLoops && region_.nodes[madeAt(*link)]->is<prim::EndLoop>()) break;
    }
  }

  /// The owner of the memory that the tensor is bound for, if any.
  Value homeOf(Value tensor) const {
    const auto found = destinations_.find(tensor.id);
    return found == destinations_.end() ? Value{} : sharing_.owner(found->second);
  }

  bool mayUse(Value owner, Value tensor) const {
    return owner == homeOf(tensor) || !foreign_.contains(owner.id);
  }

  /// The tensor that a copy leaves just as it lies.
  std::optional<Value> copied(const Node& node) const {
    if (!node.is<prim::Compute>() || bodyOf(node)->op != Op::Load) return std::nullopt;
    const Value source = bodyOf(node)->source;
    const ir::Tensor& result = graph_[node.results[0]];
    const bool same = bytesOf(graph_[source]) == bytesOf(result) &&
                      offsetOf(graph_, bodyOf(node)) == offsetOf(result, indexOver(result.shape));
    return same ? std::optional(source) : std::nullopt;
  }

  /// The tensor whose memory this one would best continue in.
  std::optional<Value> predecessor(Value tensor) const {
    const Node& node = *region_.nodes[madeAt(tensor)];
    for (const Node& fill : foreign::fillsOf(node)) {
      if (fill.results[0] == tensor) return copied(fill);
    }
    const size_t which = std::ranges::find(node.results, tensor) - node.results.begin();
    if (node.is<prim::EndLoop>()) return carried_.at(madeAt(tensor))[which];
    if (node.is<prim::Loop>()) return node.as<prim::Loop>().values[which];
    return node.is<prim::Scatter>() ? node.as<prim::Scatter>().base : copied(node);
  }

  bool sameLayout(Value a, Value b) const {
    const Index index = indexOver(graph_[a].shape);
    return graph_[a].shape == graph_[b].shape && graph_[a].dtype == graph_[b].dtype &&
           offsetOf(graph_[a], index) == offsetOf(graph_[b], index);
  }

  /// Whether, as it overwrites the memory of `owner`, the node reads only what it is about to
  /// replace, or leaves alone.
  bool readsOnlyItsOwn(const Node& node, Value owner) const {
    const ir::Tensor& result = graph_[node.results[0]];
    const auto* scatter = node.getIf<prim::Scatter>();
    const Expr place = scatter != nullptr
                           ? scatter->target
                           : loadOf(graph_, node.results[0], indexOver(result.shape));
    const bool once = place->op == Op::Load && (scatter == nullptr || scatter->distinct);
    bool safe = true;
    const auto inspect = [&](const Expr& root) {
      visit(root, [&](const Expr& x) {
        if (x->op != Op::Load || sharing_.owner(x->source) != owner) return;
        if (scatter != nullptr && x->source == scatter->base && areDisjoint(x, place)) return;
        safe = safe && once && offsetOf(graph_, x) == offsetOf(graph_, place);
      });
    };
    inspect(scatter != nullptr ? scatter->value : bodyOf(node));
    for (Expr x = place; x->op == Op::Let; x = Expr(x->operands[1])) inspect(x->operands[0]);
    return safe;
  }

  void consider(const Node& node, int at) {
    const Value result = node.results[0];
    const Value home = homeOf(result);
    const auto mayLieIn = [&](Value owner) {
      return mayUse(owner, result) &&
             !(wanted_.contains(result.id) && isUnlikeReturned(result, owner));
    };
    const auto mayOverwrite = [&](Value owner) {
      return mayLieIn(owner) && lastRead(owner) <= at && readsOnlyItsOwn(node, owner);
    };

    const std::optional<Value> source = copied(node);
    // An output is requested at its first write, and its shape has to be known by then.
    const bool tooEarly =
        source && wanted_.contains(result.id) && !sizesExistBy(result, sharing_.owner(*source));
    if (source && !tooEarly && mayLieIn(sharing_.owner(*source))) {
      sharing_.sources[result.id] = *source;
      share(result, sharing_.owner(*source));
    } else if (node.is<prim::Scatter>()) {
      const Value base = node.as<prim::Scatter>().base;
      if (sameLayout(base, result) && mayOverwrite(sharing_.owner(base)))
        share(result, sharing_.owner(base));
    } else if (node.is<prim::Compute>() && home != Value{} && sameLayout(home, result) &&
               mayOverwrite(home)) {
      share(result, home);
    }
  }

  /// A base is written where it lies unless something reads the old contents later, the call's
  /// other operands included. An input that is to be updated has no other use for its memory by
  /// then.
  void considerCall(const Node& node, int at) {
    const std::vector<Node> fills = foreign::fillsOf(node);
    for (size_t i = 0; i + fills.size() < node.results.size(); ++i)
      returned_.insert(node.results[i].id);
    std::unordered_set<int> taken;
    for (const foreign::Operand& operand : node.as<foreign::Call>().operands) {
      if (operand.base < 0) taken.insert(sharing_.owner(operand.storage).id);
    }
    for (const Node& fill : fills) {
      const std::optional<Value> source = copied(fill);
      if (!source) continue;
      const Value result = fill.results[0];
      const Value owner = sharing_.owner(*source);
      const bool isFree = mayUse(owner, result) ||
                          std::ranges::count(region_.updates, owner, &ir::Update::input) > 0;
      if (isFree && lastRead(owner) <= at && taken.insert(owner.id).second) share(result, owner);
    }
  }

  bool sizesExistBy(Value tensor, Value owner) const {
    std::vector<Sym> symbols;
    for (const Sym& size : graph_[tensor].shape) collectSymbols(size, symbols);
    return std::ranges::all_of(symbols, [&](const Sym& symbol) {
      const auto found = binders_.find(symbol.hash());
      return found == binders_.end() || found->second <= madeAt(owner);
    });
  }

  int lastRead(Value owner) const {
    const auto found = lastRead_.find(owner.id);
    return found == lastRead_.end() ? -1 : found->second;
  }

  void share(Value tensor, Value owner) {
    sharing_.owners[tensor.id] = owner;
    lastRead_[owner.id] = std::max(lastRead(owner), lastRead(tensor));
  }

  const Graph& graph_;
  const Region& region_;
  Sharing sharing_;
  /// By value id, a position among the nodes.
  std::unordered_map<int, int> producers_;
  /// By the position of a loop's end, the results of its start.
  std::unordered_map<int, std::vector<Value>> carried_;
  /// The carried tensors that have made their memory foreign, for as long as their loops last.
  std::unordered_set<int> reservers_;
  struct Branches {
    int start = 0;
    int end = 0;
  };
  /// By the position of the marker between two branches, those of the markers around them.
  std::unordered_map<int, Branches> branches_;
  /// For an owner, this covers every tensor that has shared its memory so far.
  std::unordered_map<int, int> lastRead_;
  /// Owners of memory that belongs to the caller, to the weights or to an open loop.
  std::unordered_set<int> foreign_;
  std::unordered_set<int> wanted_;
  /// The tensors that foreign operators return.
  std::unordered_set<int> returned_;
  /// The position of the node that gives each symbol its value, if any does.
  std::unordered_map<ir::Hash, int, ir::ByHash> binders_;
  /// For each tensor on the way to an update, the input that it is bound for.
  std::unordered_map<int, Value> destinations_;
};

}  // namespace

Sharing reinplace(const Graph& graph, const Region& region) {
  return Reinplacer(graph, region).run();
}

}  // namespace aotc::lowering
