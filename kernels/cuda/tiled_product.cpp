#include "kernels/cuda/tiled_product.h"

namespace aotc::kernels::cuda {
namespace {

constexpr int kSide = TiledProduct::kSide;
constexpr int kThreads = TiledProduct::kThreads;
constexpr int kSums = kSide * kSide / kThreads;

/// Both tiles are [side][depth]. The next are loaded into registers before these are multiplied.
class Tiles {
 public:
  Tiles(Code& code, const TiledProduct& product)
      : code_(code),
        product_(product),
        dtype_(product.dtype),
        step_(isHalf(dtype_) ? 32 : 16),
        pitch_(step_ + step_ / 4),
        thread_(threadIndex(code)),
        left_(code.sharedArray(dtype_, kSide * pitch_)),
        right_(code.sharedArray(dtype_, kSide * pitch_)) {
    const Val zero = code.cast(code.integer(0), isHalf(dtype_) ? DType::F32 : dtype_);
    for (int i = 0; i < kSums; ++i) sums_.emplace_back(zero);
  }

  void emit() {
    code_.loop(0, product_.depth + step_, step_, [&](const Val& first) {
      std::vector<std::pair<Val, Val>> stores;
      fetch(product_.lhs, left_, first, stores);
      fetch(product_.rhs, right_, first, stores);
      code_.when(0 < first, [&] { isHalf(dtype_) ? multiplyFragments() : multiplyElements(); });
      barrier(code_);
      for (const auto& [place, element] : stores) code_.store(place, element);
      barrier(code_);
    });
    // Through memory, so that the code that finishes a sum is there just once.
    const Val sums = code_.array(sums_[0].get().dtype, kSums);
    for (int i = 0; i < kSums; ++i) code_.store(sums + i, sums_[i].get());
    code_.loop(code_.integer(0, DType::I32), kSums, 1, [&](const Val& i) {
      const Val lane = thread_ % kWarp;
      const Val row =
          isHalf(dtype_) ? warpRow() + lane / 4 + i % 4 / 2 * 8 : thread_ / 16 * 4 + i / 4;
      const Val column = isHalf(dtype_) ? warpColumn() + i / 4 * 8 + lane % 4 * 2 + i % 2
                                        : thread_ % 16 + i % 4 * 16;
      product_.finish(row, column, code_.load(sums + i));
    });
  }

 private:
  void fetch(const TiledProduct::Operand& operand, const Val& tile, const Val& first,
             std::vector<std::pair<Val, Val>>& stores) {
    const DType bits = isHalf(dtype_) ? DType::U16 : dtype_;
    const int across = operand.liesAlongDepth ? step_ : kSide;
    for (int done = 0; done < kSide * step_; done += kThreads) {
      const Val fast = thread_ % across;
      const Val slow = thread_ / across + done / across;
      const Val side = operand.liesAlongDepth ? slow : fast;
      const Val depth = operand.liesAlongDepth ? fast : slow;
      const Val position = first + code_.cast(depth, DType::I64);
      const TiledProduct::Element source = operand.locate(side, position);
      Var element(code_.cast(code_.integer(0), bits));
      code_.when(source.exists & (position < product_.depth),
                 [&] { element.set(code_.bitcast(source.load(), bits)); });
      stores.emplace_back(tile + (side * pitch_ + depth), element.get());
    }
  }

  // A warp has 16 rows and 32 columns.
  Val warpRow() const { return thread_ / (2 * kWarp) * 16; }
  Val warpColumn() const { return thread_ / kWarp % 2 * 32; }

  void multiplyFragments() {
    for (int k = 0; k < step_; k += 16) {
      const Fragment a = loadFragment(left_ + (warpRow() * pitch_ + k), pitch_);
      for (int n = 0; n < 4; n += 2) {
        const Fragment b = loadFragment(right_ + ((warpColumn() + n * 8) * pitch_ + k), pitch_);
        for (int half = 0; half < 2; ++half) {
          const std::span<Var> own = std::span(sums_).subspan(4 * (n + half), 4);
          const Sums sums =
              multiplyAdd(a, b[half], b[half + 2],
                          {own[0].get(), own[1].get(), own[2].get(), own[3].get()}, dtype_);
          for (int i = 0; i < 4; ++i) own[i].set(sums[i]);
        }
      }
    }
  }

  /// A thread has four neighbouring rows, and every sixteenth column.
  void multiplyElements() {
    const auto vectorAt = [&](const Val& pointer) {
      return code_.load(pointer.alignedTo(std::min(4 * byteSize(dtype_), 16)), 4);
    };
    code_.loop(code_.integer(0, DType::I32), step_, 4, [&](const Val& k) {
      std::vector<Val> columns;
      for (int c = 0; c < 4; ++c)
        columns.push_back(vectorAt(right_ + ((thread_ % 16 + c * 16) * pitch_ + k)));
      for (int r = 0; r < 4; ++r) {
        const Val row = vectorAt(left_ + ((thread_ / 16 * 4 + r) * pitch_ + k));
        for (int i = 0; i < 16; ++i) {
          const Val at = code_.integer(i / 4);
          Var& sum = sums_[4 * r + i % 4];
          sum.set(sum.get() + code_.lane(row, at) * code_.lane(columns[i % 4], at));
        }
      }
    });
  }

  Code& code_;
  const TiledProduct& product_;
  DType dtype_;
  /// The depth of a tile.
  int step_;
  int pitch_;
  Val thread_;
  Val left_;
  Val right_;
  std::vector<Var> sums_;
};

}  // namespace

void emit(Code& code, const TiledProduct& product) { Tiles(code, product).emit(); }

}  // namespace aotc::kernels::cuda
