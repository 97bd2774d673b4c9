#include "lowering/cpu/backend.h"

#include "lowering/epilogue.h"
#include "lowering/indexing.h"

namespace aotc::lowering {

Backend::Limits CpuBackend::limits() const {
  return {.enoughResults = 64,
          .reductionPiece = 32 * 1024,
          .keepsRowsInRegisters = false,
          .mostSiblings = 3,
          .takesAnyEpilogue = true,
          // Half of the smallest second-level cache that is common.
          .scratchBytes = 256 * 1024,
          .multipliesBytes = true};
}

DType CpuBackend::storedType(const Dataflow& /*flow*/, const prim::Product& product) const {
  return product.accumulator;
}

/// It waits until loops are fused, and then takes one of them whole. Before that it takes only the
/// bias of a linear layer, which siblings can merge.
Backend::Fit CpuBackend::acceptsEpilogue(const Dataflow& flow, const prim::Product& product) const {
  if (product.epilogues.size() != 1) return Fit::No;
  if (product.method == prim::Product::Method::Packed) return Fit::Yes;
  const std::optional<Expr> term = termOf(product.epilogues[0], Op::Add);
  const bool isBias = term && isPerColumn(flow.graph(), product, *term) && flow.isConstant(*term) &&
                      product.epilogues[0] == adding(product, *term);
  return isBias && !product.window && !product.rhs.quantization ? Fit::Yes : Fit::No;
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
