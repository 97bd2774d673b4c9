// A shallow product spends its time storing its result, and the depthwise convolution or the
// pooling after it spends its own loading that again. As two stages over one tile, it stays in a
// core's cache. A tile is one panel of the columns, and a band of the outer dimensions. The rows
// where the windows of two bands overlap are computed twice.
#include <algorithm>
#include <set>

#include "lowering/indexing.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// A smaller result stays in the caches as it is.
constexpr int64_t kLeastBytes = int64_t{1} << 20;
/// Of the left operand. A product takes about as long for each byte of that.
constexpr int64_t kMostBytesInRow = 512;
constexpr int64_t kFewestTiles = 8;
/// At most one row in so many is computed twice.
constexpr int64_t kRowsPerRepeat = 4;

/// Along one dimension, the reader loads at `stride` times its own index along `axis`, plus a
/// number in [low, high].
struct Access {
  size_t axis;
  int64_t stride;
  int64_t low;
  int64_t high;

  bool isOneToOne() const { return stride == 1 && low == 0 && high == 0; }
  /// How many elements it takes for `count` of the reader's.
  int64_t reach(int64_t count) const { return (count - 1) * stride + high - low + 1; }
};

std::optional<Access> accessAlong(const std::vector<Expr>& loads, int dimension) {
  std::optional<Access> all;
  for (const Expr& load : loads) {
    const Sym& index = load->indices[dimension];
    const auto isOwn = [](const Sym& v) { return v.atom()->id < ir::kFirstBoundVariable; };
    if (std::ranges::count_if(index.variables(), isOwn) != 1) return std::nullopt;
    const Sym variable = *std::ranges::find_if(index.variables(), isOwn);
    const int64_t stride = strideOf(index, variable).value_or(0).constant().value_or(0);
    const auto [low, high] = (index - variable * stride).bounds();
    if (stride <= 0 || low == ir::Interval::kLowest || high == ir::Interval::kHighest)
      return std::nullopt;
    const Access own{static_cast<size_t>(variable.atom()->id), stride, low, high};
    if (!all) all = own;
    if (own.axis != all->axis || stride != all->stride) return std::nullopt;
    all->low = std::min(all->low, low);
    all->high = std::max(all->high, high);
  }
  return all;
}

/// A dimension of the product's result that is cut into tiles.
struct Cut {
  int dimension;
  Access access;
  /// Of a tile of the reader's result.
  int64_t size;
};

/// A product and its only reader.
class Pair {
 public:
  Pair(Graph& graph, const Node& producer, const Node& reader)
      : graph_(graph),
        producer_(producer),
        reader_(reader),
        product_(producer.as<prim::Product>()),
        between_(graph[producer.results[0]]),
        result_(graph[reader.results[0]]),
        loads_(findAll(bodyOf(reader), Op::Load)) {
    std::erase_if(loads_, [&](const Expr& load) { return load->source != producer.results[0]; });
    std::ranges::copy_if(between_.order, std::back_inserter(dimensions_),
                         [&](int d) { return between_.shape[d] != 1; });
    for (int axis = 0; axis < product_.rank; ++axis) {
      if (product_.extents[axis] != 1) axes_.push_back(axis);
    }
  }

  std::optional<Node> grouped(int64_t scratchBytes) {
    if (!isWorthIt() || !cutColumns() || !cutRows(scratchBytes)) return std::nullopt;
    prim::Staged staged;
    for (const Cut& cut : cuts_)
      staged.tiles.push_back(floorDiv(result_.shape[cut.access.axis], cut.size));
    if (product(staged.tiles).hint() < kFewestTiles) return std::nullopt;
    addStages(staged);
    Node node = producer_;
    mergeOrigins(node, originsOf(reader_));
    node.prim = std::move(staged);
    node.results = reader_.results;
    return node;
  }

