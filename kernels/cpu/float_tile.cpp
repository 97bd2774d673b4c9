#include "kernels/cpu/float_tile.h"

#include <algorithm>

#include "lowering/quantize.h"

namespace aotc::kernels {
namespace {

/// Each row takes a general register for its pointer.
constexpr int kTallestTile = 8;

/// The code for one number of rows. It goes over the panel in strips as wide as the registers
/// allow.
class Tile {
 public:
  Tile(Code& code, int width, int rows, const TileProduct& product)
      : code_(code),
        product_(product),
        width_(width),
        rows_(rows),
        lanes_(code.target().floatLanes()),
        vectors_(widestStrip()),
        ahead_(product.ahead.as(DType::U8)) {}

  void emit() {
    code_.loop(0, width_, vectors_ * lanes_, [&](const Val& column) { emitStrip(column); });
  }

 private:
  /// A step holds one broadcast element beside the sums, and the strip's vectors, unless it uses
  /// each just once.
  int widestStrip() const {
    const bool holds = rows_ > 1 || product_.panel.dtype == DType::U32;
    int vectors = width_ / lanes_;
    while (width_ / lanes_ % vectors != 0 ||
           rows_ * vectors + (holds ? vectors : 1) + 1 > code_.target().vectorRegisters) {
      --vectors;
    }
    return vectors;
  }

  /// Such a tile reads the panel at several places at once, and leaves prefetching to the
  /// processor, which follows several streams faster than one.
  bool waitsOnMemory() const { return rows_ <= 2 && byteSize(product_.panel.dtype) > 1; }

  void emitStrip(const Val& column) {
    sums_.clear();
    for (int i = 0; i < rows_ * vectors_; ++i)
      sums_.emplace_back(code_.splat(code_.real(0), lanes_));
    const int unroll = rows_ * vectors_ >= 20 ? 2 : 4;
    const Val unrolled = product_.run & code_.integer(-unroll);
    Var strip(product_.panel + column);
    code_.loop(0, product_.segments, 1, [&](const Val& segment) {
      std::vector<Val> rows(rows_);
      for (int r = 0; r < rows_; ++r) {
        rows[r] =
            product_.lhs + segment * product_.segmentStride + code_.load(product_.rowOffsets + r);
      }
      if (product_.panel.dtype == DType::U32) return emitGroups(rows, strip);
      const auto step = [&](const Val& k, const Val& weights) {
        emitStep(rows, k, [&](int v) {
          return converted(code_.load(weights + v * lanes_, lanes_), DType::F32);
        });
      };
      const auto steps = [&](const Val& k, int count) {
        for (int u = 0; u < count; ++u) step(k + u, strip.get() + u * width_);
        strip.set(strip.get() + count * width_);
      };
      if (waitsOnMemory()) {
        const Val length = unrolled / unroll;
        code_.loop(0, length, 1, [&](const Val& k) {
          for (int u = 0; u < unroll; ++u)
            step(k + length * u, strip.get() + (k + length * u) * width_);
        });
        strip.set(strip.get() + unrolled * width_);
      } else {
        code_.loop(0, unrolled, unroll, [&](const Val& k) {
          prefetch(std::max(
              unroll * vectors_ * lanes_ * byteSize(product_.panel.dtype) / kLineBytes, 1));
          steps(k, unroll);
        });
      }
      code_.loop(unrolled, product_.run, 1, [&](const Val& k) { steps(k, 1); });
    });
    const auto storeAll = [&](bool adds) {
      for (int i = 0; i < rows_ * vectors_; ++i) {
        const Val out =
            product_.out + column + product_.outStride * (i / vectors_) + i % vectors_ * lanes_;
        code_.store(out, adds ? sums_[i].get() + code_.load(out, lanes_) : sums_[i].get());
      }
    };
    code_.when(eq(product_.accumulates, 0), [&] { storeAll(false); }, [&] { storeAll(true); });
  }

  void emitGroups(const std::vector<Val>& rows, Var& strip) {
    using lowering::Int4Packing;
    const Expr header = load({0}, DType::U32, {0});
    const Expr word = load({1}, DType::U32, {0});
    code_.loop(0, product_.run, Int4Packing::kGroup, [&](const Val& group) {
      std::vector<Emitter> strips(vectors_, Emitter(code_, {}, {}));
      const auto take = [&](const Expr& leaf) {
        prefetch(std::max(vectors_ * lanes_ / kLineFloats, 1));
        for (int v = 0; v < vectors_; ++v)
          strips[v].bind(leaf, code_.load(strip.get() + v * lanes_, lanes_));
        strip.set(strip.get() + width_);
      };
      take(header);
      code_.loop(0, Int4Packing::kGroup, Int4Packing::kInWord, [&](const Val& first) {
        take(word);
        for (int i = 0; i < Int4Packing::kInWord; ++i) {
          const Expr weight = Int4Packing::weight(header, word, integerConstant(DType::U32, i));
          emitStep(rows, group + first + i, [&](int v) { return strips[v].value(weight); });
        }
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
      for (int v = 0; v < vectors_; ++v) {
        Var& sum = sums_[r * vectors_ + v];
        sum.set(sum.get() + left * (rows_ > 1 ? right[v] : weights(v)));
      }
    }
  }

  /// A tile of few rows waits on memory, and streams in a line for each that it uses. Taller ones
  /// come several to a panel, and can each fetch less.
  void prefetch(int linesUsed) {
    const int most = rows_ <= 3 ? linesUsed : (linesUsed + 1) / 2;
    const int least = rows_ <= 3 ? most : (most + 3) / 4;
    const auto lines = [&](int begin, int end) {
      for (int line = begin; line < end; ++line) code_.prefetch(ahead_.get() + line * kLineBytes);
    };
    lines(0, least);
    // Asking twice for a line is not free.
    if (least < most) {
      code_.when(least * kLineBytes / linesUsed < product_.aheadPerLine,
                 [&] { lines(least, most); });
    }
    ahead_.set(ahead_.get() + product_.aheadPerLine * linesUsed);
  }

  Code& code_;
  const TileProduct& product_;
  int width_;
  int rows_;
  int lanes_;
  int vectors_;
  Var ahead_;
  std::vector<Var> sums_;
};

}  // namespace

int floatTileHeight(int width, const Target& target) {
  constexpr int kHeightOfStrips = 6;
  const int wholeWidth = (target.vectorRegisters - 1) / (width / target.floatLanes()) - 1;
  return wholeWidth >= kHeightOfStrips - 1 ? std::min(wholeWidth, kTallestTile) : kHeightOfStrips;
}

void emitFloatTile(Code& code, int width, int rows, const TileProduct& product) {
  Tile(code, width, rows, product).emit();
}

}  // namespace aotc::kernels
