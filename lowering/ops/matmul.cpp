// Matrix products and attention.
#include "lowering/ops/matmul.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "lowering/ops/attention_training.h"
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/fused_attention.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/random.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Shape batchOf(const Tensor& x) { return sliceOf(x.shape, 0, x.shape.size() - 2); }
Tensor withBatch(const Tensor& x, const Shape& batch) {
  return expand(x, concat(batch, {x.size(-2), x.size(-1)}));
}

/// `beta*self + alpha*product`. A beta of 0 ignores `self`, and an alpha of 0 the product, NaN
/// included.
Tensor addProduct(const Call& call, const Tensor& product) {
  return map({product, call.self()}, [&](const Scalars& x) {
    const Expr alpha = call.scalar("alpha", product.dtype);
    const Expr scaled = alpha == constant(product.dtype, 0) ? alpha : x[0] * alpha;
    const Expr beta = call.scalar("beta", product.dtype);
    const bool ignoresSelf = beta == constant(product.dtype, 0);
    return cast(ignoresSelf ? scaled : scaled + widen(x[1]) * beta, call.self().dtype);
  });
}

/// Of the product in `addProduct`, which has no bias if `beta` is 0.
Rounding roundingOf(const Call& call) {
  const bool ignoresSelf = call.scalar("beta", DType::F64) == constant(DType::F64, 0);
  return ignoresSelf ? Rounding::Allowed : Rounding::WithBias;
}

/// What is added to the score at `index`, of [batch, head, query, key].
Expr biasOf(const Attention& parts, const Index& index) {
  const DType dtype = parts.scale.dtype();
  if (!parts.mask) return constant(dtype, 0);
  if (parts.mask->dtype != DType::Bool) return cast((*parts.mask)(index), dtype);
  return select((*parts.mask)(index), constant(dtype, 0), -HUGE_VAL);
}

bool isFused(const Call& call) {
  return call.node().op().starts_with("aten._") && !call.node().op().ends_with("_math.default");
}

/// Repeats each head of grouped keys or values for the query heads that share it.
Tensor repeatHeads(const Tensor& x, const Sym& heads) {
  const int d = x.rank() - 3;
  const Sym group = floorDiv(heads, x.shape.at(d));
  x.builder->require(equal(group * x.shape[d], heads), "{0} heads cannot share {1}", heads,
                     x.shape[d]);
  return x.builder->view(x, with(x.shape, d, heads),
                         [&](const Index& i) { return with(i, d, floorDiv(i[d], group)); });
}

/// The call's operands, and the shape of the batch that they broadcast to.
std::pair<Attention, Shape> attentionOf(const Call& call) {
  if (call.has("dropout_mask")) throw Unsupported("a dropout mask cannot be given");
  if (call.flag("return_debug_mask")) throw Unsupported("there is no debug mask to return");
  const Tensor query = call.tensor("query");
  Tensor key = call.tensor("key");
  Tensor value = call.tensor("value");
  // The fused operators share heads without being asked.
  if (call.flag("enable_gqa") || isFused(call)) {
    key = repeatHeads(key, query.size(-3));
    value = repeatHeads(value, query.size(-3));
  }
  Builder& builder = call.builder();
  builder.require(equal(query.size(-1), key.size(-1)), "queries of depth {0} meet keys of {1}",
                  query.size(-1), key.size(-1));
  builder.require(equal(key.size(-2), value.size(-2)), "there are {0} keys but {1} values",
                  key.size(-2), value.size(-2));

  const Shape batch = broadcastShapes(builder, {batchOf(query), batchOf(key), batchOf(value)});
  const Sym heads = batch.empty() ? 1 : batch.back();
  const Sym outer = batch.empty() ? 1 : product(without(batch, batch.size() - 1));
  const auto canonical = [&](const Tensor& x) {
    return reshape(withBatch(x, batch), {outer, heads, x.size(-2), x.size(-1)});
  };
  const DType dtype = mathType(query.dtype);
  Attention parts{.query = canonical(query),
                  .key = canonical(key),
                  .value = canonical(value),
                  .scale = call.has("scale") ? call.scalar("scale", dtype)
                                             : 1 / sqrt(cast(indexValue(query.size(-1)), dtype)),
                  .causal = call.flag("is_causal")};
  if (parts.causal && call.node().op() == "aten._scaled_dot_product_flash_attention.default") {
    // It alone would align the mask to the last key.
    builder.require(equal(query.size(-2), key.size(-2)),
                    "causal flash attention needs as many queries as keys, not {0} and {1}",
                    query.size(-2), key.size(-2));
  }
  for (const char* name : {"attn_mask", "attn_bias"}) {
    if (!call.has(name)) continue;
    const Shape scores = concat(batch, {query.size(-2), key.size(-2)});
    parts.mask = canonical(expand(call.tensor(name), scores));
  }
  return {parts, batch};
}

