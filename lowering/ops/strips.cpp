#include "lowering/ops/strips.h"

#include <algorithm>

#include "lowering/ops/loops.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// So many bytes are a cache line.
constexpr int64_t kStripRows = 64;
/// A large image goes in bands of about this size, whose strips then stay in the cache.
constexpr int64_t kBandBytes = 2 << 20;
constexpr int64_t kFewestBands = 4;

/// Does the rows [first, first + height). The image's last row stands in for any beyond it.
Tensor passOverRows(const Tensor& x, const Sym& first, const Sym& height, bool isChannelsLast,
                    const ImagePass& pass) {
  Builder& builder = *x.builder;
  const int64_t rows = height.hint() > kStripRows / 2 ? kStripRows : kStripRows / 4;
  const Shape shape = {x.size(0), x.size(1), ceilDiv(height, rows), x.size(3), rows};
  const Tensor strips = pass(builder.stored(
      shape, isChannelsLast ? Order{0, 2, 3, 1, 4} : rowMajor(5), [&](const Index& i) {
        return x({i[0], i[1], min(first + i[2] * rows + i[4], x.size(2) - 1), i[3]});
      }));
  const Tensor image = builder.stored(
      strips.shape, isChannelsLast ? Order{0, 2, 4, 3, 1} : Order{0, 1, 2, 4, 3}, strips);
  return builder.compute({x.size(0), x.size(1), height, image.size(3)}, [&](const Index& i) {
    return image({i[0], i[1], floorDiv(i[2], rows), i[3], mod(i[2], rows)});
  });
}

}  // namespace

Tensor alongStrips(const Tensor& x, const Sym& width, bool isChannelsLast, const ImagePass& pass) {
  Builder& builder = *x.builder;
  const Sym height = x.size(2);
  const int64_t rowBytes = product(without(x.shape, 2)).hint() * byteSize(x.dtype);
  const int64_t strips = kBandBytes / kStripRows / std::max<int64_t>(rowBytes, 1);
  const int64_t rows = std::max<int64_t>(strips, 1) * kStripRows;
  if (height.hint() < kFewestBands * rows) return passOverRows(x, 0, height, isChannelsLast, pass);

  // What a loop carries is row-major.
  const Sym bands = ceilDiv(height, rows);
  const Shape shape = isChannelsLast ? Shape{x.size(0), bands * rows, width, x.size(1)}
                                     : Shape{x.size(0), x.size(1), bands * rows, width};
  const DType dtype = isHalf(x.dtype) ? DType::F32 : x.dtype;
  const Tensor blank = builder.compute(shape, [&](const Index&) { return constant(dtype, 0); });
  const Tensor image = isChannelsLast ? moveDim(blank, 3, 1) : blank;
  repeat(builder, bands, [&](const Sym& band) {
    builder.write(narrow(image, 2, band * rows, rows),
                  passOverRows(x, band * rows, rows, isChannelsLast, pass));
  });
  return narrow(image, 2, 0, height);
}

}  // namespace aotc::lowering
