// Fusion is inlining. A kernel evaluates each subexpression in the outermost loop that it can, so a
// reduction inlined into a reader that walks the same rows runs once a row: that is all there is to
// a fused softmax or norm.
#include <algorithm>
#include <set>
#include <unordered_map>

#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/passes.h"
#include "lowering/prims.h"
#include "lowering/shares.h"

namespace aotc::lowering {
namespace {

/// Keeps kernels quick to compile, and within the registers.
constexpr int kLargestBody = 200;
constexpr int kLargestRepeatedBody = 5;
/// A row that is reduced and then read again should still be in the cache.
constexpr int64_t kLongestFusedRow = 64 * 1024;

/// How a node reads one tensor.
struct Reads {
  std::vector<Expr> loads;
  /// How many of them are evaluated for each column, outside any reduction.
  int inColumns = 0;
  /// The most times that one of them is evaluated, at the example's sizes.
  double evaluations = 0;
  bool guarded = false;
  bool inReduction = false;
};

class ReadFinder {
 public:
  ReadFinder(const Graph& graph, const Node& node, Value tensor) : tensor_(tensor) {
    const Index index = indexOver(domainOf(graph, node));
    const Order order =
        node.op == prim::kCompute ? graph[node.results[0]].order : rowMajor(index.size());
    Index rows;
    for (const int d : order) {
      if (index[d] != 0) rows.push_back(index[d]);
    }
    std::vector<Index> loops = {rows, {}};
    if (!rows.empty()) loops = {without(rows, rows.size() - 1), {rows.back()}};
    forEachLeaf(node, [&](const Arg& arg) {
      if (const auto* expr = arg.getIf<Expr>()) walk(*expr, loops, false);
    });
  }

  const Reads& reads() const { return reads_; }

 private:
  /// `loops` are the enclosing ones that `x` has not been hoisted from: rows, columns, reductions.
  void walk(const Expr& x, std::vector<Index> loops, bool guarded) {
    const auto usesAny = [&](const Index& loop) {
      return std::ranges::any_of(loop, [&](const Sym& variable) { return x.uses(variable); });
    };
    while (!guarded && loops.size() > 1 && !usesAny(loops.back()) && !usesAny(lookedUp_))
      loops.pop_back();
    if (!seen_.emplace(keyOf(x), loops.size(), guarded).second) return;

    if (x->op == Op::Load && x->source == tensor_) record(x, loops, guarded);
    if (x->op == Op::Reduce) {
      loops.resize(std::max<size_t>(loops.size(), 2));
      loops.push_back(x->indices);
    }
    if (x->op == Op::Let)
      lookedUp_.push_back(x->indices[0]), positions_.push_back(x->operands[0].hash());
    for (size_t i = 0; i < x->operands.size(); ++i) {
      walk(x->operands[i], loops, guarded || (x->op == Op::If && i > 0));
    }
    if (x->op == Op::Let) lookedUp_.pop_back(), positions_.pop_back();
  }

  /// Lets may give one variable different values, and so make different reads of one load.
  ir::Hash keyOf(const Expr& x) const {
    ir::Hash key = x.hash();
    for (size_t i = 0; i < lookedUp_.size(); ++i) {
      if (x.uses(lookedUp_[i])) key.add(positions_[i]);
    }
    return key;
  }

  void record(const Expr& load, const std::vector<Index>& loops, bool guarded) {
    double evaluations = 1;
    for (const Index& loop : loops) {
      for (const Sym& variable : loop) {
        evaluations *= static_cast<double>(variable.atom()->operands[0].hint());
      }
    }
    if (recorded_.insert(keyOf(load)).second) {
      reads_.loads.push_back(load);
      const bool isPlain = std::ranges::none_of(load->freeVariables, [](const Sym& variable) {
        return variable.atom()->id >= ir::kFirstBoundVariable;
      });
      if (isPlain && loops.size() > 1) ++reads_.inColumns;
    }
    reads_.evaluations = std::max(reads_.evaluations, evaluations);
    reads_.guarded = reads_.guarded || guarded;
    reads_.inReduction = reads_.inReduction || loops.size() > 2;
  }

