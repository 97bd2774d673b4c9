#include "lowering/reinplace.h"

#include <algorithm>
#include <unordered_set>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

class Reinplacer {
 public:
  Reinplacer(const Graph& graph, const Region& region) : graph_(graph), region_(region) {
    for (int at = 0; at < std::ssize(region.nodes); ++at) {
      forEachOperand(*region.nodes[at], [&](Value operand) { lastRead_[operand.id] = at; });
      for (const Value result : region.nodes[at]->results) producers_[result.id] = region.nodes[at];
    }
    const auto end = static_cast<int>(region.nodes.size());
    for (const Placement& given : region.given) foreign_.insert(given.tensor.id);
    for (const Placement& wanted : region.wanted) {
      lastRead_[wanted.tensor.id] = end;
      wanted_.insert(wanted.tensor.id);
    }
    for (const ir::Update& update : region.updates) {
      lastRead_[update.contents.id] = end;
      for (std::optional link = update.contents; link; link = predecessor(*link)) {
        destinations_.emplace(link->id, update.input);
      }
    }
  }

  Sharing run() {
    for (int at = 0; at < std::ssize(region_.nodes); ++at) {
      const Node& node = *region_.nodes[at];
      if (node.results.size() == 1) consider(node, at);
    }
    return std::move(sharing_);
  }

 private:
  /// The tensor that a copy leaves just as it lies.
  std::optional<Value> copied(const Node& node) const {
    if (node.op != prim::kCompute || bodyOf(node)->op != Op::Load) return std::nullopt;
    const Value source = bodyOf(node)->source;
    const ir::Tensor& result = graph_[node.results[0]];
    const bool same = bytesOf(graph_[source]) == bytesOf(result) &&
                      offsetOf(graph_, bodyOf(node)) == offsetOf(result, indexOver(result.shape));
    return same ? std::optional(source) : std::nullopt;
  }

  /// The tensor whose memory this one would best continue in.
  std::optional<Value> predecessor(Value tensor) const {
    const auto found = producers_.find(tensor.id);
    if (found == producers_.end()) return std::nullopt;
    const Node& node = *found->second;
    const std::optional<Value> source =
        node.op == prim::kScatter ? node.arg("base").get<Value>() : copied(node);
    return source && producers_.contains(source->id) ? source : std::nullopt;
  }

  bool sameLayout(Value a, Value b) const {
    const Index index = indexOver(graph_[a].shape);
    return graph_[a].shape == graph_[b].shape && graph_[a].dtype == graph_[b].dtype &&
           offsetOf(graph_[a], index) == offsetOf(graph_[b], index);
  }

  /// Whether, as it overwrites the memory of `owner`, the node reads only what it is about to
  /// replace.
  bool readsOnlyItsOwn(const Node& node, Value owner) const {
    const ir::Tensor& result = graph_[node.results[0]];
    const bool scatters = node.op == prim::kScatter;
    const Expr place = scatters ? node.arg("target").get<Expr>()
                                : loadOf(graph_, node.results[0], indexOver(result.shape));
    const bool once = place->op == Op::Load && (!scatters || node.arg("distinct").get<bool>());
    bool safe = true;
    const auto inspect = [&](const Expr& root) {
      visit(root, [&](const Expr& x) {
        if (x->op != Op::Load || sharing_.owner(x->source) != owner) return;
        safe = safe && once && offsetOf(graph_, x) == offsetOf(graph_, place);
      });
    };
    inspect(node.arg(scatters ? "value" : "body").get<Expr>());
    for (Expr x = place; x->op == Op::Let; x = Expr(x->operands[1])) inspect(x->operands[0]);
    return safe;
  }

  void consider(const Node& node, int at) {
    const Value result = node.results[0];
    const auto destination = destinations_.find(result.id);
    const Value home = destination == destinations_.end() ? Value{} : destination->second;
    const auto mayUse = [&](Value owner) { return owner == home || !foreign_.contains(owner.id); };
    const auto mayOverwrite = [&](Value owner) {
      return mayUse(owner) && lastRead(owner) <= at && readsOnlyItsOwn(node, owner);
    };

    const std::optional<Value> source = copied(node);
    if (source && mayUse(sharing_.owner(*source))) {
      sharing_.sources[result.id] = *source;
      share(result, sharing_.owner(*source));
    } else if (node.op == prim::kScatter) {
      const Value base = node.arg("base").get<Value>();
      if (sameLayout(base, result) && mayOverwrite(sharing_.owner(base)))
        share(result, sharing_.owner(base));
    } else if (node.op == prim::kCompute && home != Value{} && sameLayout(home, result) &&
               mayOverwrite(home)) {
      share(result, home);
    }
    // Memory that goes to the caller holds one result, and nothing after it.
    if (wanted_.contains(result.id)) foreign_.insert(sharing_.owner(result).id);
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
  std::unordered_map<int, const Node*> producers_;
  /// For an owner, this covers every tensor that has shared its memory so far.
  std::unordered_map<int, int> lastRead_;
  /// Owners of memory that belongs to the caller or to the weights.
  std::unordered_set<int> foreign_;
  std::unordered_set<int> wanted_;
  /// For each tensor on the way to an update, the input that it is bound for.
  std::unordered_map<int, Value> destinations_;
};

}  // namespace

Sharing reinplace(const Graph& graph, const Region& region) {
  return Reinplacer(graph, region).run();
}

}  // namespace aotc::lowering
