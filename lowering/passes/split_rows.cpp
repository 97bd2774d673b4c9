// Where blocks of threads cannot wait for each other, a long row takes several kernels. One reduces
// its pieces apart, and whatever needs the result combines those. So a fused softmax becomes three:
// the pieces' peaks, their sums, and the shares. Nothing depends on the order in which blocks run.
#include <algorithm>
#include <bit>

#include "lowering/ops/builder.h"
#include "lowering/passes/passes.h"
#include "lowering/scans.h"

namespace aotc::lowering {
namespace {

// In elements, for one block.
constexpr int64_t kShortestPiece = 2048;
/// Up to this, the block is done sooner than further kernels could start.
constexpr int64_t kLongestReduction = 16 * 1024;
constexpr int64_t kLongestScan = 8 * 1024;
constexpr int64_t kShortestSegment = 1024;
/// Where neighbouring results lie side by side in memory, a block takes so many of them.
constexpr int64_t kColumnsOfBlock = 32;
/// Along columns, a thread scans each segment.
constexpr int64_t kShortestColumnSegment = 32;
constexpr int64_t kScannersOfBlock = 128;

/// To read more than this takes most of the device.
constexpr int64_t kManyBytes = 2 << 20;
/// A run of fewer elements shares much of its memory's sectors with its neighbours.
constexpr int64_t kShortestRun = 128;
constexpr int64_t kWidestVector = 8;

Shape extentsOf(const Index& variables) {
  Shape extents;
  for (const Sym& variable : variables) extents.push_back(extentOf(variable));
  return extents;
}

int64_t likelyCount(const Index& variables) { return product(extentsOf(variables)).hint(); }

int64_t divideUp(int64_t a, int64_t b) { return ir::ceilDiv(a, std::max<int64_t>(b, 1)).hint(); }

/// A reduction's variables, as they lie in the largest tensor that it reads. Each list has the
/// outermost first.
struct Walk {
  /// Those of the results, but for the columns.
  Index rows;
  /// The reduced ones that are cut into pieces.
  Index cut;
  /// If results lie side by side: their variables, and any reduced ones inside those, such as the
  /// channels of a group in a channels-last image.
  Index columns;
  /// The reduced ones among those.
  Index inner;
  /// How much is read for one term.
  int64_t bytes = 0;

  Walk(const Graph& graph, const Expr& term, const Index& results, const Index& reduced) {
    std::optional<Expr> leader;
    const auto sizeOf = [&](const Expr& load) { return product(graph[load->source].shape).hint(); };
    for (const Expr& load : findAll(term, Op::Load)) {
      if (std::ranges::none_of(reduced, [&](const Sym& k) { return load.uses(k); })) continue;
      bytes += byteSize(load.dtype());
      if (!leader || sizeOf(load) > sizeOf(*leader)) leader = load;
    }
    const Sym offset = leader ? offsetOf(graph, *leader) : 0;
    Index all = concat(results, reduced);
    std::erase(all, Sym(0));
    std::ranges::sort(all, std::greater{}, [&](const Sym& variable) {
      const int64_t step = averageStep(offset, variable);
      return std::pair(step > 0 ? step : ir::Interval::kHighest, -variable.atom()->id);
    });
    const auto isReduced = [&](const Sym& x) { return std::ranges::count(reduced, x) > 0; };
    // From the inside: a short run of reduced variables, and the results around it.
    const auto run = std::find_if_not(all.rbegin(), all.rend(), isReduced);
    const auto around = std::find_if(run, all.rend(), isReduced);
    inner.assign(run.base(), all.end());
    if (around == all.rend() || !offset.uses(*around) || likelyCount(inner) >= kShortestRun) {
      inner.clear();
    } else {
      columns.assign(around.base(), all.end());
      all.erase(around.base(), all.end());
    }
    for (const Sym& variable : all) (isReduced(variable) ? cut : rows).push_back(variable);
  }

