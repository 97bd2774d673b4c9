// Scans and sorts: kernels that go through each row in order, while threads share out the rows.
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"

namespace aotc::kernels {
namespace {

Index rowsOf(const Kernel& kernel) {
  return lowering::without(indexOver(kernel.extents), kernel.extents.size() - 1);
}

/// A heap sort of one row's positions, in the memory of the result, which needs no other.
class RowSorter {
 public:
  RowSorter(Emitter& emitter, const lowering::ArgsortKernel& sort, Sym column)
      : emitter_(emitter), code_(emitter.code()), sort_(sort), column_(std::move(column)) {}

  void emit() {
    const Val length = emitter_.index(extentOf(column_));
    code_.loop(0, length, 1, [&](const Val& i) { put(i, i); });
    // The first steps build the heap, and each of the others moves its top to the end.
    const Val parents = length / 2;
    code_.loop(0, parents + length - 1, 1, [&](const Val& step) {
      const Val building = step < parents;
      const Val size = select(building, length, parents + length - 1 - step);
      const Val root = select(building, parents - 1 - step, 0);
      const Val moved = get(select(building, root, size));
      code_.when(~building, [&] { put(size, get(root)); });
      sink(moved, root, size);
    });
  }

 private:
  /// Puts `position` where it belongs in the heap below the hole at `root`.
  void sink(const Val& position, const Val& root, const Val& size) {
    Var hole(root);
    Var sinking(code_.integer(1, DType::Bool));
    code_.loopWhile([&] { return sinking.get() & (hole.get() * 2 + 1 < size); },
                    [&] {
                      const Val left = hole.get() * 2 + 1;
                      const Val right = minimum(left + 1, size - 1);
                      const Val child = select(precedes(get(left), get(right)), right, left);
                      const Val later = get(child);
                      sinking.set(precedes(position, later));
                      code_.when(sinking.get(), [&] {
                        put(hole.get(), later);
                        hole.set(child);
                      });
                    });
    put(hole.get(), position);
  }

  /// A total order: by key, and then by position.
  Val precedes(const Val& a, const Val& b) {
    const Expr key = isHalf(sort_.key.dtype()) ? cast(sort_.key, DType::F32) : sort_.key;
    const Val x = at(sort_.descending ? b : a, key);
    const Val y = at(sort_.descending ? a : b, key);
    const auto less = [](const Val& p, const Val& q) { return (p < q) | (eq(p, p) & ~eq(q, q)); };
    return less(x, y) | (~less(y, x) & (a < b));
  }

  Val at(const Val& position, const Expr& element) {
    Val result;
    emitter_.scoped([&] {
      emitter_.bind(column_, position);
      result = emitter_.value(element);
    });
    return result;
  }

  Val get(const Val& place) { return at(place, sort_.target); }

  void put(const Val& place, const Val& position) {
    emitter_.scoped([&] {
      emitter_.bind(column_, place);
      emitter_.store(sort_.target, position);
    });
  }

  Emitter& emitter_;
  Code& code_;
  const lowering::ArgsortKernel& sort_;
  Sym column_;
};

}  // namespace

Work planWork(const Kernel& kernel, const lowering::ScanKernel& scan, const Target& /*target*/) {
  const Sym column = indexOver(kernel.extents).back();
  return workOver(rowsOf(kernel), kernel.extents.back() * 4, [&scan, column](Emitter& emitter) {
    Var carried(emitter.value(scan.initial));
    emitter.forEach(column, 0, emitter.index(extentOf(column)), [&] {
      emitter.bind(accumulator(scan.initial.dtype()), carried.get());
      carried.set(emitter.value(scan.step));
      emitter.store(scan.target, emitter.value(cast(scan.step, scan.target.dtype())));
    });
  });
}

Work planWork(const Kernel& kernel, const lowering::ArgsortKernel& sort, const Target& /*target*/) {
  const Sym column = indexOver(kernel.extents).back();
  return workOver(rowsOf(kernel), kernel.extents.back() * 100,
                  [&sort, column](Emitter& emitter) { RowSorter(emitter, sort, column).emit(); });
}

}  // namespace aotc::kernels
