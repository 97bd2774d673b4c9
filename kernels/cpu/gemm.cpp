// Matmul and convolution. A thread takes a block of rows through one panel of the packed right
// operand, a slab of the depth at a time, while the next slab is prefetched. Each tile goes through
// the epilogue as soon as its sums are whole.
#include <algorithm>
#include <utility>

#include "kernels/cpu/microkernel.h"
#include "kernels/cpu/slab.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

namespace packed = lowering::packed;

using lowering::ProductKernel;

/// Two slabs of a panel, and the rows that meet them, should fit in the second-level cache.
constexpr int64_t kWordsInDeepestSlab = 768;
constexpr int64_t kRowsPerBlock = 256;
/// With few rows, prefetching takes up most of the first-level cache's requests. So then a slab is
/// one that stays in that cache, and the tiles need none for it.
constexpr int64_t kFewRows = 96;
constexpr int64_t kShallowSlabBytes = 24 * 1024;
/// Weights as few as this stay in the cache. Then it is the rows that come from afar, and short
/// blocks of them go through all the panels while they are at hand.
constexpr int64_t kCachedWeightWords = 64 * 1024;
constexpr int64_t kRowsPerShortBlock = 48;
/// A single tile streams its panel once, and prefetches only this far ahead.
constexpr int64_t kStreamingBytes = 4096;
/// Of a slab that the kernel packs on its stack.
constexpr int64_t kWordsInOwnSlab = 128;

class Gemm {
 public:
  Gemm(const Kernel& kernel, const ProductKernel& gemm, const Target& target)
      : gemm_(gemm),
        epilogue_(gemm.epilogues.at(0)),
        form_(formOf(gemm)),
        panel_(form_.width()),
        tile_(form_, target),
        variables_(indexOver(kernel.extents)),
        rows_(kernel.extents[packed::kRow]),
        columns_(kernel.extents[packed::kColumn]),
        depth_(lowering::sliceOf(kernel.extents, packed::kFirstDepth, kernel.extents.size())),
        height_(tile_.height()),
        lanes_(lanesFor(columns_, target.vectorBytes / byteSize(form_.sums))),
        panels_(ceilDiv(columns_, panel_)),
        slabs_(lowering::without(depth_, depth_.size() - 1)),
        run_(depth_.back()) {
    const Sym tiles = RowTiles::count(rows_, height_);
    const bool cached = gemm.rhs.packing &&
                        (product(depth_) * columns_).bounds().max <= kCachedWeightWords * inWord();
    blocks_ = ceilDiv(tiles, (cached ? kRowsPerShortBlock : kRowsPerBlock) / height_);
    tilesPerBlock_ = ceilDiv(tiles, max(blocks_, 1));
    const int64_t deepest = kWordsInDeepestSlab * inWord();
    if (!gemm.rhs.packing) {
      run_ = kWordsInOwnSlab * inWord();
      slabs_ = {max(ceilDiv(depth_[0], run_), 1)};
    } else if (form_.terms == TileForm::Terms::None) {
      cutRuns(deepest, cached);
    } else {
      cutBlocks(deepest);
    }
  }

  const TileFunction& tile() const { return tile_; }
  Shape units() const {
    return {extentOf(variables_[packed::kBatch]), blocks_, panels_, tilesPerBlock_};
  }
  /// A single tile waits on memory, whatever it multiplies.
  Sym cyclesPerUnit() const {
    return (floorDiv(product(depth_), choose(less(height_, rows_), inWord(), 1)) + 8) *
           (panel_ * height_ / 32);
  }