  Sym length() const { return product(extentsOf(cut)); }
  /// How many columns a block takes, and how many blocks that makes.
  int64_t width() const { return std::clamp<int64_t>(likelyCount(columns), 1, kColumnsOfBlock); }
  int64_t blocks() const { return likelyCount(rows) * divideUp(likelyCount(columns), width()); }
};

/// Those that are evaluated whatever the data, once for some of the node's elements. Inner ones
/// come first.
void findReductions(const Expr& x, std::vector<Expr>& seen, std::vector<Expr>& found) {
  if (!contains(x, Op::Reduce) || std::ranges::count(seen, x) > 0) return;
  seen.push_back(x);
  const size_t certain = x->op == Op::If || x->op == Op::Let ? 1 : x->operands.size();
  for (size_t i = 0; i < certain; ++i) findReductions(x->operands[i], seen, found);
  const auto isOwn = [](const Sym& v) { return v.atom()->id < ir::kFirstBoundVariable; };
  if (x->op == Op::Reduce && std::ranges::all_of(x->freeVariables, isOwn) &&
      product(extentsOf(x->indices)).variables().empty()) {
    found.push_back(x);
  }
}

/// The last position at which something held, as for `cummax`, is the greatest of those.
void makeAssociative(prim::Scan& scan, const Sym& column) {
  const std::vector<Expr> parts = scan.step->operands;
  if (scan.step->op == Op::Select && scan.initial == ir::indexValue(0) &&
      parts[1] == indexValue(column) && parts[2]->op == Op::Accumulator &&
      !contains(parts[0], Op::Accumulator)) {
    scan.step = maximum(parts[2], select(parts[0], parts[1], 0));
  }
}

class RowSplitter {
 public:
  RowSplitter(Builder& builder, int64_t enough) : builder_(builder), enough_(enough) {}

  void split(prim::Compute& compute) {
    while (splitOne(compute.body)) {
    }
  }

  /// Scans the totals of the row's segments, which then tell each segment where to start.
  void split(prim::Scan& scan, const Shape& shape) {
    const Index index = indexOver(shape);
    const Sym column = index[scan.axis];
    makeAssociative(scan, column);
    const std::optional<Expr> term = associativeTerm(scan.step);
    if (!term || column == 0) return;
    const Walk walk(builder_.graph(), *term, without(index, scan.axis), {column});
    const int64_t length = walk.length().hint();
    const int64_t rows = product(without(shape, scan.axis)).hint();
    // The result is row-major.
    const bool isAcross = product(sliceOf(shape, scan.axis + 1, shape.size())).hint() > 1;
    const int64_t blocks = isAcross ? divideUp(rows, kScannersOfBlock) : rows;
    const int64_t least = isAcross ? kShortestColumnSegment : kShortestSegment;
    if (blocks >= enough_ / 2 || length <= least * (kLongestScan / kShortestSegment)) return;
    const auto wanted = static_cast<uint64_t>(divideUp(length, divideUp(2 * enough_, blocks)));
    const int64_t segment = std::max(least, static_cast<int64_t>(std::bit_ceil(wanted)));

    const Op op = scan.step->op;
    const Tensor totals = partials(walk, op, *term, ceilDiv(walk.length(), segment), segment);
    const Expr total = totals(indexOver(totals.shape));
    const prim::Scan ofTotals{static_cast<int>(walk.rows.size()), scan.initial,
                              apply(op, accumulator(total.dtype()), total)};
    const Tensor running = builder_.emit(ofTotals, total.dtype(), totals.shape);
    builder_.graph()[running.value].order = rowMajor(running.rank());
    const Sym before = floorDiv(column, segment) - 1;
    const Expr carried = running(concat(concat(walk.rows, {before}), walk.columns));
    const Expr start = apply(Op::If, {condition(less(before, 0)), scan.initial, carried});
    scan.step = Segments{segment, start, scan.step}.wholeStep(column);
  }

 private:
  bool gainsFromSplit(const Walk& walk) const {
    const int64_t elements = walk.length().hint() * walk.width();
    const bool readsMuch = walk.blocks() * elements * walk.bytes > kManyBytes;
    if (elements < 2 * kShortestPiece) return false;
    // Block by block, the short runs would each be fetched with their neighbours.
    if (!walk.inner.empty() && readsMuch) return true;
    return (walk.blocks() < enough_ / 2 && elements > kLongestReduction) ||
           (walk.blocks() < enough_ / 4 && readsMuch);
  }

