#include "lowering/cuda/backend.h"

#include <algorithm>

#include "lowering/cuda/bytes.h"
#include "lowering/cuda/library.h"
#include "lowering/cuda/select.h"
#include "lowering/epilogue.h"
#include "lowering/indexing.h"

namespace aotc::lowering {
namespace {

using Method = prim::Product::Method;

/// Whether a library will have stored it as a `half`, although it is an f32.
bool isRoundedAlready(const Dataflow& flow, Value tensor, DType half) {
  const Node* producer = flow.producerOf(tensor);
  const auto* product = producer != nullptr ? producer->getIf<prim::Product>() : nullptr;
  return product != nullptr && product->rhs.dtype == half && !flow.isConstant(tensor) &&
         suitsLibrary(*product) && mayRound(flow, *product);
}

/// A library reads what it adds in the dtype of the operands, which must lose nothing that the user
/// has not allowed.
bool mayAdd(const Dataflow& flow, const prim::Product& product, const LibraryEpilogue& epilogue,
            const Expr& term) {
  if (term->op != Op::Load) return false;
  const bool isNarrow = term.dtype() == product.rhs.dtype;
  if (term == epilogue.addend) {
    return flow.graph()[term->source].shape == sliceOf(product.extents, 0, product.rank) &&
           (isNarrow || isRoundedAlready(flow, term->source, product.rhs.dtype));
  }
  // Anything else of this shape may be a mask, whose constants half precision cannot hold.
  const bool isOwnBias = product.window || (product.rounding == prim::Product::Rounding::WithBias &&
                                            product.epilogues.size() == 1);
  const bool isPrepared = flow.isConstant(epilogue.bias.value());
  return isPerColumn(flow.graph(), product, term) && (isPrepared || term == epilogue.bias) &&
         (isNarrow || (isOwnBias && isPrepared));
}

/// Whether another layer has the same input. A gate that had its activation could not be merged
/// with that one, and would save no pass.
bool hasSibling(const Graph& graph, const prim::Product& product) {
  return std::ranges::any_of(graph.body.nodes, [&](const Node& node) {
    const auto* other = node.getIf<prim::Product>();
    return other != nullptr && other->method == Method::Unselected &&
           other->lhs.element->source == product.lhs.element->source &&
           other->rhs.element != product.rhs.element;
  });
}

/// The loop that scales the sums of bytes takes their bias and their rounding, so that it stores
/// half precision if it has to store anything.
bool finishesLayer(const Dataflow& flow, const prim::Product& product, const Expr& step) {
  const std::optional<Expr> term = termOf(step, Op::Add);
  return changesNothing(step) || (term && isPerColumn(flow.graph(), product, *term));
}

/// Whether cuBLASLt can read it as a stack of matrices, each with its rows or its columns dense.
bool isMatrixStack(const Sym& offset, const Shape& extents, size_t side) {
  constexpr size_t kDepth = 3;
  Shape strides;
  for (const Sym& variable : indexOver(extents)) {
    const std::optional<Sym> stride = variable == 0 ? Sym(0) : strideOf(offset, variable);
    if (!stride || !stride->variables().empty() || stride->bounds().min < 0) return false;
    strides.push_back(*stride);
  }
  const auto runsAlong = [&](size_t inner, size_t outer) {
    return (extents[inner] == 1 || strides[inner] == 1) &&
           (extents[outer] == 1 || strides[outer].hint() >= extents[inner].hint());
  };
  return runsAlong(kDepth, side) || runsAlong(side, kDepth);
}

}  // namespace

Backend::Limits CudaBackend::limits() const {
  // Rows are split among blocks instead, once loops are fused.
  return {.enoughResults = 0,
          .reductionPiece = 0,
          .keepsRowsInRegisters = true,
          // Packing a merged weight takes a branch for each part.
          .mostSiblings = 4,
          .takesAnyEpilogue = false,
          .scratchBytes = 0,
          .multipliesBytes = false,
          .hasFourierLibrary = true,
          .mergesCodes = true,
          .blocks = Blocks{.enough = 512, .longestSort = 2048}};
}

void CudaBackend::select(Graph& graph) const {
  selectForGpu(graph);
  host_.select(graph);
}

bool CudaBackend::multipliesScaledRows(const Dataflow& flow, const Node& product) const {
  return gainsFromBytes(flow, product);
}

DType CudaBackend::storedType(const Dataflow& flow, const prim::Product& product) const {
  if (product.lhs.quantization)
    return mayRound(flow, product) ? product.lhs.dtype : epilogueOf(product).dtype();
  return suitsLibrary(product) && !flow.isConstant(product) ? libraryResultType(flow, product)
                                                            : product.accumulator;
}

Backend::Fit CudaBackend::acceptsEpilogue(const Dataflow& flow,
                                          const prim::Product& product) const {
  if (product.method == Method::Packed) return host_.acceptsEpilogue(flow, product);
  if (product.lhs.quantization)
    return finishesLayer(flow, product, product.epilogues.back()) ? Fit::Yes : Fit::No;
  const DType narrow = product.rhs.dtype;
  if (product.method != Method::Unselected || !isFloat(narrow) || !suitsLibrary(product) ||
      flow.isConstant(product)) {
    return Fit::No;
  }
  const std::optional<LibraryEpilogue> epilogue = LibraryEpilogue::match(product);
  const Expr& last = product.epilogues.back();
  const std::optional<Expr> term = termOf(last, Op::Add);
  if (!epilogue || (term && !mayAdd(flow, product, *epilogue, *term))) return Fit::No;
  if (epilogue->gelu && hasSibling(flow.graph(), product)) return Fit::No;
  // With any epilogue, the library stores the dtype that it reads.
  if (last.dtype() == narrow) return Fit::Yes;
  if (last.dtype() != product.accumulator) return Fit::No;
  return mayRound(flow, product) ? Fit::Yes : Fit::Partly;
}

bool CudaBackend::acceptsOperand(const Graph& graph, const prim::Product& product, Reader reader,
                                 const Expr& copy, const Expr& source) const {
  if (product.method == Method::Packed)
    return host_.acceptsOperand(graph, product, reader, copy, source);
  if (product.method != Method::Library || source->op != Op::Load) return false;
  const Sym offset = offsetOf(graph, source);
  const bool readsVectors = product.window || widensBytes(product);
  if (!readsVectors && reader != Reader::Epilogue) {
    return isMatrixStack(offset, product.extents, reader == Reader::Lhs ? 1 : 2);
  }
  const Sym start = offset - offsetOf(graph, copy);
  return start.variables().empty() &&
         (!readsVectors || mod(start * byteSize(source.dtype()), 16) == 0);
}

}  // namespace aotc::lowering
