#include "kernels/cpu/dot_tile.h"

#include <algorithm>

#include "kernels/cpu/tile.h"
#include "lowering/quantize/formats.h"

namespace aotc::kernels {
namespace {

/// What makes twice an E2M1 number unsigned, as a dot product wants it.
constexpr int kOffsetOfE2M1 = 12;

/// The registers for a row's word, for masks, and for what is on its way to a sum.
int spareRegisters(const TileForm& form) {
  if (form.lhs == DType::BF16) return 2;
  return form.packing.codeBits != 0 ? 4 : 3;
}

class DotTile : Tile {
 public:
  DotTile(Code& code, const TileForm& form, int rows, const TileProduct& product,
          const DotProduct& dot)
      : Tile(code, form, rows, product,
             [&](int vectors) {
               const int sums = (rows + (dot.isBiased ? 1 : 0)) * vectors;
               return sums + (rows > 1 ? vectors : 1) + spareRegisters(form);
             }),
        dot_(dot),
        inWord_(4 / byteSize(form.lhs)) {}

  void emit() {
    forStrips([&](const Val& column) {
      Var strip(product_.panel + column);
      form_.terms == TileForm::Terms::None ? emitWhole(column, strip) : emitBlocks(column, strip);
    });
  }

 private:
  void emitWhole(const Val& column, Var& strip) {
    start();
    code_.loop(0, product_.segments, 1, [&](const Val& segment) { emitRun(segment, strip); });
    removeBias();
    storeSums(column);
  }

  void emitBlocks(const Val& column, Var& strip) {
    forBlocks(column, [&](const Val& segment) {
      start();
      form_.packing.codeBits != 0 ? emitCodes(segment, strip) : emitRun(segment, strip);
      removeBias();
      addBlock(segment, column);
    });
  }

  /// A further row takes the bias.
  void start() {
    clearSums(rows_ + (dot_.isBiased ? 1 : 0), form_.lhs == DType::BF16 ? DType::F32 : DType::I32);
  }

  void removeBias() {
    for (int i = 0; i < rows_ * vectors_ && dot_.isBiased; ++i) {
      Var& own = sum(i / vectors_, i % vectors_);
      own.set(own.get() - sum(rows_, i % vectors_).get());
    }
  }

  void emitRun(const Val& segment, Var& strip) {
    const int unroll = 4 / dot_.passes;
    const Val unrolled = product_.run & code_.integer(-unroll * inWord_);
    const std::vector<Val> rows = rowsAt(segment);
    const auto steps = [&](const Val& k, int count) {
      for (int u = 0; u < count; ++u) {
        emitStep(rows, k + u * inWord_,
                 [&](int v) { return code_.load(strip.get() + u * width_ + v * lanes_, lanes_); });
      }
      strip.set(strip.get() + count * width_);
    };
    code_.loop(0, unrolled, unroll * inWord_, [&](const Val& k) {
      prefetch(std::max(unroll * vectors_ * lanes_ / kLineFloats, 1));
      steps(k, unroll);
    });
    code_.loop(unrolled, product_.run, inWord_, [&](const Val& k) { steps(k, 1); });
  }

  void emitCodes(const Val& segment, Var& strip) {
    constexpr int kCodes = lowering::BitPlanes::kCodes;
    const int words = form_.packing.codeBits;
    const std::vector<Val> rows = rowsAt(segment);
    code_.loop(0, product_.run, kCodes, [&](const Val& first) {
      // A tile that waits on memory asks for a little at a time, so that requests are always under
      // way.
      const int parts = rows_ <= 2 ? words : 1;
      for (int step = 0; step < kCodes / inWord_; ++step) {
        if (step < parts) prefetch(std::max(words / parts * vectors_ * lanes_ / kLineFloats, 1));
        emitStep(rows, first + step * inWord_, [&](int v) {
          const Val codes = codesAt(strip.get() + v * lanes_, step);
          return form_.hasFloatCodes ? doubled(codes, kOffsetOfE2M1) : codes;
        });
      }
      strip.set(strip.get() + words * width_);
    });
  }

  void emitStep(const std::vector<Val>& rows, const Val& k, const std::function<Val(int)>& words) {
    const bool isRowFirst = form_.lhs != DType::I8;
    for (int pass = 0; pass < dot_.passes; ++pass) {
      // LLVM would keep what neighbouring steps share, and spill sums to make room for it.
      if (rows_ * vectors_ > code_.target().vectorRegisters / 4) code_.fence();
      const auto rightAt = [&](int v) {
        return (isRowFirst ? dot_.second : dot_.first)(words(v), pass);
      };
      std::vector<Val> right;
      for (int v = 0; v < vectors_ && rows_ > 1; ++v) right.push_back(rightAt(v));
      for (int r = 0; r < rows_ + (dot_.isBiased ? 1 : 0); ++r) {
        const Val word =
            r < rows_ ? code_.load((rows[r] + k).as(DType::U32).alignedTo(byteSize(form_.lhs)))
                      : code_.integer(0, DType::U32);
        const Val left = (isRowFirst ? dot_.first : dot_.second)(code_.splat(word, lanes_), pass);
        for (int v = 0; v < vectors_; ++v) {
          const Val other = rows_ > 1 ? right[v] : rightAt(v);
          const Val before = sum(r, v).get();
          sum(r, v).set(isRowFirst ? dot_.add(before, left, other) : dot_.add(before, other, left));
        }
      }
    }
  }

  void addBlock(const Val& segment, const Val& column) {
    for (int v = 0; v < vectors_; ++v) {
      code_.fence();
      auto [b, q] = rhsTerms(segment, column + v * lanes_);
      if (form_.hasFloatCodes) {
        b = b.value() * code_.real(kStepOfE2M1);
        q = code_.real(kOffsetOfE2M1);
      }
      for (int r = 0; r < rows_; ++r) {
        const Val terms = product_.lhsTerms + product_.termStride * r + segment * 2;
        const Val a = code_.load(terms);
        const Val centred = code_.cast(sum(r, v).get(), DType::F32) - code_.load(terms + 1) * q;
        const Val out = outAt(column, r, v);
        code_.store(out, code_.load(out, lanes_) + (b ? a * *b : a) * centred);
      }
    }
  }

  const DotProduct& dot_;
  /// How many of a row's elements make a word.
  int inWord_;
};

}  // namespace

int dotTileHeight(const TileForm& form, const Target& target) {
  constexpr int kWidestStrip = 5;
  const int whole = form.width() / target.floatLanes();
  int vectors = target.vectorRegisters <= 16 ? 2 : std::min(whole, kWidestStrip);
  while (whole % vectors != 0) --vectors;
  const int forBias = target.family == loader::Family::Arm && form.lhs == DType::U8 ? 1 : 0;
  return std::min((target.vectorRegisters - spareRegisters(form)) / vectors - 1 - forBias,
                  Tile::kTallest);
}

void emitDotTile(Code& code, const TileForm& form, int rows, const TileProduct& product,
                 const DotProduct& dot) {
  DotTile(code, form, rows, product, dot).emit();
}

}  // namespace aotc::kernels
