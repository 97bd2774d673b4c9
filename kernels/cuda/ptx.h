// The PTX instructions that have no counterpart on a CPU. Grids and blocks have one dimension.
#pragma once

#include <array>

#include "kernels/codegen/code.h"

namespace aotc::kernels::cuda {

inline constexpr int kWarp = 32;

/// An i32.
Val threadIndex(Code& code);
/// These are i64s.
Val blockIndex(Code& code);
Val blockCount(Code& code);

/// Every thread of the block must get here. What they have stored, they then all see.
void barrier(Code& code);

// Every thread of the warp must get to these. `x` is a scalar of any dtype but half precision.

/// The `x` of the lane whose number differs in these bits.
Val exchange(const Val& x, int bits);
/// The `x` of the lane this far below, or its own if there is none.
Val fromBelow(const Val& x, int distance);

/// The `x` of the last lane.
Val fromLast(const Val& x);
/// `combine` of the `x`s up to the lane's own, in order. It holds for the first `count` lanes.
Val scanWarp(Val x, const std::function<Val(const Val&, const Val&)>& combine, int count = kWarp);
/// `combine` of every lane's `x`.
Val acrossWarp(Val x, const std::function<Val(const Val&, const Val&)>& combine);

/// Whether this block is the last of `count` to get here with this u32, which is 0 before and
/// after. Every thread of the block must. The last sees, by `loadPublished`, what all have stored
/// so far.
Val arrivesLast(const Val& counter, const Val& count);
/// An f32.
Val loadPublished(const Val& pointer);

/// Replaces an element of global memory, of two bytes or more, by `change` of it, in one step.
void updateAtomically(const Val& pointer, const std::function<Val(const Val&)>& change);
/// For f32, f64, and integers of those sizes.
void addAtomically(const Val& pointer, const Val& x);

/// exp(scale·x), to about two units in the last place, and 0 in place of a subnormal.
Val quickExp(const Val& x, double scale = 1);
/// Ignores NaN.
Val quickMax(const Val& a, const Val& b);

/// Starts to copy 16 aligned bytes into shared memory, or zeros unless `isWanted`.
void startCopy(const Val& shared, const Val& global, const Val& isWanted);
/// Waits for the thread's own copies.
void finishCopies(Code& code);

// Tensor cores. A warp holds a matrix in blocks of 8×8, of which each lane has the two elements at
// row `lane / 4` from column `lane % 4 * 2`. Two of half precision share a u32.

/// 16×16: top left, bottom left, top right, bottom right.
using Fragment = std::array<Val, 4>;
/// 16×8 in f32: the lane's two elements of the top, and then those of the bottom.
using Sums = std::array<Val, 4>;

Val packHalves(const Val& first, const Val& second, DType dtype);
/// From shared memory whose rows are aligned to 16 bytes. If `transposes`, each block is.
Fragment loadFragment(const Val& corner, int64_t pitch, bool transposes = false);
/// `sums + a·bᵀ`, where `b` is the 8×16 matrix of these two blocks.
Sums multiplyAdd(const Fragment& a, const Val& left, const Val& right, const Sums& sums,
                 DType dtype);

/// `Sums` that last through a loop, and start at zero.
class SumsVar {
 public:
  explicit SumsVar(Code& code) {
    for (int i = 0; i < 4; ++i) parts_.emplace_back(code.real(0));
  }
  Sums get() const { return {parts_[0].get(), parts_[1].get(), parts_[2].get(), parts_[3].get()}; }
  void set(const Sums& sums) {
    for (int i = 0; i < 4; ++i) parts_[i].set(sums[i]);
  }

 private:
  std::vector<Var> parts_;
};

}  // namespace aotc::kernels::cuda
