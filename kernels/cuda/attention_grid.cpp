// Which block of attention has which queries and keys. Where sequences have lengths of their own,
// only the device knows them: the host launches about as many blocks as they can fill, and each
// block finds its sequence. Where there are too few queries to fill a GPU, blocks share out the
// keys too.
#include "kernels/cuda/attention.h"
#include "loader/format/abi_cuda.h"

namespace aotc::kernels::cuda {
namespace {

using Axes = lowering::AttentionKernel;

/// With more queries than this in each head, the keys are not split.
constexpr int64_t kFewQueries = 32;
/// Splitting stops here, where an H100 still runs all blocks at once.
constexpr int64_t kEnoughBlocks = 256;
constexpr int64_t kMostSplits = 128;
constexpr int64_t kShortestRun = 64;
static_assert(kEnoughBlocks <= AOTC_ABI_CUDA_COUNTERS);

class Dealer {
 public:
  Dealer(const Kernel& kernel, const lowering::AttentionKernel& attention,
         const AttentionBlock::Tiling& tiling, std::function<void(AttentionBlock&)> body)
      : kernel_(kernel),
        attention_(attention),
        tiling_(tiling),
        body_(std::move(body)),
        variables_(indexOver(kernel.extents)),
        isRagged_(attention.queryCount != indexValue(extent(Axes::kQuery))),
        tiles_(countTiles()),
        splits_(chooseSplits()) {}

  Sym blocks() const { return tiles_ * extent(Axes::kHead) * splits_; }
  Sym workspaceBytes() const {
    return less(1, splits_) * blocks() * recordsLength() * byteSize(DType::F32);
  }

  void operator()(Emitter& emitter) const { isRagged_ ? emitRagged(emitter) : emitDense(emitter); }

 private:
  const Sym& extent(size_t axis) const { return kernel_.extents[axis]; }
  Sym recordsLength() const {
    return min(extent(Axes::kQuery), tiling_.queries) * AttentionBlock::recordLength(kernel_);
  }

  /// Ragged sequences share the queries, and each but the first can add one tile that is not full.
  /// Two of paged attention's hold only padding. The grid goes round again if this is too few.
  Sym countTiles() const {
    const Sym full = ceilDiv(extent(Axes::kQuery), tiling_.queries);
    if (!isRagged_) return extent(Axes::kBatch) * full;
    return full + min(max(extent(Axes::kBatch) - 3, 0), extent(Axes::kQuery));
  }

  Sym chooseSplits() const {
    const Sym& keys = extent(Axes::kKey);
    if (keys.bounds().max <= AttentionBlock::kShortestSplit ||
        (!isRagged_ && extent(Axes::kQuery).bounds().max > kFewQueries)) {
      return 1;
    }
    const Sym wanted = floorDiv(kEnoughBlocks, max(tiles_ * extent(Axes::kHead), 1));
    return max(min(min(ceilDiv(keys, kShortestRun), kMostSplits), wanted), 1);
  }

  void emitDense(Emitter& emitter) const {
    Code& code = emitter.code();
    const Sym tiles = ceilDiv(extent(Axes::kQuery), tiling_.queries);
    const std::vector<Val> at = unflatten(
        emitter, blockIndex(code), {extent(Axes::kBatch), extent(Axes::kHead), tiles, splits_});
    emitter.bind(variables_[Axes::kBatch], at[0]);
    emitter.bind(variables_[Axes::kHead], at[1]);
    // Under a causal mask the last queries have the most to do, so they start first.
    emitTile(emitter, emitter.index(tiles) - 1 - code.cast(at[2], DType::I64), at[3],
             emitter.index(splits_));
  }