  void emit(Emitter& emitter, const std::vector<Val>& outer, const Val& begin,
            const Val& end) const {
    Code& code = emitter.code();
    emitter.bind(variables_[packed::kBatch], outer[0]);
    const RowTiles tiles(emitter.index(rows_), height_);
    const Val tilesPerBlock = emitter.index(tilesPerBlock_);
    const Val blockStart = outer[1] * tilesPerBlock;
    const Val firstRow = tiles.firstRow(blockStart);
    const Val endTile = minimum(blockStart + end, tiles.count());

    const Val rowOffsets = code.array(DType::I64, kRowsPerBlock);
    code.loop(tiles.firstRow(blockStart + begin), tiles.firstRow(endTile), 1, [&](const Val& row) {
      emitter.scoped([&] {
        emitter.bind(variables_[packed::kRow], row);
        code.store(rowOffsets + (row - firstRow), emitter.index(rowOffset()));
      });
    });

    const int64_t rowsOfSums = product(slabs_) == 1 ? height_ : kRowsPerBlock;
    const Val sums = code.array(form_.sums, rowsOfSums * panel_);
    const Val panel = outer[0] * emitter.index(panels_) + outer[2];
    Var weights(gemm_.rhs.packing ? startOf(emitter, gemm_.rhs.element).as(DType::U8) +
                                        panel * bytesOf(emitter.index(product(depth_)))
                                  : code.array(DType::F32, kWordsInOwnSlab * panel_).as(DType::U8));
    // Its biases and scales come from as far as its weights do.
    emitter.scoped([&] { prefetchColumns(emitter, streamsOf(false), outer[2] * panel_); });
    const Val slabCount = emitter.index(product(slabs_));
    code.loop(0, slabCount, 1, [&](const Val& slab) {
      TileProduct product = slabAt(emitter, slab, panel);
      const Val slabTerms = product.lhsTerms;
      const Val slabBytes = bytesOf(product.segments * product.run);
      product.panel = weights.get();
      const Val isLast = eq(slab, slabCount - 1);
      if (gemm_.rhs.packing) {
        weights.set(product.panel + slabBytes);
      } else {
        packSlab(emitter, product, slab, isLast, outer[2] * panel_);
      }
      // All of the block's tiles prefetch the next panel, but only these will meet the next slab.
      const Val firstSharer = select(isLast, blockStart, blockStart + begin);
      const Val sharers = select(isLast, tilesPerBlock, end - begin);
      const Val aheadPerLine = divideUp(kLineBytes, sharers);
      const Val share = slabBytes / sharers;
      product.aheadPerLine = aheadPerLine;
      code.loop(blockStart + begin, endTile, 1, [&](const Val& tile) {
        const Val row = tiles.firstRow(tile);
        product.rows = tiles.firstRow(tile + 1) - row;
        product.rowOffsets = rowOffsets + (row - firstRow);
        product.out = sums + select(eq(slabCount, 1), 0, (row - firstRow) * panel_);
        if (gemm_.lhs.terms) product.lhsTerms = slabTerms + row * product.termStride;
        product.ahead = product.panel + select(eq(tilesPerBlock, 1), kStreamingBytes,
                                               slabBytes + (tile - firstSharer) * share);
        if (isOneDeepSlab_ && rowsAreDense()) {
          // Past the first block the weights are in a cache, and it is the rows that are new.
          const Val wantsRows = eq(outer[2], 0) & (0 < outer[1]);
          const Val next =
              product.lhs + code.load(product.rowOffsets) + product.run * (2 * height_);
          product.ahead = select(wantsRows, next, product.ahead);
          product.aheadPerLine = select(
              wantsRows,
              (height_ * kLineBytes * byteSize(form_.lhs) / byteSize(form_.rhs) - 1) / panel_ + 1,
              aheadPerLine);
        }
        if (!gemm_.rhs.packing) {
          product.ahead = product.panel;
          product.aheadPerLine = code.integer(0);
        }
        code.when(isLast, [&] { prefetchForEpilogue(emitter, product, row, outer[2] * panel_); });
        tile_.call(emitter, product);
        code.when(isLast, [&] { emitEpilogue(emitter, product, row, outer[2] * panel_); });
      });
    });
  }

 private:
  /// How many of the left operand's elements take the room and the time of a float.
  int inWord() const { return std::max(4 / byteSize(form_.lhs), 1); }

  /// A slab is all of the last variable but one, or else a part of the last.
  void cutRuns(int64_t deepest, bool cached) {
    if (!slabs_.empty() && (slabs_.back() * run_).bounds().max <= deepest)
      segments_ = std::exchange(slabs_.back(), 1);
    Sym count = max(ceilDiv(run_, deepest), 1);
    isOneDeepSlab_ = product(slabs_) * count == 1;
    if (!cached && segments_ == 1 && inWord() == 1 && !gemm_.isBatchInvariant) {
      const int64_t shallow = kShallowSlabBytes / (panel_ * byteSize(form_.rhs));
      const Sym isFew = both(less(height_, rows_), lessEqual(rows_, kFewRows));
      count = choose(isFew, max(ceilDiv(run_, shallow), count), count);
    }
    slabs_.push_back(count);
    const int granule = form_.packing.depthInterleave;
    run_ = ceilDiv(ceilDiv(run_, count), granule) * granule;
  }

