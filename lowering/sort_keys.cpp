#include "lowering/sort_keys.h"

#include <cmath>

#include "lowering/indexing.h"

namespace aotc::lowering {

Expr orderedKey(const Expr& key, bool descending) {
  if (isHalf(key.dtype())) return orderedKey(cast(key, DType::F32), descending);
  const DType dtype = byteSize(key.dtype()) == 8 ? DType::I64 : DType::I32;
  const Expr highest = identityOf(Op::Min, dtype);
  Expr ordered = cast(key, dtype);
  if (isFloat(key.dtype())) {
    const Expr bits = bitcast(key, dtype);
    ordered = select(isNan(key), highest, select(bits < 0, -(bits & highest), bits));
  } else if (!isSigned(key.dtype()) && byteSize(key.dtype()) >= 4) {
    ordered = ordered ^ ~highest;
  }
  return descending ? ~ordered : ordered;
}

Expr paddedKey(const prim::Argsort& sort, const Index& row, const Sym& position) {
  const DType dtype = sort.key.dtype();
  Expr filler = identityOf(sort.descending ? Op::Max : Op::Min, dtype);
  if (isFloat(dtype) && !sort.descending) filler = constant(dtype, NAN);
  return guarded(less(position, sort.extents.back()),
                 at(sort.key, sort.extents, concat(row, {position})), filler);
}

Expr packedKey(const Expr& ordered, const Expr& position) {
  return (cast(ordered, DType::I64) << 32) | position;
}

Expr positionIn(const Expr& packed) { return cast(cast(packed, DType::U32), DType::I64); }

}  // namespace aotc::lowering
