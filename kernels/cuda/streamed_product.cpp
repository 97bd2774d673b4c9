// Products whose weights are codes. They go from global memory to tensor cores through registers
// alone, and are decoded on the way. The weights are the instruction's left operand, so that it
// needs only eight rows. Since the order of the depth does not matter, each lane takes eight
// neighbours of both operands, in one load. With few rows, a block's warps share out the depth, to
// keep enough loads in flight.
#include <algorithm>
#include <map>

#include "kernels/codegen/runs.h"
#include "kernels/cuda/grid.h"
#include "lowering/cuda/quantized.h"
#include "lowering/epilogue.h"
#include "lowering/indexing.h"

namespace aotc::kernels::cuda {
namespace {

using lowering::ProductKernel;

/// The sums of one instruction.
constexpr int kTileRows = 8;
constexpr int kTileColumns = 16;
/// Of the depth: what a lane has, and what four have between them.
constexpr int kOwn = 8;
constexpr int kRun = 4 * kOwn;

struct Tiling {
  /// Of each warp.
  int rowTiles;
  int columnTiles;
  int warpsAcross;
  int warpsDeep;

  int rows() const { return rowTiles * kTileRows; }
  int columns() const { return warpsAcross * columnTiles * kTileColumns; }
  int threads() const { return warpsAcross * warpsDeep * kWarp; }
  Shape blocks(const Kernel& kernel) const {
    return {ceilDiv(kernel.extents[1], columns()), ceilDiv(kernel.extents[0], rows())};
  }
};

/// Makes one access of neighbouring loads that fill whole words.
void loadTogether(Emitter& emitter, const std::vector<Expr>& exprs) {
  Code& code = emitter.code();
  std::map<std::pair<int, ir::Hash>, std::map<int64_t, Expr>> runs;
  for (const Expr& root : exprs) {
    for (const Expr& x : findUnguarded(root, Op::Load)) {
      const Sym& offset = x->indices[0];
      runs[{x->source.id, (offset - offset.constantTerm()).hash()}].emplace(offset.constantTerm(),
                                                                            x);
    }
  }
  for (const auto& [start, loads] : runs) {
    for (auto next = loads.begin(); next != loads.end();) {
      const auto& [offset, first] = *next;
      const int size = byteSize(first.dtype());
      const auto fits = [&, offset = offset, &first = first, &loads = loads](int count) {
        return mod(first->indices[0], count) == 0 &&
               std::distance(next, loads.upper_bound(offset + count - 1)) == count;
      };
      int count = 16 / size;
      while (count > 1 && !fits(count)) count /= 2;
      if (count == 1 || count * size < 4 || size > 4 || first.dtype() == DType::Bool) {
        ++next;
        continue;
      }
      const Val pointer =
          emitter.operand(first->source, first.dtype()) + emitter.index(first->indices[0]);
      const Val words = code.load(pointer.as(DType::U32).alignedTo(count * size), count * size / 4);
      const DType bits = size == 1 ? DType::U8 : size == 2 ? DType::U16 : DType::U32;
      for (int at = 0; at < count * size; at += size, ++next) {
        const Val word = code.lane(words, code.integer(at / 4));
        const Val part = code.apply(Op::Shr, {word, code.integer(at % 4 * 8, DType::U32)});
        emitter.bind(next->second, code.bitcast(code.cast(part, bits), next->second.dtype()));
      }
    }
  }
}

class StreamedBlock {
 public:
  StreamedBlock(Emitter& emitter, const Kernel& kernel, const ProductKernel& product,
                const Tiling& tiling)
      : emitter_(emitter),
        code_(emitter.code()),
        kernel_(kernel),
        product_(product),
        tiling_(tiling),
        variables_(indexOver(kernel.extents)),
        step_(lowering::streamedStep(product.lhs.dtype, kernel.extents[2])),
        stepVariable_(spareVariable(0, floorDiv(kernel.extents[2], step_))),
        quarter_(spareVariable(1, 4)),
        line_(threadIndex(code_) % kWarp / 4),
        warp_(threadIndex(code_) / kWarp),
        warpColumn_(warp_ % tiling.warpsAcross * (tiling.columnTiles * kTileColumns)) {
    const std::vector<Val> place = unflatten(emitter, blockIndex(code_), tiling.blocks(kernel));
    firstColumn_ = wide(place[0]) * tiling.columns();
    firstRow_ = wide(place[1]) * tiling.rows();
    for (int i = 0; i < tiling.rowTiles * tiling.columnTiles; ++i) sums_.emplace_back(code_);
  }

