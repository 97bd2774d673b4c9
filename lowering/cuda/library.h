// What cuBLASLt and cuDNN can do along with a product: add a bias, then an addend, and then apply
// an activation.
#pragma once

#include <optional>
#include <vector>

#include "lowering/dataflow.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Whether an unselected product is better given to a library than done as plain loops.
bool suitsLibrary(const prim::Product& product);

/// Whether its f32 result will be stored in half precision, as the user allowed.
bool mayRound(const Dataflow& flow, const prim::Product& product);

/// The dtype in which a library stores its result.
DType libraryResultType(const Dataflow& flow, const prim::Product& product);

/// The sums of a matmul, as [batch, rows, columns]. `multiply` makes those of `count` columns from
/// `first` on, and is asked only for multiples of `unit`. What is left over is a second product of
/// the last columns, so the weights need no padded copy.
ElementFn inAlignedColumns(
    const Sym& columns, int64_t unit,
    const std::function<Tensor(const Sym& first, const Sym& count)>& multiply);

/// Whether a product whose method is a library has operands of 8 bits, and wider sums.
bool widensBytes(const prim::Product& product);
/// Whether it needs `aotc_abi_cuda_host::extended_matmul`.
bool isExtendedMatmul(const prim::Product& product);

/// Nothing is rounded between its parts.
struct LibraryEpilogue {
  /// Of an unselected product. None if no library has its like.
  static std::optional<LibraryEpilogue> match(const prim::Product& product);
  /// Of a product whose method is a library.
  static LibraryEpilogue of(const prim::Product& product);
  /// The reverse of that: always three steps, of which any may change nothing.
  std::vector<Expr> steps(const prim::Product& product, DType result) const;

  std::optional<Expr> bias;
  std::optional<Expr> addend;
  bool relu = false;
  /// In the form with tanh.
  bool gelu = false;
};

}  // namespace aotc::lowering
