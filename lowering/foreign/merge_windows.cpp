// `auto_functionalized` has an operator write to copies of views, and then scatters those back.
// Here the call gets the whole tensor as its base instead, and the last scatter becomes a view of
// that. The nodes in between stay, and are dead unless something else reads them.
#include <algorithm>
#include <map>
#include <set>

#include "lowering/foreign/call.h"
#include "lowering/foreign/passes.h"
#include "lowering/indexing.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering::foreign {
namespace {

/// Whether two indices into one tensor never name the same element.
bool areApart(const Index& a, const Index& b) {
  for (size_t d = 0; d < a.size(); ++d) {
    const ir::Interval x = a[d].bounds();
    const ir::Interval y = b[d].bounds();
    if (x.max < y.min || y.max < x.min) return true;
  }
  return false;
}

bool isWhole(const Graph& graph, const Expr& load, const Shape& shape) {
  return load->op == Op::Load && graph[load->source].shape == shape &&
         load->indices == indexOver(shape);
}

class Merger {
 public:
  explicit Merger(Graph& graph) : graph_(graph), nodes_(graph.body.nodes) {}

  void run() {
    std::vector<Node> done;
    for (at_ = 0; at_ < nodes_.size(); ++at_) {
      Node& node = nodes_[at_];
      std::vector<Node> parts;
      if (node.is<prim::Foreign>()) {
        while (mergeSomeBases(node, parts)) {
        }
        joinReads(node);
      }
      if (isView(node)) views_.emplace(node.results[0], bodyOf(node));
      done.push_back(std::move(node));
      std::ranges::move(parts, std::back_inserter(done));
    }
    const bool madeViews = done.size() > nodes_.size();
    nodes_ = std::move(done);
    if (madeViews) inlineViews(graph_);
  }

 private:
  /// A tensor that is a view of `whole` as it would be with these bases scattered into it.
  struct Version {
    Expr view;
    std::set<size_t> scattered;
  };

  static bool isView(const Node& node) {
    return node.is<prim::Compute>() && bodyOf(node)->op == Op::Load;
  }

  bool mergeSomeBases(Node& node, std::vector<Node>& parts) {
    const Call call = node.as<Call>();
    const std::vector<Value> written = writtenBy(node);
    for (size_t first = 0; first < written.size(); ++first) {
      const Expr& base = call.bases[first];
      if (base->op != Op::Load || isWhole(graph_, base, graph_[written[first]].shape)) continue;
      std::set<size_t> chosen = {first};
      for (size_t k = first + 1; k < written.size(); ++k) {
        const auto isApart = [&](size_t other) {
          return areApart(call.bases[k]->indices, call.bases[other]->indices);
        };
        if (call.bases[k]->op == Op::Load && call.bases[k]->source == base->source &&
            std::ranges::all_of(chosen, isApart)) {
          chosen.insert(k);
        }
      }
      if (merge(node, call, chosen, parts)) return true;
    }
    return false;
  }

  /// Which of the bases the scatter puts back just where it came from, all of it.
  std::optional<size_t> returnedBy(const prim::Scatter& scatter, const Expr& view, const Call& call,
                                   const std::vector<Value>& written) const {
    const Expr& target = scatter.target;
    const Expr& value = scatter.value;
    if (target->op != Op::Load || value->op != Op::Load || !scatter.distinct) {
      return std::nullopt;
    }
    const auto k = static_cast<size_t>(std::ranges::find(written, value->source) - written.begin());
    if (k == written.size()) return std::nullopt;
    const Shape& shape = graph_[written[k]].shape;
    const Shape& extents = scatter.extents;
    const Shape& wholeShape = graph_[view->source].shape;
    const Expr from = at(call.bases[k], shape, value->indices);
    const Expr to = at(view, graph_[target->source].shape, target->indices);
    const bool fits = from->op == Op::Load && from->source == view->source &&
                      product(extents) == product(shape) &&
                      flatten(value->indices, shape) == flatten(indexOver(extents), extents) &&
                      flatten(from->indices, wholeShape) == flatten(to->indices, wholeShape);
    return fits ? std::optional(k) : std::nullopt;
  }