  void emit() {
    emitter_.scoped([&] {
      emitter_.bind(quarter_, threadIndex(code_) % 4);
      // Lanes past the end repeat the last column or row.
      for (int c = 0; c < 2 * tiling_.columnTiles; ++c)
        emitter_.bind(columnVariable(c),
                      clamped(firstColumn_ + wide(warpColumn_ + line_ + c * 8), 1));
      for (int r = 0; r < tiling_.rowTiles; ++r)
        emitter_.bind(rowVariable(r), clamped(firstRow_ + wide(line_ + r * kTileRows), 0));
      code_.loop(warp_ / tiling_.warpsAcross, extentOf(stepVariable_).hint(), tiling_.warpsDeep,
                 [&](const Val& step) {
                   emitter_.scoped([&] {
                     emitter_.bind(stepVariable_, step);
                     multiplyStep();
                   });
                 });
    });
    finish();
  }

 private:
  /// Eight neighbours along the depth, in half precision.
  using Pairs = std::array<Val, 4>;

  Val wide(const Val& x) const { return code_.cast(x, DType::I64); }
  Val clamped(const Val& x, size_t axis) const {
    return minimum(x, emitter_.index(kernel_.extents[axis]) - 1);
  }
  Sym columnVariable(int c) const { return spareVariable(2 + c, kernel_.extents[1]); }
  Sym rowVariable(int r) const { return spareVariable(6 + r, kernel_.extents[0]); }

  /// The lane's elements of one run of the step.
  std::vector<Expr> elementsOf(const Expr& operand, const Sym& row, const Sym& column,
                               int run) const {
    std::vector<Expr> elements;
    for (int i = 0; i < kOwn; ++i) {
      const Sym depth = stepVariable_ * step_ + quarter_ * kOwn + (run * kRun + i);
      elements.push_back(at(operand, kernel_.extents, {row, column, depth}));
    }
    return elements;
  }

  Pairs pairsOf(const std::vector<Expr>& elements) {
    Pairs pairs;
    for (size_t i = 0; i < pairs.size(); ++i) {
      const Expr& first = elements[2 * i];
      const Expr& second = elements[2 * i + 1];
      if (first->op == Op::Cast && first->operands[0].dtype() == DType::F32 &&
          second->op == Op::Cast) {
        const Val low = emitter_.value(first->operands[0]);
        pairs[i] = packHalves(low, emitter_.value(second->operands[0]), first.dtype());
      } else {
        const auto bits = [](const Expr& x) { return cast(bitcast(x, DType::U16), DType::U32); };
        pairs[i] = emitter_.value(bits(first) | (bits(second) << 16));
      }
    }
    return pairs;
  }

  void multiplyStep() {
    const int columns = 2 * tiling_.columnTiles;
    const auto runs = static_cast<int>(step_ / kRun);
    std::vector<std::vector<Expr>> weights;
    std::vector<Expr> all;
    for (int i = 0; i < runs * columns; ++i) {
      weights.push_back(
          elementsOf(product_.rhs.element, 0, columnVariable(i % columns), i / columns));
      std::ranges::copy(weights.back(), std::back_inserter(all));
    }
    loadTogether(emitter_, all);
    for (int run = 0; run < runs; ++run) {
      std::vector<Pairs> decoded;
      for (int c = 0; c < columns; ++c) decoded.push_back(pairsOf(weights[run * columns + c]));
      for (int r = 0; r < tiling_.rowTiles; ++r) {
        const std::vector<Expr> elements = elementsOf(product_.lhs.element, rowVariable(r), 0, run);
        loadTogether(emitter_, elements);
        const Pairs row = pairsOf(elements);
        for (int c = 0; c < columns; c += 2) {
          SumsVar& sums = sums_[r * tiling_.columnTiles + c / 2];
          for (const size_t i : {0, 2}) {
            const Fragment a = {decoded[c][i], decoded[c + 1][i], decoded[c][i + 1],
                                decoded[c + 1][i + 1]};
            sums.set(multiplyAdd(a, row[i], row[i + 1], sums.get(), product_.lhs.dtype));
          }
        }
      }
    }
  }

