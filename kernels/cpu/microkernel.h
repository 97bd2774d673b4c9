// The register-tiled product of a few rows and one packed panel, which every matmul, convolution
// and attention of a library shares.
#pragma once

#include <span>

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/module.h"

namespace aotc::kernels {

/// Panels are a whole number of cache lines wide.
inline constexpr int kLineFloats = 16;
inline constexpr int kLineBytes = 64;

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

/// A row of the table in microkernel.cpp.
struct Microkernel {
  /// What it multiplies.
  struct Form {
    DType lhs;
    /// Of the panel's elements, as they are stored.
    DType rhs;
    DType sums;
    /// As in `prim::Product::Packing`. A run is a multiple of it.
    int depthInterleave = 1;
    /// Unless it is 0, a run is whole groups of so much depth, and each starts with a row of
    /// scales.
    int group = 0;

    bool operator==(const Form&) const = default;
  };

  /// Is a part of its symbols, so no two rows have the same.
  std::string_view name;
  Form form;
  /// What a target has to have.
  loader::Features features;
  /// The most rows that it takes through a panel of this width.
  int (*height)(int width, const Target& target);
  /// Emits the code for just so many rows.
  void (*emit)(Code& code, int width, int rows, const TileProduct& product);
};

/// Of a packed product.
Microkernel::Form formOf(const prim::Product& product);
std::span<const Microkernel> microkernels();
/// Throws InternalError if there is none.
const Microkernel& findMicrokernel(const Microkernel::Form& form, const Target& target);

/// A microkernel for panels of one width, as a function of the library.
struct TileFunction {
  const Microkernel* microkernel;
  int width;

  int height(const Target& target) const { return microkernel->height(width, target); }
  std::string symbol(const Target& target) const;
  void define(Module& module, const Target& target) const;
  void call(Code& code, const TileProduct& product) const;
};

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
