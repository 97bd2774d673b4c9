#include "lowering/schedule/kernel.h"

#include <algorithm>

#include "ir/fields.h"
#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

struct KindFinder {
  std::string_view operator()(const LoopKernel& loop) const {
    return contains(loop.value, Op::Reduce) ? "reduce" : "loop";
  }
  std::string_view operator()(const ScanKernel& /*scan*/) const { return "scan"; }
  std::string_view operator()(const ArgsortKernel& /*sort*/) const { return "argsort"; }
  std::string_view operator()(const AttentionKernel& /*attention*/) const { return "attention"; }
  std::string_view operator()(const FourierKernel& /*offer*/) const { return "fourier"; }
  std::string_view operator()(const StagedKernel& /*staged*/) const { return "staged"; }
  std::string_view operator()(const JoinedKernel& /*joined*/) const { return "joined"; }
  std::string_view operator()(const ProductKernel& product) const {
    if (product.method == prim::Product::Method::Packed) return "gemm";
    if (product.method == prim::Product::Method::Tiled) return "tiled";
    return product.window ? "convolution" : "matmul";
  }
};

using ir::encodeFields;

Arg::Record encodeFields(const StagedKernel& staged) {
  Arg::Record fields = {{"position", listOf(staged.position)}};
  for (const Kernel& stage : staged.stages)
    fields.push_back({std::string(kindOf(stage)), {fieldsOf(stage)}});
  fields.push_back({"locals", listOf(Shape(staged.locals.begin(), staged.locals.end()))});
  return fields;
}

Arg::Record encodeFields(const JoinedKernel& joined) {
  Arg::Record fields;
  for (const Kernel& part : joined.parts)
    fields.push_back({std::string(kindOf(part)), {fieldsOf(part)}});
  return fields;
}

}  // namespace

Sym firstSiteSymbol() { return Sym::symbol("first_site", {.min = 0}, 0); }

bool canFail(const Kernel& kernel) {
  return std::ranges::count(kernel.symbols, firstSiteSymbol()) > 0;
}

bool needsScratch(const Kernel& kernel) {
  // A sort works in the memory of its result, if that holds a whole row side by side.
  if (const auto* sort = std::get_if<ArgsortKernel>(&kernel.body)) {
    const Sym column = indexOver(kernel.extents).back();
    return sort->count != kernel.extents.back() ||
           (column != 0 && strideOf(sort->target->indices[0], column) != 1);
  }
  return std::holds_alternative<StagedKernel>(kernel.body);
}

bool needsCpuFeatures(const Kernel& kernel) {
  if (const auto* staged = std::get_if<StagedKernel>(&kernel.body))
    return std::ranges::any_of(staged->stages, needsCpuFeatures);
  if (const auto* attention = std::get_if<AttentionKernel>(&kernel.body))
    return attention->operands != DType::F32;
  const auto* product = std::get_if<ProductKernel>(&kernel.body);
  return product != nullptr && product->lhs.dtype != DType::F32;
}

std::string_view kindOf(const Kernel& kernel) { return std::visit(KindFinder{}, kernel.body); }

Arg::Record fieldsOf(const Kernel& kernel) {
  const auto encodeBody = [](const auto& body) {
    if constexpr (requires { body.extents; }) {
      auto rest = body;
      rest.extents.clear();  // They are the kernel's.
      return encodeFields(rest);
    } else {
      return encodeFields(body);
    }
  };
  return concat({{"extents", listOf(kernel.extents)}}, std::visit(encodeBody, kernel.body));
}

ir::Hash hashOf(const Kernel& kernel) {
  return hashOf(kindOf(kernel), fieldsOf(kernel)).add(kernel.operandCount);
}

std::vector<Sym> findSymbols(const Kernel& kernel) {
  const Node contents{ir::AtenCall{.args = fieldsOf(kernel)}};
  std::vector<Sym> symbols = symbolsOf(contents);
  if (const auto* staged = std::get_if<StagedKernel>(&kernel.body)) {
    for (const Sym& own : staged->position) std::erase(symbols, own);
  }
  if (makesChecks(contents)) symbols.push_back(firstSiteSymbol());
  return symbols;
}

}  // namespace aotc::lowering
