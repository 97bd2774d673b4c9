#include "packager/provenance.h"

#include <zstd.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "lowering/ops/builder.h"
#include "packager/copies.h"
#include "packager/metadata.h"

namespace aotc::packager {
namespace {

using Nested = std::shared_ptr<const ir::Block>;

/// The nodes of an imported graph, in the order in which provenance lists them.
class NodeList {
 public:
  explicit NodeList(const ir::Graph& imported) : graph_(imported) { collect(imported.body); }

  int size() const { return static_cast<int>(nodes_.size()); }
  const ir::Node& operator[](int position) const { return *nodes_.at(position).node; }

  /// `locations` stand in for the graph's own.
  format::Provenance describe(const std::vector<ir::Location>& locations) const {
    format::Provenance provenance;
    std::unordered_map<std::string, int> positions;
    const auto intern = [&](const std::string& text) {
      const auto [found, isNew] = positions.try_emplace(text, provenance.texts_size());
      if (isNew) provenance.add_texts(text);
      return found->second;
    };
    intern("");
    for (const auto& [from, subgraph] : nodes_) {
      const ir::Location& at = locations.at(from->location);
      format::Node& node = *provenance.add_nodes();
      node.set_name(at.node);
      node.set_op(intern(from->op()));
      node.set_module(intern(at.modulePath));
      node.set_source(intern(at.stackTrace.empty() ? "" : at.summary()));
      node.set_subgraph(subgraph);
      node.set_fingerprint(fingerprintOf(*from));
    }
    return provenance;
  }

  /// For each location of a graph that was lowered from this one: a position in the list, or -1.
  std::vector<int> positionsOf(const std::vector<ir::Location>& locations) const {
    std::vector<int> positions(locations.size(), -1);
    for (int position = 0; const Item& item : nodes_) positions[item.node->location] = position++;
    for (size_t i = 0; i < positions.size(); ++i) {
      if (const int original = locations[i].original; original >= 0)
        positions[i] = positions[original];
    }
    return positions;
  }

  /// By value id: the position of the node that gives it, or -1. A higher-order operator is left
  /// out, since lowering may define its results before it has written to them.
  std::vector<int> makers() const {
    std::vector<int> makers(graph_.tensors.size(), -1);
    for (int position = 0; position < size(); ++position) {
      const ir::Node& node = (*this)[position];
      if (node.op().starts_with("higher_order.")) continue;
      for (const ir::Value result : node.results) makers[result.id] = position;
    }
    return makers;
  }

 private:
  struct Item {
    const ir::Node* node;
    int subgraph;
  };

  void collect(const ir::Block& block) {
    const int subgraph = subgraphs_++;
    for (const ir::Node& node : block.nodes) {
      if (node.location >= 0 && node.is<ir::AtenCall>()) nodes_.push_back({&node, subgraph});
      forEachBlock(node, [&](const ir::Block& nested) { collect(nested); });
    }
  }

  /// Ids would shift with every change to an earlier node.
  uint32_t fingerprintOf(ir::Node node) const {
    forEachLeaf(node.aten().args, [&](ir::Arg& arg) {
      if (const auto* value = arg.getIf<ir::Value>()) arg = {graph_[*value].name};
      if (arg.getIf<Nested>() != nullptr) arg = {};
    });
    return static_cast<uint32_t>(hashOf(node).low);
  }

  const ir::Graph& graph_;
  std::vector<Item> nodes_;
  int subgraphs_ = 0;
};

/// Says whose work the steps of a schedule do, and what they give.
class StepDescriber {
 public:
  StepDescriber(const ir::Graph& imported, const NodeList& nodes, const lowering::Lowered& lowered)
      : imported_(imported),
        nodes_(nodes),
        lowered_(lowered),
        nodeAt_(nodes.positionsOf(lowered.graph.locations)),
        makers_(nodes.makers()),
        computes_(nodeAt_.size()) {
    for (const lowering::Step& step : lowered.run.steps) {
      const auto* launch = std::get_if<lowering::Launch>(&step.action);
      if (launch == nullptr) continue;
      for (const ir::Origin& origin : launch->origins) {
        if (origin.location >= 0 && origin.computes) computes_[origin.location] = true;
      }
    }
  }

