#include "lowering/quantize/codes.h"

#include <algorithm>

#include "lowering/quantize/formats.h"

namespace aotc::lowering {

Codes::Codes(Builder& builder, const Quantization& quantization)
    : stated_(quantization), codes_(builder.tensor(quantization.codes)) {}

Expr Codes::ofBlock(Value tensor, const Index& index) const {
  Index block;
  for (size_t d = 0; d < index.size(); ++d)
    block.push_back(variesAlong(d) ? floorDiv(index[d], stated_.block[d]) : 0);
  return codes_.builder->tensor(tensor)(block);
}

std::optional<Expr> Codes::compactTerms(const Index& index) const {
  if (stated_.scales == Value{}) return std::nullopt;
  const Expr both = ofBlock(stated_.scales, index);
  return both.dtype() == DType::U16 ? std::optional(both) : std::nullopt;
}

bool Codes::hasZeros() const {
  return stated_.zeros != Value{} || compactTerms(Index(codes_.rank()));
}

Expr Codes::encoded(const Index& index) const {
  return areNarrowFloats() ? NarrowFloats{stated_.bits}.code(codes_(index)) : codes_(index);
}

Expr Codes::decoded(const Expr& stored) const {
  return areNarrowFloats() ? NarrowFloats{stated_.bits}.half(stored) : stored;
}

Expr Codes::scale(const Index& index) const {
  if (const std::optional<Expr> both = compactTerms(index)) return CompactTerms::scale(*both);
  if (stated_.scales == Value{}) return constant(DType::F32, 1);
  return cast(ofBlock(stated_.scales, index), DType::F32);
}

Expr Codes::zero(const Index& index) const {
  if (const std::optional<Expr> both = compactTerms(index))
    return CompactTerms{stated_.bits}.zero(*both);
  if (stated_.zeros == Value{}) return constant(DType::F32, 0);
  return cast(ofBlock(stated_.zeros, index), DType::F32);
}

Expr Codes::valueOf(const Expr& code, const Index& index) const {
  const Expr steps = cast(code, DType::F32);
  return (hasZeros() ? steps - zero(index) : steps) * scale(index);
}

Shape blocksOf(const Shape& shape, const Shape& block) {
  Shape counts;
  for (size_t d = 0; d < shape.size(); ++d)
    counts.push_back(block[d] == 0 ? 1 : ceilDiv(shape[d], block[d]));
  return counts;
}

bool dequantizes(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>() || !isFloat(bodyOf(node).dtype())) return false;
  const int64_t count = product(graph[node.results[0]].shape).hint();
  const auto isSmall = [&](Expr x) {
    while (x->op == Op::Cast) x = Expr(x->operands[0]);
    return x->op == Op::Constant ||
           (x->op == Op::Load && product(graph[x->source].shape).hint() * 2 <= count);
  };
  Expr x = bodyOf(node);
  for (const Op op : {Op::Cast, Op::Mul, Op::Sub}) {
    if (x->op != op || !isFloat(x->operands[0].dtype())) continue;
    if (op != Op::Cast && !isSmall(x->operands[1])) return false;
    x = Expr(x->operands[0]);
  }
  if (x->op != Op::Cast) return false;
  const Expr& code = x->operands[0];
  return code->op == Op::Load && (code.dtype() == DType::U8 || code.dtype() == DType::I8);
}

}  // namespace aotc::lowering
