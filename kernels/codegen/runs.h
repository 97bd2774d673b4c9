// The rows of a grouped product, cut into runs: neighbours that meet the same matrix. A kernel
// finds them as it goes, so the host never needs to know them.
#pragma once

#include <optional>

#include "kernels/codegen/emitter.h"
#include "lowering/schedule/kernel.h"

namespace aotc::kernels {

/// The symbols describe the run at hand.
class Runs {
 public:
  /// None unless the right operand looks its matrix up by `row`. Runs are also cut at each multiple
  /// of `longest`.
  static std::optional<Runs> of(const lowering::ProductKernel& product, const Sym& row,
                                int64_t longest);

  /// With `group` in place of each lookup. A packed right operand is that of all the groups.
  const lowering::ProductKernel& product() const { return product_; }
  const Sym& start() const { return start_; }
  const Sym& length() const { return length_; }
  const Sym& group() const { return group_; }
  /// A condition. Where it is false the sums are zeros, and `group` is 0.
  const Sym& hasGroup() const { return hasGroup_; }

  /// The rows are dealt into blocks, each as long as a run is on average.
  const Sym& rowsPerBlock() const { return rowsPerBlock_; }
  Sym blocks() const { return ceilDiv(extentOf(row_), rowsPerBlock_); }
  /// Does `body` for each run that starts in the block.
  void forEach(Emitter& emitter, const Val& block, const Emitter::Body& body) const;

 private:
  Runs(lowering::ProductKernel product, Sym row, Expr groupOfRow, Sym count, int64_t longest);

  lowering::ProductKernel product_;
  Sym row_;
  Expr groupOfRow_;
  Sym count_;
  int64_t longest_;
  Sym rowsPerBlock_;
  Sym start_;
  Sym length_;
  Sym group_;
  Sym hasGroup_;
};

}  // namespace aotc::kernels
