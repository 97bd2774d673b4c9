#include "kernels/cpu/microkernel.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/dot_tile.h"
#include "kernels/cpu/float_tile.h"
#include "loader/format/abi.h"

namespace aotc::kernels {
namespace {

using enum ir::DType;
using namespace loader::feature;  // NOLINT(google-build-using-namespace)

/// A call takes the first row that suits, so one that needs features comes before its like that
/// needs none. Each pair of dtypes needs such a last row, since one block of weights serves every
/// target.
constexpr auto kMicrokernels = std::to_array<Microkernel>({
    {"fma", F32, F32, {}, floatTileHeight, emitFloatTile},
    {"fma", F32, F16, {}, floatTileHeight, emitFloatTile},
    {"fma", F32, I8, {}, floatTileHeight, emitFloatTile},
    {"fma", F32, U8, {}, floatTileHeight, emitFloatTile},
    {"fma", F64, F64, {}, floatTileHeight, emitFloatTile},

    {"vdpbf16ps", BF16, BF16, kAvx512Bf16, dotTileHeight, emitDotTile<dot::x86BFloat16>},
    {"bfdot", BF16, BF16, kArmBf16, dotTileHeight, emitDotTile<dot::armBFloat16>},
    {"fma", BF16, BF16, {}, dotTileHeight, emitDotTile<dot::widenedBFloat16>},

    {"avx512vnni", U8, I8, kAvx512Vnni, dotTileHeight, emitDotTile<dot::vnni>},
    {"avxvnni", U8, I8, kAvxVnni, dotTileHeight, emitDotTile<dot::vnni>},
    {"usdot", U8, I8, kArmI8mm, dotTileHeight, emitDotTile<dot::armMixed>},
    {"sdot", U8, I8, kArmDot, dotTileHeight, emitDotTile<dot::armSigned>},
    {"pairs", U8, I8, {}, dotTileHeight, emitDotTile<dot::inPairs>},

    {"avx512vnni", I8, U8, kAvx512Vnni, dotTileHeight, emitDotTile<dot::vnni>},
    {"avxvnni", I8, U8, kAvxVnni, dotTileHeight, emitDotTile<dot::vnni>},
    {"sdot", I8, U8, kArmDot, dotTileHeight, emitDotTile<dot::armSigned>},
    {"pairs", I8, U8, {}, dotTileHeight, emitDotTile<dot::inPairs>},
});

struct Parameter {
  Val TileProduct::* field;
  Module::Type type;
};

std::vector<Parameter> parametersOf(const TileForm& form) {
  constexpr Module::Type kPointer = Module::Type::Pointer;
  constexpr Module::Type kNumber = Module::Type::I64;
  std::vector<Parameter> all = {
      {&TileProduct::rows, kNumber},        {&TileProduct::lhs, kPointer},
      {&TileProduct::rowOffsets, kPointer}, {&TileProduct::panel, kPointer},
      {&TileProduct::out, kPointer},        {&TileProduct::run, kNumber},
      {&TileProduct::segments, kNumber},    {&TileProduct::segmentStride, kNumber},
      {&TileProduct::outStride, kNumber},   {&TileProduct::accumulates, kNumber},
      {&TileProduct::ahead, kPointer},      {&TileProduct::aheadPerLine, kNumber}};
  if (form.terms == TileForm::Terms::None) return all;
  all.push_back({&TileProduct::rhsTerms, kPointer});
  if (form.lhs == F32) return all;
  all.insert(all.end(), {{&TileProduct::lhsTerms, kPointer}, {&TileProduct::termStride, kNumber}});
  return all;
}

/// For a kernel that packs as it goes: as few panels as can be, and those as narrow.
prim::Product::Packing packingFor(const prim::Product& product) {
  constexpr int64_t kMostLines = 4;
  const Sym& columns = product.extents[product.columns];
  const Sym lines = ir::ceilDiv(std::clamp<int64_t>(columns.bounds().max, 1, 1024), kLineFloats);
  return {
      .panel = static_cast<int>(ceilDiv(lines, ceilDiv(lines, kMostLines)).hint()) * kLineFloats,
      .depthInterleave = 4 / byteSize(product.rhs.dtype)};
}

}  // namespace

int TileForm::termBytes() const {
  constexpr std::array kPerColumn = {0, 4, 8, 2};
  return width() * kPerColumn.at(static_cast<size_t>(terms));
}

TileForm formOf(const prim::Product& product) {
  using enum TileForm::Terms;
  const prim::Product::Operand& rhs = product.rhs;
  TileForm form{product.lhs.dtype, rhs.dtype, product.accumulator,
                rhs.packing ? *rhs.packing : packingFor(product)};
  if (rhs.terms)
    form.terms = rhs.terms->dtype() == U16 ? Compact : form.packing.codeBits != 0 ? Pairs : Sums;
  if (product.isBatchInvariant && form.hasStreams()) form.order = TileForm::Order::Streams;
  return form;
}

std::span<const Microkernel> microkernels() { return kMicrokernels; }

TileFunction::TileFunction(const TileForm& form, const Target& target)
    : form_(form), target_(target) {
  for (const Microkernel& row : kMicrokernels) {
    if (row.lhs != form.lhs || row.rhs != form.rhs ||
        !loader::includes(target.features | target.extensions, row.features)) {
      continue;
    }
    choices_.push_back(&row);
    if (target.has(row.features)) return;
  }
  throw InternalError("{} has no microkernel for {} times {}", target.name, name(form.lhs),
                      name(form.rhs));
}

int TileFunction::height() const {
  const auto heightOf = [&](const Microkernel* row) { return row->height(form_, target_); };
  return heightOf(std::ranges::min(choices_, {}, heightOf));
}

std::string TileFunction::symbol(const Microkernel& choice) const {
  constexpr std::array kTerms = {"", "_sums", "_pairs", "_compact"};
  constexpr std::array kOrders = {"", "_rising", "_streams"};
  const prim::Product::Packing& packing = form_.packing;
  return fmt::format(
      "tile_{}_{}_{}{}{}{}_{}.{}", packing.panel, name(form_.lhs),
      packing.codeBits != 0 ? fmt::format("u{}", packing.codeBits) : std::string(name(form_.rhs)),
      packing.boundsPairs ? "_bounded" : "", kTerms.at(static_cast<size_t>(form_.terms)),
      kOrders.at(static_cast<size_t>(form_.order)), choice.name, target_.name);
}

Target TileFunction::targetOf(const Microkernel& choice) const {
  Target extended = target_;
  extended.features |= choice.features;
  return extended;
}

void TileFunction::call(Emitter& emitter, const TileProduct& product) const {
  Code& code = emitter.code();
  std::vector<Val> arguments;
  for (const Parameter& parameter : parametersOf(form_))
    arguments.push_back(product.*parameter.field);
  if (choices_.size() == 1) return code.call(symbol(*choices_[0]), arguments);

  const Val offered = code.integerAt(emitter.call(), offsetof(aotc_abi_call, cpu_features));
  Val callee = code.function(symbol(*choices_.back()));
  for (size_t i = choices_.size() - 1; i-- > 0;) {
    const Val needed = code.integer(choices_[i]->features);
    callee = select(eq(offered & needed, needed), code.function(symbol(*choices_[i])), callee);
  }
  code.call(callee, arguments);
}

void TileFunction::define(Module& module, const Microkernel& choice) const {
  const std::vector<Parameter> parameters = parametersOf(form_);
  Module::Signature signature{symbol(choice)};
  for (const Parameter& parameter : parameters) signature.parameters.push_back(parameter.type);
  module.define(signature, [&](Code& code, const std::vector<Val>& values) {
    TileProduct product;
    for (size_t i = 0; i < parameters.size(); ++i) product.*parameters[i].field = values[i];
    product.lhs = product.lhs.as(form_.lhs);
    product.panel = product.panel.as(form_.packing.depthInterleave == 1 ? form_.rhs : U32);
    product.out = product.out.as(form_.sums);
    product.rowOffsets = product.rowOffsets.as(I64);
    product.lhsTerms = product.lhsTerms.as(F32);
    code.choose(product.rows, 1, height(),
                [&](int rows) { choice.emit(code, form_, rows, product); });
  });
}

}  // namespace aotc::kernels
