// A shallow product spends its time storing its result, and the loop after it spends its own
// loading that again. As stages over one tile, what passes between such nodes stays in a core's
// cache. The rows where the windows of two tiles overlap are computed twice.
#include <algorithm>
#include <map>

#include "lowering/grouped/groups.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/stages/staged_node.h"
#include "lowering/stages/tiling.h"

namespace aotc::lowering {
namespace {

constexpr size_t kMostStages = 5;
/// Each takes a third of a task's stack.
constexpr int kMostProducts = 2;

struct Candidate {
  stages::Group group;
  std::vector<stages::Tile> tiles;
};

class Grouper {
 public:
  Grouper(Graph& graph, int64_t scratchBytes)
      : graph_(graph), flow_(graph), scratchBytes_(scratchBytes) {
    size_t zone = 0;
    for (const Node& node : graph.body.nodes) {
      if ((hasEffects(node) && !node.is<prim::Assert>()) || node.is<prim::Scatter>()) ++zone;
      zones_.push_back(zone);
    }
  }

  /// A group's other nodes stay behind, unused.
  void run() {
    for (const Node& node : graph_.body.nodes) {
      if (mayBeStage(node)) addCandidates(node);
    }
    std::vector<bool> isTaken(zones_.size());
    const auto positionOf = [&](const stages::Stage& s) { return flow_.positionOf(*s.node); };
    for (const auto& [saved, candidate] : candidates_) {
      const auto& [group, tiles] = candidate;
      if (std::ranges::any_of(group, [&](size_t i) { return isTaken[i]; }, positionOf)) continue;
      for (const stages::Stage& stage : group) isTaken[positionOf(stage)] = true;
      graph_.body.nodes[positionOf(group[0])] = stagedNode(graph_, group, tiles);
    }
  }

 private:
  bool mayBeStage(const Node& node) const {
    const auto* product = node.getIf<prim::Product>();
    if (product != nullptr && grouped::groupsLookedUpBy(product->rhs.element)) return false;
    const bool hasTiles =
        product != nullptr ? product->rhs.packing && !product->rhs.terms : node.is<prim::Compute>();
    // A stage has no way to say which of its checks has failed.
    return hasTiles && node.results.size() == 1 && !flow_.isConstant(node.results[0]) &&
           !makesChecks(node);
  }

  bool mayJoin(const Node* producer, const Node& reader) const {
    if (producer == nullptr || !mayBeStage(*producer)) return false;
    const Value result = producer->results[0];
    const auto* product = reader.getIf<prim::Product>();
    return flow_.soleReaderOf(result) == &reader && stages::leavesCache(graph_[result]) &&
           zones_[flow_.positionOf(*producer)] == zones_[flow_.positionOf(reader)] &&
           (product == nullptr || product->rhs.element->source != result);
  }

  /// One for each number of producers, nearest first.
  void addCandidates(const Node& root) {
    std::vector<std::pair<size_t, const Node*>> members = {{0, &root}};
    int products = root.is<prim::Product>() ? 1 : 0;
    for (size_t reader = 0; reader < members.size(); ++reader) {
      const Node& node = *members[reader].second;
      for (const Value operand : operandsOf(node)) {
        const Node* producer = flow_.producerOf(operand);
        if (members.size() == kMostStages || !mayJoin(producer, node)) continue;
        if (producer->is<prim::Product>() && ++products > kMostProducts) continue;
        members.emplace_back(reader, producer);
      }
    }
    if (members.size() == 1) return;
    stages::Group group = stages::groupOf(graph_, root);
    for (const auto& [reader, producer] : std::span(members).subspan(1)) {
      extend(group, graph_, reader, *producer);
      if (std::optional<stages::Tiling> tiling = chooseTiling(graph_, group, scratchBytes_))
        candidates_.emplace(tiling->savedCycles, Candidate{group, std::move(tiling->tiles)});
    }
  }

  Graph& graph_;
  const Dataflow flow_;
  int64_t scratchBytes_;
  /// By position. A node may move down only within its zone.
  std::vector<size_t> zones_;
  /// By the cycles that they save.
  std::multimap<double, Candidate, std::greater<>> candidates_;
};

}  // namespace

void groupStages(Graph& graph, const Backend& backend) {
  const int64_t scratchBytes = backend.limits().scratchBytes;
  if (scratchBytes > 0) Grouper(graph, scratchBytes).run();
}

}  // namespace aotc::lowering