  Value tensor_;
  Reads reads_;
  Index lookedUp_;
  std::vector<ir::Hash> positions_;
  std::set<ir::Hash> recorded_;
  std::set<std::tuple<ir::Hash, size_t, bool>> seen_;
};

bool isElementwise(const Node& node) {
  return node.op == prim::kCompute && !contains(bodyOf(node), Op::Reduce);
}

/// Whether the node reads each element of the load's tensor just where it stores its own.
bool readsInStep(const Graph& graph, const Node& node, const Expr& load) {
  const ir::Tensor& result = graph[node.results[0]];
  return product(graph[load->source].shape) == product(result.shape) &&
         offsetOf(graph, load) == offsetOf(result, indexOver(result.shape));
}

/// By value id: products, and what follows from them element by element.
std::vector<bool> findEpilogues(const Graph& graph) {
  std::vector<bool> follows(graph.tensors.size());
  for (const Node& node : graph.body.nodes) {
    if (node.op == prim::kGemm) follows[node.results[0].id] = true;
    if (!isElementwise(node)) continue;
    visit(bodyOf(node), [&](const Expr& x) {
      if (x->op == Op::Load && follows[x->source.id] && readsInStep(graph, node, x)) {
        follows[node.results[0].id] = true;
      }
    });
  }
  return follows;
}

class LoopFuser {
 public:
  LoopFuser(Graph& graph, Device device)
      : graph_(graph),
        device_(device),
        constant_(findConstants(graph)),
        epilogue_(findEpilogues(graph)),
        readers_(graph.tensors.size()) {}

  /// Goes backward, so that a node's readers have their final form when it is considered.
  void run() {
    std::vector<Node>& nodes = graph_.body.nodes;
    for (const Value result : graph_.body.results) readers_[result.id].insert(nullptr);
    for (const ir::Update& update : graph_.updates) readers_[update.contents.id].insert(nullptr);
    const auto zones = foreign::fusionZones(graph_);
    for (size_t i = nodes.size(); i-- > 0;) {
      Node& node = nodes[i];
      Node* host = &node;
      if (node.op == prim::kCompute && readers_[node.results[0].id].size() == 1) {
        Node* reader = *readers_[node.results[0].id].begin();
        if (reader != nullptr && zones[reader - nodes.data()] == zones[i] &&
            shouldInline(node, *reader)) {
          takeOver(*reader, sharesOf(node));
          // The time goes to the reduction, so a profile should name that.
          if (!isElementwise(node) && isElementwise(*reader)) reader->location = node.location;
          inlineInto(graph_, *reader, [&](Value value) {
            return value == node.results[0] ? &bodyOf(node) : nullptr;
          });
          host = reader;
        }
      }
      forEachOperand(node, [&](Value operand) { readers_[operand.id].insert(host); });
    }
  }

 private:
  /// A GPU holds a row in registers while it reduces it, and so computes it just once. An element
  /// that is read once a row, as a norm's pivot is, costs next to nothing.
  bool staysInRegisters(const Node& producer, const Node& reader, const Reads& reads) const {
    if (device_ != Device::Cuda || !isElementwise(producer) || reader.op != prim::kCompute ||
        constant_[producer.results[0].id] || reads.loads.empty() || !reads.inReduction ||
        reads.guarded) {
      return false;
    }
    return reads.inColumns <= 1 &&
           sizeOf(bodyOf(producer)) * std::ssize(reads.loads) <= kLargestBody;
  }

  /// It may not if a later node needs the value that it would take the place of.
  bool mayBeEpilogue(const Node& node) const {
    return epilogue_[node.results[0].id] && std::ranges::any_of(operandsOf(node), [&](Value x) {
             return epilogue_[x.id] && readers_[x.id].empty();
           });
  }

