#include "lowering/cpu/attention.h"

#include "lowering/direct.h"
#include "lowering/epilogue.h"

namespace aotc::lowering {
namespace {

using prim::Attention;

Expr throughViews(const Expr& root, const Dataflow& flow) {
  return rewrite(root, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                   if (x->op != Op::Load) return std::nullopt;
                   return at(flow.throughViews(x->source), flow.graph()[x->source].shape,
                             x->indices);
                 }});
}

/// A model that is itself in bfloat16 keeps more bits, since its attention is in f32 within.
void roundOperands(Attention& attention, const Dataflow& flow) {
  const Expr& query = attention.query;
  if (attention.operands != DType::BF16 ||
      withoutWidening(query->op == Op::Load ? flow.throughViews(query->source) : query).dtype() !=
          DType::F32) {
    return;
  }
  for (Expr* operand : {&attention.query, &attention.key, &attention.value})
    *operand = cast(*operand, DType::BF16);
}

/// By what the key's indices divide the head, or else 1.
int64_t headsPerKey(const Expr& key, const Sym& head) {
  int64_t count = 1;
  for (const Expr& load : findAll(key, Op::Load)) {
    for (const Sym& index : load->indices) {
      index.visit([&](const std::shared_ptr<const ir::Atom>& atom) {
        if (atom->kind == ir::AtomKind::FloorDiv && atom->operands[0] == head)
          count = atom->operands[1].constant().value_or(1);
      });
    }
  }
  return count;
}

/// With one query, the time goes to packing keys and values. So the heads that share those become
/// the queries of one head. The result is then in rows.
std::optional<Attention> withHeadsAsQueries(Attention attention, const Dataflow& flow) {
  const Shape before = attention.extents;
  if (before[Attention::kQuery] != 1 || attention.isBatchInvariant) return std::nullopt;
  attention.key = throughViews(attention.key, flow);
  attention.value = throughViews(attention.value, flow);
  const Index old = indexOver(before);
  const Sym& heads = before[Attention::kHead];
  const int64_t count = headsPerKey(attention.key, old[Attention::kHead]);
  if (count <= 1 || mod(heads, count) != 0) return std::nullopt;

  if (!attention.row)
    attention.row = indexValue(old[Attention::kBatch] * heads + old[Attention::kHead]);
  attention.extents[Attention::kQuery] = count;
  attention.extents[Attention::kHead] = floorDiv(heads, count);
  Index index = indexOver(attention.extents);
  const Sym query = std::exchange(index[Attention::kQuery], 0);
  index[Attention::kHead] = index[Attention::kHead] * count + query;
  for (Expr* part : {&attention.query, &attention.key, &attention.value, &attention.bias,
                     &attention.scale, &*attention.row}) {
    *part = at(*part, before, index);
  }
  attention.queryCount = attention.queryCount * indexValue(Sym(count));
  attention.causal = false;
  if (attention.key.uses(query) || attention.value.uses(query) || attention.scale.uses(query))
    return std::nullopt;
  return attention;
}

}  // namespace

void selectAttention(Builder& builder, Node node, const Dataflow& flow) {
  auto& attention = node.as<Attention>();
  roundOperands(attention, flow);
  const std::optional<Attention> grouped = withHeadsAsQueries(attention, flow);
  if (!grouped || attention.row) {
    if (grouped) attention = *grouped;
    return builder.append(std::move(node));
  }
  const Shape leading = sliceOf(attention.extents, 0, Attention::kValueDepth);
  const Tensor rows = builder.emit(*grouped, builder.graph()[node.results[0]].dtype,
                                   {product(leading), attention.extents[Attention::kValueDepth]});
  define(builder, node, [&](const Index& i) {
    return rows({flatten(sliceOf(i, 0, leading.size()), leading), i.back()});
  });
}

}  // namespace aotc::lowering