 private:
  bool isWorthIt() const {
    const Shape depth = sliceOf(product_.extents, product_.rank, product_.extents.size());
    const auto isSameSize = [&](int d, int axis) {
      return between_.shape[d] == product_.extents[axis];
    };
    const bool takesWindows = loads_.size() > 1 || contains(bodyOf(reader_), Op::Reduce);
    return takesWindows &&
           product(between_.shape).hint() * byteSize(between_.dtype) >= kLeastBytes &&
           !product_.rhs.terms &&
           product(depth).bounds().max <= kMostBytesInRow / byteSize(product_.lhs.dtype) &&
           std::ranges::equal(dimensions_, axes_, isSameSize) && axes_.back() == product_.columns &&
           std::ranges::all_of(product_.batch,
                               [&](int axis) { return product_.extents[axis] == 1; });
  }

  bool cutColumns() {
    const int dimension = dimensions_.back();
    const int panel = product_.rhs.packing.value().panel;
    const std::optional<Access> access = accessAlong(loads_, dimension);
    if (!access || !access->isOneToOne() ||
        result_.shape[access->axis] != between_.shape[dimension] ||
        mod(between_.shape[dimension], panel) != 0 ||
        result_.order.back() != static_cast<int>(access->axis)) {
      return false;
    }
    cuts_.push_back({dimension, *access, panel});
    return true;
  }

  /// Cuts from the outermost dimension on, until a tile fits.
  bool cutRows(int64_t scratchBytes) {
    Shape tile = with(between_.shape, cuts_.back().dimension, cuts_.back().size);
    const auto fits = [&](int d, const Sym& size) {
      const std::optional<int64_t> count = product(with(tile, d, size)).constant();
      return count && *count * byteSize(between_.dtype) <= scratchBytes;
    };
    for (const int d : std::span(dimensions_).first(dimensions_.size() - 1)) {
      if (fits(d, tile[d])) return true;
      const std::optional<Access> access = accessAlong(loads_, d);
      const auto isTaken = [&](const Cut& cut) { return cut.access.axis == access->axis; };
      if (!access || std::ranges::any_of(cuts_, isTaken)) return false;
      const Sym& extent = result_.shape[access->axis];
      int64_t size =
          extent.constant() && tile[d].constant() ? std::min(extent.hint(), scratchBytes) : 0;
      while (size > 0 && (extent.hint() % size != 0 || !fits(d, access->reach(size)))) --size;
      if (size == 0 && (!access->isOneToOne() || extent != tile[d])) return false;
      size = std::max<int64_t>(size, 1);
      const int64_t step = size * access->stride;
      if ((access->reach(size) - step) * kRowsPerRepeat > step) return false;
      cuts_.insert(cuts_.end() - 1, {d, *access, size});
      tile[d] = access->reach(size);
    }
    return fits(0, tile[0]);
  }

  void addStages(prim::Staged& staged) {
    // Of the tiles of the two tensors.
    Shape sizes = between_.shape;
    Shape resultSizes = result_.shape;
    Index start(sizes.size());
    staged.origin.resize(resultSizes.size());
    for (size_t c = 0; c < cuts_.size(); ++c) {
      const auto& [d, access, size] = cuts_[c];
      const int64_t last = staged.tiles[c].bounds().max - 1;
      // A name stands for one range.
      staged.position.push_back(Sym::symbol(fmt::format("tile{}_{}", c, last), {0, last}, 0));
      const Sym origin = staged.origin[access.axis] = last == 0 ? 0 : staged.position.back() * size;
      resultSizes[access.axis] = size;
      // At the edges a band moves inward, so that all have one size.
      const bool isExact = access.isOneToOne() && result_.shape[access.axis] == sizes[d];
      const Sym reach = isExact ? size : min(access.reach(size), sizes[d]);
      start[d] =
          isExact ? origin : min(max(origin * access.stride + access.low, 0), sizes[d] - reach);
      sizes[d] = reach;
    }
    const Value local =
        graph_.add({.dtype = between_.dtype, .shape = sizes, .order = between_.order});
    const Value tile =
        graph_.add({.dtype = result_.dtype, .shape = resultSizes, .order = result_.order});
    Block block{.nodes = {{.prim = productOver(start, sizes),
                           .results = {local},
                           .location = producer_.location},
                          computeNode(tile, readerOver(staged.origin, resultSizes, local, start),
                                      reader_.location)},
                .results = {tile}};
    for (Node& stage : block.nodes) {
      replaceOperands(stage, [&](Value operand) {
        if (operand == local) return local;
        const auto at = std::ranges::find(staged.operands, operand) - staged.operands.begin();
        if (at == std::ssize(staged.operands)) {
          staged.operands.push_back(operand);
          block.parameters.push_back(graph_.add(graph_[operand]));
        }
        return block.parameters[at];
      });
    }
    staged.stages = std::make_shared<const Block>(std::move(block));
  }