  /// What is known of a tensor, if it is all of `whole` or of a later version, perhaps reshaped.
  std::optional<Version> versionOf(Value value, const std::map<Value, Version>& versions,
                                   const std::map<Value, Expr>& laterViews) const {
    if (const auto known = versions.find(value); known != versions.end()) return known->second;
    const auto& views = laterViews.contains(value) ? laterViews : views_;
    const auto found = views.find(value);
    if (found == views.end() || !versions.contains(found->second->source)) return std::nullopt;
    const Expr& load = found->second;
    const Shape& shape = graph_[value].shape;
    const Shape& under = graph_[load->source].shape;
    if (product(shape) != product(under) ||
        flatten(load->indices, under) != flatten(indexOver(shape), shape)) {
      return std::nullopt;
    }
    const Version& version = versions.at(load->source);
    return Version{at(version.view, under, load->indices), version.scattered};
  }

  bool merge(Node& node, Call call, const std::set<size_t>& chosen, std::vector<Node>& parts) {
    const std::vector<Value> written = writtenBy(node);
    const Value whole = call.bases[*chosen.begin()]->source;
    const ir::Tensor like = graph_[whole];
    const Expr all = loadOf(graph_, whole, indexOver(like.shape));
    std::map<Value, Version> versions = {{whole, {all}}};
    std::map<Value, Expr> laterViews;
    // The scatters come before any other call or marker.
    for (size_t at = at_ + 1; at < nodes_.size(); ++at) {
      Node& next = nodes_[at];
      if (next.is<prim::Foreign>() || opensRegion(next) || closesRegion(next)) break;
      if (isView(next)) laterViews.emplace(next.results[0], bodyOf(next));
      const auto* scatter = next.getIf<prim::Scatter>();
      if (scatter == nullptr) continue;
      std::optional<Version> version = versionOf(scatter->base, versions, laterViews);
      const std::optional<size_t> k =
          version ? returnedBy(*scatter, version->view, call, written) : std::nullopt;
      if (!k || !chosen.contains(*k)) continue;
      version->scattered.insert(*k);
      versions.emplace(next.results[0], *version);
      if (version->scattered != chosen) continue;

      const Value merged = graph_.add({.dtype = like.dtype, .shape = like.shape});
      next = computeNode(next.results[0], loadOf(graph_, merged, version->view->indices),
                         next.location);
      rebase(node, std::move(call), chosen, all, merged, parts);
      return true;
    }
    return false;
  }

  void rebase(Node& node, Call call, const std::set<size_t>& chosen, const Expr& all, Value merged,
              std::vector<Node>& parts) {
    const std::vector<Value> written = writtenBy(node);
    const std::vector<Expr> bases = std::exchange(call.bases, {all});
    node.results.resize(node.results.size() - written.size());
    node.results.push_back(merged);
    std::vector<int> renumbered(bases.size());
    for (size_t k = 0; k < bases.size(); ++k) {
      if (chosen.contains(k)) {
        parts.push_back(computeNode(written[k], loadOf(graph_, merged, bases[k]->indices), -1));
        continue;
      }
      renumbered[k] = static_cast<int>(call.bases.size());
      call.bases.push_back(bases[k]);
      node.results.push_back(written[k]);
    }
    for (Operand& operand : call.operands) {
      if (operand.base < 0) continue;
      const size_t k = operand.base;
      if (chosen.contains(k)) {
        operand.window = at(bases[k], graph_[written[k]].shape, operand.window)->indices;
      }
      operand.base = renumbered[k];
    }
    node.prim = std::move(call);
  }

  /// An operand that is read from the old contents of a base is as well read from the new ones, if
  /// nothing is written to its part.
  void joinReads(Node& node) const {
    Call& call = node.as<Call>();
    const std::vector<Value> written = writtenBy(node);
    for (Operand& operand : call.operands) {
      for (int k = 0; k < std::ssize(written) && operand.elements; ++k) {
        const Expr load = *operand.elements;
        const auto spares = [&](const Operand& other) {
          return other.base != k || !other.isWritten || areApart(other.window, load->indices);
        };
        if (load->op == Op::Load && isWhole(graph_, call.bases[k], graph_[written[k]].shape) &&
            load->source == call.bases[k]->source && std::ranges::all_of(call.operands, spares)) {
          operand.base = k;
          operand.window = load->indices;
          operand.elements.reset();
        }
      }
    }
  }

  Graph& graph_;
  std::vector<Node>& nodes_;
  size_t at_ = 0;
  /// The bodies of the views so far.
  std::map<Value, Expr> views_;
};

}  // namespace

void mergeWindows(Graph& graph) { Merger(graph).run(); }

}  // namespace aotc::lowering::foreign
