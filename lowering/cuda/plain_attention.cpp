#include "lowering/cuda/plain_attention.h"

#include "lowering/indexing.h"

namespace aotc::lowering {
namespace {

using Axes = AttentionKernel;

/// The loader leaves shorter sequences to the kernel.
constexpr int64_t kShortest = 128;

/// The load, with one variable at `position` and the others at 0.
Expr loadAt(const Expr& load, const Sym& variable, int64_t position) {
  ir::Rewrite place;
  for (const Sym& free : load->freeVariables)
    place.variables.emplace_back(free, free == variable ? position : 0);
  return rewrite(load, place);
}

Sym distanceTo(const Expr& load, const Sym& variable, int64_t position) {
  return loadAt(load, variable, position)->indices[0] - loadAt(load, variable, 0)->indices[0];
}

/// Guesses the strides from neighbouring elements, and then checks that they explain all others.
std::optional<PlainAttention::Operand> operandOf(const Expr& load, const Index& v, size_t length,
                                                 size_t depth, int64_t group) {
  const PlainAttention::Operand operand{
      loadAt(load, 0, 0),
      {distanceTo(load, v[Axes::kBatch], 1), distanceTo(load, v[Axes::kHead], group),
       distanceTo(load, v[length], 1)}};
  const Index index = {v[Axes::kBatch], floorDiv(v[Axes::kHead], group), v[length]};
  if (load->indices[0] != operand.first->indices[0] + dot(index, operand.strides) + v[depth])
    return {};
  return operand;
}

}  // namespace

std::optional<PlainAttention> plainAttentionOf(const Kernel& kernel) {
  const auto* found = std::get_if<AttentionKernel>(&kernel.body);
  if (found == nullptr) return {};
  const AttentionKernel& a = *found;
  const Shape& extents = kernel.extents;
  const Index v = indexOver(extents);
  const Sym& queries = extents[Axes::kQuery];
  const Sym& keys = extents[Axes::kKey];
  const std::optional<int64_t> heads = extents[Axes::kHead].constant();
  const bool isCausal = a.visible != indexValue(keys);
  if (!heads || std::min(queries.bounds().max, keys.bounds().max) < kShortest || a.splits != 1 ||
      a.hidden || a.cap || a.sink || a.bias != constant(a.bias.dtype(), 0) ||
      !findAll(a.scale, Op::Load).empty() || !a.scale->freeVariables.empty() ||
      a.queryCount != indexValue(queries) ||
      (isCausal && a.visible != indexValue(min(v[Axes::kQuery] + 1, keys)))) {
    return {};
  }
  for (const Expr* x : {&a.target, &a.query, &a.key, &a.value}) {
    if ((*x)->op != Op::Load || x->dtype() != a.operands || !isHalf(a.operands)) return {};
  }
  int64_t group = 1;
  while (group < *heads && distanceTo(a.key, v[Axes::kHead], group) == 0) ++group;
  const auto result = operandOf(a.target, v, Axes::kQuery, Axes::kValueDepth, 1);
  const auto query = operandOf(a.query, v, Axes::kQuery, Axes::kDepth, 1);
  const auto key = operandOf(a.key, v, Axes::kKey, Axes::kDepth, group);
  const auto value = operandOf(a.value, v, Axes::kKey, Axes::kValueDepth, group);
  if (*heads % group != 0 || !result || !query || !key || !value) return {};
  return PlainAttention{*result, *query, *key, *value, group, isCausal, a.scale};
}

}  // namespace aotc::lowering
