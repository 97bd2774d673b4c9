#include "kernels/codegen/rows.h"

#include "lowering/indexing.h"

namespace aotc::kernels {

Index rowsOf(const Kernel& kernel) {
  return lowering::without(indexOver(kernel.extents), kernel.extents.size() - 1);
}

void scanInOrder(Emitter& emitter, const lowering::ScanKernel& scan, const Sym& column) {
  scanInOrder(emitter, scan, column, 0, emitter.index(extentOf(column)));
}

void scanInOrder(Emitter& emitter, const lowering::ScanKernel& scan, const Sym& column,
                 const Number& begin, const Number& end) {
  Var carried(emitter.code().splat(emitter.value(scan.initial), emitter.lanes().count));
  emitter.forEach(column, begin, end, [&] {
    emitter.bind(accumulator(scan.initial.dtype()), carried.get());
    carried.set(emitter.value(scan.step));
    emitter.store(scan.target, emitter.value(cast(scan.step, scan.target.dtype())));
  });
}

void SortedRow::put(const Val& place, const Val& position) {
  emitter_.scoped([&] {
    emitter_.bind(column_, place);
    emitter_.store(sort_.target, position);
  });
}

Val SortedRow::precedes(const Val& a, const Val& b) {
  const Expr key = isHalf(sort_.key.dtype()) ? cast(sort_.key, DType::F32) : sort_.key;
  const Val x = at(sort_.descending ? b : a, key);
  const Val y = at(sort_.descending ? a : b, key);
  const auto less = [](const Val& p, const Val& q) { return (p < q) | (eq(p, p) & ~eq(q, q)); };
  return less(x, y) | (~less(y, x) & (a < b));
}

}  // namespace aotc::kernels
