// Scans and sorts: kernels that go through each row in order, while threads share out the rows.
#include "kernels/codegen/rows.h"
#include "kernels/cpu/work.h"

namespace aotc::kernels {
namespace {

/// A heap sort of one row's positions, in the memory of the result, which needs no other.
class RowSorter {
 public:
  RowSorter(Emitter& emitter, const lowering::ArgsortKernel& sort, const Sym& column)
      : emitter_(emitter), code_(emitter.code()), row_(emitter, sort, column), column_(column) {}

  void emit() {
    const Val length = emitter_.index(extentOf(column_));
    code_.loop(0, length, 1, [&](const Val& i) { row_.put(i, i); });
    // The first steps build the heap, and each of the others moves its top to the end.
    const Val parents = length / 2;
    code_.loop(0, parents + length - 1, 1, [&](const Val& step) {
      const Val building = step < parents;
      const Val size = select(building, length, parents + length - 1 - step);
      const Val root = select(building, parents - 1 - step, 0);
      const Val moved = row_.get(select(building, root, size));
      code_.when(~building, [&] { row_.put(size, row_.get(root)); });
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
                      const Val child =
                          select(row_.precedes(row_.get(left), row_.get(right)), right, left);
                      const Val later = row_.get(child);
                      sinking.set(row_.precedes(position, later));
                      code_.when(sinking.get(), [&] {
                        row_.put(hole.get(), later);
                        hole.set(child);
                      });
                    });
    row_.put(hole.get(), position);
  }

  Emitter& emitter_;
  Code& code_;
  SortedRow row_;
  Sym column_;
};

}  // namespace

Work planWork(const Kernel& kernel, const lowering::ScanKernel& scan, const Target& /*target*/) {
  const Sym column = indexOver(kernel.extents).back();
  return workOver(rowsOf(kernel), kernel.extents.back() * 4,
                  [&scan, column](Emitter& emitter) { scanInOrder(emitter, scan, column); });
}

Work planWork(const Kernel& kernel, const lowering::ArgsortKernel& sort, const Target& /*target*/) {
  const Sym column = indexOver(kernel.extents).back();
  return workOver(rowsOf(kernel), kernel.extents.back() * 100,
                  [&sort, column](Emitter& emitter) { RowSorter(emitter, sort, column).emit(); });
}

}  // namespace aotc::kernels
