// The one primitive for matmuls and convolutions, from decomposition to a kernel, on any device.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace aotc::ir::prim {

/// Sums of `lhs` times `rhs`, each of which then goes through the epilogues.
///
/// The first `rank` extents index the sums, and the others are summed over. Until a backend has
/// selected its method, those first extents are the result's shape, the left operand is a load of a
/// whole tensor, and a convolution has ATen's order of dimensions.
struct Product {
  static constexpr std::string_view kName = "prim.product";

  /// The tensor that an unselected operand loads equals `(codes - zero) * scale`, and a kernel may
  /// read those in its place. lowering/quantize/codes.h reads them.
  struct Quantization {
    /// A u8, an i8 or a half of that tensor's shape. Unset where it is the kernel that may quantize
    /// the operand, in blocks along the depth, as it runs.
    Value codes;
    /// Each is a float with an element for each block, or is unset for 1 and for 0. A zero is an
    /// integer unless there are several along the depth. As a u16, `scales` holds both.
    Value scales;
    Value zeros;
    /// Along each dimension, how many elements make a block, or 0 for all of them.
    Shape block;
    /// With fewer than their dtype has, the codes are small u8s, or f16s that are `NarrowFloats`.
    int bits = 8;
    /// Whether each even code along the depth and the next add up to no more than 128, either way.
    /// Then their products with bytes add up within an i16, which is quicker on some processors.
    bool boundsPairs = false;

    static void fields(auto& self, const auto& f) {
      f("codes", self.codes);
      f("scales", self.scales);
      f("zeros", self.zeros);
      f("block", self.block);
      f("bits", self.bits);
      f("bounds_pairs", self.boundsPairs);
    }
  };

  /// The operand lies as [batch..., panels, summed..., panel], and its element is only the first.
  struct Packing {
    /// How many columns lie side by side.
    int panel = 0;
    /// How many neighbours along the depth are stored together. Unless it is 1, that is in u32s.
    int depthInterleave = 1;
    /// Unless it is 0, the bits of a code: u8s or `BitPlanes` hold those, and f16 marks floats.
    int codeBits = 0;
    /// As in `Quantization`.
    bool boundsPairs = false;

    static void fields(auto& self, const auto& f) {
      f("panel", self.panel);
      f("depth_interleave", self.depthInterleave);
      f("code_bits", self.codeBits);
      f("bounds_pairs", self.boundsPairs);
    }
  };

  struct Operand {
    Expr element;
    /// What a kernel may round it to as it reads it.
    DType dtype = DType::F32;
    /// Whether that loses bits which the model had.
    bool isRounded = false;
    std::optional<Quantization> quantization;
    std::optional<Packing> packing;
    /// For a packed product whose depth is [blocks, block], and which scales the sum of each block:
    /// the first of this operand's terms in that. See `kernels::TileProduct`.
    std::optional<Expr> terms;

    static void fields(auto& self, const auto& f) {
      f("element", self.element);
      f("dtype", self.dtype);
      f("rounded", self.isRounded);
      f("quantization", self.quantization);
      f("packing", self.packing);
      f("terms", self.terms);
    }
  };

  /// Of a convolution, whose left operand is zero outside the image. `padding` is what comes before
  /// each dimension; the extents imply what comes after.
  struct Window {
    Shape image;
    Shape stride;
    Shape padding;
    Shape dilation;
    Sym groups = 1;

    static void fields(auto& self, const auto& f) {
      f("image", self.image);
      f("stride", self.stride);
      f("padding", self.padding);
      f("dilation", self.dilation);
      f("groups", self.groups);
    }
  };

  /// Whether `--precision` and `--quantize` may round the operands. `WithBias` also covers what the
  /// operator adds next, as autocast does.
  enum class Rounding : uint8_t { Allowed, WithBias, Forbidden };

  enum class Method : uint8_t {
    Unselected,
    /// Microkernels take rows of the left operand, a load whose last summed index has unit stride,
    /// through a packed right one, which the kernel packs itself if that has no `packing`. The
    /// columns are the last axis of the sums, which lie row-major in a result of any shape. Here
    /// and in `Tiled`, the right operand may look its matrix up by the row.
    Packed,
    /// A vendor's library is offered the work. A matmul's extents are [batch, rows, columns,
    /// depth], and each operand is a load with a stride of 1 along the depth or along its other
    /// side. A convolution's are [batch, places..., outputs, window..., inputs in a group], and
    /// each operand is a dense load over variables of its own.
    Library,
    /// A block of threads takes a tile through shared memory. The extents are [rows, columns,
    /// depth], and the operands may be any expressions.
    Tiled,
  };

  Shape extents;
  int rank = 0;
  /// The axis along which the right operand, and a bias, have their columns.
  int columns = 0;
  /// The other axes of the sums on which the right operand depends.
  std::vector<int> batch;
  Operand lhs;
  Operand rhs;
  std::optional<Window> window;
  /// The dtype of the sums.
  DType accumulator = DType::F32;
  Rounding rounding = Rounding::Allowed;
  /// Whether f32 operands may be rounded to that format.
  bool tf32 = false;
  /// Whether a row's sums must have the same bits, whatever the number of rows.
  bool isBatchInvariant = false;
  /// The accumulator of each is the value of the one before. The last gives the result.
  std::vector<Expr> epilogues;
  Method method = Method::Unselected;

  static void fields(auto& self, const auto& f) {
    f("extents", self.extents);
    f("rank", self.rank);
    f("columns", self.columns);
    f("batch", self.batch);
    f("lhs", self.lhs);
    f("rhs", self.rhs);
    f("window", self.window);
    f("accumulator", self.accumulator);
    f("rounding", self.rounding);
    f("tf32", self.tf32);
    f("batch_invariant", self.isBatchInvariant);
    f("epilogues", self.epilogues);
    f("method", self.method);
  }
};

constexpr auto namesOf(Product::Rounding /*any*/) {
  return std::array{"allowed", "with_bias", "forbidden"};
}

constexpr auto namesOf(Product::Method /*any*/) {
  return std::array{"unselected", "packed", "library", "tiled"};
}

}  // namespace aotc::ir::prim