  /// A slab is some whole blocks.
  void cutBlocks(int64_t deepest) {
    segments_ = ceilDiv(depth_[0], ceilDiv(depth_[0], max(floorDiv(deepest, run_), 1)));
    slabs_ = {ceilDiv(depth_[0], segments_), 1};
  }

  /// How many bytes of a panel hold this much of the depth.
  Val bytesOf(const Val& depth) const { return depth * (panel_ * form_.rhsBits() / 8); }

  static Val startOf(Emitter& emitter, const Expr& first) {
    return emitter.operand(first->source, first.dtype()) + emitter.index(first->indices[0]);
  }

  Sym depthVariable(size_t d) const { return variables_[packed::kFirstDepth + d]; }

  Sym strideAlong(size_t d) const {
    return depth_[d] == 1 ? 0 : strideOf(gemm_.lhs.element->indices[0], depthVariable(d)).value();
  }

  /// Where a row of the left operand starts.
  Sym rowOffset() const {
    Sym offset = gemm_.lhs.element->indices[0];
    for (size_t d = 0; d < depth_.size(); ++d) offset = offset - strideAlong(d) * depthVariable(d);
    return offset;
  }

  bool rowsAreDense() const {
    const Sym& row = variables_[packed::kRow];
    return row != 0 && strideOf(rowOffset(), row) == depth_.back() &&
           product(depth_) == depth_.back();
  }

  /// The parts of a tile's product that depend only on the slab and the panel.
  TileProduct slabAt(Emitter& emitter, const Val& slab, const Val& panel) const {
    Code& code = emitter.code();
    TileProduct product{.lhs = emitter.operand(gemm_.lhs.element->source, form_.lhs),
                        .outStride = code.integer(panel_),
                        .accumulates = slab};
    emitter.scoped([&] {
      if (gemm_.rhs.terms) return findBlocks(emitter, slab, panel, product);
      const size_t last = depth_.size() - 1;
      const Val start = slab % emitter.index(slabs_[last]) * emitter.index(run_);
      product.lhs = product.lhs + start;
      product.run = minimum(emitter.index(run_), emitter.index(depth_[last]) - start);
      product.segments = emitter.index(segments_);
      product.segmentStride = emitter.index(last == 0 ? 0 : strideAlong(last - 1));
      Val rest = slab;
      for (size_t d = last; d-- > 0;) {
        rest = rest / emitter.index(slabs_[d + 1]);
        product.lhs = product.lhs + rest % emitter.index(slabs_[d]) * emitter.index(strideAlong(d));
      }
    });
    return product;
  }

  void packSlab(Emitter& emitter, const TileProduct& product, const Val& slab, const Val& isLast,
                const Val& firstColumn) const {
    emitter.scoped([&] {
      const Val start = slab * emitter.index(run_);
      SlabPacker(gemm_.rhs.element, variables_[packed::kColumn], depthVariable(0), panel_)
          .emit(emitter, product.panel.as(DType::F32), {firstColumn, start, product.run},
                {select(isLast, firstColumn + panel_, firstColumn),
                 select(isLast, 0, start + product.run)});
    });
  }

  /// The left operand's terms are those of its first row.
  void findBlocks(Emitter& emitter, const Val& slab, const Val& panel, TileProduct& product) const {
    const Val blocks = emitter.index(depth_[0]);
    const Val first = slab * emitter.index(segments_);
    product.segments = minimum(emitter.index(segments_), blocks - first);
    product.segmentStride = emitter.index(strideAlong(0));
    product.run = emitter.index(run_);
    product.lhs = product.lhs + first * product.segmentStride;
    product.rhsTerms = startOf(emitter, gemm_.rhs.terms.value()).as(DType::U8) +
                       (panel * blocks + first) * form_.termBytes();
    if (!gemm_.lhs.terms) return;
    product.lhsTerms = startOf(emitter, *gemm_.lhs.terms) + first * 2;
    product.termStride = blocks * 2;
  }

