// What cuBLASLt and cuDNN can do along with a product: add a bias, then an addend, and then ReLU.
#pragma once

#include <optional>
#include <vector>

#include "lowering/dataflow.h"

namespace aotc::lowering {

/// Whether an unselected product is better given to a library than done as plain loops.
bool suitsLibrary(const prim::Product& product);

/// Whether its f32 result will be stored in half precision, as the user allowed.
bool mayRound(const Dataflow& flow, const prim::Product& product);

/// The dtype in which a library stores its result.
DType libraryResultType(const Dataflow& flow, const prim::Product& product);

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
};

}  // namespace aotc::lowering
