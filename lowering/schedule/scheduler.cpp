#include "lowering/schedule/scheduler.h"

#include <algorithm>
#include <unordered_map>

#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/offers.h"
#include "lowering/origins.h"
#include "lowering/prims.h"
#include "lowering/schedule/flatten.h"
#include "lowering/schedule/reinplace.h"

namespace aotc::lowering {
namespace {

using CopyReason = Launch::CopyReason;

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Region& region)
      : graph_(graph), region_(region), sharing_(reinplace(graph, region)) {}

  Schedule run() {
    schedule_.steps = region_.prologue;
    schedule_.sites = region_.sites;
    for (const Placement& given : region_.given) {
      schedule_.buffers[place(given)].initial = given.tensor;
    }
    for (const Placement& wanted : region_.wanted) {
      schedule_.results.push_back({wanted.tensor, place(wanted)});
    }
    for (const Node* node : region_.nodes) {
      dataSymbols_.insert(dataSymbols_.end(), node->binds.begin(), node->binds.end());
    }
    // Guards come first, so that a call with the wrong sizes allocates and writes nothing.
    std::vector<const Node*> others;
    std::vector<const Node*> branches;
    int depth = 0;
    for (const Node* node : region_.nodes) {
      depth += (opensRegion(*node) ? 1 : 0) - (closesRegion(*node) ? 1 : 0);
      if (node->is<prim::Else>()) branches.push_back(node);
      if (node->is<prim::EndIf>()) ends_[branches.back()] = node, branches.pop_back();
      if (depth == 0 && isGuard(*node)) {
        addAssert(*node, true);
      } else {
        others.push_back(node);
      }
    }
    for (const Node* node : others) addNode(*node);
    for (const ir::Update& update : region_.updates) {
      const int home = bufferOf(update.input);
      if (bufferOf(update.contents) != home)
        addCopy(update.contents, update.input, -1, CopyReason::WriteBack);
      schedule_.results.push_back({update.contents, home});
    }
    for (Binding& result : schedule_.results) result.tensor = bindingOf(result.tensor).tensor;
    return std::move(schedule_);
  }

 private:
  int place(const Placement& placement) {
    schedule_.buffers.push_back(placement.buffer);
    return buffers_[sharing_.owner(placement.tensor).id] =
               static_cast<int>(schedule_.buffers.size()) - 1;
  }

  int bufferOf(Value tensor) {
    const auto found = buffers_.find(sharing_.owner(tensor).id);
    if (found != buffers_.end()) return found->second;
    const Sym bytes = bytesOf(graph_[tensor]);
    std::vector<Sym> symbols;
    collectSymbols(bytes, symbols);
    // A branch may be there just because its sizes would be absurd when it is not taken.
    const bool waits = dependsOnData(symbols) || (openBranches_ > 0 && !symbols.empty());
    const Buffer::Kind kind = waits ? Buffer::Kind::Dynamic : Buffer::Kind::Arena;
    return place({tensor, {.kind = kind, .bytes = bytes}});
  }

  bool dependsOnData(const std::vector<Sym>& symbols) const {
    return std::ranges::find_first_of(symbols, dataSymbols_) != symbols.end();
  }

  bool isGuard(const Node& node) const {
    return node.is<prim::Assert>() && !dependsOnData(symbolsOf(node));
  }

  void addAssert(const Node& node, bool guard) {
    const auto& check = node.as<prim::Assert>();
    const auto site = static_cast<int>(schedule_.sites.size());
    schedule_.steps.push_back(
        {Assert{check.condition, site, check.first, check.second}, node.location});
    schedule_.sites.push_back({check.message, node.location, guard});
  }