  /// Through shared memory, which brings the warps' sums together, and turns them to lie along
  /// rows.
  void finish() {
    const int pitch = tiling_.columns() + 4;
    const int layer = tiling_.rows() * pitch;
    const Val shared = code_.sharedArray(DType::F32, tiling_.warpsDeep * layer);
    const Val own = shared + (warp_ / tiling_.warpsAcross * layer +
                              threadIndex(code_) % 4 * 2 * pitch + warpColumn_ + line_);
    for (int tile = 0; tile < std::ssize(sums_); ++tile) {
      const Sums sums = sums_[tile].get();
      for (int i = 0; i < 4; ++i) {
        const int row = tile / tiling_.columnTiles * kTileRows + i % 2;
        code_.store(own + (row * pitch + tile % tiling_.columnTiles * kTileColumns + i / 2 * 8),
                    sums[i]);
      }
    }
    barrier(code_);
    const Val rows = code_.cast(
        minimum(emitter_.index(kernel_.extents[0]) - firstRow_, tiling_.rows()), DType::I32);
    const Val columns = emitter_.index(kernel_.extents[1]);
    code_.loop(threadIndex(code_), rows * tiling_.columns(), tiling_.threads(), [&](const Val& i) {
      const Val row = i / tiling_.columns();
      const Val column = i % tiling_.columns();
      const Val first = shared + (row * pitch + column);
      Val sum = code_.load(first);
      for (int deep = 1; deep < tiling_.warpsDeep; ++deep)
        sum = sum + code_.load(first + deep * layer);
      code_.when(firstColumn_ + wide(column) < columns, [&] {
        emitter_.scoped([&] {
          emitter_.bind(variables_[0], firstRow_ + wide(row));
          emitter_.bind(variables_[1], firstColumn_ + wide(column));
          emitter_.bind(accumulator(DType::F32), sum);
          emitter_.store(product_.target, emitter_.value(lowering::epilogueOf(product_)));
        });
      });
    });
  }

  Emitter& emitter_;
  Code& code_;
  const Kernel& kernel_;
  const ProductKernel& product_;
  Tiling tiling_;
  Index variables_;
  int64_t step_;
  Sym stepVariable_;
  /// Which of a run's four parts the lane has.
  Sym quarter_;
  /// Which of a tile's eight rows, and of each eight columns, it has.
  Val line_;
  Val warp_;
  Val warpColumn_;
  Val firstRow_;
  Val firstColumn_;
  std::vector<SumsVar> sums_;
};

}  // namespace

std::vector<Grid> planStreamed(const Kernel& kernel, const ProductKernel& tiled) {
  constexpr int64_t kEnoughBlocks = 128;
  const int64_t step = lowering::streamedStep(tiled.lhs.dtype, kernel.extents.at(2));
  if (step == 0 || Runs::of(tiled, indexOver(kernel.extents)[0], 1)) return {};
  const Sym& rows = kernel.extents[0];
  const int64_t steps = kernel.extents[2].hint() / step;
  // As few as take the same number of turns.
  const auto warpsUpTo = [&](int64_t most) {
    const int64_t turns = (steps + most - 1) / most;
    return static_cast<int>((steps + turns - 1) / turns);
  };
  const bool isWide = kernel.extents[1].hint() >= 4 * kEnoughBlocks * kTileColumns;
  const bool isNarrow = kernel.extents[1].hint() < 2 * kEnoughBlocks * kTileColumns;
  const Tiling few{1, 1, 1, warpsUpTo(isWide ? 4 : 16)};
  const Tiling some{4, isNarrow ? 1 : 2, 1, warpsUpTo(isWide ? 4 : 8)};
  const Tiling many{8, 2, 4, 1};
  const Sym isFew = lessEqual(rows, few.rows());
  const Sym isMany =
      both(less(some.rows(), rows), lessEqual(kEnoughBlocks, product(many.blocks(kernel))));
  std::vector<Grid> grids;
  for (const auto& [tiling, applies] :
       {std::pair{few, isFew}, {some, 1 - isFew - isMany}, {many, isMany}}) {
    if (applies == 0) continue;
    grids.push_back({applies * product(tiling.blocks(kernel)), tiling.threads(),
                     [&kernel, &tiled, tiling = tiling](Emitter& emitter) {
                       StreamedBlock(emitter, kernel, tiled, tiling).emit();
                     }});
  }
  return grids;
}

}  // namespace aotc::kernels::cuda
