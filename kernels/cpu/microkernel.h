// The register-tiled product of a few rows and one packed panel, which every matmul, convolution
// and attention of a library shares.
#pragma once

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/module.h"

namespace aotc::kernels {

/// Panels are a whole number of cache lines wide.
inline constexpr int kLineFloats = 16;
inline constexpr int kLineBytes = 64;

/// The most rows that the microkernel for this width takes.
int tileHeight(int width, const Target& target);

/// out[r][c] is the sum over s and k of lhs[rowOffsets[r] + s*segmentStride + k] times
/// panel[(s*run + k)*width + c]. Strides count elements.
struct TileProduct {
  Val rows;
  Val lhs;
  Val rowOffsets;
  Val segments;
  Val segmentStride;
  Val run;
  Val panel;
  Val out;
  Val outStride;
  /// Nonzero to add to what `out` holds.
  Val accumulates;
  /// Memory to prefetch meanwhile: this many bytes of it for each cache line of the panel.
  Val ahead;
  Val aheadPerLine;
};

void callMicrokernel(Code& code, int width, const TileProduct& product);
/// `dtype` is that of the panel: f32, half precision, i8, or u32 for `Int4Packing`, of which `run`
/// is then whole groups.
void defineMicrokernel(Module& module, int width, DType dtype, const Target& target);

/// Rows dealt into tiles as evenly as can be, since a short tile is a slow one.
class RowTiles {
 public:
  static Sym count(const Sym& rows, int height) { return ceilDiv(rows, height); }

  /// There must be at least one row.
  RowTiles(const Val& rows, int height)
      : count_(divideUp(rows, height)), least_(rows / count_), taller_(rows % count_) {}

  const Val& count() const { return count_; }
  Val firstRow(const Val& tile) const { return tile * least_ + minimum(tile, taller_); }

 private:
  Val count_;
  Val least_;
  Val taller_;
};

}  // namespace aotc::kernels
