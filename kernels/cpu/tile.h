// What the emitters of microkernels have in common.
#pragma once

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {

/// The code for one number of rows. It goes over the panel in strips as wide as the registers
/// allow, and keeps a strip's sums in them.
class Tile {
 public:
  /// Each row takes a general register for its pointer.
  static constexpr int kTallest = 8;
  /// What takes twice an E2M1 number to the f16 that is stated for it.
  static constexpr double kStepOfE2M1 = 0x1p-15;

 protected:
  /// `needs` gives the vector registers that a strip of so many vectors takes.
  Tile(Code& code, const TileForm& form, int rows, const TileProduct& product,
       const std::function<int(int)>& needs);

  void forStrips(const std::function<void(const Val& column)>& body);
  /// Starts so many rows of sums at zero.
  void clearSums(int rows, DType dtype);
  Var& sum(int row, int vector) { return sums_[row * vectors_ + vector]; }
  /// Where each row of the left operand has this segment.
  std::vector<Val> rowsAt(const Val& segment) const;
  Val outAt(const Val& column, int row, int vector) const;
  /// Stores the sums, or adds them to what is there.
  void storeSums(const Val& column);
  /// For a tile that adds each block's sums up in memory, and in order, so that no result depends
  /// on where slabs begin. Calls `body` for each segment, with the result cleared if it is new.
  void forBlocks(const Val& column, const std::function<void(const Val& segment)>& body);
  /// The terms b and q of a block, for the vector of columns from `column` on. Without a b, it
  /// is 1.
  std::pair<std::optional<Val>, Val> rhsTerms(const Val& segment, const Val& column) const;
  /// The four codes of each of those columns at `step` within the 32 that start at `planes`.
  Val codesAt(const Val& planes, int step) const;
  /// Turns the E2M1 code in each byte into twice its number, which is whole, plus `offset`.
  Val doubled(const Val& codes, int offset) const;
  /// To be called for each so many cache lines of the panel that are used.
  void prefetch(int linesUsed);

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  Code& code_;
  const TileForm& form_;
  const TileProduct& product_;
  int width_;
  int rows_;
  int lanes_;
  /// In a strip.
  int vectors_;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  Var ahead_;
  std::vector<Var> sums_;
};

}  // namespace aotc::kernels
