// What a back end has to generate code for.
//
// A kernel's operands are flat arrays, numbered from 0: its expressions load `Value{n}` at one
// index, an offset in elements. Its variables i0, i1, ... range over `extents`.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Stores `value` where `target` loads. The variables are in loop order, outermost first, and none
/// has extent 1. The accumulator is the element being replaced.
struct LoopKernel {
  Expr target;
  Expr value;
  /// No two iterations have the same target, so they may run in any order.
  bool distinct;
  /// Where the value also goes, rounded to half precision. Only on a GPU.
  std::optional<Expr> rounded;
};

/// As `prim::kScan`, along the last variable.
struct ScanKernel {
  Expr target;
  Expr initial;
  Expr step;
};

/// As `prim::kArgsort`, along the last variable.
struct ArgsortKernel {
  Expr target;
  Expr key;
  bool descending;
};

/// As `prim::kGemm`. The variables are the batch, the row, the column, and those that are summed.
struct GemmKernel {
  static constexpr size_t kBatch = 0;
  static constexpr size_t kRow = 1;
  static constexpr size_t kColumn = 2;
  static constexpr size_t kFirstDepth = 3;
  Expr target;
  Expr lhs;
  Value rhs;
  /// A u32 stands for `Int4Packing`: each group is a row of headers, and then rows of words.
  DType rhsType;
  int panel;
  Expr epilogue;
};

/// As `prim::kAttention`.
struct AttentionKernel {
  static constexpr size_t kBatch = 0;
  static constexpr size_t kQuery = 1;
  static constexpr size_t kHead = 2;
  static constexpr size_t kValueDepth = 3;
  static constexpr size_t kKey = 4;
  static constexpr size_t kDepth = 5;
  Expr target;
  Expr query;
  Expr key;
  Expr value;
  Expr bias;
  Expr scale;
  bool causal;
  /// As in ragged.h, whatever the kind of attention.
  Expr queryCount;
  Expr visible;
  /// As in cuda/attention.h. Unless it is 1, `target` is the start of a query's results.
  Sym splits;
};

/// As `prim::kTiledMatmul`.
struct TiledKernel {
  Expr target;
  Expr lhs;
  Expr rhs;
};

/// As `aotc_abi_product`. Each operand is a load of its first element.
struct ProductOperands {
  Expr result;
  Expr lhs;
  Expr rhs;
  std::optional<Expr> bias;
  std::optional<Expr> addend;
  bool tf32;
};

/// As `aotc_abi_matmul`. The extents are its batch, rows, columns and depth.
struct MatmulKernel {
  ProductOperands operands;
  Shape lhsStrides;
  Shape rhsStrides;
};

/// As `prim::kDenseConv`.
struct ConvolutionKernel {
  ProductOperands operands;
  bool relu;
  Sym groups;
  Shape image;
  Shape stride;
  Shape padding;
  Shape dilation;
};

struct Kernel {
  Shape extents;
  std::variant<LoopKernel, ScanKernel, ArgsortKernel, GemmKernel, AttentionKernel, TiledKernel,
               MatmulKernel, ConvolutionKernel>
      body;
  /// Such as "gemm_3".
  std::string name;
  int operandCount = 0;
  /// The symbols that it needs, in the order in which they are passed.
  std::vector<Sym> symbols;
};

/// In a kernel, a check has no message, and its location counts from this symbol: the first of its
/// launch's sites. So layers that differ only in whom they blame share a kernel.
Sym firstSiteSymbol();

/// Whether it makes checks.
bool canFail(const Kernel& kernel);

/// The kernel's contents as a node, to hash, search and print.
Node describe(const Kernel& kernel);

/// The kernel that runs a node of a graph whose layouts are chosen. `operandOf` numbers the
/// tensors; those that share memory get one number.
Kernel makeKernel(const Graph& graph, const Node& node,
                  const std::function<Value(Value)>& operandOf);

}  // namespace aotc::lowering