  void describe(int firstForeignCall, format::Provenance& provenance) const {
    for (const lowering::Step& step : lowered_.run.steps) {
      if (const auto* launch = std::get_if<lowering::Launch>(&step.action)) {
        format::Work& work = *provenance.add_launches();
        for (const int node : nodesOf(*launch)) work.add_nodes(node);
        describeResult(*launch, work);
      } else if (const auto* call = std::get_if<lowering::ForeignCall>(&step.action)) {
        format::ForeignWork& work = *provenance.add_foreign_calls();
        work.set_call(firstForeignCall++);
        work.set_launches_before(provenance.launches_size());
        describeCall(*call, step.location < 0 ? -1 : nodeAt_[step.location], work);
      }
    }
  }

 private:
  /// A product's result reaches its readers through a view that has the product's location. So a
  /// node that computes anywhere is not listed where it only moves, unless nothing else would be.
  std::set<int> nodesOf(const lowering::Launch& launch) const {
    std::set<int> own;
    std::set<int> passing;
    for (const auto& [location, computes] : launch.origins) {
      if (location < 0 || nodeAt_[location] < 0) continue;
      (computes || !computes_[location] ? own : passing).insert(nodeAt_[location]);
    }
    return own.empty() ? passing : own;
  }

  void describeResult(const lowering::Launch& launch, format::Work& work) const {
    const ir::Tensor& tensor = lowered_.graph[launch.place];
    work.set_dtype(dtypeOf(tensor));
    for (const ir::Sym& size : launch.shape) work.add_shape(size.constant().value_or(-1));
    for (const int d :
         tensor.order.empty() ? lowering::rowMajor(tensor.shape.size()) : tensor.order)
      work.add_order(d);
    const int id = launch.copyReason == lowering::Launch::CopyReason::None ? tensor.imported : -1;
    if (id >= 0 && id < std::ssize(makers_) && makers_[id] >= 0) name({id}, *work.mutable_equals());
  }

  void describeCall(const lowering::ForeignCall& call, int node, format::ForeignWork& work) const {
    for (size_t i = 0; i < call.results.size(); ++i) work.add_results();
    if (node < 0) return;
    work.add_nodes(node);
    const std::vector<ir::Value>& results = nodes_[node].results;
    if (results.size() != call.results.size()) return;
    for (int i = 0; i < std::ssize(results); ++i) {
      if (makers_[results[i].id] >= 0) name(results[i], *work.mutable_results(i));
    }
  }

  void name(ir::Value value, format::NodeResult& result) const {
    result.set_node(makers_[value.id]);
    result.set_name(imported_[value].name);
  }