  /// Returns false if no reduction is left that should be split.
  bool splitOne(Expr& body) {
    const Expr canonical = rewrite(body, {});
    std::vector<Expr> seen;
    std::vector<Expr> reductions;
    findReductions(canonical, seen, reductions);
    for (const Expr& whole : reductions) {
      const Walk walk(builder_.graph(), whole->operands[0], whole->freeVariables, whole->indices);
      if (!gainsFromSplit(walk)) continue;
      Expr result = reduceByPieces(walk, whole);
      const auto needsIt = [&](const Expr& other) {
        return std::ranges::count(findAll(other->operands[0], Op::Reduce), whole) > 0;
      };
      // A block of columns would read more of the pieces than of its own.
      if (!walk.columns.empty() && std::ranges::any_of(reductions, needsIt)) {
        Index results = concat(walk.rows, walk.columns);
        results.resize(results.size() - walk.inner.size());
        result = stored(results, result)(results);
      }
      body = rewrite(canonical, {.replace = [&](const Expr& x) {
                       return x == whole ? std::optional(result) : std::nullopt;
                     }});
      if (body == canonical) throw InternalError("a reduction changed as it was being replaced");
      return true;
    }
    return false;
  }

  /// The number of pieces is bounded, since each block that needs the result reads them all.
  Expr reduceByPieces(const Walk& walk, const Expr& whole) {
    const int64_t least = kShortestPiece / walk.width();
    const int64_t most = divideUp(enough_, walk.blocks());
    const int64_t vector = vectorOf(walk);
    const Sym pieces = min(ceilDiv(walk.length(), least), most);
    const Sym piece = max(ceilDiv(walk.length(), most * vector), least / vector) * vector;
    const Tensor parts = partials(walk, whole->combine, whole->operands[0], pieces, piece);
    return reduce(whole->combine, concat({pieces}, extentsOf(walk.inner)), [&](const Index& k) {
      const Index columns = sliceOf(walk.columns, 0, walk.columns.size() - walk.inner.size());
      return parts(concat(concat(walk.rows, {k[0]}), concat(columns, without(k, 0))));
    });
  }

  /// So many neighbours are all within a row, or all past its end.
  static int64_t vectorOf(const Walk& walk) {
    int64_t vector = walk.columns.empty() ? kWidestVector : 1;
    while (mod(walk.length(), vector) != 0) vector /= 2;
    return vector;
  }

  /// A tensor of [rows..., pieces, columns...].
  Tensor partials(const Walk& walk, Op combine, const Expr& term, const Sym& pieces,
                  const Sym& piece) {
    const int64_t vector = vectorOf(walk);
    const Sym vectors = floorDiv(walk.length(), vector);
    const Sym steps = floorDiv(piece, vector);
    const Shape shape = concat(concat(extentsOf(walk.rows), {pieces}), extentsOf(walk.columns));
    return builder_.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
      return reduce(combine, {steps, vector}, [&](const Index& k) {
        // Past the end, the last vector is read again: a branch would keep loads from overlapping.
        const Sym place = i[walk.rows.size()] * steps + k[0];
        const Index cut = unflatten(min(place, vectors - 1) * vector + k[1], extentsOf(walk.cut));
        const Expr element = renamed(term, concat(concat(walk.rows, walk.columns), walk.cut),
                                     concat(without(i, walk.rows.size()), cut));
        return select(condition(less(place, vectors)), element, identityOf(combine, term.dtype()));
      });
    });
  }

  Tensor stored(const Index& variables, const Expr& element) {
    return builder_.stored(extentsOf(variables), rowMajor(variables.size()),
                           [&](const Index& i) { return renamed(element, variables, i); });
  }

  static Expr renamed(const Expr& x, const Index& variables, const Index& values) {
    ir::Rewrite changes;
    for (size_t d = 0; d < variables.size(); ++d)
      changes.variables.emplace_back(variables[d], values[d]);
    return rewrite(x, changes);
  }

  Builder& builder_;
  int64_t enough_;
};

}  // namespace

void splitRows(Graph& graph, const Backend& backend) {
  const std::optional<Backend::Blocks> blocks = backend.limits().blocks;
  if (!blocks) return;
  const std::vector<bool> isConstant = findConstants(graph);
  Builder builder(graph);
  RowSplitter splitter(builder, blocks->enough);
  for (Node& node : graph.body.nodes) {
    if (node.is<prim::Compute, prim::Scan>() && !isConstant[node.results[0].id]) {
      builder.setLocation(node.location);
      if (node.is<prim::Compute>()) {
        splitter.split(node.as<prim::Compute>());
      } else {
        splitter.split(node.as<prim::Scan>(), Shape(graph[node.results[0]].shape));
      }
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
