#include "lowering/cpu/backend.h"

#include "lowering/indexing.h"

namespace aotc::lowering {

Backend::Limits CpuBackend::limits() const {
  return {.enoughResults = 64,
          .reductionPiece = 32 * 1024,
          .keepsRowsInRegisters = false,
          // A launch costs less than the epilogues that merged products would lose.
          .mostSiblings = 1,
          // Half of the smallest second-level cache that is common.
          .scratchBytes = 256 * 1024,
          .multipliesBytes = true};
}

DType CpuBackend::storedType(const Dataflow& /*flow*/, const prim::Product& product) const {
  return product.accumulator;
}

/// It waits until loops are fused, and then takes one of them whole.
Backend::Fit CpuBackend::acceptsEpilogue(const Dataflow& /*flow*/,
                                         const prim::Product& product) const {
  const bool fits =
      product.method == prim::Product::Method::Packed && product.epilogues.size() == 1;
  return fits ? Fit::Yes : Fit::No;
}

bool CpuBackend::acceptsOperand(const Graph& graph, const prim::Product& product, Reader reader,
                                const Expr& /*copy*/, const Expr& source) const {
  if (reader != Reader::Lhs || source->op != Op::Load) return false;
  const Sym offset = offsetOf(graph, source);
  const Index index = indexOver(product.extents);
  for (size_t d = product.rank; d < index.size(); ++d) {
    if (index[d] == 0) continue;
    const std::optional<Sym> stride = strideOf(offset, index[d]);
    if (!stride || !stride->variables().empty()) return false;
    if (d + 1 == index.size() && *stride != 1) return false;
  }
  return true;
}

}  // namespace aotc::lowering