  prim::Product productOver(const Index& start, const Shape& sizes) const {
    prim::Product part = product_;
    for (size_t i = 0; i < axes_.size(); ++i) part.extents[axes_[i]] = sizes[dimensions_[i]];
    Index index = indexOver(part.extents);
    for (size_t i = 0; i < axes_.size(); ++i)
      index[axes_[i]] = index[axes_[i]] + start[dimensions_[i]];
    part.lhs.element = at(part.lhs.element, product_.extents, index);
    for (Expr& step : part.epilogues) step = at(step, product_.extents, index);
    const Expr& first = product_.rhs.element;
    const Sym panel = floorDiv(start[dimensions_.back()], cuts_.back().size);
    part.rhs.element =
        load(first->source, first.dtype(), with(first->indices, part.batch.size(), panel));
    return part;
  }

  Expr readerOver(const Index& origin, const Shape& sizes, Value local, const Index& start) const {
    Index index = indexOver(sizes);
    for (size_t d = 0; d < index.size(); ++d) index[d] = index[d] + origin[d];
    const auto fromLocal = [&](const Expr& x) -> std::optional<Expr> {
      if (x->op != Op::Load || x->source != producer_.results[0]) return std::nullopt;
      Index place = x->indices;
      for (size_t d = 0; d < place.size(); ++d) place[d] = place[d] - start[d];
      return load(local, x.dtype(), place);
    };
    return rewrite(at(bodyOf(reader_), result_.shape, index), {.replace = fromLocal});
  }

  Graph& graph_;
  const Node& producer_;
  const Node& reader_;
  const prim::Product& product_;
  const ir::Tensor between_;
  const ir::Tensor result_;
  /// The reader's, of the product's result.
  std::vector<Expr> loads_;
  /// The dimensions of that result, outermost first, and the axes of the product, without those of
  /// size 1.
  std::vector<int> dimensions_;
  std::vector<int> axes_;
  /// The columns come last.
  std::vector<Cut> cuts_;
};

}  // namespace

void groupStages(Graph& graph, const Backend& backend) {
  const int64_t scratchBytes = backend.limits().scratchBytes;
  if (scratchBytes == 0) return;
  const Dataflow flow(graph);
  // The packed products that could move down to here.
  std::set<const Node*> open;
  for (Node& node : graph.body.nodes) {
    if (hasEffects(node) || node.is<prim::Scatter>()) open.clear();
    // A stage has no way to say which of its checks has failed.
    if (node.results.size() != 1 || flow.isConstant(node.results[0]) || makesChecks(node)) continue;
    const auto* product = node.getIf<prim::Product>();
    if (product != nullptr && product->method == prim::Product::Method::Packed) open.insert(&node);
    if (!node.is<prim::Compute>()) continue;
    for (const Value operand : operandsOf(node)) {
      const Node* producer = flow.producerOf(operand);
      if (!open.contains(producer) || flow.soleReaderOf(operand) != &node) continue;
      if (std::optional<Node> grouped = Pair(graph, *producer, node).grouped(scratchBytes)) {
        node = std::move(*grouped);
        break;
      }
    }
  }
}

}  // namespace aotc::lowering
