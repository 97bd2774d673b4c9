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
///
/// In a form with terms, each segment is a block, and what is added to out[r][c] is
/// `a*b*(sum - p*q)`. The row's a and p lie at lhsTerms[r*termStride + 2*s], and the column's b and
/// q come from row `s` of rhsTerms, as the form says. A left operand of floats has no terms: its a
/// is 1, and its p is the sum of its block.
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
  Val lhsTerms;
  Val termStride;
  Val rhsTerms;
};

/// What a microkernel multiplies.
struct TileForm {
  /// What a panel has for each block.
  enum class Terms : uint8_t {
    None,
    /// A row of f32s for q. Then b is 1.
    Sums,
    /// A row of f32s for b, and another for q.
    Pairs,
    /// A row of u16s that hold both, as `lowering::CompactTerms` says.
    Compact,
  };

  /// In which order the terms of a run are added, which decides the last bits of a sum of floats.
  enum class Order : uint8_t {
    /// Whichever is quickest for the number of rows.
    Any,
    Rising,
    /// One from each quarter in turn. A few rows wait on memory, and the processor follows several
    /// streams faster than one.
    Streams,
  };

  DType lhs;
  DType rhs;
  /// Of `out`.
  DType sums;
  /// A run is a multiple of its interleave.
  prim::Product::Packing packing;
  Terms terms = Terms::None;
  Order order = Order::Any;

  /// Whether its microkernel has a choice of orders. Otherwise that is rising.
  bool hasStreams() const { return packing.depthInterleave == 1 && byteSize(rhs) > 1; }
  int width() const { return packing.panel; }
  int rhsBits() const { return packing.codeBits != 0 ? packing.codeBits : 8 * byteSize(rhs); }
  /// Of a panel, for each block.
  int termBytes() const;
};

/// Of a packed product.
TileForm formOf(const prim::Product& product);

/// A row of the table in microkernel.cpp.
struct Microkernel {
  /// Is a part of its symbols, so no two rows for one pair of dtypes have the same.
  std::string_view name;
  /// It takes every form with these.
  DType lhs;
  DType rhs;
  /// What a processor has to have.
  loader::Features features;
  /// The most rows that it takes through a panel.
  int (*height)(const TileForm& form, const Target& target);
  /// Emits the code for just so many rows.
  void (*emit)(Code& code, const TileForm& form, int rows, const TileProduct& product);
};

std::span<const Microkernel> microkernels();

/// The microkernels for one form and target, as functions of the library.
class TileFunction {
 public:
  /// Throws InternalError if there is none.
  TileFunction(const TileForm& form, const Target& target);

  /// Best first. All but the last need extensions.
  const std::vector<const Microkernel*>& choices() const { return choices_; }
  int height() const;
  std::string symbol(const Microkernel& choice) const;
  /// The target, with the extensions that it needs.
  Target targetOf(const Microkernel& choice) const;
  void define(Module& module, const Microkernel& choice) const;
  /// Calls the first that the processor runs.
  void call(Emitter& emitter, const TileProduct& product) const;

 private:
  TileForm form_;
  Target target_;
  std::vector<const Microkernel*> choices_;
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