/// Whether the archive's graph has any use for a tensor.
bool isRead(const Block& block, Value value) {
  bool found = std::ranges::find(block.results, value) != block.results.end();
  for (const Node& node : block.nodes) {
    forEachOperand(node, [&](Value operand) { found = found || operand == value; });
    forEachBlock(node, [&](const Block& inner) { found = found || isRead(inner, value); });
  }
  return found;
}

Results attention(const Call& call) {
  const std::pair<Attention, Shape> operands = attentionOf(call);
  const Attention& parts = operands.first;
  const Tensor& query = parts.query;
  const auto shaped = [&](const Tensor& x, DType to) {
    return reshape(convert(x, to), concat(operands.second, sliceOf(x.shape, 2, x.shape.size())));
  };
  const double dropout = call.real("dropout_p");
  const Tensor shares = droppedOut(softmax(parts.scores(), 3, Softmax::Safe), dropout);
  const Tensor result =
      shaped(dropout == 0 ? parts.result() : matmul(shares, parts.value), query.dtype);
  if (call.node().results.size() == 1) return result;
  const DType second = call.traced(1).dtype;
  if (!isFused(call)) return {result, shaped(shares, second)};
  const Block& body = call.builder().graph().body;
  Tensors results = {result};
  // CUDA's operators add what only their backward passes read.
  for (size_t n = 1; n < call.node().results.size(); ++n) {
    if (n > 1 && isRead(body, call.node().results[n])) {
      throw Unsupported("only its own backward pass can use its result {}", n);
    }
    results.push_back(unusedResult(call, n));
  }
  for (size_t n = 0; n < call.node().binds.size(); ++n) {
    const Sym length = (n == 0 ? query : parts.key).size(2);
    call.builder().bind(call.node().binds[n], call.builder().number(indexValue(length)));
  }
  // The sums may take a loop, which no pass would remove. CUDA's operators may pad them.
  if (!isRead(body, call.node().results[1])) return results;
  const Tensor sums = shaped(logSumOfScores(parts), second);
  if (results[1].rank() < sums.rank()) return results;
  results[1] = call.builder().compute(results[1].shape, [&](const Index& i) {
    return paddedElement(sums, sliceOf(i, 0, sums.rank()), 0, constant(second, HUGE_VAL));
  });
  return results;
}

Results attentionBackward(const Call& call) {
  if (call.real("dropout_p") != 0) throw Unsupported("it cannot know what was dropped");
  const Attention parts = attentionOf(call).first;
  // Exporting a joint graph decomposes the forward operator, and then passes its weights here.
  const Tensor given = call.tensor("logsumexp");
  Tensors gradients = attentionGradients(parts, call.tensor("grad_out"), call.tensor("out"),
                                         given.rank() == 3 ? given : logSumOfScores(parts));
  const Tensors operands = {call.tensor("query"), call.tensor("key"), call.tensor("value")};
  for (size_t n = 0; n < operands.size(); ++n) {
    // A head of keys or values gets the sum over the query heads that share it.
    const Tensor each = gradients[n];
    const Sym sharers = floorDiv(each.size(1), operands[n].size(1));
    gradients[n] = call.builder().compute(operands[n].shape, [&](const Index& i) {
      const auto share = [&](const Index& k) { return each(with(i, 1, i[1] * sharers + k[0])); };
      return cast(reduce(Op::Add, {sharers}, share), operands[n].dtype);
    });
  }
  return gradients;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Rounding rounding) {
  if (b.rank() == 1) return selectAt(matmul(a, unsqueeze(b, 1), rounding), -1, 0);
  if (a.rank() == 1) return selectAt(matmul(unsqueeze(a, 0), b, rounding), -2, 0);
  Builder& builder = *a.builder;
  builder.require(equal(a.size(-1), b.size(-2)), "cannot multiply {0} columns by {1} rows",
                  a.size(-1), b.size(-2));
  if (b.rank() == 2) return multiplyRows(a, b, rounding);
  const Shape batch = broadcastShapes(builder, {batchOf(a), batchOf(b)});
  return multiplyRows(withBatch(a, batch), withBatch(b, batch), rounding);
}

Tensor multiplyRows(const Tensor& a, const Tensor& b, Rounding rounding) {
  if (a.dtype == DType::Bool) throw Unsupported("bools cannot be multiplied as matrices");
  const Tensor lhs = convert(a, mathType(a.dtype));
  const Tensor rhs = convert(b, lhs.dtype);
  // An f32 that meets half precision is one that eager would have rounded.
  const DType operands = isHalf(b.dtype) && lhs.dtype == DType::F32 ? b.dtype : lhs.dtype;
  const Shape shape = with(lhs.shape, lhs.rank() - 1, b.size(-1));
  const Shape extents = concat(shape, {lhs.size(-1)});
  const Index i = indexOver(extents);
  const size_t columns = shape.size() - 1;
  const size_t batchRank = rhs.shape.size() - 2;
  const prim::Product product{
      .extents = extents,
      .rank = lhs.rank(),
      .columns = lhs.rank() - 1,
      .batch = rowMajor(batchRank),
      .lhs = {lhs(without(i, columns)), operands},
      .rhs = {rhs(concat(sliceOf(i, 0, batchRank), {i.back(), i[columns]})), operands},
      .accumulator = lhs.dtype,
      .rounding = rounding};
  return a.builder->emit(product, lhs.dtype, shape);
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  Tensor product =
      matmul(x, transpose(weight, 0, -1), bias ? Rounding::WithBias : Rounding::Allowed);
  if (!bias) return product;
  return map({product, *bias}, [&](const Scalars& e) { return e[0] + cast(e[1], product.dtype); });
}