  void emitRagged(Emitter& emitter) const {
    Code& code = emitter.code();
    const std::vector<Val> at =
        unflatten(emitter, blockIndex(code), {tiles_, extent(Axes::kHead), splits_});
    emitter.bind(variables_[Axes::kHead], at[1]);
    const Val launched = emitter.index(tiles_);
    const Val splits = emitter.index(splits_);
    Var number(code.cast(at[0], DType::I64));
    Var total(launched);
    code.loopWhile([&] { return number.get() < total.get(); },
                   [&] {
                     const Found found = find(emitter, number.get());
                     total.set(found.total);
                     code.when(number.get() < found.total, [&] {
                       emitter.scoped([&] {
                         emitter.bind(variables_[Axes::kBatch], found.sequence);
                         // The counters and the workspace are only for the first round.
                         emitTile(
                             emitter, found.tile, at[2],
                             splits_ == 1 ? splits : select(number.get() < launched, splits, 1));
                       });
                     });
                     barrier(code);
                     number.set(number.get() + launched);
                   });
  }

  struct Found {
    Val sequence;
    Val tile;
    /// How many tiles all the sequences have.
    Val total;
  };

  /// Each warp counts its way through the sequences' tiles, 32 sequences at a time.
  Found find(Emitter& emitter, const Val& number) const {
    Code& code = emitter.code();
    const Val lane = code.cast(threadIndex(code) % kWarp, DType::I64);
    const Val sequences = emitter.index(extent(Axes::kBatch));
    Var sequence(code.integer(0));
    Var tile(code.integer(0));
    Var total(code.integer(0));
    code.loop(0, sequences, kWarp, [&](const Val& first) {
      const Val own = first + lane;
      const Val queries = emitter.valueAt(attention_.queryCount, variables_[Axes::kBatch],
                                          minimum(own, sequences - 1));
      // It is negative after a failed check.
      const Val tiles = select(own < sequences, divideUp(maximum(queries, 0), tiling_.queries), 0);
      const Val end = scanWarp(tiles, std::plus()) + total.get();
      const Val isOwn = (end - tiles <= number) & (number < end);
      sequence.set(select(isOwn, own, sequence.get()));
      tile.set(select(isOwn, end - 1 - number, tile.get()));
      total.set(fromLast(end));
    });
    // One lane has found it. Neither can pass the number of blocks that a GPU launches.
    const auto shared = [&](const Var& x) {
      return code.cast(acrossWarp(code.cast(x.get(), DType::U32), std::bit_or()), DType::I64);
    };
    return {shared(sequence), shared(tile), total.get()};
  }

  void emitTile(Emitter& emitter, const Val& tile, const Val& split, const Val& splits) const {
    Code& code = emitter.code();
    AttentionBlock::Place place{tile * tiling_.queries, code.integer(0), splits};
    if (splits_ != 1) {
      place.split = code.cast(split, DType::I64);
      const Val first = blockIndex(code) - place.split;
      place.counter =
          (emitter.call() + int64_t{sizeof(aotc_abi_cuda_failure)}).as(DType::U32) + first;
      place.workspace = emitter.operand({kernel_.operandCount}, DType::F32) +
                        first * emitter.index(recordsLength());
    }
    AttentionBlock block(emitter, kernel_, attention_, tiling_, place);
    code.when(block.hasWork(), [&] {
      emitter.scoped([&] {
        body_(block);
        block.combineRuns();
      });
    });
  }

  const Kernel& kernel_;
  const lowering::AttentionKernel& attention_;
  AttentionBlock::Tiling tiling_;
  std::function<void(AttentionBlock&)> body_;
  Index variables_;
  bool isRagged_;
  /// Of queries, in all the sequences of one head.
  Sym tiles_;
  Sym splits_;
};

}  // namespace

Grid planAttention(const Kernel& kernel, const lowering::AttentionKernel& attention,
                   const AttentionBlock::Tiling& tiling,
                   std::function<void(AttentionBlock&)> body) {
  const Dealer dealer(kernel, attention, tiling, std::move(body));
  return {dealer.blocks(), AttentionBlock::kThreads, dealer, dealer.workspaceBytes()};
}

}  // namespace aotc::kernels::cuda