  /// The epilogue's loads that run along the columns, and that do or do not move with the row.
  std::vector<Expr> streamsOf(bool movesWithRow) const {
    const auto isOwn = [](const Sym& variable) {
      return variable.atom()->id < ir::kFirstBoundVariable;
    };
    const Sym& column = variables_[packed::kColumn];
    std::vector<Expr> streams = findAll(epilogue_, Op::Load);
    std::erase_if(streams, [&](const Expr& x) {
      return x.uses(variables_[packed::kRow]) != movesWithRow || !x.uses(column) ||
             strideOf(x->indices[0], column) != 1 || !std::ranges::all_of(x->freeVariables, isOwn);
    });
    return streams;
  }

  void prefetchColumns(Emitter& emitter, const std::vector<Expr>& streams, const Val& first) const {
    emitter.bind(variables_[packed::kColumn], first);
    for (const Expr& stream : streams) {
      const Val start = startOf(emitter, stream);
      for (int i = 0; i < panel_; i += kLineBytes / byteSize(stream.dtype()))
        emitter.code().prefetch(start + i);
    }
  }

  /// Asks for the tile's part of the result, and of any residual, so that it arrives meanwhile.
  void prefetchForEpilogue(Emitter& emitter, const TileProduct& product, const Val& firstRow,
                           const Val& firstColumn) const {
    const std::vector<Expr> streams = lowering::concat({gemm_.target}, streamsOf(true));
    emitter.forEach(variables_[packed::kRow], firstRow, firstRow + product.rows,
                    [&] { prefetchColumns(emitter, streams, firstColumn); });
  }

  void emitEpilogue(Emitter& emitter, const TileProduct& product, const Val& firstRow,
                    const Val& firstColumn) const {
    Code& code = emitter.code();
    const Sym& column = variables_[packed::kColumn];
    code.loop(0, product.rows, 1, [&](const Val& r) {
      emitter.scoped([&] {
        emitter.bind(variables_[packed::kRow], firstRow + r);
        emitter.hoist(epilogue_);
        const auto finish = [&] {
          const Val sums = product.out + r * panel_ + (emitter.lanes().first - firstColumn);
          emitter.bind(accumulator(form_.sums), code.load(sums, lanes_));
          emitter.store(gemm_.target, emitter.value(epilogue_));
        };
        constexpr int kLargestUnrolled = 64;
        const int vectors = panel_ / lanes_;
        if (mod(columns_, panel_) == 0 &&
            lowering::sizeOf(epilogue_) * vectors <= kLargestUnrolled) {
          for (int v = 0; v < vectors; ++v)
            emitter.withLanes({column, firstColumn + v * lanes_, lanes_}, finish);
          return;
        }
        emitter.forLanes(column, firstColumn,
                         minimum(firstColumn + panel_, emitter.index(columns_)), lanes_,
                         mod(columns_, lanes_).constant(), finish);
      });
    });
  }

  const ProductKernel& gemm_;
  Expr epilogue_;
  TileForm form_;
  int panel_;
  TileFunction tile_;
  Index variables_;
  Sym rows_;
  Sym columns_;
  Shape depth_;
  int height_;
  int lanes_;
  Sym panels_;
  Sym blocks_;
  Sym tilesPerBlock_;
  /// How many slabs there are along each variable of the depth.
  Shape slabs_;
  bool isOneDeepSlab_ = false;
  /// A slab is `segments_` runs of at most `run_` neighbouring elements.
  Sym segments_ = 1;
  Sym run_;
};

}  // namespace

Work planWork(const Kernel& kernel, const ProductKernel& gemm, const Target& target) {
  if (gemm.method != prim::Product::Method::Packed)
    throw InternalError("a CPU cannot run {}", kernel.name);
  const Gemm plan(kernel, gemm, target);
  return {plan.units(),
          plan.cyclesPerUnit(),
          [plan](auto&&... arguments) { plan.emit(arguments...); },
          {plan.tile()}};
}

}  // namespace aotc::kernels
