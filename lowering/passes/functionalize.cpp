// Every tensor is a window onto a root, the tensor that owns its storage. A write gives the root
// new contents, and a later read of any of its windows is made afresh from those.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "lowering/foreign/call.h"
#include "lowering/inlining.h"
#include "lowering/ops/builder.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"

namespace aotc::lowering {
namespace {

struct Window {
  Value root;
  /// The root's index, in terms of the window's own.
  Index source;
  /// The oldest tensor on the way from the root whose layout export recorded.
  std::optional<Value> tracedBase;
  /// Several of its elements may be one of the root.
  bool repeats = false;
  /// A pure value with the window's elements, and the root's contents that it was read from.
  Value snapshot;
  Value snapshotOf;
};

/// Whether two indices over `shape` reach one offset, at the example's sizes. None if `offset` is
/// not a sum of strides.
std::optional<bool> repeatsOffsets(const Sym& offset, const Shape& shape) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (const Sym& variable : indexOver(shape)) {
    if (variable == 0) continue;
    const std::optional<Sym> stride = strideOf(offset, variable);
    if (!stride || !stride->variables().empty()) return std::nullopt;
    steps.emplace_back(std::abs(stride->hint()), extentOf(variable).hint());
  }
  if (product(shape).hint() == 0) return false;
  std::ranges::sort(steps);
  int64_t reach = 0;
  bool nested = true;
  for (const auto& [stride, extent] : steps) {
    nested = nested && (stride > reach || extent == 1);
    reach += stride * (extent - 1);
  }
  constexpr int64_t kMostListed = 1 << 16;
  if (nested || product(shape).hint() > kMostListed) return !nested;
  std::vector<int64_t> offsets = {0};
  for (const auto& [stride, extent] : steps) {
    const size_t count = offsets.size();
    for (size_t i = count; i < count * extent; ++i) offsets.push_back(offsets[i - count] + stride);
  }
  std::ranges::sort(offsets);
  return std::ranges::adjacent_find(offsets) != offsets.end();
}

/// By value id, the roots whose views have to be followed all the way back: those that are written,
/// or whose storage is addressed.
std::unordered_set<int> findTrackedRoots(const Graph& graph) {
  std::unordered_set<int> tracked;
  for (size_t at = graph.body.nodes.size(); at-- > 0;) {
    const Node& node = graph.body.nodes[at];
    if (const auto* write = node.getIf<prim::Write>()) tracked.insert(write->target.id);
    if (const auto* view = node.getIf<prim::StridedView>()) tracked.insert(view->source.id);
    const auto* view = node.getIf<prim::View>();
    if (view != nullptr && tracked.contains(node.results[0].id))
      tracked.insert(view->element->source.id);
  }
  return tracked;
}

/// For each branch or loop, by the position of its start: the older roots that it writes to.
std::unordered_map<size_t, std::vector<Value>> findWrittenRoots(const Graph& graph) {
  std::unordered_map<size_t, std::vector<Value>> written;
  std::unordered_map<int, Value> roots;
  std::vector<size_t> depths(graph.tensors.size());
  std::vector<size_t> open;
  const auto rootOf = [&](Value value) { return roots.try_emplace(value.id, value).first->second; };
  for (size_t at = 0; at < graph.body.nodes.size(); ++at) {
    const Node& node = graph.body.nodes[at];
    if (node.is<prim::If, prim::Loop>()) open.push_back(at);
    if (node.is<prim::EndIf, prim::EndLoop>()) open.pop_back();
    for (const Value result : node.results) depths[result.id] = open.size();
    if (const auto* view = node.getIf<prim::View>())
      roots.emplace(node.results[0].id, rootOf(view->element->source));
    if (const auto* view = node.getIf<prim::StridedView>())
      roots.emplace(node.results[0].id, rootOf(view->source));
    if (!node.is<prim::Write>()) continue;
    const Value root = rootOf(node.as<prim::Write>().target);
    for (size_t depth = depths[root.id]; depth < open.size(); ++depth) {
      std::vector<Value>& all = written[open[depth]];
      if (std::ranges::find(all, root) == all.end()) all.push_back(root);
    }
  }
  return written;
}

/// A branch or a loop that has started and not yet ended.
struct OpenRegion {
  std::vector<Value> written;
  /// What those roots hold at its start.
  std::vector<Value> entry;
  /// The windows whose snapshots were taken inside.
  std::vector<Value> snapshots;
  std::vector<Sym> iteration;
};

class Functionalizer {
 public:
  explicit Functionalizer(Graph& graph) : graph_(graph), builder_(graph) {}