  const ir::Graph& imported_;
  const NodeList& nodes_;
  const lowering::Lowered& lowered_;
  /// By location.
  std::vector<int> nodeAt_;
  std::vector<int> makers_;
  /// By location: whether any launch computes for it.
  std::vector<bool> computes_;
};

void addBuffers(const lowering::Schedule& schedule, format::Provenance& provenance) {
  // By step: the last launch that is not after it, or else the first.
  std::vector<int> launchAt;
  for (int launches = 0; const lowering::Step& step : schedule.steps) {
    launches += std::holds_alternative<lowering::Launch>(step.action) ? 1 : 0;
    launchAt.push_back(std::max(launches - 1, 0));
  }
  const std::vector<lowering::Lifetime> lifetimes = lifetimesOf(schedule);
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const lowering::Buffer& from = schedule.buffers[i];
    if (from.kind != lowering::Buffer::Kind::Arena || lifetimes[i].first < 0) continue;
    format::Buffer& buffer = *provenance.add_buffers();
    buffer.set_offset(from.offset.hint());
    buffer.set_bytes(std::max<int64_t>(from.bytes.hint(), 0));
    buffer.set_first_launch(launchAt[lifetimes[i].first]);
    buffer.set_last_launch(launchAt[lifetimes[i].last]);
  }
}

/// The checks that bind the symbols are in terms of the numbers given, and so are left out.
void addGuards(const lowering::Schedule& schedule, const std::vector<ir::Sym>& symbols,
               format::Provenance& provenance) {
  for (const lowering::Step& step : schedule.steps) {
    const auto* check = std::get_if<lowering::Assert>(&step.action);
    if (check == nullptr || !schedule.sites[check->site].isGuard) continue;
    std::vector<ir::Sym> all = symbols;
    lowering::collectSymbols(check->condition, all);
    if (all.size() != symbols.size()) continue;
    format::Guard& guard = *provenance.add_guards();
    guard.set_condition(check->condition.str());
    guard.set_message(lowering::quoting(schedule.sites[check->site].message, check->first.str(),
                                        check->second.str()));
  }
}

void addSizes(const lowering::Lowered& lowered, format::Provenance& provenance) {
  const ir::Graph& graph = lowered.graph;
  std::vector<ir::Sym> symbols;
  const auto collect = [&](ir::Value tensor) {
    for (const ir::Sym& size : graph[tensor].shape) lowering::collectSymbols(size, symbols);
  };
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ir::Input& input = graph.inputs[i];
    if (input.role != ir::Role::Argument) continue;
    collect(graph.body.parameters[i]);
    if (input.scalar) lowering::collectSymbols(*input.scalar, symbols);
    provenance.add_scalars(input.scalar ? input.scalar->str() : "");
  }
  addGuards(lowered.run, symbols, provenance);
  std::ranges::for_each(graph.body.results, collect);
  for (const ir::Sym& from : symbols) {
    format::Symbol& symbol = *provenance.add_symbols();
    symbol.set_name(from.str());
    symbol.set_min(from.bounds().min);
    symbol.set_max(from.bounds().max);
    symbol.set_example(from.hint());
  }
}

void addLayers(const lowering::Lowered& lowered, format::Provenance& provenance) {
  for (const lowering::Layer& from : lowered.layers) {
    format::Layer& layer = *provenance.add_layers();
    layer.set_kind(static_cast<format::Layer::Kind>(from.kind));
    if (from.location >= 0) layer.set_module(lowered.graph.locations[from.location].modulePath);
    layer.set_weight(from.weight);
    layer.set_key(from.key);
    layer.set_weight_format(from.weightFormat);
    layer.set_activation_format(from.activationFormat);
    layer.set_weight_count(from.weightCount);
    layer.set_operations(from.operations);
    layer.set_channels(from.channels);
    layer.set_experts(from.experts);
  }
}

std::string compressed(const std::string& bytes) {
  constexpr int kLevel = 6;
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), kLevel);
  if (ZSTD_isError(size) != 0) throw std::bad_alloc();
  frame.resize(size);
  return frame;
}

}  // namespace

std::vector<const ir::Node*> exportedNodes(const ir::Graph& imported) {
  const NodeList list(imported);
  std::vector<const ir::Node*> nodes(list.size());
  for (int position = 0; position < list.size(); ++position) nodes[position] = &list[position];
  return nodes;
}

format::Provenance describeNodes(const ir::Graph& imported) {
  return NodeList(imported).describe(imported.locations);
}

std::string describeProvenance(const Routine& routine, int firstForeignCall) {
  const ir::Graph& imported = routine.source->archive->program.graph;
  const lowering::Lowered& lowered = routine.lowered;
  const NodeList nodes(imported);
  // The lowered graph has lost its source lines if the artifact is not to hold them.
  format::Provenance provenance =
      routine.isSpecialization ? format::Provenance() : nodes.describe(lowered.graph.locations);
  StepDescriber(imported, nodes, lowered).describe(firstForeignCall, provenance);
  markCopies(lowered.run, provenance);
  addBuffers(lowered.run, provenance);
  addSizes(lowered, provenance);
  addLayers(lowered, provenance);
  return compressed(provenance.SerializeAsString());
}

}  // namespace aotc::packager