  /// Copies each of a marker's values to where `places` live, which then hold them.
  void handOver(const std::vector<Value>& values, const std::vector<Value>& places, int location) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (sharing_.owner(values[i]) == sharing_.owner(places[i])) {
        renamed_[places[i].id] = bindingOf(values[i]).tensor;
        continue;
      }
      addCopy(values[i], places[i], location, CopyReason::HandOver);
      std::get<Launch>(schedule_.steps.back().action).result = bindingOf(places[i]).tensor;
    }
  }

  /// Gives the results and the symbols of `end` what a branch has made.
  void leaveBranch(const auto& marker, int location, const Node& end) {
    for (size_t i = 0; i < marker.sizes.size(); ++i)
      schedule_.steps.push_back({Define{end.binds[i], marker.sizes[i]}});
    handOver(marker.values, end.results, location);
  }

  void endBranches(const Node& end) {
    leaveBranch(end.as<prim::EndIf>(), end.location, end);
    --openBranches_;
    EndIf step{end.binds};
    for (const Value result : end.results) step.buffers.push_back(bufferOf(result));
    schedule_.steps.push_back({std::move(step)});
  }

  void endLoop(const Node& node) {
    EndLoop step;
    const std::vector<Value>& next = node.as<prim::EndLoop>().values;
    for (size_t i = 0; i < next.size(); ++i) {
      const Value current = openLoops_.back()->results[i];
      if (bufferOf(next[i]) != bufferOf(current))
        addCopy(next[i], current, node.location, CopyReason::HandOver);
      step.carried.push_back({bufferOf(current), bindingOf(current).tensor,
                              bindingOf(next[i]).tensor, node.results[i]});
    }
    openLoops_.pop_back();
    schedule_.steps.push_back({std::move(step)});
  }

  void addNode(const Node& node) {
    std::vector<Step>& steps = schedule_.steps;
    if (const auto* branch = node.getIf<prim::If>()) {
      ++openBranches_;
      steps.push_back({If{branch->condition}});
    } else if (const auto* middle = node.getIf<prim::Else>()) {
      leaveBranch(*middle, node.location, *ends_.at(&node));
      steps.push_back({Else{}});
    } else if (node.is<prim::EndIf>()) {
      endBranches(node);
    } else if (const auto* loop = node.getIf<prim::Loop>()) {
      openLoops_.push_back(&node);
      handOver(loop->values, node.results, node.location);
      steps.push_back({Loop{node.binds.at(0)}});
    } else if (const auto* test = node.getIf<prim::While>()) {
      steps.push_back({While{test->condition}});
    } else if (node.is<prim::EndLoop>()) {
      endLoop(node);
    } else if (node.is<prim::Assert>()) {
      addAssert(node, false);
    } else if (isOffer(node)) {
      addLaunch(node);
      std::get<Launch>(steps.back().action).isTaken = node.as<prim::Foreign>().results[1].symbol;
    } else if (node.is<prim::Foreign>()) {
      addForeignCall(node);
    } else if (node.is<prim::Item>()) {
      addItem(node);
    } else {
      addWork(node);
    }
  }

  void addItem(const Node& node) {
    const auto& [source, value] = node.as<prim::Item>();
    if (value) return schedule_.steps.push_back({Define{node.binds.at(0), *value}});
    schedule_.steps.push_back(
        {ReadScalar{node.binds.at(0), bindingOf(source), graph_[source].dtype}, node.location});
  }

  void addWork(const Node& node) {
    const Value result = node.results.at(0);
    if (const std::optional<Value> source = sharing_.renamed(result)) {
      renamed_[result.id] = bindingOf(*source).tensor;
      return;
    }
    if (node.is<prim::Scatter>()) {
      const Value base = node.as<prim::Scatter>().base;
      if (bufferOf(base) != bufferOf(result)) {
        addCopy(base, result, node.location, CopyReason::KeepOld);
        addLaunch(node);
        // The scatter finds its base where the copy put it.
        std::get<Launch>(schedule_.steps.back().action)
            .reads.push_back({bindingOf(base).tensor, bufferOf(result)});
        return;
      }
    }
    addLaunch(node);
  }

  void addForeignCall(const Node& node) {
    ForeignCall step{node};
    std::vector<Binding> bases;
    for (const Node& fill : foreign::fillsOf(node)) {
      const Value written = fill.results[0];
      const bool isInPlace = sharing_.owner(written) != written;
      if (!isInPlace) addLaunch(fill);
      bases.push_back(bindingOf(isInPlace ? bodyOf(fill)->source : written));
      step.written.push_back(bindingOf(written));
    }
    for (const foreign::Operand& operand : node.as<foreign::Call>().operands) {
      step.operands.push_back(operand.base < 0 ? bindingOf(operand.storage) : bases[operand.base]);
    }
    for (const Value result : sliceOf(node.results, 0, node.results.size() - bases.size())) {
      if (!buffers_.contains(result.id)) {
        place({result, {.kind = Buffer::Kind::Foreign, .bytes = bytesOf(graph_[result])}});
      }
      step.results.push_back(bindingOf(result));
    }
    schedule_.steps.push_back({std::move(step), node.location});
  }

  Binding bindingOf(Value tensor) {
    const auto found = renamed_.find(tensor.id);
    return {found == renamed_.end() ? tensor : found->second, bufferOf(tensor)};
  }

  /// Puts `source` where `place` lives, in the layout of `place`.
  void addCopy(Value source, Value place, int location, CopyReason copyReason) {
    const Expr element = loadOf(graph_, source, indexOver(graph_[place].shape));
    addLaunch(computeNode(place, element, location));
    auto& launch = std::get<Launch>(schedule_.steps.back().action);
    launch.result = bindingOf(source).tensor;
    launch.copyReason = copyReason;
  }

  void addLaunch(const Node& node) {
    Launch launch{.result = node.results[0], .firstSite = static_cast<int>(schedule_.sites.size())};
    launch.origins = originsOf(node);
    launch.place = launch.result;
    launch.shape = graph_[launch.place].shape;
    for (size_t i = 1; i < node.results.size(); ++i)
      launch.otherResults.push_back(bindingOf(node.results[i]));
    const std::function<Value(Value)> operandOf = [&](Value tensor) {
      const int buffer = bufferOf(tensor);
      if (std::ranges::count(launch.operands, buffer) == 0) launch.operands.push_back(buffer);
      return Value{
          static_cast<int>(std::ranges::find(launch.operands, buffer) - launch.operands.begin())};
    };
    Kernel kernel = makeKernel(graph_, withSites(node), operandOf);
    for (const Value operand : operandsOf(node)) {
      if (std::ranges::count(launch.operands, bufferOf(operand)) > 0)
        launch.reads.push_back(bindingOf(operand));
    }
    launch.kernel = intern(std::move(kernel));
    schedule_.steps.push_back({std::move(launch), node.location});
  }

  /// Gives each of the node's checks a site, and numbers them from the first.
  Node withSites(Node node) {
    std::vector<Site>& sites = schedule_.sites;
    const auto first = std::ssize(sites);
    const auto number = [&](const Expr& x) -> std::optional<Expr> {
      if (x->op != Op::Check) return std::nullopt;
      auto site = std::find_if(sites.begin() + first, sites.end(), [&](const Site& known) {
        return known.location == x->location && known.message == x->message;
      });
      if (site == sites.end()) site = sites.insert(site, {x->message, x->location, false});
      const std::vector<Expr>& parts = x->operands;
      return check(parts[0], parts[1], parts[2], parts[3], "",
                   static_cast<int>(site - sites.begin() - first));
    };
    visitFields(node.prim, {.expr = [&](Expr& expr) {
                  if (contains(expr, Op::Check)) expr = rewrite(expr, {.replace = number});
                }});
    return node;
  }

  int intern(Kernel kernel) {
    const auto [found, isNew] =
        kernels_.try_emplace(hashOf(kernel), static_cast<int>(schedule_.kernels.size()));
    if (!isNew) return found->second;
    kernel.name = fmt::format("{}_{}", kindOf(kernel), found->second);
    kernel.symbols = findSymbols(kernel);
    schedule_.kernels.push_back(std::move(kernel));
    return found->second;
  }

  const Graph& graph_;
  const Region& region_;
  Sharing sharing_;
  Schedule schedule_;
  /// By the id of the tensor that owns each.
  std::unordered_map<int, int> buffers_;
  /// Tensors that are only another name for what is already there.
  std::unordered_map<int, Value> renamed_;
  std::unordered_map<ir::Hash, int, ir::ByHash> kernels_;
  std::vector<Sym> dataSymbols_;
  int openBranches_ = 0;
  std::vector<const Node*> openLoops_;
  /// The `prim::EndIf` of each `prim::Else`.
  std::unordered_map<const Node*, const Node*> ends_;
};

}  // namespace

Sym bytesOf(const ir::Tensor& tensor) { return product(tensor.shape) * byteSize(tensor.dtype); }

Schedule schedule(const Graph& graph, const Region& region) {
  return Scheduler(graph, region).run();
}

}  // namespace aotc::lowering
