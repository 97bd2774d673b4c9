// What scans and sorts do with one row, on any device. The other variables are already bound.
#pragma once

#include "kernels/codegen/emitter.h"

namespace aotc::kernels {

/// All of the kernel's variables but the last.
Index rowsOf(const Kernel& kernel);

void scanInOrder(Emitter& emitter, const lowering::ScanKernel& scan, const Sym& column);
/// The same, for a part of the row.
void scanInOrder(Emitter& emitter, const lowering::ScanKernel& scan, const Sym& column,
                 const Number& begin, const Number& end);

/// The positions that are being sorted, in the memory of the result.
class SortedRow {
 public:
  SortedRow(Emitter& emitter, const lowering::ArgsortKernel& sort, Sym column)
      : emitter_(emitter), sort_(sort), column_(std::move(column)) {}

  Val get(const Val& place) { return at(place, sort_.target); }
  void put(const Val& place, const Val& position);
  /// A total order of positions: by key, and then by position.
  Val precedes(const Val& a, const Val& b);

 private:
  Val at(const Val& position, const Expr& element) {
    return emitter_.valueAt(element, column_, position);
  }

  Emitter& emitter_;
  const lowering::ArgsortKernel& sort_;
  Sym column_;
};

}  // namespace aotc::kernels
