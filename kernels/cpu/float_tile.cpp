#include "kernels/cpu/float_tile.h"

#include <algorithm>

#include "kernels/cpu/tile.h"
#include "lowering/quantize/formats.h"

namespace aotc::kernels {
namespace {

constexpr int64_t kTopByte = 1 << 24;

class FloatTile : Tile {
 public:
  // A step holds one broadcast element beside the sums, and the strip's vectors, unless it uses
  // each just once.
  FloatTile(Code& code, const TileForm& form, int rows, const TileProduct& product)
      : Tile(code, form, rows, product,
             [&](int vectors) { return rows * vectors + (rows > 1 ? vectors : 1) + 1; }) {}

  void emit() {
    forStrips([&](const Val& column) {
      Var strip(product_.panel + column);
      if (form_.terms != TileForm::Terms::None)
        return forBlocks(column, [&](const Val& segment) { emitBlock(segment, column, strip); });
      clearSums(rows_, form_.sums);
      code_.loop(0, product_.segments, 1, [&](const Val& segment) { emitRun(segment, strip); });
      storeSums(column);
    });
  }

 private:
  bool waitsOnMemory() const { return rows_ <= 2; }
  bool readsStreams() const {
    using enum TileForm::Order;
    return form_.order == Streams || (form_.order == Any && form_.hasStreams() && waitsOnMemory());
  }

  void emitRun(const Val& segment, Var& strip) {
    const int unroll = rows_ * vectors_ >= 20 && !readsStreams() ? 2 : 4;
    const int lines = std::max(unroll * vectors_ * lanes_ * byteSize(form_.rhs) / kLineBytes, 1);
    const Val unrolled = product_.run & code_.integer(-unroll);
    const std::vector<Val> rows = rowsAt(segment);
    const auto step = [&](const Val& k, const Val& weights) {
      emitStep(rows, k, [&](int v) { return elementsAt(weights + v * lanes_); });
    };
    const auto steps = [&](const Val& k, int count) {
      for (int u = 0; u < count; ++u) step(k + u, strip.get() + u * width_);
      strip.set(strip.get() + count * width_);
    };
    if (readsStreams()) {
      const Val length = unrolled / unroll;
      code_.loop(0, length, 1, [&](const Val& k) {
        if (!waitsOnMemory()) prefetch(lines);
        for (int u = 0; u < unroll; ++u)
          step(k + length * u, strip.get() + (k + length * u) * width_);
      });
      strip.set(strip.get() + unrolled * width_);
    } else {
      code_.loop(0, unrolled, unroll, [&](const Val& k) {
        prefetch(lines);
        steps(k, unroll);
      });
    }
    code_.loop(unrolled, product_.run, 1, [&](const Val& k) { steps(k, 1); });
  }

  /// The codes become floats in registers, and their scale waits for the block's sums.
  void emitBlock(const Val& segment, const Val& column, Var& strip) {
    using lowering::BitPlanes;
    const int bits = form_.rhsBits();
    const bool hasPlanes = form_.packing.depthInterleave != 1;
    const int steps = hasPlanes && bits > 4 ? BitPlanes::kCodes : BitPlanes::kCodesInWord;
    const std::vector<Val> rows = rowsAt(segment);
    std::vector<Val> zeros(vectors_);
    for (int v = 0; v < vectors_; ++v) zeros[v] = rhsTerms(segment, column + v * lanes_).second;
    clearSums(rows_, DType::F32);
    code_.loop(0, product_.run, steps, [&](const Val& first) {
      prefetch(std::max(steps * bits / 8 * vectors_ * lanes_ / kLineBytes, 1));
      for (int k = 0; k < steps; ++k) {
        // LLVM would keep the words for the next step, and spill sums to make room for them.
        if (rows_ * vectors_ >= code_.target().vectorRegisters / 2) code_.fence();
        emitStep(rows, first + k, [&](int v) {
          const Val own = strip.get() + v * lanes_;
          return (hasPlanes ? codeAt(own, k) : elementsAt(own + k * width_)) - zeros[v];
        });
      }
      strip.set(strip.get() + (hasPlanes ? steps * bits / BitPlanes::kCodes : steps) * width_);
    });
    const Val step = code_.real(hasPlanes && form_.hasFloatCodes ? kStepOfE2M1 / kTopByte : 1);
    for (int v = 0; v < vectors_; ++v) {
      code_.fence();
      const Val scale = rhsTerms(segment, column + v * lanes_).first.value();
      for (int r = 0; r < rows_; ++r) {
        const Val out = outAt(column, r, v);
        code_.store(out, code_.load(out, lanes_) + sum(r, v).get() * step * scale);
      }
    }
  }

  /// As floats, of a panel that has one for each column.
  Val elementsAt(const Val& place) const {
    const Val elements = code_.load(place, lanes_);
    if (!form_.hasFloatCodes) return converted(elements, form_.sums);
    const Expr byte = accumulator(DType::U8);
    Emitter emitter(code_, {}, {});
    emitter.bind(byte, elements);
    return emitter.value(cast(lowering::NarrowFloats{8}.half(byte), DType::F32));
  }

  /// As floats, of the planes that start there. An E2M1 number is doubled, and left in the top byte
  /// of its word, where it has its sign.
  Val codeAt(const Val& planes, int k) const {
    const auto word = [&](int64_t bits) { return code_.integer(bits, DType::U32); };
    const Val four = codesAt(planes, k / 4);
    const int shift = k % 4 * 8;
    const Val own =
        form_.hasFloatCodes
            ? doubled(code_.apply(Op::Shl, {four, word(24 - shift)}) & word(0xff * kTopByte), 0)
            : code_.apply(Op::Shr, {four, word(shift)}) & word(0xff);
    return code_.cast(code_.bitcast(own, DType::I32), DType::F32);
  }

  void emitStep(const std::vector<Val>& rows, const Val& k,
                const std::function<Val(int)>& weights) {
    // LLVM groups the loads of neighbouring steps, and would spill sums to make room for them.
    if (code_.target().vectorRegisters <= 16 && rows_ > 1) code_.fence();
    std::vector<Val> right;
    for (int v = 0; v < vectors_ && rows_ > 1; ++v) right.push_back(weights(v));
    for (int r = 0; r < rows_; ++r) {
      const Val left = code_.splat(code_.load(rows[r] + k), lanes_);
      for (int v = 0; v < vectors_; ++v)
        sum(r, v).set(sum(r, v).get() + left * (rows_ > 1 ? right[v] : weights(v)));
    }
  }
};

}  // namespace

int floatTileHeight(const TileForm& form, const Target& target) {
  constexpr int kHeightOfStrips = 6;
  const int vectors = form.width() * byteSize(form.sums) / target.vectorBytes;
  const int wholeWidth = (target.vectorRegisters - 1) / vectors - 1;
  return wholeWidth >= kHeightOfStrips - 1 ? std::min(wholeWidth, Tile::kTallest) : kHeightOfStrips;
}

void emitFloatTile(Code& code, const TileForm& form, int rows, const TileProduct& product) {
  FloatTile(code, form, rows, product).emit();
}

}  // namespace aotc::kernels
