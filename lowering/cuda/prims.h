// The primitives that only a GPU runs. Their operands are loads, so that a layout that suits can be
// read where it lies. Sums are made in f32 at least, and the result is row-major.
#pragma once

#include "lowering/prims.h"

namespace aotc::lowering {

namespace prim {

/// (extents, lhs, rhs, bias?, addend?, tf32): the domain is [batch, rows, columns, depth], whose
/// first three are the result's. Each operand has a stride along every variable, and a stride of 1
/// along the depth or along its other side.
inline constexpr std::string_view kStridedMatmul = "prim.strided_matmul";
/// (lhs, rhs, bias?, addend?, tf32, relu, extents, image, stride, padding, dilation, groups): as
/// `aotc_abi_convolution`. The domain is [batch, places..., outputs, window..., inputs in a group],
/// and each operand is dense over variables of its own.
inline constexpr std::string_view kDenseConv = "prim.dense_conv";

/// (extents, lhs, rhs): the domain is [rows, columns, depth], whose first two are the result's,
/// which is an f32. Unlike those above, its operands may be any expressions.
inline constexpr std::string_view kTiledMatmul = "prim.tiled_matmul";

}  // namespace prim

/// Whether the node is one that a vendor's library may do.
inline bool isLibraryCall(const Node& node) {
  return node.op == prim::kStridedMatmul || node.op == prim::kDenseConv;
}

/// Whether the CPU has no kernel for it, so that it cannot be done when weights are prepared.
inline bool needsGpu(const Node& node) {
  return isLibraryCall(node) || node.op == prim::kTiledMatmul ||
         (node.op == prim::kAttention && node.find("splits") != nullptr);
}

}  // namespace aotc::lowering