  bool shouldInline(const Node& producer, const Node& reader) const {
    const Value value = producer.results[0];
    const bool isLoop = reader.op == prim::kCompute || reader.op == prim::kScan ||
                        (reader.op == prim::kScatter && reader.arg("base").get<Value>() != value);
    // What can be prepared ahead is not computed on every call.
    if (!isLoop || constant_[value.id] != constant_[reader.results[0].id]) return false;
    int size = sizeOf(bodyOf(producer));
    forEachLeaf(reader, [&](const Arg& arg) {
      if (const auto* expr = arg.getIf<Expr>()) size += sizeOf(*expr);
    });
    const Reads reads = ReadFinder(graph_, reader, value).reads();
    if (size > kLargestBody ||
        (reads.loads.size() != 1 && !staysInRegisters(producer, reader, reads)))
      return false;

    if (divisionDepth(bodyOf(producer)) + divisionDepth(reads.loads[0]) > kDeepestDivision)
      return false;

    // Padding repeats a little; broadcasting and windows repeat a lot.
    const auto elements = static_cast<double>(product(graph_[value].shape).hint());
    // So does half of a concatenation, by this count, and little is lost if it is that cheap.
    const bool isCheapPart = reads.guarded && sizeOf(bodyOf(producer)) <= kLargestRepeatedBody;
    if (isCheapPart ? reads.evaluations > 2 * elements : reads.evaluations >= 2 * elements)
      return false;
    // An epilogue costs nothing, so it is left for the product.
    if (mayBeEpilogue(producer))
      return isElementwise(reader) && readsInStep(graph_, reader, reads.loads[0]);
    if (isElementwise(producer)) return true;
    if (reader.op != prim::kCompute || reads.guarded || reads.inReduction) return false;
    const auto results = static_cast<double>(product(graph_[reader.results[0]].shape).hint());
    return results <= elements * kLongestFusedRow;
  }

  Graph& graph_;
  Device device_;
  std::vector<bool> constant_;
  std::vector<bool> epilogue_;
  /// By value id, among the nodes that have been considered.
  std::vector<std::set<Node*>> readers_;
};

/// The product, with the reader's body as its epilogue.
Node withEpilogue(const Graph& graph, Node gemm, const Node& reader, const Expr& load) {
  const Shape& shape = graph[gemm.results[0]].shape;
  const ir::Tensor& result = graph[reader.results[0]];
  const Expr body = rewrite(bodyOf(reader), {.replace = [&](const Expr& x) {
                              return x->op == Op::Load && x->source == load->source
                                         ? std::optional(accumulator(DType::F32))
                                         : std::nullopt;
                            }});
  const Index index = unflatten(flatten(indexOver(shape), shape), result.shape, result.order);
  gemm.set("epilogue", {at(body, result.shape, index)});
  gemm.results = reader.results;
  takeOver(gemm, sharesOf(reader));
  return gemm;
}

}  // namespace

void fuseLoops(Graph& graph, Device device) { LoopFuser(graph, device).run(); }

void fuseEpilogues(Graph& graph) {
  const std::vector<int> users = countUsers(graph);
  const std::vector<bool> constant = findConstants(graph);
  const auto zones = foreign::fusionZones(graph);
  const auto zoneOf = [&](const Node* node) { return zones[node - graph.body.nodes.data()]; };
  std::unordered_map<int, const Node*> products;
  for (Node& node : graph.body.nodes) {
    if (node.op == prim::kGemm && users[node.results[0].id] == 1)
      products[node.results[0].id] = &node;
    if (!isElementwise(node)) continue;
    // Of several products, the last: the others have to be stored by then anyway.
    const Node* chosen = nullptr;
    std::optional<Expr> load;
    for (const Value operand : operandsOf(node)) {
      const auto found = products.find(operand.id);
      if (found == products.end() || constant[operand.id] != constant[node.results[0].id]) continue;
      if (zoneOf(found->second) != zoneOf(&node)) continue;
      const Reads reads = ReadFinder(graph, node, operand).reads();
      if (reads.loads.size() != 1 || !readsInStep(graph, node, reads.loads[0])) continue;
      if (chosen == nullptr || found->second > chosen)
        chosen = found->second, load = reads.loads[0];
    }
    if (load) node = withEpilogue(graph, *chosen, node, *load);
  }
}

}  // namespace aotc::lowering
