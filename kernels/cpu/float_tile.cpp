#include "kernels/cpu/float_tile.h"

#include <algorithm>

#include "kernels/cpu/tile.h"
#include "lowering/quantize/formats.h"

namespace aotc::kernels {
namespace {

class FloatTile : Tile {
 public:
  // A step holds one broadcast element beside the sums, and the strip's vectors, unless it uses
  // each just once.
  FloatTile(Code& code, const TileForm& form, int rows, const TileProduct& product)
      : Tile(code, form, rows, product, [&](int vectors) {
          const bool holds = rows > 1 || form.packing.codeBits != 0;
          return rows * vectors + (holds ? vectors : 1) + 1;
        }) {}

  void emit() {
    forStrips([&](const Val& column) {
      clearSums(rows_, form_.sums);
      Var strip(product_.panel + column);
      code_.loop(0, product_.segments, 1, [&](const Val& segment) {
        form_.packing.codeBits != 0 ? emitBlock(segment, column, strip) : emitRun(segment, strip);
      });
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
      emitStep(rows, k, [&](int v) {
        return converted(code_.load(weights + v * lanes_, lanes_), form_.sums);
      });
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

  /// Turns a few dozen codes into floats, for the rows to meet.
  void emitBlock(const Val& segment, const Val& column, Var& strip) {
    constexpr int kCodes = lowering::BitPlanes::kCodes;
    const int stride = vectors_ * lanes_;
    const Val floats = code_.array(DType::F32, kCodes * stride);
    const std::vector<Val> rows = rowsAt(segment);
    code_.loop(0, product_.run, kCodes, [&](const Val& first) {
      prefetch(std::max(form_.packing.codeBits * stride / kLineFloats, 1));
      code_.loop(0, stride, lanes_, [&](const Val& offset) {
        const auto [scale, zero] = rhsTerms(segment, column + offset);
        for (int k = 0; k < kCodes; ++k) {
          const Val four = code_.bitcast(codesAt(strip.get() + offset, k / 4), DType::I32);
          const Val own = code_.apply(Op::Shr, {four, code_.integer(k % 4 * 8, DType::I32)}) &
                          code_.integer(0xff, DType::I32);
          code_.store(floats + offset + k * stride,
                      (code_.cast(own, DType::F32) - zero) * scale.value());
        }
      });
      strip.set(strip.get() + form_.packing.codeBits * width_);
      code_.loop(0, kCodes, 1, [&](const Val& k) {
        emitStep(rows, first + k,
                 [&](int v) { return code_.load(floats + k * stride + v * lanes_, lanes_); });
      });
    });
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
