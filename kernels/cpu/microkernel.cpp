#include "kernels/cpu/microkernel.h"

#include <array>

#include "kernels/cpu/float_tile.h"
#include "lowering/quantize.h"

namespace aotc::kernels {
namespace {

using enum ir::DType;
using lowering::Int4Packing;

/// The first row that suits is taken, so one that needs features comes before its like that needs
/// none. Each form needs such a last row, since one block of weights serves every target.
constexpr auto kMicrokernels = std::to_array<Microkernel>({
    {"f32", {F32, F32, F32}, {}, floatTileHeight, emitFloatTile},
    {"f16", {F32, F16, F32}, {}, floatTileHeight, emitFloatTile},
    {"bf16", {F32, BF16, F32}, {}, floatTileHeight, emitFloatTile},
    {"i8", {F32, I8, F32}, {}, floatTileHeight, emitFloatTile},
    {"u32",
     {F32, U32, F32, Int4Packing::kInWord, Int4Packing::kGroup},
     {},
     floatTileHeight,
     emitFloatTile},
});

constexpr std::array kFields = {
    &TileProduct::rows,        &TileProduct::lhs,           &TileProduct::rowOffsets,
    &TileProduct::panel,       &TileProduct::out,           &TileProduct::run,
    &TileProduct::segments,    &TileProduct::segmentStride, &TileProduct::outStride,
    &TileProduct::accumulates, &TileProduct::ahead,         &TileProduct::aheadPerLine};

bool isPointer(Val TileProduct::* field) {
  return field == &TileProduct::lhs || field == &TileProduct::rowOffsets ||
         field == &TileProduct::panel || field == &TileProduct::out || field == &TileProduct::ahead;
}

}  // namespace

Microkernel::Form formOf(const prim::Product& product) {
  const prim::Product::Operand& rhs = product.rhs;
  return {product.lhs.dtype, rhs.dtype, product.accumulator, rhs.packing.value().depthInterleave,
          rhs.quantization ? rhs.quantization->group : 0};
}

std::span<const Microkernel> microkernels() { return kMicrokernels; }

const Microkernel& findMicrokernel(const Microkernel::Form& form, const Target& target) {
  for (const Microkernel& row : kMicrokernels) {
    if (row.form == form && target.has(row.features)) return row;
  }
  throw InternalError("{} has no microkernel that sums {} times {} in {}", target.name,
                      name(form.lhs), name(form.rhs), name(form.sums));
}

std::string TileFunction::symbol(const Target& target) const {
  return fmt::format("tile_{}_{}.{}", width, microkernel->name, target.name);
}

void TileFunction::call(Code& code, const TileProduct& product) const {
  std::vector<Val> arguments;
  arguments.reserve(kFields.size());
  for (const auto field : kFields) arguments.push_back(product.*field);
  code.call(symbol(code.target()), arguments);
}

void TileFunction::define(Module& module, const Target& target) const {
  Module::Signature signature{symbol(target)};
  for (const auto field : kFields) {
    signature.parameters.push_back(isPointer(field) ? Module::Type::Pointer : Module::Type::I64);
  }
  module.define(signature, [&](Code& code, const std::vector<Val>& parameters) {
    TileProduct product;
    for (size_t i = 0; i < kFields.size(); ++i) product.*kFields[i] = parameters[i];
    product.lhs = product.lhs.as(microkernel->form.lhs);
    product.panel = product.panel.as(microkernel->form.rhs);
    product.out = product.out.as(microkernel->form.sums);
    product.rowOffsets = product.rowOffsets.as(I64);
    code.choose(product.rows, 1, height(target),
                [&](int rows) { microkernel->emit(code, width, rows, product); });
  });
}

}  // namespace aotc::kernels