  void run() {
    auto written = findWrittenRoots(graph_);
    const std::unordered_set<int> tracked = findTrackedRoots(graph_);
    for (size_t at = 0; at < graph_.body.nodes.size(); ++at) {
      Node& node = graph_.body.nodes[at];
      builder_.setLocation(node.location);
      if (node.is<prim::If, prim::Loop>()) {
        startRegion(std::move(node), written[at]);
      } else if (closesRegion(node)) {
        endRegion(std::move(node));
      } else if (node.is<prim::While>() && contentsOf(open_.back().written) != open_.back().entry) {
        throw UserError(
            "the condition of a while_loop writes to a tensor\n"
            "  help: move the write into the loop's body, then export again");
      } else if (const auto* view = node.getIf<prim::View>()) {
        const Value base = view->element->source;
        if (!tracked.contains(window(base).root.id) && isTangled(base)) {
          const Expr element = loadOf(graph_, read(base), view->element->indices);
          builder_.append(computeNode(node.results[0], element, node.location));
        } else {
          addView(node.results[0], base, view->element->indices);
        }
      } else if (node.is<prim::StridedView>()) {
        addStridedView(node);
      } else if (const auto* overwrite = node.getIf<prim::Write>()) {
        write(overwrite->target, overwrite->source, node.location);
      } else if (node.is<prim::Foreign>()) {
        addForeignCall(std::move(node));
      } else {
        replaceOperands(node, [&](Value operand) { return read(operand); });
        if (node.is<prim::Compute>() && bodyOf(node)->freeVariables.empty())
          uniform_.insert(node.results[0].id);
        builder_.append(std::move(node));
      }
    }
    builder_.setLocation(-1);
    for (const Value input : graph_.body.parameters) {
      if (contents(input) != input) graph_.updates.push_back({input, ownedContents(input)});
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  std::vector<Value> contentsOf(std::vector<Value> roots) const {
    for (Value& root : roots) root = contents(root);
    return roots;
  }

  /// Gives each root new contents, which the marker defines.
  void defineContents(Node& node, const std::vector<Value>& roots) {
    for (const Value root : roots) {
      node.results.push_back(
          graph_.add({.dtype = graph_[root].dtype, .shape = graph_[root].shape}));
      contents_[root.id] = node.results.back();
    }
  }

  void startRegion(Node node, const std::vector<Value>& written) {
    if (auto* loop = node.getIf<prim::Loop>()) {
      loop->values = contentsOf(written);
      defineContents(node, written);
    }
    open_.push_back({.written = written, .entry = contentsOf(written), .iteration = node.binds});
    builder_.append(std::move(node));
  }

  void endRegion(Node node) {
    OpenRegion& region = open_.back();
    std::vector<Value>& values = node.is<prim::Else>()    ? node.as<prim::Else>().values
                                 : node.is<prim::EndIf>() ? node.as<prim::EndIf>().values
                                                          : node.as<prim::EndLoop>().values;
    for (Value& value : values) value = read(value);
    for (const Value root : region.written) {
      values.push_back(node.is<prim::EndLoop>() ? ownedContents(root) : contents(root));
    }
    for (const Value value : std::exchange(region.snapshots, {})) window(value).snapshotOf = {};
    if (node.is<prim::Else>()) {
      for (size_t i = 0; i < region.written.size(); ++i)
        contents_[region.written[i].id] = region.entry[i];
    } else {
      defineContents(node, region.written);
      open_.pop_back();
    }
    builder_.append(std::move(node));
  }

  bool isTangled(Value value) {
    const Window& own = window(value);
    return divisionDepth(loadOf(graph_, own.root, own.source)) >= kDeepestDivision;
  }

  /// Whether the tensor is another part of its root in each iteration of a loop.
  bool movesWithLoop(Value value) {
    std::vector<Sym> symbols;
    for (const Sym& index : window(value).source) collectSymbols(index, symbols);
    return std::ranges::any_of(open_, [&](const OpenRegion& region) {
      return std::ranges::find_first_of(symbols, region.iteration) != symbols.end();
    });
  }

  Window& window(Value value) {
    const auto [found, isNew] = windows_.try_emplace(value.id);
    if (isNew) {
      found->second = {.root = value, .source = indexOver(graph_[value].shape)};
      if (graph_[value].traced) found->second.tracedBase = value;
    }
    return found->second;
  }

  Value contents(Value root) const {
    const auto found = contents_.find(root.id);
    return found == contents_.end() ? root : found->second;
  }

  /// Contents that no other input holds, so that updates can be stored in any order.
  Value ownedContents(Value input) {
    const Tensor last = builder_.tensor(contents(input));
    return builder_.compute(last.shape, [&](const Index& i) { return last(i); }).value;
  }

  /// `offset` is where the view's element lies in some dense arrangement of `base`.
  void addView(Value view, Value base, const Index& index, const std::optional<Sym>& offset = {}) {
    const Window parent = window(base);
    const Expr element = at(loadOf(graph_, parent.root, parent.source), graph_[base].shape, index);
    Window& own = window(view);
    own.root = parent.root;
    own.source = element->indices;
    const Shape& shape = graph_[view].shape;
    const bool stepRepeats =
        repeatsOffsets(offset ? *offset : flatten(index, graph_[base].shape), shape)
            .value_or(false);
    own.repeats = (parent.repeats || stepRepeats) &&
                  repeatsOffsets(flatten(own.source, graph_[own.root].shape), shape).value_or(true);
    if (parent.tracedBase) own.tracedBase = parent.tracedBase;
    if (graph_[view].imported >= 0) noteIfReshape(graph_, view, contents(own.root), own.source);
  }

  void addStridedView(const Node& node) {
    const auto& view = node.as<prim::StridedView>();
    const Value base = window(view.source).tracedBase.value();
    const ir::Tensor owner = graph_[base];
    const ir::Strided layout = owner.traced.value();
    const Order order = orderOf(owner.shape, layout.strides);

    const Shape shape = graph_[node.results[0]].shape;
    const std::vector<Sym>& strides = view.strides;
    const Sym first = view.offset - layout.offset;
    Sym last = first;
    for (size_t d = 0; d < shape.size(); ++d) last = last + (shape[d] - 1) * strides.at(d);
    const Sym inside = either(equal(product(shape), 0),
                              both(lessEqual(0, first), less(last, product(owner.shape))));
    // Export may spell a dense stride in a way that is only equal to ours, such as max(1, size).
    const std::vector<Sym> wanted = denseStrides(owner.shape, order);
    Sym dense = 1;
    for (size_t d = 0; d < wanted.size(); ++d) {
      dense = both(dense, either(equal(owner.shape[d], 1), equal(layout.strides[d], wanted[d])));
    }
    dense = either(dense, equal(product(shape), 0));
    if (inside == 0 || dense.hint() == 0 || movesWithLoop(view.source)) {
      throw OperatorError("aten.as_strided",
                          "aten.as_strided reaches storage that is not part of '{}'\n  at {}\n"
                          "  help: make that tensor contiguous, then export again",
                          owner.name, graph_.source(node.location));
    }
    builder_.require(dense, "as_strided is applied to a tensor with gaps in its storage");
    builder_.require(inside, "as_strided reaches element {0} of a storage of {1}", last,
                     product(owner.shape));
    const Sym offset = first + dot(indexOver(shape), strides);
    addView(node.results[0], base, unflatten(offset, owner.shape, order), offset);
  }

  Value read(Value value) {
    const auto found = windows_.find(value.id);
    if (found == windows_.end() || found->second.root == value) return contents(value);
    Window& own = found->second;
    const Value current = contents(own.root);
    if (own.snapshotOf != current) {
      const ir::Tensor view = graph_[value];
      own.snapshotOf = current;
      if (!open_.empty()) open_.back().snapshots.push_back(value);
      own.snapshot = builder_
                         .compute(view.shape,
                                  [&](const Index&) { return loadOf(graph_, current, own.source); })
                         .value;
      graph_[own.snapshot].name = view.name;
      if (current == own.root) graph_[own.snapshot].imported = view.imported;
    }
    return own.snapshot;
  }

  /// Each root that the operator writes becomes a base. Every operand that is a window onto one
  /// stays so, and thus sees the writes as it would in eager.
  void addForeignCall(Node node) {
    auto& call = node.as<foreign::Call>();
    std::vector<Value> roots;
    for (const foreign::Operand& operand : call.operands) {
      const Value root = window(operand.elements.value()->source).root;
      if (operand.isWritten && std::ranges::count(roots, root) == 0) roots.push_back(root);
    }
    for (foreign::Operand& operand : call.operands) {
      const Value value = std::exchange(operand.elements, {}).value()->source;
      const auto root = std::ranges::find(roots, window(value).root);
      if (root == roots.end()) {
        operand.elements = loadOf(graph_, read(value), indexOver(operand.shape));
      } else {
        operand.base = static_cast<int>(root - roots.begin());
        operand.window = window(value).source;
      }
    }
    for (const Value root : roots) {
      call.bases.push_back(loadOf(graph_, contents(root), indexOver(graph_[root].shape)));
    }
    defineContents(node, roots);
    for (int k = 0; k < std::ssize(roots); ++k) {
      graph_[contents(roots[k])].order = foreign::orderForBase(call, k, graph_[roots[k]]);
    }
    builder_.append(std::move(node));
  }

  void write(Value target, Value source, int location) {
    if (target == source) return;
    const Tensor elements = builder_.tensor(read(source));
    const Window own = window(target);
    const Tensor root = builder_.tensor(contents(own.root));
    if (elements.shape == root.shape && own.source == indexOver(root.shape)) {
      contents_[own.root.id] = elements.value;
      return;
    }
    if (own.repeats && !uniform_.contains(elements.value.id)) {
      throw UserError(
          "a write goes through a view whose elements overlap, as those of expand and unfold do\n  "
          "at {}\n"
          "  help: clone that view before writing to it, then export again",
          graph_.source(location));
    }
    const Tensor result = builder_.scatter(
        root, elements.shape, [&](const Index&) { return root(own.source); },
        [&](const Index& i, const Expr&) { return elements(i); }, !own.repeats);
    contents_[own.root.id] = result.value;
  }

  Graph& graph_;
  Builder builder_;
  std::unordered_map<int, Window> windows_;
  std::vector<OpenRegion> open_;
  /// The tensors whose elements are all the same.
  std::unordered_set<int> uniform_;
  /// For each root that has been written, the pure value that it now holds.
  std::unordered_map<int, Value> contents_;
};

}  // namespace

void functionalize(Graph& graph) { Functionalizer(graph).run(); }

}  // namespace aotc::lowering