Tensor Attention::scores() const {
  const Tensor products = matmul(query, transpose(key, 2, 3));
  return query.builder->compute(products.shape, [&](const Index& i) {
    const Sym hidden = causal ? less(i[2], i[3]) : 0;
    return select(condition(hidden), -HUGE_VAL, products(i) * scale + biasOf(*this, i));
  });
}

Tensor Attention::result() const {
  if (scale.dtype() != DType::F32 || !suitsFusedAttention(key.size(-1)) ||
      !suitsFusedAttention(value.size(-1))) {
    return matmul(softmax(scores(), 3, Softmax::Safe), value);
  }
  const Shape domain = {query.size(0), query.size(2), query.size(1),
                        value.size(3), key.size(2),   key.size(3)};
  const Index i = indexOver(domain);
  const prim::Attention fused{
      .extents = domain,
      .query = widen(query({i[0], i[2], i[1], i[5]})),
      .key = widen(key({i[0], i[2], i[4], i[5]})),
      .value = widen(value({i[0], i[2], i[4], i[3]})),
      .bias = biasOf(*this, {i[0], i[2], i[1], i[4]}),
      .scale = scale,
      .queryCount = indexValue(query.size(2)),
      .visible = indexValue(causal ? min(i[1] + 1, key.size(2)) : key.size(2)),
      .causal = causal,
      .operands = query.dtype};
  const Tensor result = query.builder->emit(fused, DType::F32, sliceOf(domain, 0, 4));
  return transpose(result, 1, 2);
}

void addMatmulOperators(OperatorTable& ops) {
  ops.add("linear (input, weight, bias=None)", [](const Call& c) {
    return convert(linear(c.self(), c.tensor("weight"), c.optionalTensor("bias")), c.self().dtype);
  });
  ops.add({"matmul linalg_matmul vdot (self, other)", "mm bmm (self, mat2)", "mv (self, vec)",
           "dot (self, tensor)"},
          [](const Call& c) {
            return convert(matmul(c.self(), c.tensor(c.parameters()[1].name)), c.self().dtype);
          });
  ops.add("_int_mm (self, mat2)",
          [](const Call& c) { return matmul(convert(c.self(), DType::I32), c.tensor("mat2")); });
  ops.add({"addmm (self, mat1, mat2, beta=1, alpha=1)", "addmv (self, mat, vec, beta=1, alpha=1)",
           "baddbmm (self, batch1, batch2, beta=1, alpha=1)"},
          [](const Call& c) {
            return addProduct(c, matmul(c.tensor(c.parameters()[1].name),
                                        c.tensor(c.parameters()[2].name), roundingOf(c)));
          });
  ops.add("addbmm (self, batch1, batch2, beta=1, alpha=1)", [](const Call& c) {
    const Tensor a = transpose(c.tensor("batch1"), 0, 1);
    const Tensor b = c.tensor("batch2");
    c.builder().require(equal(a.size(1), b.size(0)), "batches of {0} and {1} must match", a.size(1),
                        b.size(0));
    return addProduct(c, matmul(reshape(a, {a.size(0), a.size(1) * a.size(2)}),
                                reshape(b, {b.size(0) * b.size(1), b.size(2)}), roundingOf(c)));
  });
  // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): each schema takes two lines.
  ops.add({"scaled_dot_product_attention (query, key, value, attn_mask=None, dropout_p=0.0, "
           "is_causal=False, scale=None, enable_gqa=False)",
           "_scaled_dot_product_attention_math (query, key, value, attn_mask=None, dropout_p=0.0, "
           "is_causal=False, dropout_mask=None, scale=None, enable_gqa=False)",
           "_scaled_dot_product_flash_attention_for_cpu (query, key, value, dropout_p=0.0, "
           "is_causal=False, attn_mask=None, scale=None)",
           "_scaled_dot_product_flash_attention (query, key, value, dropout_p=0.0, "
           "is_causal=False, return_debug_mask=False, scale=None)",
           "_scaled_dot_product_efficient_attention (query, key, value, attn_bias, "
           "compute_log_sumexp, dropout_p=0.0, is_causal=False, scale=None)",
           "_scaled_dot_product_cudnn_attention (query, key, value, attn_bias, compute_log_sumexp, "
           "dropout_p=0.0, is_causal=False, return_debug_mask=False, scale=None)"},
          attention);
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu_backward (grad_out, query, key, value, out, "
      "logsumexp, dropout_p, is_causal, attn_mask=None, scale=None)",
      attentionBackward);
}

}  // namespace aotc::lowering
